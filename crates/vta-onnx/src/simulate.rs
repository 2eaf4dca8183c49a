//! Runs a partitioned model in floats, one step at a time, so that the quantiser can look at each
//! layer's inputs and try its own weights on them.

use std::collections::HashMap;

use vta_compiler::{Engine, PreparedSubgraph};
use vta_tensor::Tensor;

use crate::engine::Tract;
use crate::error::{OnnxError, Result};
use crate::layer::{Layer, LayerId, Operation};
use crate::map::Map;
use crate::model::Model;

use crate::partition::{Partition, Step};
use crate::proto::Node;

/// What one run of the model holds between two steps.
#[derive(Clone)]
pub struct State {
    pub maps: HashMap<LayerId, Map>,
    pub tensors: HashMap<String, Tensor>,
}

impl State {
    pub fn inputs_of(&self, layer: &Layer) -> Vec<&Map> {
        layer.inputs.iter().map(|input| &self.maps[input]).collect()
    }

    pub fn bytes(&self) -> usize {
        let maps = self.maps.values().map(|map| map.len() * size_of::<f32>());
        maps.chain(self.tensors.values().map(|tensor| tensor.as_bytes().len())).sum()
    }
}

/// Some nodes of a model, ready to run on the engine.
pub struct HostRun<'a> {
    session: Box<dyn PreparedSubgraph>,
    nodes: Vec<&'a Node>,
    inputs: Vec<String>,
}

impl<'a> HostRun<'a> {
    pub fn new(model: &Model, nodes: Vec<&'a Node>, outputs: &[&str]) -> Result<HostRun<'a>> {
        let (onnx, inputs) = model.extract(&nodes, outputs);
        let session =
            Tract.prepare(onnx.into(), &[]).map_err(|cause| HostRun::failed(&nodes, cause))?;
        Ok(HostRun { session, nodes, inputs })
    }

    fn failed(nodes: &[&Node], cause: impl ToString) -> OnnxError {
        let name = |node: Option<&&Node>| node.map(|node| node.name.clone()).unwrap_or_default();
        let cause = cause.to_string();
        OnnxError::Host { first: name(nodes.first()), last: name(nodes.last()), cause }
    }

    pub fn run(&self, tensors: &HashMap<String, Tensor>) -> Result<Vec<Tensor>> {
        let inputs: Vec<Tensor> = self.inputs.iter().map(|name| tensors[name].clone()).collect();
        self.session.run(&inputs).map_err(|cause| HostRun::failed(&self.nodes, cause))
    }
}

pub struct Simulator<'a> {
    pub partition: &'a Partition<'a>,
    /// By the number of their step.
    hosts: HashMap<usize, HostRun<'a>>,
    /// For each layer, the number of the last step that needs its result.
    layer_ends: HashMap<LayerId, usize>,
    /// For each tensor on the host, the number of the last step that needs it.
    tensor_ends: HashMap<String, usize>,
}

impl<'a> Simulator<'a> {
    pub fn new(partition: &'a Partition<'a>) -> Result<Simulator<'a>> {
        let Partition { model, layers, steps, .. } = partition;
        let mut hosts = HashMap::new();
        let mut layer_ends = HashMap::new();
        let mut tensor_ends = HashMap::new();
        for (number, step) in steps.iter().enumerate() {
            match step {
                &Step::Layer(id) => {
                    layer_ends.extend(layers[id].inputs.iter().map(|&input| (input, number)));
                    tensor_ends
                        .extend(layers[id].entry().map(|entry| (entry.tensor.clone(), number)));
                }
                &Step::Leave { layer, .. } => _ = layer_ends.insert(layer, number),
                Step::Host(subgraph) => {
                    let host = HostRun::new(model, subgraph.nodes.clone(), &subgraph.outputs)?;
                    tensor_ends.extend(host.inputs.iter().map(|name| (name.clone(), number)));
                    hosts.insert(number, host);
                }
            }
        }
        tensor_ends.extend(model.outputs.iter().map(|name| (name.clone(), steps.len())));
        Ok(Simulator { partition, hosts, layer_ends, tensor_ends })
    }

    pub fn start(&self, inputs: Vec<Tensor>) -> State {
        let tensors = self.partition.model.inputs.iter().cloned().zip(inputs).collect();
        State { maps: HashMap::new(), tensors }
    }

    /// Runs the step with this number.
    pub fn step(&self, number: usize, state: &mut State) -> Result<()> {
        let Partition { layers, steps, .. } = self.partition;
        match &steps[number] {
            &Step::Layer(id) => {
                let layer = &layers[id];
                let shapes = layer.shapes(layers);
                let inputs = state.inputs_of(layer);
                let map = match &layer.operation {
                    Operation::Enter(entry) => {
                        entry.evaluate(&state.tensors[&entry.tensor], layer.shape)?
                    }
                    Operation::Move(moved) => moved.evaluate(shapes, &inputs),
                    Operation::Compute(operator) => operator.evaluate(shapes, &inputs),
                };

                state.maps.insert(id, map);
            }
            Step::Leave { layer, exit } => {
                let tensor = exit.evaluate(&state.maps[layer], layers[*layer].shape)?;
                state.tensors.insert(exit.tensor.into(), tensor);
            }
            Step::Host(subgraph) => {
                let results = self.hosts[&number].run(&state.tensors)?;
                state.tensors.extend(subgraph.outputs.iter().map(|&name| name.into()).zip(results));
            }
        }
        Ok(())
    }

    /// Frees what no step after this one needs.
    pub fn release(&self, number: usize, state: &mut State) {
        state.maps.retain(|id, _| self.layer_ends.get(id).is_some_and(|&end| end > number));
        state.tensors.retain(|name, _| self.tensor_ends.get(name).is_some_and(|&end| end > number));
    }
}
