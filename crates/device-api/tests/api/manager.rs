use std::sync::Arc;
use std::thread;

use vta_device_api::{
    BufferUsage, Device, DeviceError, DeviceId, DeviceKind, DeviceManager, Launch, MemoryFlags,
    Placement, PlacementRequest, intercept,
};
use vta_hw_config::{Config, Encoding};

use crate::simulator;

fn id(device: &Arc<dyn Device>) -> DeviceId {
    device.attributes().id
}

fn placement() -> Placement {
    simulator(Config::default()).into()
}

#[test]
fn formats_are_preferred_in_their_order_and_then_devices_in_theirs() {
    let new = Config::default();
    let old = new.with_encoding(Encoding::V1).unwrap();
    let wide = Config::from_json(r#"{"LOG_BLOCK": 5}"#).unwrap();
    let (manager, devices) = (DeviceManager::new(), [old, new, new].map(simulator));
    let any = PlacementRequest::any;
    assert!(matches!(manager.resolve(&any()), Err(DeviceError::NotFound(_))));
    devices.iter().for_each(|device| manager.register(Arc::clone(device)).unwrap());

    for (request, expected) in [
        (any(), Some(0)),
        (any().format(new).format(old), Some(1)),
        (any().format(old).format(new), Some(0)),
        (any().format(wide).format(new).named("SIM").of_kind(DeviceKind::Simulator), Some(1)),
        (any().format(new).named("pynq"), None),
        (any().of_kind(DeviceKind::Board), None),
    ] {
        let found = manager.resolve(&request).ok().map(|placement| id(placement.device()));
        assert_eq!(found, expected.map(|position: usize| id(&devices[position])), "{request:?}");
    }
    let message = manager.resolve(&any().format(wide)).unwrap_err().to_string();
    assert!(message.contains("runs 1x32") && message.contains("`sim` runs 1x16"), "{message}");
}

#[test]
fn a_placement_outlives_its_registration() {
    let (manager, device) = (DeviceManager::new(), simulator(Config::default()));
    let known = id(&device);
    manager.register(Arc::clone(&device)).unwrap();
    assert_eq!(manager.register(device), Err(DeviceError::AlreadyRegistered(known)));
    let placement = manager.resolve(&PlacementRequest::any()).unwrap();
    manager.unregister(known).unwrap();
    assert!(matches!(manager.unregister(known), Err(DeviceError::NotFound(_))));
    assert!(manager.resolve(&PlacementRequest::any()).is_err());
    assert_eq!(placement.device().upload(&[1]).unwrap().to_vec().unwrap(), [1]);
}

#[test]
fn threads_register_and_resolve_at_once() {
    let manager = &DeviceManager::new();
    thread::scope(|scope| {
        for size in 12..16 {
            let config = Config::from_json(&format!(r#"{{"LOG_UOP_BUFF_SIZE": {size}}}"#)).unwrap();
            scope.spawn(move || {
                let device = simulator(config);
                for _ in 0..200 {
                    manager.register(Arc::clone(&device)).unwrap();
                    let found = manager.resolve(&PlacementRequest::any().format(config)).unwrap();
                    assert_eq!(id(found.device()), id(&device));
                    manager.unregister(id(&device)).unwrap();
                }
            });
        }
    });
    assert!(manager.devices().is_empty());
}

#[test]
fn only_a_device_and_its_wrappers_share_an_allocator() {
    let (manager, one) = (DeviceManager::new(), placement());
    let wrapper = intercept(Arc::clone(one.device()), |inner, launch| inner.run(launch.clone()));
    let shared = manager.find_compatible_allocator(&[one.clone(), wrapper.into()]).unwrap();
    assert_eq!(id(&shared), id(one.device()));
    let apart = manager.find_compatible_allocator(&[one, placement()]);
    assert!(matches!(apart, Err(DeviceError::NotFound(_))));
    assert!(matches!(manager.find_compatible_allocator(&[]), Err(DeviceError::InvalidArgument(_))));
}

#[test]
fn only_the_trying_call_falls_back_to_the_host_and_only_for_want_of_an_allocator() {
    let (manager, two) = (DeviceManager::new(), [placement(), placement()]);
    let (host, local, all) = (MemoryFlags::HOST_LOCAL, MemoryFlags::DEVICE_LOCAL, BufferUsage::ALL);
    for placements in [&two[..], &[]] {
        let buffer = manager
            .try_allocate_device_visible(host | MemoryFlags::DEVICE_VISIBLE, all, 32, placements)
            .unwrap();
        assert_eq!((buffer.memory_flags(), buffer.to_vec().unwrap()), (host, vec![0; 32]));
        let launched = two[0].device().run(Launch::new(&buffer, 0, 1));
        assert!(matches!(launched, Err(DeviceError::ForeignBuffer { owner: DeviceId::HOST, .. })));
        assert!(manager.allocate_device_visible(host, all, 32, placements).is_err());
        assert!(manager.allocate_device_local(local, all, 32, placements).is_err());
    }
    let one = &two[..1];
    for buffer in [
        manager.try_allocate_device_visible(host, all, 32, one).unwrap(),
        manager.allocate_device_visible(host, all, 32, one).unwrap(),
        manager.allocate_device_local(local, all, 32, one).unwrap(),
    ] {
        assert_eq!((buffer.device(), buffer.memory_flags()), (id(one[0].device()), host | local));
    }
    let full = manager.try_allocate_device_visible(host, all, usize::MAX, one);
    assert!(matches!(full, Err(DeviceError::OutOfMemory { .. })));
}

#[test]
fn every_bit_of_a_required_memory_type_is_required() {
    let (manager, one, all) = (DeviceManager::new(), [placement()], BufferUsage::ALL);
    for refused in [
        manager.try_allocate_device_visible(MemoryFlags::HOST_VISIBLE, all, 1, &one),
        manager.allocate_device_visible(MemoryFlags::HOST_COHERENT, all, 1, &one),
        manager.allocate_device_local(MemoryFlags::DEVICE_VISIBLE, all, 1, &one),
    ] {
        assert!(matches!(refused, Err(DeviceError::InvalidArgument(_))), "{refused:?}");
    }
}

#[test]
fn a_buffer_allows_only_the_uses_that_were_asked_for() {
    let (manager, one) = (DeviceManager::new(), [placement()]);
    let allocate =
        |usage| manager.allocate_device_local(MemoryFlags::DEVICE_LOCAL, usage, 16, &one).unwrap();
    let denied =
        |error: Option<DeviceError>| matches!(error, Some(DeviceError::PermissionDenied(_)));
    let stream = allocate(BufferUsage::ALL);
    for (usage, expected) in [
        (BufferUsage::ALL, [false, false, false, false]),
        (BufferUsage::TRANSFER, [false, true, true, true]),
        (BufferUsage::MAPPING, [true, false, true, true]),
        (BufferUsage::DISPATCH, [true, false, false, false]),
        (BufferUsage::ALL | BufferUsage::CONSTANT, [false, false, false, true]),
    ] {
        let buffer = allocate(usage);
        let launch = || Launch::new(&stream, 0, 1);
        let errors = [
            buffer.write(0, &[1]).err(),
            buffer.map().read(0, &mut [0]).err(),
            one[0].device().run(launch().reading([&buffer])).err(),
            one[0].device().run(launch().writing([&buffer])).err(),
        ];
        assert_eq!(errors.map(denied), expected, "{usage:?}");
        assert_eq!(buffer.map().as_ptr().is_none(), expected[1]);
    }
}
