//! A temporary buffer from the pool against one from the simulator's allocator.
#![expect(missing_docs, reason = "criterion's macros make public items")]

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use vta_hw_config::{Config, Target};
use vta_workspace::Pool;

fn temporary_buffer(criterion: &mut Criterion) {
    let device =
        vta_sim::open(Config::default(), Target::default(), vta_sim::Options::default()).unwrap();
    let pool = Pool::new(Arc::clone(&device));
    for size in [4 << 10, 256 << 10, 4 << 20] {
        let data = vec![1; size];
        let mut group = criterion.benchmark_group(size.to_string());
        for (name, bytes) in [("unused", &data[..0]), ("filled", &data[..])] {
            group.bench_function(BenchmarkId::new("pool", name), |bencher| {
                bencher.iter(|| pool.acquire(size).unwrap().write(0, bytes).unwrap());
            });
            group.bench_function(BenchmarkId::new("direct", name), |bencher| {
                bencher.iter(|| device.allocate(size).unwrap().write(0, bytes).unwrap());
            });
        }
    }
}

criterion_group!(benches, temporary_buffer);
criterion_main!(benches);
