//! The C functions, one module for each header. They turn raw arguments into checked ones.
//!
//! Pointers to the program's own memory are taken on trust, as in any C library: each must be null
//! or valid for the size that comes with it. That is the safety contract of every function here.
#![expect(unsafe_code, reason = "the C boundary")]

mod driver;
mod extensions;
mod runtime;

use std::ffi::c_void;

use crate::{Fallible, blocks};

fn check_host_range(start: *const c_void, len: usize) -> Fallible {
    if start.is_null() {
        Err("a host pointer is null".into())
    } else if blocks::is_handle(start.addr()) {
        Err(format!("{start:p} is a buffer handle, but a host pointer is needed").into())
    } else if isize::try_from(len).is_err() {
        Err(format!("no host memory is {len} bytes long").into())
    } else {
        Ok(())
    }
}

/// # Safety
/// Unless it is null, `start` must be readable for `offset + len` bytes while the slice lives.
#[inline]
unsafe fn host_bytes<'a>(start: *const c_void, offset: usize, len: usize) -> Fallible<&'a [u8]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_host_range(start, offset.saturating_add(len))?;
    // SAFETY: the caller vouches for the range.
    Ok(unsafe { std::slice::from_raw_parts(start.cast::<u8>().add(offset), len) })
}

/// # Safety
/// As for [`host_bytes`], and the bytes must be writable and not otherwise in use.
unsafe fn host_bytes_mut<'a>(
    start: *mut c_void,
    offset: usize,
    len: usize,
) -> Fallible<&'a mut [u8]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check_host_range(start, offset.saturating_add(len))?;
    // SAFETY: the caller vouches for the range.
    Ok(unsafe { std::slice::from_raw_parts_mut(start.cast::<u8>().add(offset), len) })
}

/// A handle that is only ever compared, or null after a failure.
fn opaque(handle: Option<usize>) -> *mut c_void {
    std::ptr::without_provenance_mut(handle.unwrap_or(0))
}

/// A pointer, or null after a failure.
fn or_null(pointer: Option<*mut u8>) -> *mut c_void {
    pointer.map_or(std::ptr::null_mut(), <*mut u8>::cast)
}
