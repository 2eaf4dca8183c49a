//! The threads that work on one launch: the caller's, and helpers from a pool that the process
//! shares. Starting a thread for each launch would cost more than most launches take.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder, Yield};

use crate::datapath::Datapath;

/// Words multiplied in about 100 microseconds. Waking a helper takes up to half of that.
const WORTHWHILE_WORDS: u64 = 6 << 20;
/// Counting the cycles of fewer instructions takes no longer than calling a helper to do it.
const WORTHWHILE_INSTRUCTIONS: usize = 192;
/// The data of an instruction takes about as long as this many steps,
const STEPS_PER_INSTRUCTION: u64 = 16;
/// and a launch of this many in all outlasts a helper's waking.
const WORTHWHILE_STEPS: u64 = 12 << 10;
/// Counting cycles does not start the pool until it would have saved about what that costs: after
/// this many instructions in the process.
const INSTRUCTIONS_FOR_POOL: usize = 2048;
/// One launch seldom has work for more.
const MAX_THREADS: usize = 16;
/// How long one thread waits for another before it sleeps, from which it would be slow to wake.
const SPIN: Duration = Duration::from_micros(200);

/// How long a helper stays awake after a launch, since another usually follows.
const LINGER: Duration = Duration::from_millis(1);
/// A helper that starts this soon was awake, and has time for the chore before the first lanes.
const PROMPT: Duration = Duration::from_micros(10);
/// A helper that starts this late found no free core,
const LATE: Duration = Duration::from_micros(500);
/// as did those that start after their launch's work, if this many do so in a row,
const MISSES: usize = 4;
/// so launches that leave the choice to us go without helpers for this long.
const REST: Duration = Duration::from_millis(100);

/// When a helper was last late.
static WAS_LATE: Mutex<Option<Instant>> = Mutex::new(None);
/// How many helpers in a row have started after their launch's work.
static MISSED: AtomicUsize = AtomicUsize::new(0);
static IS_LINGERING: AtomicBool = AtomicBool::new(false);
/// The instructions of launches that were worth a helper, up to [`INSTRUCTIONS_FOR_POOL`].
static COUNTED: AtomicUsize = AtomicUsize::new(0);
/// The threads of all large launches that are under way.
static AT_WORK: AtomicUsize = AtomicUsize::new(0);

fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
}

/// The pool, unless no thread could be started or its threads stayed behind in a `fork`.
fn pool() -> Option<&'static ThreadPool> {
    static POOL: OnceLock<(u32, Option<ThreadPool>)> = OnceLock::new();
    let (owner, pool) = POOL.get_or_init(|| {
        let builder = ThreadPoolBuilder::new().num_threads((cores() - 1).clamp(1, MAX_THREADS - 1));
        (std::process::id(), builder.thread_name(|nth| format!("vta-sim-{nth}")).build().ok())
    });
    pool.as_ref().filter(|_| *owner == std::process::id())
}

/// Threads that count as [`AT_WORK`] until this is dropped.
struct Enrolled(usize);

impl Enrolled {
    /// With `threads` at 0, as many as there are cores that other launches leave.
    fn new(threads: usize) -> Enrolled {
        let was_late = *WAS_LATE.lock().unwrap_or_else(PoisonError::into_inner);
        let cores = if was_late.is_some_and(|then| then.elapsed() < REST) { 1 } else { cores() };
        let mut count = 1;
        let _ = AT_WORK.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |at_work| {
            let asked = if threads == 0 { cores.saturating_sub(at_work) } else { threads };
            count = asked.clamp(1, MAX_THREADS);
            Some(at_work + count)
        });
        Enrolled(count)
    }
}

