//! Simulated workers on threads, and data for them.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use vta_compiler::{Engine, EngineError, Graph, PreparedSubgraph, Tensors};
use vta_hw_config::{Config, ConfigFile, Target};
use vta_sharding::{Error, LoadedProgram, Predictor, Program};
use vta_tensor::{DType, Tensor, TensorType};
use vta_workers::{Session, Setup};

/// Shared, so that each tiling is searched once for all tests.
pub fn predictor() -> &'static Predictor {
    static PREDICTOR: LazyLock<Predictor> =
        LazyLock::new(|| Predictor::new(Default::default(), Default::default()));
    &PREDICTOR
}

/// Each of the three cores in each of three geometries.
pub fn every_machine() -> Vec<Predictor> {
    let machine = |[batch, block]: [u32; 2], target: &str| {
        let mut object = Config::default().to_object();
        object.insert("LOG_BATCH".into(), batch.into());
        object.insert("LOG_BLOCK".into(), block.into());
        let config = ConfigFile::from_object(&object).unwrap().config;
        Predictor::new(config, Target::preset(target).unwrap())
    };
    let on_every_core = |geometry| ["sim", "tsim", "pynq"].map(|target| machine(geometry, target));
    [[0, 4], [1, 4], [0, 5]].into_iter().flat_map(on_every_core).collect()
}

/// Takes every model to give its float input backwards and then negated. Given only a part of the
/// input, it would get the first result wrong.
pub struct Mirror;

impl Engine for Mirror {
    fn prepare(
        &self,
        _: vta_compiler::Bytes,
        _: &[TensorType],
    ) -> Result<Box<dyn PreparedSubgraph>, EngineError> {
        Ok(Box::new(Mirror))
    }
}

impl PreparedSubgraph for Mirror {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, EngineError> {
        let (shape, values) = (inputs[0].shape(), inputs[0].as_slice::<f32>()?);
        let backwards = Tensor::from_fn(shape, |at| values[values.len() - 1 - at])?;
        Ok(vec![backwards, Tensor::from_fn(shape, |at| -values[at])?])
    }
}

pub fn session(workers: usize, predictor: &Predictor) -> Session {
    let config = *predictor.compiler.config();
    let target = predictor.compiler.target().clone();
    let setup = Setup::new(move |_| Ok(vta_sim::open(config, target.clone(), Default::default())?));
    let setup = LoadedProgram::register(setup, predictor, Some(Arc::new(Mirror)));
    Session::threads(workers, &setup).unwrap()
}

pub fn run(program: &Program, tensors: &Tensors) -> Result<Tensors, Error> {
    run_on(predictor(), program, tensors)
}

pub fn run_on(boards: &Predictor, program: &Program, tensors: &Tensors) -> Result<Tensors, Error> {
    let session = session(program.workers(), boards);
    let outputs = LoadedProgram::load(&session, program, tensors)?.run(tensors)?;
    session.shut_down()?;
    Ok(outputs)
}

pub fn random(ty: &TensorType, rng: &mut Rng) -> Tensor {
    match ty.dtype {
        DType::Int8 => Tensor::from_fn(&*ty.shape, |_| rng.i8(..)),
        DType::Int32 => Tensor::from_fn(&*ty.shape, |_| rng.i32(-5000..5000)),
        DType::Float32 => Tensor::from_fn(&*ty.shape, |_| rng.f32() - 0.5),
        _ => Tensor::zeros(ty),
    }
    .unwrap()
}

pub fn random_sources(graph: &Graph, seed: u64) -> Tensors {
    let mut rng = Rng::with_seed(seed);
    let sources = graph.inputs().chain(graph.weights());
    sources.map(|(name, ty)| (name.into(), random(ty, &mut rng))).collect()
}

/// Each step along a mesh axis, as `all_reduce 0`.
pub fn collectives(graph: &Graph, mesh: &str) -> Vec<String> {
    let program = Program::new(graph, &mesh.parse().unwrap()).unwrap().to_string();
    let steps = program.lines().filter_map(|line| {
        let (call, axis) = line.split_once(", mesh_axis=")?;
        Some(format!("{} {}", call.split(['=', '(']).nth(1)?.trim(), &axis[..1]))
    });
    steps.collect()
}
