//! Plain tensors in host memory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::OpError;
use crate::error::require;

/// The type of a tensor's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    /// Activations and weights.
    #[default]
    Int8,
    /// Biases and sums.
    Int32,
}

impl DType {
    /// Bytes in one value.
    pub fn bytes(self) -> usize {
        match self {
            DType::Int8 => 1,
            DType::Int32 => 4,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A tensor without its values. It displays as `int8[1, 64, 56, 56]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorType {
    /// The type of its values.
    pub dtype: DType,
    /// Its extents, outermost first.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type of a tensor of 8-bit values.
    pub fn int8(shape: impl Into<Vec<usize>>) -> TensorType {
        TensorType { dtype: DType::Int8, shape: shape.into() }
    }

    /// The type of a tensor of 32-bit values.
    pub fn int32(shape: impl Into<Vec<usize>>) -> TensorType {
        TensorType { dtype: DType::Int32, shape: shape.into() }
    }

    /// The number of values, or `usize::MAX` if there are more.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// A tensor's values, with the last axis varying fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Values {
    /// 8-bit values.
    Int8(Vec<i8>),
    /// 32-bit values.
    Int32(Vec<i32>),
}

impl From<Vec<i8>> for Values {
    fn from(values: Vec<i8>) -> Values {
        Values::Int8(values)
    }
}

impl From<Vec<i32>> for Values {
    fn from(values: Vec<i32>) -> Values {
        Values::Int32(values)
    }
}

/// A dense row-major tensor: NCHW for images, rows then columns for matrices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    tensor_type: TensorType,
    values: Values,
}

impl Tensor {
    /// A tensor of a `Vec<i8>` or `Vec<i32>`, which must have as many values as the shape.
    pub fn new(shape: impl Into<Vec<usize>>, values: impl Into<Values>) -> Result<Tensor, OpError> {
        let values = values.into();
        let (tensor_type, given) = match &values {
            Values::Int8(values) => (TensorType::int8(shape), values.len()),
            Values::Int32(values) => (TensorType::int32(shape), values.len()),
        };
        let needed = tensor_type.elements();
        require!(given == needed, "{tensor_type} has {needed} values, but {given} were given");
        Ok(Tensor { tensor_type, values })
    }

    /// A tensor of the little-endian values in `bytes`, which must be as many as its type has.
    pub fn from_bytes(of: &TensorType, bytes: &[u8]) -> Result<Tensor, OpError> {
        let needed = of.elements().saturating_mul(of.dtype.bytes());
        require!(bytes.len() == needed, "{of} has {needed} bytes, but {} were given", bytes.len());
        let values = match of.dtype {
            DType::Int8 => Values::Int8(bytemuck::cast_slice(bytes).to_vec()),
            DType::Int32 => {
                Values::Int32(bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect())
            }
        };
        Ok(Tensor { tensor_type: of.clone(), values })
    }

    /// Its values as little-endian bytes.
    #[cfg(target_endian = "little")]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.values {
            Values::Int8(values) => bytemuck::cast_slice(values),
            Values::Int32(values) => bytemuck::cast_slice(values),
        }
    }

    /// Its shape and the type of its values.
    pub fn tensor_type(&self) -> &TensorType {
        &self.tensor_type
    }

    /// Its extents, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.tensor_type.shape
    }

    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.tensor_type.dtype
    }

    /// Its values.
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// Gives up its values without copying them.
    pub fn into_values(self) -> Values {
        self.values
    }

    /// Its values, if they have 8 bits.
    pub fn as_int8(&self) -> Option<&[i8]> {
        match &self.values {
            Values::Int8(values) => Some(values),
            Values::Int32(_) => None,
        }
    }

    /// Its values, if they have 32 bits.
    pub fn as_int32(&self) -> Option<&[i32]> {
        match &self.values {
            Values::Int32(values) => Some(values),
            Values::Int8(_) => None,
        }
    }
}
