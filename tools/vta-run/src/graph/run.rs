//! `vta-run graph`.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail};
use vta_sharding::{Graph, Mesh, Network, Predictor, Program, Split, Strategy, Tensor, Tensors};
use vta_workers::{Cluster, Setup};

use super::report::Report;
use super::{in_file, plainly, requests, tensors, trace};
use crate::cluster::LinkFlags;
use crate::flags::{ConfigFlag, DeviceFlags, ModeFlag};
use crate::output;
use crate::status::Status;

pub(super) const EXAMPLES: &str = "\
Examples:
  vta-run graph mlp.graph --mesh 2 --random              run it as annotated, on made-up tensors
  vta-run graph mlp.graph --mesh 2 --explain             show what each pass makes of it
  vta-run graph net.graph image.npy --mesh 2x2 --split batch,channels --out results
  vta-run graph net.graph --stages 8 --mode timing       predict a pipeline of 8 boards
  mpirun -n 4 vta-run graph net.graph image.npy --device pynq --out results";

#[derive(Debug, clap::Args)]
pub(crate) struct GraphArgs {
    /// The graph file
    #[arg(value_name = "FILE")]
    pub(super) file: PathBuf,
    /// Inputs and weights: safetensors files, NAME.npy, NAME=FILE.npy, or folders of them
    #[arg(value_name = "TENSORS")]
    tensors: Vec<PathBuf>,
    /// The devices of each stage, such as 4 or 2x2 [default: the file's; under mpirun, every rank]
    #[arg(long)]
    mesh: Option<Mesh>,
    /// What each mesh axis divides, instead of the file's annotations: batch, channels, contracted
    /// or rows [default: batch, for a file without annotations]
    #[arg(long, value_name = "SPLIT,...", value_delimiter = ',')]
    split: Vec<Split>,
    /// Cut it into N balanced pipeline stages, instead of the file's
    #[arg(long, value_name = "N")]
    stages: Option<NonZeroUsize>,
    /// The samples in one request [default: the file's batch, for each part of a batch split]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Make up the inputs and weights that are not given, the same on every run
    #[arg(long)]
    random: bool,
    /// Write the outputs to a .safetensors file, or as NAME.npy into a folder
    #[arg(long, value_name = "FILE|DIR")]
    out: Option<PathBuf>,
    /// Compare the outputs with these tensors, and exit with 1 if they differ
    #[arg(long, value_name = "TENSORS")]
    expect: Vec<PathBuf>,
    /// Print the graph before and after each pass, and stop
    #[arg(long, conflicts_with_all = ["out", "expect", "trace", "json"])]
    explain: bool,
    /// Write one request's predicted timeline on every device, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    link: LinkFlags,
}

/// What the workers are to compute.
struct Work {
    weights: Tensors,
    requests: Vec<Tensors>,
    samples: usize,
    expected: Tensors,
}

/// What came of it.
pub(super) struct Outcome {
    pub(super) outputs: Vec<(String, Tensor)>,
    /// For each output that `--expect` has a tensor for.
    pub(super) matches: HashMap<String, bool>,
    pub(super) requests: usize,
    pub(super) counted_cycles: HashMap<String, u64>,
    /// Wall time of the requests, after tilings are chosen and weights loaded.
    pub(super) host_seconds: f64,
}

