//! Commands that measure speed.

mod contender;
mod report;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::Context;
use vta_job::Job;

use self::contender::{Contender, Spec};
use self::report::{Measured, Table, Times};
use crate::cluster;
use crate::flags::DeviceFlags;
use crate::output;
use crate::status::Status;

const EXAMPLES: &str = "\
Examples:
  vta-run bench layers/*/job.json --threads 1 --against lib:libvta_fsim.so
  vta-run bench layers/*/job.json --threads 2 --against sim:threads=1
  vta-run bench matmul/job.json --device sim:kernels=portable";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Time jobs on this host, alone or taking turns with another device
    #[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Bench(BenchArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct BenchArgs {
    #[command(subcommand)]
    other: Option<Other>,
    /// Job files, or folders that hold a job
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<PathBuf>,
    #[command(flatten)]
    device: DeviceFlags,
    /// The device to compare with. Here and in --device, the simulator takes settings of its own,
    /// as in sim:threads=1,kernels=avx2,mode=functional
    #[arg(long, value_name = "SPEC")]
    against: Option<Spec>,
    /// Timed runs of each job on each device, after one that is not timed
    #[arg(long, value_name = "N", default_value = "15", value_parser = rounds)]
    repeat: NonZeroU32,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Other {
    /// Time collectives between workers, beside MPI's own, and measure the link
    Collectives(cluster::BenchArgs),
}

fn rounds(text: &str) -> Result<NonZeroU32, &'static str> {
    let count = text.parse().ok().filter(|count: &NonZeroU32| count.get() <= 1_000_000);
    count.ok_or("expected a number from 1 to 1000000")
}

pub(crate) fn run(Command::Bench(args): Command) -> anyhow::Result<Status> {
    if let Some(Other::Collectives(args)) = args.other {
        return cluster::bench(args);
    }
    let specs =
        [Some(args.device.device.parse().map_err(anyhow::Error::msg)?), args.against.clone()];
    let contenders = specs.into_iter().flatten().map(|spec| Contender::new(spec, &args.device));
    let contenders = contenders.collect::<anyhow::Result<Vec<_>>>()?;
    let mut table = (!args.json).then(|| Table::start(&contenders, &args.jobs, args.repeat));
    let mut status = Status::Success;
    for path in &args.jobs {
        match measure(path, &contenders, args.repeat) {
            Ok(measured) => {
                match &mut table {
                    Some(table) => table.row(&measured),
                    None => output::line(measured.to_json(&contenders)),
                }
                if let Some(wrong) = &measured.wrong {
                    output::remark(format_args!("error: {}: {wrong}", path.display()));
                    status = status.max(Status::Failed);
                }
            }
            Err(error) => status = status.max(output::fail(&error)),
        }
    }
    table.inspect(Table::finish);
    Ok(status)
}

/// The devices take turns, so that a change in the host's load or clock meets both alike.
fn measure(path: &Path, contenders: &[Contender], repeat: NonZeroU32) -> anyhow::Result<Measured> {
    let job = Job::load(path)?;
    let mut seconds = vec![Vec::new(); contenders.len()];
    let (mut wrong, mut first_results) = (None, None);
    let progress = output::progress(repeat.get() as usize + 1);
    for round in 0..=repeat.get() {
        for (contender, seconds) in contenders.iter().zip(&mut seconds) {
            let outcome = contender
                .run(&job)
                .with_context(|| format!("{} on {contender}", path.display()))?;
            if round > 0 {
                seconds.push(outcome.host_time.as_secs_f64());
            }
            if !outcome.mismatches.is_empty() {
                wrong.get_or_insert_with(|| {
                    format!("{contender} does not give the expected result")
                });
            } else if contender.computes() {
                match &first_results {
                    None => first_results = Some(outcome.stored),
                    Some(first) if *first == outcome.stored => {}
                    Some(_) => {
                        wrong.get_or_insert_with(|| {
                            format!("{contender} gives another result than the first run")
                        });
                    }
                }
            }
        }
        progress.inc(1);
    }
    let times = seconds.into_iter().map(Times::of).collect();
    Ok(Measured { job: path.display().to_string(), times, wrong })
}
