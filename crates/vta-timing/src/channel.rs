//! The read channel that fetch, load and compute share.

use vta_hw_config::Timing;

use crate::bursts::{Bursts, Bus, Rows};
use crate::memory::Memory;
use crate::padding::Filler;

/// A reader's request queue holds one entry, so it refills only in the cycle after an issue.
const ISSUE_INTERVAL: u64 = 2;
/// A read of more bursts than this is merged into about [`MERGED_BURSTS`] long ones.
const MOST_BURSTS: u64 = 1 << 15;
const MERGED_BURSTS: u64 = 1 << 8;
const NEVER: u64 = u64::MAX;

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
    /// The beats not yet issued, if every burst has at least two; else 0.
    long_beats: u64,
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
        let idle = Progress { bursts, filler: Filler::default(), unhindered: 0, long_beats: 0 };
        Channel { bus, memory: Memory::new(timing), ready: [NEVER; 4], reads: [idle; 4] }
    }

    /// Starts a read. Its reader must have none under way.
    #[inline(always)]
    pub fn request(&mut self, read: Read) {
        let bus = self.bus;
        let beats = (read.rows.count * read.rows.bytes) >> bus.log_beat_bytes;
        let is_long = read.element_bytes > bus.beat_bytes() && bus.burst_beats() > 1;
        let (bursts, long_beats) = if read.rows.count + (beats >> bus.log_burst_beats) > MOST_BURSTS
        {
            (self.merged(read.rows), 0)
        } else {
            (Bursts::new(bus, read.rows), if is_long { beats } else { 0 })
        };
        self.ready[read.reader as usize] = read.ready;
        self.reads[read.reader as usize] =
            Progress { bursts, filler: read.filler, unhindered: read.ready, long_beats };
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
    pub fn serve(&mut self) -> Option<Arrival> {
        loop {
            let earliest = self.ready.into_iter().min().filter(|&ready| ready != NEVER)?;
            let open = self.memory.open_cycle(earliest);
            let winner = self.ready.iter().position(|&ready| ready <= open)?;
            if let Some(arrival) = self.issue_while_winning(winner, open) {
                return Some(arrival);
            }
        }
    }

    /// Issues a reader's bursts from cycle `open` until it is done or another reader has a turn.
    fn issue_while_winning(&mut self, reader: usize, mut open: u64) -> Option<Arrival> {
        let Channel { memory, ready, reads, .. } = self;
        ready[reader] = NEVER;
        let rival = ready.iter().copied().fold(NEVER, u64::min);
        let superior = ready[..reader].iter().copied().fold(NEVER, u64::min);
        let read = &mut reads[reader];
        loop {
            let beats = read.bursts.take();
            let mut last_beat = memory.issue(beats);
            let first_beat = last_beat - beats + 1;
            read.long_beats = read.long_beats.saturating_sub(beats);
            let rest_follows =
                read.long_beats > 0 && last_beat + read.long_beats < rival && memory.stays_busy();
            if rest_follows {
                last_beat += read.long_beats;
            }
            read.unhindered += last_beat - first_beat + 1;
            read.filler.give_way(first_beat, last_beat);
            if rest_follows || read.bursts.is_empty() {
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
