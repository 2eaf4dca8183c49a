//! Computes tensor data: by a vector kernel where one follows the core, else by the plain version.

use vta_hw_config::{Config, Scratchpad};
use vta_isa::{MemoryType, Operation, Transfer, runs};

use crate::Memory;
use crate::batch::{Batch, Task, Work};
use crate::chain::Chain;
use crate::kernels::{
    Elementwise, Kernels, LaneKernels, LaneStep, Lookahead, Round, Scratch, Sweep,
};
use crate::lines::Span;
use crate::method::{Method, portable_amounts};
use crate::nest::{Nest, Nests};
use crate::plain::{self, Plain};
use crate::scratchpads::{Packing, Scratchpads};
use crate::watchdog::{Expired, Watchdog};

/// Why a task that had passed its checks was not done.
#[derive(Debug)]
pub(crate) enum Failure {
    Expired,
    Dram(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Failure {
        Failure::Dram(cause)
    }
}

impl From<Expired> for Failure {
    fn from(_: Expired) -> Failure {
        Failure::Expired
    }
}

/// Where a batch's transfers find their bytes, from the first element on.
pub(crate) trait Dram {
    /// What the load that is task number `task` reads.
    fn source(&self, task: usize, load: &Transfer) -> Result<&[u8], String>;
    /// What a store writes, and the store that does so.
    fn target(&mut self, store: &Transfer) -> Result<(Transfer, &mut [u8]), String>;
}

struct Lent<'a>(&'a mut dyn Memory, Config);

impl Dram for Lent<'_> {
    #[inline]
    fn source(&self, _: usize, load: &Transfer) -> Result<&[u8], String> {
        load.dram_rows(&self.1).map_or(Ok(&[]), |rows| self.0.readable(&rows))
    }

    #[inline]
    fn target(&mut self, store: &Transfer) -> Result<(Transfer, &mut [u8]), String> {
        let dram = store.dram_rows(&self.1).map_or(Ok(&mut [][..]), |rows| self.0.writable(&rows));
        Ok((*store, dram?))
    }
}

/// Whether to fetch a LOAD's bytes ahead. Inputs have mostly just been stored, and are in the cache.
fn is_worth_fetching(load: &Transfer) -> bool {
    const LEAST_ELEMENTS: u64 = 4;
    load.memory != MemoryType::Inp && load.elements() >= LEAST_ELEMENTS
}

/// The scratchpads of tensor data, and the kernels that they are laid out for.
#[derive(Debug)]
pub(crate) struct Datapath {
    pub(crate) plain: Plain,
    pub(crate) kernels: Option<Kernels>,
    pub(crate) scratchpads: Scratchpads,
    /// The positions of the shifts that found amounts on which the cores disagree.
    pub(crate) unportable_shifts: Vec<usize>,
    scratch: Scratch,
    /// This and the next are empty between batches.
    chain: Chain,
    lookahead: Lookahead,
}

impl Datapath {
    pub(crate) fn new(plain: Plain, kernels: Option<Kernels>) -> Datapath {
        let packing = kernels.as_ref().map_or(Packing::PLAIN, Kernels::packing);
        let has_lanewise = kernels.is_some_and(|kernels| kernels.lanewise.is_some());
        Datapath {
            plain,
            kernels,
            scratchpads: Scratchpads::new(&plain.config, packing, if has_lanewise { 4 } else { 1 }),
            unportable_shifts: Vec::new(),
            scratch: Scratch::default(),
            chain: Chain::default(),
            lookahead: Lookahead::default(),
        }
    }

