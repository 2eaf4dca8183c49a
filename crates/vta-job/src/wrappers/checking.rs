//! A device that refuses launches with errors.

use std::sync::Arc;

use vta_check::Checker;
use vta_device_api::{Device, intercept};
use vta_isa::Severity;

use super::LaunchView;

/// Wraps a fresh device so that each launch is checked first. One with an error fails with that
/// finding and never reaches the device. Warnings come with the completion.
pub fn checked(device: Arc<dyn Device>) -> Arc<dyn Device> {
    let attributes = device.attributes();
    let mut checker = Checker::new(&attributes.config, attributes.target.core);
    intercept(device, move |device, launch| {
        let mut after = checker.clone();
        let mut findings = LaunchView::of(launch)?.check(&mut after);
        if let Some(error) = findings.iter().position(|finding| finding.severity == Severity::Error)
        {
            return Err(findings.swap_remove(error).into());
        }
        let mut completion = device.run(launch.clone())?;
        checker = after;
        completion.findings.extend(findings.into_iter().chain(checker.leaks()));
        Ok(completion)
    })
}
