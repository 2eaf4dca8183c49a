//! LOAD and STORE between DRAM's packed values and the scratchpads' words.
#![expect(clippy::cast_possible_truncation, reason = "a STORE keeps the low bits")]

use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{Pod, cast_slice_mut};
use vta_hw_config::Scratchpad;
use vta_isa::{MemoryType, Transfer};

use super::Kernels;
use crate::plain::for_each_piece;
use crate::scratchpads::Pad;

/// Values that are converted at once: one default element.
const CHUNK: usize = 16;

/// Ends a loop body that is already as wide as a vector. It emits nothing, but stops the compiler
/// from vectorising across rounds as well, with gathers and scatters.
#[inline(always)]
pub(super) fn keep_rounds_apart() {
    compiler_fence(Ordering::SeqCst);
}

#[inline(always)]
fn convert<A: Pod, B: Pod>(from: &[A], into: &mut [B], function: impl Fn(A) -> B) {
    let ((from, from_rest), (into, into_rest)) =
        (from.as_chunks::<CHUNK>(), into.as_chunks_mut::<CHUNK>());
    for (&from, into) in from.iter().zip(into) {
        for (from, into) in from.into_iter().zip(into) {
            *into = function(from);
        }
        keep_rounds_apart();
    }
    for (&from, into) in from_rest.iter().zip(into_rest) {
        *into = function(from);
        keep_rounds_apart();
    }
}

/// Fills `words` with values of `bits` bits, `per_word` in each. `flip` is XORed into byte lanes.
#[inline(always)]
fn widen(dram: &[u8], bits: u32, words: &mut [i32], per_word: usize, flip: u8) {
    let nibbles = |byte: u8| [(byte << 4).cast_signed() >> 4, byte.cast_signed() >> 4];
    let bytes = &dram[..words.len() * per_word * bits as usize / 8];
    match (bits, per_word) {
        (4, 4) => convert(bytes, cast_slice_mut(words), |byte| {
            let [low, high] = nibbles(byte);
            u16::from_le_bytes([low.cast_unsigned() ^ flip, high.cast_unsigned() ^ flip])
        }),
        (4, 2) => convert(bytes, cast_slice_mut(words), |byte| nibbles(byte).map(i16::from)),
        (4, _) => convert(bytes, cast_slice_mut(words), |byte| nibbles(byte).map(i32::from)),
        (8, 4) => convert(bytes, cast_slice_mut(words), |byte| byte ^ flip),
        (8, 2) => convert(bytes, cast_slice_mut(words), |byte| i16::from(byte.cast_signed())),
        (8, _) => convert(bytes, words, |byte| i32::from(byte.cast_signed())),
        (16, 1) => convert(bytes.as_chunks().0, words, |two| i32::from(i16::from_le_bytes(two))),
        _ => cast_slice_mut(words).copy_from_slice(bytes),
    }
}

/// Turns one WGT entry's rows of `row_words` into panels of `panel` columns.
#[inline(always)]
fn transpose(rows: &[i32], panels: &mut [i32], row_words: usize, panel: usize) {
    let size = panel * row_words;
    for (rows, panels) in rows.chunks_exact(size).zip(panels.chunks_exact_mut(size)) {
        if panel == 1 {
            panels.copy_from_slice(rows);
            continue;
        }
        // A kernel with panels has both sizes in multiples of 4.
        let (rows, panels) = (rows.as_chunks::<4>().0, panels.as_chunks_mut::<4>().0);
        let (along, across) = (row_words / 4, panel / 4);
        for column in 0..across {
            for word in 0..along {
                let row = |nth| rows[(column * 4 + nth) * along + word];
                let [a, b, c, d] = [row(0), row(1), row(2), row(3)];
                for nth in 0..4 {
                    panels[(word * 4 + nth) * across + column] = [a[nth], b[nth], c[nth], d[nth]];
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn load(kernels: &Kernels, pad: &mut Pad, load: &Transfer, dram: &[u8]) {
    let (config, packing) = (&kernels.config, kernels.gemm.packing);
    let scratchpad = load.memory.scratchpad();
    let bits = if load.memory == MemoryType::Acc8 { 8 } else { config.value_bits(scratchpad) };
    let element_bytes = load.memory.dram_element_bytes(config);
    let (entry_words, zero) = (pad.entry_words, pad.zero);
    let per_word = if scratchpad == Scratchpad::Acc { 1 } else { packing.per_word };
    let pack_bytes = kernels.gemm.pack_bytes.filter(|_| bits == 8 && config.block_in() >= 16);
    let mut rows = Vec::new();
    for_each_piece(
        load,
        #[inline(always)]
        |entries, source| {
            let words = pad.entries_mut(entries);
            let Some(first) = source else {
                return words.fill(zero);
            };
            let dram = &dram[first * element_bytes..];
            if scratchpad != Scratchpad::Wgt {
                widen(dram, bits, words, per_word, zero as u8);
            } else if let Some(pack_bytes) = pack_bytes {
                // SAFETY: `Kernels` holds only functions that the host supports.
                unsafe { pack_bytes(&dram[..words.len() * per_word], config.block_in(), words) }
            } else {
                rows.resize(entry_words, 0);
                for (element, words) in
                    dram.chunks(element_bytes).zip(words.chunks_mut(entry_words))
                {
                    widen(element, bits, &mut rows, per_word, 0);
                    transpose(&rows, words, kernels.shape.row_words, packing.panel);
                }
            }
        },
    );
}

#[inline(always)]
pub(super) fn store(kernels: &Kernels, pad: &Pad, store: &Transfer, dram: &mut [u8]) {
    let bits = kernels.config.value_bits(Scratchpad::Out);
    let element_bytes = kernels.config.element_bytes(Scratchpad::Out);
    for_each_piece(
        store,
        #[inline(always)]
        |entries, target| {
            let Some(first) = target else { return };
            let bytes = &mut dram[first * element_bytes..][..entries.len() * element_bytes];
            let words = pad.entries(entries);
            match bits {
                4 => convert(words.as_chunks().0, bytes, |[low, high]: [i32; 2]| {
                    (low & 15 | high << 4) as u8
                }),
                8 => convert(words, bytes, |word| word as u8),
                16 => convert(words, bytes.as_chunks_mut().0, |word| (word as u16).to_le_bytes()),
                _ => bytes.copy_from_slice(bytemuck::cast_slice(words)),
            }
        },
    );
}
