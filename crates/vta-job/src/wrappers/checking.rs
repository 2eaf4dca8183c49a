//! A device that refuses launches with errors.

use std::collections::VecDeque;
use std::sync::Arc;

use vta_base::{Deadline, Interrupted};
use vta_check::Checker;
use vta_device_api::{Device, DeviceError, intercept};
use vta_isa::{Finding, FindingKind, MemoryMap, Severity};

use super::LaunchView;
use super::leftovers::Leftovers;

/// How many checked launches are remembered, and the most bytes of their streams.
const REMEMBERED_LAUNCHES: usize = 256;
const REMEMBERED_BYTES: usize = 32 << 20;

/// Wraps a fresh device so that each launch is checked first. One with an error fails with that
/// finding and never reaches the device. Warnings come with the completion.
///
/// A launch that comes again, as a network's does for every sample, costs a comparison of its
/// stream and micro-ops.
pub fn checked(device: Arc<dyn Device>) -> Arc<dyn Device> {
    let attributes = device.attributes();
    let mut state = Arc::new(Checker::new(&attributes.config, &attributes.target));
    let (mut verdicts, mut launches) = (Verdicts::default(), 0usize);
    let mut leftovers = Leftovers::new(attributes);
    intercept(device, move |device, launch| {
        let deadline = launch.deadline();
        let view = LaunchView::of(launch)?;
        let verdict = (verdicts.of(&view, &state, &deadline))
            .map_err(|cause| DeviceError::interrupted(cause, "it was being checked"))?;
        let mut findings = verdict.findings.clone();
        findings.iter_mut().for_each(|finding| finding.launch = launches);
        if let Some(error) = findings.iter().position(|finding| finding.severity == Severity::Error)
        {
            return Err(findings.swap_remove(error).into());
        }
        if let Some(program) = launch.program() {
            let read = |region, offset, bytes: &mut [u8]| view.read(region, offset, bytes);
            let excerpt = leftovers.monitor.excerpt(&view.stream, &view.map, read);
            findings.extend(leftovers.check(program, excerpt, &deadline)?);
        }
        let mut completion = device.run(launch.clone().with_deadline(&deadline))?;
        (state, launches) = (Arc::clone(&verdict.after), launches.saturating_add(1));
        // A simulator notices some of what the checker has foreseen.
        completion.findings.retain(|finding| finding.kind != FindingKind::Unportable);
        completion.findings.extend(findings.into_iter().chain(state.leaks()));
        Ok(completion)
    })
}

/// What the checker made of one launch, with all that this depended on.
struct Verdict {
    before: Arc<Checker>,
    stream: Vec<u8>,
    map: MemoryMap,
    /// The region, offset and bytes of each piece of memory that the checker read.
    reads: Vec<(usize, usize, Vec<u8>)>,
    findings: Vec<Finding>,
    after: Arc<Checker>,
}

impl Verdict {
    fn holds_for(&self, launch: &LaunchView, state: &Arc<Checker>) -> bool {
        let mut now = Vec::new();
        let is_unchanged = |(region, offset, bytes): &(usize, usize, Vec<u8>)| {
            now.resize(bytes.len(), 0);
            launch.read(*region, *offset, &mut now) && now == *bytes
        };
        Arc::ptr_eq(&self.before, state)
            && self.map == launch.map
            && self.stream == launch.stream
            && self.reads.iter().all(is_unchanged)
    }

    fn bytes(&self) -> usize {
        self.stream.len() + self.reads.iter().map(|(_, _, bytes)| bytes.len()).sum::<usize>()
    }
}

/// The latest verdicts, the oldest first.
#[derive(Default)]
struct Verdicts {
    known: VecDeque<Verdict>,
    bytes: usize,
}

impl Verdicts {
    fn of(
        &mut self,
        launch: &LaunchView,
        state: &Arc<Checker>,
        deadline: &Deadline,
    ) -> Result<&Verdict, Interrupted> {
        if let Some(known) = self.known.iter().position(|known| known.holds_for(launch, state)) {
            return Ok(&self.known[known]);
        }
        let (mut after, mut reads) = (Checker::clone(state), Vec::new());
        let read = |region, offset, bytes: &mut [u8]| {
            let is_read = launch.read(region, offset, bytes);
            reads.push((region, offset, bytes.to_vec()));
            is_read
        };
        let findings = after.check_within(&launch.stream, &launch.map, read, deadline)?;
        let findings = findings.into_iter().map(Finding::in_a_run).collect();
        let stream = launch.stream.clone();
        let map = launch.map.clone();
        // States are told apart by address, so one that has been met before must keep its own.
        let earlier = self.known.iter().rev().find(|known| known.stream == stream);
        let after = match earlier.filter(|known| known.after.same_state(&after)) {
            Some(known) => Arc::clone(&known.after),
            None => Arc::new(after),
        };
        let verdict = Verdict { before: Arc::clone(state), stream, map, reads, findings, after };
        self.bytes += verdict.bytes();
        while (self.known.len() >= REMEMBERED_LAUNCHES || self.bytes > REMEMBERED_BYTES)
            && let Some(oldest) = self.known.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
        self.known.push_back(verdict);
        Ok(&self.known[self.known.len() - 1])
    }
}
