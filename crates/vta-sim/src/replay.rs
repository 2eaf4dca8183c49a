//! The batches of a launch, kept for when its stream runs again.
//!
//! A network launches one stream for every sample. All that `control` works out depends only on the
//! stream, its micro-ops, the buffers and the state that earlier launches have left, so it need not be
//! worked out again while those stay the same.

use vta_hw_config::Config;
use vta_isa::cores::Difference;
use vta_isa::{Counters, DramRows};

use crate::Memory;
use crate::batch::{Batch, Work};
use crate::micro_ops::Encoded;

/// All that `control` carries from one launch to the next.
#[derive(Debug, Default)]
pub(crate) struct Carried {
    pub(crate) micro_ops: Vec<Encoded>,
    pub(crate) stale: Vec<Option<Difference>>,
    /// How often the nests have been forgotten, and with them the meaning of a batch's indices.
    pub(crate) nest_generation: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Replay {
    /// What the launch began with, and what it left.
    pub(crate) before: Carried,
    pub(crate) after: Carried,
    pub(crate) batches: Vec<Batch>,
    pub(crate) counters: Counters,
    /// The threads that the batches were cut for.
    pub(crate) threads: usize,
    /// Each LOAD of micro-ops, and in the end the spans that cover them.
    micro_op_loads: Vec<DramRows>,
    /// The bytes of those spans.
    micro_ops: Vec<u8>,
    /// Spans that cover all that the batches load, and all that they store.
    loaded: Vec<DramRows>,
    stored: Vec<DramRows>,
}

/// Replaces transfers by single rows that cover them, one for those that overlap or touch. Those that
/// only touch may lie in two buffers, and then stay apart.
fn merge(all: &mut Vec<DramRows>, memory: &dyn Memory) {
    all.sort_unstable_by_key(|rows| rows.start);
    for rows in all.iter_mut() {
        rows.row_bytes = rows.span();
        rows.rows = 1;
    }
    all.dedup_by(|next, kept| {
        let mut both = *kept;
        both.row_bytes = kept.addresses().end.max(next.addresses().end) - kept.start.0;
        let joins = next.start.0 <= kept.addresses().end && memory.readable(&both).is_ok();
        if joins {
            *kept = both;
        }
        joins
    });
    all.shrink_to_fit();
}

impl Replay {
    pub(crate) fn note_micro_ops(&mut self, rows: DramRows) {
        self.micro_op_loads.push(rows);
    }

    /// Ends the recording. A launch that stores to its own micro-ops cannot be replayed.
    pub(crate) fn finish(mut self, config: &Config, memory: &dyn Memory) -> Option<Replay> {
        for task in self.batches.iter().flat_map(|batch| &batch.tasks) {
            match task.work {
                Work::Load(load) => self.loaded.extend(load.dram_rows(config)),
                Work::Store(store) => self.stored.extend(store.dram_rows(config)),
                Work::Nest { .. } => {}
            }
        }
        for rows in [&mut self.micro_op_loads, &mut self.loaded, &mut self.stored] {
            merge(rows, memory);
        }
        for rows in &self.micro_op_loads {
            let next = self.stored.partition_point(|stored| stored.addresses().end <= rows.start.0);
            if self.stored.get(next).is_some_and(|stored| stored.start.0 < rows.addresses().end) {
                return None;
            }
            self.micro_ops.extend_from_slice(memory.readable(rows).ok()?);
        }
        Some(self)
    }

    /// Whether the micro-ops are as they were, and no transfer would fault.
    pub(crate) fn holds_in(&self, memory: &mut dyn Memory) -> bool {
        let mut known = &self.micro_ops[..];
        let is_unchanged = |rows: &DramRows| {
            memory.readable(rows).is_ok_and(|bytes| known.split_off(..bytes.len()) == Some(bytes))
        };
        self.micro_op_loads.iter().all(is_unchanged)
            && self.loaded.iter().all(|rows| memory.readable(rows).is_ok())
            && self.stored.iter().all(|rows| memory.writable(rows).is_ok())
    }
}
