//! Who last wrote each entry of a scratchpad.

use std::ops::Range;

/// The end of each run of entries with one writer, and that writer. The runs cover all entries.
#[derive(Debug)]
pub(super) struct Writers(Vec<(usize, usize)>);

impl Writers {
    /// Entries that were all written by `first`.
    pub(super) fn new(first: usize) -> Writers {
        Writers(vec![(usize::MAX, first)])
    }

    /// The positions of the runs that share an entry with `entries`.
    #[inline]
    fn meeting(&self, entries: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|&(end, _)| end <= entries.start);
        let ending_inside = self.0[first..].iter().take_while(|&&(end, _)| end < entries.end);
        first..first + ending_inside.count() + usize::from(!entries.is_empty())
    }

    fn start_of(&self, run: usize) -> usize {
        run.checked_sub(1).map_or(0, |before| self.0[before].0)
    }

    #[inline]
    pub(super) fn of(&self, entries: &Range<usize>) -> impl Iterator<Item = usize> {
        self.0[self.meeting(entries)].iter().map(|&(_, writer)| writer)
    }

    /// `entries` must not be empty.
    #[inline]
    pub(super) fn set(&mut self, entries: &Range<usize>, writer: usize) {
        let met = self.meeting(entries);
        let before = (self.start_of(met.start) < entries.start)
            .then(|| (entries.start, self.0[met.start].1));
        let covered = met.start..met.end - usize::from(self.0[met.end - 1].0 > entries.end);
        if before.is_none() && covered.len() == 1 {
            self.0[covered.start] = (entries.end, writer);
        } else {
            self.0.splice(covered, before.into_iter().chain([(entries.end, writer)]));
        }
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.0.iter().enumerate().map(|(run, &(end, writer))| (self.start_of(run)..end, writer))
    }
}
