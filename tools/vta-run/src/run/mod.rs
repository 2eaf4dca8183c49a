//! The plain command: run jobs, compare their results and report.

mod deliver;
mod execute;
mod report;
mod side_by_side;
mod summary;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use vta_job::Job;

pub(crate) use self::deliver::Delivery;
pub(crate) use self::execute::{execute, restore_profile};
pub(crate) use self::report::Executed;
use crate::cluster;
use crate::flags::{DeviceFlags, ModeFlag};
use crate::output;
use crate::status::Status;
use crate::streams::PeekArgs;
use crate::timing::ProfileFlags;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct RunArgs {
    /// Job files, or folders that hold a job or the output of ONERA's compiler
    #[arg(value_name = "JOB", required = true)]
    pub(crate) jobs: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) device: DeviceFlags,
    /// Run each job N times, each on a fresh device, and report the best host time
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Jobs to simulate side by side [default: the cores that --threads leaves]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroUsize>,
    /// Write each buffer that a stream stores to into DIR; with several jobs, into a folder for each
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The format of --out's files
    #[arg(long, value_enum, default_value = "bin", requires = "out")]
    out_format: deliver::OutFormat,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
    /// Look for the stream's mistakes as well; boards and libraries always do
    #[arg(long)]
    check: bool,
    /// Launch on a board or library even though the check found errors
    #[arg(long)]
    force: bool,
    /// Also run on this device, and compare the two results
    #[arg(long, value_name = "SPEC")]
    against: Option<String>,
    #[command(flatten, next_help_heading = "Where cycles go")]
    profile: ProfileFlags,
    #[command(flatten, next_help_heading = "Looking inside")]
    peek: PeekArgs,
    #[command(flatten)]
    pub(crate) cluster: cluster::Flags,
}

impl RunArgs {
    pub(crate) fn is_simulated(&self) -> bool {
        std::iter::once(&self.device.device)
            .chain(&self.against)
            .all(|spec| vta::is_simulator(spec))
    }

    fn validate(&self) -> anyhow::Result<()> {
        if self.device.mode != ModeFlag::Full && !vta::is_simulator(&self.device.device) {
            anyhow::bail!(
                "--mode applies to the simulator only, not to --device {}",
                self.device.device
            );
        }
        if self.device.mode == ModeFlag::Timing && (self.out.is_some() || self.against.is_some()) {
            anyhow::bail!("--mode timing computes no results for --out or --against");
        }
        if self.peek.is_wanted() && (self.out.is_some() || self.against.is_some() || self.check) {
            anyhow::bail!(
                "--dump takes the report's place, so not with --out, --against or --check"
            );
        }
        self.profile.validate(self.device.mode == ModeFlag::Functional, &self.jobs)
    }

    /// The flags for a job that has no data, such as an imported debug dump.
    fn for_timing_only(&self) -> anyhow::Result<RunArgs> {
        let wants_data = self.device.mode == ModeFlag::Functional
            || self.out.is_some()
            || self.against.is_some();
        if wants_data || !self.is_simulated() {
            anyhow::bail!(
                "the job has no data, so it can only be checked, and timed on the simulator"
            );
        }
        let mut args = self.clone();
        (args.device.mode, args.check) = (ModeFlag::Timing, true);
        Ok(args)
    }

    /// Shares the cores between jobs first, which scales better than threads within one.
    fn share_cores(&mut self) -> usize {
        if self.jobs.len() == 1 || !self.is_simulated() {
            return 1;
        }
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let free = cores / self.device.threads.map_or(1, NonZeroUsize::get);
        let lanes = self.parallel.map_or(free, NonZeroUsize::get).clamp(1, self.jobs.len());
        self.device.threads = self.device.threads.or(NonZeroUsize::new((cores / lanes).max(1)));
        lanes
    }
}

pub(crate) fn run(mut args: RunArgs) -> anyhow::Result<Status> {
    args.validate()?;
    if args.peek.is_wanted() {
        let peek = |path: &PathBuf| args.peek.run(path, &args.device, args.json);
        let statuses =
            args.jobs.iter().map(|path| peek(path).unwrap_or_else(|error| output::fail(&error)));
        return Ok(statuses.max().unwrap_or_default());
    }
    if args.cluster.are_given() {
        return cluster::spread(args);
    }
    let lanes = args.share_cores();
    let mut delivery = Delivery::new(&args);
    let work = |path: &Path| execute(&Job::load(path)?, &path.to_string_lossy(), &args);
    side_by_side::map_in_order(
        &args.jobs,
        lanes,
        |path| work(path),
        |position, executed| match executed {
            Ok(executed) => delivery.deliver(position, &executed),
            Err(error) => delivery.note(output::fail(&error)),
        },
    );
    Ok(delivery.finish())
}
