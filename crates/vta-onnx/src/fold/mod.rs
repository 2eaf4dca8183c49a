//! Finds every tensor's type, and computes whatever does not depend on the inputs.
//!
//! The engine does both, for one plain node at a time, so that an error names its node and sizes that
//! the graph computes are constants by the time that they are used.

mod growth;
mod order;
mod quantised;

use std::collections::{HashMap, HashSet};

use vta_compiler::Engine;
use vta_tensor::{Tensor, TensorType};

use crate::engine::{self, Tract};
use crate::error::{OnnxError, Result};
use crate::model::{Bounds, GENERATED_MARK, Model};
use crate::normalise::{Axes, axes_of};
use crate::proto::Node;
use crate::stored::check_size;
pub use order::needed;

/// The engine can type these nodes without their weights, which are costly to hand over.
const TYPED_WITHOUT_VALUES: [&str; 5] = ["Conv", "ConvTranspose", "Gemm", "MatMul", "Gather"];

/// A model that grows by one node at a time.
#[derive(Default)]
pub struct Folder {
    model: Model,
    /// The index of the node that makes each tensor.
    producers: HashMap<String, usize>,
    /// For each 8-bit tensor of a quantised model, the float tensor that it stands for.
    real_values: HashMap<String, quantised::RealValue>,
    /// For the result of each `Identity` that was left out, its operand.
    aliases: HashMap<String, String>,
    /// The model's results, which must keep their names.
    results: HashSet<String>,
    /// The size of all the constants that have been computed.
    computed_bytes: u64,
}