    pub(crate) fn lane_kernels(&self) -> Option<&'static LaneKernels> {
        self.kernels.as_ref()?.lanewise
    }

    /// Makes all entries exist that a batch touches.
    fn prepare_for(&mut self, batch: &Batch) {
        for scratchpad in [Scratchpad::Inp, Scratchpad::Wgt, Scratchpad::Acc] {
            self.scratchpads.get_mut(scratchpad).reach(batch.extents[scratchpad as usize]);
        }
        self.scratchpads
            .get_mut(self.plain.stored())
            .reach(batch.extents[Scratchpad::Acc as usize]);
    }

    /// Does all of a batch's tasks in order, or gives the position of the one that failed.
    pub(crate) fn run_all(
        &mut self,
        batch: &Batch,
        nests: &Nests,
        memory: &mut dyn Memory,
        watchdog: &mut Watchdog,
    ) -> Result<(), (usize, Failure)> {
        self.run(batch, nests, |_| true, &mut Lent(memory, self.plain.config), watchdog)
    }

    /// As [`run_all`](Self::run_all), for the tasks whose numbers are `chosen`.
    pub(crate) fn run(
        &mut self,
        batch: &Batch,
        nests: &Nests,
        chosen: impl Fn(usize) -> bool + Copy,
        dram: &mut impl Dram,
        watchdog: &mut Watchdog,
    ) -> Result<(), (usize, Failure)> {
        self.prepare_for(batch);
        let tasks = || batch.tasks.iter().enumerate().filter(move |&(nth, _)| chosen(nth));
        let mut upcoming = tasks().filter_map(|(nth, task)| match &task.work {
            Work::Load(load) if is_worth_fetching(load) => Some((nth, load)),
            _ => None,
        });
        let outcome = tasks().try_for_each(|(nth, task)| {
            self.lookahead.skip_to(nth + 1);
            while !self.lookahead.has_enough()
                && let Some((later, load)) = upcoming.find(|&(later, _)| later > nth)
                && let Ok(source) = dram.source(later, load)
            {
                let element = load.memory.dram_element_bytes(&self.plain.config);
                let stride = element.saturating_mul(load.x_stride as usize);
                self.lookahead.add(later, source, load.y_size as usize, stride);
            }
            let is_chained = self.joins_chain(task, nests);
            let mut attempt = || match &task.work {
                Work::Nest { lane_work: Some(work), .. } if is_chained => {
                    let values = work.written.range().len() * self.scratchpads.acc.entry_values;
                    Ok(watchdog.spend(values as u64)?)
                }
                Work::Load(load) => Ok(self.load(load, dram.source(nth, load)?, watchdog)?),
                Work::Store(store) => {
                    let (store, dram) = dram.target(store)?;
                    Ok(self.store(&store, dram, watchdog)?)
                }
                &Work::Nest { index, feeds_out, .. } => {
                    if !self.has_portable_amounts(nests.get(index)) {
                        self.unportable_shifts.push(task.position);
                        return Ok(self.plain_nest(nests, index, watchdog)?);
                    }
                    Ok(self.nest(nests, index, feeds_out, watchdog)?)
                }
            };
            attempt().map_err(|failure| (task.position, failure))
        });
        self.compute_chain(nests);
        self.lookahead.skip_to(usize::MAX);
        outcome
    }

    /// Appends a task to the chain if it can. Otherwise computes the chain, if the task must wait for it.
    #[inline]
    fn joins_chain(&mut self, task: &Task, nests: &Nests) -> bool {
        let Some(kernels) = self.lane_kernels() else { return false };
        match &task.work {
            Work::Load(load) => {
                let entries = Span::of(&plain::entries_of(load));
                if !self.chain.meets(load.memory.scratchpad(), entries) {
                    return false;
                }
            }
            &Work::Nest { feeds_out, lane_work: Some(ref work), .. } => {
                let keeps_sums =
                    work.step == LaneStep::Zero && feeds_out && self.plain.reset_stores_sums();
                if !keeps_sums {
                    if !self.chain.can_take(work) {
                        self.compute_chain(nests);
                    }
                    if self.chain.push(work, feeds_out, nests.lines(), kernels, &self.scratchpads) {
                        return true;
                    }
                }
            }
            Work::Store(_) | Work::Nest { lane_work: None, .. } => {}
        }
        self.compute_chain(nests);
        false
    }

    #[inline]
    fn compute_chain(&mut self, nests: &Nests) {
        if let Some(kernels) = self.lane_kernels().filter(|_| !self.chain.is_empty()) {
            self.chain.compute(nests.lines(), kernels, &mut self.scratchpads, &mut self.lookahead);
        }
    }

    /// `dram` begins at the first element.
    #[inline(always)]
    pub(crate) fn load(
        &mut self,
        load: &Transfer,
        dram: &[u8],
        watchdog: &mut Watchdog,
    ) -> Result<(), Expired> {
        watchdog.spend(self.reach_for_load(load))?;
        self.load_reached(load, dram);
        Ok(())
    }

    /// Makes the entries exist that a load fills, and gives the number of their values.
    #[inline(always)]
    pub(crate) fn reach_for_load(&mut self, load: &Transfer) -> u64 {
        let (sram, entries) =
            (self.scratchpads.get_mut(load.memory.scratchpad()), plain::entries_of(load));
        sram.reach(entries.end);
        (entries.len() * sram.entry_values) as u64
    }

    /// The rest of [`load`](Self::load).
    #[inline(always)]
    pub(crate) fn load_reached(&mut self, load: &Transfer, dram: &[u8]) {
        let sram = self.scratchpads.get_mut(load.memory.scratchpad());
        match &self.kernels {
            Some(kernels) if kernels.can_load(load) => kernels.load(sram, load, dram),
            _ => self.plain.load(&mut self.scratchpads, load, dram),
        }
    }

    /// `dram` begins at the first element.
    #[inline]
    pub(crate) fn store(
        &mut self,
        store: &Transfer,
        dram: &mut [u8],
        watchdog: &mut Watchdog,
    ) -> Result<(), Expired> {
        watchdog.spend(store.elements() * self.scratchpads.acc.entry_values as u64)?;
        let sram = self.scratchpads.get_mut(self.plain.stored());
        sram.reach(plain::entries_of(store).end);
        match &self.kernels {
            Some(kernels) => kernels.store(sram, store, dram),
            None => self.plain.store(&self.scratchpads, store, dram),
        }
        Ok(())
    }

    /// Runs a nest of the reference core that is in no batch.
    #[inline(always)]
    pub(crate) fn run_nest(
        &mut self,
        nests: &Nests,
        index: usize,
        watchdog: &mut Watchdog,
    ) -> Result<(), Expired> {
        self.reach_for_nest(nests.get(index));
        self.nest(nests, index, false, watchdog)
    }

    /// Makes the entries exist that a nest touches.
    #[inline(always)]
    pub(crate) fn reach_for_nest(&mut self, nest: &Nest) {
        for (scratchpad, span) in nest.touched() {
            self.scratchpads.get_mut(scratchpad).reach(span.end);
        }
    }

    /// Runs a nest whose entries exist.
    #[inline(always)]
    pub(crate) fn nest(
        &mut self,
        nests: &Nests,
        index: usize,
        feeds_out: bool,
        watchdog: &mut Watchdog,
    ) -> Result<(), Expired> {
        let Datapath { plain, kernels, scratchpads, scratch, lookahead, .. } = self;
        let nest = nests.get(index);
        let has_vectors = scratchpads.acc.entry_values >= Elementwise::LEAST_VALUES;
        let writes_each_once = || runs::count(nests.written(nest)) == nest.steps;
        if let Some(kernels) = kernels {
            let mut steps = Steps { plain, kernels, scratchpads, scratch, nests, nest, watchdog };
            match &nest.method {
                Method::Gemm(_) => {
                    return steps.gemm(lookahead).map(|()| steps.copy_out(feeds_out));
                }
                _ if !has_vectors => {}
                Method::Alu(work) => return steps.alu(work).map(|()| steps.copy_out(feeds_out)),
                Method::Reset(work) if !feeds_out || !plain.reset_stores_sums() => {
                    return steps.alu(work).map(|()| steps.copy_out(feeds_out));
                }
                // The HLS core leaves in OUT the sums that it would have made without the reset.
                Method::Reset(work) if writes_each_once() => {
                    steps.gemm(lookahead)?;
                    steps.copy_out(true);
                    return steps.alu(work);
                }
                Method::Reset(_) | Method::Plain => {}
            }
        }
        self.plain_nest(nests, index, watchdog)
    }

    /// Whether a shift by a tensor finds amounts with which this core does as the reference does.
    fn has_portable_amounts(&self, nest: &Nest) -> bool {
        let limit = portable_amounts(self.plain.config.value_bits(Scratchpad::Acc));
        let all = nest.amounts.iter().map(|run| self.scratchpads.acc.entries(run.clone()));
        // The limit is a power of two, so the amounts' bits can be looked at together.
        all.fold(0, |bits, amounts| amounts.iter().fold(bits, |bits, amount| bits | amount))
            .cast_unsigned()
            < limit
    }

    fn plain_nest(
        &mut self,
        nests: &Nests,
        index: usize,
        watchdog: &mut Watchdog,
    ) -> Result<(), Expired> {
        let (Datapath { plain, scratchpads, .. }, nest) = (self, nests.get(index));
        let micro_ops = nests.micro_ops(nest);
        match &nest.operation {
            Operation::Gemm(gemm) => plain.gemm(scratchpads, gemm, micro_ops, watchdog),
            Operation::Alu(alu) => plain.alu(scratchpads, alu, micro_ops, watchdog),
            _ => Ok(()),
        }
    }
}

