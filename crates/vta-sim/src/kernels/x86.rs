//! Kernels for AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::x86_64::*;

use super::gemm::{GemmKernel, gemm_kernel};
use super::lanes::{Lanes, lanes};
use super::{KernelSet, VectorLoops, vector_loops};

pub(super) static AVX512_VNNI: KernelSet = KernelSet {
    name: "avx512-vnni",
    is_supported: || {
        is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
    },
    gemm: &[&WIDE_QUADS, &PAIRS, &NARROW_PAIRS, &SINGLES],
    loops: &AVX512_LOOPS,
};

pub(super) static AVX_VNNI: KernelSet = KernelSet {
    name: "avx-vnni",
    is_supported: || is_x86_feature_detected!("avxvnni") && is_x86_feature_detected!("avx2"),
    gemm: &[&QUADS, &PAIRS, &NARROW_PAIRS, &SINGLES],
    loops: &AVX2_LOOPS,
};

pub(super) static AVX2: KernelSet = KernelSet {
    name: "avx2",
    is_supported: || is_x86_feature_detected!("avx2"),
    gemm: &[&PAIRS, &NARROW_PAIRS, &SINGLES],
    loops: &AVX2_LOOPS,
};

static AVX512_LOOPS: VectorLoops = vector_loops!("avx512bw,avx512vl");
static AVX2_LOOPS: VectorLoops = vector_loops!("avx2");

static WIDE_QUADS: GemmKernel = gemm_kernel!(
    WideQuads, rows: 14, vectors: 1, pack_bytes: Some(pack_bytes::<4>), features: "avx512vnni"
);
static QUADS: GemmKernel = gemm_kernel!(
    Quads, rows: 6, vectors: 2, pack_bytes: Some(pack_bytes::<4>), features: "avx2,avxvnni"
);
static PAIRS: GemmKernel =
    gemm_kernel!(Pairs, rows: 6, vectors: 2, pack_bytes: Some(pack_bytes::<2>), features: "avx2");
static NARROW_PAIRS: GemmKernel =
    gemm_kernel!(Pairs, rows: 8, vectors: 1, pack_bytes: None, features: "avx2");
static SINGLES: GemmKernel =
    gemm_kernel!(Singles, rows: 8, vectors: 1, pack_bytes: None, features: "avx2");

// `vpdpbusd` takes its first operand as unsigned. It neither saturates nor rounds.
lanes! {
    WideQuads: 16 x 4 in __m512i, sums in __m512i, unsigned: true;
    load(from) _mm512_loadu_si512(from.cast());
    splat(word) _mm512_set1_epi32(word);
    zero() _mm512_setzero_si512();
    dot(sums, inp, wgt) _mm512_dpbusd_epi32(sums, inp, wgt);
    subtract(left, right) _mm512_sub_epi32(left, right);
    add_to(acc, sums) _mm512_storeu_si512(acc.cast(), _mm512_add_epi32(Self::load(acc), sums));
}

macro_rules! lanes_of_256_bits {
    ($name:ident: $per_word:literal, unsigned: $unsigned:literal, |$sums:ident, $inp:ident, $wgt:ident| $dot:expr) => {
        lanes! {
            $name: 8 x $per_word in __m256i, sums in __m256i, unsigned: $unsigned;
            load(from) _mm256_loadu_si256(from.cast());
            splat(word) _mm256_set1_epi32(word);
            zero() _mm256_setzero_si256();
            dot($sums, $inp, $wgt) $dot;
            subtract(left, right) _mm256_sub_epi32(left, right);
            add_to(acc, sums) _mm256_storeu_si256(acc.cast(), _mm256_add_epi32(Self::load(acc), sums));
        }
    };
}

lanes_of_256_bits!(Quads: 4, unsigned: true, |sums, inp, wgt| _mm256_dpbusd_avx_epi32(sums, inp, wgt));
// The one sum of two products that overflows, of -32768 four times, wraps as it should.
lanes_of_256_bits!(Pairs: 2, unsigned: false, |sums, inp, wgt| add_in_order(sums, _mm256_madd_epi16(inp, wgt)));
lanes_of_256_bits!(Singles: 1, unsigned: false, |sums, inp, wgt| add_in_order(sums, _mm256_mullo_epi32(inp, wgt)));

/// An addition that the compiler cannot regroup. Left to itself, it adds the products to each other
/// first, and runs out of registers to keep them in.
#[inline]
#[target_feature(enable = "avx2")]
fn add_in_order(mut sums: __m256i, products: __m256i) -> __m256i {
    // SAFETY: the instruction touches only the two registers.
    unsafe {
        std::arch::asm!(
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            products = in(ymm_reg) products,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Packs int8 weights into panels of 16 columns, with 4 bytes or 2 widened ones in a word.
#[target_feature(enable = "avx2")]
fn pack_bytes<const PER_WORD: usize>(rows: &[u8], row_bytes: usize, words: &mut [i32]) {
    let (rows, vectors) =
        (rows.as_chunks::<16>().0, bytemuck::cast_slice_mut::<_, [i32; 8]>(words));
    // 16 bytes of 16 rows make this many vectors.
    let made = 32 / PER_WORD;
    if row_bytes == 16 {
        for (rows, vectors) in rows.chunks_exact(16).zip(vectors.chunks_exact_mut(made)) {
            pack_square::<PER_WORD>(rows, 1, vectors);
        }
        return;
    }
    let squares = row_bytes / 16;
    let panels = rows.chunks_exact(16 * squares).zip(vectors.chunks_exact_mut(made * squares));
    for (rows, vectors) in panels {
        for (nth, vectors) in vectors.chunks_exact_mut(made).enumerate() {
            pack_square::<PER_WORD>(&rows[nth..], squares, vectors);
        }
    }
}

/// Packs 16 bytes of each of 16 rows that lie `stride` apart.
#[inline]
#[target_feature(enable = "avx2")]
fn pack_square<const PER_WORD: usize>(rows: &[[u8; 16]], stride: usize, vectors: &mut [[i32; 8]]) {
    for half in 0..2 {
        let row = |nth: usize| bytemuck::cast::<_, __m128i>(rows[(8 * half + nth) * stride]);
        let two_rows = |nth| _mm256_set_m128i(row(nth + 4), row(nth));
        let (a, b, c, d) = (two_rows(0), two_rows(1), two_rows(2), two_rows(3));
        let (low_ab, high_ab) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (low_cd, high_cd) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        let quads = [
            _mm256_unpacklo_epi64(low_ab, low_cd),
            _mm256_unpackhi_epi64(low_ab, low_cd),
            _mm256_unpacklo_epi64(high_ab, high_cd),
            _mm256_unpackhi_epi64(high_ab, high_cd),
        ];
        for (nth, quad) in quads.into_iter().enumerate() {
            if PER_WORD == 4 {
                vectors[2 * nth + half] = bytemuck::cast(quad);
                continue;
            }
            // In the order 0, 2, 1, 3, the even bytes are one pair and the odd ones the other.
            let order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
            let quad = _mm256_shuffle_epi8(quad, _mm256_broadcastsi128_si256(order));
            vectors[4 * nth + half] =
                bytemuck::cast(_mm256_maddubs_epi16(_mm256_set1_epi16(1), quad));
            vectors[4 * nth + 2 + half] = bytemuck::cast(_mm256_srai_epi16(quad, 8));
        }
    }
}
