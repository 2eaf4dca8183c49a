//! A network on a device, and running a batch.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
use parking_lot::Mutex;
use vta_base::Deadline;
use vta_device_api::{Buffer, Completion, Device, DeviceError, Launch};
use vta_hw_config::Scratchpad;
use vta_isa::{Codec, Counters, DeviceAddress, Instruction, MemoryMap, Operation};
use vta_job::Job;
use vta_tensor::Tensor;
use vta_workspace::{Pool, Workspace};

use crate::error::intact;
use crate::layout::{width, zeros};
use crate::program::{Action, BufferId, BufferKind, BufferPlan, Program, Step, ValueId};
use crate::{Engine, Executable, ExecutableError, PreparedSubgraph};

/// What a launch may take for each predicted cycle, beyond the usual timeout. It allows for a slow
/// simulator.
const PATIENCE_PER_CYCLE: Duration = Duration::from_micros(1);

/// The tensors that the host has at some point of a run.
type Values = SecondaryMap<ValueId, Option<Tensor>>;

/// A network whose streams and weights are on a device.
///
/// Threads may share it, and their batches then take turns. To run batches side by side, load
/// the executable on a device for each thread.
pub struct Loaded {
    executable: Executable,
    device: Arc<dyn Device>,
    buffers: PrimaryMap<BufferId, Buffer>,
    /// Keeps the scratch buffers out of the pool.
    _workspaces: Vec<Workspace>,
    /// What each step needs to run.
    prepared: Vec<Prepared>,
    /// The weights that the host's own steps take.
    weights: Values,
    /// For each step, the host's copy of the bytes that it moves. A run holds the lock.
    staging: Mutex<Vec<Vec<u8>>>,
}

enum Prepared {
    Nothing,
    Launch(Launch),
    Subgraph(Arc<dyn PreparedSubgraph>),
}

/// What one batch gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inference {
    /// The results, in the order of [`Executable::outputs`].
    pub outputs: Vec<Tensor>,
    /// The sum of its launches.
    pub completion: Completion,
}

impl Executable {
    /// Puts it on a device of its geometry. Only host subgraphs need an engine.
    /// One that [lacks its weights](Self::has_weights) is refused.
    pub fn load(
        &self,
        device: &Arc<dyn Device>,
        engine: Option<&dyn Engine>,
    ) -> Result<Loaded, ExecutableError> {
        self.load_beside(device, engine, None)
    }

