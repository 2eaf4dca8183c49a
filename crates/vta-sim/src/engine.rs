//! The simulated machine: tokens and scratchpads, over memory that is lent to it.

use std::ops::Range;
use std::time::Duration;

use vta_device_api::{Completion, DeviceError};
use vta_hw_config::{Config, Core, Scratchpad, Target};
use vta_isa::cores::{Difference, Differences, Effect};
use vta_isa::{
    Codec, Counters, DeviceAddress, Finding, FindingKind, MemoryType, MicroOp, Operation,
    PendingTokens, Schedule,
};
use vta_timing::Model;

use crate::deadline::Deadline;
use crate::micro_ops::{self, MicroOps};
use crate::plain::{self, Plain};
use crate::scratchpads::{Packing, Scratchpads};
use crate::{Memory, Mode, Options};

/// A simulated VTA core. Scratchpads and unconsumed tokens last from one launch to the next; a
/// launch that fails leaves no tokens.
#[derive(Debug)]
pub struct Engine {
    plain: Plain,
    options: Options,
    codec: Codec,
    model: Model,
    tokens: PendingTokens,
    micro_ops: MicroOps,
    pads: Scratchpads,
}

impl Engine {
    /// A core of this geometry that behaves and is timed as `target`, with zeroed scratchpads.
    pub fn new(config: Config, target: &Target, options: &Options) -> Result<Engine, DeviceError> {
        Ok(Engine {
            plain: Plain { config, core: target.core },
            options: options.clone(),
            codec: Codec::new(&config),
            model: Model::new(&config, target),
            tokens: PendingTokens::default(),
            micro_ops: MicroOps::new(target.core),
            pads: Scratchpads::new(&config, Packing::PLAIN),
        })
    }

    /// Runs the encoded `stream`, which is timed as if fetched from `address`, for `timeout` at most.
    pub fn run(
        &mut self,
        stream: &[u8],
        address: DeviceAddress,
        memory: &mut dyn Memory,
        timeout: Duration,
    ) -> Result<Completion, DeviceError> {
        self.launch(stream, Some(address), None, memory, timeout)
    }

    /// Runs `stream` until the instruction at position `last` has run, and counts no cycles.
    ///
    /// Whenever several instructions can run, the earliest in the stream does. So all that stand
    /// before `last` have run unless they wait for a token, and later ones only while `last` waited.
    pub fn run_until(
        &mut self,
        stream: &[u8],
        last: usize,
        memory: &mut dyn Memory,
        timeout: Duration,
    ) -> Result<Completion, DeviceError> {
        self.launch(stream, None, Some(last), memory, timeout)
    }

    /// The values of a scratchpad's `entries`, each row by row as [`Config::element_shape`] says.
    ///
    /// A micro-op is one value, its 32 bits. The reference core's OUT is the low bits of its ACC.
    pub fn entries(
        &self,
        scratchpad: Scratchpad,
        entries: Range<u32>,
    ) -> Result<Vec<i32>, DeviceError> {
        let config = &self.plain.config;
        let depth = config.depth(scratchpad);
        if entries.end > depth {
            let cause = format!("{scratchpad} has entries 0 to {} only", depth - 1);
            return Err(DeviceError::InvalidArgument(cause));
        }
        let entries = entries.start as usize..entries.end as usize;
        let pad = match scratchpad {
            Scratchpad::Uop => {
                let words = entries.map(|entry| i32::from_le_bytes(self.micro_ops.get(entry)));
                return Ok(words.collect());
            }
            Scratchpad::Out => self.pads.get(self.plain.stored()),
            _ => self.pads.get(scratchpad),
        };
        let mut values = vec![0; entries.len() * pad.entry_values];
        for (entry, values) in entries.zip(values.chunks_mut(pad.entry_values)) {
            pad.read(entry, values);
        }
        let bits = config.value_bits(scratchpad);
        Ok(values.into_iter().map(|value| plain::wrap(value, bits)).collect())
    }

