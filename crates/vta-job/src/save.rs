//! Writing a job file and its buffers.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use vta_hw_config::{Config, files};

use crate::file::FORMAT;
use crate::{Job, JobBuffer, JobError};

impl Job {
    /// Writes `job.json` and its buffers into `folder`, which is made if need be, and gives the job
    /// file's path. That file comes last, so it never names data that is not there.
    pub fn save(&self, folder: &Path) -> Result<PathBuf, JobError> {
        fs::create_dir_all(folder).map_err(|error| JobError::new(error).in_file(folder))?;
        let entries = self
            .buffers()
            .iter()
            .map(|buffer| write_buffer(folder, buffer))
            .collect::<Result<Vec<_>, _>>()?;
        let launch: Vec<String> = self.launches().map(|buffer| buffer.name.clone()).collect();
        write_marked(folder, self.config(), self.target(), &entries, &launch, self.is_timing_only())
    }
}

/// Writes a buffer's files, and gives its entry for the job file.
pub(crate) fn write_buffer(folder: &Path, buffer: &JobBuffer) -> Result<Value, JobError> {
    let write = |extension: &str, bytes: &[u8]| {
        let name = format!("{}.{extension}", buffer.name);
        files::write_atomically(&folder.join(&name), bytes)
            .map(|()| name.into())
            .map_err(JobError::new)
    };
    let mut entry = json!({"name": buffer.name, "address": buffer.address.to_string()});
    if !buffer.contents.is_empty() {
        entry["file"] = write("bin", &buffer.contents)?;
    }
    if buffer.contents.is_empty() || buffer.contents.len() != buffer.size {
        entry["size"] = buffer.size.into();
    }
    if let Some(expect) = &buffer.expect {
        entry["expect"] = write("expect", expect)?;
    }
    Ok(entry)
}

/// Writes `job.json`, a buffer to a line.
pub(crate) fn write_job_file(
    folder: &Path,
    config: &Config,
    target: Option<&str>,
    entries: &[Value],
    launch: &[String],
) -> Result<PathBuf, JobError> {
    write_marked(folder, config, target, entries, launch, false)
}

fn write_marked(
    folder: &Path,
    config: &Config,
    target: Option<&str>,
    entries: &[Value],
    launch: &[String],
    is_timing_only: bool,
) -> Result<PathBuf, JobError> {
    let mut keys = Map::from_iter(target.map(|target| ("TARGET".into(), target.into())));
    keys.extend(config.to_object());
    let lines: Vec<String> = entries.iter().map(|entry| format!("    {entry}")).collect();
    let path = folder.join("job.json");
    files::write_atomically_with(&path, |file| {
        writeln!(file, "{{\n  \"format\": {FORMAT},\n  \"config\": {},", Value::Object(keys))?;
        if is_timing_only {
            writeln!(file, "  \"timing_only\": true,")?;
        }
        writeln!(file, "  \"buffers\": [\n{}\n  ],", lines.join(",\n"))?;
        writeln!(file, "  \"launch\": {}\n}}", Value::from(launch))
    })
    .map_err(JobError::new)?;
    Ok(path)
}
