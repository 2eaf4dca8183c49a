//! A compiled network on its device, running any number of samples.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use vta_base::Deadline;
use vta_base::files::Ledger;
use vta_device_api::{Completion, Traffic};
use vta_devices::{Checking, DeviceSettings, boards};
use vta_executable::{Executable, Inference, Loaded};
use vta_hw_config::Target;
use vta_job::Job;
use vta_sim::Mode;
use vta_tensor::Tensor;

use super::batches::Batch;
use super::slots::{Slots, devices_in};
use super::{Batches, Deliver, NetworkError, Picture, Samples, Signature};

/// A compiled network that is loaded when it is first needed, and then stays on its device.
///
/// Threads may share it. Each gets a simulator of its own. On a board, the host's work for one
/// batch overlaps the launch of another, and a list of boards shares the batches.
#[derive(Debug)]
pub struct Session {
    executable: Executable,
    signature: Arc<Signature>,
    settings: DeviceSettings,
    target: Target,
    slots: Slots,
    /// Whether its report looks for unreliable results, in place of its simulators.
    pub(super) checks_for_report: bool,
    /// The results of the last batch, if the network has state and has run.
    last_results: Mutex<Option<Vec<Tensor>>>,
}

/// What running some samples took.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// The number of samples.
    pub samples: usize,
    /// The launches of the first batch. On a simulator every other one takes the same cycles.
    pub first: Completion,
    /// The wall time of all batches, with loading, reading and writing.
    pub wall_time: Duration,
    /// What crossed the network, if the device is at its other end.
    pub traffic: Option<Traffic>,
}

/// Gives the batch at a position, or `None` past the last.
type NextBatch<'a> = dyn FnMut(usize) -> Result<Option<Batch>, NetworkError> + Send + 'a;

/// Hands out batches to threads, each with its position.
struct Untaken<'a, 'b> {
    next_batch: &'a mut NextBatch<'b>,
    position: usize,
}

impl Untaken<'_, '_> {
    fn next(&mut self) -> Result<Option<(usize, Batch)>, NetworkError> {
        let position = self.position;
        self.position += 1;
        Ok((self.next_batch)(position)?.map(|batch| (position, batch)))
    }
}

/// Delivers batches in their order, although threads finish them in any.
struct InOrder<D> {
    deliver: D,
    /// The position of the next batch to deliver.
    next: usize,
    /// The samples and results of the later batches that have ended, by position.
    waiting: BTreeMap<usize, (Range<usize>, Vec<Tensor>)>,
}

impl<D: Deliver> InOrder<D> {
    fn push(
        &mut self,
        position: usize,
        samples: Range<usize>,
        results: Vec<Tensor>,
    ) -> Result<(), NetworkError> {
        self.waiting.insert(position, (samples, results));
        while let Some((samples, results)) = self.waiting.remove(&self.next) {
            (self.deliver)(samples, results)?;
            self.next += 1;
        }
        Ok(())
    }
}

impl Session {
    /// A session on the device that `settings` name. Without a target there, it behaves as that
    /// board's, or else as the one that the network was compiled for.
    pub fn new(executable: Executable, settings: DeviceSettings) -> Result<Session, NetworkError> {
        let devices = devices_in(&settings.spec)?;
        let target = match &settings.target {
            Some(target) => target.clone(),
            None => boards::target_of(&devices[0])?
                .or_else(|| Target::preset(executable.target()).ok())
                .unwrap_or_default(),
        };
        let mut for_loading = settings.for_config(executable.config(), None);
        for_loading.target = Some(target.clone());
        Ok(Session {
            signature: Signature::of(&executable),
            slots: Slots::new(executable.clone(), for_loading, devices),
            executable,
            settings,
            target,
            checks_for_report: false,
            last_results: Mutex::default(),
        })
    }

    /// As [`new`](Self::new), but a simulated run does not stop where real hardware may give other
    /// results. Its [report](Self::report) has such findings instead, and must be looked at.
    pub fn reporting_unreliable(
        executable: Executable,
        mut settings: DeviceSettings,
    ) -> Result<Session, NetworkError> {
        let checks_for_report =
            settings.spec.is_simulator() && settings.checking == Checking::Standard;
        if checks_for_report {
            settings.checking = Checking::WhereUnsafe;
        }
        Ok(Session { checks_for_report, ..Session::new(executable, settings)? })
    }

    /// The compiled network that it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// What the network takes and gives.
    pub fn signature(&self) -> &Arc<Signature> {
        &self.signature
    }

    /// The hardware that it behaves and is timed as.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The device, and the bounds on its work.
    pub fn settings(&self) -> &DeviceSettings {
        &self.settings
    }

    /// Loads the network now, so that a device that does not suit it is known at once. One that
    /// gives no results needs no device.
    pub fn load(&self) -> Result<(), NetworkError> {
        if self.signature.cycles_only.is_some() {
            return Ok(());
        }
        self.slots.take(self.threads()).map(drop)
    }

    /// Runs the samples and gives each result for all of them, in the network's order.
    pub fn infer(&self, samples: Samples) -> Result<Vec<Tensor>, NetworkError> {
        samples.into_batches(&self.signature)?.gather(|batches, deliver| self.run(batches, deliver))
    }

    /// Runs every batch, several side by side. `deliver` gets each one's samples and
    /// their part of each result, in order, and no more than a few are held at a time.
    pub fn run(
        &self,
        batches: &mut Batches,
        deliver: impl FnMut(Range<usize>, Vec<Tensor>) -> Result<(), NetworkError> + Send,
    ) -> Result<Totals, NetworkError> {
        self.run_within(batches, deliver, &Deadline::from(&self.settings.cancellation))
    }

