use std::sync::{Arc, Mutex};

use vta_check::Checker;
use vta_device_api::{Device, intercept};
use vta_hw_config::{Config, Target};
use vta_isa::{FindingKind, MemoryMap, Region};

pub(crate) fn simulator(config: Config, target: &str) -> Arc<dyn Device> {
    vta_sim::open(config, Target::preset(target).unwrap(), vta_sim::Options::default()).unwrap()
}

/// Wraps a device so that any finding but `unportable`, a leaked token included, fails the launch.
/// Also gives the length of each launch.
pub(crate) fn strict(device: Arc<dyn Device>) -> (Arc<dyn Device>, Arc<Mutex<Vec<usize>>>) {
    let mut checker = Checker::new(&device.attributes().config, device.attributes().target.core);
    let lengths = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&lengths);
    let device = intercept(device, move |inner, launch| {
        seen.lock().unwrap().push(launch.instructions());
        let buffers = launch.buffers();
        let regions =
            buffers.iter().map(|each| Region::new("buffer", each.address(), each.len() as u64));
        let map = MemoryMap::new(regions.collect()).unwrap();
        let findings = checker.check(&launch.stream_bytes()?, &map, |region, offset, bytes| {
            buffers[region].map().read(offset, bytes).is_ok()
        });
        let mut all = findings.into_iter().chain(checker.leaks());
        match all.find(|finding| finding.kind != FindingKind::Unportable) {
            Some(finding) => Err(finding.into()),
            None => inner.run(launch.clone()),
        }
    });
    (device, lengths)
}
