//! The commands of `src/graph`.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::{TempDir, tempdir};
use vta_job::npy::{Array, Element};

use crate::support::{Ran, vta_run};

const DENSE: &str = "vta-graph 1
x = input(int8[batch, 3])
w = weight(int8[3, 2])
y = matmul(x, w)
output y
";

fn save(path: &Path, element: Element, shape: &[usize], bytes: Vec<u8>) {
    let array = Array::new(element, shape.into(), bytes).unwrap();
    array.write_to(&mut fs::File::create(path).unwrap()).unwrap();
}

/// Five samples, whose products are in `y.npy`.
fn dense() -> TempDir {
    let folder = tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    fs::write(file("dense.graph"), DENSE).unwrap();
    save(&file("x.npy"), Element::I8, &[5, 3], (1..=15).collect());
    save(&file("w.npy"), Element::I8, &[3, 2], vec![1, 0, 10, 0, 100, 255]);
    let products: [i32; 10] = [321, -3, 654, -6, 987, -9, 1320, -12, 1653, -15];
    save(&file("y.npy"), Element::I32, &[5, 2], products.map(i32::to_le_bytes).concat());
    folder
}

fn run(folder: &Path, command: &str) -> Ran {
    vta_run(folder, &command.split(' ').collect::<Vec<_>>())
}

fn with_examples() -> TempDir {
    let folder = tempdir().unwrap();
    for name in ["mlp.graph", "mlp-2x2.graph", "heads.graph"] {
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        fs::copy(examples.join(name), folder.path().join(name)).unwrap();
    }
    folder
}

#[test]
fn every_split_and_batch_writes_the_same_file() {
    let folder = dense();
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    for flags in ["--mesh 1", "--mesh 4", "--batch 5", "--mesh 2x2 --split channels,contracted"] {
        run(folder.path(), &format!("graph dense.graph x.npy w.npy --out out {flags}")).exits(0);
        assert_eq!(read("out/y.npy"), read("y.npy"), "{flags}");
        fs::remove_dir_all(folder.path().join("out")).unwrap();
    }
}

#[test]
fn outputs_are_compared_with_what_is_expected() {
    let folder = dense();
    run(folder.path(), "graph dense.graph . --out y.safetensors --expect y.npy")
        .exits(0)
        .says("as expected");
    run(folder.path(), "graph dense.graph . --mesh 2 --expect y.safetensors").exits(0);
    run(folder.path(), "graph dense.graph x.npy --random --expect y.npy")
        .exits(1)
        .says("NOT as expected");
}

#[test]
fn the_examples_run_alike_on_any_mesh() {
    let folder = with_examples();
    for (file, mesh) in [("mlp.graph", "3"), ("mlp-2x2.graph", "2x2"), ("heads.graph", "2")] {
        run(folder.path(), &format!("graph {file} --random --mesh 1 --out one")).exits(0);
        run(folder.path(), &format!("graph {file} --random --mesh {mesh} --expect one"))
            .exits(0)
            .says("as expected");
    }
}

#[test]
fn the_report_and_the_trace_show_layers_and_communication() {
    let folder = with_examples();
    let ran = run(folder.path(), "graph mlp.graph --random --json --trace trace.json").exits(0);
    let report = &ran.reports()[0];
    let steps = report["steps"].as_array().unwrap();
    let operations: Vec<_> = steps.iter().map(|step| step["operation"].as_str().unwrap()).collect();
    assert_eq!(operations, ["input", "matmul+requantize", "matmul", "all_reduce", "requantize"]);
    assert!(steps[1]["counted_cycles"].as_u64().unwrap() > 0);
    let total: f64 = steps.iter().map(|step| step["seconds"].as_f64().unwrap()).sum();
    assert!((report["latency_seconds"].as_f64().unwrap() - total).abs() < 1e-9);

    let trace: Value =
        serde_json::from_slice(&fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    for name in ["h (matmul+requantize)", "y.sums (all_reduce)"] {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let processes: Vec<_> =
            events.filter(|event| event["name"] == name).map(|event| &event["pid"]).collect();
        assert_eq!(processes, [1, 2], "{name}");
    }
}

#[test]
fn explaining_and_timing_need_no_tensors() {
    let folder = with_examples();
    run(folder.path(), "graph mlp-2x2.graph --explain")
        .exits(0)
        .says("== After PropagateSharding")
        .says("w2 = weight() : int8[64, 16] @ R, S[0], local [32, 16]")
        .says("all_reduce(y.sums, mesh_axis=1)");
    run(folder.path(), "graph mlp.graph --mode timing").exits(0).says("Predicted: latency");
}

#[test]
fn bad_tensors_and_flags_are_refused_by_name() {
    let folder = dense();
    save(&folder.path().join("bytes.npy"), Element::U8, &[1, 3], vec![1, 2, 3]);
    let table = [
        ("x.npy", "line 3: node `w`: no tensor of this name is given"),
        ("x.npy w=x.npy", "node `w`: it is int8[3, 2], but its tensor is int8[5, 3]"),
        ("x=w.npy w.npy", "node `x`: its tensor is int8[3, 2]"),
        ("x=bytes.npy w.npy", "node `x`: its array is uint8"),
        ("bytes.npy", "name a .npy file's node as NAME=FILE"),
        ("dense.graph", "neither a .npy nor a safetensors file"),
        (". --mesh 2 --split rows", "the graph has no rows to split"),
        (". --stages 2", "cannot be cut into 2 stages"),
        (". --mode timing --out out", "computes no results"),
    ];
    for (arguments, cause) in table {
        run(folder.path(), &format!("graph dense.graph {arguments}")).exits(2).says(cause);
    }
}

#[test]
fn a_failing_device_names_its_worker_and_node() {
    run(dense().path(), "graph dense.graph . --max-steps 1")
        .exits(3)
        .says("worker 0")
        .says("node `y`");
}

#[test]
fn a_plan_recommends_flags_that_give_its_figures() {
    let folder = with_examples();
    let plan = run(folder.path(), "plan mlp.graph --boards 1,2,4 --link ideal --json")
        .exits(0)
        .reports()
        .remove(0);
    let (recommended, candidates) = (&plan["recommended"], plan["candidates"].as_array().unwrap());
    let throughput = |report: &Value| report["throughput"].as_f64().unwrap();
    assert!(candidates.iter().all(|other| throughput(recommended) >= 0.95 * throughput(other)));
    assert_eq!(recommended["boards"], 4);
    let flags = recommended["flags"].as_str().unwrap();
    let ran =
        run(folder.path(), &format!("graph mlp.graph --link ideal --mode timing --json {flags}"));
    assert_eq!(throughput(&ran.exits(0).reports()[0]), throughput(recommended));

    // On Ethernet one message takes longer than the whole of this network.
    run(folder.path(), "plan mlp.graph --boards 1,2,4")
        .exits(0)
        .says("Recommended, on 1 board(s): --mesh 1");
}
