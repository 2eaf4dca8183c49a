//! Finds the mistakes in a VTA instruction stream without running it.
//!
//! The checker computes no tensor data. Its verdict holds for every order in which the three units
//! may run: the n-th pop of a token queue always takes the n-th push, so tokens fix one partial
//! order, and a race is two conflicting accesses that this order leaves open. A launch starts when
//! the one before it has ended on all units.
//!
//! Time is linear in the stream's length, and does not grow with its loop counts.
//!
//! ```
//! use vta_check::Checker;
//! use vta_hw_config::{Config, Core};
//! use vta_isa::{Codec, FindingKind, Instruction, MemoryMap, Operation};
//!
//! let mut finish = Instruction::from(Operation::Finish);
//! finish.tokens.pop_next = true;
//! let config = Config::default();
//! let stream = Codec::new(&config).encode(&finish)?;
//!
//! let mut checker = Checker::new(&config, Core::Hls);
//! let findings = checker.check(&stream, &MemoryMap::default(), |_, _, _| false);
//! assert_eq!(findings[0].kind, FindingKind::Deadlock);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod advice;
mod capacity;
mod clocks;
mod contents;
mod entries;
mod folding;
mod leaks;
mod races;
mod walk;

use vta_hw_config::{Config, Core};
use vta_isa::{Codec, Finding, Instruction, MemoryMap, PendingTokens, Schedule};

use crate::contents::Contents;
use crate::folding::{Cause, Folder};
use crate::leaks::LastPushes;
use crate::walk::Walk;

/// Checks the launches of one device, in order.
///
/// Between launches it keeps what the device does: pending tokens, micro-ops and which entries
/// have been written. That never outgrows the scratchpads. To try a launch without a trace, check
/// it on a clone.
#[derive(Clone, Debug)]
pub struct Checker {
    config: Config,
    core: Core,
    launches: usize,
    tokens: PendingTokens,
    last_pushes: LastPushes,
    contents: Contents,
}

/// What every part of the checker knows about the launch at hand.
struct Launch<'a> {
    config: &'a Config,
    core: Core,
    stream: &'a [Instruction],
    map: &'a MemoryMap,
    /// The tokens that earlier launches left.
    inherited: PendingTokens,
}

impl Launch<'_> {
    fn listed(&self, finding: Finding) -> Finding {
        finding.listed_with(|position| {
            Some(self.stream.get(position)?.display_in(self.config, self.map).to_string())
        })
    }
}

impl Checker {
    /// A checker for a fresh device.
    pub fn new(config: &Config, core: Core) -> Checker {
        Checker {
            config: *config,
            core,
            launches: 0,
            tokens: PendingTokens::default(),
            last_pushes: LastPushes::default(),
            contents: Contents::default(),
        }
    }

    /// Checks the next launch, and gives its findings with errors first and repeats of one cause
    /// folded together. A later launch may still pop what this one pushes, so `token-leak`
    /// findings come from [`Checker::leaks`].
    ///
    /// `read(region, offset, bytes)` is asked only for micro-ops. It fills `bytes` from `offset` in
    /// the region at that position of `map`, which holds them all, or returns `false` if they are
    /// not known before the run.
    pub fn check(
        &mut self,
        stream: &[u8],
        map: &MemoryMap,
        mut read: impl FnMut(usize, usize, &mut [u8]) -> bool,
    ) -> Vec<Finding> {
        let codec = Codec::new(&self.config);
        let mut findings = match codec.decode_stream(stream) {
            Ok(stream) => self.check_decoded(&codec, &stream, map, &mut read),
            Err(first) => bad_instructions(&codec, stream, first),
        };
        findings.iter_mut().for_each(|finding| finding.launch = self.launches);
        findings.sort_by_key(|finding| {
            (std::cmp::Reverse(finding.severity), finding.instructions.first().copied())
        });
        self.launches = self.launches.saturating_add(1);
        findings
    }

    /// A `token-leak` finding for each queue in which the launches so far have left tokens.
    pub fn leaks(&self) -> Vec<Finding> {
        self.last_pushes.findings(&self.tokens)
    }

    fn check_decoded(
        &mut self,
        codec: &Codec,
        stream: &[Instruction],
        map: &MemoryMap,
        read: &mut walk::Read,
    ) -> Vec<Finding> {
        let launch =
            Launch { config: &self.config, core: self.core, stream, map, inherited: self.tokens };
        let schedule = Schedule::of(stream, self.tokens, None);
        let mut findings = Walk::run(&launch, &schedule.order, codec, &mut self.contents, read);
        match schedule.fault {
            Some(fault) => {
                findings.push(fault);
                // A device must be reset after this, and what is left over says nothing more.
                self.tokens = PendingTokens::default();
            }
            None => {
                findings.extend(capacity::findings(&launch, &schedule.order));
                self.tokens = schedule.tokens;
                self.last_pushes.note(&launch, self.launches, &schedule);
            }
        }
        findings.into_iter().map(|finding| launch.listed(finding)).collect()
    }
}

/// Every bad instruction of a stream. Nothing else can be judged, since their units are unknown.
fn bad_instructions(codec: &Codec, stream: &[u8], first: Finding) -> Vec<Finding> {
    let mut folder = Folder::default();
    let whole = stream.as_chunks().0;
    for (position, bytes) in whole.iter().enumerate() {
        if let Err(bad) = codec.decode_checked(position, bytes) {
            folder.add(Cause::BadInstruction(bad.message.clone()), [position], || bad);
        }
    }
    let show =
        |position: usize| codec.decode_checked(position, &whole[position]).err()?.listing.pop();
    let findings: Vec<_> = folder.finish().map(|finding| finding.listed_with(show)).collect();
    if findings.is_empty() { vec![first] } else { findings }
}
