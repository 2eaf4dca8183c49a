//! The layouts of activations, which LOAD brings to INP and STORE takes from OUT.

use std::ops::Range;

use vta_tensor::{DType, Tensor, TensorError, TensorType, images_channels_pixels};

use super::{Lanes, volume, zeros};
use crate::simd::{self, PLANES};

/// A tensor as elements `[digits][blocks][images / batch][pixels]`, each of `batch` rows of `width`
/// lanes.
///
/// A STORE moves one byte of each value, so an int32 lies as four signed digits, lowest first.
/// Signed digits are also what a GEMM can add up again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activations {
    /// Where the channels lie.
    pub lanes: Lanes,
    /// Elements for each pixel and digit.
    pub blocks: usize,
    /// Lanes in an element.
    pub width: usize,
    /// Images that share an element.
    pub batch: usize,
}

impl Activations {
    /// The packed size of a tensor, or `None` if the layout is not one for its type.
    pub fn bytes(&self, of: &TensorType) -> Option<u64> {
        let [images, channels, pixels] = images_channels_pixels(&of.shape);
        let suits = matches!(of.dtype, DType::Int8 | DType::Int32)
            && self.lanes.channels() == channels
            && self.lanes.fit(self.blocks, self.width);
        let images = images.checked_next_multiple_of(self.batch).filter(|_| suits)?;
        volume(&[of.dtype.bytes(), self.blocks, images, pixels, self.width])
    }

    /// For each channel of each image in turn, the position of its first pixel's lowest digit.
    fn starts(&self, shape: &[usize]) -> impl Iterator<Item = usize> {
        let [images, _, pixels] = images_channels_pixels(shape);
        let Activations { width, batch, .. } = *self;
        let block = images.next_multiple_of(batch) * pixels * width;
        (0..images).flat_map(move |image| {
            let first = (image / batch * pixels * batch + image % batch) * width;
            self.lanes.iter().map(move |lane| first + lane / width * block + lane % width)
        })
    }

    /// The planes in groups whose lanes are neighbours: where each starts, and its part of the tensor.
    fn groups(&self, shape: &[usize]) -> Vec<(usize, Range<usize>)> {
        let [.., pixels] = images_channels_pixels(shape);
        let starts = Vec::from_iter(self.starts(shape));
        let mut end = 0;
        let group = |neighbours: &[usize]| {
            let first = end;
            end += neighbours.len() * pixels;
            (neighbours[0], first..end)
        };
        starts.chunk_by(|a, b| a + 1 == *b).map(group).collect()
    }

    pub(super) fn pack(&self, tensor: &Tensor, packed: &mut [u8]) -> Result<(), TensorError> {
        let [.., pixels] = images_channels_pixels(tensor.shape());
        let (step, digit_bytes) = (self.batch * self.width, packed.len() / tensor.dtype().bytes());
        let mut digits = Vec::new();
        for (start, part) in self.groups(tensor.shape()) {
            let mut put = |bytes: &[u8], digit: usize| {
                let planes = Vec::from_iter(bytes.chunks(pixels));
                interleave(&planes, &mut packed[digit * digit_bytes + start..], step);
            };
            if tensor.dtype() == DType::Int8 {
                put(&tensor.as_bytes()[part], 0);
                continue;
            }
            let values = &tensor.as_slice::<i32>()?[part];
            for digit in 0..DType::Int32.bytes() {
                // With half of each digit's range added, the digits are plain bytes less 128.
                let of = |value: &i32| {
                    (value.wrapping_add(HALVES) >> (8 * digit)).to_le_bytes()[0] ^ 0x80
                };
                digits.clear();
                digits.extend(values.iter().map(of));
                put(&digits, digit);
            }
        }
        Ok(())
    }

