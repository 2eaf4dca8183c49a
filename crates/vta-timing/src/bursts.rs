//! How rows of DRAM split into beats and bursts.

use vta_isa::DramRows;

/// The sizes of a beat and of the longest burst.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bus {
    pub log_beat_bytes: u32,
    pub log_burst_beats: u32,
}

/// At least one row of at least one byte.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rows {
    pub start: u64,
    pub count: u64,
    pub bytes: u64,
    pub stride: u64,
}

/// What a transfer puts on the bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub beats: u64,
    pub bursts: u64,
}

impl Rows {
    pub fn single(start: u64, bytes: u64) -> Rows {
        Rows { start, count: 1, bytes, stride: 0 }
    }
}

impl From<DramRows> for Rows {
    fn from(rows: DramRows) -> Rows {
        Rows {
            start: rows.start.0,
            count: rows.rows,
            bytes: rows.row_bytes,
            stride: rows.stride_bytes,
        }
    }
}

impl Bus {
    pub fn beat_bytes(self) -> u64 {
        1 << self.log_beat_bytes
    }

    pub fn burst_beats(self) -> u64 {
        1 << self.log_burst_beats
    }

    /// The first and the last beat that hold any of these bytes.
    fn beats_of(self, start: u64, bytes: u64) -> (u64, u64) {
        (start >> self.log_beat_bytes, (start + bytes - 1) >> self.log_beat_bytes)
    }

    /// Counts what [`Bursts`] would give, without visiting each burst.
    pub fn traffic(self, rows: Rows) -> Traffic {
        let first_rows = |count: u64| {
            (0..count).fold(Traffic::default(), |sum, row| {
                let (first, last) = self.beats_of(rows.start + row * rows.stride, rows.bytes);
                let crossed = (last >> self.log_burst_beats) - (first >> self.log_burst_beats);
                Traffic { beats: sum.beats + last - first + 1, bursts: sum.bursts + crossed + 1 }
            })
        };
        // Rows that start at the same offset from a burst boundary split alike.
        let log_period = (self.log_beat_bytes + self.log_burst_beats)
            .saturating_sub(rows.stride.trailing_zeros());
        let periods = rows.count >> log_period;
        let period = first_rows(if periods == 0 { 0 } else { 1 << log_period });
        let rest = first_rows(rows.count - (periods << log_period));
        Traffic {
            beats: periods * period.beats + rest.beats,
            bursts: periods * period.bursts + rest.bursts,
        }
    }
}

/// The bursts of some rows. None crosses a boundary of the longest burst's size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bursts {
    bus: Bus,
    /// From the current row on.
    rows: Rows,
    next_beat: u64,
    last_beat: u64,
}

impl Bursts {
    pub fn new(bus: Bus, rows: Rows) -> Bursts {
        let (next_beat, last_beat) = bus.beats_of(rows.start, rows.bytes);
        Bursts { bus, rows, next_beat, last_beat }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.count == 0
    }

    /// Takes the next burst, which must exist, and gives its beats.
    #[inline]
    pub fn take(&mut self) -> u64 {
        let first = self.next_beat;
        let last = (first | (self.bus.burst_beats() - 1)).min(self.last_beat);
        self.next_beat = last + 1;
        if last == self.last_beat {
            self.rows.count -= 1;
            self.rows.start += self.rows.stride;
            (self.next_beat, self.last_beat) = self.bus.beats_of(self.rows.start, self.rows.bytes);
        }
        last - first + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_agrees_with_walking() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let bus = Bus { log_beat_bytes: random.u32(2..6), log_burst_beats: random.u32(0..6) };
            let rows = Rows {
                start: random.u64(..5000),
                count: random.u64(1..200),
                bytes: random.u64(1..300),
                stride: random.u64(..40) << random.u32(..6),
            };
            let (mut bursts, mut walked) = (Bursts::new(bus, rows), Traffic::default());
            while !bursts.is_empty() {
                walked.beats += bursts.take();
                walked.bursts += 1;
            }
            assert_eq!(bus.traffic(rows), walked, "{bus:?} {rows:?}");
        }
    }
}
