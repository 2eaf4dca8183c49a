//! Kernels for SSE2, AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::x86_64::*;

use vta_isa::Transfer;

use super::gemm::{GemmKernel, gemm_kernel};
use super::lanes::{Lanes, lanes};
use super::lanewise::lane_kernels;
use super::transfer::{Elements, for_each_square};
use super::vector::x86::{Avx2Bytes, Avx2Shorts, Avx512Bytes};
use super::{KernelSet, VectorLoops, portable, small_weights, vector_loops};
use crate::scratchpads::Sram;

pub(super) static AVX512_VNNI: KernelSet = KernelSet {
    name: "avx512-vnni",
    is_supported: || {
        is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
    },
    gemm: &[&WIDE_QUADS, &PAIRS, &NARROW_PAIRS, &SINGLES],
    lanewise: Some(&lane_kernels!(Avx512Bytes, rows: [16, 8], features: "avx512vnni,avx512bw")),
    loops: &AVX512_LOOPS,
};

pub(super) static AVX_VNNI: KernelSet = KernelSet {
    name: "avx-vnni",
    is_supported: || is_x86_feature_detected!("avxvnni") && is_x86_feature_detected!("avx2"),
    gemm: &[&QUADS, &PAIRS, &NARROW_PAIRS, &SINGLES],
    lanewise: Some(&lane_kernels!(Avx2Bytes, rows: [12, 6], features: "avx2")),
    loops: &AVX2_LOOPS,
};

pub(super) static AVX2: KernelSet = KernelSet {
    name: "avx2",
    is_supported: || is_x86_feature_detected!("avx2"),
    gemm: &[&PAIRS, &NARROW_PAIRS, &SINGLES],
    lanewise: Some(&lane_kernels!(Avx2Shorts, rows: [12, 6], features: "avx2")),
    loops: &AVX2_LOOPS,
};

/// For virtual machines and emulators that offer only the baseline.
pub(super) static SSE2: KernelSet = KernelSet {
    name: "sse2",
    is_supported: || true,
    gemm: &[&BASELINE_PAIRS],
    lanewise: None,
    loops: &portable::LOOPS,
};

static AVX512_LOOPS: VectorLoops = vector_loops!("avx512bw,avx512vl");
static AVX2_LOOPS: VectorLoops = vector_loops!("avx2");

static WIDE_QUADS: GemmKernel = gemm_kernel!(
    WideQuads, rows: [10, 8, 6], vectors: 1, pack_bytes: Some(pack_wide), features: "avx512vnni"
);
static QUADS: GemmKernel = gemm_kernel!(
    Quads, rows: [6, 0, 0], vectors: 2, pack_bytes: Some(pack_quads), features: "avx2,avxvnni"
);
static PAIRS: GemmKernel = GemmKernel {
    planned: small_weights::planned,
    ..gemm_kernel!(Pairs, rows: [6, 0, 0], vectors: 2, pack_bytes: Some(pack_pairs), features: "avx2")
};
static NARROW_PAIRS: GemmKernel =
    gemm_kernel!(FewPairs, rows: [8, 0, 0], vectors: 1, pack_bytes: None, features: "avx2");
static SINGLES: GemmKernel =
    gemm_kernel!(Singles, rows: [8, 0, 0], vectors: 1, pack_bytes: None, features: "avx2");

static BASELINE_PAIRS: GemmKernel =
    gemm_kernel!(BaselinePairs, rows: [4, 0, 0], vectors: 2, pack_bytes: None);

lanes! {
    BaselinePairs: 4 x 2 in __m128i, sums in __m128i, unsigned: false;
    load(from) _mm_loadu_si128(from.cast());
    splat(word) _mm_set1_epi32(word);
    zero() _mm_setzero_si128();
    dot(sums, inp, wgt) _mm_add_epi32(sums, _mm_madd_epi16(inp, wgt));
    subtract(left, right) _mm_sub_epi32(left, right);
    add_to(acc, sums) _mm_storeu_si128(acc.cast(), _mm_add_epi32(Self::load(acc), sums));
}

