//! Flags that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use vta_hw_config::{Config, ConfigFile, Target};

/// `--target`.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct TargetFlag {
    /// The hardware to behave and be timed as: sim, tsim, tsim-axi64, tsim-axi128, pynq, ultra96,
    /// zcu104, de10nano, or a target file [default: the config's TARGET, else sim]
    #[arg(long, value_name = "NAME|FILE", value_parser = Target::resolve)]
    pub(crate) target: Option<Target>,
}

impl TargetFlag {
    /// The flag's target, or else the one that a configuration's `TARGET` names, or else `sim`.
    pub(crate) fn or_named(&self, label: Option<&str>) -> Target {
        self.target.clone().or_else(|| Target::preset(label?).ok()).unwrap_or_default()
    }
}

/// `--config`, for commands that have no job to take a geometry from.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct ConfigFlag {
    /// A vta_config.json [default: upstream's 1x16 int8 geometry]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

impl ConfigFlag {
    pub(crate) fn load(&self) -> anyhow::Result<ConfigFile> {
        Ok(self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default())
    }
}

/// What runs a job, and how.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct DeviceFlags {
    #[command(flatten)]
    pub(crate) target: TargetFlag,
    /// What runs it: sim, a board such as pynq, or lib:PATH for a library with VTA's driver interface
    #[arg(long, value_name = "SPEC", default_value = "sim")]
    pub(crate) device: String,
    /// What the simulator computes: results and cycles, results only, or cycles only
    #[arg(long, value_enum, default_value = "full")]
    pub(crate) mode: ModeFlag,
    /// The most host threads for one simulated device [default: all cores]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
    /// Give up on a job whose launches take longer than this
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(crate) timeout: Duration,
    /// Refuse at once a simulated launch of more GEMM and ALU steps than this
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ModeFlag {
    Full,
    Functional,
    Timing,
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds above 0".into())
}

impl DeviceFlags {
    /// The options that open a device for `config`, whose `TARGET` is `label`.
    pub(crate) fn options(&self, config: &Config, label: Option<&str>) -> vta::Options {
        let mut options = vta::Options::new(*config);
        options.target = self.target.or_named(label);
        options.mode = match self.mode {
            ModeFlag::Full => vta::Mode::Full,
            ModeFlag::Functional => vta::Mode::Functional,
            ModeFlag::Timing => vta::Mode::Timing,
        };
        options.threads = self.threads;
        options.max_steps = self.max_steps;
        options
    }
}
