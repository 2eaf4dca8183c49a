//! The pool, on a simulated device with little memory.

use std::sync::Arc;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vta_device_api::{Device, DeviceError};
use vta_hw_config::{Config, Target};
use vta_workspace::{Pool, Workspace};

const PAGE: usize = 4096;

fn device(pages: u64) -> Arc<dyn Device> {
    let mut options = vta_sim::Options::default();
    options.memory_bytes = pages * PAGE as u64;
    vta_sim::open(Config::default(), Target::default(), options).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn blocks_are_aligned_apart_within_the_cap_and_all_come_back(
        cap in prop::option::of(8 * PAGE..40 * PAGE),
        steps in prop::collection::vec((0..10 * PAGE, any::<Option<usize>>(), 0..20u8), 1..80),
    ) {
        let device = device(48);
        let pool = Pool::new(Arc::clone(&device));
        pool.set_cap(cap);
        let mut living: Vec<Workspace> = Vec::new();
        for (size, freed, trim) in steps {
            if let Some(position) = freed.and_then(|any| any.checked_rem(living.len())) {
                living.swap_remove(position);
            }
            if trim == 0 {
                pool.trim(size);
                prop_assert!(pool.statistics().free_bytes <= size);
            }
            let (used, len) = (pool.statistics().used_bytes, size.max(1).next_multiple_of(PAGE));
            match pool.acquire(size) {
                Ok(new) => {
                    prop_assert!(new.len() >= len && new.len() % PAGE == 0 && new.size() == size);
                    prop_assert_eq!(new.address().0 % PAGE as u64, 0);
                    for old in &living {
                        let (low, high) = if old.address() < new.address() { (old, &new) } else { (&new, old) };
                        prop_assert!(low.address() + low.len() <= high.address());
                    }
                    living.push(new);
                }
                // Refused only past the cap, or when the device itself has no room.
                Err(_) if cap.is_some_and(|cap| used + len > cap) => {}
                Err(_) => prop_assert!(pool.statistics().free_bytes == 0 && device.allocate(len).is_err()),
            }
            let statistics = pool.statistics();
            prop_assert_eq!(statistics.used_bytes, living.iter().map(|each| each.len()).sum::<usize>());
            prop_assert_eq!(statistics.used_bytes + statistics.free_bytes, device.allocated_bytes());
            prop_assert!((device.allocated_bytes()..=cap.unwrap_or(usize::MAX)).contains(&statistics.peak_bytes));
        }
        drop((living, pool));
        prop_assert!(device.allocate(48 * PAGE).is_ok());
    }

    #[test]
    fn a_program_that_repeats_itself_stops_allocating(
        steps in prop::collection::vec((0..20 * PAGE, any::<Option<usize>>()), 1..30),
    ) {
        let pool = Pool::new(device(4096));
        let round = || {
            let mut living = Vec::new();
            for &(size, freed) in &steps {
                if let Some(position) = freed.and_then(|any| any.checked_rem(living.len())) {
                    living.swap_remove(position);
                }
                living.push(pool.acquire(size).unwrap());
            }
            pool.statistics().device_allocations
        };
        let allocations: Vec<u64> = (0..8).map(|_| round()).collect();
        prop_assert_eq!(allocations[3], allocations[7]);
    }
}

#[test]
fn the_smallest_block_that_fits_is_reused() {
    let pool = Pool::new(device(64));
    let addresses =
        [8, 2, 4].map(|pages| pool.acquire(pages * PAGE).unwrap()).map(|each| each.address());
    let again = [2 * PAGE + 1, 1, 1].map(|size| pool.acquire(size).unwrap());
    assert_eq!(again.map(|each| each.address()), [addresses[2], addresses[1], addresses[0]]);
    assert_eq!((pool.statistics().reuses, pool.statistics().device_allocations), (3, 3));
}

#[test]
fn growing_requests_leave_no_trail() {
    let pool = Pool::new(device(4096));
    (1..=50).for_each(|pages| drop(pool.acquire(pages * PAGE).unwrap()));
    assert!(pool.statistics().peak_bytes <= 2 * 50 * PAGE);
}

#[test]
fn small_blocks_are_kept_when_large_ones_are_added() {
    let pool = Pool::new(device(4096));
    for _ in 0..3 {
        drop([1; 12].map(|size| pool.acquire(size).unwrap()));
        drop([4, 15, 19].map(|pages| pool.acquire(pages * PAGE).unwrap()));
    }
    assert_eq!(pool.statistics().device_allocations, 15);
}

#[test]
fn a_block_that_is_still_held_is_not_handed_out() {
    let pool = Pool::new(device(8));
    let held = pool.acquire(1).unwrap().buffer().clone();
    assert_ne!(*pool.acquire(1).unwrap(), held);
}

#[test]
fn a_full_device_gets_back_the_free_blocks_of_every_pool() {
    let device = device(8);
    let (own, other) = (Pool::new(Arc::clone(&device)), Pool::new(device));
    drop([own.acquire(PAGE), own.acquire(PAGE), other.acquire(6 * PAGE)].map(Result::unwrap));
    let all = own.acquire(8 * PAGE).unwrap();
    assert!(matches!(other.acquire(1), Err(DeviceError::OutOfMemory { .. })));
    drop(all);
    assert!(matches!(own.acquire(usize::MAX), Err(DeviceError::OutOfMemory { .. })));
}

#[test]
fn each_thread_has_a_pool_for_each_device_which_keeps_neither_alive() {
    let (device, second) = (device(8), device(8));
    drop(Pool::for_thread(&device).acquire(1).unwrap());
    assert_eq!(Pool::for_thread(&device).statistics().free_bytes, PAGE);
    assert_eq!(Pool::for_thread(&second).statistics().free_bytes, 0);

    let shared = Arc::clone(&device);
    let outliving =
        thread::spawn(move || Pool::for_thread(&shared).acquire(1).unwrap()).join().unwrap();
    assert_eq!(device.allocated_bytes(), 2 * PAGE);
    drop(outliving);
    assert_eq!(device.allocated_bytes(), PAGE);
    assert_eq!(Arc::strong_count(&device), 1);
}
