//! What the kernel for diagonal products needs of an instruction set.

use super::lanewise::Operand;

/// Multiplies a [window](super::windows) of INP entries by their diagonals, lane by lane.
///
/// Every function needs the host to support the instruction set, and a pointer to be valid for a whole
/// window or entry.
pub(super) trait Taps {
    /// The entries in a window.
    const WINDOW: usize = 1;
    /// The sums of an entry's lanes, in any order.
    type Sums: Copy;
    type Weights: Copy;

    /// Arranges the diagonals of a window's entries.
    unsafe fn weights<'a>(diagonal: impl Fn(usize) -> &'a Operand) -> Self::Weights;
    unsafe fn zero() -> Self::Sums;
    /// Takes from the start of some sums what a window will add too much.
    #[inline(always)]
    unsafe fn prepare(start: Self::Sums, _: &Self::Weights) -> Self::Sums {
        start
    }
    unsafe fn add_window(sums: Self::Sums, inp: *const i32, weights: Self::Weights) -> Self::Sums;
    unsafe fn add_to(acc: *mut i32, sums: Self::Sums);
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_op_in_unsafe_fn, reason = "each body needs just what the trait asks for")]
mod x86 {
    use std::arch::x86_64::*;
    use std::array::from_fn;

    use super::{Operand, Taps};
    use crate::kernels::vector::x86::{Avx2Bytes, Avx2Shorts, Avx512Bytes};
    use crate::scratchpads::Packing;

    #[derive(Clone, Copy)]
    pub(in crate::kernels) struct QuadWeights {
        /// Each lane has its weight for each of the four entries.
        quads: __m512i,
        /// What the offset of unsigned inputs adds to the sums.
        surplus: __m512i,
    }

    impl Taps for Avx512Bytes {
        const WINDOW: usize = 4;
        type Sums = __m512i;
        type Weights = QuadWeights;

        #[inline(always)]
        unsafe fn weights<'a>(diagonal: impl Fn(usize) -> &'a Operand) -> QuadWeights {
            let mut quads = Self::zero();
            for entry in (0..Self::WINDOW).rev() {
                let own = _mm512_loadu_si512(diagonal(entry).0.as_ptr().cast());
                let own = _mm512_and_si512(own, _mm512_set1_epi32(0xff));
                quads = _mm512_or_si512(_mm512_slli_epi32::<8>(quads), own);
            }
            let offset = _mm512_set1_epi32(Packing::UNSIGNED_ZERO);
            QuadWeights { quads, surplus: _mm512_dpbusd_epi32(Self::zero(), offset, quads) }
        }

        #[inline(always)]
        unsafe fn zero() -> __m512i {
            _mm512_setzero_si512()
        }

        #[inline(always)]
        unsafe fn prepare(start: __m512i, weights: &QuadWeights) -> __m512i {
            _mm512_sub_epi32(start, weights.surplus)
        }

        #[inline(always)]
        unsafe fn add_window(sums: __m512i, inp: *const i32, weights: QuadWeights) -> __m512i {
            // Transposing the words, and then the bytes in each quarter, gives each lane its four inputs.
            let words = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let bytes = _mm512_broadcast_i32x4(_mm512_cvtepi32_epi8(words));
            let quarters = load_permuted(inp, words);
            _mm512_dpbusd_epi32(sums, _mm512_shuffle_epi8(quarters, bytes), weights.quads)
        }

