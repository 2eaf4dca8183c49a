use std::time::Duration;

use vta_device_api::{DeviceError, Launch, intercept};
use vta_hw_config::Config;
use vta_isa::{Codec, FindingKind, Operation};

use crate::simulator;

#[test]
fn a_fault_and_a_panic_reach_their_own_waiters_only() {
    let mut first = true;
    let device = intercept(simulator(Config::default()), move |inner, launch| {
        assert!(!std::mem::take(&mut first), "broken wrapper");
        inner.run(launch.clone())
    });
    let finish = Codec::new(&Config::default()).encode(&Operation::Finish.into()).unwrap();
    let [panicked, faulted, sound] = [finish, [0xff; 16], finish]
        .map(|bytes| device.submit(Launch::new(&device.upload(&bytes).unwrap(), 0, 1)).unwrap())
        .map(|submission| submission.wait(Duration::from_secs(60)));
    assert!(panicked.unwrap_err().to_string().contains("broken wrapper"));
    assert!(
        matches!(faulted, Err(DeviceError::Fault(finding)) if finding.kind == FindingKind::BadInstruction)
    );
    sound.unwrap();
    assert_eq!(device.allocated_bytes(), 0);
}

#[test]
fn an_overlapping_copy_is_right_past_the_staging_size() {
    let mut model: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    let buffer = simulator(Config::default()).upload(&model).unwrap();
    for (to, from) in [(1000, 3), (5, 70_000)] {
        buffer.copy_from(to, &buffer, from, 5 << 19).unwrap();
        model.copy_within(from..from + (5 << 19), to);
        assert!(buffer.to_vec().unwrap() == model);
    }
}
