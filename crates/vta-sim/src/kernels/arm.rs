//! Kernels for 64-bit ARM: NEON, and its dot-product extension.

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;

use vta_isa::Transfer;

use super::gemm::{GemmKernel, gemm_kernel};
use super::lanes::{Lanes, lanes};
use super::lanewise::{LaneKernels, lane_kernels};
use super::transfer::{Elements, for_each_square};
use super::vector::arm::NeonBytes;
use super::{KernelSet, portable};
use crate::scratchpads::Sram;

// NEON is part of the baseline, so the portable loops are compiled to it.
pub(super) static SDOT: KernelSet = KernelSet {
    name: "sdot",
    is_supported: || is_aarch64_feature_detected!("dotprod"),
    gemm: &[&QUADS, &PAIRS],
    lanewise: Some(&LANEWISE),
    loops: &portable::LOOPS,
};

pub(super) static NEON: KernelSet = KernelSet {
    name: "neon",
    is_supported: || is_aarch64_feature_detected!("neon"),
    gemm: &[&WIDENED_QUADS, &PAIRS],
    lanewise: Some(&LANEWISE),
    loops: &portable::LOOPS,
};

static LANEWISE: LaneKernels = lane_kernels!(NeonBytes, rows: [16, 6], features: "neon");
static QUADS: GemmKernel = gemm_kernel!(Quads, rows: [5, 0, 0], vectors: 4, pack_bytes: Some(pack_quads), features: "neon,dotprod");
static WIDENED_QUADS: GemmKernel = gemm_kernel!(WidenedQuads, rows: [2, 0, 0], vectors: 4, pack_bytes: Some(pack_quads), features: "neon");
static PAIRS: GemmKernel =
    gemm_kernel!(Pairs, rows: [5, 0, 0], vectors: 2, pack_bytes: None, features: "neon");

lanes! {
    Quads: 4 x 4 in int32x4_t, sums in int32x4_t, unsigned: false;
    load(from) vld1q_s32(from);
    splat(word) vdupq_n_s32(word);
    zero() vdupq_n_s32(0);
    // Its callers give the same word in every lane.
    dot(sums, inp, wgt) sdot::<0>(sums, inp, wgt);
    subtract(left, right) vsubq_s32(left, right);
    add_to(acc, sums) vst1q_s32(acc, vaddq_s32(vld1q_s32(acc), sums));

    // `sdot` picks a word by itself, so one load serves a whole term.
    #[inline(always)]
    unsafe fn input<const WORD: usize>(from: *const i32) -> int32x4_t {
        vld1q_s32(from)
    }
    #[inline(always)]
    unsafe fn dot_with_input<const WORD: usize, const V: usize>(sums: &mut [int32x4_t; V], inp: int32x4_t, wgt: [int32x4_t; V]) {
        for vector in 0..V {
            sums[vector] = sdot::<WORD>(sums[vector], inp, wgt[vector]);
        }
    }
}

// A product of two bytes fits 16 bits. A word's first two and last two are summed apart.
lanes! {
    WidenedQuads: 4 x 4 in int8x16_t, sums in [int32x4_t; 2], unsigned: false;
    load(from) vld1q_s8(from.cast());
    splat(word) vreinterpretq_s8_s32(vdupq_n_s32(word));
    zero() [vdupq_n_s32(0); 2];
    dot(sums, inp, wgt) [
        add_pairs(sums[0], vmull_s8(vget_low_s8(inp), vget_low_s8(wgt))),
        add_pairs(sums[1], vmull_high_s8(inp, wgt)),
    ];
    subtract(left, right) [vsubq_s32(left[0], right[0]), vsubq_s32(left[1], right[1])];
    add_to(acc, sums) vst1q_s32(acc, vaddq_s32(vld1q_s32(acc), vpaddq_s32(sums[0], sums[1])));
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

/// `sadalp` where the compiler cannot move it. Left to itself, it makes all products of a term
/// first, and runs out of registers to keep them in.
#[inline(always)]
fn add_pairs(mut sums: int32x4_t, products: int16x8_t) -> int32x4_t {
    // SAFETY: NEON is part of the baseline, and the instruction touches only the two registers.
    unsafe {
        std::arch::asm!(
            "sadalp {sums:v}.4s, {products:v}.8h",
            sums = inout(vreg) sums,
            products = in(vreg) products,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// The dot products of each word of `wgt` with one word of `inp`. Stable Rust has no intrinsic.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot<const WORD: usize>(mut sums: int32x4_t, inp: int32x4_t, wgt: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only the three registers.
    unsafe {
        std::arch::asm!(
            "sdot {sums:v}.4s, {wgt:v}.16b, {inp:v}.4b[{word}]",
            word = const WORD,
            sums = inout(vreg) sums,
            inp = in(vreg) inp,
            wgt = in(vreg) wgt,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Packs int8 weights into panels of 16 columns, with 4 bytes in a word.
#[target_feature(enable = "neon")]
fn pack_quads(sram: &mut Sram, load: &Transfer, dram: Elements, row_bytes: usize) {
    for_each_square::<64>((sram, load, dram), row_bytes, |square, words| {
        for (quarter, rows) in square.as_chunks::<4>().0.iter().enumerate() {
            let rows: [i32; 16] = bytemuck::cast(*rows);
            // SAFETY: it reads just those 16 words.
            let int32x4x4_t(a, b, c, d) = unsafe { vld4q_s32(rows.as_ptr()) };
            for (nth, quads) in [a, b, c, d].into_iter().enumerate() {
                words.as_chunks_mut::<4>().0[4 * nth + quarter] = bytemuck::cast(quads);
            }
        }
    });
}
