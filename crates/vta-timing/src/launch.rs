//! One launch: fetch and the three units, coupled by queues, tokens and the read channel.

use std::collections::VecDeque;

use vta_isa::{
    DeviceAddress, Finding, FindingKind, Instruction, Operation, PendingTokens, Schedule,
    TokenQueue, Unit,
};

use crate::Span;
use crate::channel::{Arrival, Channel, Reader};
use crate::fetch::Fetch;
use crate::work::{Hardware, Work};

/// From this cycle on, centuries into a launch, work takes no time so that nothing overflows.
const LAST_CYCLE: u64 = 1 << 62;

/// The instructions that fetch has dealt to one unit.
#[derive(Default)]
struct Lane {
    dealt: Vec<(usize, Span)>,
    /// How many of them have a known end.
    ended: usize,
    /// The cycle after that end.
    free: u64,
    /// While the next one is on the read channel: the cycles from there to its end.
    reading: Option<u64>,
}

/// The tokens in one queue.
#[derive(Default)]
struct Tokens {
    /// Left by earlier launches.
    inherited: u64,
    /// The cycles from which this launch's can be taken.
    pushed: VecDeque<u64>,
}

impl Tokens {
    fn count(&self) -> u64 {
        self.inherited.saturating_add(self.pushed.len() as u64)
    }

    fn pop(&mut self) -> u64 {
        match self.inherited.checked_sub(1) {
            Some(left) => self.inherited = left,
            None => return self.pushed.pop_front().unwrap_or(0),
        }
        0
    }
}

pub(crate) struct Launch<'a> {
    hardware: &'a Hardware,
    stream: &'a [Instruction],
    inherited: PendingTokens,
    fetch: Fetch,
    channel: Channel,
    lanes: [Lane; 3],
    tokens: [Tokens; 4],
    /// Whether compute has been dealt its FINISH, which is then the last in its lane.
    finishing: bool,
}

