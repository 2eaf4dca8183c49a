//! A compiled VTA network: its `.vtax` file, loaded once and run many times, with no compiler.
//!
//! An [`Executable`] is a list of steps: the host packs inputs, the device runs a launch, the host
//! unpacks results, and an [`Engine`] runs what VTA cannot. [`Executable::load`] puts the streams
//! and the packed weights on a device, and the [`Loaded`] network then runs one batch at a time.
//!
//! Design choices:
//!
//! - **A file suits a geometry, not a core.** Streams use nothing on which the cores disagree, and
//!   are encoded anew for the device that they are loaded on.
//! - **A file is not trusted.** Every transfer, layout and step is checked when it is opened, so
//!   that nothing in it can reach outside its own buffers.
//! - **Each tensor that the host writes or reads has a buffer of its own.** Cache
//!   maintenance then stays small, and one batch can be saved as an ordinary job.

mod engine;
mod error;
mod executable;
pub mod file;
mod format;
mod job;
pub mod layout;
mod loaded;
mod predict;
pub mod program;
pub mod scaling;
mod simd;
mod validate;

pub use bytes::Bytes;
pub use engine::{Engine, EngineError, PreparedSubgraph};
pub use error::ExecutableError;
pub use executable::Executable;
pub use loaded::{Inference, Loaded};
pub use program::{Layer, Port};
