//! Products with diagonal matrices, as in depthwise layers, which take one multiplication for each lane.

use super::Lookahead;
use super::gemm::{Origin, Round};
use super::lanewise::{Operand, WIDTH, in_tiles};
use super::taps::Taps;
use super::transfer::keep_rounds_apart;
use super::unroll::Row;
use super::vector::Vector;
use super::windows::Tap;

/// The weights on the diagonal of a WGT entry, if all others are 0.
#[inline(always)]
pub(super) fn diagonal<V: Vector>(entry: &[i32]) -> Option<Operand> {
    // Most matrices are dense, and show it at once.
    if entry[WIDTH - 1] != 0 {
        return None;
    }
    let Diagonal { others, shifts } = const { &Diagonal::of(V::PACKING.per_word) };
    let rows = &entry.as_chunks::<WIDTH>().0[..WIDTH / V::PACKING.per_word];
    let mut words = [0; WIDTH];
    let mut strays = [0; WIDTH];
    for row in 0..WIDTH / V::PACKING.per_word {
        let own = rows[row];
        for lane in 0..WIDTH {
            strays[lane] |= own[lane] & others[row][lane];
            words[lane] |= own[lane];
        }
        keep_rounds_apart();
    }
    for lane in 0..WIDTH {
        words[lane] = words[lane] << shifts[lane] >> (32 - 32 / V::PACKING.per_word) & 0xffff;
    }
    (strays.iter().fold(0, |any, stray| any | stray) == 0).then_some(Operand(words))
}

/// Where the diagonal lies in an entry of WGT, which is rows of one word for each lane.
struct Diagonal {
    /// The bits of each word that are not on the diagonal.
    others: [[i32; WIDTH]; WIDTH],
    /// How far each lane's weight is from the top of its word.
    shifts: [u32; WIDTH],
}

impl Diagonal {
    #[expect(clippy::cast_possible_truncation, reason = "a word has 32 bits")]
    const fn of(per_word: usize) -> Diagonal {
        let bits = 32 / per_word;
        let mut diagonal = Diagonal { others: [[-1; WIDTH]; WIDTH], shifts: [0; WIDTH] };
        let mut lane = 0;
        while lane < WIDTH {
            let first_bit = lane % per_word * bits;
            diagonal.others[lane / per_word][lane] = !(((1 << bits) - 1) << first_bit);
            diagonal.shifts[lane] = (32 - bits - first_bit) as u32;
            lane += 1;
        }
        diagonal
    }
}

/// Runs a round of a plan if all of its weights are diagonal, and says whether it did. A tile has at
/// most `R` rows.
///
/// # Safety
/// The host supports `V`, and the plan is for the usual geometry in its packing.
#[inline(always)]
pub(super) unsafe fn planned<V: Vector + Taps, const R: usize>(round: &mut Round) -> bool {
    let Round { scratchpads, plan, at, scratch, lookahead } = round;
    let entry_words = scratchpads.wgt.entry_words;
    let weights = &scratchpads.wgt.words()[at[2] * entry_words..];
    scratch.diagonals.clear();
    for product in plan.products() {
        for column in product.columns {
            for &wgt in product.weights {
                let entry = &weights[(column.wgt + wgt) as usize..][..entry_words];
                let Some(found) = diagonal::<V>(entry) else { return false };
                scratch.diagonals.push(found);
            }
            // For the entries of a window that no term reads.
            scratch.diagonals.push(Operand([0; WIDTH]));
        }
    }
    let mut extents = plan.extents();
    extents[1] += (V::WINDOW - 1) * scratchpads.inp.entry_words;
    let origin = Origin::checked(scratchpads, &plan.shape(), *at, extents);
    let mut diagonals = &scratch.diagonals[..];
    for (product, windows) in plan.products().zip(plan.windows(V::WINDOW).products()) {
        let weights = scratch.weights.room_for::<V::Weights>(windows.slots.len());
        for column in product.columns {
            let own;
            (own, diagonals) = diagonals.split_at(product.weights.len() + 1);
            let origin = Origin { acc: origin.acc.wrapping_add(column.acc as usize), ..origin };
            // SAFETY: there is room for each window's weights, which the taps index. The extents cover
            // the products with their whole windows, and were checked.
            unsafe {
                for (window, slots) in windows.slots.iter().enumerate() {
                    weights.add(window).write(V::weights(|entry| &own[slots[entry] as usize]));
                }
                for (block, taps) in product.blocks().zip(windows.blocks()) {
                    add_block::<V, R>(origin, block.rows, taps, weights, lookahead);
                }
            }
        }
    }
    true
}

/// # Safety
/// The host supports `V`, the rows and taps lie inside the scratchpads, and each tap's window has its
/// `weights`.
#[inline(always)]
unsafe fn add_block<V: Taps, const R: usize>(
    origin: Origin,
    rows: &[Row],
    taps: &[Tap],
    weights: *const V::Weights,
    lookahead: &mut Lookahead,
) {
    // SAFETY: as the caller vouches.
    unsafe {
        let mut start = V::zero();
        for tap in taps {
            start = V::prepare(start, &*weights.add(tap.window as usize));
        }
        macro_rules! tile {
            ($height:tt, $first:ident) => {{
                lookahead.fetch(1);
                let rows = &rows[$first..][..$height];
                let mut sums = [start; $height];
                let mut inputs = [origin.inp; $height];
                for row in 0..$height {
                    inputs[row] = origin.inp.add(rows[row].inp as usize);
                }
                for tap in taps {
                    let weights = *weights.add(tap.window as usize);
                    for row in 0..$height {
                        sums[row] =
                            V::add_window(sums[row], inputs[row].add(tap.inp as usize), weights);
                    }
                }
                for row in 0..$height {
                    V::add_to(origin.acc.add(rows[row].acc as usize), sums[row]);
                }
            }};
        }
        in_tiles!(rows.len(), R, tile);
    }
}
