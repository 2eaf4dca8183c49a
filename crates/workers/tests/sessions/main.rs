//! Sessions of four workers in two groups. The same scenarios run on threads and under MPI.

#[cfg(target_os = "linux")]
mod boards;
mod failures;
#[cfg(feature = "mpi")]
mod mpi;
mod scale;
mod scenarios;

use std::time::Duration;

use vta_workers::{Settings, Setup};

const WORKERS: usize = 4;

/// Simulated devices, and chunks so small that modest arrays use every channel.
fn base_setup(timeout: Duration) -> Setup {
    let mut settings = Settings::default();
    (settings.timeout, settings.chunk_bytes, settings.channels) = (timeout, 32 << 10, 3);
    Setup::new(|_| Ok(vta_sim::open(Default::default(), Default::default(), Default::default())?))
        .groups(2)
        .settings(settings)
}
