//! LowerDistIR: fuses kernels, and sorts the steps into what is done once and for each request.

use vta_ops::{DType, Operator, Role};

use super::Legal;
use super::ir::{Action, Module, Node, NodeId};
use crate::Program;
use crate::program::Phase;

impl Legal {
    /// The fourth pass, LowerDistIR: gives the one program that all workers run.
    ///
    /// A bias, an add and a requantisation join the kernel that makes their sums. Whatever depends
    /// on weights alone, their distribution included, is done once.
    pub fn lower_dist_ir(&self) -> Program {
        let module = fuse(&self.0);
        let mut phases: Vec<Phase> = Vec::new();
        for node in &module.nodes {
            let varies = node.operands.iter().any(|&operand| phases[operand] != Phase::Setup);
            phases.push(match node.action {
                Action::Output => Phase::Collect,
                _ if varies || node.is_input() => Phase::Request,
                _ => Phase::Setup,
            });
        }
        Program { module, phases }
    }
}

fn fuse(module: &Module) -> Module {
    let mut uses = vec![0usize; module.nodes.len()];
    module.nodes.iter().flat_map(|node| &node.operands).for_each(|&operand| uses[operand] += 1);
    // Each node is replaced by exactly one, so that `uses` holds for the new module too.
    let fused = module.rewrite(|module, node| {
        let Some(operator) = node.operator() else { return module.push(node) };
        let mut orders = vec![node.operands.clone()];
        if operator.tail().is_some_and(|tail| tail.residual_shift == Some(0) && !tail.bias) {
            orders.push(node.operands.iter().rev().copied().collect());
        }
        let joined = orders
            .iter()
            .filter(|operands| uses[operands[0]] == 1)
            .find_map(|operands| join_tail(&module.nodes[operands[0]], operator, &operands[1..]));
        let (operator, operands) = joined.unwrap_or((operator, node.operands.clone()));
        module.push(Node { action: Action::Kernel(operator), operands, ..node })
    });
    fused.without_dead_nodes()
}

/// The kernel of `producer` with the element-wise `next` as part of its tail, and its operands.
fn join_tail(producer: &Node, next: Operator, extra: &[NodeId]) -> Option<(Operator, Vec<NodeId>)> {
    let Operator::Elementwise { tail: added } = next else { return None };
    let mut operator = producer.operator()?;
    let roles = operator.roles().into_iter().zip(&producer.operands);
    let mut operands: Vec<(Role, &NodeId)> =
        roles.chain(next.roles().into_iter().skip(1).zip(extra)).collect();
    operands.sort();
    let (Operator::Matmul { tail }
    | Operator::Conv2d { tail, .. }
    | Operator::Elementwise { tail }) = &mut operator
    else {
        return None;
    };
    let role_taken = operands.windows(2).any(|pair| pair[0].0 == pair[1].0);
    // A device with an empty share of a sum runs no kernel, and so would skip the tail.
    if role_taken || tail.output != DType::Int32 || producer.placement.is_partial() {
        return None;
    }
    let before = std::mem::replace(tail, added);
    tail.bias |= before.bias;
    tail.residual_shift = tail.residual_shift.or(before.residual_shift);
    Some((operator, operands.into_iter().map(|(_, &id)| id).collect()))
}
