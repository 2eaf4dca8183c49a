//! Sets of scratchpad entries, and a value for each entry.

use std::fmt;
use std::ops::Range;

use vta_isa::runs::{self, Runs};
use vta_isa::{Factors, Loops, SramIndex};

/// Entries of one scratchpad, as ascending runs that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entries(Runs);

impl Entries {
    /// The entries of `range` that lie below `depth`.
    pub(crate) fn within(range: Range<u64>, depth: u32) -> Entries {
        let clamp = |entry| u32::try_from(entry).map_or(depth, |entry| entry.min(depth)) as usize;
        let mut entries = Entries::default();
        entries.push(clamp(range.start)..clamp(range.end));
        entries
    }

    /// The entries that one operand of a loop nest names, all of which lie in its scratchpad.
    pub(crate) fn of_operand(
        bases: impl Iterator<Item = SramIndex>,
        factors: Factors,
        loops: &Loops,
    ) -> Entries {
        Entries(runs::reached(loops, factors, bases))
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().cloned()
    }

    fn push(&mut self, run: Range<usize>) {
        runs::push(&mut self.0, run);
    }

    fn end(&self) -> usize {
        self.0.last().map_or(0, |last| last.end)
    }
}

impl fmt::Display for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        let count = |runs: &[Range<usize>]| runs.iter().map(Range::len).sum::<usize>();
        f.write_str(match count(&self.0) {
            0 => "no entries",
            1 => "entry",
            _ => "entries",
        })?;
        for (nth, run) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{} {}", if nth == 0 { "" } else { "," }, run.start)?;
            if run.len() > 1 {
                write!(f, " to {}", run.end - 1)?;
            }
        }
        match self.0.get(SHOWN..) {
            Some(rest) if !rest.is_empty() => write!(f, " and {} more", count(rest)),
            _ => Ok(()),
        }
    }
}

/// A value for each entry of a scratchpad. It grows as entries are used, so it starts for free.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PerEntry<T>(Vec<T>);

impl<T: Copy + Default + PartialEq> PerEntry<T> {
    pub(crate) fn slice(&mut self, range: Range<usize>) -> &mut [T] {
        if self.0.len() < range.end {
            self.0.resize(range.end, T::default());
        }
        &mut self.0[range]
    }

    pub(crate) fn values(&self) -> &[T] {
        &self.0
    }

    pub(crate) fn entry(&mut self, entry: usize) -> &mut T {
        &mut self.slice(entry..entry + 1)[0]
    }

    pub(crate) fn fill(&mut self, entries: &Entries, value: T) {
        let values = self.slice(0..entries.end());
        entries.0.iter().for_each(|run| values[run.clone()].fill(value));
    }

    /// Folds the values of `entries`, with no early exit, so that it vectorises.
    pub(crate) fn fold<A>(&mut self, entries: &Entries, first: A, step: impl Fn(A, T) -> A) -> A {
        let values = self.slice(0..entries.end());
        let runs = entries.0.iter().map(|run| &values[run.clone()]);
        runs.fold(first, |so_far, run| run.iter().copied().fold(so_far, &step))
    }

    pub(crate) fn any_is(&mut self, entries: &Entries, value: T) -> bool {
        self.fold(entries, false, |found, held| found | (held == value))
    }

    /// Those of `entries` that hold `value`.
    pub(crate) fn holding(&mut self, entries: &Entries, value: T) -> Entries {
        let values = self.slice(0..entries.end());
        let mut found = Entries::default();
        let all = entries.0.iter().cloned().flatten();
        all.filter(|&entry| values[entry] == value).for_each(|entry| found.push(entry..entry + 1));
        found
    }
}
