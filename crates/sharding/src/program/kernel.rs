//! The operator that one worker runs for a layer.

use vta_hw_config::{Config, Target};
use vta_ops::{Kernel, OpError, Operator, Planner, Tail, TensorType};

use super::Program;
use crate::Op;
use crate::passes::ir::{Action, Node};
use crate::region::Region;

/// An operator with the types of a worker's parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelCall {
    operator: Operator,
    operands: Vec<TensorType>,
}

impl KernelCall {
    pub(crate) fn plan(
        &self,
        planner: &Planner,
        config: &Config,
        target: &Target,
    ) -> Result<Kernel, OpError> {
        planner.plan(&self.operator, &self.operands, config, target)
    }
}

impl Program {
    /// None if the node is no layer, or if the worker's share of its result or its sum is empty.
    pub(crate) fn kernel_call(&self, node: &Node, worker: usize) -> Option<KernelCall> {
        if !node.is_layer() || !self.workers_of(node).contains(&worker) {
            return None;
        }
        let (nodes, device) = (&self.module.nodes, worker % self.mesh().devices());
        let operands: Vec<TensorType> =
            node.operands.iter().map(|&id| nodes[id].local_type(self.mesh(), device)).collect();
        let made = self.held(node, worker);
        if made.is_empty() || operands.iter().any(|operand| operand.elements() == 0) {
            return None;
        }
        if let Action::Op(Op::Sum { axis }) = node.action {
            // The device sums by multiplying with a column of ones.
            let terms = operands[0].shape[axis];
            let operands =
                vec![TensorType::int8([made.len(), terms]), TensorType::int8([terms, 1])];
            return Some(KernelCall {
                operator: Operator::Matmul { tail: Tail::sums() },
                operands,
            });
        }
        let mut operator = node.operator()?;
        self.fit_to_part(&mut operator, node, &self.held(self.operand(node), worker), &made);
        Some(KernelCall { operator, operands })
    }

    /// Pads only at the image's own edges, and counts only the groups that the worker has.
    fn fit_to_part(&self, operator: &mut Operator, node: &Node, image: &Region, made: &Region) {
        if let Operator::Conv2d { groups: groups @ 2.., .. } = operator {
            *groups = made.0[1].len() / (node.ty.shape[1] / *groups);
        }
        let (Operator::Conv2d { slide, .. }
        | Operator::MaxPool { slide, .. }
        | Operator::AvgPool { slide, .. }) = operator
        else {
            return;
        };
        let halos = &self.operand(node).halos;
        for window in halos {
            let (held, reach) = (&image.0[window.axis], window.padded_reach(&made.0[window.axis]));
            slide.padding[window.axis - 2] = held.start + window.padding_before - reach.start;
            slide.padding[window.axis] = reach.end - window.padding_before - held.end;
        }
    }
}
