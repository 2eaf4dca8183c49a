//! Flags that several commands share.
#![allow(dead_code)]

use std::path::PathBuf;

use vta_hw_config::{ConfigFile, Target};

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
