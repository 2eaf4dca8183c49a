//! The DRAM that an engine loads from and stores to.

use std::ops::Range;

use vta_isa::{DramRows, MemoryMap, Overlap, Region};

/// DRAM as an [`Engine`](crate::Engine) sees it.
///
/// Both methods give the [`DramRows::span`] bytes that begin at `rows.start`, or else the message
/// of the `dram-out-of-range` fault. They may be called several times for one instruction, and must
/// answer alike throughout a launch.
pub trait Memory {
    /// The bytes that a LOAD reads.
    fn readable(&self, rows: &DramRows) -> Result<&[u8], String>;

    /// The bytes that a STORE writes. Those between its rows are left as they are.
    fn writable(&mut self, rows: &DramRows) -> Result<&mut [u8], String>;
}

/// A [`Memory`] of named buffers. An access that is not wholly inside one of them is a fault.
#[derive(Clone, Debug)]
pub struct Buffers<B> {
    map: MemoryMap,
    contents: Vec<B>,
}

impl<B> Buffers<B> {
    /// The memory in which each region holds its bytes. Bytes that a region lacks are a fault.
    pub fn new(buffers: impl IntoIterator<Item = (Region, B)>) -> Result<Buffers<B>, Overlap> {
        let (regions, contents) = buffers.into_iter().unzip();
        Ok(Buffers { map: MemoryMap::new(regions)?, contents })
    }

    /// What the buffers hold, in the order given.
    pub fn contents(&self) -> &[B] {
        &self.contents
    }

    fn locate(&self, rows: &DramRows) -> Result<(usize, Range<usize>), String> {
        let (position, offset) = self.map.locate(rows)?;
        let index = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        Ok((position, index(offset)..index(offset + rows.span())))
    }
}

fn lacking(map: &MemoryMap, position: usize) -> String {
    format!("buffer `{}` holds fewer bytes than its size", map.regions()[position].name)
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Memory for Buffers<B> {
    fn readable(&self, rows: &DramRows) -> Result<&[u8], String> {
        let (position, bytes) = self.locate(rows)?;
        self.contents[position].as_ref().get(bytes).ok_or_else(|| lacking(&self.map, position))
    }

    fn writable(&mut self, rows: &DramRows) -> Result<&mut [u8], String> {
        let (position, bytes) = self.locate(rows)?;
        self.contents[position].as_mut().get_mut(bytes).ok_or_else(|| lacking(&self.map, position))
    }
}
