//! The memory behind the read channel, with the bursts that it has yet to finish.
//!
//! It answers in the order of the requests, so a burst's beats have known cycles once it is issued.

use vta_hw_config::Timing;

/// The bound on `outstanding_reads`.
const MOST_OUTSTANDING: usize = 256;
const RING: usize = 2 * MOST_OUTSTANDING;
pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct Memory {
    pub latency: u64,
    pub gap: u64,
    pub most_outstanding: usize,
    /// The last beats of the bursts from `retired` up to `issued`, and then [`NEVER`].
    last_beats: [u64; RING],
    retired: usize,
    issued: usize,
    /// No burst can be issued before this cycle.
    now: u64,
    /// When it takes the latest burst from its queue.
    taken: u64,
    /// When it can take another.
    free: u64,
}

impl Memory {
    pub fn new(timing: &Timing) -> Memory {
        Memory {
            latency: timing.read_latency_cycles.into(),
            gap: timing.burst_gap_cycles.into(),
            most_outstanding: (timing.outstanding_reads.unwrap_or(1) as usize)
                .clamp(1, MOST_OUTSTANDING),
            last_beats: [NEVER; RING],
            retired: 0,
            issued: 0,
            now: 0,
            taken: 0,
            free: 0,
        }
    }

    /// Moves on to the first cycle from `earliest` in which a burst can be issued: one with a free
    /// tag, in which no burst has its last beat.
    #[inline(always)]
    pub fn open_cycle(&mut self, earliest: u64) -> u64 {
        let (mut cycle, mut retired) = (earliest.max(self.now), self.retired);
        if cycle > self.free {
            (self.now, self.retired) = (cycle, self.issued);
            return cycle;
        }
        let mut oldest = self.last_beats[retired % RING];
        if self.issued - retired == self.most_outstanding {
            cycle = cycle.max(oldest);
        }
        while oldest <= cycle {
            cycle = cycle.max(oldest + 1);
            retired += 1;
            oldest = self.last_beats[retired % RING];
        }
        (self.now, self.retired) = (cycle, retired);
        cycle
    }

    /// Queues a burst in the cycle that is open, and gives the cycle of its last beat.
    #[inline(always)]
    pub fn issue(&mut self, beats: u64) -> u64 {
        // The wait starts again only once the queue has been empty.
        let awake = if self.now > self.taken { self.now + 1 + self.latency } else { 0 };
        self.taken = self.free.max(awake);
        let last_beat = self.taken + beats;
        self.free = last_beat + self.gap;
        self.last_beats[self.issued % RING] = last_beat;
        self.issued += 1;
        self.last_beats[self.issued % RING] = NEVER;
        self.now += 1;
        last_beat
    }

    /// Whether a lone reader of bursts of two beats or more now keeps it busy to that reader's end.
    ///
    /// Such a reader issues a burst in the cycle after each last beat at the latest. With three
    /// bursts outstanding, each request therefore arrives before the queue runs empty.
    /// After the only outstanding burst, the next two are issued within the latency.
    #[inline(always)]
    pub fn stays_busy(&self) -> bool {
        let last_beat = |back: usize| self.last_beats[(self.issued - back) % RING];
        match self.issued - self.retired {
            _ if self.gap != 0 => false,
            1 => self.most_outstanding >= 3 && self.taken > self.now + 1,
            2 => false,
            _ => last_beat(2) - last_beat(3) >= 2,
        }
    }
}
