//! `vta-run check`.

use std::path::{Path, PathBuf};

use serde_json::json;
use vta_isa::{Finding, Severity};
use vta_job::Job;

use crate::flags::TargetFlag;
use crate::output;
use crate::status::Status;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Job files or folders, assembly files, or debug dumps of TVM
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetFlag,
    /// Exit with status 1 on warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Status {
    let each =
        args.jobs.iter().map(|path| check(path, args).unwrap_or_else(|error| output::fail(&error)));
    each.max().unwrap_or_default()
}

fn check(path: &Path, args: &Args) -> anyhow::Result<Status> {
    let job = Job::load(path)?;
    let target = args.target.or_named(job.target());
    let (name, findings) = (path.to_string_lossy(), job.check(target.core));
    if args.json {
        let mut report = json!({"job": name, "target": target.name, "findings": findings});
        if job.is_timing_only() {
            report["timing_only"] = true.into();
        }
        output::line(report);
    } else {
        findings.iter().for_each(|finding| output::line(format_args!("{finding}\n")));
        let scope =
            if job.is_timing_only() { "; tokens only, as the job has no micro-ops" } else { "" };
        let (target, core) = (&target.name, target.core);
        output::line(format_args!(
            "{name}: {} (target {target}, {core} core{scope})",
            tally(&findings)
        ));
    }
    let fails = |finding: &Finding| args.deny_warnings || finding.severity == Severity::Error;
    Ok(if findings.iter().any(fails) { Status::Failed } else { Status::Success })
}

fn tally(findings: &[Finding]) -> String {
    let of = |severity| match findings.iter().filter(|finding| finding.severity == severity).count()
    {
        0 => None,
        1 => Some(format!("1 {severity}")),
        many => Some(format!("{many} {severity}s")),
    };
    let counts: Vec<String> =
        [Severity::Error, Severity::Warning].into_iter().filter_map(of).collect();
    if counts.is_empty() { "no findings".into() } else { counts.join(", ") }
}
