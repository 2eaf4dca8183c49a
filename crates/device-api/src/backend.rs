//! What a simulator or driver implements, and the parts that they share.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use vta_isa::DeviceAddress;

pub use crate::host_memory::{HostMemory, HostMemoryGuard};
pub use crate::range_allocator::RangeAllocator;
use crate::{Attributes, Buffer, Completion, Device, DeviceError, Launch};

/// The unit in which bursts split and simulated memory is placed.
pub const PAGE_BYTES: usize = 4096;
/// Few enough to stay in the first-level cache between being copied and being looked at.
const INSPECTED_BYTES: usize = 8 << 10;

/// A block of device memory that frees itself when dropped. Every range passed in lies inside it.
pub trait Allocation: Any + Send + Sync {
    /// Where the device sees its first byte.
    fn address(&self) -> DeviceAddress;

    /// Copies bytes out, as the host sees them now.
    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), DeviceError>;

    /// Shows `visit` the bytes in order, in pieces that begin at multiples of 64 from the first.
    /// Memory that can be lent as it is need not be copied.
    fn inspect(
        &self,
        range: Range<usize>,
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<(), DeviceError> {
        let mut copy = [0; INSPECTED_BYTES];
        range.clone().step_by(INSPECTED_BYTES).try_for_each(|offset| {
            let piece = &mut copy[..INSPECTED_BYTES.min(range.end - offset)];
            self.read(offset, piece).map(|()| visit(piece))
        })
    }

    /// Copies bytes in, without cache upkeep.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), DeviceError>;

    /// Makes the host's writes visible to the device.
    fn flush(&self, _range: Range<usize>) -> Result<(), DeviceError> {
        Ok(())
    }

    /// Makes the device's writes visible to the host.
    fn invalidate(&self, _range: Range<usize>) -> Result<(), DeviceError> {
        Ok(())
    }

    /// Its first byte in this process, if it is normal memory that tolerates any access.
    fn host_pointer(&self) -> Option<NonNull<u8>>;
}

/// The part of a device that differs between a simulator, a board and a library.
pub trait Backend: Send + Sync + 'static {
    /// Allocates `size` zeroed bytes, which may be none. `alignment` is a power of two and at least
    /// the largest element.
    fn allocate(&self, size: usize, alignment: usize) -> Result<Box<dyn Allocation>, DeviceError>;

    /// Runs a valid launch to its end, or for [`Launch::timeout`] at most. Calls never overlap, and
    /// cache upkeep is done around them.
    fn execute(&self, launch: &Launch) -> Result<Completion, DeviceError>;
}

/// Makes a device of a back end.
pub fn into_device(attributes: Attributes, backend: impl Backend) -> Arc<dyn Device> {
    crate::device::from_backend(attributes, Arc::new(backend))
}

/// A back end's own allocation behind a buffer.
pub fn allocation_of<A: Allocation>(buffer: &Buffer) -> Option<&A> {
    (buffer.allocation() as &dyn Any).downcast_ref()
}
