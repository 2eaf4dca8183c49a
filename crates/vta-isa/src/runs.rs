//! Sets of scratchpad entries, as sorted runs that neither overlap nor touch.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Factors, Loops, SramIndex};

/// A set of entries. Most have one or two runs, and then need no allocation.
pub type Runs = SmallVec<[Range<usize>; 2]>;

/// The entries that one operand of a loop nest reaches from its micro-ops' `bases`, in time that
/// does not grow with the steps. The nest must have steps, and stay inside the scratchpad.
#[inline]
pub fn reached(loops: &Loops, by: Factors, bases: impl Iterator<Item = SramIndex>) -> Runs {
    let mut runs = Runs::new();
    bases.for_each(|base| push(&mut runs, base.0 as usize..base.0 as usize + 1));
    merge(&mut runs);
    let outer = (by.outer, loops.iter_out);
    let inner = (by.inner, loops.iter_in);
    // The shorter stride first, since it tends to close the gaps.
    for (stride, rounds) in [outer.min(inner), outer.max(inner)] {
        if stride != 0 && rounds > 1 {
            repeat(&mut runs, stride as usize, rounds as usize);
        }
    }
    runs
}

/// Adds the copies of a set that lie 1 to `rounds - 1` strides further on.
fn repeat(runs: &mut Runs, stride: usize, rounds: usize) {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return };
    let count = runs.len();
    if last.end - first.start < stride {
        for shift in (1..rounds).map(|round| round * stride) {
            append_shifted(runs, count, shift);
        }
        return;
    }
    // The copies overlap, so the set is doubled until its runs are as long as a stride.
    let mut covered = 1;
    while covered < rounds {
        let mut more = rounds - covered;
        if runs.iter().all(|run| run.len() >= stride) {
            runs.iter_mut().for_each(|run| run.end += more * stride);
        } else {
            more = more.min(covered);
            append_shifted(runs, runs.len(), more * stride);
        }
        merge(runs);
        covered += more;
    }
}

#[inline]
fn append_shifted(runs: &mut Runs, count: usize, shift: usize) {
    for nth in 0..count {
        runs.push(runs[nth].start + shift..runs[nth].end + shift);
    }
}

/// Appends a run, as part of the last one if it goes on from there.
#[inline]
pub fn push(runs: &mut Runs, run: Range<usize>) {
    match runs.last_mut() {
        Some(last) if (last.start..=last.end).contains(&run.start) => {
            last.end = last.end.max(run.end)
        }
        _ if run.is_empty() => {}
        _ => runs.push(run),
    }
}

/// How many entries a set has.
pub fn count(runs: &Runs) -> u64 {
    runs.iter().map(|run| run.len() as u64).sum()
}

/// Adds the entries of another set.
pub fn add(runs: &mut Runs, more: &Runs) {
    runs.extend(more.iter().cloned());
    merge(runs);
}

/// Whether two sets share an entry.
pub fn meet(first: &Runs, second: &Runs) -> bool {
    first.iter().any(|run| {
        let next = second.get(second.partition_point(|other| other.end <= run.start));
        next.is_some_and(|other| other.start < run.end)
    })
}

/// Makes a set of any ranges.
#[inline]
pub fn merge(runs: &mut Runs) {
    if runs.len() > 1 {
        sort_and_join(runs);
    }
}

fn sort_and_join(runs: &mut Runs) {
    runs.sort_by_key(|run| run.start);
    runs.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_runs_hold_what_the_steps_visit(
            bases in prop::collection::vec(0..40u32, 1..6),
            [iter_out, iter_in] in prop::array::uniform2(1..9u32),
            (outer, inner) in (0..70u32, 0..9u32),
        ) {
            let loops = Loops { uop_begin: SramIndex(0), uop_end: SramIndex(1), iter_out, iter_in };
            let found = reached(&loops, Factors { outer, inner }, bases.iter().copied().map(SramIndex));
            let mut visited = BTreeSet::new();
            for round in 0..iter_out * iter_in {
                let offset = round / iter_in * outer + round % iter_in * inner;
                visited.extend(bases.iter().map(|base| (base + offset) as usize));
            }
            prop_assert!(found.windows(2).all(|pair| pair[0].end < pair[1].start));
            prop_assert!(found.into_iter().flatten().eq(visited));
        }
    }
}
