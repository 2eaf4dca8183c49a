//! Fetch: reads a batch of instructions, deals them in order, then reads the next batch.

use vta_hw_config::Dma;
use vta_isa::{DeviceAddress, INSTRUCTION_BYTES};

use crate::bursts::Rows;
use crate::channel::{Channel, Read, Reader};
use crate::padding::Filler;
use crate::work::{Hardware, REQUEST_STAGES};

const BYTES: u64 = INSTRUCTION_BYTES as u64;
/// Instructions between fetch's buffer and the units' queues.
const STAGES: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Chisel on a bus narrower than an instruction: one burst, heedless of boundaries.
    Narrow,
    /// Chisel on a wider bus: reads again as soon as its buffer has emptied into the stages.
    Wide,
    /// HLS: one unbroken read, on a port of its own.
    Streaming,
}

pub(crate) struct Fetch {
    style: Style,
    address: u64,
    length: usize,
    batch: usize,
    /// How many instructions have been asked for, have arrived, have been staged and dealt.
    requested: usize,
    arrived: usize,
    staged: usize,
    dealt: usize,
    /// Cycles from staging one instruction to staging the next.
    interval: u64,
    next_staging: u64,
    next_deal: u64,
    /// For each stage, the next to be dealt first: when its instruction can leave or, if it is
    /// empty, when one can enter.
    stages: [u64; STAGES],
}

impl Fetch {
    pub fn launch(
        hardware: &Hardware,
        address: DeviceAddress,
        length: usize,
        channel: &mut Channel,
    ) -> Fetch {
        let bus = hardware.bus;
        let style = match hardware.timing.dma {
            Dma::RowByRow => Style::Streaming,
            _ if bus.beat_bytes() < BYTES => Style::Narrow,
            _ => Style::Wide,
        };
        let beats_each = BYTES.div_ceil(bus.beat_bytes());
        let mut fetch = Fetch {
            style,
            // Only the offset from a burst boundary matters.
            address: address.0 % (bus.beat_bytes() * bus.burst_beats()),
            length,
            batch: ((1 << bus.log_burst_beats) >> beats_each.ilog2()).max(1),
            requested: 0,
            arrived: 0,
            staged: 0,
            dealt: 0,
            interval: 1,
            next_staging: 0,
            next_deal: 0,
            stages: [0; STAGES],
        };
        if style == Style::Streaming {
            (fetch.requested, fetch.arrived, fetch.interval) = (length, length, beats_each);
            fetch.next_staging = u64::from(hardware.timing.read_latency_cycles) + beats_each;
        }
        fetch.read_batch(0, channel);
        fetch.fill_stages(channel);
        fetch
    }

    /// Asks for the next batch, if there is one, having decided to in `cycle`.
    fn read_batch(&mut self, cycle: u64, channel: &mut Channel) {
        let count = self.batch.min(self.length - self.requested);
        if count == 0 {
            return;
        }
        let start = match self.style {
            Style::Narrow => 0,
            _ => self.address + self.requested as u64 * BYTES,
        };
        self.requested += count;
        channel.request(Read {
            reader: Reader::Fetch,
            ready: cycle + REQUEST_STAGES,
            rows: Rows::single(start, count as u64 * BYTES),
            element_bytes: 1,
            filler: Filler::default(),
        });
    }

    /// The batch's last beat came in the cycle before `done`.
    #[inline]
    pub fn receive(&mut self, done: u64, channel: &mut Channel) {
        self.arrived = self.requested;
        // The wide fetch registers the data, counts it, and then reads its buffer.
        self.next_staging = done + if self.style == Style::Wide { 3 } else { 0 };
        self.fill_stages(channel);
    }

    #[inline]
    fn fill_stages(&mut self, channel: &mut Channel) {
        for stage in self.staged - self.dealt..STAGES.min(self.arrived - self.dealt) {
            self.stage(stage, channel);
        }
    }

    #[inline(always)]
    fn stage(&mut self, stage: usize, channel: &mut Channel) {
        let cycle = self.next_staging.max(self.stages[stage]);
        self.stages[stage] = cycle + 1;
        self.next_staging = cycle + self.interval;
        self.staged += 1;
        if self.style == Style::Wide && self.staged == self.requested {
            // One cycle to see the empty buffer, one to restart the address generator.
            self.read_batch(cycle + 2, channel);
        }
    }

    /// The position of the instruction to deal next, if it has arrived.
    #[inline(always)]
    pub fn next(&self) -> Option<usize> {
        (self.dealt < self.staged).then_some(self.dealt)
    }

    /// Deals that instruction once its queue has `room`, and gives the cycle from which it is there.
    #[inline(always)]
    pub fn deal(&mut self, room: u64, channel: &mut Channel) -> u64 {
        let [first, second] = self.stages;
        let queued = self.next_deal.max(first).max(room) + 1;
        (self.stages, self.next_deal) = ([second, queued], queued);
        self.dealt += 1;
        if self.staged < self.arrived {
            self.stage(STAGES - 1, channel);
        } else if self.dealt == self.requested && self.style == Style::Narrow {
            self.read_batch(queued, channel);
        }
        queued
    }

    pub fn is_done(&self) -> bool {
        self.dealt == self.length
    }
}
