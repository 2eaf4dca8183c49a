//! One worker going through a program.

use std::sync::Arc;

use vta_ops::{LoadedKernel, Planner, Role, Tensor};
use vta_workers::{BoxError, Worker};

use super::communicate::communicate;
use super::part::Part;
use crate::AxisPlacement::Replicated;
use crate::passes::ir::{Action, Movement, Node, NodeId};
use crate::program::Phase;
use crate::region::Region;
use crate::{Error, Op, Program, TensorType};

/// A kernel on the device, with the operands that each run must still bring.
struct Layer {
    kernel: LoadedKernel,
    varying: Vec<NodeId>,
}

/// What a worker has for a program.
pub(super) struct Interpreter {
    program: Arc<Program>,
    worker: usize,
    /// The worker's part of each node's value, while it is needed.
    parts: Vec<Option<Part>>,
    layers: Vec<Option<Layer>>,
    /// The last step of a request that needs each node's part.
    last_use: Vec<Option<NodeId>>,
    /// What the device has counted for each node, over all requests.
    pub(super) cycles: Vec<u64>,
}

impl Interpreter {
    /// Takes its share of the weights and puts its kernels on the device. Only worker 0 has
    /// `weights`: the bytes of each, in the program's order.
    pub(super) fn set_up(
        program: Program,
        worker: &Worker,
        planner: &Planner,
        mut weights: &[u8],
    ) -> Result<Interpreter, BoxError> {
        let (count, program) = (program.module.nodes.len(), Arc::new(program));
        let mut this = Interpreter {
            program: Arc::clone(&program),
            worker: worker.id(),
            parts: vec![None; count],
            layers: (0..count).map(|_| None).collect(),
            last_use: vec![None; count],
            cycles: vec![0; count],
        };
        for (id, node) in program.steps(Phase::Setup) {
            this.layers[id] = this.load(node, worker, planner)?;
            this.step(id, worker, &mut weights)?;
            this.layers[id] = None;
        }
        for (id, node) in program.steps(Phase::Request).chain(program.steps(Phase::Collect)) {
            this.layers[id] = this.load(node, worker, planner)?;
            let needed = match &this.layers[id] {
                Some(layer) => &layer.varying,
                None => &node.operands,
            };
            needed.iter().for_each(|&operand| this.last_use[operand] = Some(id));
        }
        // Most weights now lie packed on the device, and a board has little memory to spare.
        for (part, last_use) in this.parts.iter_mut().zip(&this.last_use) {
            part.take_if(|_| last_use.is_none());
        }
        Ok(this)
    }

    /// Computes some requests. Only worker 0 has their `inputs`, and gets their outputs.
    pub(super) fn run(
        &mut self,
        worker: &Worker,
        requests: usize,
        mut inputs: &[u8],
    ) -> Result<Vec<u8>, BoxError> {
        let finished = (0..requests).map(|_| self.request(worker, &mut inputs));
        let finished: Vec<Vec<Part>> = finished.collect::<Result<_, _>>()?;
        let mut outputs = Vec::new();
        for parts in finished {
            for ((_, node), part) in self.program.steps(Phase::Collect).zip(parts) {
                let mut whole = nothing(node);
                if self.worker == 0 {
                    whole = Part::zeros(Region::whole(&node.ty.shape), node.ty.dtype);
                    whole.fill_from(&part);
                }
                communicate(worker.communicator(), &self.program, node, &part, &mut whole)?;
                outputs.append(&mut whole.bytes);
            }
        }
        Ok(outputs)
    }

    /// Gives its parts of the outputs.
    fn request(&mut self, worker: &Worker, inputs: &mut &[u8]) -> Result<Vec<Part>, BoxError> {
        let program = Arc::clone(&self.program);
        for (id, node) in program.steps(Phase::Request) {
            self.step(id, worker, inputs)?;
            for &operand in &node.operands {
                if self.last_use[operand] == Some(id) && program.phases[operand] == Phase::Request {
                    self.parts[operand] = None;
                }
            }
        }
        let outputs =
            program.steps(Phase::Collect).map(|(_, node)| match &self.parts[node.operands[0]] {
                Some(part) => part.clone(),
                None => nothing(node),
            });
        Ok(outputs.collect())
    }