pub(super) fn run(args: &GraphArgs) -> anyhow::Result<Status> {
    args.validate()?;
    let config = args.config.load()?;
    let board = args.device.device.split(':').next().filter(|spec| !vta::is_simulator(spec));
    let options = args.device.options(&config.config, board.or(config.target.as_deref()));
    let mut predictor = Predictor::new(options.config, options.target.clone());
    predictor.link = args.link.settings().link;

    let launched = args.link.cluster(None)?;
    if !launched.is_controller() {
        let setup = args.setup(options, &predictor, 1);
        launched.run(&setup, |_| anyhow::Ok(()))?;
        return Ok(Status::Success);
    }

    let described = Graph::load(&args.file).map_err(in_file(&args.file))?;
    let strategy = args.strategy(&described, &launched)?;
    let graph = args.apply(&strategy, &described, &predictor).map_err(in_file(&args.file))?;
    if args.explain {
        return explain(&graph, &strategy.mesh).map_err(in_file(&args.file));
    }
    let program = graph.lower(&strategy.mesh).map_err(in_file(&args.file))?;
    let computes = args.device.mode != ModeFlag::Timing;
    let work = computes.then(|| args.work(&graph, &program)).transpose()?;
    let prediction = predictor.predict(&program).map_err(in_file(&args.file))?;

    let outcome = match work {
        Some(work) => {
            let cluster =
                if launched.is_mpi() { launched } else { Cluster::threads(program.workers()) };
            let here = if cluster.is_mpi() { 1 } else { program.workers() };
            Some(execute(&cluster, &args.setup(options, &predictor, here), &graph, &program, work)?)
        }
        None => None,
    };
    if let Some((path, outcome)) = args.out.as_ref().zip(outcome.as_ref()) {
        tensors::write(path, &outcome.outputs)?;
    }
    if let Some(path) = &args.trace {
        trace::write(path, &predictor, &prediction)?;
    }
    let report = Report {
        file: &args.file,
        graph: &graph,
        program: &program,
        predictor: &predictor,
        prediction: &prediction,
        outcome: outcome.as_ref(),
    };
    output::line(if args.json { report.json().to_string() } else { report.text() });
    let differs = outcome.is_some_and(|outcome| outcome.matches.values().any(|matches| !matches));
    Ok(if differs { Status::Failed } else { Status::Success })
}

impl GraphArgs {
    fn validate(&self) -> anyhow::Result<()> {
        if self.device.mode == ModeFlag::Timing && (self.out.is_some() || !self.expect.is_empty()) {
            bail!("--mode timing computes no results for --out or --expect");
        }
        Ok(())
    }

    /// `here` is the number of workers that share this process's cores.
    fn setup(&self, mut options: vta::Options, predictor: &Predictor, here: usize) -> Setup {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        options.threads = options.threads.or(NonZeroUsize::new((cores / here).max(1)));
        let (spec, timeout) = (self.device.device.clone(), self.device.timeout);
        let setup = Setup::new(move |_| {
            Ok(vta_device_api::intercept(vta::open(&spec, &options)?, move |device, launch| {
                device.run(launch.clone().with_timeout(timeout))
            }))
        });
        Network::register(setup.settings(self.link.settings()), Arc::clone(&predictor.planner))
    }

    fn strategy(&self, graph: &Graph, launched: &Cluster) -> anyhow::Result<Strategy> {
        let stages = self.stages.map_or(graph.stages(), NonZeroUsize::get);
        let mesh = match &self.mesh {
            Some(mesh) => mesh.clone(),
            None if launched.is_mpi() && graph.mesh().rank() == 1 => {
                Mesh::new(&[(launched.workers() / stages).max(1)])?
            }
            None => graph.mesh().clone(),
        };
        let (workers, ranks) = (mesh.devices().saturating_mul(stages), launched.workers());
        if launched.is_mpi() && workers != ranks {
            bail!(
                "the mesh {mesh} in {stages} stage(s) needs {workers} ranks, but MPI has {ranks}"
            );
        }
        let mut strategy = Strategy::new(mesh);
        strategy.stages = self.stages.map(NonZeroUsize::get);
        strategy.splits = self.split.clone();
        if self.split.is_empty() && !graph.is_annotated() && strategy.mesh.devices() > 1 {
            strategy.splits = vec![Split::Batch; strategy.mesh.rank()];
        }
        Ok(strategy)
    }

