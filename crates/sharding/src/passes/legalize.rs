//! LegalizeRedistribute: from a change of placement to collectives.

use super::ir::{Action, Movement, Node};
use super::{Legal, Local};
use crate::AxisPlacement::{self, Partial, Replicated, Sharded as Cut};
use crate::Placement;

impl Local {
    /// The third pass, LegalizeRedistribute: replaces each redistribute by steps that work along one
    /// mesh axis each, after a send if it leads to a later stage.
    ///
    /// | From, to | `R` | `S[k]` | `P` |
    /// |---|---|---|---|
    /// | `R` | | slice | zeros on all but the first device |
    /// | `S[j]` | all-gather | all-to-all | zeros around the block |
    /// | `P` | all-reduce | reduce-scatter | |
    pub fn legalize_redistribute(&self) -> Legal {
        Legal(self.0.rewrite(|module, node| {
            if !matches!(node.action, Action::Redistribute) {
                return module.push(node);
            }
            let mut current = node.operands[0];
            let mut placement = module.nodes[current].placement.clone();
            let mut steps = Vec::new();
            if module.nodes[current].stage != node.stage {
                steps.push((Action::Send, placement.clone()));
            }
            while let Some((movement, mesh_axis, entry)) = next_step(&placement, &node.placement) {
                placement.0[mesh_axis] = entry;
                steps.push((Action::Move(movement, mesh_axis), placement.clone()));
            }
            let mut steps = steps.into_iter().peekable();
            while let Some((action, placement)) = steps.next() {
                let step = match steps.peek() {
                    Some(_) => module.derive(current, action),
                    None => Node { action, operands: vec![current], ..node.clone() },
                };
                current = module.push(Node { placement, stage: node.stage, ..step });
            }
            current
        }))
    }
}

/// The next change of one entry on the way to `target`.
///
/// Mesh axes that cut the same tensor axis nest, so only the innermost can let go of it, and one can
/// take it only once those outside it are as they will stay.
fn next_step(current: &Placement, target: &Placement) -> Option<(Movement, usize, AxisPlacement)> {
    let outside = |placement: &Placement, entry, mesh_axis| {
        let mut cutting = placement.mesh_axes(entry);
        cutting.retain(|&other| other < mesh_axis);
        cutting
    };
    let is_settled = |&axis: &usize| match (current.0[axis], target.0[axis]) {
        (from, to) if from != to => false,
        (cut @ Cut(_), _) => outside(current, cut, axis) == outside(target, cut, axis),
        _ => true,
    };
    let can_leave = |axis: usize| match current.0[axis] {
        cut @ Cut(_) => current.mesh_axes(cut).last() == Some(&axis),
        _ => true,
    };
    let can_enter = |axis: usize| match target.0[axis] {
        cut @ Cut(_) => {
            let cutting = current.mesh_axes(cut);
            cutting == outside(target, cut, axis)
        }
        _ => true,
    };
    let unsettled = || (0..current.0.len()).filter(|axis| !is_settled(axis));
    let direct = unsettled().filter(|&axis| can_leave(axis) && can_enter(axis));
    let direct = direct.map(|axis| (movement(current.0[axis], target.0[axis]), axis)).min();
    match direct {
        Some((movement, axis)) => Some((movement, axis, target.0[axis])),
        None => {
            let innermost = unsettled().rfind(|&axis| matches!(current.0[axis], Cut(_)))?;
            Some((Movement::AllGather, innermost, Replicated))
        }
    }
}

fn movement(from: AxisPlacement, to: AxisPlacement) -> Movement {
    match (from, to) {
        (_, Partial) => Movement::ToPartial,
        (Replicated, _) => Movement::Slice,
        (Cut(_), Replicated) => Movement::AllGather,
        (Cut(_), Cut(_)) => Movement::AllToAll,
        (Partial, Replicated) => Movement::AllReduce,
        (Partial, Cut(_)) => Movement::ReduceScatter,
    }
}
