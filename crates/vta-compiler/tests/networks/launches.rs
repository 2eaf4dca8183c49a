//! What is fused, shared and overlapped, and what is refused.

use std::path::Path;

use vta_compiler::{Compiler, Engine, EngineError, Graph, PreparedSubgraph};
use vta_hw_config::Config;
use vta_isa::{MemoryType, Operation};
use vta_tensor::{Tensor, TensorType};

use crate::support::{
    assert_runs_everywhere, findings, inputs_of, open, parse, plan, random_sources, target,
};

fn operations(nodes: &str) -> Vec<String> {
    let (graph, config) = (parse(nodes), Config::default());
    assert_runs_everywhere(&graph, &random_sources(&graph), config, "tsim");
    let plan = plan(&graph);
    assert_eq!(plan.launches(), 1);
    plan.layers().iter().map(|layer| layer.operation.clone()).collect()
}

fn resnet18() -> Graph {
    Graph::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/resnet18.graph"))
        .unwrap()
}

#[test]
fn resnet18_is_one_clean_launch_of_under_eight_million_cycles() {
    let plan = plan(&resnet18());
    assert_eq!(plan.launches(), 1);
    assert!(plan.cycles() <= 8_000_000, "{}", plan.cycles());
    assert_eq!(plan.layers()[0].operation, "conv2d+bias+requantize+max_pool");
    assert_eq!(plan.layers().iter().map(|layer| layer.macs).sum::<u64>(), 1_814_073_344);
    assert_eq!(findings(&plan), [""; 0]);
    // Three of its largest activations are alive at once, and it has nineteen.
    let (_, activations) = plan.buffers().find(|(name, _)| *name == "activations").unwrap();
    assert!(activations <= 3 * 64 * 56 * 56, "{activations}");
}

#[test]
fn each_layers_weights_load_while_the_one_before_ends() {
    let plan = plan(&resnet18());
    let timeline = plan.timelines(&target("tsim")).unwrap().remove(0);
    for pair in plan.layers().windows(2) {
        let spans = |nth: usize| timeline.spans[pair[nth].instructions.clone()].iter().flatten();
        let end = spans(0).map(|span| span.end).max().unwrap();
        let mut loads = timeline.stream[pair[1].instructions.clone()].iter().zip(spans(1));
        let first = loads.find(|(it, _)| matches!(it.operation, Operation::Load(load) if load.memory == MemoryType::Wgt));
        assert!(first.unwrap().1.start < end, "{}", pair[1].name);
    }
}

const IMAGE: &str = "x = input(int8[2, 24, 9, 7])\nw = weight(int8[24, 24, 3, 3])\n\
    s = conv2d(x, w, padding=1)\na = requantize(s, shift=11)\n";

#[test]
fn views_of_channels_take_no_layer() {
    let nodes = "t = conv2d(a, w, padding=1)\nb = requantize(t, shift=11)\nc = concat(a, b)\n\
        d = shuffle(c, groups=2)\ne = slice(d, start=5, end=29)\nu = conv2d(e, w)\noutput u";
    assert_eq!(
        operations(&format!("{IMAGE}{nodes}")),
        ["conv2d+requantize", "conv2d+requantize", "conv2d"]
    );
}

#[test]
fn a_shortcut_and_a_pool_join_the_convolution() {
    let nodes = "t = conv2d(a, w, padding=1, pad_value=-128)\nm = weight(int8[24])\nk = multiply(a, m)\n\
        r = add(t, k, shift=4)\nb = weight(int32[24])\nq = relu(r, b, shift=12)\n\
        y = max_pool2d(q, kernel=2)\noutput y";
    let fused = "conv2d+multiply+bias+add+requantize+max_pool";
    assert_eq!(operations(&format!("{IMAGE}{nodes}")), ["conv2d+requantize", fused]);
}

#[test]
fn squeeze_and_excite_and_a_curve_stay_in_one_launch() {
    let nodes = "p = avg_pool2d(a, kernel=[9, 7])\nm = weight(int8[24])\nc = weight(int32[24])\n\
        k = piecewise(p, m, c, m, bounds=[lower])\ng = requantize(k, shift=7)\n\
        e = scale_channels(a, g, m)\ny = requantize(e, shift=8)\noutput y";
    let later = ["avg_pool", "piecewise+requantize", "diagonal", "scale_channels+requantize"];
    assert_eq!(operations(&format!("{IMAGE}{nodes}"))[1..], later);
}

