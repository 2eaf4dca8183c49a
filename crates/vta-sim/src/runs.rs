//! Sets of scratchpad entries, as sorted runs that neither overlap nor touch.

use std::ops::Range;

use vta_isa::{Factors, Loops, MicroOp};

pub(crate) type Runs = Vec<Range<usize>>;

/// The ACC entries that a loop nest writes, in time that does not grow with its steps.
pub(crate) fn written(loops: &Loops, dst: Factors, micro_ops: &[MicroOp]) -> Runs {
    let entry = |micro_op: &MicroOp| micro_op.dst.0 as usize..micro_op.dst.0 as usize + 1;
    let mut runs: Runs = micro_ops.iter().map(entry).collect();
    merge(&mut runs);
    let mut both = [(dst.outer, loops.iter_out), (dst.inner, loops.iter_in)];
    // The shorter stride first, since it tends to close the gaps.
    both.sort_unstable();
    for (stride, rounds) in both.map(|(stride, rounds)| (stride as usize, rounds as usize)) {
        let mut covered = 1;
        while covered < rounds && stride != 0 {
            let mut more = covered.min(rounds - covered);
            if runs.iter().all(|run| run.len() >= stride) {
                more = rounds - covered;
                runs.iter_mut().for_each(|run| run.end += more * stride);
            } else {
                let (known, shift) = (runs.len(), more * stride);
                runs.extend_from_within(..);
                runs[known..].iter_mut().for_each(|run| *run = run.start + shift..run.end + shift);
            }
            merge(&mut runs);
            covered += more;
        }
    }
    runs
}

fn merge(runs: &mut Runs) {
    runs.sort_by_key(|run| run.start);
    runs.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
