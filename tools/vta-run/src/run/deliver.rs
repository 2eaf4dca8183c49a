//! Prints reports and writes `--out`'s files.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use vta_hw_config::{Config, Scratchpad, files};
use vta_job::npy::{Array, Element};

use super::summary::Summary;
use super::{Executed, RunArgs};
use crate::output;
use crate::status::Status;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum OutFormat {
    /// The buffer's bytes
    Bin,
    /// A NumPy array of elements, each of batch rows of block values
    Npy,
}

impl OutFormat {
    /// The name and contents of a buffer's file.
    pub(super) fn file(
        self,
        name: String,
        bytes: Vec<u8>,
        config: &Config,
    ) -> anyhow::Result<(String, Vec<u8>)> {
        if matches!(self, OutFormat::Bin) {
            return Ok((name + ".bin", bytes));
        }
        let (bits, element_bytes) =
            (config.value_bits(Scratchpad::Out), config.element_bytes(Scratchpad::Out));
        let element = match bits {
            8 => Element::I8,
            16 => Element::I16,
            32 => Element::I32,
            // NumPy has no 4-bit type, so these stay packed.
            _ => Element::U8,
        };
        let (element, shape) = if bits >= 8 && bytes.len().is_multiple_of(element_bytes) {
            (element, vec![bytes.len() / element_bytes, config.batch(), config.block_out()])
        } else if bytes.len().is_multiple_of(element.bytes()) {
            (element, vec![bytes.len() / element.bytes()])
        } else {
            (Element::U8, vec![bytes.len()])
        };
        let mut file = Vec::new();
        Array::new(element, shape, bytes)?.write_to(&mut file)?;
        Ok((name + ".npy", file))
    }
}

/// Takes the jobs' results, and keeps the worst status.
pub(crate) struct Delivery<'a> {
    args: &'a RunArgs,
    folders: Vec<String>,
    statuses: Vec<Status>,
}

impl<'a> Delivery<'a> {
    pub(crate) fn new(args: &'a RunArgs) -> Delivery<'a> {
        Delivery { args, folders: folder_names(&args.jobs), statuses: Vec::new() }
    }

    /// Prints the report of the job at `position` of the command line, and writes its files.
    pub(crate) fn deliver(&mut self, position: usize, executed: &Executed) {
        let written = self.write_files(position, executed).and_then(|()| {
            if self.args.json {
                output::line(serde_json::to_string(&executed.report)?);
            } else {
                let gap = if self.statuses.is_empty() { "" } else { "\n" };
                output::line(format_args!("{gap}{}", Summary(executed)));
            }
            Ok(())
        });
        self.note(
            executed
                .status
                .max(written.map_or_else(|error| output::fail(&error), |()| Status::Success)),
        );
    }

    /// Counts a job that has no report.
    pub(crate) fn note(&mut self, status: Status) {
        self.statuses.push(status);
    }

    pub(crate) fn finish(self) -> Status {
        if self.statuses.len() > 1 && !self.args.json {
            let passed = self.statuses.iter().filter(|status| **status == Status::Success).count();
            output::line(format_args!("\n{passed} of {} jobs passed", self.statuses.len()));
        }
        self.statuses.into_iter().max().unwrap_or_default()
    }

    fn write_files(&self, position: usize, executed: &Executed) -> anyhow::Result<()> {
        let label = (self.folders.len() > 1).then(|| self.folders[position].as_str());
        self.args.profile.write(&executed.report.profiled, label)?;
        let Some(out) = self.args.out.as_ref().filter(|_| !executed.files.is_empty()) else {
            return Ok(());
        };
        let folder = label.map_or_else(|| out.clone(), |label| out.join(label));
        fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
        for (name, bytes) in &executed.files {
            files::write_atomically(&folder.join(name), bytes)?;
        }
        Ok(())
    }
}

/// A distinct name for each job: its file's, or its folder's if the file is just `job.json`.
fn folder_names(jobs: &[PathBuf]) -> Vec<String> {
    let (mut taken, mut uses) = (HashSet::new(), HashMap::<String, usize>::new());
    let name_of = |path: &PathBuf| {
        let own = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let named =
            own.filter(|stem| *stem != "job").or_else(|| path.parent().and_then(Path::file_name));
        let base = named.unwrap_or(OsStr::new("job")).to_string_lossy().into_owned();
        let uses = uses.entry(base.clone()).or_insert(0);
        loop {
            *uses += 1;
            let name = if *uses == 1 { base.clone() } else { format!("{base}-{uses}") };
            if taken.insert(name.to_lowercase()) {
                return name;
            }
        }
    };
    jobs.iter().map(name_of).collect()
}
