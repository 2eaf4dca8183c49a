//! Spreads one launch over several threads.
//!
//! A batch is cut into lanes that share no scratchpad data, each of which runs on scratchpads of
//! its own. The threads therefore meet only at its start and end.

mod crew;
mod lanes;
mod writers;

use std::sync::{Mutex, PoisonError};

use vta_isa::Transfer;

pub(crate) use self::crew::{Crew, Size};
use self::lanes::Lanes;
use crate::Memory;
use crate::batch::{Batch, Work};
use crate::datapath::{Datapath, Dram, Failure};
use crate::deadline::Deadline;
use crate::nest::Nests;
use crate::scratchpads::Scratchpads;

/// Memory up to this size is kept for the next lane that needs some.
const MAX_SPARE_BYTES: usize = 4 << 20;

/// The memory of finished lanes. A lane reads only what it wrote, so the contents do not matter,
/// and fresh pages would cost as much as a small lane's work.
struct Spare<T>(Mutex<Vec<T>>);

static SPARE_PADS: Spare<Scratchpads> = Spare(Mutex::new(Vec::new()));
static SPARE_LOGS: Spare<Vec<u8>> = Spare(Mutex::new(Vec::new()));

impl<T> Spare<T> {
    fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    fn keep(&self, bytes: usize, memory: T) {
        if bytes <= MAX_SPARE_BYTES {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(memory);
        }
    }
}

/// A lane's DRAM: what each task loads, and a log of what the lane stores.
struct Logged<'a> {
    sources: &'a [&'a [u8]],
    element_bytes: usize,
    /// What is left of the log.
    log: &'a mut [u8],
}

impl Dram for Logged<'_> {
    fn source(&self, task: usize, _: &Transfer) -> Result<&[u8], String> {
        Ok(self.sources[task])
    }

    fn target(&mut self, store: &Transfer) -> Result<(Transfer, &mut [u8]), String> {
        let bytes = store.y_size as usize * store.x_size as usize * self.element_bytes;
        let (target, rest) = std::mem::take(&mut self.log).split_at_mut(bytes);
        self.log = rest;
        Ok((Transfer { x_stride: store.x_size, ..*store }, target))
    }
}

/// As [`Datapath::run_all`]. No task may load what an earlier one of the batch stores.
pub(crate) fn run(
    crew: &Crew,
    datapath: &mut Datapath,
    (batch, nests): (&Batch, &Nests),
    memory: &mut dyn Memory,
    deadline: &mut Deadline,
) -> Result<(), (usize, Failure)> {
    let worth_cutting = crew.lanes() > 1 && Crew::is_worth_lanes(batch.steps, datapath);
    let lanes = worth_cutting.then(|| Lanes::of(batch, nests, datapath, crew.lanes()));
    let Some(lanes) = lanes.flatten() else {
        return datapath.run_all(batch, nests, memory, deadline);
    };
    let (plain, kernels) = (datapath.plain, datapath.kernels);
    let config = &plain.config;
    let element_bytes = config.element_bytes(vta_hw_config::Scratchpad::Out);
    let mut sources = vec![&[][..]; batch.tasks.len()];
    for (task, source) in batch.tasks.iter().zip(&mut sources) {
        if let Work::Load(load) = &task.work
            && let Some(rows) = load.dram_rows(config)
        {
            *source =
                memory.readable(&rows).map_err(|cause| (task.position, Failure::Dram(cause)))?;
        }
    }

    let run_lane = |lane: usize, datapath: &mut Datapath| {
        let mut log = SPARE_LOGS.take().unwrap_or_default();
        log.resize(log.len().max(lanes.stored_elements(lane) * element_bytes), 0);
        let mut dram = Logged { sources: &sources, element_bytes, log: &mut log };
        let is_mine = |task| lanes.runs(lane, task);
        datapath.run(batch, nests, is_mine, &mut dram, &mut deadline.clone()).map(|()| log)
    };
    let run_apart = |lane| {
        let mut apart = Datapath::new(plain, kernels);
        if let Some(spare) = SPARE_PADS.take() {
            apart.pads.take_memory_of(spare);
        }
        run_lane(lane, &mut apart).map(|log| (log, apart.pads))
    };
    let (own_log, others) = crew.share(1..lanes.count(), run_apart, || run_lane(0, datapath));

    let mut logs = vec![own_log?];
    for (lane, other) in (1..).zip(others) {
        let (log, pads) = other?;
        for (scratchpad, entries) in lanes.left_by(lane) {
            let left = pads.get(scratchpad).entries(entries.clone());
            datapath.pads.get_mut(scratchpad).entries_mut(entries).copy_from_slice(left);
        }
        logs.push(log);
        SPARE_PADS.keep(pads.bytes(), pads);
    }
    // In the batch's order, since stores may overlap.
    let mut unwritten: Vec<&[u8]> = logs.iter().map(Vec::as_slice).collect();
    for (nth, task) in batch.tasks.iter().enumerate() {
        let Work::Store(store) = &task.work else { continue };
        let Some(rows) = store.dram_rows(config) else { continue };
        let dram = memory.writable(&rows).map_err(|cause| (task.position, Failure::Dram(cause)))?;
        let log = &mut unwritten[lanes.lane_of(nth)];
        let [row_bytes, stride] =
            [store.x_size, store.x_stride].map(|x| element_bytes.saturating_mul(x as usize));
        for row in 0..store.y_size as usize {
            let (bytes, rest) = log.split_at(row_bytes);
            dram[row * stride..][..row_bytes].copy_from_slice(bytes);
            *log = rest;
        }
    }
    // Lane 0 is the first to take one, and so gets its own again.
    logs.into_iter().rev().for_each(|log| SPARE_LOGS.keep(log.len(), log));
    Ok(())
}
