//! A device under measurement.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use vta_job::{Job, Outcome, RunOptions};
use vta_sim::Mode;

use crate::flags::DeviceFlags;

#[derive(Clone, Debug)]
pub(super) enum Spec {
    /// The simulator, with the settings that replace the flags'.
    Simulator {
        threads: Option<NonZeroUsize>,
        kernels: Option<String>,
        mode: Option<Mode>,
    },
    Other(String),
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Spec, String> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        if !vta::is_simulator(name) {
            return Ok(Spec::Other(text.into()));
        }
        let (mut threads, mut kernels, mut mode) = (None, None, None);
        for setting in settings.split(',').filter(|setting| !setting.trim().is_empty()) {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            match key.trim().to_ascii_lowercase().as_str() {
                "threads" => {
                    let count = value.trim().parse();
                    threads =
                        Some(count.map_err(|_| format!("`{setting}` needs a number above 0"))?);
                }
                "kernels" => kernels = Some(value.into()),
                "mode" => mode = Some(value.parse()?),
                _ => return Err(format!("no setting `{key}`: give threads, kernels or mode")),
            }
        }
        Ok(Spec::Simulator { threads, kernels, mode })
    }
}

enum Kind {
    Simulator(vta_sim::Options),
    Other(String),
}

pub(super) struct Contender<'a> {
    kind: Kind,
    flags: &'a DeviceFlags,
}

impl Contender<'_> {
    pub(super) fn new(spec: Spec, flags: &DeviceFlags) -> anyhow::Result<Contender<'_>> {
        let kind = match spec {
            Spec::Other(spec) => Kind::Other(spec),
            Spec::Simulator { threads, kernels, mode } => {
                let flagged = flags.options(&vta::Config::default(), None);
                let mut options = vta_sim::Options::default();
                options.mode = mode.unwrap_or(flagged.mode);
                options.threads = threads.or(flagged.threads).map_or(0, NonZeroUsize::get);
                options.max_steps = flagged.max_steps.unwrap_or(options.max_steps);
                options.kernels = kernels;
                options.kernels = Some(options.kernel_set()?.into());
                Kind::Simulator(options)
            }
        };
        Ok(Contender { kind, flags })
    }

    pub(super) fn computes(&self) -> bool {
        !matches!(&self.kind, Kind::Simulator(options) if options.mode == Mode::Timing)
    }

    /// Runs a job on a fresh device.
    pub(super) fn run(&self, job: &Job) -> anyhow::Result<Outcome> {
        let mut options = self.flags.options(job.config(), job.target());
        options.mode = Mode::Full;
        let device = match &self.kind {
            Kind::Simulator(settings) => {
                vta_sim::open(options.config, options.target, settings.clone())?
            }
            Kind::Other(spec) => vta::open(spec, &options)?,
        };
        let mut run = RunOptions::default();
        (run.timeout, run.read_results) = (self.flags.timeout, self.computes());
        Ok(job.run_with(&*device, &run)?)
    }
}

impl fmt::Display for Contender<'_> {
    /// A spec that opens it again.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Other(spec) => f.write_str(spec),
            Kind::Simulator(vta_sim::Options { mode, threads, kernels, .. }) => {
                write!(f, "sim:kernels={},mode={mode}", kernels.as_deref().unwrap_or_default())?;
                if *threads == 0 { Ok(()) } else { write!(f, ",threads={threads}") }
            }
        }
    }
}