/// One nest on its way through the vector kernels.
struct Steps<'a, 'b> {
    plain: &'a Plain,
    kernels: &'a Kernels,
    scratchpads: &'a mut Scratchpads,
    scratch: &'a mut Scratch,
    nests: &'a Nests,
    nest: &'a Nest,
    watchdog: &'a mut Watchdog<'b>,
}

impl Steps<'_, '_> {
    #[inline(always)]
    fn gemm(&mut self, lookahead: &mut Lookahead) -> Result<(), Expired> {
        let Steps { plain, kernels, nests, nest, .. } = *self;
        let products = self.scratchpads.acc.entry_values as u64 * plain.config.block_in() as u64;
        if let Some(plan) = &nest.plan {
            for at in plan.rounds() {
                self.watchdog.spend(plan.steps_in_round() as u64 * products)?;
                let (scratchpads, scratch) = (&mut *self.scratchpads, &mut *self.scratch);
                kernels.planned_gemm(Round { scratchpads, plan, at, lookahead, scratch });
            }
        } else {
            for (gemm, micro_ops) in nests.gemms(nest) {
                Sweep::try_each(&gemm.loops, |sweep| {
                    self.watchdog.spend((sweep.rounds() * micro_ops.len()) as u64 * products)?;
                    kernels.gemm(self.scratchpads, gemm, sweep, micro_ops);
                    Ok(())
                })?;
            }
        }
        // Wrapping once at the end is the same as wrapping at every step.
        let bits = plain.config.value_bits(Scratchpad::Acc);
        if bits < 32 {
            for run in self.nests.written(nest) {
                let sums = self.scratchpads.acc.entries_mut(run.clone());
                sums.iter_mut().for_each(|sum| *sum = plain::wrap(*sum, bits));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn alu(&mut self, work: &Elementwise) -> Result<(), Expired> {
        let micro_ops = &self.nests.micro_ops(self.nest)[..work.loops.micro_ops().len()];
        let values = (micro_ops.len() * self.scratchpads.acc.entry_values) as u64;
        Sweep::try_each(&work.loops, |sweep| {
            self.watchdog.spend(sweep.rounds() as u64 * values)?;
            self.kernels.alu(&mut self.scratchpads.acc, work, sweep, micro_ops);
            Ok(())
        })
    }

    #[inline(always)]
    fn copy_out(&mut self, feeds_out: bool) {
        if feeds_out {
            for run in self.nests.written(self.nest) {
                self.kernels.copy_out(self.scratchpads, run.clone());
            }
        }
    }
}
