//! The one program that all workers run, and what each step means for each of them.

mod exchange;
mod kernel;

use std::fmt;
use std::ops::Range;

pub(crate) use exchange::{Exchange, Message};

use crate::passes::ir::{Action, Module, Node, NodeId, kernel_name};
use crate::region::Region;
use crate::{AxisPlacement, Error, Mesh};

/// When a step is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Once, since it depends on weights alone.
    Setup,
    /// For each request.
    Request,
    /// For each request, but apart from the rest: worker 0 feeds a pipeline before it waits for it.
    Collect,
}

/// What the four passes make of a graph: steps that every worker goes through in the same order,
/// each on its own parts. Stage `s` has the `s`th run of as many workers as the mesh has devices.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) module: Module,
    pub(crate) phases: Vec<Phase>,
}

impl Program {
    /// The mesh of each stage.
    pub fn mesh(&self) -> &Mesh {
        &self.module.mesh
    }

    /// The number of pipeline stages.
    pub fn stages(&self) -> usize {
        self.module.stages
    }

    /// The number of workers, and so of devices, that it needs.
    pub fn workers(&self) -> usize {
        self.mesh().devices() * self.stages()
    }

    pub(crate) fn steps(&self, phase: Phase) -> impl Iterator<Item = (NodeId, &Node)> {
        self.module.nodes.iter().enumerate().filter(move |&(id, _)| self.phases[id] == phase)
    }

    /// The node whose value a step moves or reshapes.
    pub(crate) fn operand(&self, node: &Node) -> &Node {
        &self.module.nodes[node.operands[0]]
    }

    /// The workers of a node's stage.
    pub(crate) fn workers_of(&self, node: &Node) -> Range<usize> {
        let devices = self.mesh().devices();
        node.stage * devices..(node.stage + 1) * devices
    }

    /// The part of a node's value that a worker of its stage holds.
    pub(crate) fn held(&self, node: &Node, worker: usize) -> Region {
        node.region(self.mesh(), worker % self.mesh().devices())
    }

    /// The workers of the same stage that differ from `worker` only along these mesh axes.
    pub(crate) fn group(&self, worker: usize, mesh_axes: &[usize]) -> Vec<usize> {
        let device = worker % self.mesh().devices();
        let group = self.mesh().group(device, mesh_axes).into_iter();
        group.map(|member| worker - device + member).collect()
    }

    /// The first worker to hold each distinct part of a node's value.
    pub(crate) fn owners(&self, node: &Node) -> Vec<usize> {
        let entries = node.placement.axes().iter().enumerate();
        let cutting = entries.filter(|(_, entry)| **entry != AxisPlacement::Replicated);
        self.group(self.workers_of(node).start, &cutting.map(|(axis, _)| axis).collect::<Vec<_>>())
    }

    pub(crate) fn error(&self, node: &Node, cause: impl fmt::Display) -> Error {
        let line = self.module.graph.find(&node.origin).and_then(|node| node.line);
        Error::node(&node.origin, line, cause)
    }

    /// What reports call a step.
    pub(crate) fn operation(&self, node: &Node) -> String {
        match &node.action {
            Action::Op(op) => op.name().into(),
            Action::Output => "output".into(),
            Action::Redistribute => "redistribute".into(),
            Action::Move(movement, _) => movement.name().into(),
            Action::Send => "send".into(),
            Action::Kernel(operator) => kernel_name(operator),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "mesh {}", self.mesh())?;
        let phases = [
            (Phase::Setup, "once"),
            (Phase::Request, "for each request"),
            (Phase::Collect, "to worker 0"),
        ];
        for (phase, title) in phases {
            writeln!(f, "{title}:")?;
            for (_, node) in self.steps(phase) {
                f.write_str("  ")?;
                self.module.write_node(f, node, true)?;
            }
        }
        Ok(())
    }
}
