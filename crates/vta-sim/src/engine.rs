//! The simulated machine: tokens and scratchpads, over memory that is lent to it.

use std::ops::Range;
use std::time::Duration;

use vta_device_api::{Completion, DeviceError};
use vta_hw_config::{Config, Scratchpad, Target};
use vta_isa::{DeviceAddress, Instruction, PendingTokens};
use vta_timing::Model;

use crate::control::{Control, Stream};
use crate::datapath::Datapath;
use crate::deadline::Deadline;
use crate::kernels::Kernels;
use crate::plain::{self, Plain};
use crate::threads::{Crew, Size};
use crate::{Memory, Mode, Options, order};

/// A simulated VTA core. Scratchpads and unconsumed tokens last from one launch to the next; a
/// launch that fails leaves no tokens.
#[derive(Debug)]
pub struct Engine {
    mode: Mode,
    threads: usize,
    max_steps: u64,
    model: Model,
    tokens: PendingTokens,
    control: Control,
    datapath: Datapath,
}

impl Engine {
    /// A core of this geometry that behaves and is timed as `target`, with zeroed scratchpads.
    pub fn new(config: Config, target: &Target, options: &Options) -> Result<Engine, DeviceError> {
        let plain = Plain { config, core: target.core };
        Ok(Engine {
            mode: options.mode,
            threads: options.threads,
            max_steps: options.max_steps,
            model: Model::new(&config, target),
            tokens: PendingTokens::default(),
            control: Control::new(plain, options),
            datapath: Datapath::new(plain, Kernels::named(options.kernel_set()?, &config)),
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
        self.launch(stream, address, None, memory, timeout)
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
        self.launch(stream, DeviceAddress::default(), Some(last), memory, timeout)
    }

    /// The values of a scratchpad's `entries`, each row by row as [`Config::element_shape`] says.
    ///
    /// A micro-op is one value, its 32 bits. The reference core's OUT is the low bits of its ACC.
    pub fn entries(
        &self,
        scratchpad: Scratchpad,
        entries: Range<u32>,
    ) -> Result<Vec<i32>, DeviceError> {
        let config = &self.datapath.plain.config;
        let depth = config.depth(scratchpad);
        if entries.end > depth {
            let cause = format!("{scratchpad} has entries 0 to {} only", depth - 1);
            return Err(DeviceError::InvalidArgument(cause));
        }
        let entries = entries.start as usize..entries.end as usize;
        let pad = match scratchpad {
            Scratchpad::Uop => {
                let words =
                    entries.map(|entry| i32::from_le_bytes(self.control.micro_ops.get(entry)));
                return Ok(words.collect());
            }
            Scratchpad::Out => self.datapath.pads.get(self.datapath.plain.stored()),
            _ => self.datapath.pads.get(scratchpad),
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
        bytes: &[u8],
        address: DeviceAddress,
        last: Option<usize>,
        memory: &mut dyn Memory,
        timeout: Duration,
    ) -> Result<Completion, DeviceError> {
        let deadline = Deadline::after(timeout);
        self.model.set_tokens(std::mem::take(&mut self.tokens));
        let instructions = self.control.codec.decode_stream(bytes)?;
        let mut size = Size::default();
        if self.mode != Mode::Timing {
            size.has_lanes =
                Crew::is_worth_lanes(self.permitted_steps(&instructions)?, &self.datapath);
        }
        let mut schedule =
            order::schedule(&instructions, address, &self.model, self.datapath.plain.core);
        let stop = last.and_then(|last| schedule.order.iter().position(|&ran| ran == last));
        if let Some(stop) = stop {
            schedule.order.truncate(stop + 1);
            schedule.fault = None;
        }

        let stream = Stream { instructions: &instructions, encoded: bytes.as_chunks().0 };
        let Engine { model, control, datapath, .. } = self;
        let counts = last.is_none() && schedule.fault.is_none() && self.mode != Mode::Functional;
        if counts && self.mode == Mode::Full {
            size.instructions = instructions.len();
        }
        let (completion, cycles) = Crew::run(
            self.threads,
            size,
            || counts.then(|| model.cycles(&instructions, address)),
            |crew| control.run(stream, &schedule.order, datapath, memory, crew, deadline),
        );
        let mut completion = completion?;
        if let Some(fault) = schedule.fault {
            return Err(fault.into());
        }
        if let Some(last) = last.filter(|_| stop.is_none()) {
            let count = instructions.len();
            let cause =
                format!("the launch of {count} instructions ends without running one at {last}");
            return Err(DeviceError::InvalidArgument(cause));
        }
        completion.cycles = cycles.flatten().transpose()?;
        if stop.is_none() {
            self.tokens = schedule.tokens;
        }
        Ok(completion)
    }

    /// The stream's GEMM and ALU steps, unless they are too many.
    fn permitted_steps(&self, stream: &[Instruction]) -> Result<u64, DeviceError> {
        let nests = stream.iter().filter_map(Instruction::loops);
        let steps = nests.map(|loops| loops.steps()).fold(0, u64::saturating_add);
        if steps > self.max_steps {
            return Err(DeviceError::InvalidArgument(format!(
                "the launch asks for {steps} GEMM and ALU steps, past the limit of {}: raise the \
                 limit on steps, or count cycles only",
                self.max_steps
            )));
        }
        Ok(steps)
    }
}
