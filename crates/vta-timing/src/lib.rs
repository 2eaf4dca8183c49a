//! An event-driven timing model of the VTA accelerator. It sees instructions and no data.
#![forbid(unsafe_code)]

use vta_hw_config::{Config, Target};
use vta_isa::{DeviceAddress, Finding, Instruction, Operation, PendingTokens, Schedule};

/// One device's timing. Like the device, it keeps unconsumed tokens from launch to launch.
#[derive(Clone, Debug)]
pub struct Model {
    config: Config,
    tokens: PendingTokens,
}

/// When one instruction ran, in cycles from the start of its launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The cycle in which it starts, with its tokens in hand.
    pub start: u64,
    /// The cycle in which it ends and gives its tokens.
    pub end: u64,
}

/// When every instruction of a launch ran.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeline {
    /// What the cycle register holds at FINISH.
    pub cycles: u64,
    /// The launch's instructions.
    pub stream: Vec<Instruction>,
    /// One for each instruction; `None` for those that compute leaves after FINISH.
    pub spans: Vec<Option<Span>>,
}

impl Model {
    /// A device of this geometry and target, with no tokens pending.
    pub fn new(config: &Config, _target: &Target) -> Model {
        Model { config: *config, tokens: PendingTokens::default() }
    }

    /// The tokens that the launches so far have left.
    pub fn tokens(&self) -> PendingTokens {
        self.tokens
    }

    /// Replaces the pending tokens; the default value makes the device fresh again.
    pub fn set_tokens(&mut self, tokens: PendingTokens) {
        self.tokens = tokens;
    }

    /// The cycles of one launch of `stream`, which lies at `address`.
    ///
    /// A launch that never ends gives its `deadlock` or `no-finish` finding.
    pub fn cycles(
        &mut self,
        stream: &[Instruction],
        address: DeviceAddress,
    ) -> Result<u64, Finding> {
        self.timeline(stream, address).map(|timeline| timeline.cycles)
    }

    /// As [`Model::cycles`], with the start and end of every instruction.
    pub fn timeline(
        &mut self,
        stream: &[Instruction],
        _address: DeviceAddress,
    ) -> Result<Timeline, Finding> {
        let schedule = Schedule::of(stream, self.tokens, None);
        if let Some(fault) = schedule.fault {
            return Err(fault);
        }
        let mut pushed: [std::collections::VecDeque<u64>; 4] = Default::default();
        let (mut free, mut cycles) = ([38; 3], 0);
        let mut spans = vec![None; stream.len()];
        for position in schedule.order {
            let instruction = &stream[position];
            let mut start: u64 = free[instruction.unit() as usize];
            for queue in instruction.pops() {
                start = start.max(pushed[queue as usize].pop_front().unwrap_or(0));
            }
            let end = start + self.duration(&instruction.operation);
            instruction.pushes().for_each(|queue| pushed[queue as usize].push_back(end + 1));
            free[instruction.unit() as usize] = end + 1;
            spans[position] = Some(Span { start, end });
            if instruction.operation == Operation::Finish {
                cycles = end;
            }
        }
        self.tokens = schedule.tokens;
        Ok(Timeline { cycles, stream: stream.to_vec(), spans })
    }

    fn duration(&self, operation: &Operation) -> u64 {
        let steps = |loops: &vta_isa::Loops| {
            let uops = loops.uop_end.0.saturating_sub(loops.uop_begin.0);
            u64::from(uops) * u64::from(loops.iter_in) * u64::from(loops.iter_out)
        };
        match operation {
            Operation::Load(transfer) | Operation::Store(transfer) if transfer.x_size > 0 => {
                let elements = u64::from(transfer.x_size) * u64::from(transfer.y_size);
                let bytes = self.config.element_bytes(transfer.memory.scratchpad()) as u64;
                match operation {
                    Operation::Load(_) => 22 + elements * bytes / 8,
                    _ => 3 + elements * (1 + bytes / 8),
                }
            }
            Operation::Gemm(gemm) => 6 + steps(&gemm.loops),
            Operation::Alu(alu) => 6 + steps(&alu.loops) * (2 - u64::from(alu.use_imm)),
            _ => 1,
        }
    }
}
