//! Groups the terms of a plan of diagonal products, so that one multiplication takes several.
//!
//! The taps in a row of a depthwise filter read neighbouring entries of INP. A *window* is a few such
//! entries, each with the weights of the term that reads it.

use rustc_hash::FxHashMap;

use super::fetch_start;
use super::plan::Plan;
use super::unroll::Term;

/// The most entries in a window.
pub(super) const MAX_WINDOW: usize = 4;

/// For each entry of a window, the [slot](Term::slot) of its weights. One that no term reads has the
/// slot after its product's last.
pub(super) type Slots = [u32; MAX_WINDOW];

/// How much of each list of [`Windows`] belongs to one product.
#[derive(Clone, Copy, Debug)]
struct Share {
    slots: usize,
    taps: usize,
    blocks: usize,
}

/// A window in the dot product of a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tap {
    /// The words from the start of a row's inputs to the window.
    pub(super) inp: u32,
    /// The position of its [`Slots`] among those of its product.
    pub(super) window: u32,
}

/// The windows of all products of a plan.
#[derive(Debug, Default)]
pub(super) struct Windows {
    slots: Vec<Slots>,
    taps: Vec<Tap>,
    taps_in_block: Vec<u32>,
    products: Vec<Share>,
}

/// The windows of one product.
#[derive(Clone, Copy)]
pub(super) struct ProductWindows<'a> {
    /// Each distinct window.
    pub(super) slots: &'a [Slots],
    taps: &'a [Tap],
    taps_in_block: &'a [u32],
}

impl<'a> ProductWindows<'a> {
    /// The taps of each of the product's blocks.
    #[inline(always)]
    pub(super) fn blocks(mut self) -> impl Iterator<Item = &'a [Tap]> {
        self.taps_in_block.iter().map(move |&count| take(&mut self.taps, count as usize))
    }
}

#[inline(always)]
fn take<'a, T>(list: &mut &'a [T], count: usize) -> &'a [T] {
    list.split_off(..count).expect("the counts add up to the list's length")
}

impl Windows {
    /// Windows of `width` entries, for a plan whose terms are whole entries.
    #[expect(clippy::cast_possible_truncation, reason = "a plan has under 2^32 terms")]
    pub(super) fn of(plan: &Plan, width: usize) -> Windows {
        let entry_words = plan.shape().term_words as u32;
        let mut windows = Windows::default();
        let mut numbers: FxHashMap<Slots, u32> = FxHashMap::default();
        let mut sorted: Vec<Term> = Vec::new();
        for product in plan.products() {
            let unread = product.weights.len() as u32;
            let mut share = Share { slots: 0, taps: 0, blocks: 0 };
            numbers.clear();
            for block in product.blocks() {
                block.terms.clone_into(&mut sorted);
                sorted.sort_unstable_by_key(|term| term.inp);
                let mut terms = sorted.iter().peekable();
                let first_tap = windows.taps.len();
                while let Some(&&Term { inp, .. }) = terms.peek() {
                    let mut slots = [unread; MAX_WINDOW];
                    for (entry, slot) in (0..).zip(&mut slots[..width]) {
                        let term = terms.next_if(|term| term.inp == inp + entry * entry_words);
                        *slot = term.map_or(unread, |term| term.slot);
                    }
                    let window = *numbers.entry(slots).or_insert_with(|| {
                        windows.slots.push(slots);
                        share.slots += 1;
                        share.slots as u32 - 1
                    });
                    windows.taps.push(Tap { inp, window });
                }
                let taps = windows.taps.len() - first_tap;
                windows.taps_in_block.push(taps as u32);
                share.taps += taps;
                share.blocks += 1;
            }
            windows.products.push(share);
        }
        windows
    }

    /// Starts to bring its lists into the cache.
    #[inline]
    pub(super) fn fetch(&self) {
        fetch_start(&self.products);
        fetch_start(&self.slots);
        fetch_start(&self.taps);
        fetch_start(&self.taps_in_block);
    }

    /// In the order of the plan's products.
    #[inline(always)]
    pub(super) fn products(&self) -> impl Iterator<Item = ProductWindows<'_>> {
        let mut slots = &self.slots[..];
        let mut taps = &self.taps[..];
        let mut taps_in_block = &self.taps_in_block[..];
        self.products.iter().map(move |share| ProductWindows {
            slots: take(&mut slots, share.slots),
            taps: take(&mut taps, share.taps),
            taps_in_block: take(&mut taps_in_block, share.blocks),
        })
    }
}
