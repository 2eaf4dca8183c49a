//! The loops for the 32-bit boards.
//!
//! Rust's armv7 target leaves NEON out and has no stable intrinsics for it, so these are assembly.
//! They do nothing on a processor without NEON.

use std::arch::asm;

use super::{PLANES, has_runs, pixels_in};

/// Values that a round of a loop takes from each source.
const ROUND: usize = 8;

fn has_neon() -> bool {
    const HWCAP_NEON: usize = 1 << 12;
    rustix::param::linux_hwcap().0 & HWCAP_NEON != 0
}

/// Rounds `value * scale + offset` to the nearest int8 by adding `no_fraction`.
pub(crate) fn quantize(
    values: &[f32],
    into: &mut [i8],
    [scale, offset, no_fraction]: [f32; 3],
) -> usize {
    let rounds = values.len().min(into.len()) / ROUND;
    // NEON takes numbers below 2^-126 for zero, which only a huge scale would make count.
    if rounds == 0 || scale.abs() > 1e20 || !has_neon() {
        return 0;
    }
    let constants = [scale, offset, i8::MIN.into(), i8::MAX.into(), no_fraction];
    // SAFETY: the processor has NEON, and both slices have so many rounds.
    unsafe {
        asm!(
            ".fpu neon",
            "vld1.32 {{d4[], d5[]}}, [{constants}]!",
            "vld1.32 {{d6[], d7[]}}, [{constants}]!",
            "vld1.32 {{d8[], d9[]}}, [{constants}]!",
            "vld1.32 {{d10[], d11[]}}, [{constants}]!",
            "vld1.32 {{d12[], d13[]}}, [{constants}]",
            "2:",
            "vld1.32 {{q0, q1}}, [{from}]!",
            "vmul.f32 q0, q0, q2", "vmul.f32 q1, q1, q2",
            "vadd.f32 q0, q0, q3", "vadd.f32 q1, q1, q3",
            "vmax.f32 q0, q0, q4", "vmax.f32 q1, q1, q4",
            "vmin.f32 q0, q0, q5", "vmin.f32 q1, q1, q5",
            "vadd.f32 q0, q0, q6", "vadd.f32 q1, q1, q6",
            "vmovn.i32 d0, q0", "vmovn.i32 d1, q1",
            "vmovn.i16 d0, q0",
            "vst1.8 {{d0}}, [{into}]!",
            "subs {rounds}, {rounds}, #1",
            "bne 2b",
            constants = inout(reg) constants.as_ptr() => _,
            from = inout(reg) values.as_ptr() => _,
            into = inout(reg) into.as_mut_ptr() => _,
            rounds = inout(reg) rounds => _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _, out("d6") _,
            out("d7") _, out("d8") _, out("d9") _, out("d10") _, out("d11") _, out("d12") _, out("d13") _,
            options(nostack),
        );
    }
    rounds * ROUND
}

/// Makes `value * scale + offset` of int8 values, or of int32 values if `T` has four bytes.
pub(crate) fn dequantize<T>(values: &[T], into: &mut [f32], [scale, offset]: [f32; 2]) -> usize {
    const { assert!(matches!(size_of::<T>(), 1 | 4)) };
    let rounds = values.len().min(into.len()) / ROUND;
    // With factors of an ordinary size, no result is so small that NEON would take it for zero.
    let is_tiny = |factor: f32| factor != 0.0 && factor.abs() < 1e-30;
    if rounds == 0 || is_tiny(scale) || is_tiny(offset) || !has_neon() {
        return 0;
    }
    // SAFETY: the processor has NEON, and both slices have so many rounds.
    unsafe {
        asm!(
            ".fpu neon",
            "vdup.32 q2, {scale}",
            "vdup.32 q3, {offset}",
            "2:",
            ".if {size} == 1",
            "vld1.8 {{d0}}, [{from}]!",
            "vmovl.s8 q1, d0",
            "vmovl.s16 q0, d2", "vmovl.s16 q1, d3",
            ".else",
            "vld1.32 {{q0, q1}}, [{from}]!",
            ".endif",
            "vcvt.f32.s32 q0, q0", "vcvt.f32.s32 q1, q1",
            "vmul.f32 q0, q0, q2", "vmul.f32 q1, q1, q2",
            "vadd.f32 q0, q0, q3", "vadd.f32 q1, q1, q3",
            "vst1.32 {{q0, q1}}, [{into}]!",
            "subs {rounds}, {rounds}, #1",
            "bne 2b",
            size = const size_of::<T>(),
            scale = in(reg) scale.to_bits(),
            offset = in(reg) offset.to_bits(),
            from = inout(reg) values.as_ptr() => _,
            into = inout(reg) into.as_mut_ptr() => _,
            rounds = inout(reg) rounds => _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            options(nostack),
        );
    }
    rounds * ROUND
}

