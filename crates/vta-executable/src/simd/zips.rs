//! Transpositions as rounds of one step, which zips two vectors of bytes. x86-64 and AArch64 both
//! have that step in every processor.

use super::{PLANES, has_runs, pixels_in};

/// Pixels that a round of a loop takes.
const ROUND: usize = 16;

type Bytes = [u8; ROUND];

/// The bytes of two vectors in turn.
#[inline(always)]
fn zip(left: Bytes, right: Bytes) -> [Bytes; 2] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2.
    return unsafe {
        use std::arch::x86_64::{_mm_unpackhi_epi8, _mm_unpacklo_epi8};
        let (left, right) = (bytemuck::cast(left), bytemuck::cast(right));
        bytemuck::cast([_mm_unpacklo_epi8(left, right), _mm_unpackhi_epi8(left, right)])
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 processor has NEON, and each pointer is to a whole vector.
    return unsafe {
        use std::arch::aarch64::{uint8x16x2_t, vld1q_u8, vst2q_u8};
        let mut zipped = [[0; ROUND]; 2];
        let both = uint8x16x2_t(vld1q_u8(left.as_ptr()), vld1q_u8(right.as_ptr()));
        vst2q_u8(zipped.as_mut_ptr().cast(), both);
        zipped
    };
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return bytemuck::cast::<[[u8; 2]; ROUND], _>(std::array::from_fn(|nth| {
        [left[nth], right[nth]]
    }));
}

/// Transposes a matrix of 128 bytes that has `rows` rows. Each perfect shuffle turns the bits of
/// a byte's position by one place.
#[inline(always)]
fn transpose(mut vectors: [Bytes; PLANES], rows: usize) -> [Bytes; PLANES] {
    for _ in 0..rows.ilog2() {
        let zipped: [[Bytes; 2]; PLANES / 2] =
            std::array::from_fn(|nth| zip(vectors[nth], vectors[nth + PLANES / 2]));
        vectors = bytemuck::cast(zipped);
    }
    vectors
}

/// Puts each pixel's values from up to eight planes side by side, `step` bytes after the last
/// pixel's. With fewer planes, the rest of those eight bytes gets anything.
#[inline]
pub(crate) fn interleave(planes: &[&[u8]], into: &mut [u8], step: usize) -> usize {
    let rounds =
        planes.iter().map(|plane| plane.len()).fold(pixels_in(into, step), usize::min) / ROUND;
    let sources: [&[Bytes]; PLANES] =
        std::array::from_fn(|nth| &planes[nth.min(planes.len() - 1)].as_chunks().0[..rounds]);
    for first in (0..rounds).map(|round| round * ROUND) {
        let rows = std::array::from_fn(|nth| sources[nth][first / ROUND]);
        let pixels: [[u8; PLANES]; ROUND] = bytemuck::cast(transpose(rows, PLANES));
        let mut place = into[first * step..].as_mut_ptr();
        for values in pixels {
            // SAFETY: `pixels_in` has found room for the pixels of all rounds.
            unsafe { place.cast::<[u8; PLANES]>().write(values) };
            place = place.wrapping_add(step);
        }
    }
    rounds * ROUND
}

/// The reverse of [`interleave`], into planes of `pixels` values that lie one after the other.
pub(crate) fn deinterleave(from: &[u8], step: usize, planes: &mut [u8], pixels: usize) -> usize {
    let rounds = pixels.min(pixels_in(from, step)) / ROUND;
    for first in (0..rounds).map(|round| round * ROUND) {
        let mut rows = [[0; PLANES]; ROUND];
        for (pixel, row) in (first..).zip(&mut rows) {
            row.copy_from_slice(&from[pixel * step..][..PLANES]);
        }
        for (plane, values) in
            planes.chunks_mut(pixels).zip(&transpose(bytemuck::cast(rows), ROUND))
        {
            plane[first..][..ROUND].copy_from_slice(values);
        }
    }
    rounds * ROUND
}

/// Copies `count` runs of 16 bytes, which lie `steps` apart in the target and in the source.
#[inline]
pub(crate) fn copy_runs(from: &[u8], into: &mut [u8], count: usize, steps: [usize; 2]) -> usize {
    if !has_runs(into, count, steps[0]) || !has_runs(from, count, steps[1]) {
        return 0;
    }
    for nth in 0..count {
        // SAFETY: both slices have so many runs.
        unsafe {
            let run = from.as_ptr().add(nth * steps[1]).cast::<Bytes>().read();
            into.as_mut_ptr().add(nth * steps[0]).cast::<Bytes>().write(run);
        }
    }
    count
}
