//! What an executable needs of an inference engine, for the operators that VTA lacks.

use bytes::Bytes;
use vta_tensor::{Tensor, TensorType};

/// Why an engine could not prepare or run a model.
pub type EngineError = Box<dyn std::error::Error + Send + Sync>;

/// An inference engine on the host.
pub trait Engine: Send + Sync {
    /// Makes an ONNX model ready to run on inputs of these types.
    fn prepare(
        &self,
        onnx: Bytes,
        inputs: &[TensorType],
    ) -> Result<Box<dyn PreparedSubgraph>, EngineError>;
}

/// A part of a network that an [`Engine`] runs.
pub trait PreparedSubgraph: Send + Sync {
    /// The model's outputs for its inputs, both in the model's order.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, EngineError>;
}