    fn apply(
        &self,
        strategy: &Strategy,
        graph: &Graph,
        predictor: &Predictor,
    ) -> Result<Graph, vta_sharding::Error> {
        match (self.batch, graph.batch()) {
            (None, _) => strategy.apply(&strategy.scale_batch(graph)?, predictor),
            (Some(batch), Some(_)) => strategy.apply(&graph.with_batch(batch.get())?, predictor),
            (Some(_), None) => Err(vta_sharding::Error::Invalid(
                "--batch needs an input whose first extent is `batch`, as in int8[batch, 32]"
                    .into(),
            )),
        }
    }

    /// Reads every tensor and checks it against its node.
    fn work(&self, graph: &Graph, program: &Program) -> anyhow::Result<Work> {
        let sources = || graph.inputs().chain(graph.weights());
        let mut given = tensors::Reader::new(sources());
        let folder = self.file.parent().unwrap_or(Path::new(""));
        for file in graph.tensor_files() {
            let named_there = || format!("{} names a tensor file", self.file.display());
            given.read(&folder.join(file)).with_context(named_there)?;
        }
        self.tensors.iter().try_for_each(|argument| given.read_argument(argument))?;
        let mut weights = given.tensors;

        let in_graph = || self.file.display().to_string();
        let samples = requests::samples(graph, &weights).with_context(in_graph)?;
        let samples = samples.or(graph.batch()).unwrap_or(1);
        for (name, ty) in sources().filter(|_| self.random) {
            let mut ty = ty.clone();
            if graph.batch_inputs().any(|(batched, _)| batched == name) {
                ty.shape[0] = samples;
            }
            if !weights.contains_key(name) {
                weights.insert(name.into(), tensors::random(name, &ty)?);
            }
        }
        let requests = requests::cut(graph, &weights, samples).with_context(in_graph)?;
        program.check_tensors(&weights, &requests[0]).with_context(in_graph)?;
        graph.inputs().for_each(|(name, _)| drop(weights.remove(name)));

        let mut expected = tensors::Reader::new(graph.outputs());
        self.expect.iter().try_for_each(|argument| expected.read_argument(argument))?;
        Ok(Work { weights, requests, samples, expected: expected.tensors })
    }
}

fn execute(
    cluster: &Cluster,
    setup: &Setup,
    graph: &Graph,
    program: &Program,
    work: Work,
) -> anyhow::Result<Outcome> {
    let Work { weights, requests, samples, expected } = work;
    let outcome = cluster.run(setup, |session| {
        let network = Network::load(session, program, &weights).map_err(plainly)?;
        drop(weights);
        let (started, progress) = (Instant::now(), output::progress(requests.len()));
        let mut responses = Vec::new();
        // Long enough to keep a pipeline full, and short enough for the bar to move.
        for some in requests.chunks(8 * (program.stages() - 1) + 1) {
            responses.extend(network.run_all(some).map_err(plainly)?);
            progress.inc(some.len() as u64);
        }
        let host_seconds = started.elapsed().as_secs_f64();
        let outputs = requests::join(graph, &responses, samples)?;
        let compared = outputs
            .iter()
            .filter_map(|(name, tensor)| Some((name.clone(), expected.get(name)? == tensor)));
        let (matches, counted_cycles) =
            (compared.collect(), network.counted_cycles().map_err(plainly)?);
        Ok::<_, anyhow::Error>(Outcome {
            outputs,
            matches,
            requests: requests.len(),
            counted_cycles,
            host_seconds,
        })
    })?;
    outcome.context("only rank 0 has results")
}

fn explain(graph: &Graph, mesh: &Mesh) -> Result<Status, vta_sharding::Error> {
    let sharded = graph.propagate_sharding(mesh)?;
    let local = sharded.lower_global_view_to_local_view();
    let legal = local.legalize_redistribute();
    let program = legal.lower_dist_ir();
    output::line(format_args!(
        "== The graph\n{graph}\n== After PropagateSharding\n{sharded}\n\
         == After LowerGlobalViewToLocalView\n{local}\n== After LegalizeRedistribute\n{legal}\n\
         == After LowerDistIR\n{}",
        program.to_string().trim_end()
    ));
    Ok(Status::Success)
}
