//! Simulated workers on threads.

use std::sync::{Arc, LazyLock};

use vta_sharding::{Error, Graph, Network, Predictor, Program, Tensors};
use vta_workers::{Session, Setup};

/// Shared, so that each tiling is searched once for all tests.
pub fn predictor() -> &'static Predictor {
    static PREDICTOR: LazyLock<Predictor> =
        LazyLock::new(|| Predictor::new(Default::default(), Default::default()));
    &PREDICTOR
}

pub fn session(workers: usize) -> Session {
    let Predictor { config, target, planner, .. } = predictor();
    let setup = Setup::new(|_| Ok(vta_sim::open(*config, target.clone(), Default::default())?));
    Session::threads(workers, &Network::register(setup, Arc::clone(planner))).unwrap()
}

pub fn run(program: &Program, tensors: &Tensors) -> Result<Tensors, Error> {
    let session = session(program.workers());
    let outputs = Network::load(&session, program, tensors)?.run(tensors)?;
    session.shut_down()?;
    Ok(outputs)
}

/// Each step along a mesh axis, as `all_reduce 0`.
pub fn collectives(graph: &Graph, mesh: &str) -> Vec<String> {
    let program = graph.lower(&mesh.parse().unwrap()).unwrap().to_string();
    let steps = program.lines().filter_map(|line| {
        let (call, axis) = line.split_once(", mesh_axis=")?;
        Some(format!("{} {}", call.split(['=', '(']).nth(1)?.trim(), &axis[..1]))
    });
    steps.collect()
}