    /// The tensor that `packed` holds.
    pub fn unpack(&self, packed: &[u8], of: &TensorType) -> Result<Tensor, TensorError> {
        let [.., pixels] = images_channels_pixels(&of.shape);
        let (step, digit_bytes) = (self.batch * self.width, packed.len() / of.dtype.bytes());
        let mut digits = Vec::new();
        Tensor::filled(of, |bytes| {
            for (start, part) in self.groups(&of.shape) {
                if of.dtype == DType::Int8 {
                    deinterleave(&packed[start..], step, &mut bytes[part], pixels);
                    continue;
                }
                digits.resize(part.len(), 0);
                let values = &mut bytemuck::cast_slice_mut::<u8, i32>(bytes)[part];
                for digit in (0..DType::Int32.bytes()).rev() {
                    deinterleave(&packed[digit * digit_bytes + start..], step, &mut digits, pixels);
                    for (value, byte) in values.iter_mut().zip(&digits) {
                        *value = (*value << 8).wrapping_add(byte.cast_signed().into());
                    }
                }
            }
            Ok(())
        })
    }
}

const HALVES: i32 = i32::from_le_bytes([0x80; 4]);

/// Puts each pixel's values from all planes side by side, `step` bytes after the last pixel's.
fn interleave(planes: &[&[u8]], into: &mut [u8], step: usize) {
    // The last planes come first, since fewer than eight may spill into the next pixel.
    for (nth, some) in planes.chunks(PLANES).enumerate().rev() {
        let done = match (planes.len(), some[0].len()) {
            (count, pixels @ 1..) if count <= step && (some.len() == PLANES || count == step) => {
                simd::interleave(some, &mut into[PLANES * nth..(pixels - 1) * step + count], step)
            }
            _ => 0,
        };
        for (lane, plane) in (PLANES * nth..).zip(some).filter(|(_, plane)| done < plane.len()) {
            scatter(&plane[done..], &mut into[done * step + lane..], step);
        }
    }
}

/// The reverse of [`interleave`], into planes of `pixels` values that lie one after the other.
fn deinterleave(from: &[u8], step: usize, planes: &mut [u8], pixels: usize) {
    if pixels == 1 {
        return planes.copy_from_slice(&from[..planes.len()]);
    }
    for (nth, some) in planes.chunks_mut(PLANES * pixels).enumerate() {
        let from = &from[PLANES * nth..];
        let done = simd::deinterleave(from, step, some, pixels);
        for (lane, plane) in some.chunks_mut(pixels).enumerate() {
            for (pixel, value) in plane.iter_mut().enumerate().skip(done) {
                *value = from[pixel * step + lane];
            }
        }
    }
}

/// Puts the values into every `step`th byte.
fn scatter(values: &[u8], into: &mut [u8], step: usize) {
    let Some((last, rest)) = values.split_last() else { return };
    into[rest.len() * step] = *last;
    if !rest.is_empty() {
        // Whole chunks need no bounds check each, which makes this loop three times shorter.
        into.chunks_exact_mut(step).zip(rest).for_each(|(place, value)| place[0] = *value);
    }
}

/// An int8 image of few channels, with a small rectangle of pixels in the lanes of each position.
///
/// This fills lanes that would stay empty, so a first convolution takes fewer steps. Channel `c` of
/// the rectangle's pixel `(y, x)` is in lane `(x * rows + y) * channels + c`. Lanes past the
/// rectangle hold anything. Otherwise it lies as [`Activations`] do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    /// The rectangles along the rows and along the columns.
    pub axes: [FoldedAxis; 2],
    /// What lies outside the image.
    pub pad_value: i8,
    /// Elements for each position.
    pub blocks: usize,
    /// Lanes in an element.
    pub width: usize,
    /// Images that share an element.
    pub batch: usize,
}

/// Position `p` holds the pixels from `p * step - before` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoldedAxis {
    /// Pixels in a position.
    pub size: usize,
    /// Pixels from one position to the next.
    pub step: usize,
    /// Padding before the first pixel.
    pub before: usize,
    /// The number of positions.
    pub positions: usize,
}

impl FoldedAxis {
    /// The pixels from the first position's first to the last one's last.
    fn reach(&self) -> Option<usize> {
        self.positions.checked_sub(1)?.checked_mul(self.step)?.checked_add(self.size)
    }
}

