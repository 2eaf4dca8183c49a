//! Tensor operators as VTA kernels: matmul, convolution, pooling and element-wise arithmetic.
//!
//! An [`Operator`] says what to compute on plain [`Tensor`]s. A [`Planner`] searches for a tiling with
//! the timing model and gives a [`Kernel`], which runs on any device of its geometry.
//!
//! ```
//! use vta_hw_config::{Config, Target};
//! use vta_ops::{Operator, Planner, Tail, Tensor};
//!
//! let device = vta_sim::open(Config::default(), Target::default(), Default::default())?;
//! let input = Tensor::new([2, 3], vec![1i8, 2, 3, -4, -5, -6])?;
//! let weights = Tensor::new([3, 1], vec![10i8, 20, 30])?;
//! let bias = Tensor::new([1], vec![4i32])?;
//!
//! let dense = Operator::Matmul { tail: Tail::requantize(2).with_bias().with_relu() };
//! let output = Planner::new().run(&device, &dense, &[&input, &weights, &bias])?;
//! assert_eq!(output.tensor.as_int8(), Some(&[36, 0][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Design choices:
//!
//! - **One loop nest.** Every operator is a window that slides over blocks of channels, with a tail.
//!   One lowering and one search serve them all.
//! - **One stream for all cores.** Kernels use nothing on which the cores or encodings disagree.
//!   8-bit values reach ACC through a GEMM with the identity, and 32-bit ones leave a byte at a time.
//! - **Padding is skipped**, not loaded and multiplied.
//! - **Tokens are derived** from the scratchpad slots that each command touches.
#![forbid(unsafe_code)]

mod axis;
mod error;
mod estimate;
mod kernel;
mod layout;
mod lower;
mod nest;
mod operator;
mod packing;
mod planner;
mod problem;
mod program;
mod reference;
mod search;
mod tensor;
mod tiling;

pub use error::OpError;
pub use kernel::{Kernel, LoadedKernel, Output};
pub use operator::{Operator, Role, Slide, Tail};
pub use planner::Planner;
pub use tensor::{DType, Tensor, TensorType, Values};
pub use tiling::Tiling;
