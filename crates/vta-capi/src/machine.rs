//! The process's device, and the handles to it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use vta::isa::{Codec, DeviceAddress, INSTRUCTION_BYTES, Operation};
use vta::{Completion, Config, Device, DeviceError, DeviceKind, Launch, Pool};

use crate::settings::Settings;
use crate::{Fallible, blocks, failure, lock, profiler};

#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) timeout: Duration,
    /// What the program's own streams are built for. A board may have the other encoding.
    configured: Config,
}

static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);
/// The living results of `VTADeviceAlloc`.
static HANDLES: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The device, opened now if this is its first use.
pub(crate) fn get() -> Fallible<Machine> {
    // Only this copy of the library knows its own threads by name, so this call comes from itself.
    if std::thread::current().name() == Some("vta-library") {
        return Err("VTA_DEVICE names this very library; give sim or a board".into());
    }
    let mut machine = lock(&MACHINE);
    if let Some(machine) = &*machine {
        return Ok(machine.clone());
    }
    let Settings { device, options, timeout } = Settings::from_environment()?;
    let device = vta_device_api::intercept(vta::open(&device, &options)?, around_launch);
    Ok(machine.insert(Machine { device, timeout, configured: options.config }).clone())
}

/// Closes the device if nothing uses it, so that a board is released and settings are read again.
pub(crate) fn close_if_idle() {
    let mut machine = lock(&MACHINE);
    machine.take_if(|Machine { device, .. }| {
        Pool::for_thread(device).trim(0);
        Arc::strong_count(device) == 1 && blocks::is_empty() && lock(&HANDLES).is_empty()
    });
}

fn around_launch(device: &dyn Device, launch: &Launch) -> Result<Completion, DeviceError> {
    if profiler::skips_execution() && device.attributes().kind == DeviceKind::Simulator {
        return profiler::count_only(device.attributes(), launch);
    }
    let completion = blocks::with_shadows(launch, || device.run(launch.clone()))?;
    completion.findings.iter().for_each(|finding| failure::warn(&finding.to_string()));
    Ok(completion)
}

pub(crate) fn new_handle() -> Fallible<usize> {
    let _open = get()?;
    let handle = blocks::unique_address();
    lock(&HANDLES).insert(handle);
    Ok(handle)
}

fn unknown_handle(handle: usize) -> String {
    format!("{handle:#x} is no living result of VTADeviceAlloc")
}

pub(crate) fn free_handle(handle: usize) -> Fallible {
    Ok(lock(&HANDLES).remove(&handle).then_some(()).ok_or_else(|| unknown_handle(handle))?)
}

/// Runs a stream that the program has encoded itself, over the blocks that it touches.
pub(crate) fn run(handle: usize, address: DeviceAddress, count: usize) -> Fallible<Completion> {
    if !lock(&HANDLES).contains(&handle) {
        return Err(unknown_handle(handle).into());
    }
    let Machine { device, timeout, configured } = get()?;
    let config = device.attributes().config;
    if config != configured {
        let cause = format!("the device is {config}, but the configuration says {configured}");
        return Err(format!("{cause}; build the stream for the device and set HW_VER").into());
    }
    let (stream, offset) = blocks::at_address(address)
        .ok_or_else(|| format!("the stream's address {address} is in no allocated block"))?;
    let bytes = stream.to_vec(offset, count.saturating_mul(INSTRUCTION_BYTES))?;
    let codec = Codec::new(&config);

    // Bad instructions and addresses are left for the device or the checker to report.
    let [mut reads, mut writes] = [Vec::new(), Vec::new()];
    for instruction in bytes.as_chunks().0.iter().filter_map(|bytes| codec.decode(bytes).ok()) {
        let Some(rows) = instruction.transfer().and_then(|each| each.dram_rows(&config)) else {
            continue;
        };
        let stores = matches!(instruction.operation, Operation::Store(_));
        let list = if stores { &mut writes } else { &mut reads };
        if let Some((block, _)) = blocks::at_address(rows.start)
            && !list.iter().rev().take(8).any(|recent| recent == block.buffer())
        {
            list.push(block.buffer().clone());
        }
    }
    let launch = Launch::new(stream.buffer(), offset, count).reading(&reads).writing(&writes);
    Ok(device.run(launch.with_timeout(timeout))?)
}
