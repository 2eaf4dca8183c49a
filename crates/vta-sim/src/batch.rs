//! Instructions that have passed their checks, and wait to have their data computed.

use std::ops::Range;

use vta_hw_config::Scratchpad;
use vta_isa::{DramRows, Transfer};

use crate::kernels::LaneStep;
use crate::lines::LaneWork;
use crate::nest::Nests;
use crate::plain;

/// A batch is computed once it has this many tasks, which keeps them in the cache,
const MAX_TASKS: usize = 384;
/// or this many if it is to be cut into parts,
const MAX_TASKS_FOR_PARTS: usize = 8192;
/// or stores this many bytes, which threads have to hold until its end.
const MAX_STORED_BYTES: u64 = 8 << 20;
/// Stored bytes are remembered as this many spans at most.
const MAX_STORED_SPANS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    /// A LOAD of tensor data, as the core runs it.
    Load(Transfer),
    Store(Transfer),
    /// One of the [`Nests`]. It may leave OUT alone unless it `feeds_out`.
    Nest {
        index: usize,
        feeds_out: bool,
        lane_work: Option<LaneWork>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    /// The instruction's position in its stream.
    pub(crate) position: usize,
    pub(crate) work: Work,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) tasks: Vec<Task>,
    /// The entries below which the tasks stay, indexed by [`Scratchpad`].
    pub(crate) extents: [usize; 5],
    /// GEMM and ALU steps.
    pub(crate) steps: u64,
    /// Spans that cover all DRAM bytes that the tasks store.
    stored: Vec<Range<u64>>,
    stored_bytes: u64,
    max_tasks: usize,
    /// Whether GEMMs are joined. The plain version, which that is tested against, runs each alone.
    pub(crate) joins: bool,
    /// Whether there are kernels for lane work.
    pub(crate) chains: bool,
}

impl Batch {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.tasks.len() >= self.max_tasks || self.stored_bytes >= MAX_STORED_BYTES
    }

    /// Makes room for the tasks of a stream of this length.
    pub(crate) fn expect(&mut self, instructions: usize, parts: usize) {
        self.max_tasks = if parts > 1 { MAX_TASKS_FOR_PARTS } else { MAX_TASKS };
        self.tasks.reserve(instructions.min(self.max_tasks));
    }

    pub(crate) fn clear(&mut self) {
        self.tasks.clear();
        self.stored.clear();
        (self.steps, self.stored_bytes) = (0, 0);
    }

    #[inline]
    fn reach(&mut self, scratchpad: Scratchpad, end: usize) {
        let extent = &mut self.extents[scratchpad as usize];
        *extent = end.max(*extent);
    }

    /// A load goes ahead of a GEMM of short dot products that does not read its entries, so that
    /// the GEMM which it is for can join that one.
    #[inline]
    pub(crate) fn push_load(&mut self, position: usize, load: Transfer, nests: &Nests) {
        let (scratchpad, entries) = (load.memory.scratchpad(), plain::entries_of(&load));
        self.reach(scratchpad, entries.end);
        self.tasks.push(Task { position, work: Work::Load(load) });
        if let [.., before, last] = &mut self.tasks[..]
            && let Work::Nest { index, .. } = before.work
            && self.joins
            && nests.get(index).has_short_dot_products()
            && !nests.get(index).may_touch(scratchpad, &entries)
        {
            std::mem::swap(before, last);
        }
    }

    #[inline]
    pub(crate) fn push_store(&mut self, position: usize, store: Transfer, rows: &DramRows) {
        self.reach(Scratchpad::Acc, plain::entries_of(&store).end);
        self.tasks.push(Task { position, work: Work::Store(store) });
        self.stored_bytes += rows.rows * rows.row_bytes;
        let new = rows.addresses();
        let gap = |old: &Range<u64>| old.start.max(new.start).saturating_sub(old.end.min(new.end));
        let has_room = self.stored.len() < MAX_STORED_SPANS;
        match self.stored.iter_mut().min_by_key(|old| gap(old)) {
            Some(old) if gap(old) == 0 || !has_room => {
                *old = old.start.min(new.start)..old.end.max(new.end);
            }
            _ => self.stored.push(new),
        }
    }

    /// A GEMM becomes part of the task before it where it can.
    #[inline]
    pub(crate) fn push_nest(&mut self, position: usize, index: usize, nests: &mut Nests) {
        let nest = nests.get(index);
        for (scratchpad, span) in nest.touched() {
            self.reach(scratchpad, span.end);
        }
        self.steps = self.steps.saturating_add(nest.steps);
        if let Some(Task { work: Work::Nest { index: last, lane_work, .. }, .. }) =
            self.tasks.last_mut()
            && self.joins
            && let Some(both) = nests.join(*last, index)
        {
            *last = both;
            *lane_work = None;
        } else {
            let lane_work = if self.chains { nests.lane_work(index) } else { None };
            let work = Work::Nest { index, feeds_out: false, lane_work };
            self.tasks.push(Task { position, work });
        }
    }

    /// The nest of each task that may have a GEMM.
    pub(crate) fn possible_gemms(&self) -> impl Iterator<Item = usize> {
        self.tasks.iter().filter_map(|task| match task.work {
            Work::Nest { lane_work: Some(work), .. } if work.step != LaneStep::AddProduct => None,
            Work::Nest { index, .. } => Some(index),
            _ => None,
        })
    }

    /// Whether one of the tasks may store to `rows`.
    #[inline]
    pub(crate) fn may_store_to(&self, rows: &DramRows) -> bool {
        let read = rows.addresses();
        self.stored.iter().any(|stored| stored.start < read.end && read.start < stored.end)
    }

    /// Marks the nests whose results a STORE, or whatever follows the batch, can find in OUT. On a
    /// hardware core every step writes OUT, but most of that is overwritten unread.
    pub(crate) fn mark_feeders_of_out(&mut self, nests: &Nests, reset_skips_out: bool) {
        let mut is_needed = vec![true; self.extents[Scratchpad::Acc as usize]];
        for task in self.tasks.iter_mut().rev() {
            match &mut task.work {
                Work::Load(_) => {}
                Work::Store(store) => is_needed[plain::entries_of(store)].fill(true),
                // On the Chisel core a reset leaves OUT as it was.
                Work::Nest { index, .. } if reset_skips_out && nests.get(*index).is_reset() => {}
                Work::Nest { index, feeds_out, .. } => {
                    for run in nests.written(nests.get(*index)) {
                        let run = &mut is_needed[run.clone()];
                        *feeds_out |= run.iter().fold(false, |any, &needed| any | needed);
                        run.fill(false);
                    }
                }
            }
        }
    }
}
