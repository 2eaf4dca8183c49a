//! The reference evaluator, which runs each operator's plain loops on the host.

use cranelift_entity::SecondaryMap;
use vta_executable::{Engine, EngineError};
use vta_tensor::{Tensor, TensorType};

use super::{Graph, Tensors};
use crate::error::{GraphError, require};
use crate::index::Value;
use crate::ops::Op;

impl Graph {
    /// Computes the outputs with plain loops on the host, from the inputs and weights in `tensors`.
    /// Only host subgraphs need an engine.
    pub fn evaluate(
        &self,
        tensors: &Tensors,
        engine: Option<&dyn Engine>,
    ) -> Result<Tensors, GraphError> {
        let mut uses_left = self.uses();
        // Each node's results, for as long as they are needed. Only a host subgraph has several.
        let mut results = SecondaryMap::<Value, Vec<Tensor>>::new();
        for (value, node) in self.nodes() {
            let operands =
                Vec::from_iter(node.operands.iter().map(|&operand| &results[operand][0]));
            results[value] = if node.op.is_source() {
                vec![node.given(tensors)?.clone()]
            } else if let Op::Host(host) = &node.op {
                run_on_host(engine, &operands, &host.results).map_err(|cause| node.error(cause))?
            } else if let Op::HostResult(result) = &node.op {
                vec![results[node.operands[0]][result.index].clone()]
            } else {
                vec![node.op.evaluate(&operands).map_err(|cause| node.error(cause))?]
            };
            for &operand in &node.operands {
                uses_left[operand] -= 1;
                if uses_left[operand] == 0 {
                    results[operand].clear();
                }
            }
        }
        let output = |&value: &Value| (self[value].name.clone(), results[value][0].clone());
        Ok(self.outputs.iter().map(output).collect())
    }
}

fn run_on_host(
    engine: Option<&dyn Engine>,
    operands: &[&Tensor],
    declared: &[TensorType],
) -> Result<Vec<Tensor>, EngineError> {
    let engine = engine.ok_or("it is a host subgraph, and there is no inference engine")?;
    let inputs: Vec<Tensor> = operands[1..].iter().copied().cloned().collect();
    let types: Vec<_> = inputs.iter().map(|input| input.tensor_type().clone()).collect();
    let results = engine.prepare(operands[0].as_bytes().to_vec().into(), &types)?.run(&inputs)?;
    require!(
        results.iter().map(Tensor::tensor_type).eq(declared),
        "its model does not give the results that the graph declares"
    );
    Ok(results)
}
