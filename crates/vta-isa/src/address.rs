//! A type for each address space, so that they do not mix.

use std::fmt;
use std::ops::Add;

/// A byte address in DRAM, as the device sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceAddress(pub u64);

/// A DRAM address in units of one element, as LOAD and STORE carry it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ElementIndex(pub u32);

/// The position of an entry in a scratchpad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SramIndex(pub u32);

impl DeviceAddress {
    /// The element at this address, unless it is misaligned or beyond a 32-bit index.
    pub fn element(self, element_bytes: usize) -> Option<ElementIndex> {
        let size = element_bytes as u64;
        let index = u32::try_from(self.0.checked_div(size)?).ok()?;
        self.0.is_multiple_of(size).then_some(ElementIndex(index))
    }
}

impl Add<usize> for DeviceAddress {
    type Output = DeviceAddress;

    #[inline]
    fn add(self, bytes: usize) -> DeviceAddress {
        DeviceAddress(self.0 + bytes as u64)
    }
}

impl fmt::Display for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl ElementIndex {
    /// The address of this element's first byte.
    #[inline]
    pub fn address(self, element_bytes: usize) -> DeviceAddress {
        DeviceAddress(u64::from(self.0) * element_bytes as u64)
    }
}
