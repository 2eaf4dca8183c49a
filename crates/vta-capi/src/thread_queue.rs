//! The calling thread's command queue.
//!
//! Most commands cannot return an error. So after a failure the queue drops every command up to and
//! including the next `VTASynchronize`: the device never runs a stream with a hole in it.

use std::cell::{Cell, RefCell};
use std::sync::{Mutex, MutexGuard};

use vta::isa::Transfer;
use vta::runtime::Commands;
use vta::runtime::tvm::{KernelKind, Recorder};
use vta::{CommandQueue, Completion};

use crate::blocks::RecentBlocks;
use crate::kernels::RecentKernels;
use crate::{Fallible, blocks, failure, lock, machine, profiler};

/// Held for each launch, and from a full queue's first launch to its last, so that no other thread
/// overwrites the scratchpads in between.
static TURN: Mutex<()> = Mutex::new(());

pub(crate) struct ThreadQueue {
    handle: usize,
    queue: CommandQueue,
    turn: Option<MutexGuard<'static, ()>>,
    blocks: RecentBlocks,
    kernels: RecentKernels,
    /// The kernel whose callback is running.
    pub(crate) recorder: Option<Recorder>,
}

thread_local! {
    static QUEUE: RefCell<Option<Box<ThreadQueue>>> = const { RefCell::new(None) };
    static FAILED: Cell<bool> = const { Cell::new(false) };
}

impl ThreadQueue {
    #[cold]
    fn new() -> Fallible<Box<ThreadQueue>> {
        let machine = machine::get()?;
        let mut queue = CommandQueue::new(machine.device);
        queue.set_timeout(machine.timeout);
        let (turn, blocks, kernels, recorder) = Default::default();
        Ok(Box::new(ThreadQueue {
            handle: blocks::unique_address(),
            queue,
            turn,
            blocks,
            kernels,
            recorder,
        }))
    }

    /// The queue, for what launches nothing.
    #[inline]
    pub(crate) fn queue(&mut self) -> &mut CommandQueue {
        &mut self.queue
    }

    /// Comes before each command that launches the queue if it is full.
    #[inline]
    fn take_turn_if_full(&mut self) {
        if self.queue.is_full() && self.turn.is_none() {
            self.turn = Some(lock(&TURN));
        }
    }

    #[inline]
    pub(crate) fn load(&mut self, source: usize, transfer: Transfer) -> Fallible {
        self.take_turn_if_full();
        Ok(self.queue.load(self.blocks.buffer(source)?, transfer)?)
    }

    #[inline]
    pub(crate) fn store(&mut self, target: usize, transfer: Transfer) -> Fallible {
        self.take_turn_if_full();
        Ok(self.queue.store(self.blocks.buffer(target)?, transfer)?)
    }

    /// Queues a kernel if it has been recorded, and says whether it has.
    #[inline]
    pub(crate) fn compute(
        &mut self,
        slot: usize,
        kind: KernelKind,
        signature: &[u8],
    ) -> Fallible<bool> {
        self.take_turn_if_full();
        let Some(kernel) = self.kernels.find(slot, kind, signature)? else { return Ok(false) };
        kernel.issue(&mut self.queue)?;
        Ok(true)
    }

    pub(crate) fn recorder(&mut self) -> Fallible<&mut Recorder> {
        Ok(self.recorder.as_mut().ok_or("only a kernel's callback may call this")?)
    }

    #[inline]
    pub(crate) fn check_not_recording(&self) -> Fallible {
        match self.recorder {
            Some(_) => Err("a kernel's callback may not call this".into()),
            None => Ok(()),
        }
    }
}

/// Gives `body` the thread's queue, which is made if need be. `handle` must be the queue's.
#[inline]
pub(crate) fn with<T>(
    handle: Option<usize>,
    body: impl FnOnce(&mut ThreadQueue) -> Fallible<T>,
) -> Fallible<T> {
    QUEUE.try_with(|slot| {
        let mut slot = slot.try_borrow_mut()?;
        let own = match (&mut *slot, handle) {
            (Some(own), _) if handle.is_none_or(|handle| handle == own.handle) => own,
            (_, Some(handle)) => {
                return Err(format!(
                    "{handle:#x} is not this thread's queue; call VTATLSCommandHandle"
                )
                .into());
            }
            (slot, None) => slot.insert(ThreadQueue::new()?),
        };
        body(own)
    })?
}

pub(crate) fn handle() -> Fallible<usize> {
    with(None, |own| Ok(own.handle))
}

/// Runs the body of the C function `name`, which adds to the stream, unless the queue has failed.
#[inline]
pub(crate) fn command<T>(
    name: &str,
    handle: Option<usize>,
    body: impl FnOnce(&mut ThreadQueue) -> Fallible<T>,
) -> Option<T> {
    if FAILED.get() {
        return None;
    }
    let outcome = failure::guard(name, || with(handle, body));
    if outcome.is_none() {
        abandon();
        FAILED.set(true);
    }
    outcome
}

pub(crate) fn synchronize(handle: usize) {
    command("VTASynchronize", Some(handle), |own| {
        own.check_not_recording()?;
        own.blocks = RecentBlocks::default();
        let _turn = own.turn.take().unwrap_or_else(|| lock(&TURN));
        profiler::add(own.queue.synchronize()?);
        Ok(())
    });
    FAILED.set(false);
}

/// Runs a launch that is not the queue's, once no other thread's queue is between two launches.
pub(crate) fn in_turn(launch: impl FnOnce() -> Fallible<Completion>) -> Fallible {
    let has_turn =
        QUEUE.try_with(|own| own.borrow().as_ref().is_some_and(|own| own.turn.is_some()));
    let _turn = (has_turn != Ok(true)).then(|| lock(&TURN));
    launch().map(profiler::add)
}

/// Forgets what has been queued, and starts afresh.
pub(crate) fn abandon() {
    FAILED.set(false);
    let forget = |slot: &RefCell<Option<Box<ThreadQueue>>>| {
        if let Ok(Some(own)) = slot.try_borrow_mut().as_deref_mut() {
            own.queue.discard();
            (own.turn, own.blocks, own.recorder) = Default::default();
        }
    };
    QUEUE.try_with(forget).ok();
}

pub(crate) fn shut_down() {
    FAILED.set(false);
    // From an exit handler, the thread's storage is gone already.
    QUEUE.try_with(RefCell::take).ok();
}
