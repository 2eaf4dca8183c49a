//! All that needs no tensor data: micro-ops, faults and counters. The rest is gathered in batches
//! for the datapath, so timing mode stops exactly where the others do.

use vta_device_api::{Completion, DeviceError};
use vta_hw_config::Core;
use vta_isa::cores::{Difference, Differences};
use vta_isa::{
    Codec, Counters, Finding, FindingKind, INSTRUCTION_BYTES, Instruction, Loops, MemoryType,
    Operation, Transfer,
};

use crate::batch::Batch;
use crate::datapath::{Datapath, Failure};
use crate::deadline::Deadline;
use crate::findings::Findings;
use crate::micro_ops::MicroOps;
use crate::nest::Nests;
use crate::plain::{self, Plain};
use crate::{Memory, Mode, Options};

/// A launch's instructions, with their bits.
#[derive(Clone, Copy)]
pub(crate) struct Stream<'a> {
    pub(crate) instructions: &'a [Instruction],
    pub(crate) encoded: &'a [[u8; INSTRUCTION_BYTES]],
}

#[derive(Debug)]
pub(crate) struct Control {
    pub(crate) codec: Codec,
    pub(crate) micro_ops: MicroOps,
    plain: Plain,
    computes: bool,
    threads: usize,
    nests: Nests,
    batch: Batch,
    findings: Findings,
}

impl Control {
    pub(crate) fn new(plain: Plain, options: &Options) -> Control {
        Control {
            codec: Codec::new(&plain.config),
            micro_ops: MicroOps::new(plain.core),
            plain,
            computes: options.mode != Mode::Timing,
            threads: options.threads,
            nests: Nests::default(),
            batch: Batch::default(),
            findings: Findings::new(plain.core),
        }
    }

    /// Runs the instructions at the positions in `order`. Those before a fault take effect.
    pub(crate) fn run(
        &mut self,
        stream: Stream,
        order: &[usize],
        datapath: &mut Datapath,
        memory: &mut dyn Memory,
        deadline: Deadline,
    ) -> Result<Completion, DeviceError> {
        self.nests.expect(order.len());
        if self.computes {
            self.batch.expect(order.len());
        }
        let mut pass = Pass { control: self, stream, datapath, memory, deadline };
        let mut counters = Counters::default();
        let issued = order.iter().try_for_each(|&position| {
            counters.count(&stream.instructions[position], &pass.control.plain.config);
            pass.issue(position)
        });
        let computed = pass.compute();
        let mut completion = Completion::default();
        completion.counters = Some(counters);
        completion.findings = self.findings.take(stream.instructions);
        computed.and(issued).map(|()| completion)
    }
}

/// One launch on its way through.
struct Pass<'a> {
    control: &'a mut Control,
    stream: Stream<'a>,
    datapath: &'a mut Datapath,
    memory: &'a mut dyn Memory,
    deadline: Deadline,
}

