//! Tensor operators as VTA kernels.
#![forbid(unsafe_code)]

mod error;
mod operator;
mod reference;
mod tensor;

pub use error::OpError;
pub use operator::{Operator, Role, Slide, Tail};
pub use tensor::{DType, Tensor, TensorType, Values};
