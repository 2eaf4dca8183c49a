//! Hands the engine one node at a time.
//!
//! Given several, it rewrites them together, and some of its rewrites change the result: `c - conv(x)`
//! becomes a convolution with the same weights, and a stride moves ahead of the norm before it. Node by
//! node, a model is right if each of its operators is. Preparing it also takes linear time that way.

use std::collections::{HashMap, HashSet};

use prost::Message;
use prost::bytes::Bytes;
use tract::prelude::*;
use vta_compiler::PreparedSubgraph;
use vta_tensor::Tensor;

use super::{CANNOT_RUN, Result, datum_type, from_engine, guarded, load, to_engine, types_of};
use crate::fold::needed;
use crate::proto::{GraphProto, ModelProto, Node, OperatorSet, TensorProto, ValueInfo};
use crate::stored;

/// A table of so many bytes is given to the engine as an operand. As part of a model, it would be
/// copied four times on its way in.
const LARGE_TABLE_BYTES: usize = 1 << 20;

/// A model that is ready to run.
pub(super) struct Steps {
    inputs: Vec<String>,
    /// The large constants that are only looked up in.
    tables: HashMap<String, tract::Tensor>,
    steps: Vec<Step>,
    outputs: Vec<String>,
}

struct Step {
    runnable: Runnable,
    operands: Vec<String>,
    /// Each with the type that later steps were prepared for.
    results: Vec<(String, DatumType)>,
    /// The operands that no later step reads. The engine may write its results over them.
    last_uses: Vec<String>,
}

/// What is known of a model's tensors before it runs.
struct Known {
    operator_sets: Vec<OperatorSet>,
    constants: HashMap<String, TensorProto>,
    variables: HashMap<String, ValueInfo>,
}

/// Whether a constant is large, and only ever the table of a `Gather`.
fn is_large_table(constant: &TensorProto, nodes: &[Node]) -> bool {
    let name = constant.name.as_str();
    let looks_up = |node: &Node| node.op_type == "Gather" && node.operand(1) != name;
    constant.raw_data.len() >= LARGE_TABLE_BYTES
        && nodes.iter().filter(|node| node.reads().contains(&name)).all(looks_up)
}

impl Known {
    /// Makes a variable of a constant whose values are plain bytes, and gives those values.
    fn take_out(&mut self, name: &str) -> Option<tract::Tensor> {
        let constant = self.constants.get(name)?;
        let of = stored::type_of(constant).ok()?;
        let bytes = Some(&constant.raw_data).filter(|raw| of.bytes().ok() == Some(raw.len()))?;
        let value = tract::Tensor::from_bytes(datum_type(of.dtype).ok()?, &of.shape, bytes).ok()?;
        self.constants.remove(name);
        self.variables.insert(name.into(), ValueInfo::new(name, Some(&of)));
        Some(value)
    }

    /// The engine's model of one node, or of none, and the names of its inputs.
    fn load(&self, node: Option<&Node>, results: &[&str]) -> Result<(Model, Vec<String>)> {
        let mut graph = GraphProto { node: Vec::from_iter(node.cloned()), ..GraphProto::default() };
        let mut seen = HashSet::new();
        let reads = node.map_or_else(|| results.into(), Node::reads);
        for name in reads.into_iter().filter(|&name| seen.insert(name)) {
            match self.constants.get(name) {
                Some(value) => graph.initializer.push(value.clone()),
                None => graph.input.push(self.variables.get(name).ok_or(name)?.clone()),
            }
        }
        graph.output = results.iter().map(|name| ValueInfo::new(name, None)).collect();
        let operands = graph.input.iter().map(|input| input.name.clone()).collect();
        Ok((load(&ModelProto::new(graph, self.operator_sets.clone()).encode_to_vec())?, operands))
    }