    fn load(
        &self,
        node: &Node,
        worker: &Worker,
        planner: &Planner,
    ) -> Result<Option<Layer>, BoxError> {
        let Some(call) = self.program.kernel_call(node, self.worker) else { return Ok(None) };
        worker.keep_alive()?;
        let device = worker.device()?;
        let attributes = device.attributes();
        let kernel = call.plan(planner, &attributes.config, &attributes.target);
        let kernel = kernel.map_err(|cause| self.program.error(node, cause))?;
        let (mut constants, mut varying) = (Vec::new(), Vec::new());
        if let Action::Op(Op::Sum { axis }) = node.action {
            let terms = self.program.held(self.program.operand(node), self.worker).0[axis].len();
            constants.push((Role::Weights, Tensor::new([terms, 1], vec![1i8; terms])?));
            varying.push(node.operands[0]);
        }
        for (role, &operand) in node.operator().iter().flat_map(|o| o.roles()).zip(&node.operands) {
            match &self.parts[operand] {
                Some(part) => constants.push((role, part.to_tensor()?)),
                None => varying.push(operand),
            }
        }
        let constants: Vec<_> = constants.iter().map(|(role, tensor)| (*role, tensor)).collect();
        let kernel =
            kernel.load(device, &constants).map_err(|cause| self.program.error(node, cause))?;
        Ok(Some(Layer { kernel, varying }))
    }

    fn step(&mut self, id: NodeId, worker: &Worker, host: &mut &[u8]) -> Result<(), BoxError> {
        let (program, node) = (&*self.program, &self.program.module.nodes[id]);
        let in_stage = program.workers_of(node).contains(&self.worker);
        let own;
        let source = match node.operands.first().and_then(|&operand| self.parts[operand].as_ref()) {
            Some(part) => part,
            None => {
                own = if node.is_source() && self.worker == 0 {
                    take_whole(node, host)?
                } else {
                    nothing(node)
                };
                &own
            }
        };
        let mut result = nothing(node);
        if in_stage {
            result = Part::zeros(program.held(node, self.worker), node.ty.dtype);
            match &node.action {
                _ if node.is_layer() => {
                    // Without a kernel, its share of the sum or of the result is empty.
                    if let Some(layer) = &self.layers[id] {
                        let output = self
                            .compute(node, layer, source)
                            .map_err(|e| program.error(node, e))?;
                        result.bytes.copy_from_slice(output.tensor.as_bytes());
                        self.cycles[id] += output.cycles.unwrap_or(0);
                        worker.count_cycles(output.cycles.unwrap_or(0))?;
                        worker.keep_alive()?;
                    }
                }
                Action::Op(Op::Reshape(_)) => result.bytes.copy_from_slice(&source.bytes),
                Action::Op(Op::Permute(order)) => result.bytes = source.permuted(order),
                &Action::Move(Movement::ToPartial, mesh_axis) => {
                    let was_replicated = program.operand(node).placement.0[mesh_axis] == Replicated;
                    if !was_replicated || program.group(self.worker, &[mesh_axis])[0] == self.worker
                    {
                        result.fill_from(source);
                    }
                }
                _ => result.fill_from(source),
            }
        }
        communicate(worker.communicator(), program, node, source, &mut result)?;
        self.parts[id] = in_stage.then_some(result);
        Ok(())
    }

    fn compute(
        &self,
        node: &Node,
        layer: &Layer,
        first: &Part,
    ) -> Result<vta_ops::Output, BoxError> {
        let operands: Vec<Tensor> = if let Action::Op(Op::Sum { axis }) = node.action {
            let shape = first.region.shape();
            let last: Vec<usize> =
                (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
            let rows = TensorType::int8([first.region.len() / shape[axis], shape[axis]]);
            vec![Tensor::from_bytes(&rows, &first.permuted(&last))?]
        } else {
            let parts = layer.varying.iter().filter_map(|&operand| self.parts[operand].as_ref());
            parts.map(Part::to_tensor).collect::<Result<_, _>>()?
        };
        Ok(layer.kernel.run(&operands.iter().collect::<Vec<_>>())?)
    }
}

fn nothing(node: &Node) -> Part {
    Part::zeros(Region::nothing(node.ty.shape.len()), node.ty.dtype)
}

/// Takes a source's values off the front of what the controller sent.
fn take_whole(node: &Node, host: &mut &[u8]) -> Result<Part, Error> {
    let bytes = host.split_off(..node.bytes());
    let bytes =
        bytes.ok_or_else(|| Error::node(&node.name, None, "worker 0 was not given its values"))?;
    Ok(Part { region: Region::whole(&node.ty.shape), dtype: node.ty.dtype, bytes: bytes.into() })
}