impl Pass<'_> {
    #[cold]
    fn fault(&self, kind: FindingKind, position: usize, cause: String) -> DeviceError {
        Finding::new(kind, [position], cause).listed_from(self.stream.instructions).into()
    }

    #[cold]
    fn timed_out(&self, position: usize) -> DeviceError {
        let detail =
            format!("it was at instruction {position}: {}", self.stream.instructions[position]);
        DeviceError::LaunchTimedOut { timeout: self.deadline.timeout, detail }
    }

    /// Whether OUT is apart from ACC, and followed.
    fn follows_out(&self) -> bool {
        self.control.computes && self.control.plain.core != Core::Reference
    }

    /// Hands the batch to the datapath.
    fn compute(&mut self) -> Result<(), DeviceError> {
        if self.control.batch.tasks.is_empty() {
            return Ok(());
        }
        let follows_out = self.follows_out();
        let Control { batch, nests, .. } = &mut *self.control;
        if follows_out {
            batch.mark_feeders_of_out(nests);
        }
        let outcome = self.datapath.run(batch, nests, self.memory, &mut self.deadline);
        batch.clear();
        outcome.map_err(|(position, failure)| match failure {
            Failure::Expired => self.timed_out(position),
            Failure::Dram(cause) => self.fault(FindingKind::DramOutOfRange, position, cause),
        })
    }

    #[inline]
    fn issue(&mut self, position: usize) -> Result<(), DeviceError> {
        let instruction = &self.stream.instructions[position];
        let Plain { config, core } = &self.control.plain;
        if let Some(cause) = instruction.sram_overrun(config, &[]) {
            return Err(self.fault(FindingKind::SramOutOfRange, position, cause));
        }
        let loops = instruction.loops().filter(|loops| loops.steps() != 0);
        if loops.is_none() && *core != Core::Reference {
            self.meet(Differences::of(instruction, config, &[]), position)?;
        }
        match (&instruction.operation, loops) {
            (Operation::Load(load), _) => self.load(load, position)?,
            (Operation::Store(store), _) => self.store(store, position)?,
            (_, Some(loops)) => self.nest(instruction, loops, position)?,
            (_, None) => {}
        }
        if self.control.batch.is_full() { self.compute() } else { Ok(()) }
    }

    #[inline]
    fn meet(&mut self, differences: Differences, position: usize) -> Result<(), DeviceError> {
        if differences.is_empty() {
            return Ok(());
        }
        let core = self.control.plain.core;
        if let Some(stop) = differences.stopping(core) {
            return Err(stop
                .finding(core, [position])
                .listed_from(self.stream.instructions)
                .into());
        }
        if self.control.computes {
            differences.iter().for_each(|met| self.control.findings.meet(met, position));
        }
        Ok(())
    }

    #[inline]
    fn load(&mut self, asked: &Transfer, position: usize) -> Result<(), DeviceError> {
        let Plain { config, core } = self.control.plain;
        let load = plain::load_as_run_by(core, asked);
        let entries = plain::entries_of(&load);
        if *asked != load {
            self.check_altered_load(asked, &load, position)?;
        }
        if entries.is_empty() {
            return Ok(());
        }
        let rows = load.dram_rows(&config);
        // Micro-ops are read at once, and threads read all their data before any of them stores.
        let reads_early = load.memory == MemoryType::Uop || self.control.threads != 1;
        if reads_early && rows.is_some_and(|rows| self.control.batch.may_store_to(&rows)) {
            self.compute()?;
        }
        let dram = rows.map_or(Ok(&[][..]), |rows| self.memory.readable(&rows));
        let dram =
            dram.map_err(|cause| self.fault(FindingKind::DramOutOfRange, position, cause))?;
        if load.memory == MemoryType::Uop {
            self.control.micro_ops.load(&load, dram);
            return self.deadline.spend(entries.len() as u64).map_err(|_| self.timed_out(position));
        }
        if self.control.computes {
            self.control.batch.push_load(position, load);
        }
        if self.follows_out() && matches!(load.memory, MemoryType::Acc | MemoryType::Acc8) {
            self.control.findings.write_acc(entries, Some(Difference::StoreAfterAccLoad));
        }
        Ok(())
    }

    /// A core that runs another LOAD than it was given must stay in bounds with both.
    fn check_altered_load(
        &self,
        asked: &Transfer,
        run: &Transfer,
        position: usize,
    ) -> Result<(), DeviceError> {
        let config = &self.control.plain.config;
        let (scratchpad, end) = (run.memory.scratchpad(), plain::entries_of(run).end);
        let depth = config.depth(scratchpad) as usize;
        if end > depth && !plain::entries_of(run).is_empty() {
            let (core, last) = (self.control.plain.core, end - 1);
            let cause = format!(
                "on the {core} core the transfer reaches {scratchpad} entry {last}, but the last is {}",
                depth - 1
            );
            return Err(self.fault(FindingKind::SramOutOfRange, position, cause));
        }
        let outside = asked.dram_rows(config).and_then(|rows| self.memory.readable(&rows).err());
        outside
            .map_or(Ok(()), |cause| Err(self.fault(FindingKind::DramOutOfRange, position, cause)))
    }

    #[inline]
    fn store(&mut self, store: &Transfer, position: usize) -> Result<(), DeviceError> {
        let Some(rows) = store.dram_rows(&self.control.plain.config) else { return Ok(()) };
        if let Err(cause) = self.memory.writable(&rows) {
            return Err(self.fault(FindingKind::DramOutOfRange, position, cause));
        }
        if self.control.computes {
            self.control.batch.push_store(position, *store, &rows);
        }
        if self.follows_out() {
            self.control.findings.store(plain::entries_of(store), position);
        }
        Ok(())
    }

    #[inline]
    fn nest(
        &mut self,
        instruction: &Instruction,
        loops: &Loops,
        position: usize,
    ) -> Result<(), DeviceError> {
        if self.control.nests.is_full() {
            self.compute()?;
            self.control.nests.clear();
        }
        let Control { codec, plain, micro_ops, nests, .. } = &mut *self.control;
        let encoded = micro_ops.fetch(loops.micro_ops());
        let met = nests.meet((codec, plain), instruction, &self.stream.encoded[position], &encoded);
        let index =
            met.map_err(|cause| self.fault(FindingKind::SramOutOfRange, position, cause))?;
        self.deadline
            .spend(loops.micro_ops().len() as u64)
            .map_err(|_| self.timed_out(position))?;
        self.meet(self.control.nests.get(index).differences, position)?;
        if self.control.computes {
            self.control.batch.push_nest(position, index, &self.control.nests);
        }
        if self.follows_out() {
            let Control { nests, findings, .. } = &mut *self.control;
            let is_reset = matches!(instruction.operation, Operation::Gemm(gemm) if gemm.reset);
            for run in nests.written(nests.get(index)) {
                findings.write_acc(run.clone(), is_reset.then_some(Difference::StoreAfterReset));
            }
        }
        Ok(())
    }
}
