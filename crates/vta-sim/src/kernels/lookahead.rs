//! Fetches what the next LOADs will read into the cache, while the kernels keep the processor busy.

use std::collections::VecDeque;

const LINE_BYTES: usize = 64;
/// Lines are fetched a few at a time, since keeping count of each would take as long as fetching it.
const PIECE_BYTES: usize = 4 * LINE_BYTES;
/// No further LOAD is taken on while so many pieces are still to be fetched.
const ENOUGH_PIECES: usize = 512;

/// The rows of DRAM that a LOAD is going to read. They are only ever prefetched, so they are plain
/// addresses, which need not stay valid.
#[derive(Clone, Copy, Debug, Default)]
struct Rows {
    /// The LOAD's number in its batch.
    task: usize,
    /// The next row's first byte.
    next: usize,
    count: usize,
    row_bytes: usize,
    stride: usize,
}

impl Rows {
    fn pieces(&self) -> usize {
        self.count * self.row_bytes.div_ceil(PIECE_BYTES)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Lookahead {
    /// What is left of the row that is being fetched.
    row: std::ops::Range<usize>,
    /// The rows after that one, and how many pieces they have.
    loads: VecDeque<Rows>,
    pieces: usize,
    /// Pieces to fetch for each tile.
    pace: usize,
}

impl Lookahead {
    pub(crate) fn has_enough(&self) -> bool {
        self.pieces >= ENOUGH_PIECES
    }

    /// Adds a load. `dram` runs from its first row's start to its last row's end.
    pub(crate) fn add(&mut self, task: usize, dram: &[u8], count: usize, stride: usize) {
        let row_bytes = dram.len().saturating_sub(count.saturating_sub(1) * stride);
        if stride <= row_bytes && count > 1 {
            return self.add(task, dram, 1, 0);
        }
        let rows = Rows { task, next: dram.as_ptr().addr(), count, row_bytes, stride };
        self.pieces += rows.pieces();
        self.loads.push_back(rows);
    }

    /// Forgets the loads that come before a task, since they have been done.
    #[inline]
    pub(crate) fn skip_to(&mut self, task: usize) {
        while let Some(done) = self.loads.front().filter(|rows| rows.task < task) {
            self.pieces -= done.pieces();
            self.row = 0..0;
            self.loads.pop_front();
        }
    }

    /// Spreads the rows over this many calls of [`advance`](Self::advance).
    #[inline(always)]
    pub(super) fn spread_over(&mut self, tiles: impl FnOnce() -> usize) {
        let pieces = self.pieces + self.row.len().div_ceil(PIECE_BYTES);
        // More at once would wait for the memory, which is what this is to avoid.
        self.pace = if pieces > 0 { pieces.div_ceil(tiles().max(1)).min(8) } else { 0 };
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.fetch(self.pace);
    }

    #[inline(always)]
    pub(super) fn fetch(&mut self, pieces: usize) {
        for _ in 0..pieces {
            if self.row.is_empty() && (self.pieces == 0 || !self.start_row()) {
                return;
            }
            let start = self.row.start;
            self.row.start += PIECE_BYTES;
            for line in 0..PIECE_BYTES / LINE_BYTES {
                prefetch(std::ptr::without_provenance(start + line * LINE_BYTES));
            }
        }
    }

    #[inline]
    fn start_row(&mut self) -> bool {
        while self.loads.front().is_some_and(|rows| rows.count == 0) {
            self.loads.pop_front();
        }
        let Some(rows) = self.loads.front_mut() else { return false };
        self.row = rows.next..rows.next + rows.row_bytes;
        self.pieces -= rows.row_bytes.div_ceil(PIECE_BYTES);
        rows.next = rows.next.wrapping_add(rows.stride);
        rows.count -= 1;
        true
    }
}

/// Fetches the start of a list. The processor follows one that is read on from there by itself.
#[inline(always)]
pub(crate) fn fetch_start<T>(list: &[T]) {
    const MOST_BYTES: usize = 8 * LINE_BYTES;
    let start = list.as_ptr().cast::<u8>();
    for offset in (0..size_of_val(list).min(MOST_BYTES)).step_by(LINE_BYTES) {
        prefetch(start.wrapping_add(offset));
    }
}

#[inline(always)]
fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of the baseline, and a prefetch changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes nothing. Stable Rust has no intrinsic.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
    }
}