impl Fold {
    pub(super) fn bytes(&self, of: &TensorType) -> Option<u64> {
        let (&[images, channels, _, _], [rows, columns]) = (&of.shape[..], self.axes) else {
            return None;
        };
        let lanes = volume(&[channels, rows.size, columns.size])?;
        let line = volume(&[columns.reach()?, rows.size, channels, rows.reach()?.min(1)])?;
        let suits = of.dtype == DType::Int8
            && lanes <= volume(&[self.blocks, self.width])?
            && u32::try_from(line).is_ok();
        let images = images.checked_next_multiple_of(self.batch).filter(|_| suits)?;
        volume(&[self.blocks, images, rows.positions, columns.positions, self.width])
    }

    pub(super) fn pack(&self, tensor: &Tensor, packed: &mut [u8]) -> Result<(), TensorError> {
        let &[_, channels, height, length] = tensor.shape() else { unreachable!("it is an image") };
        let Fold { axes: [rows, columns], blocks, width, batch, .. } = *self;
        let (pixel, reach) = (rows.size * channels, columns.reach().unwrap_or(0));
        // One row of positions, in which each position's lanes are a run of bytes.
        let mut line = zeros(reach as u64 * pixel as u64 + (blocks * width) as u64)?;
        line.fill(self.pad_value.cast_unsigned());
        let seen = length.min(reach.saturating_sub(columns.before));
        let (padding, mut lanes) = (vec![self.pad_value.cast_unsigned(); seen], Vec::new());
        let (block, row_bytes) = (packed.len() / blocks, columns.positions * batch * width);
        for (image, planes) in tensor.as_bytes().chunks(channels * height * length).enumerate() {
            for row in 0..rows.positions {
                if seen > 0 {
                    lanes.clear();
                    for y in
                        (0..rows.size).map(|nth| (row * rows.step + nth).checked_sub(rows.before))
                    {
                        lanes.extend((0..channels).map(|channel| match y {
                            Some(y) if y < height => {
                                &planes[(channel * height + y) * length..][..seen]
                            }
                            _ => &*padding,
                        }));
                    }
                    interleave(&lanes, &mut line[columns.before * pixel..], pixel);
                }
                let first = (image / batch * rows.positions + row) * row_bytes;
                for nth in 0..blocks {
                    let elements = &mut packed[nth * block + first..][..row_bytes];
                    let steps = [batch * width, columns.step.saturating_mul(pixel)];
                    let into = &mut elements[image % batch * width..];
                    copy_runs(&line[nth * width..], into, width, columns.positions, steps);
                }
            }
        }
        Ok(())
    }
}

/// Copies `count` runs of `width` bytes, which lie `steps` apart in the target and in the source.
fn copy_runs(from: &[u8], into: &mut [u8], width: usize, count: usize, steps: [usize; 2]) {
    let done = if width == 16 { simd::copy_runs(from, into, count, steps) } else { 0 };
    for nth in done..count {
        into[nth * steps[0]..][..width].copy_from_slice(&from[nth * steps[1]..][..width]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planes_are_interleaved_and_back_and_other_bytes_left_alone() {
        let values = Vec::from_iter((0..1000_u32).map(|nth| (nth * 7 % 251).to_le_bytes()[0]));
        for (count, pixels) in
            (1..20).flat_map(|count| [1, 7, 8, 9, 16, 43].map(|pixels| (count, pixels)))
        {
            for step in [count, count + 1, 32] {
                let planes = Vec::from_iter(values.chunks(pixels).take(count));
                let mut packed = vec![255; pixels * step + 16];
                interleave(&planes, &mut packed, step);
                let expected = |at: usize| planes.get(at % step)?.get(at / step).copied();
                let expected =
                    Vec::from_iter((0..packed.len()).map(|at| expected(at).unwrap_or(255)));
                assert_eq!(packed, expected, "{count} planes of {pixels} pixels, {step} apart");
                let mut back = vec![0; count * pixels];
                deinterleave(&packed, step, &mut back, pixels);
                assert_eq!(back, values[..count * pixels]);
            }
        }
    }

    #[test]
    fn runs_are_copied_from_where_they_overlap() {
        let (from, mut into) = (Vec::from_iter(0..40), [255; 81]);
        copy_runs(&from, &mut into, 16, 3, [32, 12]);
        let expected = |at: u8| if at % 32 < 16 { at / 32 * 12 + at % 32 } else { 255 };
        assert_eq!(into.to_vec(), Vec::from_iter((0..81).map(expected)));
    }
}
