//! The UOP scratchpad. Faults depend on it, so every mode keeps it.

use std::ops::Range;

use vta_hw_config::{Config, Scratchpad};
use vta_isa::cores::Implementation;
use vta_isa::{MICRO_OP_BYTES, MicroOp, SramIndex, Transfer};

use crate::plain;

/// A micro-op as it lies in DRAM.
pub(crate) type Encoded = [u8; MICRO_OP_BYTES];

#[derive(Debug)]
pub(crate) struct MicroOps {
    /// The entries up to the highest that was touched.
    entries: Vec<Encoded>,
    /// The index at which the core wraps round.
    wrap: usize,
    /// The latest range that wrapped round.
    wrapped: Vec<Encoded>,
    /// How many loads there have been. While that stays the same, so do the entries.
    pub(crate) loads: u64,
}

impl MicroOps {
    pub(crate) fn new(core: &Implementation) -> MicroOps {
        let wrap = core.uop_depth().map_or(usize::MAX, |wrap| wrap as usize);
        MicroOps { entries: Vec::new(), wrap, wrapped: Vec::new(), loads: 0 }
    }

    #[inline]
    fn reach(&mut self, end: usize) {
        if self.entries.len() < end {
            self.entries.resize(end, Encoded::default());
        }
    }

    pub(crate) fn load(&mut self, load: &Transfer, dram: &[u8]) {
        let dram = dram.as_chunks().0;
        self.loads += 1;
        plain::for_each_piece(load, |entries, source| {
            self.reach(entries.end.min(self.wrap));
            match source {
                Some(first) if entries.end <= self.wrap => {
                    self.entries[entries.clone()].copy_from_slice(&dram[first..][..entries.len()]);
                }
                _ => entries.enumerate().for_each(|(nth, entry)| {
                    self.entries[entry % self.wrap] =
                        source.map_or(Encoded::default(), |first| dram[first + nth]);
                }),
            }
        });
    }

    /// The micro-ops that the core finds at these indices.
    #[inline]
    pub(crate) fn fetch(&mut self, range: Range<usize>) -> &[Encoded] {
        if range.end <= self.entries.len() {
            &self.entries[range]
        } else {
            self.fetch_beyond(range)
        }
    }

    /// For a range that reaches past what was loaded, or wraps round.
    #[cold]
    fn fetch_beyond(&mut self, range: Range<usize>) -> &[Encoded] {
        self.reach(range.end.min(self.wrap));
        if range.end <= self.wrap {
            return &self.entries[range];
        }
        self.wrapped = range.map(|index| self.get(index)).collect();
        &self.wrapped
    }

    pub(crate) fn all(&self) -> &[Encoded] {
        &self.entries
    }

    pub(crate) fn replace_all(&mut self, entries: &[Encoded]) {
        self.loads += 1;
        entries.clone_into(&mut self.entries);
    }

    pub(crate) fn get(&self, index: usize) -> Encoded {
        self.entries.get(index % self.wrap).copied().unwrap_or_default()
    }
}

/// Decodes as the HLS core does, which gives src the width of an INP index.
pub(crate) fn decode_with_narrow_src(encoded: &Encoded, config: &Config) -> MicroOp {
    let mut bits = u32::from_le_bytes(*encoded);
    let [dst, src, wgt] = [Scratchpad::Acc, Scratchpad::Inp, Scratchpad::Wgt].map(|scratchpad| {
        let index = bits % config.depth(scratchpad);
        bits /= config.depth(scratchpad);
        SramIndex(index)
    });
    MicroOp { dst, src, wgt }
}
