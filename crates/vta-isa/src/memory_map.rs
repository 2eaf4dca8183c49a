//! The named buffers that a stream may touch.

use crate::{DeviceAddress, DramRows};

/// A named run of DRAM bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// What messages call it.
    pub name: String,
    /// Its first byte.
    pub address: DeviceAddress,
    /// Its length in bytes.
    pub size: u64,
}

impl Region {
    /// A region of `size` bytes at `address`.
    pub fn new(name: impl Into<String>, address: DeviceAddress, size: u64) -> Region {
        Region { name: name.into(), address, size }
    }

    /// The address after its last byte.
    pub fn end(&self) -> DeviceAddress {
        DeviceAddress(self.address.0.saturating_add(self.size))
    }
}

/// Two regions that share bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "buffer `{}` ({} to {}) overlaps buffer `{}` at {}",
    first.name, first.address, first.end(), second.name, second.address
)]
#[non_exhaustive]
pub struct Overlap {
    /// The lower one.
    pub first: Region,
    /// The higher one.
    pub second: Region,
}

/// Regions that do not overlap. An access that is not wholly inside one of them is a fault.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryMap {
    regions: Vec<Region>,
    /// Positions of the regions that are not empty, by address.
    sorted: Vec<usize>,
}

impl MemoryMap {
    /// A map of `regions`, which keep their order.
    pub fn new(regions: Vec<Region>) -> Result<MemoryMap, Overlap> {
        let mut sorted: Vec<usize> =
            (0..regions.len()).filter(|&position| regions[position].size != 0).collect();
        sorted.sort_by_key(|&position| regions[position].address);
        match sorted.windows(2).find(|pair| regions[pair[0]].end() > regions[pair[1]].address) {
            Some(pair) => {
                Err(Overlap { first: regions[pair[0]].clone(), second: regions[pair[1]].clone() })
            }
            None => Ok(MemoryMap { regions, sorted }),
        }
    }

    /// The regions, in the order given.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The position of the region that holds `address`.
    pub fn find(&self, address: DeviceAddress) -> Option<usize> {
        let above =
            self.sorted.partition_point(|&position| self.regions[position].address <= address);
        let position = *self.sorted[..above].last()?;
        (address < self.regions[position].end()).then_some(position)
    }

    /// The position of the region that holds all of `rows` and their offset in it, or else the
    /// message of the `dram-out-of-range` fault.
    pub fn locate(&self, rows: &DramRows) -> Result<(usize, u64), String> {
        let (start, end) = (rows.start, DeviceAddress(rows.start.0.saturating_add(rows.span())));
        let position =
            self.find(start).ok_or_else(|| format!("bytes {start} to {end} start in no buffer"))?;
        let region = &self.regions[position];
        if end > region.end() {
            return Err(format!(
                "bytes {start} to {end} run {} bytes past the end of buffer `{}` ({} to {})",
                end.0 - region.end().0,
                region.name,
                region.address,
                region.end()
            ));
        }
        Ok((position, start.0 - region.address.0))
    }
}
