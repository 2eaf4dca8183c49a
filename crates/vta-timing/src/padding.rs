//! The zero filler of a queued LOAD, which shares the scratchpad's write port with arriving beats.

use vta_isa::Transfer;

/// The padding that is still to be written, from top to bottom.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Filler {
    /// The first cycle that it has not used.
    now: u64,
    /// Elements above and beside the data rows.
    upper: u64,
    /// Data rows without side padding, which it passes at one a cycle whatever arrives.
    passed_rows: u64,
    /// Elements below the data rows.
    lower: u64,
}

impl Filler {
    #[inline(always)]
    pub fn new(transfer: &Transfer, start: u64) -> Filler {
        let padding = transfer.padding;
        if padding.is_none() {
            return Filler::default();
        }
        let rows = u64::from(transfer.y_size);
        let sides = u64::from(padding.left) + u64::from(padding.right);
        let width = sides + u64::from(transfer.x_size);
        Filler {
            now: start,
            upper: u64::from(padding.top) * width + rows * sides,
            passed_rows: if sides == 0 && padding.bottom > 0 { rows } else { 0 },
            lower: u64::from(padding.bottom) * width,
        }
    }

    /// Works until beats take the port, from cycle `first` to cycle `last`.
    #[inline]
    pub fn give_way(&mut self, first: u64, last: u64) {
        if self.is_done() {
            return;
        }
        let write = |now: &mut u64, elements: &mut u64| {
            let written = first.saturating_sub(*now).min(*elements);
            *now += written;
            *elements -= written;
        };
        write(&mut self.now, &mut self.upper);
        if self.upper == 0 {
            self.now += std::mem::take(&mut self.passed_rows);
            write(&mut self.now, &mut self.lower);
        }
        if !self.is_done() {
            self.now = self.now.max(last + 1);
        }
    }

    /// The first cycle in which it is done, if no more beats arrive.
    pub fn done_at(&self) -> u64 {
        self.now + self.upper + self.passed_rows + self.lower
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        self.upper | self.lower == 0
    }
}
