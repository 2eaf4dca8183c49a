//! The graphs in `examples/` get the placements and collectives that their comments promise.

use std::collections::HashMap;
use std::path::Path;

use vta_sharding::{Graph, Op};

use crate::plain::{Plain, compute, tensors};
use crate::support::{collectives, predictor, run};

fn example(name: &str) -> Graph {
    Graph::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name)).unwrap()
}

#[track_caller]
fn assert_layout(graph: &Graph, expected: &[(&str, &str, &[usize])]) {
    let sharded = graph.propagate_sharding(graph.mesh()).unwrap();
    let local = sharded.lower_global_view_to_local_view();
    for &(name, placement, shape) in expected {
        assert_eq!(sharded.placement(name).unwrap().to_string(), placement, "{name}");
        assert_eq!(local.local_shape(name, 1).unwrap(), shape, "{name}");
    }
}

#[track_caller]
fn assert_computes(graph: &Graph, expected: impl Fn(&HashMap<String, Plain>) -> Plain) {
    let mut rng = fastrand::Rng::with_seed(1);
    let sources = graph.inputs().chain(graph.weights());
    let values = sources.map(|(name, ty)| (name.into(), Plain::random(ty, &mut rng))).collect();
    let outputs = run(&graph.lower(graph.mesh()).unwrap(), &tensors(&values)).unwrap();
    assert_eq!(outputs["y"], expected(&values).tensor());
}

fn dense(x: &Plain, weights: &Plain, shift: u32, min: i8) -> Plain {
    compute(&Op::Requantize { shift, min, max: 127 }, &[&compute(&Op::Matmul, &[x, weights])])
}

fn mlp(values: &HashMap<String, Plain>) -> Plain {
    dense(&dense(&values["x"], &values["w1"], 9, 0), &values["w2"], 9, -128)
}

#[test]
fn megatron_mlp_has_one_all_reduce() {
    let graph = example("mlp.graph");
    assert_layout(
        &graph,
        &[
            ("x", "R", &[8, 32]),
            ("w1", "S[1]", &[32, 32]),
            ("h", "S[1]", &[8, 32]),
            ("w2", "S[0]", &[32, 16]),
            ("y.sums", "P", &[8, 16]),
            ("y", "R", &[8, 16]),
        ],
    );
    assert_eq!(collectives(&graph, "2"), ["all_reduce 0"]);
    let steps = predictor().predict(&graph.lower(graph.mesh()).unwrap()).unwrap().steps;
    let reduced = steps.iter().find(|step| step.operation == "all_reduce").unwrap();
    assert_eq!(reduced.bytes, 2 * 8 * 16 * 4);
    assert_computes(&graph, mlp);
}

#[test]
fn on_two_mesh_axes_the_sum_is_owed_along_the_second() {
    let graph = example("mlp-2x2.graph");
    assert_layout(
        &graph,
        &[
            ("x", "S[0], R", &[4, 32]),
            ("w1", "R, S[1]", &[32, 32]),
            ("w2", "R, S[0]", &[32, 16]),
            ("y", "S[0], R", &[4, 16]),
        ],
    );
    assert_eq!(collectives(&graph, "2x2"), ["all_reduce 1"]);
    assert_computes(&graph, mlp);
}

#[test]
fn heads_need_no_collective() {
    let graph = example("heads.graph");
    assert_layout(
        &graph,
        &[
            ("x", "R", &[8, 32]),
            ("q", "S[1]", &[8, 32]),
            ("heads", "S[1]", &[8, 2, 16]),
            ("by_head", "S[0]", &[2, 8, 16]),
            ("y", "S[0]", &[2, 8]),
        ],
    );
    assert!(collectives(&graph, "2").is_empty());
    assert_computes(&graph, |values| {
        let q = dense(&values["x"], &values["w1"], 10, -128);
        let ops = [Op::Reshape(vec![8, 4, 16]), Op::Permute(vec![1, 0, 2]), Op::Sum { axis: 2 }];
        ops.iter().fold(q, |x, op| compute(op, &[&x]))
    });
}

#[test]
fn weights_are_distributed_once() {
    let graph = example("mlp.graph");
    let program = graph.lower(graph.mesh()).unwrap().to_string();
    let (once, each_request) = program.split_once("for each request").unwrap();
    assert_eq!(
        (once.matches("weight()").count(), each_request.matches("weight()").count()),
        (2, 0)
    );
}
