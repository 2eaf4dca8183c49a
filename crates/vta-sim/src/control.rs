//! All that needs no tensor data: micro-ops, faults and counters. The rest goes to the datapath, at
//! once or in batches, so timing mode stops exactly where the others do.

use vta_device_api::{Completion, DeviceError};
use vta_hw_config::{Core, Scratchpad};
use vta_isa::cores::{Difference, Differences};
use vta_isa::{
    Alu, Codec, Counters, Finding, FindingKind, Gemm, Instruction, Loops, MemoryType, Operation,
    Transfer,
};

use crate::batch::Batch;
use crate::datapath::{Datapath, Failure};
use crate::findings::Findings;
use crate::micro_ops::MicroOps;
use crate::nest::Nests;
use crate::plain::{self, Plain};
use crate::replay::{Carried, Replay};
use crate::stream::Stream;
use crate::threads::{self, Threads};
use crate::watchdog::Watchdog;
use crate::{Memory, Mode, Options};

/// A stream whose instructions have fewer steps than this, on average, loses more by a second pass
/// over batches than it gains by fetching weights ahead.
const STEPS_FOR_BATCHES: u64 = 128;

#[derive(Debug)]
pub(crate) struct Control {
    pub(crate) codec: Codec,
    pub(crate) micro_ops: MicroOps,
    plain: Plain,
    computes: bool,

    pub(crate) nests: Nests,
    batch: Batch,
    findings: Findings,
}

impl Control {
    pub(crate) fn new(plain: Plain, options: &Options) -> Control {
        Control {
            codec: Codec::new(&plain.config),
            micro_ops: MicroOps::new(&plain.core),
            plain,
            computes: options.mode != Mode::Timing,

            nests: Nests::default(),
            batch: Batch::default(),
            findings: Findings::new(plain.core),
        }
    }

    fn carried(&self) -> Carried {
        Carried {
            micro_ops: self.micro_ops.all().to_vec(),
            stale: self.findings.stale.clone(),
            nest_generation: self.nests.generation,
        }
    }

    fn carries(&self, carried: &Carried) -> bool {
        self.nests.generation == carried.nest_generation
            && self.micro_ops.all() == carried.micro_ops
            && self.findings.stale == carried.stale
    }

    /// Runs the instructions at the positions in `order`. Those before a fault take effect.
    ///
    /// A launch that repeats an earlier one has a `replay`, which it uses or tries to make.
    #[expect(clippy::too_many_arguments, reason = "they are the parts of an engine")]
    pub(crate) fn run(
        &mut self,
        stream: &Stream,
        order: &[usize],
        replay: Option<&mut Option<Replay>>,
        datapath: &mut Datapath,
        memory: &mut dyn Memory,
        threads: &Threads,
        watchdog: Watchdog,
    ) -> Result<Completion, DeviceError> {
        self.nests.expect(order.len());
        let needs_batches = threads.count() > 1 || !self.plain.core.is_reference();
        let is_fine_grained = stream.steps < STEPS_FOR_BATCHES * stream.instructions.len() as u64;
        let (control, counters, recording) = (self, Counters::default(), None);
        if control.computes && is_fine_grained && !needs_batches && replay.is_none() {
            return Pass::<true> {
                control,
                stream,
                datapath,
                memory,
                threads,
                watchdog,
                counters,
                recording,
            }
            .run(order);
        }
        let mut pass = Pass::<false> {
            control,
            stream,
            datapath,
            memory,
            threads,
            watchdog,
            counters,
            recording,
        };
        match replay {
            Some(replay) if pass.control.computes => pass.replay_or_record(order, replay),
            _ => pass.run(order),
        }
    }
}

/// One launch on its way through. With `AT_ONCE` it is the reference core's, and each instruction's
/// data is computed as soon as it has passed its checks.
struct Pass<'a, const AT_ONCE: bool> {
    control: &'a mut Control,
    stream: &'a Stream,
    datapath: &'a mut Datapath,
    memory: &'a mut dyn Memory,
    threads: &'a Threads,
    watchdog: Watchdog<'a>,
    counters: Counters,
    recording: Option<Replay>,
}

impl Pass<'_, false> {
    fn replay_or_record(
        &mut self,
        order: &[usize],
        replay: &mut Option<Replay>,
    ) -> Result<Completion, DeviceError> {
        let threads = self.threads.count();
        if let Some(known) = replay
            && known.threads == threads
            && self.control.carries(&known.before)
            && known.holds_in(self.memory)
        {
            self.control.micro_ops.replace_all(&known.after.micro_ops);
            self.control.findings.stale.clone_from(&known.after.stale);
            self.counters = known.counters;
            let computed = known.batches.iter().try_for_each(|batch| self.compute_batch(batch));
            let completion = self.completion();
            return computed.map(|()| completion);
        }
        let before = self.control.carried();
        *replay = None;
        self.recording = Some(Replay::default());
        let completion = self.run(order)?;
        // A replay brings only the findings that depend on data.
        if let Some(mut recording) =
            self.recording.take().filter(|_| completion.findings.is_empty())
        {
            recording.before = before;
            recording.after = self.control.carried();
            recording.counters = self.counters;
            recording.threads = threads;
            *replay = recording.finish(&self.control.plain.config, self.memory);
        }
        Ok(completion)
    }
}

