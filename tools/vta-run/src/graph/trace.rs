//! One request on every device, as a trace.

use std::path::Path;

use vta_hw_config::files;
use vta_isa::DeviceAddress;
use vta_profile::Profile;
use vta_sharding::{Prediction, Predictor};
use vta_timing::Model;

pub(super) fn write(
    path: &Path,
    predictor: &Predictor,
    prediction: &Prediction,
) -> anyhow::Result<()> {
    let Predictor { config, target, .. } = predictor;
    #[allow(clippy::cast_possible_truncation, reason = "the cast saturates")]
    let cycles = |seconds: f64| (seconds / target.timing.seconds(1)).round() as u64;
    let profile = |worker| Profile::new(format!("worker {worker}"), config, target);
    let mut profiles: Vec<Profile> = (0..prediction.workers.len()).map(profile).collect();
    for span in &prediction.spans {
        let (step, profile) = (&prediction.steps[span.step], &mut profiles[span.worker]);
        let label = format!("{} ({})", step.node, step.operation);
        match &span.kernel {
            Some(kernel) => {
                let timeline =
                    Model::new(config, target).timeline(kernel.instructions(), DeviceAddress(0))?;
                profile.push_at(cycles(span.start), label, timeline);
            }
            None => profile.push_interval(cycles(span.start), cycles(span.seconds), label),
        }
    }
    Ok(files::write_atomically_with(path, |file| vta_profile::write_trace(&profiles, file))?)
}
