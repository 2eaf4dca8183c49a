//! One launch: fetch and the three units, coupled by queues, tokens and the read channel.

use vta_isa::{
    DeviceAddress, Finding, FindingKind, Instruction, Operation, PendingTokens, Schedule,
    TokenQueues, Unit,
};

use crate::Span;
use crate::channel::{Arrival, Channel, Reader};
use crate::fetch::Fetch;
use crate::tokens::Tokens;
use crate::work::{Hardware, Work};

/// From this cycle on, centuries into a launch, work takes no time so that nothing overflows.
const LAST_CYCLE: u64 = 1 << 62;

/// An instruction in a unit's queue.
struct Dealt {
    position: usize,
    pops: TokenQueues,
    pushes: TokenQueues,
    span: Span,
}

/// The instructions that fetch has dealt to one unit.
#[derive(Default)]
struct Lane {
    dealt: Vec<Dealt>,
    /// How many of them have a known end.
    ended: usize,
    /// The cycle after that end.
    free: u64,
    /// While the next one is on the read channel: the cycles from there to its end.
    reading: Option<u64>,
}

impl Lane {
    /// Drops ended instructions that no later one can wait for, once they are half of the lane.
    /// A long stream then needs no fresh pages, which would cost as much as timing it.
    #[cold]
    fn forget_old(&mut self, queue_entries: usize) {
        let old = self.ended.min(self.dealt.len().saturating_sub(queue_entries));
        if old >= self.dealt.len() / 2 {
            self.dealt.drain(..old);
            self.ended -= old;
        }
    }

    /// Ends the current instruction in cycle `end`.
    #[inline(always)]
    fn end(&mut self, end: u64, bus_wait: u64, tokens: &mut Tokens) {
        let Dealt { span, pushes, .. } = &mut self.dealt[self.ended];
        (span.end, span.bus_wait) = (end, bus_wait);
        (self.ended, self.free) = (self.ended + 1, end + 1);
        tokens.push(*pushes, self.free);
    }
}

pub(crate) struct Launch<'a> {
    hardware: &'a Hardware,
    stream: &'a [Instruction],
    inherited: PendingTokens,
    fetch: Fetch,
    channel: Channel,
    lanes: [Lane; 3],
    queue_entries: usize,
    tokens: Tokens,
    /// Whether compute has been dealt its FINISH, which is then the last in its lane.
    finishing: bool,
    keeps_spans: bool,
}

