//! The choices that are made when a device is opened.

use std::num::NonZeroUsize;

use vta_hw_config::{Config, Target};
use vta_job::wrappers::Recording;
use vta_sim::Mode;

/// Whether each launch is checked before it starts, and refused if it has errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checking {
    /// On boards and libraries, which a mistake can hang.
    #[default]
    WhereUnsafe,
    /// On every device.
    Always,
    /// On none.
    Never,
}

/// How to [`open`](crate::open) a device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The geometry that the device must have, and the encoding that is preferred. A board states
    /// its bitstream's encoding in its attributes.
    pub config: Config,
    /// The hardware that a simulator behaves and is timed as, or that a library stands for.
    pub target: Target,
    /// What a simulator works out.
    pub mode: Mode,
    /// The most host threads for one simulated launch; all cores by default.
    pub threads: Option<NonZeroUsize>,
    /// The most GEMM and ALU steps in one simulated launch; 2^36 by default.
    pub max_steps: Option<u64>,
    /// Whether launches are checked first.
    pub checking: Checking,
    /// Where launches are saved as jobs, if anywhere.
    pub recording: Option<Recording>,
}

impl Options {
    /// The defaults, with a geometry and encoding.
    pub fn new(config: Config) -> Options {
        Options { config, ..Options::default() }
    }
}
