//! Kernels for work in which each lane needs only itself: chains of ALU steps and of products with
//! diagonal matrices, as in epilogues and curves.
//!
//! They serve the usual geometry, whose entries have 16 lanes of int8 and of int32.

use std::ops::Range;

use vta_hw_config::{Config, Scratchpad};

use super::Lookahead;
use super::diagonal::diagonal;
use super::gemm::Round;
use super::vector::Vector;
use crate::lines::{LaneWork, Line};
use crate::scratchpads::{Packing, Scratchpads};

/// The lanes of an entry.
pub(super) const WIDTH: usize = 16;
/// The pieces of later LOADs that are fetched ahead for each tile.
const FETCHED_PIECES: usize = 2;

/// A value for each lane.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct Operand(pub(crate) [i32; WIDTH]);

/// What is done to each accumulator, with an [`Operand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneStep {
    /// Only as the first of some [`Links`]. Anywhere else it would make the compiler save and clear all
    /// registers ahead of every link.
    Zero,
    Min,
    Max,
    Add,
    /// By 0 to 31 bits, like the next.
    ShiftRight,
    ShiftLeft,
    /// Takes the inputs of the products that follow, from this INP entry on.
    LoadInput(u32),
    /// Its operand is the diagonal of a WGT entry.
    AddProduct,
    WriteOut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub(crate) step: LaneStep,
    /// Its position among the chain's operands.
    pub(crate) operand: usize,
}

/// All that is done to some accumulators.
#[derive(Clone, Copy)]
pub(crate) struct Links<'a> {
    pub(crate) links: &'a [Link],
    pub(crate) operands: &'a [Operand],
}

/// The kernels for one [`Vector`]. They are handed out only where the host supports it.
#[derive(Debug)]
pub(crate) struct LaneKernels {
    pub(super) packing: Packing,
    pub(super) copy_operands:
        unsafe fn(&LaneWork, &[Line], &Scratchpads, &mut Vec<Operand>) -> bool,
    pub(super) chain: unsafe fn(&mut Scratchpads, Range<usize>, Links, &mut Lookahead),
    pub(super) diagonal_round: unsafe fn(&mut Round) -> bool,
}

/// Makes the [`LaneKernels`] whose chains, and whose diagonal products, keep so many accumulators in
/// registers.
macro_rules! lane_kernels {
    ($vector:ty, rows: [$rows:literal, $diagonal_rows:literal], features: $features:literal) => {{
        use std::ops::Range;

        use $crate::kernels::gemm::Round;
        use $crate::kernels::lanewise::{self, LaneKernels, Links, Operand};
        use $crate::kernels::vector::Vector;
        use $crate::lines::{LaneWork, Line};
        use $crate::scratchpads::Scratchpads;

        #[target_feature(enable = $features)]
        fn copy_operands(
            work: &LaneWork,
            all_lines: &[Line],
            scratchpads: &Scratchpads,
            into: &mut Vec<Operand>,
        ) -> bool {
            lanewise::copy_operands::<$vector>(work, all_lines, scratchpads, into)
        }
        #[target_feature(enable = $features)]
        unsafe fn chain(
            scratchpads: &mut Scratchpads,
            entries: Range<usize>,
            links: Links,
            lookahead: &mut $crate::kernels::Lookahead,
        ) {
            // SAFETY: the caller vouches for the host and the geometry.
            unsafe { lanewise::chain::<$vector, $rows>(scratchpads, entries, links, lookahead) }
        }
        #[target_feature(enable = $features)]
        unsafe fn diagonal_round(round: &mut Round) -> bool {
            // SAFETY: the caller vouches for the host and the geometry.
            unsafe { $crate::kernels::diagonal::planned::<$vector, $diagonal_rows>(round) }
        }
        LaneKernels { packing: <$vector>::PACKING, copy_operands, chain, diagonal_round }
    }};
}
pub(super) use lane_kernels;

impl LaneKernels {
    pub(super) fn suit(&self, config: &Config, packing: Packing) -> bool {
        let bits = [Scratchpad::Inp, Scratchpad::Wgt, Scratchpad::Acc, Scratchpad::Out]
            .map(|scratchpad| config.value_bits(scratchpad));
        packing == self.packing
            && bits == [8, 8, 32, 8]
            && [config.batch(), config.block_in(), config.block_out()] == [1, WIDTH, WIDTH]
    }

    /// Appends the operand of each of a work's lines, and says whether all suit these kernels.
    pub(crate) fn copy_operands(
        &self,
        work: &LaneWork,
        all_lines: &[Line],
        scratchpads: &Scratchpads,
        into: &mut Vec<Operand>,
    ) -> bool {
        // SAFETY: the host supports these kernels.
        unsafe { (self.copy_operands)(work, all_lines, scratchpads, into) }
    }

    /// Takes some ACC entries through all links.
    pub(crate) fn chain(
        &self,
        scratchpads: &mut Scratchpads,
        entries: Range<usize>,
        links: Links,
        lookahead: &mut Lookahead,
    ) {
        // SAFETY: the host supports these kernels, which check their entries.
        unsafe { (self.chain)(scratchpads, entries, links, lookahead) }
    }
}

#[inline(always)]
pub(super) fn copy_operands<V: Vector>(
    work: &LaneWork,
    all_lines: &[Line],
    scratchpads: &Scratchpads,
    into: &mut Vec<Operand>,
) -> bool {
    for line in &all_lines[work.lines.range()] {
        let entry = line.operand as usize;
        let operand = if work.step == LaneStep::AddProduct {
            diagonal::<V>(scratchpads.wgt.entries(entry..entry + 1))
        } else {
            let values: [i32; WIDTH] = scratchpads.acc.words().as_chunks().0[entry];
            let is_usual = work.unusual_bits == 0
                || values.iter().fold(0, |bits, value| bits | value) & work.unusual_bits == 0;
            is_usual.then_some(Operand(values))
        };
        let Some(operand) = operand else { return false };
        into.push(operand);
    }
    true
}

