//! Accesses by different units that tokens leave unordered.
//!
//! Instructions arrive in an order that the tokens allow. A unit works in order, so it is enough
//! to look at its last access to each entry or byte: if that one is ordered, so are those before it.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use vta_hw_config::Scratchpad;
use vta_isa::{DeviceAddress, DramRows, Finding, FindingKind, Unit};

use crate::clocks::{Clock, Stamp, clocks};
use crate::collector::{Cause, Collector};
use crate::dram::{self, Unordered};
use crate::entries::{Entries, PerEntry};
use crate::{Launch, advice};

/// One side of a race.
#[derive(Clone, Copy)]
struct Access {
    position: usize,
    writes: bool,
}

pub(crate) struct Races<'a> {
    launch: &'a Launch<'a>,
    clocks: Vec<Clock>,
    /// For each scratchpad, the last read and the last write of each entry.
    entries: [[PerEntry<Stamp>; 2]; 5],
    /// For each scratchpad, the last read and the last write of any entry.
    latest: [[Stamp; 2]; 5],
    /// For each unit, the transfers of each other unit that it may yet race with.
    transfers: [[Unordered; 3]; 3],
    /// Spans that cover all that the STOREs so far have written where the launch also loads.
    stored: RangeSet<u64>,
    /// For each buffer, the span of the launch's loads from it (`false`) and stores to it (`true`).
    spans: BTreeMap<(usize, bool), Range<u64>>,
}

impl<'a> Races<'a> {
    pub(crate) fn new(launch: &'a Launch, order: &[usize]) -> Races<'a> {
        let mut spans = BTreeMap::new();
        for instruction in launch.stream {
            if let Some(rows) = instruction.transfer().and_then(|t| t.dram_rows(launch.config))
                && let Some(region) = launch.map.find(rows.start)
            {
                let new = rows.addresses();
                let writes = instruction.unit() == Unit::Store;
                let all: &mut Range<u64> = spans.entry((region, writes)).or_insert(new.clone());
                *all = all.start.min(new.start)..all.end.max(new.end);
            }
        }
        let clocks = clocks(launch, order, |_| None);
        let (entries, latest, transfers, stored) = Default::default();
        Races { launch, clocks, entries, latest, transfers, stored, spans }
    }

    /// Whether the instruction at `position` is ordered after all that conflicts with its access to a
    /// scratchpad, whatever the entries are.
    pub(crate) fn follows_all(
        &self,
        position: usize,
        scratchpad: Scratchpad,
        writes: bool,
    ) -> bool {
        self.follows(position, self.latest[scratchpad as usize][usize::from(!writes)])
    }

    fn follows(&self, position: usize, other: Stamp) -> bool {
        self.clocks[position].follows(self.launch.stream[other.position()].unit(), other)
    }

    /// The last instruction of the other unit that conflicts with a read of these entries.
    pub(crate) fn last_writer(&mut self, scratchpad: Scratchpad, entries: &Entries) -> Stamp {
        self.entries[scratchpad as usize][1].fold(entries, Stamp::default(), Stamp::max)
    }

    /// Notes an access to a scratchpad that one unit writes and another reads.
    pub(crate) fn on_chip(
        &mut self,
        collector: &mut Collector,
        (position, writes): (usize, bool),
        scratchpad: Scratchpad,
        entries: &Entries,
    ) {
        let [own, other] = [writes, !writes].map(usize::from);
        self.entries[scratchpad as usize][own].fill(entries, Stamp::of(position));
        self.latest[scratchpad as usize][own] = Stamp::of(position);
        if self.follows_all(position, scratchpad, writes) {
            return;
        }
        let last =
            self.entries[scratchpad as usize][other].fold(entries, Stamp::default(), Stamp::max);
        if !self.follows(position, last) {
            let others = &mut self.entries[scratchpad as usize][other];
            let at_stake = || format!("{scratchpad} {}", others.holding(entries, last));
            report(self.launch, collector, Access { position, writes }, last, false, at_stake);
        }
    }

    /// Notes a transfer inside the buffer at `region`.
    pub(crate) fn in_dram(
        &mut self,
        collector: &mut Collector,
        position: usize,
        region: usize,
        rows: &DramRows,
    ) {
        let launch = self.launch;
        let unit = launch.stream[position].unit();
        let writes = unit == Unit::Store;
        let own = rows.addresses();
        let opposite = self.spans.get(&(region, !writes));
        if opposite.is_none_or(|opposite| opposite.end <= own.start || own.end <= opposite.start) {
            return;
        }
        if writes {
            self.stored.insert(own);
        }
        for other in Unit::ALL.into_iter().filter(|&other| (other == Unit::Store) != writes) {
            self.transfers[other as usize][unit as usize].push(Stamp::of(position), *rows);
            let (open, ordered) = (
                &mut self.transfers[unit as usize][other as usize],
                self.clocks[position].latest(other),
            );
            let Some(stamp) = open.latest_meeting(ordered, rows) else { continue };
            let at_stake = || {
                let theirs = launch.stream[stamp.position()].transfer();
                let shared = theirs
                    .and_then(|theirs| dram::first_shared(rows, &theirs.dram_rows(launch.config)?));
                let Range { start, end } = shared.unwrap_or(rows.addresses());
                let (start, end) = (DeviceAddress(start), DeviceAddress(end));
                format!("bytes {start} to {end} of buffer `{}`", launch.map.regions()[region].name)
            };
            report(launch, collector, Access { position, writes }, stamp, true, at_stake);
        }
    }

    /// Whether a STORE so far may have written any of these bytes, which the launch loads.
    pub(crate) fn is_stored_to(&self, bytes: &Range<u64>) -> bool {
        self.stored.overlaps(bytes)
    }

    /// Reports those of `stores`, which move data, that `finish` does not wait for.
    pub(crate) fn at_finish(&self, collector: &mut Collector, finish: usize, stores: &[usize]) {
        let is_late = |&store: &usize| !self.clocks[finish].follows(Unit::Store, Stamp::of(store));
        for store in stores.iter().copied().rev().take_while(is_late) {
            collector.races.push([store, finish]);
            collector.add(Cause::EarlyFinish, [store], || {
                let message = format!(
                    "FINISH does not wait for the STORE at {store}, so the host may read results \
                     before they are written"
                );
                let help = if store < finish {
                    advice::order(self.launch, store, finish)
                } else {
                    "move FINISH to the end of the stream, and have it pop a token from the last STORE".into()
                };
                Finding::new(FindingKind::Race, [store, finish], message).with_help(help)
            });
        }
    }
}

fn report(
    launch: &Launch,
    collector: &mut Collector,
    access: Access,
    other: Stamp,
    in_dram: bool,
    at_stake: impl FnOnce() -> String,
) {
    let mut pair = [access, Access { position: other.position(), writes: !access.writes }];
    // The stream's order shows which was meant to come first.
    pair.sort_by_key(|access| access.position);
    let [first, second] = pair.map(|access| access.position);
    let [from, to] = [first, second].map(|position| launch.stream[position].unit());
    collector.races.push([first, second]);
    collector.add(Cause::Race { from, to, in_dram }, [first, second], || {
        let (does, did) =
            if pair[1].writes { ("overwrite", "reading") } else { ("read", "writing") };
        let message = format!(
            "instruction {second} may {does} {} before instruction {first} is done {did}: no \
             token orders {to} after {from}",
            at_stake()
        );
        Finding::new(FindingKind::Race, [first, second], message)
            .with_help(advice::order(launch, first, second))
    });
}