impl<'a> Launch<'a> {
    pub fn new(
        hardware: &'a Hardware,
        stream: &'a [Instruction],
        address: DeviceAddress,
        inherited: PendingTokens,
        keeps_spans: bool,
    ) -> Launch<'a> {
        let mut channel = Channel::new(hardware.bus, &hardware.timing);
        let lane = |_| Lane { dealt: Vec::with_capacity(stream.len().min(512)), ..Lane::default() };
        Launch {
            hardware,
            stream,
            inherited,
            fetch: Fetch::launch(hardware, address, stream.len(), &mut channel),
            channel,
            lanes: Unit::ALL.map(lane),
            queue_entries: hardware.timing.queue_entries.max(1) as usize,
            tokens: Tokens::new(inherited),
            finishing: false,
            keeps_spans,
        }
    }

    /// Runs every unit to the end of its queue and gives the cycle in which FINISH ends.
    pub fn run(&mut self, queues_overflow: bool) -> Result<u64, Finding> {
        loop {
            self.deal();
            // Tokens from load and store go to compute only, so this order needs the fewest rounds.
            let sides = self.advance(Unit::Load) | self.advance(Unit::Store);
            if self.advance(Unit::Compute) || (sides && self.fetch.has_staged()) {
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
        let depth = (!queues_overflow).then_some(self.queue_entries);
        let fault = Schedule::of(self.stream, self.inherited, depth).fault;
        Err(fault.unwrap_or_else(|| Finding::new(FindingKind::Deadlock, [], "the launch stalls")))
    }

    pub fn tokens_left(&self) -> PendingTokens {
        self.tokens.pending()
    }

    pub fn spans(&self) -> Vec<Option<Span>> {
        if !self.keeps_spans {
            return Vec::new();
        }
        let mut spans = vec![None; self.stream.len()];
        for &Dealt { position, span, .. } in self.lanes.iter().flat_map(|lane| &lane.dealt) {
            spans[position] = Some(span);
        }
        spans
    }

    /// Deals instructions until one has not arrived or its queue is full.
    fn deal(&mut self) {
        while let Some(position) = self.fetch.next(&mut self.channel) {
            let has_room = match self.stream[position].unit() {
                Unit::Load => self.offer(position, Unit::Load),
                Unit::Store => self.offer(position, Unit::Store),
                Unit::Compute if self.finishing => {
                    self.fetch.deal(0, &mut self.channel);
                    true
                }
                Unit::Compute => self.offer(position, Unit::Compute),
            };
            if !has_room {
                return;
            }
        }
    }

    /// Deals an instruction, unless its queue is full. Each unit gets a copy of this code.
    #[inline(always)]
    fn offer(&mut self, position: usize, unit: Unit) -> bool {
        // An instruction keeps its entry in the queue until it ends.
        let lane = &self.lanes[unit as usize];
        let room = match lane.dealt.len().checked_sub(self.queue_entries) {
            None => 0,
            Some(oldest) if oldest < lane.ended => lane.dealt[oldest].span.end + 1,
            Some(_) => return false,
        };
        self.enqueue(position, unit, room);
        true
    }

    /// With every unit at rest, deals an instruction to its full queue. False if none is left.
    #[cold]
    fn overflow(&mut self) -> bool {
        let Some(position) = self.fetch.next(&mut self.channel) else { return false };
        let room = self.lanes.iter().map(|lane| lane.free).fold(0, u64::max);
        self.enqueue(position, self.stream[position].unit(), room);
        true
    }

    #[inline(always)]
    fn enqueue(&mut self, position: usize, unit: Unit, room: u64) {
        let instruction = &self.stream[position];
        self.finishing |=
            unit == Unit::Compute && matches!(instruction.operation, Operation::Finish);
        let span = Span { queued: self.fetch.deal(room, &mut self.channel), ..Span::default() };
        let (pops, pushes) = (instruction.tokens.pops(unit), instruction.tokens.pushes(unit));
        let lane = &mut self.lanes[unit as usize];
        if lane.dealt.len() == lane.dealt.capacity() && !self.keeps_spans {
            lane.forget_old(self.queue_entries);
        }
        lane.dealt.push(Dealt { position, pops, pushes, span });
    }

    /// Runs a unit until it lacks an instruction, a token or a read. False if none ended.
    #[inline(always)]
    fn advance(&mut self, unit: Unit) -> bool {
        let lane = &mut self.lanes[unit as usize];
        let ended_before = lane.ended;
        while lane.reading.is_none() {
            let Some(next) = lane.dealt.get_mut(lane.ended) else { break };
            let Some(tokens_come) = self.tokens.pop(next.pops) else { break };
            next.span.start = next.span.queued.max(lane.free).max(tokens_come);
            let begin = next.span.start + u64::from(self.hardware.timing.decode_cycles);
            let work = match begin {
                LAST_CYCLE.. => Work::NONE,
                _ => self.hardware.work(&self.stream[next.position].operation, begin),
            };
            match work {
                Work::Timed { cycles, bus_wait } => {
                    lane.end(begin + cycles, bus_wait, &mut self.tokens)
                }
                Work::Read { read, stages } => {
                    lane.reading = Some(stages);
                    self.channel.request(read);
                }
            }
        }
        lane.ended > ended_before
    }

    fn receive(&mut self, arrival: Arrival) {
        let unit = match arrival.reader {
            Reader::Fetch => return self.fetch.receive(arrival.done),
            Reader::Load => Unit::Load,
            Reader::MicroOps | Reader::Accumulators => Unit::Compute,
        };
        let lane = &mut self.lanes[unit as usize];
        let stages = lane.reading.take().unwrap_or(0);
        lane.end(arrival.done + stages, arrival.waited, &mut self.tokens);
    }
}