    /// Shares the weights, the micro-ops and the engine's models with the `first` copy, if there is one.
    fn load_beside(
        &self,
        device: &Arc<dyn Device>,
        engine: Option<&dyn Engine>,
        first: Option<&Loaded>,
    ) -> Result<Loaded, ExecutableError> {
        if !self.has_weights() {
            return Err(ExecutableError::NoWeights);
        }
        let (attributes, program) = (device.attributes(), &*self.program);
        if !attributes.config.same_geometry(&self.config) {
            let (device, found) = (attributes.name.clone(), attributes.config);
            return Err(ExecutableError::OtherGeometry { compiled: self.config, device, found });
        }
        Executable::check_core(&attributes.config, &attributes.target)?;
        let (mut workspaces, pool) = (Vec::new(), Pool::for_thread(device));
        let mut allocate = |id: BufferId, plan: &BufferPlan| match (plan.kind, first) {
            (BufferKind::Constants | BufferKind::MicroOps, Some(first)) => {
                Ok(first.buffers[id].clone())
            }
            (BufferKind::HostVisible | BufferKind::Activations, _) => {
                pool.acquire(plan.len()).map(|workspace| {
                    let buffer = workspace.buffer().clone();
                    workspaces.push(workspace);
                    buffer
                })
            }
            _ => device.allocate_aligned(plan.len(), Executable::alignment(&self.config)),
        };
        let buffers = program.buffers.iter().map(|(id, plan)| match allocate(id, plan) {
            Err(DeviceError::OutOfMemory { .. }) => Err(ExecutableError::DeviceMemory {
                device: attributes.name.clone(),
                needed: self.device_bytes(),
                buffer: plan.name.clone(),
            }),
            outcome => Ok(outcome?),
        });
        let buffers = buffers.collect::<Result<PrimaryMap<_, _>, _>>()?;

        let codec = Codec::new(&attributes.config);
        for (plan, buffer) in
            program.buffers.values().zip(buffers.values()).filter(|_| first.is_none())
        {
            match plan.kind {
                BufferKind::Constants => buffer.write(0, self.contents(plan))?,
                BufferKind::MicroOps => buffer.write(0, &self.micro_ops(plan, &codec)?)?,
                _ => {}
            }
        }
        let weights =
            first.map_or_else(|| self.host_weights(), |first| Ok(first.weights.clone()))?;
        let (map, mut streams) = (self.memory_map()?, self.streams());
        let prepare = |(position, step): (usize, &Step)| match &step.action {
            Action::Launch { stream } => {
                let (_, instructions) = streams.next().expect("each launch has a stream")?;
                self.launch(instructions, &buffers[*stream], &buffers, &map, &codec)
                    .map(Prepared::Launch)
            }
            Action::Subgraph { name, .. } => {
                if let Some(Prepared::Subgraph(shared)) =
                    first.map(|first| &first.prepared[position])
                {
                    return Ok(Prepared::Subgraph(Arc::clone(shared)));
                }
                let engine = engine.ok_or_else(|| ExecutableError::NoEngine(name.clone()))?;
                let model = program.weights.iter().find(|port| port.value == step.operands[0]);
                let model = self.stored_weight(model.expect("a model is a weight"));
                let inputs = step.operands[1..].iter().map(|&value| program.values[value].clone());
                let subgraph =
                    engine.prepare(model.cloned().unwrap_or_default(), &Vec::from_iter(inputs));
                let failed = |cause| ExecutableError::Engine { name: name.clone(), cause };
                subgraph.map(|prepared| Prepared::Subgraph(prepared.into())).map_err(failed)
            }
            _ => Ok(Prepared::Nothing),
        };
        let prepared = program.steps.iter().enumerate().map(prepare).collect::<Result<_, _>>()?;
        Ok(Loaded {
            executable: self.clone(),
            device: Arc::clone(device),
            buffers,
            _workspaces: workspaces,
            prepared,
            weights,
            staging: Mutex::new(vec![Vec::new(); program.steps.len()]),
        })
    }

    /// The weights that the host needs in each batch. Most lie packed on the device instead.
    fn host_weights(&self) -> Result<Values, ExecutableError> {
        let program = &*self.program;
        let operands = program.steps.iter().flat_map(|step| taken(step).iter().copied());
        let outputs = program.outputs.iter().map(|port| port.value);
        let mut needed = EntitySet::new();
        needed.extend(operands.chain(outputs));
        let mut values = Values::new();
        for port in program.weights.iter().filter(|port| needed.contains(port.value)) {
            values[port.value] = Some(self.weight(port)?);
        }
        Ok(values)
    }

    fn micro_ops(&self, buffer: &BufferPlan, codec: &Codec) -> Result<Vec<u8>, ExecutableError> {
        let stored = Codec::new(&self.config);
        let encode = |bytes| codec.encode_micro_op(&stored.decode_micro_op(bytes));
        let encoded: Result<Vec<_>, _> =
            self.contents(buffer).as_chunks().0.iter().map(encode).collect();
        encoded
            .map(Vec::into_flattened)
            .map_err(|error| ExecutableError::Damaged(error.to_string()))
    }

