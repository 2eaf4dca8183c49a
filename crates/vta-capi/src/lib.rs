//! VTA's C driver and runtime interfaces, as a drop-in library for TVM and other programs.
//!
//! The headers in `include/vta` are the reference, and this crate has no Rust interface.
//!
//! - **One device for the process**, opened at the first call that needs it, as the environment says.
//! - **One queue for each thread.**
//! - **Handles are looked up, never followed**, so a null, freed or foreign one is an error.
//! - **A failure is printed, kept for `VTATakeError`, and given to the caller's handler.** Only
//!   that handler may unwind, which is how the TVM adapter raises a Python exception.

mod blocks;
mod exports;
mod failure;
mod kernels;
mod machine;
mod profiler;
mod settings;
mod thread_queue;

use std::sync::{Mutex, MutexGuard, PoisonError};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
