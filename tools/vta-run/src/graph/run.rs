//! `vta-run graph`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use vta::Deadline;
use vta::files::{self, Ledger};
use vta::mesh::{Mesh, MeshDevices, MeshReport, Sharding, Split};
use vta::network::{Network, ReadOptions};

use super::report;
use crate::cluster::LinkFlags;
use crate::flags::{ConfigFlag, DeviceFlags, ModeFlag};
use crate::network::delivery::{Delivered, ResultFlags};
use crate::network::with_progress;
use crate::output;
use crate::status::Status;

pub(super) const EXAMPLES: &str = "\
Examples:
  vta-run graph mlp.graph --mesh 2 --random              run it as annotated, on made-up tensors
  vta-run graph mlp.graph --mesh 2 --explain             show what each pass makes of it
  vta-run graph net.graph image.npy --mesh 2x2 --split batch,channels --out results
  vta-run graph net.graph --stages 8 --mode timing       predict a pipeline of 8 boards
  mpirun -n 4 vta-run graph net.graph image.npy --device pynq --out results";

const BATCH: &str =
    "The samples in one batch [default: the file's, for each part of a batch split]";

#[derive(Debug, clap::Args)]
#[command(mut_arg("batch", |flag| flag.help(BATCH).help_heading(None)))]
pub(crate) struct GraphArgs {
    /// An ONNX model, a graph file or a .vtax file, which is compiled anew for each device
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Inputs and weights: images, .npz or safetensors files, NAME.npy, NAME=FILE.npy, or folders of them
    #[arg(value_name = "TENSORS")]
    tensors: Vec<PathBuf>,
    /// The devices of each stage, such as 4 or 2x2 [default: the file's; under mpirun, every rank]
    #[arg(long)]
    mesh: Option<Mesh>,
    /// What each mesh axis divides, instead of the file's annotations: batch, channels, contracted
    /// or rows [default: without annotations, batch; channels if the batch cannot grow]
    #[arg(long, value_name = "SPLIT,...", value_delimiter = ',')]
    split: Vec<Split>,
    /// Cut it into N balanced pipeline stages, instead of the file's
    #[arg(long, value_name = "N")]
    stages: Option<NonZeroUsize>,
    /// Make up the inputs and weights that are not given, the same on every run
    #[arg(long)]
    random: bool,
    #[command(flatten)]
    results: ResultFlags,
    /// Print the graph before and after each pass, and stop
    #[arg(long, conflicts_with_all = ["out", "expect", "trace", "json"])]
    explain: bool,
    /// Write one batch's predicted timeline on every device, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    link: LinkFlags,
    #[command(flatten, next_help_heading = "ONNX models and images")]
    options: ReadOptions,
}

pub(super) fn run(args: &GraphArgs) -> anyhow::Result<Status> {
    let is_timing = args.device.mode == ModeFlag::Timing;
    if is_timing {
        args.results.refuse_for_timing()?;
    }
    let devices = args.devices()?;
    let launched = args.link.cluster(None)?;
    if !launched.is_controller() {
        devices.serve(&launched)?;
        return Ok(Status::Success);
    }

    let name = args.file.to_string_lossy();
    let predictor = &devices.predictor;
    let network = args.read(&devices, is_timing || args.explain)?;
    let mut network = args.sharding(devices.fixed_workers(&launched)).apply(network, predictor)?;
    if args.explain {
        output::line(network.explain()?.trim_end());
        return Ok(Status::Success);
    }
    let mut batches = None;
    if is_timing {
        network.protect_tensors(&args.tensors);
    } else {
        let mut samples = network.read_tensors(&args.tensors)?;
        if args.random {
            network.add_random_tensors(&mut samples)?;
        }
        batches = Some(samples.into_batches(network.signature())?);
    }
    args.trace.iter().try_for_each(|path| Ledger::current().will_write(path))?;

    let prediction = network.time(predictor)?;
    let mut report = MeshReport::new(network.program(), predictor, &prediction);
    let mut delivered = Delivered::default();
    if let Some(batches) = &mut batches {
        delivered = args.results.deliver(network.signature(), batches, |batches, deliver| {
            devices.with_session(&launched, &network, |session| {
                let totals = session.run_within(batches, deliver, &Deadline::default())?;
                report.add_run(session, batches, &totals).map(|()| totals)
            })
        })?;
        report.add_comparisons(&delivered.comparisons);
    }
    if let Some(path) = &args.trace {
        let profiles = prediction.profiles(predictor)?;
        files::write_atomically_with(path, |file| vta::timing::write_trace(&profiles, file))?;
    }
    output::line(if args.results.json {
        delivered.json("graph", &name, &report)?
    } else {
        report::text(&name, &report, &delivered.comparisons)
    });
    Ok(if delivered.differs() { Status::Failed } else { Status::Success })
}

impl GraphArgs {
    fn devices(&self) -> anyhow::Result<MeshDevices> {
        let mut devices = MeshDevices::new(&self.device.settings(), &self.config.load()?)?;
        devices.warning.iter().for_each(output::warn);
        let settings = self.link.settings();
        devices.predictor.link = settings.link;
        devices.worker_timeout = settings.timeout;
        Ok(devices)
    }

    fn read(&self, devices: &MeshDevices, skips_weights: bool) -> anyhow::Result<Network> {
        let mut options = with_progress(&self.options);
        options.skips_weights = skips_weights;
        let network = Network::read(&self.file, devices.predictor.compiler.config(), &options)?;
        output::warn_of(self.file.display(), &network.warnings());
        Ok(network)
    }

    fn sharding(&self, workers: Option<usize>) -> Sharding {
        let mut sharding = Sharding::default();
        sharding.mesh.clone_from(&self.mesh);
        sharding.splits.clone_from(&self.split);
        sharding.stages = self.stages.map(NonZeroUsize::get);
        sharding.batch = self.options.batch.map(NonZeroUsize::get);
        sharding.workers = workers;
        sharding
    }
}