        #[inline(always)]
        unsafe fn add_to(acc: *mut i32, sums: __m512i) {
            _mm512_storeu_si512(acc.cast(), _mm512_add_epi32(_mm512_loadu_si512(acc.cast()), sums));
        }
    }

    /// A permutation that the compiler cannot merge with the next, which would take seven instructions.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load_permuted(from: *const i32, order: __m512i) -> __m512i {
        let words;
        std::arch::asm!(
            "vpermd {words}, {order}, {loaded}",
            words = lateout(zmm_reg) words,
            order = in(zmm_reg) order,
            loaded = in(zmm_reg) _mm512_loadu_si512(from.cast()),
            options(pure, nomem, nostack, preserves_flags),
        );
        words
    }

    /// A product of pairs in which one weight is 0 picks the even or the odd lanes, with no shuffle.
    macro_rules! even_and_odd {
        ($name:ident, |$inp:ident| $shorts:expr) => {
            impl Taps for $name {
                type Sums = [__m256i; 2];
                type Weights = [__m256i; 2];

                #[inline(always)]
                unsafe fn weights<'a>(diagonal: impl Fn(usize) -> &'a Operand) -> [__m256i; 2] {
                    let lanes = &diagonal(0).0;
                    let even: [i32; 8] = from_fn(|pair| lanes[2 * pair]);
                    let odd: [i32; 8] = from_fn(|pair| lanes[2 * pair + 1] << 16);
                    bytemuck::cast([even, odd])
                }

                #[inline(always)]
                unsafe fn zero() -> [__m256i; 2] {
                    [_mm256_setzero_si256(); 2]
                }

                #[inline(always)]
                unsafe fn add_window(
                    [even, odd]: [__m256i; 2],
                    $inp: *const i32,
                    weights: [__m256i; 2],
                ) -> [__m256i; 2] {
                    let shorts = $shorts;
                    [
                        _mm256_add_epi32(even, _mm256_madd_epi16(shorts, weights[0])),
                        _mm256_add_epi32(odd, _mm256_madd_epi16(shorts, weights[1])),
                    ]
                }

                #[inline(always)]
                unsafe fn add_to(acc: *mut i32, [even, odd]: [__m256i; 2]) {
                    let low = _mm256_unpacklo_epi32(even, odd);
                    let high = _mm256_unpackhi_epi32(even, odd);
                    let front = _mm256_permute2x128_si256::<0x20>(low, high);
                    let back = _mm256_permute2x128_si256::<0x31>(low, high);
                    for (acc, sums) in [(acc.cast(), front), (acc.add(8).cast(), back)] {
                        _mm256_storeu_si256(acc, _mm256_add_epi32(_mm256_loadu_si256(acc), sums));
                    }
                }
            }
        };
    }

    even_and_odd!(Avx2Shorts, |inp| _mm256_loadu_si256(inp.cast()));
    even_and_odd!(Avx2Bytes, |inp| {
        _mm256_sub_epi16(_mm256_cvtepu8_epi16(_mm_loadu_si128(inp.cast())), _mm256_set1_epi16(128))
    });
}

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
#[expect(unsafe_op_in_unsafe_fn, reason = "each body needs just what the trait asks for")]
mod arm {
    use std::arch::aarch64::*;

    use super::{Operand, Taps};
    use crate::kernels::vector::arm::NeonBytes;

    impl Taps for NeonBytes {
        type Sums = [int32x4_t; 4];
        type Weights = int8x16_t;

        #[inline(always)]
        unsafe fn weights<'a>(diagonal: impl Fn(usize) -> &'a Operand) -> int8x16_t {
            // Of every four bytes, the first.
            vld4q_s8(diagonal(0).0.as_ptr().cast()).0
        }

        #[inline(always)]
        unsafe fn zero() -> [int32x4_t; 4] {
            [vdupq_n_s32(0); 4]
        }

        #[inline(always)]
        unsafe fn add_window(
            sums: [int32x4_t; 4],
            inp: *const i32,
            weights: int8x16_t,
        ) -> [int32x4_t; 4] {
            let inputs = vld1q_s8(inp.cast());
            let low = vmull_s8(vget_low_s8(inputs), vget_low_s8(weights));
            let high = vmull_high_s8(inputs, weights);
            [
                vaddw_s16(sums[0], vget_low_s16(low)),
                vaddw_high_s16(sums[1], low),
                vaddw_s16(sums[2], vget_low_s16(high)),
                vaddw_high_s16(sums[3], high),
            ]
        }

        #[inline(always)]
        unsafe fn add_to(acc: *mut i32, sums: [int32x4_t; 4]) {
            for (quarter, sums) in sums.into_iter().enumerate() {
                let acc = acc.add(4 * quarter);
                vst1q_s32(acc, vaddq_s32(vld1q_s32(acc), sums));
            }
        }
    }
}
