//! The read channel that fetch, load and compute share, and the memory behind it.
//!
//! Bursts are answered in the order of their requests, so a burst's beats have known cycles from
//! the moment at which it is issued. Only the cycle of issue depends on the other readers.

use vta_hw_config::Timing;

use crate::bursts::{Bursts, Bus, Rows};
use crate::padding::Filler;

/// Bursts are tracked in a ring of this size, which bounds `outstanding_reads`.
const RING: usize = 256;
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
    latency: u64,
    gap: u64,
    most_outstanding: usize,
    /// When each reader's next burst can be issued.
    ready: [u64; 4],
    reads: [Progress; 4],
    /// The last beats of the bursts from `retired` up to `issued`.
    last_beats: [u64; RING],
    retired: usize,
    issued: usize,
    /// The cycle after the latest issue.
    now: u64,
    /// When the memory takes the latest burst from its queue.
    taken: u64,
    /// When it can take another.
    free: u64,
}

impl Channel {
    pub fn new(bus: Bus, timing: &Timing) -> Channel {
        let bursts = Bursts::new(bus, Rows::single(0, 1));
        let idle = Progress { bursts, filler: Filler::default(), unhindered: 0, long_beats: 0 };
        Channel {
            bus,
            latency: timing.read_latency_cycles.into(),
            gap: timing.burst_gap_cycles.into(),
            most_outstanding: (timing.outstanding_reads.unwrap_or(1) as usize).clamp(1, RING),
            ready: [NEVER; 4],
            reads: [idle; 4],
            last_beats: [0; RING],
            retired: 0,
            issued: 0,
            now: 0,
            taken: 0,
            free: 0,
        }
    }

    /// Starts a read. Its reader must have none under way.
    #[inline]
    pub fn request(&mut self, read: Read) {
        let bus = self.bus;
        let beats = (read.rows.count * read.rows.bytes) >> bus.log_beat_bytes;
        let is_long = read.element_bytes > bus.beat_bytes() && bus.burst_beats() > 1;
        let (bursts, long_beats) = if read.rows.count + (beats >> bus.log_burst_beats) > MOST_BURSTS
        {
            (self.merged(read.rows), 0)
        } else {
            (Bursts::new(bus, read.rows), if is_long && self.gap == 0 { beats } else { 0 })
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
        let round_trips = with_each(self.latency + ISSUE_INTERVAL).saturating_add(traffic.beats);
        let cycles = (traffic.beats.saturating_add(with_each(self.gap)))
            .max(with_each(ISSUE_INTERVAL))
            .max(round_trips / self.most_outstanding as u64)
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
            let issue = self.first_open_cycle(earliest);
            let winner = self.ready.iter().position(|&ready| ready <= issue)?;
            self.ready[winner] = NEVER;
            let rival = self.ready.into_iter().fold(NEVER, u64::min);
            if let Some(arrival) = self.issue_alone(winner, issue, rival) {
                return Some(arrival);
            }
        }
    }

    /// Issues a reader's bursts from cycle `issue` until it is done or a `rival` is ready.
    fn issue_alone(&mut self, reader: usize, mut issue: u64, rival: u64) -> Option<Arrival> {
        let mut read = self.reads[reader];
        loop {
            let beats = read.bursts.take();
            let mut last_beat = self.issue(issue, beats);
            let first_beat = last_beat - beats + 1;
            read.long_beats = read.long_beats.saturating_sub(beats);
            let rest_follows =
                read.long_beats > 0 && last_beat + read.long_beats < rival && self.stays_busy();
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
            let ready = issue + ISSUE_INTERVAL;
            if rival > ready {
                issue = self.first_open_cycle(ready);
                if rival > issue {
                    continue;
                }
                // A rival that is ready by now has missed no open cycle.
                self.now = issue;
            }
            self.ready[reader] = ready;
            self.reads[reader] = read;
            return None;
        }
    }

    /// Whether a lone reader of bursts of two beats or more now keeps the memory busy to its end.
    ///
    /// Such a reader issues a burst in the cycle after each last beat at the latest. With three
    /// bursts outstanding, each request therefore arrives before the memory's queue runs empty.
    fn stays_busy(&self) -> bool {
        let last_beat = |back: usize| self.last_beats[(self.issued - back) % RING];
        self.issued - self.retired >= 3 && last_beat(2) - last_beat(3) >= 2
    }

    /// The first cycle from `earliest` in which a tag is free and no burst has its last beat.
    #[inline]
    fn first_open_cycle(&mut self, earliest: u64) -> u64 {
        let mut cycle = earliest.max(self.now);
        if self.issued - self.retired == self.most_outstanding {
            cycle = cycle.max(self.last_beats[self.retired % RING]);
        }
        while self.retired < self.issued && self.last_beats[self.retired % RING] <= cycle {
            cycle = cycle.max(self.last_beats[self.retired % RING] + 1);
            self.retired += 1;
        }
        cycle
    }

    /// Puts a burst into the memory's queue and gives the cycle of its last beat.
    #[inline]
    fn issue(&mut self, cycle: u64, beats: u64) -> u64 {
        // The memory's wait starts again only once its queue has been empty.
        let awake = if cycle > self.taken { cycle + 1 + self.latency } else { 0 };
        self.taken = self.free.max(awake);
        let last_beat = self.taken + beats;
        self.free = last_beat + self.gap;
        self.last_beats[self.issued % RING] = last_beat;
        self.issued += 1;
        self.now = cycle + 1;
        last_beat
    }
}

#[cfg(test)]
mod tests;
