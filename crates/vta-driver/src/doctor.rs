//! Tests each step from a machine to a right result.

use serde::{Deserialize, Serialize};
use vta_device_api::Device;
use vta_hw_config::Config;

use crate::board::{self, Purpose};
use crate::error::Result;
use crate::{System, known_answer};

/// One step that was tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What was tried.
    pub name: String,
    /// What was found, or why it failed.
    pub detail: String,
    /// How to mend it. Only a step that failed has one.
    pub remedy: Option<String>,
}

/// The steps that were tried, in order, up to the first that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The steps.
    pub steps: Vec<Step>,
    /// Whether it failed by a mistake in the spec, and not by the machine.
    pub is_usage: bool,
}

impl Diagnosis {
    /// Runs only the known-answer job, on a device of any kind that is already open.
    pub fn of_device(device: &dyn Device) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        diagnosis.try_known_answer(device);
        diagnosis
    }

    /// Whether every step passed.
    pub fn passed(&self) -> bool {
        self.steps.iter().all(|step| step.remedy.is_none())
    }

    /// Notes a step's outcome, and hands it on.
    pub(crate) fn step<T>(
        &mut self,
        name: &str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<T> {
        let (detail, remedy) = match &outcome {
            Ok(found) => (describe(found), None),
            Err(error) => (error.cause.clone(), Some(error.remedy.clone())),
        };
        self.is_usage = outcome.as_ref().is_err_and(|error| error.is_usage);
        self.steps.push(Step { name: name.into(), detail, remedy });
        outcome
    }

    fn try_known_answer(&mut self, device: &dyn Device) {
        let describe = |bytes: &usize| format!("two matrix products, all {bytes} bytes right");
        self.step("known answer", known_answer::run(device), describe).ok();
    }
}

impl System {
    /// Tests each step to the board that `spec` names, and runs a job whose result is known.
    ///
    /// Without a `config`, the geometry is the one that was programmed, or else the default.
    pub fn diagnose(&self, spec: &str, config: Option<Config>) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        if let Ok(device) = board::open(self, spec, config, Purpose::Examination, &mut diagnosis) {
            diagnosis.try_known_answer(&*device);
        }
        diagnosis
    }
}
