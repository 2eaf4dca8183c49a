//! A job on disk that grows launch by launch, without holding its data in memory.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vta_device_api::Attributes;

use crate::save::{write_buffer, write_job_file};
use crate::{JobBuffer, JobError};

pub(super) struct RecordedJob {
    folder: PathBuf,
    entries: Vec<Value>,
    launches: Vec<String>,
}

impl RecordedJob {
    /// Claims the first folder `job-N` under `parent`, from `number` up, that does not exist, so
    /// that earlier recordings and other processes' are left alone.
    pub(super) fn create(parent: &Path, number: &mut usize) -> Result<RecordedJob, JobError> {
        fs::create_dir_all(parent).map_err(|error| JobError::new(error).in_file(parent))?;
        loop {
            let folder = parent.join(format!("job-{number:04}"));
            *number += 1;
            match fs::create_dir(&folder) {
                Ok(()) => {
                    return Ok(RecordedJob { folder, entries: Vec::new(), launches: Vec::new() });
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(JobError::new(error).in_file(&folder)),
            }
        }
    }

    pub(super) fn buffers(&self) -> usize {
        self.entries.len()
    }

    /// Adds a launch of `stream` over `buffers`.
    pub(super) fn append(
        &mut self,
        buffers: &[JobBuffer],
        stream: &JobBuffer,
        device: &Attributes,
    ) -> Result<(), JobError> {
        for buffer in buffers.iter().chain([stream]) {
            self.entries.push(write_buffer(&self.folder, buffer)?);
        }
        self.launches.push(stream.name.clone());
        self.write(device)
    }

    /// Takes over the launches of a later job, whose folder goes once they are safe here.
    pub(super) fn absorb(
        &mut self,
        later: RecordedJob,
        device: &Attributes,
    ) -> Result<(), JobError> {
        let failed = |error| JobError::new(error).in_file(&later.folder);
        for file in later
            .entries
            .iter()
            .flat_map(|entry| [&entry["file"], &entry["expect"]])
            .filter_map(Value::as_str)
        {
            fs::copy(later.folder.join(file), self.folder.join(file)).map_err(failed)?;
        }
        self.entries.extend(later.entries);
        self.launches.extend(later.launches);
        self.write(device)?;
        fs::remove_dir_all(&later.folder).map_err(failed)
    }

    fn write(&self, device: &Attributes) -> Result<(), JobError> {
        write_job_file(
            &self.folder,
            &device.config,
            Some(&device.target.name),
            &self.entries,
            &self.launches,
        )
        .map(drop)
    }
}
