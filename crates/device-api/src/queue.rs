//! Runs a device's launches one at a time, in the order of their submission.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::{Completion, DeviceError, Launch, lock};

type Outcome = Result<Completion, DeviceError>;
type Executor = Box<dyn FnMut(&Launch) -> Outcome + Send>;

/// A submitted launch. Dropping it does not stop the launch.
#[derive(Clone, Debug)]
#[must_use = "a launch's failure is only seen by waiting for it"]
pub struct Submission(Arc<(Mutex<Option<Outcome>>, Condvar)>);

impl Submission {
    /// Waits for the launch to end, and gives its completion or its failure, as often as asked.
    /// After [`DeviceError::WaitTimedOut`] the launch is still under way.
    pub fn wait(&self, timeout: Duration) -> Result<Completion, DeviceError> {
        let (outcome, ended) = &*self.0;
        let waited = ended.wait_timeout_while(lock(outcome), timeout, |outcome| outcome.is_none());
        let (outcome, _) = waited.unwrap_or_else(PoisonError::into_inner);
        outcome.clone().unwrap_or(Err(DeviceError::WaitTimedOut(timeout)))
    }

    /// Whether the launch has ended, well or badly.
    pub fn is_finished(&self) -> bool {
        lock(&self.0.0).is_some()
    }

    fn finish(&self, outcome: Outcome) {
        *lock(&self.0.0) = Some(outcome);
        self.0.1.notify_all();
    }
}

/// Holds a launch's buffers, marked as in use, until it is dropped.
struct InFlight(Launch);

impl InFlight {
    fn new(launch: Launch) -> InFlight {
        launch.uses().for_each(|(buffer, usage)| buffer.begin_use(usage));
        InFlight(launch)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.uses().for_each(|(buffer, usage)| buffer.end_use(usage));
    }
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<(InFlight, Submission)>,
    /// Whether some thread is executing, and will see to `waiting` afterwards.
    busy: bool,
}

/// A thread exists only while launches are waiting, and [`run`](Self::run) on an idle device needs
/// none: waking one would cost more than a small launch.
pub(crate) struct LaunchQueue {
    executor: Mutex<Executor>,
    backlog: Mutex<Backlog>,
}

impl LaunchQueue {
    pub(crate) fn new(
        executor: impl FnMut(&Launch) -> Outcome + Send + 'static,
    ) -> Arc<LaunchQueue> {
        Arc::new(LaunchQueue {
            executor: Mutex::new(Box::new(executor)),
            backlog: Mutex::default(),
        })
    }

    pub(crate) fn submit(self: &Arc<Self>, launch: Launch) -> Submission {
        let submission = Submission(Arc::default());
        let mut backlog = lock(&self.backlog);
        backlog.waiting.push_back((InFlight::new(launch), submission.clone()));
        let was_busy = std::mem::replace(&mut backlog.busy, true);
        drop(backlog);
        if !was_busy {
            self.drain_in_background();
        }
        submission
    }

    pub(crate) fn run(self: &Arc<Self>, launch: Launch) -> Outcome {
        let was_busy = std::mem::replace(&mut lock(&self.backlog).busy, true);
        if was_busy {
            return self.submit(launch).wait(Duration::MAX);
        }
        let outcome = self.execute(InFlight::new(launch));
        let mut backlog = lock(&self.backlog);
        backlog.busy = !backlog.waiting.is_empty();
        if backlog.busy {
            drop(backlog);
            self.drain_in_background();
        }
        outcome
    }

    fn drain_in_background(self: &Arc<Self>) {
        let queue = Arc::clone(self);
        if thread::Builder::new().name("vta-launch".into()).spawn(move || queue.drain()).is_err() {
            self.drain();
        }
    }

    fn drain(&self) {
        loop {
            let mut backlog = lock(&self.backlog);
            let Some((launch, submission)) = backlog.waiting.pop_front() else {
                backlog.busy = false;
                return;
            };
            drop(backlog);
            submission.finish(self.execute(launch));
        }
    }

    /// Lets go of the buffers before anyone learns the outcome, so a waiter finds them free.
    fn execute(&self, launch: InFlight) -> Outcome {
        catch_unwind(AssertUnwindSafe(|| lock(&self.executor)(&launch.0))).unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Err(DeviceError::Backend(format!(
                "the device's code panicked: {}",
                text.unwrap_or("no message")
            )))
        })
    }
}