/// Calls `$kernel!(HEIGHT, first)` for tiles that cover `$count` rows, the tallest first.
macro_rules! in_tiles {
    ($count:expr, $tallest:ident, $kernel:ident) => {{
        let mut first = 0;
        while first + $tallest <= $count {
            $kernel!($tallest, first);
            first += $tallest;
        }
        while first + 4 <= $count {
            $kernel!(4, first);
            first += 4;
        }
        match $count - first {
            3 => $kernel!(3, first),
            2 => $kernel!(2, first),
            1 => $kernel!(1, first),
            _ => {}
        }
    }};
}
pub(super) use in_tiles;

/// Where some lanes of the first entry of a tile lie.
#[derive(Clone, Copy)]
struct Place {
    acc: *mut i32,
    out: *mut u8,
    /// Each [`LaneStep::LoadInput`] adds its entries to this.
    inp: *const u8,
    /// Holds the tile's widened inputs, for which there are no registers left.
    inputs: *mut i32,
    lane: usize,
}

/// The bytes of one value of INP.
const fn input_bytes<V: Vector>() -> usize {
    4 / V::PACKING.per_word
}

/// What takes the offset of unsigned inputs out again.
const fn input_correction<V: Vector>() -> i32 {
    if V::PACKING.unsigned_inp { -128 } else { 0 }
}

/// # Safety
/// The host supports `V`.
#[inline(always)]
pub(super) unsafe fn chain<V: Vector, const R: usize>(
    scratchpads: &mut Scratchpads,
    entries: Range<usize>,
    links: Links,
    lookahead: &mut Lookahead,
) {
    let Scratchpads { inp, acc, out, .. } = scratchpads;
    let count = entries.len();
    assert!(acc.words().len() >= entries.end * WIDTH);
    for link in links.links {
        assert!(link.operand < links.operands.len());
        match link.step {
            LaneStep::LoadInput(first) => {
                let first = first as usize;
                assert!(size_of_val(inp.words()) >= (first + count) * WIDTH * input_bytes::<V>());
            }
            LaneStep::WriteOut => assert!(size_of_val(out.words()) >= entries.end * WIDTH),
            _ => {}
        }
    }
    let acc = acc.words_mut().as_mut_ptr();
    let out = out.words_mut().as_mut_ptr().cast::<u8>();
    let inp = inp.words().as_ptr().cast::<u8>();
    let mut inputs = [Operand([0; WIDTH]); R];
    let inputs = std::hint::black_box(inputs.as_mut_ptr().cast::<i32>());
    macro_rules! tile {
        ($height:tt, $first:ident) => {
            for lane in (0..WIDTH).step_by(V::LANES) {
                lookahead.fetch(FETCHED_PIECES);
                let value = $first * WIDTH + lane;
                let place = Place {
                    acc: acc.wrapping_add(entries.start * WIDTH + value),
                    out: out.wrapping_add(entries.start * WIDTH + value),
                    inp: inp.wrapping_add(value * input_bytes::<V>()),
                    inputs,
                    lane,
                };
                // SAFETY: the caller vouches for the host, and all entries have been checked.
                unsafe { chain_tile::<V, $height>(place, links) }
            }
        };
    }
    in_tiles!(count, R, tile);
}

/// # Safety
/// The host supports `V`, and `R` entries from the place on exist wherever a link needs them. So does
/// each link's operand.
#[inline(always)]
unsafe fn chain_tile<V: Vector, const R: usize>(place: Place, links: Links) {
    // SAFETY: as the caller vouches.
    unsafe {
        let mut values = [V::splat(0); R];
        macro_rules! each_row {
            ($row:ident => $work:expr) => {
                for $row in 0..R {
                    $work;
                }
            };
        }
        if links.links.first().is_none_or(|first| first.step != LaneStep::Zero) {
            each_row!(row => values[row] = V::load(place.acc.add(row * WIDTH)));
        }
        let operands = links.operands.as_ptr().cast::<i32>().add(place.lane);
        for link in links.links {
            let operand = V::load(operands.add(link.operand * WIDTH));
            match link.step {
                LaneStep::Zero => {}
                LaneStep::Min => each_row!(row => values[row] = V::min(values[row], operand)),
                LaneStep::Max => each_row!(row => values[row] = V::max(values[row], operand)),
                LaneStep::Add => each_row!(row => values[row] = V::add(values[row], operand)),
                LaneStep::ShiftRight => {
                    each_row!(row => values[row] = V::shift_right(values[row], operand));
                }
                LaneStep::ShiftLeft => {
                    each_row!(row => values[row] = V::shift_left(values[row], operand));
                }
                LaneStep::LoadInput(first) => each_row!(row => {
                    let from = place.inp.add((first as usize + row) * WIDTH * input_bytes::<V>());
                    let inputs = V::add(V::load_inputs(from), V::splat(input_correction::<V>()));
                    V::store(place.inputs.add(row * WIDTH), inputs)
                }),
                LaneStep::AddProduct => {
                    each_row!(row => values[row] = V::add_product(values[row], V::load(place.inputs.add(row * WIDTH)), operand));
                }
                LaneStep::WriteOut => {
                    each_row!(row => V::store_low_bytes(place.out.add(row * WIDTH), values[row]));
                }
            }
        }
        each_row!(row => V::store(place.acc.add(row * WIDTH), values[row]));
    }
}