impl Folder {
    /// Starts from a model that has its inputs, its stored constants and the names of its results.
    pub fn new(model: Model) -> Folder {
        Folder { results: model.outputs.iter().cloned().collect(), model, ..Folder::default() }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The name under which the model has a tensor.
    pub fn resolve<'a>(&'a self, tensor: &'a str) -> &'a str {
        self.aliases.get(tensor).map_or(tensor, String::as_str)
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.model.types.contains_key(name) || self.aliases.contains_key(name)
    }

    pub fn producer(&self, tensor: &str) -> Option<&Node> {
        self.producers.get(tensor).map(|&index| &self.model.nodes[index])
    }

    pub fn add_constant(&mut self, name: &str, value: Tensor) {
        self.model.add_constant(name, value);
    }

    pub fn state_range(&mut self, tensor: &str, range: Bounds) {
        self.model.stated_ranges.insert(tensor.into(), range);
    }

    /// Adds a plain node, or the constants that it makes.
    pub fn add(&mut self, mut node: Node) -> Result<()> {
        if node.name.is_empty() {
            node.name = node.output.concat();
        }
        for name in &mut node.input {
            *name = self.resolve(name).into();
        }
        self.check_names(&node)?;
        if let Some(nodes) = self.in_floats(&node) {
            return nodes.into_iter().try_for_each(|node| self.add(node));
        }
        if node.op_type == "Identity" && !self.results.contains(&node.output[0]) {
            self.aliases.insert(node.output[0].clone(), node.operand(0).into());
            return Ok(());
        }
        if node.reads().iter().all(|&name| self.model.constants.contains_key(name)) {
            return self.compute(&node);
        }
        let needs_values = !TYPED_WITHOUT_VALUES.contains(&&*node.op_type);
        let types = self.result_types(&node, if needs_values { 0 } else { node.input.len() })?;
        for (name, of) in node.results().zip(types) {
            let cause = "the shape of its result depends on the input's values, and must be fixed";
            let of = of.ok_or_else(|| OnnxError::node(&node, cause))?;
            check_size(name, &of)?;
            self.model.types.insert(name.into(), of);
            self.producers.insert(name.into(), self.model.nodes.len());
        }
        self.model.nodes.push(node);
        Ok(())
    }

    fn check_names(&self, node: &Node) -> Result<()> {
        if let Some(name) = node.reads().iter().find(|&&name| !self.model.types.contains_key(name))
        {
            let cause = format!("it reads `{name}`, which nothing before it makes");
            return Err(OnnxError::node(node, cause));
        }
        let mut own = HashSet::new();
        match node.results().find(|&name| self.is_taken(name) || !own.insert(name)) {
            Some(name) => Err(OnnxError::node(node, format!("`{name}` is made twice"))),
            None if node.output[0].is_empty() => {
                Err(OnnxError::node(node, "its result has no name"))
            }
            None => Ok(()),
        }
    }

    /// Computes the results of a node that reads only constants.
    fn compute(&mut self, node: &Node) -> Result<()> {
        if node.op_type == "Identity" {
            let value = self.model.constants[node.operand(0)].clone();
            self.model.add_constant(&node.output[0], value);
            return Ok(());
        }
        if let Some(values) = self.results_for_empty_operand(node)? {
            node.results().zip(values).for_each(|(name, value)| self.add_constant(name, value));
            return Ok(());
        }
        // The engine computes these only on inputs. They cannot grow past a few times their operands.
        let hidden = match &*node.op_type {
            "NonZero" => 1,
            "NonMaxSuppression" => 2,
            _ => self.check_growth(node).map(|()| 0)?,
        };
        let operand = |name: &String| self.model.constants[name].clone();
        let inputs = Vec::from_iter(node.input.iter().take(hidden).map(operand));
        let onnx = self.alone(node, hidden);
        let values = Tract.prepare(onnx.into(), &[]).and_then(|prepared| prepared.run(&inputs));
        for (name, value) in node.results().zip(values.map_err(|_| self.unfit(node))?) {
            self.count_computed(name, &value)?;
            self.model.add_constant(name, value);
        }
        Ok(())
    }

    /// The results of a node of constants, if an empty operand leaves nothing to compute. The engine's
    /// arithmetic reads a first value even where there is none.
    fn results_for_empty_operand(&mut self, node: &Node) -> Result<Option<Vec<Tensor>>> {
        let is_empty = |of: &TensorType| of.elements() == 0;
        if !node.reads().iter().any(|&name| is_empty(&self.model.types[name])) {
            return Ok(None);
        }
        if node.op_type.starts_with("Scatter") {
            return Ok(Some(vec![self.model.constants[node.operand(0)].clone()]));
        }
        let hidden = if axes_of(node) == Axes::Broadcast { node.input.len() } else { 1 };
        let types = self.result_types(node, hidden)?.into_iter();
        let types: Option<Vec<_>> = types.map(|of| of.filter(is_empty)).collect();
        Ok(types.map(|types| types.iter().map(Tensor::zeros).collect()).transpose()?)
    }

    /// The types of a node's results, with `None` where a shape depends on values. The engine is not
    /// told the values of the first `hidden` operands.
    fn result_types(&mut self, node: &Node, hidden: usize) -> Result<Vec<Option<TensorType>>> {
        if node.op_type == "Identity" {
            return Ok(vec![self.model.types.get(node.operand(0)).cloned()]);
        }
        engine::result_types(&self.alone(node, hidden)).map_err(|_| self.unfit(node))
    }

    /// A node as a model of its own, in which the first `hidden` operands are inputs even if their
    /// values are known.
    fn alone(&mut self, node: &Node, hidden: usize) -> Vec<u8> {
        let mut asked = node.clone();
        let stand_in = |index: usize| format!("{}{GENERATED_MARK}operand{index}", node.output[0]);
        for (index, name) in asked.input.iter_mut().enumerate().take(hidden) {
            if let Some(of) = self.model.types.get(name).cloned() {
                *name = stand_in(index);
                self.model.types.insert(name.clone(), of);
            }
        }
        let results: Vec<&str> = node.results().collect();
        let (onnx, _) = self.model.extract(&[&asked], &results);
        for index in 0..hidden {
            self.model.types.remove(&stand_in(index));
        }
        onnx
    }

    /// The error for a node that the engine does not take.
    fn unfit(&self, node: &Node) -> OnnxError {
        let operands = node.input.iter().filter_map(|name| self.model.types.get(name));
        let operands: Vec<String> = operands.take(8).map(ToString::to_string).collect();
        let cause = format!(
            "the host cannot compute {} for the operands {}; check the model with onnx.checker, and \
             if it is sound, export this node with other types or in simpler operators",
            node.op_type,
            operands.join(", ")
        );
        OnnxError::node(node, cause)
    }

    /// The model, without the nodes and the constants that its results do not need.
    pub fn finish(self) -> Result<Model> {
        let mut model = self.model;
        if let Some(name) = model.outputs.iter().find(|&name| !model.types.contains_key(name)) {
            return Err(OnnxError::tensor(
                name,
                "it is a result of the model, but no node makes it",
            ));
        }
        model.nodes = needed(model.nodes, &model.outputs);
        let mut read: HashSet<&str> = model.nodes.iter().flat_map(Node::reads).collect();
        read.extend(model.outputs.iter().map(String::as_str));
        model.constants.retain(|name, _| read.contains(&**name));
        model.check()?;
        Ok(model)
    }
}
