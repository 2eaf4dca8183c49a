//! A pool of temporary VTA device buffers.
//!
//! Allocating device memory costs system calls on a board, and zeroing everywhere. A [`Pool`] keeps
//! the blocks that it has handed out once, so a program that repeats itself soon allocates nothing.
//!
//! ```
//! # use std::sync::Arc;
//! # use vta_device_api::{Device, DeviceError};
//! use vta_workspace::Pool;
//!
//! fn layer(device: &Arc<dyn Device>, input: &[u8]) -> Result<(), DeviceError> {
//!     let scratch = Pool::for_thread(device).acquire(input.len())?;
//!     scratch.write(0, input)
//! } // The block goes back to the pool here.
//! ```
#![forbid(unsafe_code)]

mod blocks;
mod pool;

pub use blocks::Statistics;
pub use pool::{Pool, Workspace};
