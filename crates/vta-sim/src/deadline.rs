//! Ends a launch that runs past its timeout.

use std::time::{Duration, Instant};

/// Multiplications or values moved between two looks at the clock: some milliseconds at most.
const WORK_BETWEEN_LOOKS: u64 = 1 << 23;

/// The launch ran out of time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expired;

/// A point in time, looked for only now and then because the clock costs more than a small
/// instruction.
#[derive(Clone, Debug)]
pub(crate) struct Deadline {
    pub(crate) timeout: Duration,
    at: Option<Instant>,
    work: u64,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Deadline {
        Deadline { timeout, at: Instant::now().checked_add(timeout), work: 0 }
    }

    /// Accounts for `work` that is about to be done.
    #[inline]
    pub(crate) fn spend(&mut self, work: u64) -> Result<(), Expired> {
        if self.work >= WORK_BETWEEN_LOOKS {
            if self.at.is_some_and(|at| Instant::now() >= at) {
                return Err(Expired);
            }
            self.work = 0;
        }
        self.work += work;
        Ok(())
    }
}
