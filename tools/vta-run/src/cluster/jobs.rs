//! `vta-run JOB... --workers N`: the controller hands out jobs and delivers their reports in order.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vta_collectives::transport::MAX_PACKET_BYTES;
use vta_hw_config::ConfigFile;
use vta_isa::DeviceAddress;
use vta_job::{Job, JobBuffer};
use vta_workers::{Args, Link, Session, Setup, args};

use super::forecast::Forecast;
use super::parcel::{self, Refusal};
use crate::output;
use crate::run::{Delivery, Executed, RunArgs, execute, restore_profile};
use crate::status::Status;

/// The finished jobs that may wait in memory for a slow one before them, besides one for each worker.
const MOST_WAITING: usize = 64;
/// How often progress is written where no bar can be drawn.
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);

pub(crate) fn spread(mut args: RunArgs) -> anyhow::Result<Status> {
    let mut flags = args.cluster.link.clone();
    // A job's own timeout says more, so it comes first.
    let least = args.device.timeout.saturating_mul(2);
    flags.deadline = flags.deadline.or(Some(flags.settings().timeout.max(least)));
    let cluster = flags.cluster(args.cluster.workers.map(NonZeroUsize::get))?;
    if !cluster.is_mpi() {
        ensure!(
            args.is_simulated() || cluster.workers() == 1,
            "a process can drive only one board or library; start one process on each with mpirun"
        );
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let share = cores / cluster.workers().min(args.jobs.len());
        args.device.threads = args.device.threads.or(NonZeroUsize::new(share.max(1)));
    }
    let args = Arc::new(args);
    let workers_args = Arc::clone(&args);
    let setup = Setup::without_devices()
        .settings(flags.settings())
        .function("job", move |_, call| Ok(run_one(&workers_args, call)?.into()));
    let link = flags.settings().link;
    let control = |session: &Session| Batch::new(&args, session, link, cluster.is_mpi()).run();
    Ok(cluster.run(&setup, control)?.unwrap_or_default())
}

/// A job without its buffers' bytes.
#[derive(Serialize, Deserialize)]
struct Manifest {
    name: String,
    config: Map<String, Value>,
    target: Option<String>,
    is_timing_only: bool,
    /// Each buffer's name, address and size, and whether it has an `expect`.
    buffers: Vec<(String, u64, usize, bool)>,
    launch: Vec<String>,
}

fn files_of(job: &Job) -> impl Iterator<Item = &[u8]> {
    let files = job.buffers().iter().map(|buffer| [Some(&buffer.contents), buffer.expect.as_ref()]);
    files.flatten().flatten().map(Vec::as_slice)
}

fn pack_job(job: &Job, name: &str) -> anyhow::Result<Vec<u8>> {
    let describe = |JobBuffer { name, address, size, expect, .. }: &JobBuffer| {
        (name.clone(), address.0, *size, expect.is_some())
    };
    let manifest = Manifest {
        name: name.into(),
        config: job.config().to_object(),
        target: job.target().map(Into::into),
        is_timing_only: job.is_timing_only(),
        buffers: job.buffers().iter().map(describe).collect(),
        launch: job.launches().map(|stream| stream.name.clone()).collect(),
    };
    let parcel = parcel::pack(&manifest, &files_of(job).collect::<Vec<_>>())?;
    let limit = MAX_PACKET_BYTES / 2;
    ensure!(parcel.len() <= limit, "{name}: a job of more than {limit} bytes cannot be shipped");
    Ok(parcel)
}

