//! Counts the work that ONNX nodes are for the host's CPU, from which a target predicts their time.
//!
//! The factors below follow the instructions that the inference engine executes for each operator.
//! What it does one value at a time counts as moved values. `docs/measurements.md` has the method.

use std::time::Instant;

use vta_compiler::{Engine, EngineError};
use vta_hw_config::OperatorWork;
use vta_tensor::Tensor;

use crate::Tract;
use crate::model::Model;
use crate::proto::Node;

/// The work of one run of these nodes on the host.
pub fn operator_work<'a>(model: &Model, nodes: impl IntoIterator<Item = &'a Node>) -> OperatorWork {
    let mut total = OperatorWork::default();
    for node in nodes {
        total += work_of(model, node);
    }
    total
}

fn work_of(model: &Model, node: &Node) -> OperatorWork {
    let size = |tensor: &str| model.types.get(tensor).map_or(0, |ty| ty.elements() as u64);
    let operand = size(node.operand(0));
    let results: u64 = node.results().map(size).sum();
    let mut work = OperatorWork { nodes: 1, macs: model.macs(node), ..OperatorWork::default() };
    match node.op_type.as_str() {
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" | "Dropout" => {}
        "Transpose" | "Pad" | "Expand" | "Tile" | "DepthToSpace" | "SpaceToDepth" => {
            work.moved = results;
        }
        "Gather" => work.arithmetic = results,
        // The operands are rearranged for the matrix product's kernel, which groups do not fill.
        "Conv" | "ConvTranspose" | "ConvInteger" | "Gemm" | "MatMul" | "MatMulInteger" => {
            let is_grouped = node.int("group").is_some_and(|groups| groups > 1);
            work.moved = if is_grouped { work.macs / 3 } else { operand + results };
        }
        "Relu" | "LeakyRelu" | "PRelu" | "HardSwish" => work.arithmetic = 2 * results,
        // These are polynomials.
        "Sigmoid" | "Tanh" => work.arithmetic = 3 * results,
        "Clip" | "HardSigmoid" => work.arithmetic = 4 * results,
        "Erf" | "Gelu" => work.arithmetic = 6 * results,
        "LSTM" | "GRU" | "RNN" => work.arithmetic = 20 * results,
        "LayerNormalization" | "InstanceNormalization" | "GroupNormalization" => {
            work.arithmetic = 11 * operand;
        }
        "Exp" | "Log" | "Softplus" | "Mish" | "ReduceLogSumExp" => work.transcendental = operand,
        "Softmax" | "LogSoftmax" => {
            work.transcendental = operand;
            work.arithmetic = 3 * operand;
            // Along any axis but the last, the engine takes a far slower way.
            let shape = model.shape(node.operand(0));
            let axis = node.int("axis").unwrap_or(-1).rem_euclid(shape.len().max(1) as i64);
            let after = shape.iter().skip(usize::try_from(axis).unwrap_or(0) + 1);
            work.moved = if after.product::<usize>() > 1 { 65 * operand } else { 0 };
        }
        // These call the C library for each value.
        "Elu" | "Selu" | "Celu" | "Sin" | "Cos" | "Tan" | "Asin" | "Acos" | "Atan" | "Sinh"
        | "Cosh" | "Asinh" | "Acosh" | "Atanh" => work.moved = 4 * results,
        "Pow" if model.floats(node.operand(1)) == Some(&[2.0]) => work.arithmetic = results,
        "Pow" | "LRN" => work.moved = 10 * results,
        "MaxPool" | "AveragePool" | "LpPool" => {
            let kernel = node.ints("kernel_shape").unwrap_or_default().iter();
            let taps =
                kernel.map(|extent| extent.unsigned_abs()).fold(results, u64::saturating_mul);
            work.moved = if node.op_type == "MaxPool" { taps / 2 } else { taps };
        }
        "Resize" if node.text("mode").is_none_or(|mode| mode == "nearest") => {
            work.arithmetic = results;
        }
        "Resize" | "GridSample" | "RoiAlign" => work.moved = 14 * results,
        // Other element-wise operators, reductions and copies of whole runs visit each value once.
        _ => work.arithmetic = operand.max(results),
    }
    work
}

impl Tract {
    /// Times the engine on this CPU, and gives the figures of a target's host by name.
    pub fn measure_rates() -> Result<[(&'static str, f64); 5], EngineError> {
        let sums_and_products = |length| ["Add", "Mul"].repeat(length);
        let per_value = |operators: &[&str], count: fn(OperatorWork) -> u64| {
            nanoseconds_per_unit(operators, 256, count)
        };
        Ok([
            ("node_ns", nanoseconds_per_unit(&sums_and_products(32), 2, |work| work.nodes)?),
            ("mac_ns", per_value(&["MatMul"], |work| work.macs)?),
            ("arithmetic_ns", per_value(&sums_and_products(8), |work| work.arithmetic)?),
            (
                "transcendental_ns",
                per_value(&["Exp", "Log"].repeat(2), |work| work.transcendental)?,
            ),
            ("moved_ns", per_value(&["Transpose"], |work| work.moved)?),
        ])
    }
}

/// Runs a chain of operators on a square matrix, and divides its median time by a count of its work.
fn nanoseconds_per_unit(
    operators: &[&str],
    side: usize,
    count: fn(OperatorWork) -> u64,
) -> Result<f64, EngineError> {
    let input = Tensor::from_fn([side, side], |_| 0.5_f32)?;
    let names: Vec<String> = (0..=operators.len()).map(|link| format!("t{link}")).collect();
    let mut model = Model::default();
    model.types.extend(names.iter().map(|name| (name.clone(), input.tensor_type().clone())));
    for (&operator, link) in operators.iter().zip(names.windows(2)) {
        let arity = if matches!(operator, "Add" | "Mul" | "MatMul") { 2 } else { 1 };
        model.nodes.push(Node::new(operator, &[&*link[0], &names[0]][..arity], &link[1]));
    }
    let (onnx, _) = model.extract(&Vec::from_iter(&model.nodes), &[&names[operators.len()]]);
    let subgraph = Tract.prepare(onnx.into(), std::slice::from_ref(input.tensor_type()))?;
    let mut seconds = [0.0; 5];
    for time in &mut seconds {
        let started = Instant::now();
        subgraph.run(std::slice::from_ref(&input))?;
        *time = started.elapsed().as_secs_f64();
    }
    seconds.sort_by(f64::total_cmp);
    let units = count(operator_work(&model, &model.nodes));
    Ok((seconds[2] * 1e12 / units as f64).round() / 1e3)
}
