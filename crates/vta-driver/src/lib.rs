//! Drives VTA accelerators on FPGA boards and behind driver libraries.

mod library;

pub use library::open_library;

use vta_device_api::{DeviceError, Launch};

/// Takes a lock even if its last holder panicked: all state behind these locks stays consistent.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A stream's address and instruction count, as the 32-bit values that every driver takes.
fn stream_registers(launch: &Launch) -> Result<(u32, u32), DeviceError> {
    let address = u32::try_from(launch.stream_address().0).ok();
    address.zip(u32::try_from(launch.instructions()).ok()).ok_or_else(|| {
        DeviceError::InvalidArgument("the stream lies beyond the device's 32-bit addresses".into())
    })
}
