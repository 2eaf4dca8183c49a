//! The engine behind the `Device` trait, with memory of its own.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use vta_device_api::backend::{
    self, Allocation, Backend, HostMemory, HostMemoryGuard, PAGE_BYTES, RangeAllocator,
};
use vta_device_api::{Attributes, Buffer, Completion, Device, DeviceError, DeviceKind, Launch};
use vta_hw_config::{Config, Target};
use vta_isa::{DeviceAddress, DramRows};

use crate::{Engine, Memory, Options};

/// Address 0 stays unused, so that it can mean "none".
const FIRST_ADDRESS: u64 = PAGE_BYTES as u64;
/// The registers that point to memory have 32 bits.
const ADDRESS_LIMIT: u64 = 1 << 32;

/// Opens a simulated device with this geometry that behaves and is timed as `target`.
///
/// Its buffers take consecutive 4 KiB pages from address 0x1000, and freed pages are used again. A
/// launch may load only from the buffers that it names, and store only to those that it names as
/// written: on a board, any other would miss its cache upkeep.
pub fn open(
    config: Config,
    target: Target,
    options: Options,
) -> Result<Arc<dyn Device>, DeviceError> {
    let memory_bytes = options.memory_bytes.min(ADDRESS_LIMIT - FIRST_ADDRESS);
    let simulator = Simulator {
        engine: Mutex::new(Engine::new(config, &target, &options)?),
        pages: Arc::new(Mutex::new(RangeAllocator::new(
            FIRST_ADDRESS..FIRST_ADDRESS + memory_bytes,
        ))),
    };
    let mut attributes = Attributes::new("sim", DeviceKind::Simulator, config, target);
    attributes.memory_bytes = Some(memory_bytes);
    Ok(backend::into_device(attributes, simulator))
}

struct Simulator {
    engine: Mutex<Engine>,
    pages: Arc<Mutex<RangeAllocator>>,
}

impl Backend for Simulator {
    fn allocate(&self, size: usize, alignment: usize) -> Result<Box<dyn Allocation>, DeviceError> {
        let taken = size.checked_next_multiple_of(PAGE_BYTES).and_then(|bytes| {
            let alignment = alignment.max(PAGE_BYTES) as u64;
            let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
            match bytes {
                0 => Some(alignment..alignment),
                _ => pages.allocate(bytes as u64, alignment),
            }
        });
        let addresses = taken.ok_or(DeviceError::OutOfMemory { requested: size })?;
        let pages = Pages { addresses, owner: Arc::clone(&self.pages) };
        Ok(Box::new(Block { bytes: HostMemory::zeroed(size)?, pages }))
    }

    fn execute(&self, launch: &Launch) -> Result<Completion, DeviceError> {
        let stream = launch.stream_bytes()?;
        let buffers = launch.buffers();
        let mut memory = Named::lock(&buffers, launch.writes());
        let mut engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
        engine.run(&stream, launch.stream_address(), &mut memory, launch.timeout())
    }
}

/// Device addresses that go back to their owner when dropped.
struct Pages {
    addresses: Range<u64>,
    owner: Arc<Mutex<RangeAllocator>>,
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.owner.lock().unwrap_or_else(PoisonError::into_inner).free(self.addresses.clone());
    }
}

struct Block {
    bytes: HostMemory,
    pages: Pages,
}

impl Allocation for Block {
    fn address(&self) -> DeviceAddress {
        DeviceAddress(self.pages.addresses.start)
    }

    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), DeviceError> {
        self.bytes.read(offset, into)
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), DeviceError> {
        self.bytes.write(offset, bytes)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.bytes.as_ptr())
    }
}

struct Locked<'a> {
    address: DeviceAddress,
    bytes: HostMemoryGuard<'a>,
    is_written: bool,
}

/// The buffers that a launch names, by address.
struct Named<'a>(Vec<Locked<'a>>);

impl<'a> Named<'a> {
    /// Both lists are in the order of their addresses.
    fn lock(buffers: &'a [Buffer], written: &[Buffer]) -> Named<'a> {
        let mut written = written.iter().filter(|buffer| !buffer.is_empty()).peekable();
        let locked = buffers.iter().filter(|buffer| !buffer.is_empty()).filter_map(|buffer| {
            Some(Locked {
                address: buffer.address(),
                bytes: backend::allocation_of::<Block>(buffer)?.bytes.lock(),
                is_written: written.next_if_eq(&buffer).is_some(),
            })
        });
        Named(locked.collect())
    }

    #[inline]
    fn locate(&self, rows: &DramRows) -> Result<(usize, Range<usize>), String> {
        let inside = || {
            let above = self.0.partition_point(|buffer| buffer.address <= rows.start);
            let buffer = self.0[..above].last()?;
            let start = usize::try_from(rows.start.0 - buffer.address.0).ok()?;
            let end = start.checked_add(usize::try_from(rows.span()).ok()?)?;
            (end <= buffer.bytes.len()).then_some((above - 1, start..end))
        };
        inside().ok_or_else(|| {
            format!(
                "{} are not wholly inside one of the buffers that the launch names",
                bytes(rows)
            )
        })
    }
}

fn bytes(rows: &DramRows) -> String {
    format!("bytes {} to {}", rows.start, DeviceAddress(rows.start.0.saturating_add(rows.span())))
}

impl Memory for Named<'_> {
    fn readable(&self, rows: &DramRows) -> Result<&[u8], String> {
        let (position, range) = self.locate(rows)?;
        Ok(&self.0[position].bytes[range])
    }

    fn writable(&mut self, rows: &DramRows) -> Result<&mut [u8], String> {
        let (position, range) = self.locate(rows)?;
        let buffer = &mut self.0[position];
        if !buffer.is_written {
            return Err(format!(
                "{} lie in a buffer that the launch does not name as written",
                bytes(rows)
            ));
        }
        Ok(&mut buffer.bytes[range])
    }
}