/// Transposes the 8x8 bytes in d0 to d7.
macro_rules! transpose {
    () => {
        "vtrn.32 q0, q2; vtrn.32 q1, q3
         vtrn.16 q0, q1; vtrn.16 q2, q3
         vtrn.8 d0, d1; vtrn.8 d2, d3; vtrn.8 d4, d5; vtrn.8 d6, d7"
    };
}

/// Puts each pixel's values from up to eight planes side by side, `step` bytes after the last
/// pixel's. With fewer planes, the rest of those eight bytes gets anything.
pub(crate) fn interleave(planes: &[&[u8]], into: &mut [u8], step: usize) -> usize {
    let room = pixels_in(into, step);
    let rounds = planes.iter().map(|plane| plane.len()).fold(room, usize::min) / ROUND;
    if rounds == 0 || !has_neon() {
        return 0;
    }
    let sources: [_; PLANES] =
        std::array::from_fn(|nth| planes[nth.min(planes.len() - 1)].as_ptr());
    // SAFETY: the processor has NEON, each plane has so many rounds, and `into` has room for them.
    unsafe {
        asm!(
            ".fpu neon",
            "2:",
            ".irp plane, 0, 1, 2, 3, 4, 5, 6, 7",
            "ldr {from}, [{sources}, #4 * \\plane]",
            "add {from}, {from}, {done}",
            "vld1.8 {{d\\plane}}, [{from}]",
            ".endr",
            transpose!(),
            ".irp pixel, 0, 1, 2, 3, 4, 5, 6, 7",
            "vst1.8 {{d\\pixel}}, [{into}], {step}",
            ".endr",
            "add {done}, {done}, #8",
            "cmp {done}, {pixels}",
            "bne 2b",
            sources = in(reg) sources.as_ptr(),
            from = out(reg) _,
            into = inout(reg) into.as_mut_ptr() => _,
            step = in(reg) step,
            done = inout(reg) 0_usize => _,
            pixels = in(reg) rounds * ROUND,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            options(nostack),
        );
    }
    rounds * ROUND
}

/// The reverse of [`interleave`], into eight planes of `pixels` values that lie one after the other.
pub(crate) fn deinterleave(from: &[u8], step: usize, planes: &mut [u8], pixels: usize) -> usize {
    let rounds = pixels.min(pixels_in(from, step)) / ROUND;
    if rounds == 0 || planes.len() / PLANES < pixels || !has_neon() {
        return 0;
    }
    // SAFETY: the processor has NEON, `from` has so many rounds, and each plane has room for them.
    unsafe {
        asm!(
            ".fpu neon",
            "2:",
            ".irp pixel, 0, 1, 2, 3, 4, 5, 6, 7",
            "vld1.8 {{d\\pixel}}, [{from}], {step}",
            ".endr",
            transpose!(),
            "mov {into}, {first}",
            ".irp plane, 0, 1, 2, 3, 4, 5, 6, 7",
            "vst1.8 {{d\\plane}}, [{into}], {pixels}",
            ".endr",
            "add {first}, {first}, #8",
            "subs {rounds}, {rounds}, #1",
            "bne 2b",
            from = inout(reg) from.as_ptr() => _,
            step = in(reg) step,
            first = inout(reg) planes.as_mut_ptr() => _,
            into = out(reg) _,
            pixels = in(reg) pixels,
            rounds = inout(reg) rounds => _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            options(nostack),
        );
    }
    rounds * ROUND
}

/// Copies `count` runs of 16 bytes, which lie `steps` apart in the target and in the source.
pub(crate) fn copy_runs(from: &[u8], into: &mut [u8], count: usize, steps: [usize; 2]) -> usize {
    if !has_runs(into, count, steps[0]) || !has_runs(from, count, steps[1]) || !has_neon() {
        return 0;
    }
    // SAFETY: the processor has NEON, and both slices have so many runs, which is at least one.
    unsafe {
        asm!(
            ".fpu neon",
            "2:",
            "vld1.8 {{q0}}, [{from}], {from_step}",
            "subs {count}, {count}, #1",
            "vst1.8 {{q0}}, [{into}], {into_step}",
            "bne 2b",
            from = inout(reg) from.as_ptr() => _,
            into = inout(reg) into.as_mut_ptr() => _,
            count = inout(reg) count => _,
            into_step = in(reg) steps[0],
            from_step = in(reg) steps[1],
            out("d0") _, out("d1") _,
            options(nostack),
        );
    }
    count
}
