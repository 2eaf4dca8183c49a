//! A fast, bit-exact simulator of the VTA accelerator.
//!
//! [`open`] gives a simulated [`Device`](vta_device_api::Device). An [`Engine`] is the same machine
//! without memory of its own, for whoever has a [`Memory`] to lend it.
//!
//! Design choices:
//!
//! - **Meaning is written once.** `plain` says what each instruction does on each core. Every vector
//!   kernel is tested against it, and it runs whatever no kernel can.
//! - **Control is apart from data.** `control` follows tokens and micro-ops and finds every fault
//!   without tensor data, which is all of timing mode but the model. It hands checked tasks to
//!   the `datapath`: in batches, or one by one where they are small.
//! - **Data lies as the kernels want it.** A LOAD repacks inputs and weights, and GEMMs that recur
//!   become a plan that keeps their accumulators in registers. So does a `chain` of ALU steps and
//!   diagonal products over one tile.
//! - **Threads share nothing.** A batch is cut into parts with scratchpads of their own.
//!
//! ```
//! use vta_device_api::Launch;
//! use vta_hw_config::{Config, Target};
//! use vta_isa::{Codec, Operation};
//!
//! let config = Config::default();
//! let device = vta_sim::open(config, Target::default(), vta_sim::Options::default())?;
//! let stream = device.upload(&Codec::new(&config).encode(&Operation::Finish.into())?)?;
//! assert!(device.run(Launch::new(&stream, 0, 1))?.cycles.is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod chain;
mod control;
mod datapath;
mod device;
mod engine;
mod findings;
mod kernels;
mod lines;
mod memory;
mod method;
mod micro_ops;
mod nest;
mod options;
mod order;
mod plain;
mod repetitive;
mod replay;
mod scratchpads;
mod stream;
mod threads;
mod watchdog;

pub use device::open;
pub use engine::Engine;
pub use memory::{Buffers, Memory};
pub use options::{Mode, Options, kernel_sets};