    /// Makes a step of a model, and notes the types of its results. There is none if their shapes
    /// depend on values.
    fn step(
        &mut self,
        model: Model,
        operands: Vec<String>,
        names: &[&str],
    ) -> Result<Option<Step>> {
        let mut results = Vec::new();
        for (&name, of) in names.iter().zip(types_of(&model)?) {
            let Some(of) = of else { return Ok(None) };
            self.variables.insert(name.into(), ValueInfo::new(name, Some(&of)));
            results.push((name.into(), datum_type(of.dtype)?));
        }
        Ok(Some(Step {
            runnable: model.into_runnable()?,
            operands,
            results,
            last_uses: Vec::new(),
        }))
    }
}

impl Steps {
    /// `None` if the model has but one node and no large table, or cannot be divided because it computes
    /// with shapes or holds graphs. The importer's subgraphs do neither, but one in a graph file may.
    pub(super) fn of(onnx: Bytes) -> Result<Option<Steps>> {
        let file = ModelProto::decode(onnx)?;
        let graph = file.graph.unwrap_or_default();
        let stands_alone = |node: &Node| {
            !matches!(&*node.op_type, "Shape" | "Size")
                && node.attribute.iter().all(|attribute| attribute.g.is_none())
        };
        let tables = graph.initializer.iter().filter(|it| is_large_table(it, &graph.node));
        let tables = Vec::from_iter(tables.map(|table| table.name.clone()));
        if (graph.node.len() < 2 && tables.is_empty())
            || !file.functions.is_empty()
            || !graph.node.iter().all(stands_alone)
        {
            return Ok(None);
        }
        let constants = graph.initializer.into_iter().map(|value| (value.name.clone(), value));
        let mut known = Known {
            operator_sets: file.opset_import,
            constants: constants.collect(),
            variables: graph
                .input
                .iter()
                .map(|input| (input.name.clone(), input.clone()))
                .collect(),
        };
        let mut inputs = Vec::from_iter(graph.input.into_iter().map(|input| input.name));
        inputs.retain(|name| !known.constants.contains_key(name));
        let with_values = |name: String| known.take_out(&name).map(|values| (name, values));
        let tables = tables.into_iter().filter_map(with_values).collect();
        let outputs = Vec::from_iter(graph.output.into_iter().map(|output| output.name));

        let mut steps = Vec::new();
        for node in needed(graph.node, &outputs) {
            let results = Vec::from_iter(node.results());
            let (model, operands) = known.load(Some(&node), &results)?;
            if operands.is_empty() {
                let values = model.into_runnable()?.run(Vec::<tract::Tensor>::new())?;
                for (&name, value) in results.iter().zip(&values) {
                    known
                        .constants
                        .insert(name.into(), TensorProto::new(name, &from_engine(value)?));
                }
                continue;
            }
            let Some(step) = known.step(model, operands, &results)? else { return Ok(None) };
            steps.push(step);
        }
        for name in &outputs {
            if known.constants.contains_key(name) {
                let (model, operands) = known.load(None, &[name])?;
                steps.extend(known.step(model, operands, &[name])?);
            }
        }
        let mut read_later: HashSet<String> = outputs.iter().cloned().collect();
        for step in steps.iter_mut().rev() {
            step.last_uses.clone_from(&step.operands);
            step.last_uses.retain(|name| read_later.insert(name.clone()));
        }
        Ok(Some(Steps { inputs, tables, steps, outputs }))
    }
}

impl PreparedSubgraph for Steps {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        guarded(CANNOT_RUN, || {
            let tables = self.tables.iter().map(|(name, table)| (name.as_str(), table.clone()));
            let mut values: HashMap<&str, tract::Tensor> = tables.collect();
            for (name, input) in self.inputs.iter().zip(inputs) {
                values.insert(name, to_engine(input)?);
            }
            for step in &self.steps {
                let operands =
                    Vec::from_iter(step.operands.iter().map(|name| values[&**name].clone()));
                for name in &step.last_uses {
                    values.remove(&**name);
                }
                for ((name, of), value) in step.results.iter().zip(step.runnable.run(operands)?) {
                    values.insert(name, value.convert_to(*of)?);
                }
            }
            self.outputs.iter().map(|name| from_engine(&values[&**name])).collect()
        })
    }
}
