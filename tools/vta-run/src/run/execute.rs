//! Turns a job into its report. Nothing here prints or writes, so any thread or rank can do it.

use std::path::Path;

use anyhow::Context;
use vta_device_api::{Attributes, DeviceError, DeviceKind};
use vta_hw_config::{Core, Target};
use vta_isa::{Counters, Finding, Severity};
use vta_job::{Job, Outcome, RunError, RunOptions};

use super::RunArgs;
use super::report::{Against, Executed, Output, Report};
use crate::flags::ModeFlag;
use crate::status::Status;

/// Runs `job`, which reports call `name`. A fault or a device's failure is part of the report; an
/// error means that the job or the flags are unusable.
pub(crate) fn execute(job: &Job, name: &str, args: &RunArgs) -> anyhow::Result<Executed> {
    let narrowed = job
        .is_timing_only()
        .then(|| args.for_timing_only())
        .transpose()
        .context(name.to_owned())?;
    let args = narrowed.as_ref().unwrap_or(args);
    let target = args.device.target.or_named(job.target()).name;
    let report = Report {
        job: name.into(),
        target,
        device: args.device.device.clone(),
        timing_only: job.is_timing_only(),
        ..Report::default()
    };
    let mut executed = Executed { report, status: Status::Success, files: Vec::new() };
    let Err(error) = complete(job, args, &mut executed) else { return Ok(executed) };
    executed.status = Status::of(&error);
    if executed.status != Status::DeviceFailed {
        return Err(error).context(name.to_owned());
    }
    match error.downcast_ref() {
        Some(RunError::Fault(fault)) => add_findings(&mut executed.report, [(**fault).clone()]),
        _ => executed.report.error = Some(format!("{error:#}")),
    }
    Ok(executed)
}

/// Works out again what `--trace`, `--timeline` and `--report` write, which a report that was
/// serialised has lost.
pub(crate) fn restore_profile(
    path: &Path,
    args: &RunArgs,
    executed: &mut Executed,
) -> anyhow::Result<()> {
    let report = &mut executed.report;
    if args.profile.writes_files() && report.host_seconds.is_some() {
        let job = Job::load(path)?;
        let mut target = args.device.target.or_named(job.target());
        if target.name != report.target {
            // A board is its own target.
            target = Target::resolve(&report.target)?;
        }
        if job.is_timing_only() {
            target.core = Core::Reference;
        }
        let is_simulated = vta::is_simulator(&args.device.device);
        report.profiled =
            args.profile.examine(&job, &report.job, &target, report.cycles, is_simulated)?;
    }
    Ok(())
}