    fn launch(
        &mut self,
        stream: &[u8],
        address: Option<DeviceAddress>,
        last: Option<usize>,
        memory: &mut dyn Memory,
        timeout: Duration,
    ) -> Result<Completion, DeviceError> {
        let mut deadline = Deadline::after(timeout);
        let tokens = std::mem::take(&mut self.tokens);
        let stream = self.codec.decode_stream(stream)?;
        let Plain { config, core } = self.plain;
        let computes = self.options.mode != Mode::Timing;
        let steps = stream.iter().filter_map(|i| i.loops()).map(|loops| loops.steps());
        let steps = steps.fold(0, u64::saturating_add);
        if computes && steps > self.options.max_steps {
            return Err(DeviceError::InvalidArgument(format!(
                "the launch asks for {steps} steps, past the limit of {}",
                self.options.max_steps
            )));
        }
        let schedule = Schedule::of(&stream, tokens, None);
        let mut completion = Completion::default();
        let mut counters = Counters::default();
        for &position in &schedule.order {
            let instruction = &stream[position];
            let fault = |kind, cause| Finding::new(kind, [position], cause).listed_from(&stream);
            let overrun = |micro_ops: &[MicroOp]| match instruction.sram_overrun(&config, micro_ops)
            {
                Some(cause) => Err(fault(FindingKind::SramOutOfRange, cause)),
                None => Ok(()),
            };
            overrun(&[])?;
            let range = instruction.loops().filter(|loops| loops.steps() != 0);
            let encoded = self.micro_ops.fetch(range.map_or(0..0, |loops| loops.micro_ops()));
            let mut micro_ops: Vec<_> =
                encoded.iter().map(|u| self.codec.decode_micro_op(u)).collect();
            overrun(&micro_ops)?;
            let met = Differences::of(instruction, &config, &micro_ops);
            let found = |met: Difference| met.finding(core, [position]).listed_from(&stream);
            if let Some(stop) = met.stopping(core) {
                return Err(found(stop).into());
            }
            if completion.findings.is_empty() {
                completion.findings.extend(
                    met.iter().filter(|met| met.effect(core) == Effect::Differs).map(found),
                );
            }
            if core == Core::Hls {
                micro_ops =
                    encoded.iter().map(|u| micro_ops::decode_with_narrow_src(u, &config)).collect();
            }
            counters.count(instruction, &config);
            let outside = |cause| fault(FindingKind::DramOutOfRange, cause);
            let mut outcome = Ok(());
            match &instruction.operation {
                Operation::Load(load) => {
                    let load = plain::load_as_run_by(core, load);
                    let rows = load.dram_rows(&config);
                    let dram =
                        rows.map_or(Ok(&[][..]), |rows| memory.readable(&rows)).map_err(outside)?;
                    if load.memory == MemoryType::Uop {
                        self.micro_ops.load(&load, dram);
                    } else if computes {
                        self.plain.load(&mut self.pads, &load, dram);
                    }
                }
                Operation::Store(store) => {
                    if let Some(rows) = store.dram_rows(&config) {
                        let dram = memory.writable(&rows).map_err(outside)?;
                        if computes {
                            self.plain.store(&self.pads, store, dram);
                        }
                    }
                }
                Operation::Gemm(gemm) if computes => {
                    outcome = self.plain.gemm(&mut self.pads, gemm, &micro_ops, &mut deadline)
                }
                Operation::Alu(alu) if computes => {
                    outcome = self.plain.alu(&mut self.pads, alu, &micro_ops, &mut deadline)
                }
                _ => {}
            }
            outcome.map_err(|_| DeviceError::LaunchTimedOut {
                timeout,
                detail: format!("it was at instruction {position}"),
            })?;
            if last == Some(position) {
                completion.counters = Some(counters);
                return Ok(completion);
            }
        }
        if let Some(fault) = schedule.fault {
            return Err(fault.into());
        }
        if let Some(address) = address.filter(|_| self.options.mode != Mode::Functional) {
            self.model.set_tokens(tokens);
            completion.cycles = Some(self.model.cycles(&stream, address)?);
        }
        self.tokens = schedule.tokens;
        completion.counters = Some(counters);
        Ok(completion)
    }
}