fn unpack_job(parcel: &[u8]) -> anyhow::Result<(Job, String)> {
    let (manifest, files) = parcel::unpack::<Manifest>(parcel)?;
    let mut files = files.into_iter().map(Vec::from);
    let mut file = || files.next().context("a shipped job lacks a file");
    let buffer = |(name, address, size, expected): (String, u64, usize, bool)| {
        let mut buffer = JobBuffer::zeroed(name, DeviceAddress(address), size);
        buffer.contents = file()?;
        buffer.expect = expected.then(&mut file).transpose()?;
        Ok(buffer)
    };
    let buffers = manifest.buffers.into_iter().map(buffer).collect::<anyhow::Result<_>>()?;
    let config = ConfigFile::from_object(&manifest.config)?.config;
    let job = Job::new(config, buffers, &manifest.launch)?.with_target(manifest.target);
    Ok((job.with_timing_only(manifest.is_timing_only), manifest.name))
}

/// A job's report, with the bytes of its inputs.
type Outcome = Result<(Executed, usize), Refusal>;

/// A worker's part. Its argument is a shipped job or, on the controller's own disk, a job's position
/// on the command line.
fn run_one(args: &RunArgs, call: &Args) -> anyhow::Result<Vec<u8>> {
    let attempt = || {
        let (job, name) = match call.size(0) {
            Ok(position) => load(args, position)?,
            Err(_) => unpack_job(call.bytes(0)?)?,
        };
        anyhow::Ok((execute(&job, &name, args)?, files_of(&job).map(<[u8]>::len).sum()))
    };
    let mut outcome: Outcome = attempt().map_err(Refusal::from);
    let files = outcome.iter_mut().flat_map(|(executed, _)| &mut executed.files);
    let files: Vec<_> = files.map(|(_, bytes)| std::mem::take(bytes)).collect();
    parcel::pack(&outcome, &files.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

fn unpack_outcome(parcel: &[u8]) -> anyhow::Result<Outcome> {
    let (mut outcome, files) = parcel::unpack::<Outcome>(parcel)?;
    let places = outcome.iter_mut().flat_map(|(executed, _)| &mut executed.files);
    places.zip(files).for_each(|((_, place), bytes)| *place = bytes.into());
    Ok(outcome)
}

fn load(args: &RunArgs, position: usize) -> anyhow::Result<(Job, String)> {
    let path = &args.jobs[position];
    Ok((Job::load(path)?, path.to_string_lossy().into()))
}

struct Batch<'a> {
    args: &'a RunArgs,
    session: &'a Session,
    /// Whether workers other than 0 are on other machines.
    remote: bool,
    /// The positions of each worker's unfinished jobs.
    assigned: Vec<VecDeque<usize>>,
    handed_out: usize,
    delivered: usize,
    waiting: BTreeMap<usize, Outcome>,
    delivery: Delivery<'a>,
    forecast: Forecast,
    bar: ProgressBar,
    last_remark: Instant,
}

impl<'a> Batch<'a> {
    fn new(args: &'a RunArgs, session: &'a Session, link: Link, remote: bool) -> Batch<'a> {
        Batch {
            args,
            session,
            remote,
            assigned: vec![VecDeque::new(); session.workers()],
            handed_out: 0,
            delivered: 0,
            waiting: BTreeMap::new(),
            delivery: Delivery::new(args),
            forecast: Forecast::new(link, session.workers()),
            bar: output::progress(args.jobs.len()),
            last_remark: Instant::now(),
        }
    }

    fn run(mut self) -> anyhow::Result<Status> {
        while self.delivered < self.args.jobs.len() {
            let stepped = self.step();
            self.deliver_in_order();
            stepped.with_context(|| self.describe_unfinished())?;
        }
        self.bar.finish_and_clear();
        let status = self.delivery.finish();
        if self.forecast.is_known() {
            output::remark(&self.forecast);
        }
        Ok(status)
    }

    /// Hands out what it can, and takes in one result.
    fn step(&mut self) -> anyhow::Result<()> {
        while let Some(worker) = self.next_taker() {
            let position = self.handed_out;
            self.handed_out += 1;
            let job = if self.remote && worker != 0 {
                let shipped =
                    load(self.args, position).and_then(|(job, name)| pack_job(&job, &name));
                shipped.map(|parcel| args![parcel])
            } else {
                Ok(args![position])
            };
            match job {
                Ok(job) => {
                    self.session.submit(worker, "job", job)?;
                    self.assigned[worker].push_back(position);
                }
                Err(error) => self.finish(position, Err(error.into())),
            }
        }
        if let Some((worker, result)) = self.session.next_result()? {
            let position = self.assigned[worker].pop_front().context("a result has no job")?;
            self.finish(position, unpack_outcome(&result.into_bytes()?)?);
        }
        Ok(())
    }

    /// A worker holds further jobs so that it never waits for one, but near the end that would leave
    /// others idle.
    fn next_taker(&self) -> Option<usize> {
        let (left, workers) = (self.args.jobs.len() - self.handed_out, self.assigned.len());
        // Shipped jobs wait in a board's memory.
        let most = (left / (2 * workers)).clamp(1, if self.remote { 2 } else { 8 });
        let worker = (0..workers).min_by_key(|&worker| self.assigned[worker].len())?;
        let room = self.waiting.len() < MOST_WAITING + workers;
        (left > 0 && room && self.assigned[worker].len() < most).then_some(worker)
    }

    fn finish(&mut self, position: usize, outcome: Outcome) {
        self.waiting.insert(position, outcome);
        self.bar.inc(1);
        // A launcher relays standard error through a pipe, on which no bar is drawn.
        if self.remote && self.bar.is_hidden() && self.last_remark.elapsed() >= PROGRESS_PERIOD {
            self.last_remark = Instant::now();
            let (done, all) = (self.delivered + self.waiting.len(), self.args.jobs.len());
            output::remark(format_args!("[{:<30}] {done}/{all}", "#".repeat(30 * done / all)));
        }
    }

    fn deliver_in_order(&mut self) {
        while let Some(outcome) = self.waiting.remove(&self.delivered) {
            let outcome = outcome.and_then(|(mut executed, input_bytes)| {
                restore_profile(&self.args.jobs[self.delivered], self.args, &mut executed)?;
                Ok((executed, input_bytes))
            });
            self.bar.suspend(|| match &outcome {
                Ok((executed, _)) => self.delivery.deliver(self.delivered, executed),
                Err(refusal) => self.delivery.note(refusal.print()),
            });
            if let Ok((executed, input_bytes)) = outcome {
                let output_bytes = executed.files.iter().map(|(_, bytes)| bytes.len()).sum();
                let seconds = executed.report.seconds.unwrap_or(0.0);
                self.forecast.add(seconds, input_bytes, output_bytes);
            }
            self.delivered += 1;
        }
    }

    fn describe_unfinished(&self) -> String {
        let running = self.assigned.iter().enumerate().filter_map(|(worker, positions)| {
            Some(format!(", worker {worker} had {}", self.args.jobs[*positions.front()?].display()))
        });
        let (done, all) = (self.delivered, self.args.jobs.len());
        format!("stopped after {done} of {all} jobs{}", running.take(8).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use vta_hw_config::Config;

    use super::*;

    #[test]
    fn a_shipped_job_arrives_as_it_left() {
        let mut padded = JobBuffer::new("inp", DeviceAddress(0x1000), b" 12".into());
        padded.size = 64;
        let out = JobBuffer::zeroed("out", DeviceAddress(0x2000), 2).expecting(vec![4, 5]);
        let stream = JobBuffer::new("insn", DeviceAddress(0x3000), vec![3; 16]);
        let config = Config::from_json(r#"{"LOG_BATCH": 1, "HW_VER": "0.0.1"}"#).unwrap();
        let job = Job::new(config, vec![padded, out, stream], &["insn", "insn"]).unwrap();
        let job = job.with_target(Some("pynq".into())).with_timing_only(true);
        let parcel = pack_job(&job, "a job").unwrap();
        assert_eq!(unpack_job(&parcel).unwrap(), (job, "a job".into()));
        assert!(unpack_job(&parcel[..parcel.len() - 1]).is_err());
    }
}
