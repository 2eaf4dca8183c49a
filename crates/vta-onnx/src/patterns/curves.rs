//! An element-wise function of one tensor, whether it is one node or several.
//!
//! Nothing here knows any function. The engine computes the nodes at many points, and VTA is later
//! given lines that follow those values.

use std::collections::HashMap;
use std::sync::Arc;

use ndarray::Array2;
use vta_compiler::Engine;
use vta_tensor::{DType, Tensor};

use super::{Links, Match, Pattern, rounding};
use crate::engine::Tract;
use crate::layer::NodeId;
use crate::model::Model;
use crate::operators::{Activation, Function, Points};
use crate::proto::Node;

/// The operators that a curve can be made of: those whose results depend only on their operands'
/// values at the same position. Those with many jumps, such as `Floor`, are left out, since lines
/// cannot follow them.
const ELEMENTWISE: &[&str] = &[
    "Abs",
    "Acos",
    "Acosh",
    "Add",
    "And",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Celu",
    "Clip",
    "Cos",
    "Cosh",
    "Div",
    "Elu",
    "Erf",
    "Exp",
    "Gelu",
    "Greater",
    "GreaterOrEqual",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "LeakyRelu",
    "Less",
    "LessOrEqual",
    "Log",
    "Max",
    "Mean",
    "Min",
    "Mish",
    "Mul",
    "Neg",
    "Not",
    "Or",
    "PRelu",
    "Pow",
    "Reciprocal",
    "Relu",
    "Selu",
    "Shrink",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sinh",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Sub",
    "Sum",
    "Swish",
    "Tanh",
    "ThresholdedRelu",
    "Where",
];
/// The search for a curve's start gives up after this many nodes.
const MOST_NODES: usize = 64;

/// The longest curve that ends with this node. Nodes at its start that VTA has exact operators for
/// are left out, since they become a part of the convolution before them at no cost.
pub fn find(links: &Links, last: NodeId) -> Option<Match> {
    let model = links.model;
    let result = model[last].output.first()?.as_str();
    let is_float =
        |tensor: &str| model.types.get(tensor).is_some_and(|of| of.dtype == DType::Float32);
    let shape = model.shape(result);
    let mut nodes: Vec<NodeId> = Vec::new();
    // The tensors that those nodes take from others, and how often they read each.
    let mut open: HashMap<&str, usize> = HashMap::from([(result, *links.readers.get(result)?)]);
    let mut channel_axis = None;
    let mut is_exact = true;
    let mut found = None;
    while is_float(result) && nodes.len() < MOST_NODES {
        let (&tensor, &reads) =
            open.iter().max_by_key(|(tensor, _)| links.producers.get(*tensor))?;
        let Some(&id) = links.producers.get(tensor).filter(|id| !links.taken.contains(id)) else {
            break;
        };
        if reads < links.readers[tensor] {
            break;
        }
        let operands = if let Some(rounding) = rounding::find(links, id) {
            nodes.extend(&rounding.nodes);
            vec![model[rounding.nodes[0]].operand(0)]
        } else if let Some(operands) =
            elementwise_operands(model, &model[id], shape, &mut channel_axis)
        {
            nodes.push(id);
            is_exact &= operands.len() == 1 && has_exact_operator(model, &model[id]);
            operands
        } else {
            break;
        };
        open.remove(tensor);
        operands.into_iter().for_each(|operand| *open.entry(operand).or_default() += 1);
        if let [&source] = Vec::from_iter(open.keys())[..]
            && is_float(source)
            && !std::mem::replace(&mut is_exact, true)
        {
            found = Some((source, nodes.len(), channel_axis));
        }
    }
    let (source, count, channel_axis) = found?;
    nodes.truncate(count);
    nodes.sort();
    let function = Arc::new(tabulate(model, &nodes, source, channel_axis)?);
    Some(Match { pattern: Pattern::Curve { function, channel_axis }, source: source.into(), nodes })
}

/// The operands of an element-wise node that are not constants, which must all have this shape. Its
/// constants may vary along one axis, which must be the same throughout the curve.
fn elementwise_operands<'a>(
    model: &Model,
    node: &'a Node,
    shape: &[usize],
    channel_axis: &mut Option<usize>,
) -> Option<Vec<&'a str>> {
    let is_from_bool = || model.types[node.operand(0)].dtype == DType::Bool;
    if !(ELEMENTWISE.contains(&&*node.op_type) || node.op_type == "Cast" && is_from_bool()) {
        return None;
    }
    let (constants, variables): (Vec<&str>, Vec<&str>) =
        node.reads().into_iter().partition(|name| model.constants.contains_key(*name));
    for extents in constants.into_iter().map(|name| model.shape(name)) {
        for (axis, _) in extents.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            let axis = (axis + shape.len()).checked_sub(extents.len())?;
            (*channel_axis.get_or_insert(axis) == axis).then_some(())?;
        }
    }
    variables.iter().all(|name| model.shape(name) == shape).then_some(variables)
}

/// Whether VTA has an operator for a node with one operand that is not a constant.
fn has_exact_operator(model: &Model, node: &Node) -> bool {
    let is_by_constant = node.op_type == "Div" && model.constants.contains_key(node.operand(1));
    let is_sum = node.op_type == "Sum" && node.input.len() == 2;
    let is_affine = matches!(&*node.op_type, "Add" | "Sub" | "Mul" | "Neg" | "Identity");
    is_affine || is_by_constant || is_sum || Activation::of_node(model, node).is_some()
}

/// Has the engine compute the nodes at every point, for each channel if they differ.
fn tabulate(
    model: &Model,
    nodes: &[NodeId],
    source: &str,
    channel_axis: Option<usize>,
) -> Option<Function> {
    let shape = model.shape(source);
    let columns = channel_axis.map_or(1, |axis| shape[axis]);
    let points = Points::for_columns(columns.max(1));
    let values = points.values();
    let own_extents =
        (0..shape.len()).map(|axis| if Some(axis) == channel_axis { columns } else { 1 });
    let extents = Vec::from_iter(std::iter::once(values.len()).chain(own_extents));
    let input = Tensor::from_fn(extents, |at| values[at / columns]).ok()?;

    let nodes = Vec::from_iter(nodes.iter().map(|&id| &model[id]));
    let mut alone = Model::default();
    for name in nodes.iter().flat_map(|node| node.reads().into_iter().chain(node.results())) {
        alone.types.insert(name.into(), model.types[name].clone());
        alone.constants.extend(model.constants.get(name).map(|value| (name.into(), value.clone())));
    }
    alone.types.insert(source.into(), input.tensor_type().clone());
    let (onnx, _) = alone.extract(&nodes, &[&nodes.last()?.output[0]]);
    let table = Tract.prepare(onnx.into(), &[]).ok()?.run(&[input]).ok()?.pop()?.into_vec().ok()?;
    Some(Function::new(points, Array2::from_shape_vec((values.len(), columns), table).ok()?))
}
