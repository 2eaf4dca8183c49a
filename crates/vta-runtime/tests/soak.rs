//! Many launches with random allocations leave memory flat. The heap is counted exactly, so this
//! test has a process to itself.

use std::alloc::System;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cap::Cap;
use vta_device_api::Device;
use vta_hw_config::{Config, Target};
use vta_isa::{AluOp, MemoryType, MicroOp, Transfer, Unit};
use vta_runtime::{CommandQueue, Commands, Kernel, Loop, RuntimeError, Step};
use vta_workspace::Pool;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const THREADS: u64 = 4;

fn launch(
    queue: &mut CommandQueue,
    pool: &Pool,
    random: &mut fastrand::Rng,
) -> Result<(), RuntimeError> {
    let one = |memory| Transfer { memory, y_size: 1, x_size: 1, ..Transfer::default() };
    let (value, addend) = (random.u8(..), random.u8(..));
    let input = queue.device().allocate(random.usize(64..20_000))?;
    let output = pool.acquire(random.usize(16..50_000))?;
    input.write(0, &[value])?;
    queue.load(&input, one(MemoryType::Acc))?;
    drop(input);
    let step = Step::AluImmediate(AluOp::Add, addend.into());
    queue.compute(&Kernel::new([MicroOp::default()]), [Loop::ONCE; 2], step)?;
    queue.order(Unit::Compute, Unit::Store)?;
    queue.store(output.buffer(), one(MemoryType::Out))?;
    if random.u8(..10) == 0 {
        queue.submit()?.wait(Duration::MAX)?;
    } else {
        queue.synchronize()?;
    }
    let mut result = [0];
    output.read(0, &mut result)?;
    assert_eq!(result, [value.wrapping_add(addend)]);
    Ok(())
}

/// Gives the heap's size after the launches, with the queues and pools still alive.
fn heap_after(launches: u64, workers: &mut [(CommandQueue, Pool, fastrand::Rng)]) -> usize {
    thread::scope(|scope| {
        for (queue, pool, random) in workers {
            scope.spawn(|| {
                (0..launches / THREADS).for_each(|_| launch(queue, pool, random).unwrap())
            });
        }
    });
    HEAP.allocated()
}

fn soak(launches: u64) {
    let device: Arc<dyn Device> =
        vta_sim::open(Config::default(), Target::default(), vta_sim::Options::default()).unwrap();
    let worker = |seed| {
        let random = fastrand::Rng::with_seed(seed);
        (CommandQueue::new(Arc::clone(&device)), Pool::new(Arc::clone(&device)), random)
    };
    let mut workers: Vec<_> = (0..THREADS).map(worker).collect();
    let warm = heap_after(1000, &mut workers);
    let end = heap_after(launches, &mut workers);
    println!("heap: {warm} bytes when warm, {end} after {launches} launches");
    // Room for each pool's block to grow by a page, and less than a byte for each launch.
    assert!(end < warm + 32 * 1024, "the heap grew from {warm} to {end} bytes");
    drop(workers);
    assert_eq!(device.allocated_bytes(), 0);
}

#[test]
fn a_hundred_thousand_launches_leave_memory_flat() {
    soak(100_000);
}