fn complete(job: &Job, args: &RunArgs, executed: &mut Executed) -> anyhow::Result<()> {
    let report = &mut executed.report;
    let (attributes, mut outcome) = run_on(&args.device.device, job, args, args.check, report)?;
    for _ in 1..args.repeat.get() {
        let (_, again) = run_on(&args.device.device, job, args, false, report)?;
        let host_time = outcome.host_time.min(again.host_time);
        // A board that is wrong only now and then must not pass.
        if outcome.mismatches.is_empty() {
            outcome = again;
        }
        outcome.host_time = host_time;
    }

    let host_seconds = outcome.host_time.as_secs_f64();
    report.cycles = outcome.cycles;
    report.seconds = match outcome.cycles {
        Some(cycles) => Some(attributes.target.timing.seconds(cycles)),
        None => (attributes.kind == DeviceKind::Board).then_some(host_seconds),
    };
    report.host_seconds = Some(host_seconds);
    report.counters = Some(outcome.counters.map_or_else(|| count_work(job), Ok)?);
    add_findings(report, std::mem::take(&mut outcome.findings));
    if args.device.mode != ModeFlag::Timing {
        let mismatch_of = |name: &str| {
            outcome.mismatches.iter().find(|mismatch| mismatch.buffer == name).cloned()
        };
        let expected = job.buffers().iter().filter(|buffer| buffer.expect.is_some());
        report.outputs =
            expected.map(|buffer| Output::new(&buffer.name, mismatch_of(&buffer.name))).collect();
    }
    let is_simulated = attributes.kind == DeviceKind::Simulator;
    report.profiled =
        args.profile.examine(job, &report.job, &attributes.target, outcome.cycles, is_simulated)?;
    if let Some(spec) = &args.against {
        let (_, other) =
            run_on(spec, job, args, false, report).with_context(|| format!("--against {spec}"))?;
        let outputs = job.buffers().iter().filter_map(|buffer| {
            let (expected, actual) =
                other.stored.get(&buffer.name).zip(outcome.stored.get(&buffer.name))?;
            Some(Output::new(&buffer.name, job.compare(buffer, expected, actual)))
        });
        report.against = Some(Against { device: spec.clone(), outputs: outputs.collect() });
    }

    let mut compared =
        report.outputs.iter().chain(report.against.iter().flat_map(|against| &against.outputs));
    if compared.any(|output| !output.matches)
        || report.profiled.too_slow.is_some()
        || (args.check && report.findings.iter().any(is_error))
    {
        executed.status = Status::Failed;
    }
    if args.out.is_some() {
        let file = |(name, bytes)| args.out_format.file(name, bytes, job.config());
        executed.files = outcome.stored.into_iter().map(file).collect::<anyhow::Result<_>>()?;
    }
    Ok(())
}

/// Runs the job once, on a fresh device.
fn run_on(
    spec: &str,
    job: &Job,
    args: &RunArgs,
    check: bool,
    report: &mut Report,
) -> anyhow::Result<(Attributes, Outcome)> {
    // A worker's deadline is for one run, however many `--repeat` asks for.
    vta_workers::Worker::with_current(vta_workers::Worker::keep_alive).transpose()?;
    let mut options = args.device.options(job.config(), job.target());
    // The job is checked here instead, so that findings show its own addresses.
    options.checking = vta::Checking::Never;
    let core = options.target.core;
    if job.is_timing_only() {
        // Its micro-ops are unknown, and their zeros would stop a hardware core for no reason.
        options.target.core = Core::Reference;
    }
    let device = vta::open(spec, &options)?;
    let attributes = device.attributes();
    if spec == args.device.device {
        // A board is its own target.
        report.target.clone_from(&attributes.target.name);
    }
    let can_hang = attributes.kind != DeviceKind::Simulator;
    if check || can_hang {
        let findings = job.check(if job.is_timing_only() { core } else { attributes.target.core });
        let refused = can_hang && !args.force && findings.iter().any(is_error);
        add_findings(report, findings);
        if refused {
            let cause = format!(
                "not launched: a stream with errors can hang {}; --force launches it anyway",
                attributes.name
            );
            return Err(DeviceError::Unavailable(cause).into());
        }
    }
    let mut run = RunOptions::default();
    run.timeout = args.device.timeout;
    run.read_results = args.device.mode != ModeFlag::Timing;
    Ok((attributes.clone(), job.run_with(&*device, &run)?))
}

/// The counters follow from the instructions, so a device need not have any.
fn count_work(job: &Job) -> Result<Counters, Finding> {
    let mut counters = Counters::default();
    job.streams()?
        .iter()
        .flatten()
        .for_each(|instruction| counters.count(instruction, job.config()));
    Ok(counters)
}

fn is_error(finding: &Finding) -> bool {
    finding.severity == Severity::Error
}

/// Leaves out what the checker has already said of the same instruction.
fn add_findings(report: &mut Report, findings: impl IntoIterator<Item = Finding>) {
    let known = report.findings.len();
    for finding in findings {
        let says_the_same = |other: &Finding| {
            (other.kind, other.launch, other.severity)
                == (finding.kind, finding.launch, finding.severity)
                && finding.instructions.iter().all(|position| other.instructions.contains(position))
        };
        if !report.findings[..known].iter().any(says_the_same) {
            report.findings.push(finding);
        }
    }
}