#[test]
fn every_pair_of_int8_values_is_multiplied_exactly() {
    let graph = parse(
        "a = input(int8[1, 256, 256])\nb = input(int8[1, 256, 256])\ny = multiply_tensors(a, b)\noutput y",
    );
    let bytes = |byte: usize| {
        Tensor::from_fn([1, 256, 256], |position| position.to_le_bytes()[byte].cast_signed())
    };
    let tensors = [("a".into(), bytes(0).unwrap()), ("b".into(), bytes(1).unwrap())].into();
    assert_runs_everywhere(&graph, &tensors, Config::default(), "pynq");
}

#[test]
fn no_load_fills_a_whole_scratchpad() {
    let graph = parse(
        "x = input(int8[16, 2048])\nw = weight(int8[2048, 8192])\ny = matmul(x, w)\noutput y",
    );
    let target = target("tsim-axi64");
    let plan = Compiler::new(Config::default(), target.clone()).plan(&graph).unwrap();
    let stream = plan.timelines(&target).unwrap().remove(0).stream;
    let loads = stream.iter().filter_map(|instruction| instruction.transfer());
    let inputs = loads.filter(|load| load.memory == MemoryType::Inp);
    let sizes =
        Vec::from_iter(inputs.map(|load| load.x_size * load.y_size).filter(|&size| size > 0));
    assert_eq!(sizes, [1024, 1024]);
}

#[test]
fn attention_and_a_norm_are_one_launch_with_any_block() {
    let graph = parse(
        "x = input(int8[2, 48, 1, 21])
         variance = sum_squares(x)
         scale = requantize(variance, shift=12)
         scaled = scale_pixels(x, scale)
         q = requantize(scaled, shift=6)
         scores = matmul_heads(q, x, heads=2)
         p = requantize(scores, shift=10)
         v = transpose_heads(q, heads=2)
         y = matmul_heads(p, v, heads=2)
         output y",
    );
    for block in [3, 4, 5] {
        let config = crate::support::geometry([0, block, block], [11, 10, 7, 10]);
        assert_runs_everywhere(&graph, &random_sources(&graph), config, "pynq");
        assert_eq!(Compiler::new(config, target("pynq")).plan(&graph).unwrap().launches(), 1);
    }
}

#[test]
fn a_bias_that_wraps_does_so_before_the_maximum() {
    let nodes =
        "b = weight(int32[24])\nq = requantize(s, b, shift=24)\ny = max_pool2d(q, kernel=2)";
    let graph =
        parse(&format!("{}{nodes}\noutput y", IMAGE.replace("a = requantize(s, shift=11)", "")));
    let mut tensors = random_sources(&graph);
    tensors.insert("b".into(), Tensor::new([24], vec![i32::MAX; 24]).unwrap());
    assert_runs_everywhere(&graph, &tensors, Config::default(), "tsim");
}

#[test]
fn a_flattened_image_stays_on_the_device() {
    let nodes =
        "f = reshape(a, shape=[2, -1])\nv = weight(int8[1512, 10])\ny = matmul(f, v)\noutput y";
    assert_eq!(operations(&format!("{IMAGE}{nodes}")), ["conv2d+requantize", "matmul"]);
}

#[test]
fn a_depthwise_convolution_takes_one_step_for_each_tap() {
    let graph = parse(
        "x = input(int8[1, 96, 30, 30])\nw = weight(int8[96, 1, 3, 3])\ny = conv2d(x, w, groups=96)\noutput y",
    );
    assert_eq!(plan(&graph).layers()[0].gemm_steps, 6 * 28 * 28 * 9);
}

/// Gives its input, and its input in reverse.
struct Reverser;

impl Engine for Reverser {
    fn prepare(
        &self,
        _: vta_compiler::Bytes,
        _: &[TensorType],
    ) -> Result<Box<dyn PreparedSubgraph>, EngineError> {
        Ok(Box::new(Reverser))
    }
}