// `vpdpbusd` takes its first operand as unsigned. It neither saturates nor rounds.
lanes! {
    WideQuads: 16 x 4 in __m512i, sums in __m512i, unsigned: true;
    load(from) _mm512_loadu_si512(from.cast());
    splat(word) _mm512_set1_epi32(word);
    zero() _mm512_setzero_si512();
    dot(sums, inp, wgt) dot_in_order(sums, inp, wgt);
    subtract(left, right) _mm512_sub_epi32(left, right);
    add_to(acc, sums) _mm512_storeu_si512(acc.cast(), _mm512_add_epi32(Self::load(acc), sums));
}

macro_rules! lanes_of_256_bits {
    ($name:ident: $term_words:literal x $per_word:literal, unsigned: $unsigned:literal, |$sums:ident, $inp:ident, $wgt:ident| $dot:expr $(; $overriding:item)?) => {
        lanes! {
            $name: 8 x $per_word in __m256i, sums in __m256i, unsigned: $unsigned;
            load(from) _mm256_loadu_si256(from.cast());
            splat(word) _mm256_set1_epi32(word);
            zero() _mm256_setzero_si256();
            dot($sums, $inp, $wgt) $dot;
            subtract(left, right) _mm256_sub_epi32(left, right);
            add_to(acc, sums) _mm256_storeu_si256(acc.cast(), _mm256_add_epi32(Self::load(acc), sums));
            const TERM_WORDS: usize = $term_words;
            $($overriding)?
        }
    };
}

lanes_of_256_bits!(Quads: 4 x 4, unsigned: true, |sums, inp, wgt| _mm256_dpbusd_avx_epi32(sums, inp, wgt));
// The one sum of two products that overflows, of -32768 four times, wraps as it should.
lanes_of_256_bits!(Pairs: 8 x 2, unsigned: false, |sums, inp, wgt| add_in_order(sums, _mm256_madd_epi16(inp, wgt));
    #[inline(always)]
    unsafe fn dot_with_input<const WORD: usize, const V: usize>(sums: &mut [__m256i; V], inp: __m256i, wgt: [__m256i; V]) {
        const { assert!(V == 2) };
        [sums[0], sums[1]] = dot_twice([sums[0], sums[1]], inp, [wgt[0], wgt[1]]);
    }
);
lanes_of_256_bits!(FewPairs: 4 x 2, unsigned: false, |sums, inp, wgt| Pairs::dot(sums, inp, wgt));
lanes_of_256_bits!(Singles: 4 x 1, unsigned: false, |sums, inp, wgt| add_in_order(sums, _mm256_mullo_epi32(inp, wgt)));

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

/// Two dot products of pairs. Both multiplications come first, which is 5% faster on Zen 3.
#[inline]
#[target_feature(enable = "avx2")]
fn dot_twice([mut low, mut high]: [__m256i; 2], inp: __m256i, wgt: [__m256i; 2]) -> [__m256i; 2] {
    // SAFETY: the instructions touch only these registers.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {products}, {inp}, {first}",
            "vpmaddwd {inp}, {inp}, {second}",
            "vpaddd {low}, {low}, {products}",
            "vpaddd {high}, {high}, {inp}",
            products = out(ymm_reg) _,
            inp = inout(ymm_reg) inp => _,
            first = in(ymm_reg) wgt[0],
            second = in(ymm_reg) wgt[1],
            low = inout(ymm_reg) low,
            high = inout(ymm_reg) high,
            options(nomem, nostack, preserves_flags),
        );
    }
    [low, high]
}

