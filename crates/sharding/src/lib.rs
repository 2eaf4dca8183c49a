//! Shards int8 networks over a mesh of VTA devices, with the same bits as on one.
//!
//! A [`Graph`] describes whole tensors and marks how one or two are split. Four passes, named as in
//! TVM's Relax, make a [`Program`] of it. Each can be called alone, and each result displays as text.
//!
//! | Pass | Gives |
//! |---|---|
//! | [`Graph::propagate_sharding`] | [`Sharded`]: a placement for every tensor |
//! | [`Sharded::lower_global_view_to_local_view`] | [`Local`]: operators on each device's parts |
//! | [`Local::legalize_redistribute`] | [`Legal`]: collectives along mesh axes |
//! | [`Legal::lower_dist_ir`] | [`Program`]: fused kernels, and weights distributed once |
//!
//! A [`Predictor`] says how long a program takes on boards, and a [`Network`] runs it on workers.
//!
//! ```
//! use vta_sharding::{Graph, Op, TensorType};
//!
//! let mut graph = Graph::new();
//! let x = graph.add("x", Op::Input(TensorType::int8([8, 32])), &[])?;
//! let w1 = graph.add("w1", Op::Weight(TensorType::int8([32, 64])), &[])?;
//! let w2 = graph.add("w2", Op::Weight(TensorType::int8([64, 16])), &[])?;
//! let sums = graph.add("sums", Op::Matmul, &[x, w1])?;
//! let h = graph.add("h", Op::Requantize { shift: 8, min: 0, max: 127 }, &[sums])?;
//! let split = graph.add("split", Op::AnnotateSharding("S[1]".parse()?), &[h])?;
//! let y = graph.add("y", Op::Matmul, &[split, w2])?;
//! graph.output(y)?;
//!
//! let sharded = graph.propagate_sharding(&"2".parse()?)?;
//! assert_eq!(sharded.placement("w2"), Some(&"S[0]".parse()?));
//! let legal = sharded.lower_global_view_to_local_view().legalize_redistribute();
//! assert!(legal.to_string().contains("all_reduce(y, mesh_axis=0)"));
//! # Ok::<(), vta_sharding::Error>(())
//! ```
#![forbid(unsafe_code)]

mod error;
mod graph;
mod mesh;
mod passes;
mod pipeline;
mod placement;
mod predict;
mod program;
mod region;
mod run;
mod strategy;

pub use error::Error;
pub use graph::{Graph, Op, Value};
pub use mesh::Mesh;
pub use passes::{Legal, Local, Sharded};
pub use placement::{AxisPlacement, Placement};
pub use predict::{Prediction, Predictor, Span, Step};
pub use program::Program;
pub use run::{Network, Tensors};
pub use strategy::{Split, Strategy};
pub use vta_ops::{DType, Slide, Tensor, TensorType};

/// The sizes past which a graph is refused.
pub mod limits {
    /// Bytes in a graph file.
    pub const FILE_BYTES: u64 = 8 << 20;
    /// Nodes in a graph.
    pub const NODES: usize = 10_000;
    /// Characters in a node's name.
    pub const NAME_CHARACTERS: usize = 200;
    /// Axes of a tensor or a mesh.
    pub const RANK: usize = 8;
    /// Values in a tensor.
    pub const ELEMENTS: usize = 1 << 27;
    /// Bytes in the weights and one request's inputs together.
    pub const SOURCE_BYTES: usize = 256 << 20;
    /// Devices in all stages together.
    pub const DEVICES: usize = 256;
}

fn join<T: ToString>(items: &[T], separator: &str) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(separator)
}
