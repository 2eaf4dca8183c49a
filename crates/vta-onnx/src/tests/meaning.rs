//! Nodes that the engine would misread, with the values that ONNX defines for them.

use vta_compiler::Engine;
use vta_tensor::Tensor;

use super::errors::says;
use super::{Net, ints};
use crate::Tract;
use crate::proto::{Attribute, AttributeKind, GraphProto, Node, ValueInfo};

impl Net {
    /// The first result of the normalised model, computed in floats.
    pub(super) fn exact(&self, x: &[f32]) -> Tensor {
        let model = self.folded();
        let nodes: Vec<&Node> = model.nodes.iter().collect();
        let (onnx, _) = model.extract(&nodes, &[&model.outputs[0]]);
        let x = Tensor::new(model.shape("x"), x.to_vec()).unwrap();
        Tract.prepare(onnx.into(), &[]).unwrap().run(&[x]).unwrap().remove(0)
    }

    #[track_caller]
    pub(super) fn gives(&self, x: &[f32], expected: &[f32]) {
        let found = self.exact(x);
        let found = found.as_slice::<f32>().unwrap();
        let is_near = |(&found, &expected): (&f32, &f32)| {
            found == expected || (found - expected).abs() <= 1e-4 * expected.abs().clamp(1.0, 1e9)
        };
        let matches = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
        assert!(matches, "{found:?} instead of {expected:?} from\n{}", self.folded());
    }
}

/// A model of one node, whose operand `x` has this shape.
fn single(opset: i64, shape: &[usize], operator: &str, attributes: &[(&str, Attribute)]) -> Net {
    let mut net = Net { opset, ..Net::new(shape) };
    net.with(operator, &["x"], attributes);
    net
}

fn resized(opset: i64, pixels: usize, scale: f32, attributes: &[(&str, Attribute)]) -> Net {
    let mut net = Net { opset, ..Net::new(&[1, 1, 1, pixels]) };
    let scales = net.constant(&[4], vec![1.0, 1.0, 1.0, scale]);
    match opset {
        ..10 => net.with("Upsample", &["x", &scales], attributes),
        10 => net.with("Resize", &["x", &scales], attributes),
        _ => net.with("Resize", &["x", "", &scales], attributes),
    };
    net
}

