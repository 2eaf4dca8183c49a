//! From a spec to a device.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use vta_device_api::{Device, DeviceError, DeviceKind, DeviceManager, PlacementRequest};
use vta_job::wrappers;
use vta_sim::Mode;

use crate::{Checking, Options};

/// Whether `spec` names the simulator.
pub fn is_simulator(spec: &str) -> bool {
    spec.eq_ignore_ascii_case("sim")
}

/// Opens a device.
///
/// | Spec | Device |
/// |---|---|
/// | `sim` | A new simulator |
/// | `pynq`, `ultra96:registers=uio`, ... | The board that this process runs on |
/// | `lib:PATH` | A shared library with VTA's driver interface |
pub fn open(spec: &str, options: &Options) -> Result<Arc<dyn Device>, DeviceError> {
    let manager = DeviceManager::new();
    manager.register(wrapped(open_back_end(spec, options)?, options))?;
    let other_encoding = options.config.with_encoding(options.config.encoding().other());
    let request = other_encoding
        .into_iter()
        .fold(PlacementRequest::any().format(options.config), PlacementRequest::format);
    Ok(Arc::clone(manager.resolve(&request)?.device()))
}

fn open_back_end(spec: &str, options: &Options) -> Result<Arc<dyn Device>, DeviceError> {
    if is_simulator(spec) {
        let mut settings = vta_sim::Options::default();
        settings.mode = options.mode;
        settings.threads = options.threads.map_or(settings.threads, NonZeroUsize::get);
        settings.max_steps = options.max_steps.unwrap_or(settings.max_steps);
        vta_sim::open(options.config, options.target.clone(), settings)
    } else if let Some(path) = spec.strip_prefix("lib:") {
        vta_driver::open_library(Path::new(path), options.config, options.target.clone())
    } else if vta_driver::is_board_spec(spec) {
        vta_driver::open_board(spec, options.config)
    } else {
        Err(DeviceError::InvalidArgument(format!(
            "no device `{spec}`: give sim, a board such as pynq, or lib:PATH"
        )))
    }
}

/// Recording goes outermost, so that a launch which the check refuses is saved too.
fn wrapped(mut device: Arc<dyn Device>, options: &Options) -> Arc<dyn Device> {
    let simulated = device.attributes().kind == DeviceKind::Simulator;
    if options.checking == Checking::Always
        || (options.checking == Checking::WhereUnsafe && !simulated)
    {
        device = wrappers::checked(device);
    }
    if let Some(mut recording) = options.recording.clone() {
        recording.with_results &= !(simulated && options.mode == Mode::Timing);
        device = wrappers::recorded(device, recording);
    }
    device
}
