//! The physical quantities from which a target's timing follows.

use serde::{Deserialize, Serialize};

/// A target's timing parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Timing {
    /// The core's clock.
    pub clock_mhz: f64,
}

impl Timing {
    /// The time that `cycles` take at this clock.
    pub fn seconds(&self, cycles: u64) -> f64 {
        cycles as f64 / (self.clock_mhz * 1e6)
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if self.clock_mhz > 0.0 { Ok(()) } else { Err("clock_mhz must be above 0".into()) }
    }
}
