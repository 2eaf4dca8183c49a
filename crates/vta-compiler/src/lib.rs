//! Compiles an integer graph into one VTA program, ahead of time.
//!
//! ```
//! use vta_compiler::{Compiler, Graph, Tensors};
//! use vta_tensor::Tensor;
//!
//! let graph = Graph::parse(
//!     "vta-graph 1
//!      x = input(int8[1, 3])
//!      w = weight(int8[3, 1])
//!      sums = matmul(x, w)
//!      y = relu(sums, shift=2)
//!      output y",
//! )?;
//! let weights = Tensors::from([("w".into(), Tensor::new([3, 1], vec![10i8, 20, 30])?)]);
//! let compiler = Compiler::new(Default::default(), Default::default());
//! let executable = compiler.compile(&graph, &weights)?;
//!
//! let device = vta_sim::open(Default::default(), Default::default(), Default::default())?;
//! let result = executable.load(&device, None)?.run(&[Tensor::new([1, 3], vec![1i8, 2, 3])?])?;
//! assert_eq!(result.outputs[0].as_slice::<i8>()?, [35]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each operator is defined in [`ops`], and `compiler.rs` runs the passes. The manual's page on the
//! architecture describes them.
#![forbid(unsafe_code)]

mod axis;
mod compiler;
mod constant;
mod error;
mod fused;
mod graph;
mod index;
pub mod limits;
mod lowered;
pub mod ops;
mod passes;
mod placement;
mod sparse;
mod storage;
mod syntax;
mod tiling;
mod window;

pub use compiler::{Compiler, Listing, Plan};
pub use error::GraphError;
pub use graph::{Graph, Node, Tensors};
pub use index::Value;
pub use ops::Op;
pub use placement::{AxisPlacement, check_mesh, parse_mesh, parse_placement, placement_text};
pub use tiling::Tiling;
pub use vta_executable::{Bytes, Engine, EngineError, Executable, PreparedSubgraph};
pub use window::{SlidingWindow, Window};
