//! Says why a hardware core's results, simulated or on a board, may differ from the reference core's.

use std::ops::Range;

use vta_isa::cores::{Difference, Effect, Implementation};
use vta_isa::{Finding, Instruction};

/// The most instructions that one finding names.
const MAX_NAMED: usize = 64;

/// The differences that the current launch has met, each with its instructions.
#[derive(Debug)]
pub(crate) struct Findings {
    core: Implementation,
    met: Vec<(Difference, Vec<usize>)>,
    /// For each ACC entry, the difference that a STORE of it would meet.
    pub(crate) stale: Vec<Option<Difference>>,
}

impl Findings {
    pub(crate) fn new(core: Implementation) -> Findings {
        Findings { core, met: Vec::new(), stale: Vec::new() }
    }

    pub(crate) fn meet(&mut self, difference: Difference, position: usize) {
        if self.core.effect(difference) == Effect::Same {
            return;
        }
        match self.met.iter_mut().find(|(known, _)| *known == difference) {
            Some((_, named)) if named.len() >= MAX_NAMED || named.last() == Some(&position) => {}
            Some((_, named)) => named.push(position),
            None => self.met.push((difference, vec![position])),
        }
    }

    /// Notes a write to ACC after which OUT is not its low bits if there is a `cause`.
    pub(crate) fn write_acc(&mut self, entries: Range<usize>, cause: Option<Difference>) {
        if self.stale.len() < entries.end {
            self.stale.resize(entries.end, None);
        }
        self.stale[entries].fill(cause);
    }

    pub(crate) fn store(&mut self, entries: Range<usize>, position: usize) {
        let known = |index: usize| index.min(self.stale.len());
        let entries = known(entries.start)..known(entries.end);
        for cause in [Difference::StoreAfterAccLoad, Difference::StoreAfterReset] {
            let stale = &self.stale[entries.clone()];
            if stale.iter().fold(false, |any, &stale| any | (stale == Some(cause))) {
                self.meet(cause, position);
            }
        }
    }

    /// The launch's findings. Those of the next one start empty.
    pub(crate) fn take(&mut self, stream: &[Instruction]) -> Vec<Finding> {
        // Shifts are met a batch at a time, so the order of meeting depends on the threads.
        self.met.iter_mut().for_each(|(_, named)| named.sort_unstable());
        self.met.sort_by_key(|(difference, named)| (named[0], *difference));
        let met = self.met.drain(..);
        met.map(|(difference, named)| {
            self.core.simulated_finding(difference, named).listed_from(stream)
        })
        .collect()
    }
}
