//! Instructions of the VTA accelerator: types, encodings, assembly text and token order.
//!
//! Nothing here touches tensor data. What an instruction reads and writes, when it may run and
//! what makes it a fault are stated once, for the simulator, the checker and the timing model.
//!
//! ```
//! use vta_hw_config::Config;
//! use vta_isa::{Codec, Instruction, Operation};
//!
//! let codec = Codec::new(&Config::default());
//! let finish = Instruction::from(Operation::Finish);
//! assert_eq!(codec.decode(&codec.encode(&finish)?)?, finish);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod address;
pub mod assembly;
mod codec;
mod compact;
pub mod cores;
mod counters;
mod finding;
mod footprint;
mod instruction;
mod memory_map;
mod order;
pub mod runs;
mod stream;
mod text;

pub use address::{DeviceAddress, ElementIndex, SramIndex};
pub use codec::{Codec, DecodeError, EncodeError, INSTRUCTION_BYTES, MICRO_OP_BYTES};
pub use compact::CompactStream;
pub use counters::Counters;
pub use finding::{Finding, FindingKind, Severity};
pub use footprint::DramRows;
pub use instruction::{
    Alu, AluOp, Factors, Gemm, Instruction, Loops, MemoryType, MicroOp, Operation, Padding, Tokens,
    Transfer, Unit,
};
pub use memory_map::{MemoryMap, Overlap, Region};
pub use order::{PendingTokens, Schedule, TokenQueue, TokenQueues};
