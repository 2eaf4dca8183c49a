//! Moves values between plain tensors and the device's blocked layouts.

use crate::axis::Axis;

/// A product that cannot overflow into something small.
pub(crate) fn volume(extents: &[usize]) -> u64 {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(extent as u64))
}

/// How channels fall into blocks. Each group starts a block of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    pub(crate) channels: usize,
    /// Channels in each group but perhaps the last.
    pub(crate) per_group: usize,
    /// Blocks in each group.
    pub(crate) blocks: usize,
    /// The channels in a block.
    pub(crate) lanes: usize,
    /// The values in a row of an element, of which the lanes are the first.
    pub(crate) width: usize,
}

impl Blocking {
    fn all_blocks(&self) -> usize {
        self.channels.div_ceil(self.per_group) * self.blocks
    }

    /// Where each channel starts, if blocks lie `block_stride` values apart.
    fn offsets(&self, block_stride: usize) -> Vec<usize> {
        let offset = |channel: usize| {
            let (group, within) = (channel / self.per_group, channel % self.per_group);
            (group * self.blocks + within / self.lanes) * block_stride + within % self.lanes
        };
        (0..self.channels).map(offset).collect()
    }
}

/// A host tensor `[images][channels][pixels]` as elements of `batch` rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activations {
    pub(crate) images: usize,
    pub(crate) pixels: usize,
    pub(crate) blocking: Blocking,
    pub(crate) batch: usize,
    /// Whether the pixels of all images form one line that fills the rows of the elements. Otherwise
    /// each row belongs to another image.
    pub(crate) is_flat: bool,
}

impl Activations {
    /// The packed values, with the zeros that fill blocks and batches.
    pub(crate) fn len(&self) -> u64 {
        let (images, pixels) = match self.is_flat {
            true => (self.images * self.pixels, 1),
            false => (self.images, self.pixels),
        };
        let Blocking { channels, per_group, blocks, width, .. } = self.blocking;
        let groups = channels.div_ceil(per_group);
        volume(&[images.next_multiple_of(self.batch), pixels, groups, blocks, width])
    }

    /// Calls `visit` for each plane of `len` host values, with its start there, and its start and
    /// stride among the packed values.
    fn planes(&self, len: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let Activations { images, pixels, batch, blocking, is_flat } = *self;
        let rows = if is_flat { (images * pixels).next_multiple_of(batch) } else { pixels * batch };
        let offsets = blocking.offsets(rows * blocking.width);
        let (stride, batch_rows) = (if is_flat { 1 } else { batch }, blocking.all_blocks() * rows);
        let mut starts = (0..len).step_by(pixels);
        for image in 0..images {
            let row =
                if is_flat { image * pixels } else { image / batch * batch_rows + image % batch };
            for (offset, start) in offsets.iter().zip(&mut starts) {
                visit(start, row * blocking.width + offset, stride * blocking.width);
            }
        }
    }

    /// Fills `packed`, which holds zeros.
    pub(crate) fn pack<T: Copy, P>(&self, values: &[T], packed: &mut [P], encode: impl Fn(T) -> P) {
        self.planes(values.len(), |start, first, stride| {
            for (nth, &value) in values[start..][..self.pixels].iter().enumerate() {
                packed[first + nth * stride] = encode(value);
            }
        });
    }

    /// Fills `values` with what `decode` makes of each one's packed position.
    pub(crate) fn unpack<T>(&self, values: &mut [T], decode: impl Fn(usize) -> T) {
        self.planes(values.len(), |start, first, stride| {
            for (nth, value) in values[start..][..self.pixels].iter_mut().enumerate() {
                *value = decode(first + nth * stride);
            }
        });
    }
}

/// Host weights `[outputs][inputs of a group][taps]`, or a matrix of the first two transposed.
///
/// Groups that are narrower than a block are merged, with zeros between one group's inputs and
/// another's outputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Weights {
    pub(crate) inputs: Blocking,
    pub(crate) outputs: Blocking,
    /// How many of the operator's groups make one of the blockings'.
    pub(crate) merged: usize,
    pub(crate) taps: usize,
    pub(crate) is_transposed: bool,
}

impl Weights {
    pub(crate) fn len(&self) -> u64 {
        let Weights { inputs, outputs, taps, .. } = *self;
        volume(&[outputs.all_blocks(), inputs.blocks, taps, outputs.width, inputs.width])
    }

    /// Fills `packed`, which holds zeros.
    pub(crate) fn pack(&self, values: &[i8], packed: &mut [u8]) {
        let Weights { inputs, outputs, merged, taps, is_transposed } = *self;
        let (seen, made) = (inputs.per_group / merged, outputs.per_group / merged);
        let element = outputs.width * inputs.width;
        let columns = Blocking { channels: inputs.per_group, ..inputs }.offsets(taps * element);
        let rows = outputs.offsets(inputs.blocks * taps * outputs.width);
        let strides = if is_transposed { [1, outputs.channels] } else { [seen * taps, taps] };
        for (output, row) in rows.into_iter().enumerate() {
            let packed = &mut packed[row * inputs.width..];
            for (input, column) in
                columns[output / made % merged * seen..][..seen].iter().enumerate()
            {
                let window = &values[output * strides[0] + input * strides[1]..][..taps];
                for (tap, weight) in window.iter().enumerate() {
                    packed[column + tap * element] = weight.cast_unsigned();
                }
            }
        }
    }
}

/// Copies each window of `[planes][rows][columns]` out, giving `[planes][taps][rows'][columns']`.
pub(crate) fn patches(image: &[i8], [rows, columns]: [Axis; 2]) -> Vec<i8> {
    let (area, seen) = (rows.output * columns.output, rows.input * columns.input);
    let taps = rows.window * columns.window;
    let mut patches = vec![0; image.len() / seen * taps * area];
    let covers = [rows, columns].map(|axis| axis.cover(&(0..axis.output), &(0..axis.window)));
    let [Some(down), Some(across)] = covers else { return patches };
    for (plane, patches) in image.chunks(seen).zip(patches.chunks_mut(taps * area)) {
        for (row, column) in
            down.taps.iter().flat_map(|row| across.taps.iter().map(move |column| (row, column)))
        {
            let patch = &mut patches[(row.nth * columns.window + column.nth) * area..];
            for nth in 0..row.outputs {
                let line = down.pixels.start + row.pixel + nth * rows.stride;
                let from = &plane[line * columns.input + across.pixels.start + column.pixel..];
                let to = &mut patch[(row.output + nth) * columns.output + column.output..];
                for (nth, value) in to[..column.outputs].iter_mut().enumerate() {
                    *value = from[nth * columns.stride];
                }
            }
        }
    }
    patches
}
