//! The processor's cache, through which a coherent port reads.

use vta_isa::DramRows;

/// The share of reads that go on to DRAM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Misses {
    uncached_bytes: u64,
    touched_bytes: u64,
}

impl Misses {
    pub const ALWAYS: Misses = Misses { uncached_bytes: 1, touched_bytes: 1 };

    /// A warm cache that replaces at random holds an even sample of what a launch touches.
    pub fn of(transfers: impl Iterator<Item = DramRows>, cache_bytes: u64) -> Misses {
        let mut moved: u64 = 0;
        let mut extents = Vec::new();
        for rows in transfers {
            moved = moved.saturating_add(rows.rows * rows.row_bytes);
            extents.push((rows.start.0, rows.start.0 + rows.span()));
        }
        extents.sort_unstable();
        let (mut covered, mut reached) = (0, 0);
        for (start, end) in extents {
            covered += end.saturating_sub(start.max(reached));
            reached = end.max(reached);
        }
        // Extents include the gaps between rows, which may never be touched.
        let touched_bytes = covered.min(moved).max(1);
        Misses { uncached_bytes: touched_bytes.saturating_sub(cache_bytes), touched_bytes }
    }

    /// The part of `cycles` that is paid, if only misses pay.
    pub fn share(self, cycles: u64) -> u64 {
        let share = u128::from(cycles) * u128::from(self.uncached_bytes);
        u64::try_from(share / u128::from(self.touched_bytes)).unwrap_or(cycles)
    }
}

#[cfg(test)]
mod tests {
    use vta_hw_config::Config;
    use vta_isa::{ElementIndex, MemoryType, Transfer};

    use super::*;

    #[test]
    fn bytes_that_are_read_again_count_once() {
        let kilobyte_at = |element| {
            let (memory, dram_base) = (MemoryType::Inp, ElementIndex(element));
            let transfer =
                Transfer { memory, dram_base, y_size: 1, x_size: 64, ..Default::default() };
            transfer.dram_rows(&Config::default()).unwrap()
        };
        let two_and_a_half = [5000, 0, 32, 0, 5000].map(kilobyte_at);
        let paid = |cache_bytes| Misses::of(two_and_a_half.into_iter(), cache_bytes).share(1000);
        assert_eq!([0, 512, 2560, 9999].map(paid), [1000, 800, 0, 0]);
    }
}
