//! Hands out parts of an address range.

use std::collections::BTreeMap;
use std::ops::Range;

/// A first-fit allocator that merges neighbouring free ranges.
#[derive(Clone, Debug)]
pub struct RangeAllocator {
    /// The end of each free range, by its start.
    free: BTreeMap<u64, u64>,
}

impl RangeAllocator {
    /// An allocator with all of `range` free.
    pub fn new(range: Range<u64>) -> RangeAllocator {
        let mut allocator = RangeAllocator { free: BTreeMap::new() };
        allocator.free(range);
        allocator
    }

    /// Takes the lowest free `size` bytes that start at a multiple of `alignment`.
    pub fn allocate(&mut self, size: u64, alignment: u64) -> Option<Range<u64>> {
        let (hole, taken) = self.free.iter().find_map(|(&start, &end)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            let taken = aligned..aligned.checked_add(size)?;
            (taken.end <= end).then_some((start..end, taken))
        })?;
        self.free.remove(&hole.start);
        self.free(hole.start..taken.start);
        self.free(taken.end..hole.end);
        Some(taken)
    }

    /// Gives back a range that [`allocate`](Self::allocate) returned, or adds a new one.
    pub fn free(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let before =
            self.free.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.free.insert(before.map_or(range.start, |(&start, _)| start), end);
    }

    /// The bytes that are free, in however many pieces.
    pub fn free_bytes(&self) -> u64 {
        self.free.iter().map(|(start, end)| end - start).sum()
    }
}