impl Drop for Enrolled {
    fn drop(&mut self) {
        AT_WORK.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// What decides whether a launch is worth helpers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    /// Instructions whose cycles are counted beside their data.
    pub(crate) instructions: usize,
    /// Whether it has steps enough for several lanes.
    pub(crate) has_lanes: bool,
    /// GEMM and ALU steps.
    pub(crate) steps: u64,
}

impl Size {
    fn calls_for_helpers(self) -> bool {
        let Size { instructions, has_lanes, steps } = self;
        let effort = steps.saturating_add(instructions as u64 * STEPS_PER_INSTRUCTION);
        let repays_pool = || {
            COUNTED.load(Ordering::Relaxed) >= INSTRUCTIONS_FOR_POOL
                || COUNTED.fetch_add(instructions, Ordering::Relaxed) + instructions
                    >= INSTRUCTIONS_FOR_POOL
        };
        has_lanes
            || (instructions >= WORTHWHILE_INSTRUCTIONS
                && effort >= WORTHWHILE_STEPS
                && repays_pool())
    }
}

/// Waits until `is_done`, but not for long. To yield instead would lose a whole time slice on a
/// busy host.
fn spin_until(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < SPIN {
        std::hint::spin_loop();
    }
}

/// Keeps this helper awake for a while, unless another is. It gives way to any other thread.
fn linger() {
    if IS_LINGERING.swap(true, Ordering::Relaxed) {
        return;
    }
    rayon_core::spawn(|| {
        let mut since = Instant::now();
        while since.elapsed() < LINGER {
            match rayon_core::yield_now() {
                Some(Yield::Executed) => since = Instant::now(),
                _ => std::thread::yield_now(),
            }
        }
        IS_LINGERING.store(false, Ordering::Relaxed);
    });
}

/// Whether a helper that starts after `delay`, and perhaps `after_work`, shows the host to be busy.
fn note_start(delay: Duration, after_work: bool) -> bool {
    let missed = if after_work { MISSED.load(Ordering::Relaxed).saturating_add(1) } else { 0 };
    MISSED.store(missed, Ordering::Relaxed);
    let is_late = delay > LATE || missed >= MISSES;
    if is_late {
        put(&WAS_LATE, Instant::now());
    }
    is_late
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().unwrap_or_else(PoisonError::into_inner).take()
}

fn put<T>(slot: &Mutex<Option<T>>, value: T) {
    *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
}

pub(crate) struct Crew<'a> {
    pool: Option<&'static ThreadPool>,
    lanes: usize,
    /// Work for the first thread that has no other. Later calls do nothing.
    chore: &'a (dyn Fn() + Sync),
}

impl Crew<'_> {
    /// Does `work` with a crew of at most `threads`, and `chore` on whichever has time for it.
    pub(crate) fn run<Work, Chore: Send>(
        threads: usize,
        size: Size,
        chore: impl FnOnce() -> Chore + Send,
        work: impl FnOnce(&Crew) -> Work,
    ) -> (Work, Option<Chore>) {
        let enrolled = (threads != 1 && size.calls_for_helpers()).then(|| Enrolled::new(threads));
        let threads = enrolled.as_ref().map_or(1, |enrolled| enrolled.0);
        let Some(pool) = (threads > 1).then(pool).flatten() else {
            return (work(&Crew { pool: None, lanes: 1, chore: &|| () }), Some(chore()));
        };
        let (undone, result) = (Mutex::new(Some(chore)), Mutex::new(None));
        let chore = || take(&undone).into_iter().for_each(|chore| put(&result, chore()));
        let (has_ended, has_helped) = (AtomicBool::new(false), AtomicBool::new(false));
        let called = Instant::now();
        let work = pool.in_place_scope(|scope| {
            // Woken now, a helper is ready by the time that the first lanes are.
            scope.spawn(|_| {
                let delay = called.elapsed();
                let is_late = note_start(delay, has_ended.load(Ordering::Relaxed));
                if delay < PROMPT {
                    chore();
                }
                spin_until(|| {
                    !size.has_lanes
                        || rayon_core::yield_now() == Some(Yield::Executed)
                        || has_ended.load(Ordering::Relaxed)
                });
                chore();
                if !is_late {
                    linger();
                }
                has_helped.store(true, Ordering::Relaxed);
            });
            let lanes = if size.has_lanes { threads } else { 1 };
            let work = work(&Crew { pool: Some(pool), lanes, chore: &chore });
            has_ended.store(true, Ordering::Relaxed);
            chore();
            spin_until(|| has_helped.load(Ordering::Relaxed));
            work
        });
        (work, take(&result))
    }

    /// Whether so many steps take longer than sharing them out.
    pub(crate) fn is_worth_lanes(steps: u64, datapath: &Datapath) -> bool {
        let words_in_step = datapath.pads.wgt.entry_words * datapath.plain.config.batch();
        steps.saturating_mul(words_in_step as u64) >= WORTHWHILE_WORDS
    }

    /// The most lanes that a batch is to be cut into.
    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// Does `own` work on this thread, and each of `parts` on whichever is free first.
    pub(crate) fn share<Own, Part: Send>(
        &self,
        parts: Range<usize>,
        part: impl Fn(usize) -> Part + Sync,
        own: impl FnOnce() -> Own,
    ) -> (Own, Vec<Part>) {
        let Some(pool) = self.pool else { return (own(), parts.map(part).collect()) };
        let results: Vec<_> = parts.clone().map(|_| Mutex::new(None)).collect();
        let (next, finished_helpers) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            loop {
                let nth = next.fetch_add(1, Ordering::Relaxed);
                let Some(result) = results.get(nth) else { break };
                put(result, part(parts.start + nth));
            }
        };
        let own = pool.in_place_scope(|scope| {
            for _ in parts.clone() {
                scope.spawn(|_| {
                    work();
                    finished_helpers.fetch_add(1, Ordering::Relaxed);
                });
            }
            let own = own();
            work();
            let have_finished = || finished_helpers.load(Ordering::Relaxed) == parts.len();
            if !have_finished() {
                (self.chore)();
                spin_until(have_finished);
            }
            own
        });
        (own, results.iter().filter_map(take).collect())
    }
}
