//! Tells the kinds of file and folder that hold a job apart.

use std::path::Path;

use vta_hw_config::{ConfigFile, files};

use crate::assembly::is_assembly;
use crate::import::{dump, onera};
use crate::{Job, JobError};

impl Job {
    /// The largest assembly file or debug dump.
    pub const MAX_TEXT_BYTES: u64 = 256 << 20;
    const MAX_JOB_FILE_BYTES: u64 = 16 << 20;

    /// Reads a job from any of these:
    ///
    /// - a job file, or a folder that holds `job.json`
    /// - assembly text that stands alone, in a `.vta` file
    /// - a folder that ONERA's compiler wrote, or one layer's `memory_addresses*.csv` in it
    /// - a debug dump of TVM's runtime, which gives a [timing-only](Job::is_timing_only) job
    pub fn load(path: &Path) -> Result<Job, JobError> {
        Job::load_with(path, None)
    }

    /// As [`load`](Job::load), with the configuration for a source that does not state its own.
    pub fn load_with(path: &Path, config: Option<&ConfigFile>) -> Result<Job, JobError> {
        let job_file = path.join("job.json");
        let path = if job_file.is_file() { &job_file } else { path };
        let job = if path.is_dir() || onera::layer_of(path).is_some() {
            onera::import(path, config)
        } else {
            let is_json =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
            let limit = if is_json { Job::MAX_JOB_FILE_BYTES } else { Job::MAX_TEXT_BYTES };
            let text = files::read_text(path, limit).map_err(JobError::new)?;
            let config = config.cloned().unwrap_or_default();
            if is_assembly(path) {
                Job::from_assembly(&text, &config)
            } else if !is_json && dump::is_dump(&text) {
                Job::from_tvm_dump(&text, &config)
            } else if !is_json && !text.trim_start().starts_with('{') {
                Err(JobError::new(
                    "not a job file, nor a dump of TVM with `INSTRUCTION 0:`, nor named .vta as assembly is",
                ))
            } else if text.len() as u64 > Job::MAX_JOB_FILE_BYTES {
                Err(JobError::new(format!(
                    "larger than the limit of {} bytes",
                    Job::MAX_JOB_FILE_BYTES
                )))
            } else {
                Job::from_json(&text, path.parent().unwrap_or(Path::new("")))
            }
        };
        job.map_err(|error| error.in_file(path))
    }
}