impl<const AT_ONCE: bool> Pass<'_, AT_ONCE> {
    #[inline(never)]
    fn run(&mut self, order: &[usize]) -> Result<Completion, DeviceError> {
        if self.gathers() {
            self.control.batch.expect(order.len(), self.threads.count());
            self.control.batch.joins = self.datapath.kernels.is_some();
            self.control.batch.chains = self.datapath.lane_kernels().is_some();
        }
        let issued = order.iter().try_for_each(|&position| self.issue(position));
        let computed = self.compute();
        let completion = self.completion();
        computed.and(issued).map(|()| completion)
    }

    fn completion(&mut self) -> Completion {
        let mut completion = Completion::default();
        completion.counters = Some(self.counters);
        completion.findings = self.control.findings.take(&self.stream.instructions);
        completion
    }

    #[inline(always)]
    fn is_reference(&self) -> bool {
        AT_ONCE || self.control.plain.core.is_reference()
    }

    /// Whether work on data goes into the batch.
    #[inline(always)]
    fn gathers(&self) -> bool {
        !AT_ONCE && self.control.computes
    }

    #[cold]
    fn fault(&self, kind: FindingKind, position: usize, cause: String) -> DeviceError {
        Finding::new(kind, [position], cause).listed_from(&self.stream.instructions).into()
    }

    #[cold]
    fn timed_out(&self, position: usize) -> DeviceError {
        self.watchdog.error_at(position, &self.stream.instructions)
    }

    /// Whether OUT is apart from ACC, and followed.
    fn follows_out(&self) -> bool {
        self.gathers() && self.control.plain.core.stores_out()
    }

    /// Hands the batch to the datapath.
    fn compute(&mut self) -> Result<(), DeviceError> {
        if self.control.batch.tasks.is_empty() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.control.batch);
        if self.follows_out() {
            batch.mark_feeders_of_out(&self.control.nests, self.control.plain.reset_skips_out());
        }
        let outcome = self.compute_batch(&batch);
        self.recording.iter_mut().for_each(|recording| recording.batches.push(batch.clone()));
        batch.clear();
        self.control.batch = batch;
        outcome
    }

    fn compute_batch(&mut self, batch: &Batch) -> Result<(), DeviceError> {
        let nests = &mut self.control.nests;
        if let Some(kernels) = &self.datapath.kernels {
            nests.prepare(batch, kernels);
        }
        let outcome = threads::run(
            self.threads,
            self.datapath,
            (batch, nests),
            self.memory,
            &mut self.watchdog,
        );
        self.datapath.unportable_shifts.sort_unstable();
        for position in self.datapath.unportable_shifts.drain(..) {
            self.control.findings.meet(Difference::ShiftByTensor, position);
        }
        outcome.map_err(|(position, failure)| match failure {
            Failure::Expired => self.timed_out(position),
            Failure::Dram(cause) => self.fault(FindingKind::DramOutOfRange, position, cause),
        })
    }

    #[inline(always)]
    fn issue(&mut self, position: usize) -> Result<(), DeviceError> {
        let stream = self.stream;
        let instruction = &stream.instructions[position];
        // Counting in each arm saves it a match of its own.
        match &instruction.operation {
            Operation::Load(load) => {
                self.counters.count(instruction, &self.control.plain.config);
                self.load(load, position)?;
            }
            Operation::Store(store) => {
                self.counters.count(instruction, &self.control.plain.config);
                self.store(store, position)?;
            }
            Operation::Gemm(Gemm { loops, .. }) | Operation::Alu(Alu { loops, .. }) => {
                self.counters.count(instruction, &self.control.plain.config);
                self.nest(instruction, loops, position)?;
            }
            Operation::Finish => {}
        }
        if self.gathers() && self.control.batch.is_full() { self.compute() } else { Ok(()) }
    }

    /// Faults if the instruction reaches past a scratchpad, judged without its micro-ops.
    #[cold]
    fn check_overrun(&self, position: usize) -> Result<(), DeviceError> {
        let cause =
            self.stream.instructions[position].sram_overrun(&self.control.plain.config, &[]);
        cause.map_or(Ok(()), |cause| Err(self.fault(FindingKind::SramOutOfRange, position, cause)))
    }

    /// Meets the differences of an instruction that runs no micro-ops.
    #[inline]
    fn meet_own(&mut self, position: usize) -> Result<(), DeviceError> {
        if self.is_reference() {
            return Ok(());
        }
        let Plain { config, core, .. } = &self.control.plain;
        self.meet(core.differences_met(&self.stream.instructions[position], config, &[]), position)
    }

    #[inline(always)]
    fn check_transfer(&mut self, transfer: &Transfer, position: usize) -> Result<(), DeviceError> {
        let depth = self.control.plain.config.depth(transfer.memory.scratchpad());
        if plain::entries_of(transfer).end > depth as usize {
            self.check_overrun(position)?;
        }
        self.meet_own(position)
    }

    #[inline(always)]
    fn meet(&mut self, differences: Differences, position: usize) -> Result<(), DeviceError> {
        if differences.is_empty() { Ok(()) } else { self.meet_some(differences, position) }
    }

    fn meet_some(&mut self, differences: Differences, position: usize) -> Result<(), DeviceError> {
        let core = &self.control.plain.core;
        if let Some(stop) = core.first_stop(differences) {
            return Err(core
                .simulated_finding(stop, [position])
                .listed_from(&self.stream.instructions)
                .into());
        }
        if self.control.computes {
            differences.iter().for_each(|met| self.control.findings.meet(met, position));
        }
        Ok(())
    }

    #[inline(always)]
    fn load(&mut self, asked: &Transfer, position: usize) -> Result<(), DeviceError> {
        self.check_transfer(asked, position)?;
        let is_hls_at =
            |difference| !AT_ONCE && self.control.plain.core.core_at(difference) == Core::Hls;
        let mut altered = plain::load_as_run_by(is_hls_at, asked);
        if !AT_ONCE && self.control.plain.ignores_acc_padding && asked.memory == MemoryType::Acc {
            altered = Some(Transfer { padding: Default::default(), ..*asked });
        }
        if let Some(altered) = &altered {
            // A replay would not check the LOAD that was asked for.
            self.recording.take_if(|_| altered != asked);
            self.check_altered_load(asked, altered, position)?;
        }
        let load = altered.as_ref().unwrap_or(asked);
        let entries = plain::entries_of(load);
        if entries.is_empty() {
            return Ok(());
        }
        let rows = load.dram_rows(&self.control.plain.config);
        // Micro-ops are read at once, and threads read all their data before any of them stores.
        let reads_early = load.memory == MemoryType::Uop || self.threads.count() > 1;
        if self.gathers()
            && reads_early
            && rows.is_some_and(|rows| self.control.batch.may_store_to(&rows))
        {
            self.compute()?;
        }
        let dram = rows.map_or(Ok(&[][..]), |rows| self.memory.readable(&rows));
        let dram =
            dram.map_err(|cause| self.fault(FindingKind::DramOutOfRange, position, cause))?;
        if load.memory == MemoryType::Uop {
            self.control.micro_ops.load(load, dram);
            if let Some((recording, rows)) = self.recording.as_mut().zip(rows) {
                recording.note_micro_ops(rows);
            }
            return self.watchdog.spend(entries.len() as u64).map_err(|_| self.timed_out(position));
        }
        if AT_ONCE {
            let done = self.datapath.load(load, dram, &mut self.watchdog);
            return done.map_err(|_| self.timed_out(position));
        }
        if self.gathers() {
            self.control.batch.push_load(position, *load, &self.control.nests);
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
            let (core, last) = (self.control.plain.core.core, end - 1);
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

    #[inline(always)]
    fn store(&mut self, store: &Transfer, position: usize) -> Result<(), DeviceError> {
        self.check_transfer(store, position)?;
        let Some(rows) = store.dram_rows(&self.control.plain.config) else { return Ok(()) };
        let dram = match self.memory.writable(&rows) {
            Ok(dram) => dram,
            Err(cause) => return Err(self.fault(FindingKind::DramOutOfRange, position, cause)),
        };
        if AT_ONCE {
            let done = self.datapath.store(store, dram, &mut self.watchdog);
            return done.map_err(|_| self.timed_out(position));
        }
        if self.gathers() {
            self.control.batch.push_store(position, *store, &rows);
        }
        if self.follows_out() {
            self.control.findings.store(plain::entries_of(store), position);
        }
        Ok(())
    }

    #[inline(always)]
    fn nest(
        &mut self,
        instruction: &Instruction,
        loops: &Loops,
        position: usize,
    ) -> Result<(), DeviceError> {
        if loops.steps() == 0 {
            return self.meet_own(position);
        }
        if loops.uop_end.0 > self.control.plain.config.depth(Scratchpad::Uop) {
            self.check_overrun(position)?;
        }
        if self.control.nests.is_full() {
            self.compute()?;
            self.control.nests.clear();
            self.recording = None;
        }
        let Control { codec, plain, micro_ops, nests, .. } = &mut *self.control;
        let bits = &self.stream.encoded[position];
        let met = nests.meet((codec, plain), (instruction, loops), bits, micro_ops);
        let index =
            met.map_err(|cause| self.fault(FindingKind::SramOutOfRange, position, cause))?;
        if AT_ONCE {
            if let Some(kernels) = &self.datapath.kernels {
                self.control.nests.plan(index, kernels);
            }
            let done = self.datapath.run_nest(&self.control.nests, index, &mut self.watchdog);
            return done.map_err(|_| self.timed_out(position));
        }
        self.watchdog
            .spend(loops.micro_ops().len() as u64)
            .map_err(|_| self.timed_out(position))?;
        self.meet(self.control.nests.get(index).differences, position)?;
        if self.gathers() {
            self.control.batch.push_nest(position, index, &mut self.control.nests);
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
