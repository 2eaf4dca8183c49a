//! How the driver reaches a target's accelerator.

use serde::{Deserialize, Serialize};

/// A board's defaults for the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Board(String);
