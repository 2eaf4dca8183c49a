//! Decides where a launch's kernels lie, in DRAM and in the micro-op scratchpad.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use vta_isa::{ElementIndex, MemoryType, MicroOp, SramIndex, Transfer};

use crate::{Kernel, RuntimeError};

#[derive(Clone, Copy, Debug)]
struct Place {
    /// Its position among the launch's micro-ops. Eviction leaves that alone: earlier loads need it.
    dram: u32,
    sram: Option<u32>,
}

/// Treats the scratchpad as a ring, in which a new kernel displaces the oldest.
///
/// Loads and uses of micro-ops all run on the compute unit, in order, so eviction needs no token.
#[derive(Clone, Debug)]
pub(crate) struct MicroOpCache {
    room: u32,
    next: u32,
    pub(crate) micro_ops: Vec<MicroOp>,
    places: BTreeMap<u64, Place>,
    /// The ids and first entries of the kernels on chip, oldest first.
    resident: VecDeque<(u64, u32)>,
}

impl MicroOpCache {
    pub(crate) fn new(room: u32) -> MicroOpCache {
        let (micro_ops, places, resident) = Default::default();
        MicroOpCache { room, next: 0, micro_ops, places, resident }
    }

    /// Leaves an empty cache behind.
    pub(crate) fn take_micro_ops(&mut self) -> Vec<MicroOp> {
        std::mem::replace(self, MicroOpCache::new(self.room)).micro_ops
    }

    /// The entries that hold `kernel` or will, and whether they do already.
    pub(crate) fn locate(&self, kernel: &Kernel) -> Result<(Range<u32>, bool), RuntimeError> {
        let micro_ops = kernel.micro_ops().len();
        let len = u32::try_from(micro_ops).ok().filter(|&len| len <= self.room);
        let len = len.ok_or(RuntimeError::KernelTooLarge { micro_ops, room: self.room })?;
        let held = self.places.get(&kernel.id()).and_then(|place| place.sram);
        let start = held.unwrap_or(if self.next + len > self.room { 0 } else { self.next });
        Ok((start..start + len, held.is_some()))
    }

    /// Puts `kernel` into the entries that [`locate`](Self::locate) gave, and gives its load.
    pub(crate) fn admit(&mut self, kernel: &Kernel, entries: Range<u32>) -> Transfer {
        if entries.start < self.next {
            self.evict(self.next..self.room);
        }
        self.evict(entries.clone());
        let place = self.places.entry(kernel.id()).or_insert_with(|| {
            // The builder stops long before 2^32 micro-ops.
            let dram = u32::try_from(self.micro_ops.len()).unwrap_or(u32::MAX);
            self.micro_ops.extend(kernel.micro_ops());
            Place { dram, sram: None }
        });
        place.sram = Some(entries.start);
        self.resident.push_back((kernel.id(), entries.start));
        self.next = entries.end;
        let len = entries.end - entries.start;
        Transfer {
            memory: MemoryType::Uop,
            sram_base: SramIndex(entries.start),
            dram_base: ElementIndex(place.dram),
            y_size: 1,
            x_size: len,
            x_stride: len,
            ..Transfer::default()
        }
    }

    /// Assumes nothing about the scratchpad any more.
    pub(crate) fn evict_all(&mut self) {
        self.evict(0..self.room);
        self.next = 0;
    }

    /// Drops the oldest kernels for as long as they start in `entries`.
    fn evict(&mut self, entries: Range<u32>) {
        while let Some(&(id, start)) = self.resident.front()
            && entries.contains(&start)
        {
            self.resident.pop_front();
            self.places.entry(id).and_modify(|place| place.sram = None);
        }
    }
}
