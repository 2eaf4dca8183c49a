//! The plain command's `--trace`, `--timeline`, `--report` and `--max-cycles`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};
use vta_hw_config::{Target, files};
use vta_isa::INSTRUCTION_BYTES;
use vta_job::Job;
use vta_profile::{Profile, Summary, write_trace};
use vta_timing::Model;

use super::Launches;

/// A profile holds about 250 bytes for each instruction, so a longer job gets one only on request.
const MOST_SUMMARISED_INSTRUCTIONS: usize = 1_000_000;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct ProfileFlags {
    /// Write a Chrome trace for Perfetto, with a lane for each unit and an arrow for each token
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write each instruction's start, end and wait as CSV
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Write a page with the timeline, critical path, stalls and roofline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Exit with status 1 if a job takes more cycles than this
    #[arg(long, value_name = "N", value_parser = cycles)]
    max_cycles: Option<u64>,
}

/// Takes a count as the summary prints it, too.
fn cycles(text: &str) -> Result<u64, String> {
    text.trim().replace([',', '_'], "").parse().map_err(|_| "expected a whole number".into())
}

/// Where a job's cycles went. Its keys join those of the JSON report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Profiled {
    #[serde(default, rename = "profile", skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<Summary>,
    /// Says by how much `--max-cycles` was exceeded, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) too_slow: Option<String>,
    /// Kept only while there are files to write.
    #[serde(skip)]
    whole: Option<Profile>,
}

type Writer = fn(&Profile, &mut dyn Write) -> io::Result<()>;

impl ProfileFlags {
    fn files(&self) -> impl Iterator<Item = (&Path, Writer)> {
        let files: [(_, Writer); 3] = [
            (&self.trace, |profile, out| write_trace(std::slice::from_ref(profile), out)),
            (&self.timeline, Profile::write_timeline),
            (&self.report, Profile::write_report),
        ];
        files.into_iter().filter_map(|(path, writer)| Some((path.as_deref()?, writer)))
    }

    pub(crate) fn writes_files(&self) -> bool {
        self.files().next().is_some()
    }

    /// Refuses what a run that counts no cycles cannot give, and files that would be lost.
    pub(crate) fn validate(&self, is_functional: bool, jobs: &[PathBuf]) -> anyhow::Result<()> {
        anyhow::ensure!(
            !is_functional || !(self.writes_files() || self.max_cycles.is_some()),
            "--mode functional counts no cycles for --trace, --timeline, --report or --max-cycles"
        );
        let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let mut taken = Vec::new();
        for (path, _) in self.files() {
            let file = identity(path);
            anyhow::ensure!(
                !taken.contains(&file) && !jobs.iter().any(|job| identity(job) == file),
                "{} is named twice, so one use would overwrite the other",
                path.display()
            );
            taken.push(file);
        }
        Ok(())
    }

    /// Looks at a job that ran to its end in `cycles`. The files show the model's timeline on any
    /// device; the summary is given only if the device's count is the model's.
    pub(crate) fn examine(
        &self,
        job: &Job,
        name: &str,
        target: &Target,
        cycles: Option<u64>,
        is_simulated: bool,
    ) -> anyhow::Result<Profiled> {
        let mut profiled = Profiled::default();
        if let Some(most) = self.max_cycles {
            let cycles = cycles.context("this device counts no cycles for --max-cycles")?;
            profiled.too_slow = (cycles > most).then(|| {
                let [cycles, over, most] = [cycles, cycles - most, most].map(HumanCount);
                format!("{cycles} cycles are {over} more than --max-cycles {most}")
            });
        }
        let is_modelled = is_simulated && cycles.is_some();
        let count: usize = job.launches().map(|stream| stream.size / INSTRUCTION_BYTES).sum();
        if self.writes_files() || (is_modelled && count <= MOST_SUMMARISED_INSTRUCTIONS) {
            let mut model = Model::new(job.config(), target);
            let mut profile =
                Profile::new(name, job.config(), target).with_buffers(job.memory_map().clone());
            Launches::of(job)?.try_each(|stream, address| {
                model.timeline(stream, address).map(|timeline| profile.push(timeline))
            })?;
            profiled.summary = is_modelled.then(|| profile.summary());
            profiled.whole = self.writes_files().then_some(profile);
        }
        Ok(profiled)
    }

    /// Writes the files. One job among several has a `label`, which goes before each extension.
    pub(crate) fn write(&self, profiled: &Profiled, label: Option<&str>) -> anyhow::Result<()> {
        let Some(profile) = &profiled.whole else { return Ok(()) };
        for (path, writer) in self.files() {
            let path = label.map_or_else(|| path.into(), |label| labelled(path, label));
            files::write_atomically_with(&path, |out| writer(profile, out))?;
        }
        Ok(())
    }
}

fn labelled(path: &Path, label: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{label}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