impl<'a> Launch<'a> {
    pub fn new(
        hardware: &'a Hardware,
        stream: &'a [Instruction],
        address: DeviceAddress,
        inherited: PendingTokens,
    ) -> Launch<'a> {
        let mut channel = Channel::new(hardware.bus, &hardware.timing);
        let lane = |_| Lane { dealt: Vec::with_capacity(stream.len().min(512)), ..Lane::default() };
        let tokens = |queue| Tokens { inherited: inherited[queue], ..Tokens::default() };
        Launch {
            hardware,
            stream,
            inherited,
            fetch: Fetch::launch(hardware, address, stream.len(), &mut channel),
            channel,
            lanes: Unit::ALL.map(lane),
            tokens: TokenQueue::ALL.map(tokens),
            finishing: false,
        }
    }

    /// Runs every unit to the end of its queue and gives the cycle in which FINISH ends.
    pub fn run(&mut self, queues_overflow: bool) -> Result<u64, Finding> {
        loop {
            self.deal();
            let mut moved = false;
            for unit in Unit::ALL {
                moved |= self.advance(unit);
            }
            if moved {
                continue;
            }
            if let Some(arrival) = self.channel.serve() {
                self.receive(arrival);
            } else if !(queues_overflow && self.overflow()) {
                break;
            }
        }
        let is_drained = self.lanes.iter().all(|lane| lane.ended == lane.dealt.len());
        if self.finishing && is_drained && self.fetch.is_done() {
            return Ok(self.lanes[Unit::Compute as usize].free - 1);
        }
        let depth = (!queues_overflow).then(|| self.queue_entries());
        let fault = Schedule::of(self.stream, self.inherited, depth).fault;
        Err(fault.unwrap_or_else(|| Finding::new(FindingKind::Deadlock, [], "the launch stalls")))
    }

    pub fn tokens_left(&self) -> PendingTokens {
        let mut left = PendingTokens::default();
        for queue in TokenQueue::ALL {
            left[queue] = self.tokens[queue as usize].count();
        }
        left
    }

    pub fn spans(&self) -> Vec<Option<Span>> {
        let mut spans = vec![None; self.stream.len()];
        for &(position, span) in self.lanes.iter().flat_map(|lane| &lane.dealt) {
            spans[position] = Some(span);
        }
        spans
    }

    fn queue_entries(&self) -> usize {
        self.hardware.timing.queue_entries.max(1) as usize
    }

    /// Deals instructions until one has not arrived or its queue is full.
    fn deal(&mut self) {
        while let Some(position) = self.fetch.next(&mut self.channel) {
            let unit = self.stream[position].unit();
            if self.finishing && unit == Unit::Compute {
                self.fetch.deal(0, &mut self.channel);
                continue;
            }
            // An instruction keeps its entry in the queue until it ends.
            let lane = &self.lanes[unit as usize];
            let room = match lane.dealt.len().checked_sub(self.queue_entries()) {
                None => 0,
                Some(oldest) if oldest < lane.ended => lane.dealt[oldest].1.end + 1,
                Some(_) => return,
            };
            self.enqueue(position, room);
        }
    }

    /// With every unit at rest, deals an instruction to its full queue. False if none is left.
    fn overflow(&mut self) -> bool {
        let Some(position) = self.fetch.next(&mut self.channel) else { return false };
        self.enqueue(position, self.lanes.iter().map(|lane| lane.free).fold(0, u64::max));
        true
    }

    #[inline]
    fn enqueue(&mut self, position: usize, room: u64) {
        let instruction = &self.stream[position];
        self.finishing |= matches!(instruction.operation, Operation::Finish);
        let span = Span { queued: self.fetch.deal(room, &mut self.channel), ..Span::default() };
        self.lanes[instruction.unit() as usize].dealt.push((position, span));
    }

    /// Runs a unit until it lacks an instruction, a token or a read. False if none ended.
    #[inline]
    fn advance(&mut self, unit: Unit) -> bool {
        let mut moved = false;
        loop {
            let lane = &mut self.lanes[unit as usize];
            let next = lane.dealt.get_mut(lane.ended).filter(|_| lane.reading.is_none());
            let Some((position, span)) = next else { return moved };
            let instruction = &self.stream[*position];
            if instruction.pops().any(|queue| self.tokens[queue as usize].count() == 0) {
                return moved;
            }
            let tokens = instruction.pops().map(|queue| self.tokens[queue as usize].pop());
            span.start = tokens.fold(span.queued.max(lane.free), u64::max);
            if span.start >= LAST_CYCLE {
                let start = span.start;
                self.end(unit, start + 1, 0);
                moved = true;
                continue;
            }
            let begin = span.start + u64::from(self.hardware.timing.decode_cycles);
            match self.hardware.work(&instruction.operation, begin) {
                Work::Timed { cycles, bus_wait } => {
                    self.end(unit, begin + cycles, bus_wait);
                    moved = true;
                }
                Work::Read { read, stages } => {
                    lane.reading = Some(stages);
                    self.channel.request(read);
                    return moved;
                }
            }
        }
    }

    fn receive(&mut self, arrival: Arrival) {
        let unit = match arrival.reader {
            Reader::Fetch => return self.fetch.receive(arrival.done),
            Reader::Load => Unit::Load,
            Reader::MicroOps | Reader::Accumulators => Unit::Compute,
        };
        let stages = self.lanes[unit as usize].reading.take().unwrap_or(0);
        self.end(unit, arrival.done + stages, arrival.waited);
    }

    /// Ends a unit's current instruction in cycle `end`.
    #[inline]
    fn end(&mut self, unit: Unit, end: u64, bus_wait: u64) {
        let lane = &mut self.lanes[unit as usize];
        let (position, span) = &mut lane.dealt[lane.ended];
        (span.end, span.bus_wait) = (end, bus_wait);
        (lane.ended, lane.free) = (lane.ended + 1, end + 1);
        for queue in self.stream[*position].pushes() {
            self.tokens[queue as usize].pushed.push_back(end + 1);
        }
    }
}