    /// Points a stream's transfers at the device's buffers, and writes it into `stream`.
    fn launch(
        &self,
        mut instructions: Vec<Instruction>,
        stream: &Buffer,
        buffers: &PrimaryMap<BufferId, Buffer>,
        map: &MemoryMap,
        codec: &Codec,
    ) -> Result<Launch, ExecutableError> {
        // For each buffer, whether the stream uses it, and whether it stores there.
        let mut uses = vec![None; buffers.len()];
        for instruction in &mut instructions {
            let stores = matches!(instruction.operation, Operation::Store(_));
            let Some(transfer) = instruction.transfer_mut() else { continue };
            let Some(rows) = transfer.dram_rows(&self.config) else { continue };
            let (position, offset) = map.locate(&rows).map_err(ExecutableError::Damaged)?;
            let address = DeviceAddress(buffers[BufferId::new(position)].address().0 + offset);
            let element = address.element(transfer.memory.dram_element_bytes(&self.config));
            transfer.dram_base = element.ok_or_else(|| {
                DeviceError::InvalidArgument(format!("no instruction can reach address {address}"))
            })?;
            *uses[position].get_or_insert(false) |= stores;
        }
        let encoded = codec.encode_stream(&instructions).map_err(|(position, cause)| {
            ExecutableError::Damaged(format!("instruction {position}: {cause}"))
        })?;
        stream.write(0, &encoded)?;
        let used = |stores: bool| {
            let all = buffers.values().zip(&uses);
            all.filter(move |(_, usage)| **usage == Some(stores)).map(|(buffer, _)| buffer)
        };
        let patience = PATIENCE_PER_CYCLE * u32::try_from(self.cycles()).unwrap_or(u32::MAX);
        let launch = Launch::new(stream, 0, instructions.len());
        Ok(launch
            .reading(used(false))
            .writing(used(true))
            .with_timeout(Launch::DEFAULT_TIMEOUT + patience))
    }

    /// Puts a batch's inputs among the host's tensors.
    fn place_inputs(&self, inputs: &[Tensor], values: &mut Values) -> Result<(), ExecutableError> {
        let (expected, given) = (self.inputs().len(), inputs.len());
        if expected != given {
            return Err(ExecutableError::InputCount { expected, given });
        }
        for (port, tensor) in self.inputs().iter().zip(inputs) {
            if *tensor.tensor_type() != port.ty {
                return Err(ExecutableError::WrongInput {
                    name: port.name.clone(),
                    expected: port.ty.clone(),
                    given: tensor.tensor_type().clone(),
                });
            }
            values[port.value] = Some(tensor.clone());
        }
        Ok(())
    }
}

/// The tensors that a step takes in each batch. An engine has read its model beforehand.
fn taken(step: &Step) -> &[ValueId] {
    &step.operands[usize::from(matches!(step.action, Action::Subgraph { .. }))..]
}

/// A step's tensors, if earlier steps have made them all.
fn operands(step: &Step, values: &Values) -> Option<Vec<Tensor>> {
    taken(step).iter().map(|&value| values[value].clone()).collect()
}

impl Program {
    /// Keeps a step's results, which must have the types that later steps were planned for.
    fn keep(
        &self,
        step: &Step,
        results: Vec<Tensor>,
        values: &mut Values,
    ) -> Result<(), ExecutableError> {
        let planned = step.results.iter().map(|&value| &self.values[value]);
        intact!(
            results.iter().map(Tensor::tensor_type).eq(planned),
            "a step gives {:?}, which is not what it declares",
            Vec::from_iter(results.iter().map(|result| result.tensor_type().to_string()))
        );
        step.results.iter().zip(results).for_each(|(&value, result)| values[value] = Some(result));
        Ok(())
    }
}

impl Loaded {
    /// What was loaded.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// Another copy on the same device, which shares the weights but has its own inputs, results and
    /// activations. While the device runs a batch on one, the host can work on the other. Their
    /// launches may alternate, since none relies on what another has left in the scratchpads.
    pub fn second_slot(&self) -> Result<Loaded, ExecutableError> {
        self.executable.load_beside(&self.device, None, Some(self))
    }