impl PreparedSubgraph for Reverser {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, EngineError> {
        let reversed = inputs[0].as_slice::<i8>()?.iter().rev().copied().collect();
        Ok(vec![inputs[0].clone(), Tensor::new(inputs[0].shape(), reversed)?])
    }
}

#[test]
fn only_what_depends_on_a_host_subgraph_waits_for_it() {
    let nodes = "onnx = weight(uint8[4])\nh = host(onnx, a, int8[2, 24, 9, 7], int8[2, 24, 9, 7], macs=5)\n\
        r = host_result(h, index=1)\ny = conv2d(r, w)\nz = conv2d(a, w)\noutput y, z";
    let graph = parse(&format!("{IMAGE}{nodes}"));
    let tensors = random_sources(&graph);
    let executable = plan(&graph).link(&tensors).unwrap();
    let launches: Vec<_> = executable.layers().iter().map(|it| (&*it.name, it.launch)).collect();
    assert_eq!(
        (launches, executable.host_work().operators.macs),
        (vec![("a", 0), ("z", 0), ("y", 1)], 5)
    );

    let device = open(Config::default(), "tsim");
    let refusal = executable.load(&device, None).unwrap_err().to_string();
    assert!(refusal.contains("host subgraph `h` needs the inference engine"), "{refusal}");
    let loaded = executable.load(&device, Some(&Reverser)).unwrap();
    let (ran, job) = loaded.run_as_job(&inputs_of(&executable, &tensors)).unwrap();
    let expected = graph.evaluate(&tensors, Some(&Reverser)).unwrap();
    assert_eq!(ran.outputs, [expected["y"].clone(), expected["z"].clone()]);
    let outcome = job.run(&*open(Config::default(), "pynq")).unwrap();
    assert_eq!(job.buffers().iter().filter(|buffer| buffer.expect.is_some()).count(), 3);
    assert!(outcome.mismatches.is_empty());
}

#[test]
fn threads_share_a_loaded_network() {
    let graph = parse(&format!("{IMAGE}output a"));
    let (mut tensors, mut rng) = (random_sources(&graph), fastrand::Rng::with_seed(3));
    let executable = plan(&graph).link(&tensors).unwrap();
    let loaded = executable.load(&open(Config::default(), "sim"), None).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let x = crate::support::random_tensor(&mut rng, tensors["x"].tensor_type());
            tensors.insert("x".into(), x.clone());
            let (expected, loaded) = (graph.evaluate(&tensors, None).unwrap(), &loaded);
            scope.spawn(move || {
                (0..20).for_each(|_| {
                    assert_eq!(
                        loaded.run(std::slice::from_ref(&x)).unwrap().outputs[0],
                        expected["a"]
                    )
                });
            });
        }
    });
}

#[test]
fn a_long_chain_compiles() {
    let links = (1..10_000).map(|n| format!("n{n} = relu(n{})\n", n - 1));
    let graph = parse(&format!("n0 = input(int8[20])\n{}output n9999", String::from_iter(links)));
    assert_runs_everywhere(&graph, &random_sources(&graph), Config::default(), "sim");
}

#[test]
fn what_the_device_cannot_do_is_refused_by_node() {
    for (nodes, cause) in [
        (
            "n = input(int32[24])\ny = shift_right(s, n)",
            "node `y`: the amounts of its shift must be a weight",
        ),
        ("n = weight(int32[24])\ny = shift_right(s, n)", "but the cores agree only on 0 to 15"),
        (
            "v = input(int8[4, 24, 3, 3])\ny = conv2d(a, v, padding=1, pad_value=3)",
            "a padding value needs weights",
        ),
        ("y = upsample(a, scale=2000)", "MiB in whole blocks, past one device's limit of 4096 MiB"),
    ] {
        let graph = parse(&format!("{IMAGE}{nodes}\noutput y"));
        let planned = Compiler::new(Config::default(), target("sim")).plan(&graph);
        let error =
            planned.and_then(|plan| plan.link(&random_sources(&graph))).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = plan(&parse(&format!("{IMAGE}output a"))).link(&Default::default()).unwrap_err();
    assert_eq!(error.to_string(), "line 3: node `w`: no tensor was given for this weight");
}
