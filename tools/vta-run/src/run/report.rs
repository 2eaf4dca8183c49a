//! What is known about a job after it ran. `Report` is the JSON line.

use serde::{Deserialize, Serialize};
use vta_isa::{Counters, Finding};
use vta_job::Mismatch;

use crate::status::Status;
use crate::timing::Profiled;

/// A report with the files that `--out` asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Executed {
    pub(crate) report: Report,
    pub(crate) status: Status,
    /// Each file's name and bytes.
    pub(crate) files: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) job: String,
    pub(crate) target: String,
    pub(crate) device: String,
    /// Whether the job has no data, so that nothing was computed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) timing_only: bool,
    pub(crate) cycles: Option<u64>,
    pub(crate) seconds: Option<f64>,
    pub(crate) host_seconds: Option<f64>,
    /// Left out if the job did not run to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) counters: Option<Counters>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) findings: Vec<Finding>,
    #[serde(flatten)]
    pub(crate) profiled: Profiled,
    /// The comparison with a second device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) against: Option<Against>,
    /// Why it did not run to its end, if no finding says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

/// One comparison of a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    pub(crate) buffer: String,
    pub(crate) matches: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mismatch: Option<Mismatch>,
}

impl Output {
    pub(crate) fn new(buffer: &str, mismatch: Option<Mismatch>) -> Output {
        Output { buffer: buffer.into(), matches: mismatch.is_none(), mismatch }
    }
}

/// Each stored buffer, with the second device's values as the expected ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Against {
    pub(crate) device: String,
    pub(crate) outputs: Vec<Output>,
}