/// A dot product that the compiler cannot move. Left to itself, it broadcasts all inputs first, and
/// runs out of registers likewise.
#[inline]
#[target_feature(enable = "avx512vnni")]
fn dot_in_order(mut sums: __m512i, inp: __m512i, wgt: __m512i) -> __m512i {
    // SAFETY: the instruction touches only the three registers.
    unsafe {
        std::arch::asm!(
            "vpdpbusd {sums}, {inp}, {wgt}",
            sums = inout(zmm_reg) sums,
            inp = in(zmm_reg) inp,
            wgt = in(zmm_reg) wgt,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Packs int8 weights into panels of 16 columns, with 4 bytes in a word.
#[target_feature(enable = "avx512f")]
fn pack_wide(sram: &mut Sram, load: &Transfer, dram: Elements, row_bytes: usize) {
    // Of eight rows in two vectors, the first words and then the second ones.
    let front = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29);
    let back = _mm512_add_epi32(front, _mm512_set1_epi32(2));
    for_each_square::<64>((sram, load, dram), row_bytes, |square, words| {
        let [a, b, c, d]: [__m512i; 4] = bytemuck::cast(*square);
        let vectors = words.as_chunks_mut::<16>().0;
        for (nth, order) in [(0, front), (2, back)] {
            let upper = _mm512_permutex2var_epi32(a, order, b);
            let lower = _mm512_permutex2var_epi32(c, order, d);
            vectors[nth] = bytemuck::cast(_mm512_shuffle_i32x4::<0b01_00_01_00>(upper, lower));
            vectors[nth + 1] = bytemuck::cast(_mm512_shuffle_i32x4::<0b11_10_11_10>(upper, lower));
        }
    });
}

/// As [`pack_wide`], in narrower vectors.
#[target_feature(enable = "avx2")]
fn pack_quads(sram: &mut Sram, load: &Transfer, dram: Elements, row_bytes: usize) {
    for_each_square::<64>((sram, load, dram), row_bytes, |square, words| {
        for (half, rows) in square.as_chunks().0.iter().enumerate() {
            for (nth, quads) in transpose(rows).into_iter().enumerate() {
                words.as_chunks_mut::<8>().0[2 * nth + half] = bytemuck::cast(quads);
            }
        }
    });
}

/// Packs int8 weights into panels of 16 columns, with 2 widened bytes in a word.
#[target_feature(enable = "avx2")]
fn pack_pairs(sram: &mut Sram, load: &Transfer, dram: Elements, row_bytes: usize) {
    // In the order 0, 2, 1, 3, the even bytes are one pair and the odd ones the other.
    let order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    // A constant would be merged with the transposition, into more shuffles than the two have.
    let order = std::hint::black_box(order);
    let (order, even) = (_mm256_broadcastsi128_si256(order), _mm256_set1_epi16(1));
    for_each_square::<128>((sram, load, dram), row_bytes, |square, words| {
        let vectors = words.as_chunks_mut::<8>().0;
        for (half, rows) in square.as_chunks().0.iter().enumerate() {
            for (nth, quads) in transpose(rows).into_iter().enumerate() {
                let quads = _mm256_shuffle_epi8(quads, order);
                vectors[4 * nth + half] = bytemuck::cast(_mm256_maddubs_epi16(even, quads));
                vectors[4 * nth + 2 + half] = bytemuck::cast(_mm256_srai_epi16(quads, 8));
            }
        }
    });
}

/// The first words of eight rows, then the second words, and so on.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose(rows: &[[u8; 16]; 8]) -> [__m256i; 4] {
    let two_rows =
        |nth: usize| _mm256_set_m128i(bytemuck::cast(rows[nth + 4]), bytemuck::cast(rows[nth]));
    let (a, b, c, d) = (two_rows(0), two_rows(1), two_rows(2), two_rows(3));
    let (low_ab, high_ab) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    let (low_cd, high_cd) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(low_ab, low_cd),
        _mm256_unpackhi_epi64(low_ab, low_cd),
        _mm256_unpacklo_epi64(high_ab, high_cd),
        _mm256_unpackhi_epi64(high_ab, high_cd),
    ]
}
