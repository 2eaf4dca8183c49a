//! `vta-run sweep`: times every job at every combination of some parameters' values.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{bail, ensure};
use vta_hw_config::files;

use super::axis::{Axis, Point};
use super::sheet::{Row, Sheet};
use super::subject::Subject;
use crate::flags::{ConfigFlag, TargetFlag};
use crate::output;
use crate::status::Status;

const MOST_ROWS: usize = 200_000;

pub(super) const HELP: &str = "\
VALUES is a list such as 50,100,200 or a range FIRST..LAST[:STEP], which includes its end.
Without a step, bus widths and burst lengths double and everything else counts by 1.

Examples:
  vta-run sweep matmul/job.json --bus-bits 64..256 --read-latency 0..64:16 --csv sweep.csv
  vta-run sweep --op 'matmul 256x512x512' --vary LOG_BLOCK=3..5 --vary LOG_BATCH=0,1";

#[derive(Debug, clap::Args)]
pub(crate) struct SweepArgs {
    /// Job files, or folders that hold a job
    #[arg(value_name = "JOB", required_unless_present = "ops")]
    jobs: Vec<PathBuf>,
    /// A layer, in the words that follow `vta-run op`, tiled anew for every row; may be repeated
    #[arg(long = "op", value_name = "LAYER")]
    ops: Vec<String>,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    target: TargetFlag,
    /// The core's clock
    #[arg(long, alias = "clock", value_name = "VALUES", value_parser = axis("clock_mhz"))]
    clock_mhz: Option<Axis>,
    /// The width of the memory bus
    #[arg(long, alias = "bus-width", value_name = "VALUES", value_parser = axis("bus_bits"))]
    bus_bits: Option<Axis>,
    /// Beats in the longest burst
    #[arg(long, alias = "burst", value_name = "VALUES", value_parser = axis("burst_beats"))]
    burst_beats: Option<Axis>,
    /// Cycles that the memory waits before it answers
    #[arg(long, alias = "latency", value_name = "VALUES", value_parser = axis("read_latency_cycles"))]
    read_latency: Option<Axis>,
    /// Any timing parameter or, for --op, a LOG_ key of vta_config.json; may be repeated
    #[arg(long, value_name = "NAME=VALUES", value_parser = Axis::parse)]
    vary: Vec<Axis>,
    /// Write the rows to this file as CSV, instead of printing a table
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Print one line of JSON for each row, instead of a table
    #[arg(long)]
    json: bool,
    /// The most host threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

fn axis(name: &'static str) -> impl Fn(&str) -> anyhow::Result<Axis> + Clone {
    move |values| Axis::of(name, values)
}

impl SweepArgs {
    fn axes(&self) -> anyhow::Result<Vec<Axis>> {
        let named = [&self.clock_mhz, &self.bus_bits, &self.burst_beats, &self.read_latency];
        let axes = Vec::from_iter(named.into_iter().flatten().chain(&self.vary).cloned());
        for (index, axis) in axes.iter().enumerate() {
            let name = &axis.name;
            ensure!(axes[..index].iter().all(|it| it.name != *name), "{name} is varied twice");
            if axis.is_geometry() && !self.jobs.is_empty() {
                bail!("a job's streams suit one geometry only; vary {name} over an --op instead");
            }
        }
        Ok(axes)
    }

    fn subjects(&self) -> anyhow::Result<Vec<Subject>> {
        ensure!(
            self.config.config.is_none() || !self.ops.is_empty(),
            "--config applies to --op only; a job brings its own geometry"
        );
        let file = self.config.load()?;
        let jobs = self.jobs.iter().map(|path| Subject::job(path, &self.target));
        let layers = self.ops.iter().map(|words| Subject::layer(words, &file, &self.target));
        jobs.chain(layers).collect()
    }
}

pub(super) fn run(args: &SweepArgs) -> anyhow::Result<Status> {
    let axes = args.axes()?;
    let subjects = args.subjects()?;
    let points = axes.iter().map(|axis| axis.values.len()).fold(1, usize::saturating_mul);
    let count = points.saturating_mul(subjects.len());
    ensure!(count <= MOST_ROWS, "{count} rows are past a sweep's limit of {MOST_ROWS}");
    // A value that no target can have is a mistake on the command line, not a result.
    for subject in &subjects {
        for axis in &axes {
            let mut alone = axis.values.iter().map(|value| Point(vec![(axis, value)]));
            alone.try_for_each(|point| point.target(&subject.target).map(drop))?;
        }
    }

    let (rows, statuses): (Vec<Row>, Vec<Status>) = in_parallel(count, args.threads, |index| {
        let (subject, point) = (&subjects[index / points], Point::nth(&axes, index % points));
        let figures = subject.time(&point);
        let status = figures.as_ref().err().map_or(Status::Success, Status::of);
        let row = Row {
            job: &subject.name,
            target: &subject.target.name,
            values: point.0.iter().map(|&(_, value)| value).collect(),
            figures: figures.map_err(|error| first_line(&error)),
        };
        (row, status)
    })
    .unzip();
    let sheet = Sheet { parameters: axes.iter().map(|axis| axis.name.as_str()).collect(), rows };

    if let Some(path) = &args.csv {
        files::write_atomically_with(path, |out| sheet.write_csv(out))?;
        output::remark(format_args!("wrote {count} rows to {}", path.display()));
    }
    if args.json {
        sheet.records().for_each(|record| output::line(serde_json::Value::from(record)));
    } else if args.csv.is_none() {
        output::line(sheet.table());
    }
    // A geometry that cannot run a layer is a result like any other, unless there is no other.
    let some_ran = statuses.contains(&Status::Success);
    let counted = statuses.into_iter().filter(|&status| !(some_ran && status == Status::BadInput));
    Ok(counted.max().unwrap_or_default())
}

fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().into()
}

/// Gives `work` of each index below `count`, in order, and shows its progress meanwhile.
fn in_parallel<T: Send + Sync>(
    count: usize,
    threads: Option<NonZeroUsize>,
    work: impl Fn(usize) -> T + Sync,
) -> impl Iterator<Item = T> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let results = Vec::from_iter((0..count).map(|_| OnceLock::new()));
    let (claimed, progress) = (AtomicUsize::new(0), output::progress(count));
    let lane = || {
        loop {
            let index = claimed.fetch_add(1, Ordering::Relaxed);
            let Some(result) = results.get(index) else { break };
            result.get_or_init(|| work(index));
            progress.inc(1);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.map_or(cores, NonZeroUsize::get).min(cores).min(count) {
            // A thread that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, lane);
        }
        lane();
    });
    results.into_iter().filter_map(OnceLock::into_inner)
}
