//! Which of a job's bytes are micro-ops.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use vta_isa::{Codec, MemoryType, Operation};

use crate::Job;

impl Job {
    /// The runs of bytes that UOP loads read, each once, with its buffer's position. Loads that
    /// are faults read nothing.
    pub(crate) fn micro_op_runs(&self) -> Vec<(usize, Range<usize>)> {
        let codec = Codec::new(self.config());
        let mut runs = BTreeMap::<usize, RangeSet<usize>>::new();
        for buffer in self.streams_once_each() {
            for bytes in buffer.bytes().as_chunks().0 {
                if let Ok(instruction) = codec.decode(bytes)
                    && let Operation::Load(load) = instruction.operation
                    && load.memory == MemoryType::Uop
                    && instruction.sram_overrun(self.config(), &[]).is_none()
                    && let Some(rows) = load.dram_rows(self.config())
                    && let Ok((position, _)) = self.memory_map().locate(&rows)
                {
                    let base = self.buffers()[position].address.0;
                    let offset = |address| usize::try_from(address - base).unwrap_or(usize::MAX);
                    let rows = rows.runs().map(|run| offset(run.start)..offset(run.end));
                    runs.entry(position).or_default().extend(rows);
                }
            }
        }
        let each = |(position, runs): (usize, RangeSet<usize>)| {
            runs.into_iter().map(move |run| (position, run))
        };
        runs.into_iter().flat_map(each).collect()
    }
}
