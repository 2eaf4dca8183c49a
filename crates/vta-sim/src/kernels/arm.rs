//! Kernels for 64-bit ARM: NEON, and its dot-product extension.

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;

use super::gemm::{GemmKernel, gemm_kernel};
use super::lanes::{Lanes, lanes};
use super::{KernelSet, portable};

// NEON is part of the baseline, so the portable loops are compiled to it.
pub(super) static SDOT: KernelSet = KernelSet {
    name: "sdot",
    is_supported: || is_aarch64_feature_detected!("dotprod"),
    gemm: &[&QUADS, &PAIRS],
    loops: &portable::LOOPS,
};

pub(super) static NEON: KernelSet = KernelSet {
    name: "neon",
    is_supported: || is_aarch64_feature_detected!("neon"),
    gemm: &[&PAIRS],
    loops: &portable::LOOPS,
};

static QUADS: GemmKernel =
    gemm_kernel!(Quads, rows: 5, vectors: 4, pack_bytes: None, features: "neon,dotprod");
static PAIRS: GemmKernel =
    gemm_kernel!(Pairs, rows: 5, vectors: 2, pack_bytes: None, features: "neon");

lanes! {
    Quads: 4 x 4 in int32x4_t, sums in int32x4_t, unsigned: false;
    load(from) vld1q_s32(from);
    splat(word) vdupq_n_s32(word);
    zero() vdupq_n_s32(0);
    dot(sums, inp, wgt) sdot(sums, inp, wgt);
    subtract(left, right) vsubq_s32(left, right);
    add_to(acc, sums) vst1q_s32(acc, vaddq_s32(vld1q_s32(acc), sums));
}

// The two products of a word are summed apart, and joined only at the end.
lanes! {
    Pairs: 4 x 2 in int16x8_t, sums in [int32x4_t; 2], unsigned: false;
    load(from) vld1q_s16(from.cast());
    splat(word) vreinterpretq_s16_s32(vdupq_n_s32(word));
    zero() [vdupq_n_s32(0); 2];
    dot(sums, inp, wgt) [
        vmlal_s16(sums[0], vget_low_s16(inp), vget_low_s16(wgt)),
        vmlal_high_s16(sums[1], inp, wgt),
    ];
    subtract(left, right) [vsubq_s32(left[0], right[0]), vsubq_s32(left[1], right[1])];
    add_to(acc, sums) vst1q_s32(acc, vaddq_s32(vld1q_s32(acc), vpaddq_s32(sums[0], sums[1])));
}

/// Stable Rust has no intrinsic for this instruction.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sums: int32x4_t, inp: int32x4_t, wgt: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only the three registers.
    unsafe {
        std::arch::asm!(
            "sdot {sums:v}.4s, {inp:v}.16b, {wgt:v}.16b",
            sums = inout(vreg) sums,
            inp = in(vreg) inp,
            wgt = in(vreg) wgt,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
