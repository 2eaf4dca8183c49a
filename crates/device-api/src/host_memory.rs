//! Ordinary memory that stands in for a device's, and that C programs may also point into.
#![expect(unsafe_code, reason = "a mapping: the bytes are reached by slice and by raw pointer")]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use parking_lot::{Mutex, MutexGuard};
use vta_isa::DeviceAddress;

use crate::DeviceError;
use crate::allocation::Allocation;

/// Enough for the widest vector load.
const ALIGNMENT: usize = 64;

/// Zeroed bytes at a fixed place. Pages that are never touched cost nothing.
#[derive(Debug)]
pub struct HostMemory {
    block: NonNull<u8>,
    layout: Layout,
    start: NonNull<u8>,
    len: usize,
    exclusive: Mutex<()>,
}

// SAFETY: the block is owned, and safe code reaches it only while holding `exclusive`.
unsafe impl Send for HostMemory {}
// SAFETY: threads that share it take `exclusive` before they touch a byte.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// Allocates `len` zeroed bytes.
    pub fn zeroed(len: usize) -> Result<HostMemory, DeviceError> {
        let exhausted = || DeviceError::OutOfMemory { requested: len };
        // Aligned by hand: asked for this alignment, the allocator would write every zero itself.
        let layout = Layout::array::<u8>(len.saturating_add(ALIGNMENT)).map_err(|_| exhausted())?;
        // SAFETY: the layout's size is not zero.
        let block = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(exhausted)?;
        // SAFETY: the offset is below `ALIGNMENT`, by which the block is longer than `len`.
        let start = unsafe { block.add(block.addr().get().wrapping_neg() % ALIGNMENT) };
        Ok(HostMemory { block, layout, start, len, exclusive: Mutex::new(()) })
    }

    /// The bytes, for one holder at a time.
    pub fn lock(&self) -> HostMemoryGuard<'_> {
        HostMemoryGuard { memory: self, _exclusive: self.exclusive.lock() }
    }

    /// The first byte. Whoever uses it must not do so while a guard lives.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }
}

/// Memory that no device sees, and that therefore has the address 0.
impl Allocation for HostMemory {
    fn address(&self) -> DeviceAddress {
        DeviceAddress(0)
    }

    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        into.copy_from_slice(&self.lock()[offset..][..into.len()]);
        Ok(())
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), DeviceError> {
        self.lock()[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: `block` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.block.as_ptr(), self.layout) }
    }
}

/// Exclusive access to a [`HostMemory`], as a slice.
#[derive(Debug)]
pub struct HostMemoryGuard<'a> {
    memory: &'a HostMemory,
    _exclusive: MutexGuard<'a, ()>,
}

impl Deref for HostMemoryGuard<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, outlive the guard, and the lock excludes other slices.
        unsafe { std::slice::from_raw_parts(self.memory.start.as_ptr(), self.memory.len) }
    }
}

impl DerefMut for HostMemoryGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start.as_ptr(), self.memory.len) }
    }
}
