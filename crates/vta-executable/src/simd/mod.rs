//! Vector loops for the host's share of a run: scaling tensors, and moving them to and from layouts.
//!
//! Each function does the start of its work, as far as it can, and says how much that was. Its caller
//! does the rest in plain code. On 64-bit hosts the compiler vectorises the arithmetic by itself, so
//! only the transpositions are written out there.
#![expect(unsafe_code, reason = "SIMD kernels")]

#[cfg_attr(all(target_arch = "arm", target_os = "linux"), path = "armv7.rs")]
#[cfg_attr(not(all(target_arch = "arm", target_os = "linux")), path = "zips.rs")]
mod host;

pub(crate) use host::*;

/// The most planes that are transposed together.
pub(crate) const PLANES: usize = 8;

/// For how many pixels there are [`PLANES`] bytes, if they lie `step` apart.
#[inline]
fn pixels_in(packed: &[u8], step: usize) -> usize {
    packed.len().checked_sub(PLANES).map_or(0, |last| last / step + 1)
}

/// Whether there are `count` runs of 16 bytes that lie `step` apart, and that is at least one.
#[inline]
fn has_runs(bytes: &[u8], count: usize, step: usize) -> bool {
    let end = || count.checked_sub(1)?.checked_mul(step)?.checked_add(16);
    end().is_some_and(|end| end <= bytes.len())
}