#[test]
fn resizing_follows_its_operator_set_and_its_scale() {
    resized(9, 2, 3.0, &[]).gives(&[1.0, 2.0], &[1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    resized(10, 2, 2.0, &[("mode", "linear".into())]).gives(&[1.0, 3.0], &[1.0, 2.0, 3.0, 3.0]);
    let floor =
        [("coordinate_transformation_mode", "asymmetric".into()), ("nearest_mode", "floor".into())];
    let ramp = [0.0, 1.0, 2.0, 3.0, 4.0];
    resized(13, 4, 2.2, &floor).gives(&ramp[..4], &[0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0]);
    let corners =
        [("coordinate_transformation_mode", "align_corners".into()), ("mode", "linear".into())];
    resized(13, 5, 0.5, &corners).gives(&ramp, &[0.0, 4.0]);
}

#[test]
fn a_slice_with_steps_keeps_its_start_after_a_convolution() {
    let sliced = |lists: [&[i64]; 4]| {
        let mut net = Net::new(&[1, 1, 2, 4]);
        let two = net.constant(&[1, 1, 1, 1], vec![2f32]);
        let doubled = net.op("Conv", &["x", &two]);
        let [starts, ends, axes, steps] = lists.map(|list| net.list(list));
        net.op("Slice", &[&doubled, &starts, &ends, &axes, &steps]);
        net
    };
    let x = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    sliced([&[1], &[4], &[3], &[2]]).gives(&x, &[2.0, 6.0, 10.0, 14.0]);
    sliced([&[1, -1], &[4, -9], &[3, 2], &[2, -1]]).gives(&x, &[10.0, 14.0, 2.0, 6.0]);
    sliced([&[1, 0], &[4, 0], &[3, 2], &[2, 1]]).gives(&x, &[]);
}

#[test]
fn a_constant_less_or_over_a_convolution_is_no_convolution() {
    let after_convolution = |operator| {
        let mut net = Net::new(&[1, 1, 3]);
        let weights = net.constant(&[2, 1, 2], vec![1f32, 1.0, 2.0, 0.0]);
        let sums = net.op("Conv", &["x", &weights]);
        let constant = net.constant(&[1, 2, 1], vec![12f32, 24.0]);
        net.op(operator, &[&constant, &sums]);
        net
    };
    after_convolution("Sub").gives(&[1.0, 2.0, 4.0], &[9.0, 6.0, 22.0, 20.0]);
    after_convolution("Div").gives(&[1.0, 2.0, 4.0], &[4.0, 2.0, 12.0, 6.0]);
}

#[test]
fn a_norm_sees_the_pixels_that_a_stride_after_it_skips() {
    let mut net = Net::new(&[1, 1, 4]);
    let [one, zero] = [1f32, 0.0].map(|value| net.constant(&[1], vec![value]));
    let normalised = net.op("InstanceNormalization", &["x", &one, &zero]);
    let weights = net.constant(&[1, 1, 1], vec![3f32]);
    net.with("Conv", &[&normalised, &weights], &[("strides", ints([2]))]);
    // The mean is 0 and the deviation 5.
    net.gives(&[1.0, -1.0, 7.0, -7.0], &[0.6, 4.2]);
}

#[test]
fn the_error_function_keeps_its_digits_near_zero() {
    let x = [1e-7, -1e-4, 0.19, 0.21, -2.0];
    let expected = [1.128_379e-7, -1.128_379e-4, 0.211_839_9, 0.233_521_9, -0.995_322_3];
    let found = single(17, &[5], "Erf", &[]).exact(&x);
    for (found, expected) in found.as_slice::<f32>().unwrap().iter().zip(expected) {
        assert!((found / expected - 1.0).abs() < 1e-5, "{found} instead of {expected}");
    }
}

#[test]
fn padding_may_be_negative_or_wrap_round() {
    let padded = |pads: [i64; 2], mode: &str| {
        let mut net = Net { opset: 19, ..Net::new(&[3]) };
        let pads = net.list(&pads);
        net.with("Pad", &["x", &pads], &[("mode", mode.into())]);
        net
    };
    let x = [1.0, 2.0, 3.0];
    padded([2, -1], "constant").gives(&x, &[0.0, 0.0, 1.0, 2.0]);
    padded([-1, 1], "reflect").gives(&x, &[2.0, 3.0, 2.0]);
    padded([0, 4], "reflect").gives(&x, &[1.0, 2.0, 3.0, 2.0, 1.0, 2.0, 3.0]);
    padded([1, 2], "wrap").gives(&x, &[3.0, 1.0, 2.0, 3.0, 1.0, 2.0]);
}

#[test]
fn transposed_convolutions_share_out_their_padding() {
    let transposed = |attributes: &[(&str, Attribute)]| {
        let mut net = Net::new(&[1, 1, 2]);
        let weights = net.constant(&[1, 1, 3], vec![1f32, 2.0, 3.0]);
        let attributes = [attributes, &[("strides", ints([2]))]].concat();
        // The bias is left out by an empty name.
        net.with("ConvTranspose", &["x", &weights, ""], &attributes);
        net
    };
    let x = [1.0, 10.0];
    transposed(&[]).gives(&x, &[1.0, 2.0, 13.0, 20.0, 30.0]);
    transposed(&[("auto_pad", "SAME_UPPER".into())]).gives(&x, &[1.0, 2.0, 13.0, 20.0]);
    transposed(&[("auto_pad", "SAME_LOWER".into())]).gives(&x, &[2.0, 13.0, 20.0, 30.0]);
    transposed(&[("output_shape", ints([2]))]).gives(&x, &[13.0, 20.0]);
    transposed(&[("output_shape", ints([6]))]).gives(&x, &[1.0, 2.0, 13.0, 20.0, 30.0, 0.0]);
}

#[test]
fn an_average_counts_its_padding_but_not_its_overhang() {
    let window = [("kernel_shape", ints([3])), ("strides", ints([2])), ("pads", ints([1, 0]))];
    let counted =
        [&window[..], &[("ceil_mode", 1.into()), ("count_include_pad", 1.into())]].concat();
    single(17, &[1, 1, 3], "AveragePool", &counted).gives(&[3.0, 6.0, 8.0], &[3.0, 7.0]);
}

#[test]
fn curves_heed_their_attributes_and_do_not_overflow() {
    let curve = |operator, attributes: &[_]| single(24, &[2], operator, attributes);
    curve("Swish", &[("alpha", 0.5.into())]).gives(&[2.0, -2.0], &[1.462_117, -0.537_883]);
    curve("Celu", &[("alpha", 2.0.into())]).gives(&[3.0, -2.0], &[3.0, -1.264_241]);
    curve("Softplus", &[]).gives(&[200.0, 0.0], &[200.0, std::f32::consts::LN_2]);
    curve("LogSoftmax", &[]).gives(&[200.0, 0.0], &[0.0, -200.0]);
    curve("ReduceLogSumExp", &[]).gives(&[200.0, 200.0], &[200.693_15]);
    curve("ReduceMax", &[]).gives(&[f32::NEG_INFINITY; 2], &[f32::NEG_INFINITY]);
    curve("ReduceMax", &[]).gives(&[f32::MIN; 2], &[f32::MIN]);
    single(17, &[1, 1, 2], "GlobalLpPool", &[]).gives(&[3.0, -4.0], &[5.0]);
}

#[test]
fn an_old_softmax_covers_all_later_axes() {
    single(11, &[1, 2, 2], "Softmax", &[]).gives(&[0.0; 4], &[0.25; 4]);
    single(13, &[1, 2, 2], "Softmax", &[]).gives(&[0.0; 4], &[0.5; 4]);
}

#[test]
fn whole_numbers_divide_towards_zero() {
    let mut net = Net::new(&[2]);
    let whole = net.with("Cast", &["x"], &[("to", 7.into())]);
    let divisor = net.scalar(2i64);
    let half = net.op("Div", &[&whole, &divisor]);
    net.with("Cast", &[&half], &[("to", 1.into())]);
    net.gives(&[-7.9, 7.9], &[-3.0, 3.0]);
}

#[test]
fn a_whole_quotient_is_not_rounded_down() {
    let mut net = Net::new(&[2]);
    let divisor = net.scalar(41f32);
    let quotient = net.op("Div", &["x", &divisor]);
    net.op("Floor", &[&quotient]);
    net.gives(&[41.0, 82.0], &[1.0, 2.0]);
}

fn recurrent(attributes: &[(&str, Attribute)]) -> Net {
    let mut net = Net::new(&[2, 1, 1]);
    let weight = net.constant(&[1, 1, 1], vec![1f32]);
    net.with("RNN", &["x", &weight, &weight], attributes);
    net
}

#[test]
fn recurrent_layers_run_in_their_direction_or_are_refused() {
    let (once, twice) = (1f32.tanh(), 1f32.tanh().tanh());
    recurrent(&[]).gives(&[1.0, 0.0], &[once, twice]);
    recurrent(&[("direction", "reverse".into())]).gives(&[0.0, 1.0], &[twice, once]);
    // With the batch first, these are two sequences of one step.
    recurrent(&[("layout", 1.into())]).gives(&[1.0, 0.0], &[once, 0.0]);

    let kind = AttributeKind::Texts as i32;
    let relu = Attribute { strings: vec![b"Relu".into()], kind, ..Attribute::default() };
    let refused = recurrent(&[("activations", relu)]).import_with(None);
    says(refused, &["node `RNN0` (RNN)", "activations=[\"Relu\"]", "export it with Tanh"]);
    says(recurrent(&[("clip", 3.0.into())]).import_with(None), &["`RNN0`", "attribute `clip`"]);
}

#[test]
fn what_nobody_reads_is_refused() {
    let refused =
        |operator, attributes: &[_]| single(17, &[1, 4], operator, attributes).import_with(None);
    says(refused("Relu", &[("slope", 0.1.into())]), &["node `Relu0` (Relu)", "attribute `slope`"]);
    says(refused("Elu", &[("alpha", 1.into())]), &["`alpha` must be a float"]);
    says(refused("Gelu", &[("approximate", "sigmoid".into())]), &["\"sigmoid\"", "none, tanh"]);
    says(refused("Softmax", &[("axis", 2.into())]), &["axis 2", "only 2 axes"]);
    says(refused("RandomNormalLike", &[]), &["give the random values as an input"]);
    says(single(99, &[1], "Relu", &[]).import_with(None), &["operator set 99"]);

    let mut foreign = single(17, &[1], "Relu", &[]);
    foreign.graph.node[0].domain = "acme".into();
    says(foreign.import_with(None), &["node `Relu0` (Relu)", "the domain `acme`"]);
}

#[test]
fn the_engine_is_not_quoted() {
    let mut net = Net::new(&[2, 3]);
    let other = net.uniform(&[4, 2], 0.0, 1.0);
    net.op("MatMul", &["x", &other]);
    let message = net.import_with(None).unwrap_err().to_string();
    let start = "node `MatMul0` (MatMul): the host cannot compute MatMul for the operands \
                 float32[2, 3], float32[4, 2]; check the model";
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn a_constant_is_held_to_the_limit_before_it_is_made() {
    let refused = |make: &dyn Fn(&mut Net, &str) -> String| {
        let mut net = Net::new(&[1]);
        let column = net.uniform(&[1 << 17, 1], 0.0, 1.0);
        let huge = make(&mut net, &column);
        net.op("Add", &["x", &huge]);
        says(net.import_with(None), &["past the limit of 268435456"]);
    };
    for (operator, list) in [("Tile", [1 << 20, 1]), ("Expand", [1, 1 << 20])] {
        refused(&|net, column| {
            let list = net.list(&list);
            net.op(operator, &[column, &list])
        });
    }
    for operator in ["Mul", "MatMul"] {
        refused(&|net, column| {
            let row = net.transpose(column, &[1, 0]);
            net.op(operator, &[column, &row])
        });
    }
    refused(&|net, column| {
        let pads = net.list(&[0, 0, 0, 1 << 20]);
        net.op("Pad", &[column, &pads])
    });
    refused(&|net, _| {
        let [start, limit, step] = [0f32, 1e12, 1.0].map(|value| net.scalar(value));
        net.op("Range", &[&start, &limit, &step])
    });
}

/// An `If` between the input's negation and its size, whose branches use the same names.
fn choose(net: &mut Net, condition: &str, x: &str) -> String {
    let branch = |operator| {
        let node = vec![Node::new(operator, &[x], "inner")];
        GraphProto { node, output: vec![ValueInfo::new("inner", None)], ..GraphProto::default() }
    };
    let branches = [("then_branch", branch("Neg").into()), ("else_branch", branch("Abs").into())];
    net.with("If", &[condition], &branches)
}

#[test]
fn a_fixed_if_becomes_its_branch() {
    let mut net = Net::new(&[2]);
    let size = net.op("Size", &["x"]);
    let two = net.scalar(2i64);
    let condition = net.op("Equal", &[&size, &two]);
    choose(&mut net, &condition, "x");
    net.gives(&[1.0, -2.0], &[-1.0, 2.0]);
    assert!(!net.folded().to_string().contains("Abs"));
}

#[test]
fn any_other_if_follows_the_input() {
    let mut net = Net::new(&[2]);
    let sum = net.with("ReduceSum", &["x"], &[("keepdims", 0.into())]);
    let zero = net.scalar(0f32);
    let condition = net.op("Greater", &[&sum, &zero]);
    let once = choose(&mut net, &condition, "x");
    choose(&mut net, &condition, &once);
    net.gives(&[3.0, -2.0], &[3.0, -2.0]);
    net.gives(&[1.0, -2.0], &[1.0, 2.0]);
}

#[test]
fn a_scan_is_unrolled_in_the_models_operator_set() {
    let mut net = Net { opset: 9, ..Net::new(&[3, 1]) };
    let start = net.constant(&[1], vec![0f32]);
    let node = vec![
        Node::new("Add", &["state", "step"], "sum"),
        Node::new("Clip", &["sum"], "next").with("max", 4.0),
    ];
    let declared = |names: [&str; 2]| names.map(|name| ValueInfo::new(name, None)).into();
    let (input, output) = (declared(["state", "step"]), declared(["next", "next"]));
    let body = GraphProto { node, input, output, ..GraphProto::default() };
    net.with("Scan", &[&start, "x"], &[("body", body.into()), ("num_scan_inputs", 1.into())]);
    net.graph.node[0].output.push("sums".into());
    net.graph.output.push(ValueInfo::new("sums", None));
    net.gives(&[1.0, 2.0, 3.0], &[1.0, 3.0, 4.0]);
}

#[test]
fn a_large_table_is_looked_up_alone_and_among_other_nodes() {
    for is_also_summed in [false, true] {
        let mut net = Net::new(&[3]);
        let table = net.constant(&[1 << 17, 2], Vec::from_iter((0..1 << 18).map(|nth| nth as f32)));
        let rows = net.with("Cast", &["x"], &[("to", 7.into())]);
        let found = net.op("Gather", &[&table, &rows]);
        let mut expected = [0.0, 1.0, 14.0, 15.0, 262_142.0, 262_143.0];
        if is_also_summed {
            let zeros = net.op("Sub", &[&found, &found]);
            let zero = net.with("ReduceMax", &[&zeros], &[]);
            let whole = net.op("Add", &[&table, &zero]);
            let highest = net.with("ReduceMax", &[&whole], &[]);
            net.op("Sub", &[&found, &highest]);
            expected = expected.map(|value| value - 262_143.0);
        }
        net.gives(&[0.0, 7.0, -1.0], &expected);
    }
}
