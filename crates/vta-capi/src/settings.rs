//! The device, target and configuration that the environment asks for.

use std::env;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;

use vta::{Checking, ConfigFile, Launch, Options, Recording, Target};

use crate::{Fallible, failure, lock};

/// How the device is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DevicePolicy {
    /// `VTA_DEVICE`, or else the simulator.
    Environment,
    /// The simulator, whatever the environment says.
    Simulate,
    /// `VTA_DEVICE`, or else the configuration's `TARGET`.
    FollowTarget,
}

/// The fall-back configuration file and the policy that the program has set.
static DEFAULTS: Mutex<(Option<PathBuf>, DevicePolicy)> =
    Mutex::new((None, DevicePolicy::Environment));

pub(crate) fn set_defaults(config: Option<PathBuf>, policy: DevicePolicy) {
    *lock(&DEFAULTS) = (config, policy);
}

pub(crate) struct Settings {
    pub(crate) device: String,
    pub(crate) options: Options,
    pub(crate) timeout: Duration,
}

fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// An empty variable counts as unset.
fn variable<T, E: Display>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Fallible<Option<T>> {
    let Some(value) = path(name) else { return Ok(None) };
    let text = value.to_string_lossy();
    Ok(Some(parse(text.trim()).map_err(|cause| format!("{name}={text}: {cause}"))?))
}

fn checking(text: &str) -> Result<Checking, &'static str> {
    match &*text.to_ascii_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(Checking::Always),
        "0" | "false" | "no" | "off" => Ok(Checking::Never),
        _ => Err("give 1 or 0"),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|value| Duration::try_from_secs_f64(value).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a number of seconds above 0")
}

fn recording(folder: PathBuf) -> Fallible<Recording> {
    let mut recording = Recording::new(folder);
    recording.on_stop = Some(failure::warn);
    if let Some(mebibytes) = variable("VTA_RECORD_MB", u64::from_str)? {
        recording.max_bytes = mebibytes.saturating_mul(1 << 20);
    }
    Ok(recording)
}

impl Settings {
    pub(crate) fn from_environment() -> Fallible<Settings> {
        let (fallback, policy) = lock(&DEFAULTS).clone();
        let tvms = || path("VTA_HW_PATH").map(|root| root.join("config/vta_config.json"));
        let file = match path("VTA_CONFIG").or_else(tvms).or(fallback) {
            Some(path) => ConfigFile::load(&path)
                .map_err(|error| format!("{error}; VTA_CONFIG names the configuration file"))?,
            None => ConfigFile::from_json("{}")?,
        };
        let label = file.target.as_deref().unwrap_or("sim");

        let mut options = Options::new(file.config);
        let target = variable("VTA_TARGET", Target::resolve)?;
        options.target = target.unwrap_or_else(|| Target::preset(label).unwrap_or_default());
        options.mode = variable("VTA_MODE", str::parse)?.unwrap_or_default();
        options.threads = variable("VTA_THREADS", usize::from_str)?.and_then(NonZeroUsize::new);
        options.checking = variable("VTA_CHECK", checking)?.unwrap_or_default();
        options.recording = path("VTA_RECORD").map(recording).transpose()?;

        let simulated = vta::is_simulator(label) || label.to_ascii_lowercase().starts_with("tsim");
        let device = match (policy, variable("VTA_DEVICE", String::from_str)?) {
            (DevicePolicy::Environment | DevicePolicy::FollowTarget, Some(device)) => device,
            (DevicePolicy::FollowTarget, None) if !simulated => label.into(),
            _ => "sim".into(),
        };
        let timeout = variable("VTA_TIMEOUT", seconds)?.unwrap_or(Launch::DEFAULT_TIMEOUT);
        Ok(Settings { device, options, timeout })
    }
}
