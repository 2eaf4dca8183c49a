//! The simulated machine: tokens and scratchpads, over memory that is lent to it.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use vta_base::Deadline;
use vta_device_api::{Completion, DeviceError};
use vta_hw_config::{Config, Core, Hazard, Scratchpad, Target};
use vta_isa::{DeviceAddress, PendingTokens};
use vta_timing::Model;

use crate::control::Control;
use crate::datapath::Datapath;
use crate::kernels::Kernels;
use crate::plain::{self, Plain};
use crate::repetitive::Repetitive;
use crate::stream::Streams;
use crate::threads::{self, Threads};
use crate::watchdog::Watchdog;
use crate::{Memory, Mode, Options};

/// Counting the cycles of fewer instructions takes little longer than waking a helper to do it.
const INSTRUCTIONS_FOR_A_HELPER: usize = 2048;

/// A simulated VTA core. Scratchpads and unconsumed tokens last from one launch to the next; a
/// launch that fails leaves no tokens.
#[derive(Debug)]
pub struct Engine {
    mode: Mode,
    threads: usize,
    max_steps: u64,
    model: Model,
    tokens: PendingTokens,
    streams: Streams,
    control: Control,
    datapath: Datapath,
}

impl Engine {
    /// A core of this geometry that behaves and is timed as `target`, with zeroed scratchpads.
    pub fn new(config: Config, target: &Target, options: &Options) -> Result<Engine, DeviceError> {
        let has = |hazard| {
            options.has_hazards && target.core == Core::Hls && !target.mended.contains(&hazard)
        };
        let plain = Plain {
            config,
            core: target.into(),
            ignores_acc_padding: has(Hazard::AccPadding),
            loses_updates: has(Hazard::AccumulatorReuse),
        };
        Ok(Engine {
            mode: options.mode,
            threads: options.threads,
            max_steps: options.max_steps,
            model: Model::new(&config, target),
            tokens: PendingTokens::default(),
            streams: Streams::default(),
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
        let deadline = Deadline::after(timeout);
        self.decode(stream, &deadline)?;
        self.run_decoded(address, None, memory, &deadline)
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
        let deadline = Deadline::after(timeout);
        self.decode(stream, &deadline)?;
        self.run_decoded(DeviceAddress::default(), Some(last), memory, &deadline)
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
        let sram = match scratchpad {
            Scratchpad::Uop => {
                let words =
                    entries.map(|entry| i32::from_le_bytes(self.control.micro_ops.get(entry)));
                return Ok(words.collect());
            }
            Scratchpad::Out => self.datapath.scratchpads.get(self.datapath.plain.stored()),
            _ => self.datapath.scratchpads.get(scratchpad),
        };
        let mut values = vec![0; entries.len() * sram.entry_values];
        for (entry, values) in entries.zip(values.chunks_mut(sram.entry_values)) {
            sram.read(entry, values);
        }
        let bits = config.value_bits(scratchpad);
        Ok(values.into_iter().map(|value| plain::wrap(value, bits)).collect())
    }

    /// The stream in a form that runs faster and counts no cycles, if this core and stream allow it.
    pub(crate) fn repetitive(&mut self, stream: &[u8]) -> Option<Repetitive> {
        let is_ready = self.datapath.plain.core.is_reference()
            && self.mode != Mode::Timing
            && self.tokens == PendingTokens::default();
        is_ready.then(|| {
            Repetitive::of(&self.control.codec, &mut self.datapath, stream, self.max_steps)
        })?
    }

    pub(crate) fn run_repetitive(
        &mut self,
        stream: Repetitive,
        memory: &mut impl Memory,
        deadline: &Deadline,
    ) -> Result<Completion, DeviceError> {
        let watchdog = Watchdog::new(deadline);
        let mut completion = stream.run(&mut self.control, &mut self.datapath, memory, watchdog)?;
        completion.uncounted.take_if(|_| self.mode == Mode::Functional);
        Ok(completion)
    }

    /// The first half of a launch, which is all that needs the stream's bytes.
    pub(crate) fn decode(&mut self, stream: &[u8], deadline: &Deadline) -> Result<(), DeviceError> {
        self.model.set_tokens(std::mem::take(&mut self.tokens));
        self.streams.select(&self.control.codec, stream, deadline)?;
        if self.mode != Mode::Timing && self.streams.current.steps > self.max_steps {
            return Err(DeviceError::InvalidArgument(format!(
                "the launch asks for {} GEMM and ALU steps, past the limit of {}: raise \
                 max-steps, or count cycles only",
                self.streams.current.steps, self.max_steps
            )));
        }
        Ok(())
    }

    /// The second half, up to the instruction at `last` if one is given.
    pub(crate) fn run_decoded(
        &mut self,
        address: DeviceAddress,
        last: Option<usize>,
        memory: &mut dyn Memory,
        deadline: &Deadline,
    ) -> Result<Completion, DeviceError> {
        let watchdog = Watchdog::new(deadline);
        let Engine {
            mode, model, streams: Streams { current: stream, .. }, control, datapath, ..
        } = self;
        let mut course = stream.take_course(address, model, &datapath.plain.core, deadline)?;
        let (order, fault) = (&course.schedule.order[..], &course.schedule.fault);
        let stop = last.and_then(|last| order.iter().position(|&ran| ran == last));
        let order = stop.map_or(order, |stop| &order[..=stop]);

        let counts = last.is_none()
            && fault.is_none()
            && *mode != Mode::Functional
            && course.cycles.is_none();
        let has_parts = *mode != Mode::Timing && threads::is_worth_parts(stream.steps, datapath);
        let counts_beside =
            counts && *mode == Mode::Full && order.len() >= INSTRUCTIONS_FOR_A_HELPER;
        let threads = Threads::take(if has_parts || counts_beside { self.threads } else { 1 });
        let (model, for_data) =
            (Mutex::new(model), if has_parts { &threads } else { &Threads::ALONE });
        let replay = (course.is_repeated && last.is_none()).then_some(&mut course.replay);
        let (completion, counted) = threads.share(
            usize::from(counts),
            |_| model.lock().cycles_within(&stream.instructions, address, deadline),
            || control.run(stream, order, replay, datapath, memory, for_data, watchdog.clone()),
        );
        let mut completion = completion?;
        match (stop, fault, last) {
            (Some(_), ..) => return Ok(completion),
            (_, Some(fault), _) => return Err(fault.clone().into()),
            (.., Some(last)) => {
                let count = stream.instructions.len();
                let cause = format!(
                    "the launch of {count} instructions ends without running one at {last}"
                );
                return Err(DeviceError::InvalidArgument(cause));
            }
            (None, None, None) => {}
        }
        if let Some(counted) = counted.into_iter().next() {
            course.cycles = Some(counted.map_err(|_| watchdog.error("it was counting cycles"))??);
        }
        completion.cycles = course.cycles;
        self.tokens = course.schedule.tokens;
        stream.course = Some(course);
        Ok(completion)
    }
}
