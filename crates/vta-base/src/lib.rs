//! What the other crates share and is not particular to VTA: reading and writing [`files`], the
//! [`Deadline`] that ends long work, a [`child`] process, and the framing of a [`message`] between
//! processes.
#![forbid(unsafe_code)]

pub mod child;
mod deadline;
pub mod files;
pub mod message;
mod terminal;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use deadline::{Cancellation, Deadline, Interrupted};
pub use terminal::Printable;

/// How many threads this process can run at once.
pub fn cores() -> usize {
    // Looking it up reads the cgroup's files, which takes longer than a small launch.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Ordering::Relaxed) == 0 {
        CORES.store(std::thread::available_parallelism().map_or(1, usize::from), Ordering::Relaxed);
    }
    CORES.load(Ordering::Relaxed)
}

/// Does `main` on this thread and `side` on another, or afterwards unless `in_parallel`.
pub fn beside<A, B: Send>(
    in_parallel: bool,
    main: impl FnOnce() -> A,
    side: impl FnOnce() -> B + Send,
) -> (A, B) {
    // The work stays here if no thread can be started.
    let side = parking_lot::Mutex::new(Some(side));
    let run_side = || side.lock().take().expect("only one thread runs it")();
    std::thread::scope(|scope| {
        let thread = in_parallel
            .then(|| std::thread::Builder::new().spawn_scoped(scope, run_side).ok())
            .flatten();
        let first = main();
        match thread {
            Some(thread) => {
                (first, thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            }
            None => (first, run_side()),
        }
    })
}