    /// As [`run`](Self::run), but ends at this deadline instead of by the settings' cancellation.
    pub fn run_within(
        &self,
        batches: &mut Batches,
        mut deliver: impl FnMut(Range<usize>, Vec<Tensor>) -> Result<(), NetworkError> + Send,
        deadline: &Deadline,
    ) -> Result<Totals, NetworkError> {
        let count = batches.count();
        let mut next_batch =
            |position| (position < count).then(|| batches.take(position)).transpose();
        self.run_batches(count, &mut next_batch, &mut deliver, deadline)
    }

    /// Runs frames as they come, however many there are, and holds only a few at a time. `deliver`
    /// gets each batch as soon as it and those before it are done, with its pictures. A frame that is
    /// an error ends the run, after those before it.
    pub fn stream_within(
        &self,
        frames: impl Iterator<Item = Result<Picture, NetworkError>> + Send,
        mut deliver: impl FnMut(Range<usize>, &[Picture], Vec<Tensor>) -> Result<(), NetworkError>
        + Send,
        deadline: &Deadline,
    ) -> Result<Totals, NetworkError> {
        let size = self.signature.batch;
        let mut frames = frames.fuse();
        let mut failure = None;
        let under_way = Mutex::new(VecDeque::new());
        let mut next_batch = |position: usize| {
            let mut pictures = Vec::new();
            while pictures.len() < size
                && failure.is_none()
                && let Some(frame) = frames.next()
            {
                match frame {
                    Ok(picture) => pictures.push(picture),
                    Err(error) => failure = Some(error),
                }
            }
            if pictures.is_empty() {
                return Ok(None);
            }
            under_way.lock().push_back(pictures.clone());
            let mut batch = Samples::of_pictures(&self.signature, pictures)?
                .into_batches(&self.signature)?
                .take(0)?;
            batch.samples = position * size..position * size + batch.samples.len();
            Ok(Some(batch))
        };
        let mut with_pictures = |samples, results| {
            let pictures = under_way.lock().pop_front().unwrap_or_default();
            deliver(samples, &pictures, results)
        };
        let totals = self.run_batches(usize::MAX, &mut next_batch, &mut with_pictures, deadline)?;
        failure.map_or(Ok(totals), Err)
    }

    /// Forgets the state that the last batch left, so that the next starts from zeros.
    pub fn reset_state(&self) {
        *self.last_results.lock() = None;
    }

    /// `next_batch` is called with each position in turn, and gives at most `count` batches.
    fn run_batches(
        &self,
        count: usize,
        next_batch: &mut NextBatch,
        deliver: &mut dyn Deliver,
        deadline: &Deadline,
    ) -> Result<Totals, NetworkError> {
        self.require_results()?;
        let started = Instant::now();
        let threads = self.threads();
        let has_state = !self.signature.state.is_empty();
        let workers = if has_state { 1 } else { self.slots.side_by_side(threads).min(count) };
        self.slots.prepare(workers, threads)?;
        let totals = Mutex::new(Totals::default());
        let untaken = Mutex::new(Untaken { next_batch, position: 0 });
        let in_order = Mutex::new(InOrder { deliver, next: 0, waiting: BTreeMap::new() });
        let has_failed = AtomicBool::new(false);
        let work = || {
            let loaded = self.slots.take((threads / workers).max(1))?;
            while !has_failed.load(Ordering::Relaxed) {
                let Some((position, batch)) = untaken.lock().next()? else { break };
                let samples = batch.samples.clone();
                let signature = Arc::clone(&batch.signature);
                let inference = self.run_batch(&loaded, batch, deadline)?;
                let mut so_far = totals.lock();
                so_far.samples += samples.len();
                so_far.traffic = loaded.device().traffic();
                if position == 0 {
                    so_far.first = inference.completion;
                }
                drop(so_far);
                let results = signature.finish(&inference.outputs, samples.len())?;
                in_order.lock().push(position, samples, results)?;
            }
            Ok(())
        };
        let ledger = Ledger::current();
        // After a failure, the others take nothing more.
        let worker =
            || ledger.watch(work).inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..workers).map(|_| scope.spawn(worker)).collect();
            let joined = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            std::iter::once(worker()).chain(joined).collect::<Result<(), NetworkError>>()
        })?;
        Ok(Totals { wall_time: started.elapsed(), ..totals.into_inner() })
    }

    fn run_batch(
        &self,
        loaded: &Loaded,
        mut batch: Batch,
        deadline: &Deadline,
    ) -> Result<Inference, NetworkError> {
        deadline.check()?;
        let carried = std::mem::take(&mut batch.carried);
        let mut inputs = batch.read()?;
        if self.signature.state.is_empty() {
            return Ok(loaded.run_within(&inputs, deadline)?);
        }
        let mut last_results = self.last_results.lock();
        if let Some(results) = &*last_results {
            carried.iter().for_each(|link| inputs[link.input] = results[link.output].clone());
        }
        let inference = loaded.run_within(&inputs, deadline)?;
        *last_results = Some(inference.outputs.clone());
        Ok(inference)
    }

    /// Runs the first batch, and gives it as a job that expects the same results.
    pub fn first_as_job(&self, batches: &mut Batches) -> Result<Job, NetworkError> {
        self.require_results()?;
        let inputs = batches.take(0)?.read()?;
        let (_, job) = self.slots.take(self.threads())?.run_as_job(&inputs)?;
        Ok(job.with_target(Target::preset(&self.target.name).ok().map(|preset| preset.name)))
    }

    fn require_results(&self) -> Result<(), NetworkError> {
        self.signature.require_results()?;
        if self.settings.mode == Mode::Timing { Err(NetworkError::TimingMode) } else { Ok(()) }
    }

    fn threads(&self) -> usize {
        self.settings.threads.map_or_else(vta_base::cores, NonZeroUsize::get)
    }
}
