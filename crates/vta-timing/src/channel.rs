//! The read channel that fetch, load and compute share.

use vta_hw_config::Timing;

use crate::bursts::{Bursts, Bus, Rows};
use crate::memory::{Memory, NEVER};
use crate::padding::Filler;

/// A reader's request queue holds one entry, so it refills only in the cycle after an issue.
const ISSUE_INTERVAL: u64 = 2;
/// A read of more bursts than this is merged into about [`MERGED_BURSTS`] long ones.
const MOST_BURSTS: u64 = 1 << 15;
const MERGED_BURSTS: u64 = 1 << 8;

/// Who reads, in falling priority. INP and WGT are one reader here, as they never read at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Fetch,
    MicroOps,
    Load,
    Accumulators,
}

const READERS: [Reader; 4] = [Reader::Fetch, Reader::MicroOps, Reader::Load, Reader::Accumulators];

/// What a reader asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub reader: Reader,
    /// The first cycle in which its first burst could be issued.
    pub ready: u64,
    pub rows: Rows,
    /// The size of an element, to which the rows are aligned.
    pub element_bytes: u64,
    pub filler: Filler,
}

/// How a read ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub reader: Reader,
    /// The first cycle after its last beat and its last padding.
    pub done: u64,
    /// Cycles from its first request to its last beat that brought it nothing.
    pub waited: u64,
}

/// A read under way.
#[derive(Clone, Copy, Debug)]
struct Progress {
    bursts: Bursts,
    filler: Filler,
    /// Its `ready` cycle plus the beats issued so far.
    unhindered: u64,
    /// Its `ready` cycle plus all its beats, if every burst has at least two; else 0.
    long_end: u64,
}

pub(crate) struct Channel {
    bus: Bus,
    memory: Memory,
    /// When each reader's next burst can be issued.
    ready: [u64; 4],
    reads: [Progress; 4],
}

impl Channel {
    pub fn new(bus: Bus, timing: &Timing) -> Channel {
        let bursts = Bursts::new(bus, Rows::single(0, 1));
        let idle = Progress { bursts, filler: Filler::default(), unhindered: 0, long_end: 0 };
        Channel { bus, memory: Memory::new(timing), ready: [NEVER; 4], reads: [idle; 4] }
    }

    /// Starts a read. Its reader must have none under way.
    #[inline(always)]
    pub fn request(&mut self, read: Read) {
        let bus = self.bus;
        let beats = (read.rows.count * read.rows.bytes) >> bus.log_beat_bytes;
        let is_long = read.element_bytes > bus.beat_bytes() && bus.burst_beats() > 1;
        let (bursts, long_end) = if read.rows.count + (beats >> bus.log_burst_beats) > MOST_BURSTS {
            (self.merged(read.rows), 0)
        } else {
            (Bursts::new(bus, read.rows), if is_long { read.ready + beats } else { 0 })
        };
        self.ready[read.reader as usize] = read.ready;
        self.reads[read.reader as usize] =
            Progress { bursts, filler: read.filler, unhindered: read.ready, long_end };
    }

    /// A few long bursts that hold the memory about as long as the many of `rows` would.
    #[cold]
    fn merged(&self, rows: Rows) -> Bursts {
        let traffic = self.bus.traffic(rows);
        let with_each = |cycles: u64| traffic.bursts.saturating_mul(cycles);
        let round_trips =
            with_each(self.memory.latency + ISSUE_INTERVAL).saturating_add(traffic.beats);
        let cycles = (traffic.beats.saturating_add(with_each(self.memory.gap)))
            .max(with_each(ISSUE_INTERVAL))
            .max(round_trips / self.memory.most_outstanding as u64)
            .min(crate::work::LONGEST);
        let bus = Bus { log_beat_bytes: 0, log_burst_beats: (cycles / MERGED_BURSTS).ilog2() };
        Bursts::new(bus, Rows::single(0, cycles))
    }

    /// Issues bursts until some reader has issued its last. `None` if nobody reads.
    ///
    /// Whoever waits for a read resumes after that read's last beat, so no request that is still
    /// unknown can come before an issue that is decided here.
    #[inline(always)]
    pub fn serve(&mut self) -> Option<Arrival> {
        loop {
            // For each reader, the earliest of those above it.
            let [fetch, micro_ops, load, accumulators] = self.ready;
            let superiors = [NEVER, fetch, fetch.min(micro_ops), fetch.min(micro_ops).min(load)];
            let earliest = superiors[3].min(accumulators);
            if earliest == NEVER {
                return None;
            }
            let open = self.memory.open_cycle(earliest);
            let winner = superiors[1..].iter().filter(|&&ready| ready > open).count();
            if let Some(arrival) = self.issue_while_winning(winner, open, superiors[winner]) {
                return Some(arrival);
            }
        }
    }

    /// Issues a reader's bursts from cycle `open` until it is done or another reader has a turn.
    /// One of higher priority is ready in cycle `superior`.
    #[inline(always)]
    fn issue_while_winning(
        &mut self,
        reader: usize,
        mut open: u64,
        superior: u64,
    ) -> Option<Arrival> {
        let Channel { memory, ready, reads, .. } = self;
        ready[reader] = NEVER;
        let rival = ready.iter().copied().fold(NEVER, u64::min);
        let read = &mut reads[reader];
        loop {
            let beats = read.bursts.take();
            let mut last_beat = memory.issue(beats);
            let first_beat = last_beat - beats + 1;
            read.unhindered += beats;
            let mut is_done = read.bursts.is_empty();
            if !is_done && last_beat < rival {
                let rest = read.long_end.saturating_sub(read.unhindered);
                if rest > 0 && last_beat + rest < rival && memory.stays_busy() {
                    (last_beat, read.unhindered, is_done) = (last_beat + rest, read.long_end, true);
                }
            }
            read.filler.give_way(first_beat, last_beat);
            if is_done {
                return Some(Arrival {
                    reader: READERS[reader],
                    done: read.filler.done_at().max(last_beat + 1),
                    waited: last_beat - read.unhindered,
                });
            }
            let refilled = open + ISSUE_INTERVAL;
            open = memory.open_cycle(refilled.min(rival));
            if open < refilled || open >= superior {
                ready[reader] = refilled;
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests;