    /// Sets how long each launch may run before it is given up.
    pub fn set_timeout(&mut self, timeout: Duration) {
        for prepared in &mut self.prepared {
            if let Prepared::Launch(launch) = prepared {
                *launch = launch.clone().with_timeout(timeout);
            }
        }
    }

    /// Runs one batch. The inputs are in the order of [`Executable::inputs`].
    pub fn run(&self, inputs: &[Tensor]) -> Result<Inference, ExecutableError> {
        self.run_within(inputs, &Deadline::default())
    }

    /// As [`run`](Self::run), but gives up at a deadline.
    pub fn run_within(
        &self,
        inputs: &[Tensor],
        deadline: &Deadline,
    ) -> Result<Inference, ExecutableError> {
        self.run_steps(inputs, deadline, &mut self.staging.lock())
    }

    /// Runs one batch, and also gives it as a job that expects the same results. What host
    /// subgraphs computed is in the job's buffers from the start.
    pub fn run_as_job(&self, inputs: &[Tensor]) -> Result<(Inference, Job), ExecutableError> {
        let mut staging = self.staging.lock();
        let inference = self.run_steps(inputs, &Deadline::default(), &mut staging)?;
        let job = self.executable.job_with(true, |id, plan| {
            let mut bytes = zeros(plan.size)?;
            self.buffers[id].read(0, &mut bytes)?;
            Ok(Some(bytes))
        })?;
        Ok((inference, job))
    }

    fn run_steps(
        &self,
        inputs: &[Tensor],
        deadline: &Deadline,
        staging: &mut [Vec<u8>],
    ) -> Result<Inference, ExecutableError> {
        let (program, mut values) = (&*self.executable.program, self.weights.clone());
        self.executable.place_inputs(inputs, &mut values)?;
        let config = self.executable.config();
        let mut completion = Completion::default();
        completion.cycles = Some(0);
        completion.counters = Some(Counters::default());
        for ((step, prepared), staged) in program.steps.iter().zip(&self.prepared).zip(staging) {
            let operands =
                operands(step, &values).expect("validation has found each made before its use");
            let mut stage = |bytes: u64| -> Result<(), ExecutableError> {
                if staged.is_empty() {
                    *staged = zeros(bytes)?;
                }
                Ok(())
            };
            let ty = || &program.values[step.results[0]];
            let results = match (&step.action, prepared) {
                (Action::Convert(conversion), _) => vec![conversion.apply(&operands, ty())?],
                (Action::Subgraph { name, .. }, Prepared::Subgraph(subgraph)) => subgraph
                    .run(&operands)
                    .map_err(|cause| ExecutableError::Engine { name: name.clone(), cause })?,
                (Action::Write { buffer, layout }, _) => {
                    stage(layout.bytes(operands[0].tensor_type()).unwrap_or(0))?;
                    layout.pack(&operands[0], staged)?;
                    self.buffers[*buffer]
                        .write(0, &width::from_int8(staged, layout.device_bits(config)))?;
                    Vec::new()
                }
                (_, Prepared::Launch(launch)) => {
                    let launch = launch.clone().with_deadline(deadline);
                    completion = completion.followed_by(self.device.run(launch)?);
                    Vec::new()
                }
                (Action::Read { buffer, offset, layout }, _) => {
                    let bits = config.value_bits(Scratchpad::Out);
                    stage(
                        layout
                            .bytes(ty())
                            .and_then(|values| width::bytes_of(values, bits))
                            .unwrap_or(0),
                    )?;
                    self.buffers[*buffer].read(*offset, staged)?;
                    vec![layout.unpack(&width::low_bytes(staged, bits), ty())?]
                }
                _ => continue,
            };
            program.keep(step, results, &mut values)?;
        }
        let outputs = program.outputs.iter().filter_map(|port| values[port.value].clone());
        Ok(Inference { outputs: outputs.collect(), completion })
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, on {:?}", self.executable, self.device)
    }
}
