//! `disasm`, `asm`, `convert` and `import`: one job in another form.

use std::path::{Path, PathBuf};

use anyhow::Context;
use vta_hw_config::{Encoding, files};
use vta_isa::{DeviceAddress, INSTRUCTION_BYTES};
use vta_job::{Job, JobBuffer};

use super::ForceFlag;
use crate::flags::ConfigFlag;
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct DisasmArgs {
    /// A job, or a .bin file of bare instructions
    #[arg(value_name = "JOB")]
    source: PathBuf,
    /// Write the text to FILE instead of printing it
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFlag,
}

#[derive(Debug, clap::Args)]
pub(crate) struct SaveArgs {
    /// What to read
    #[arg(value_name = "SOURCE")]
    source: PathBuf,
    /// The folder for job.json and its buffers
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    force: ForceFlag,
}

#[derive(Debug, clap::Args)]
pub(crate) struct ConvertArgs {
    #[command(flatten)]
    save: SaveArgs,
    /// 0.0.1 or 0.0.2 [default: the one that the job does not have]
    #[arg(long, value_name = "VERSION")]
    to: Option<Encoding>,
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn load(source: &Path, config: &ConfigFlag) -> anyhow::Result<Job> {
    let stated = config.config.is_some().then(|| config.load()).transpose()?;
    Ok(Job::load_with(source, stated.as_ref())?)
}

impl SaveArgs {
    fn save(&self, job: &Job) -> anyhow::Result<()> {
        self.force.allow(&self.out)?;
        let mark =
            if job.is_timing_only() { ", good for timing and token checks only" } else { "" };
        output::line(format_args!(
            "wrote {} for {}{mark}",
            job.save(&self.out)?.display(),
            job.config()
        ));
        Ok(())
    }
}

pub(super) fn disassemble(args: &DisasmArgs) -> anyhow::Result<()> {
    let job = if has_extension(&args.source, "bin") {
        let bytes =
            files::read_bytes(&args.source, (Job::MAX_INSTRUCTIONS * INSTRUCTION_BYTES) as u64)?;
        // Above every address that a transfer can have, so that none is shown as part of the stream.
        let config = args.config.load()?.config;
        let address = DeviceAddress((config.largest_element_bytes() as u64) << 32);
        Job::new(config, vec![JobBuffer::new("insn", address, bytes)], &["insn"])
            .with_context(|| args.source.display().to_string())?
    } else {
        load(&args.source, &args.config)?
    };
    let text = job.disassemble();
    match &args.out {
        Some(path) => files::write_atomically_with(path, |file| writeln!(file, "{text}"))?,
        None => output::line(text),
    }
    if let Some(hint) = job.encoding_hint() {
        output::remark(format_args!("note: {hint}"));
    }
    Ok(())
}

pub(super) fn assemble(args: &SaveArgs) -> anyhow::Result<()> {
    if args.source.is_dir() || has_extension(&args.source, "json") {
        return import(args);
    }
    let text = files::read_text(&args.source, Job::MAX_TEXT_BYTES)?;
    let job = Job::from_assembly(&text, &args.config.load()?);
    args.save(&job.with_context(|| args.source.display().to_string())?)
}

pub(super) fn import(args: &SaveArgs) -> anyhow::Result<()> {
    args.save(&load(&args.source, &args.config)?)
}

pub(super) fn convert(args: &ConvertArgs) -> anyhow::Result<()> {
    let SaveArgs { source, config, .. } = &args.save;
    let job = load(source, config)?;
    let converted = job.converted(args.to.unwrap_or(job.config().encoding().other()));
    args.save.save(&converted.with_context(|| source.display().to_string())?)
}
