//! An operator that is planned for its shapes and a target, and running it.

use std::sync::Arc;
use std::time::Duration;

use vta_device_api::backend::PAGE_BYTES;
use vta_device_api::{Buffer, Device, Launch};
use vta_hw_config::{Config, Core, Encoding, Scratchpad, Target};
use vta_isa::{DeviceAddress, Instruction};
use vta_job::{Job, JobBuffer};
use vta_runtime::Dram;
use vta_workspace::{Pool, Workspace};

use crate::error::require;
use crate::layout::{Layout, arrange};
use crate::problem::Part;
use crate::search::{Schedule, search};
use crate::{OpError, Operator, Role, Tensor, TensorType, Tiling};

/// What a launch may take for each predicted cycle, beyond the usual timeout. It allows for a slow
/// simulator.
const PATIENCE_PER_CYCLE: Duration = Duration::from_micros(1);

#[derive(Debug)]
struct Plan {
    operator: Operator,
    operands: Vec<(Role, TensorType)>,
    output: TensorType,
    config: Config,
    layout: Layout,
    schedule: Schedule,
}

/// An operator with a tiling for its operands' types, a geometry and a target. Clones are cheap.
///
/// It runs as one launch, on any device of that geometry and encoding.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Plan>);

/// A kernel on a device that holds some of its operands.
///
/// ```
/// use vta_ops::{Operator, Planner, Role, Slide, Tail, Tensor};
///
/// let device = vta_sim::open(Default::default(), Default::default(), Default::default())?;
/// let image = Tensor::new([1, 3, 8, 8], vec![1i8; 192])?;
/// let weights = Tensor::new([16, 3, 3, 3], vec![2i8; 432])?;
/// let tail = Tail::requantize(1).with_relu();
/// let conv = Operator::Conv2d { slide: Slide::uniform(1, 1), groups: 1, tail };
///
/// // Once.
/// let planner = Planner::new();
/// let output = planner.run(&device, &conv, &[&image, &weights])?;
///
/// // Many times, with the weights packed and uploaded once.
/// let types = [&image, &weights].map(|tensor| tensor.tensor_type().clone());
/// let attributes = device.attributes();
/// let kernel = planner.plan(&conv, &types, &attributes.config, &attributes.target)?;
/// let layer = kernel.load(&device, &[(Role::Weights, &weights)])?;
/// assert_eq!(layer.run(&[&image])?.tensor, output.tensor);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct LoadedKernel {
    kernel: Kernel,
    device: Arc<dyn Device>,
    held: Vec<(Part, Buffer)>,
}

/// What an operator gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The result.
    pub tensor: Tensor,
    /// The device's cycles, if it counts them.
    pub cycles: Option<u64>,
}

impl Role {
    fn part(self) -> Part {
        match self {
            Role::Input => Part::Input,
            Role::Weights => Part::Weights,
            Role::Bias => Part::Bias,
            Role::Residual => Part::Residual,
        }
    }
}

fn check_machine(config: &Config, core: Core) -> Result<(), OpError> {
    let widths = [Scratchpad::Inp, Scratchpad::Wgt, Scratchpad::Acc, Scratchpad::Out];
    if widths.map(|scratchpad| config.value_bits(scratchpad)) != [8, 8, 32, 8] {
        return Err(OpError::Unsupported(format!(
            "operators need 8-bit inputs, weights and outputs and 32-bit accumulators, not {config}"
        )));
    }
    let [inputs, accumulators] = [Scratchpad::Inp, Scratchpad::Acc].map(|each| config.depth(each));
    if core == Core::Hls && config.encoding() != Encoding::V1 && accumulators > inputs {
        return Err(OpError::Unsupported(format!(
            "the hls core misreads micro-ops when ACC has more entries ({accumulators}) than INP \
             ({inputs}); raise LOG_INP_BUFF_SIZE or lower LOG_ACC_BUFF_SIZE"
        )));
    }
    Ok(())
}

impl Kernel {
    pub(crate) fn plan(
        operator: &Operator,
        operands: &[TensorType],
        config: &Config,
        target: &Target,
    ) -> Result<Kernel, OpError> {
        let output = operator.output_type(operands)?;
        check_machine(config, target.core)?;
        let named = |cause| OpError::Unsupported(format!("{}: {cause}", operator.name()));
        let (layout, problem) = arrange(operator, operands, &output, config).map_err(named)?;
        let schedule = search(&problem, &layout, config, target).map_err(named)?;
        let operands = operator.roles().into_iter().zip(operands.iter().cloned()).collect();
        let (operator, config) = (*operator, *config);
        Ok(Kernel(Arc::new(Plan { operator, operands, output, config, layout, schedule })))
    }

    /// The type of its result.
    pub fn output_type(&self) -> &TensorType {
        &self.0.output
    }

    /// The tiling that the search chose.
    pub fn tiling(&self) -> Tiling {
        self.0.schedule.tiling
    }

    /// The cycles that the timing model predicts on the target that it was planned for.
    pub fn cycles(&self) -> u64 {
        self.0.schedule.cycles
    }

    /// Its instructions, with the addresses of its [`job`](Self::job).
    pub fn instructions(&self) -> &[Instruction] {
        self.0.schedule.stream.instructions()
    }

    /// A job that runs it, with zeros for the operands that are not given.
    ///
    /// [`unpack`](Self::unpack) reads the result from the buffer named `out`.
    pub fn job(&self, operands: &[(Role, &Tensor)]) -> Result<Job, OpError> {
        let Plan { layout, config, schedule: Schedule { addresses, stream, .. }, .. } = &*self.0;
        let mut buffers = Part::ALL.map(|part| {
            JobBuffer::zeroed(part.name(), addresses.parts[part as usize], layout.size(part))
        });
        for (part, bytes) in self.packed(operands)? {
            buffers[part as usize].contents = bytes;
        }
        let code = |name, address: DeviceAddress, bytes| JobBuffer::new(name, address, bytes);
        let buffers = buffers.into_iter().filter(|buffer| buffer.size != 0).chain([
            code("uop", stream.micro_op_address(), stream.micro_op_bytes()?),
            code("insn", addresses.of_instructions(stream), stream.instruction_bytes()?),
        ]);
        Job::new(*config, buffers.collect(), &["insn"])
            .map_err(|error| OpError::Unsupported(error.to_string()))
    }

    /// The result in the bytes that its [`job`](Self::job) leaves in the buffer named `out`.
    pub fn unpack(&self, bytes: &[u8]) -> Result<Tensor, OpError> {
        let size = self.0.layout.size(Part::Output);
        require!(bytes.len() == size, "the output buffer has {size} bytes, not {}", bytes.len());
        self.0.layout.unpack(bytes, &self.0.output)
    }

    /// Packs and uploads the operands that stay the same from run to run, such as weights and bias.
    pub fn load(
        &self,
        device: &Arc<dyn Device>,
        constants: &[(Role, &Tensor)],
    ) -> Result<LoadedKernel, OpError> {
        self.check_device(&**device)?;
        let upload = |(part, bytes): (Part, Vec<u8>)| {
            let buffer = device.allocate_aligned(bytes.len(), PAGE_BYTES)?;
            buffer.write(0, &bytes)?;
            Ok((part, buffer))
        };
        let held = self.packed(constants)?.map(upload).collect::<Result<_, OpError>>()?;
        Ok(LoadedKernel { kernel: self.clone(), device: Arc::clone(device), held })
    }

    /// Runs it once, with all of its operands in the order of their roles.
    pub fn run(&self, device: &Arc<dyn Device>, operands: &[&Tensor]) -> Result<Output, OpError> {
        self.check_device(&**device)?;
        self.launch(device, &[], operands)
    }

    fn check_device(&self, device: &dyn Device) -> Result<(), OpError> {
        let (attributes, config) = (device.attributes(), self.0.config);
        require!(
            attributes.config == config,
            "the kernel is for {config}, but {} is {}",
            attributes.name,
            attributes.config
        );
        check_machine(&config, attributes.target.core)
    }

    /// The buffers of these operands, and the identity if there is one, each packed when it is asked for.
    fn packed(
        &self,
        operands: &[(Role, &Tensor)],
    ) -> Result<impl Iterator<Item = (Part, Vec<u8>)>, OpError> {
        let Plan { operator, layout, config, .. } = &*self.0;
        let name = operator.name();
        for (nth, (role, tensor)) in operands.iter().enumerate() {
            let Some((_, planned)) = self.0.operands.iter().find(|(taken, _)| taken == role) else {
                return Err(OpError::Invalid(format!("{name}: it takes no {role}")));
            };
            let given = tensor.tensor_type();
            require!(given == planned, "{name}: planned for {role} {planned}, but given {given}");
            let is_new = operands[..nth].iter().all(|(earlier, _)| earlier != role);
            require!(is_new, "{name}: {role} given twice");
        }
        let identity = Some((Part::Identity, layout.identity(config)));
        let pack =
            |(role, tensor): &(Role, &Tensor)| (role.part(), layout.pack(role.part(), tensor));
        Ok(operands.iter().map(pack).chain(identity.filter(|(_, bytes)| !bytes.is_empty())))
    }

    fn launch(
        &self,
        device: &Arc<dyn Device>,
        held: &[(Part, Buffer)],
        tensors: &[&Tensor],
    ) -> Result<Output, OpError> {
        let Plan { operator, layout, config, schedule, .. } = &*self.0;
        let is_missing = |part: Part| held.iter().all(|(held, _)| *held != part);
        let mut roles = operator.roles();
        roles.retain(|role| is_missing(role.part()));
        Role::check_count(&roles, tensors.len())
            .map_err(|cause| OpError::Invalid(format!("{}: {cause}", operator.name())))?;
        let operands: Vec<_> = roles.into_iter().zip(tensors.iter().copied()).collect();

        let pool = Pool::for_thread(device);
        let temporary = |bytes: &[u8]| -> Result<Workspace, OpError> {
            let workspace = pool.acquire(bytes.len())?;
            workspace.write(0, bytes)?;
            Ok(workspace)
        };
        let mut temporaries = Vec::new();
        for (part, bytes) in self.packed(&operands)?.filter(|(part, _)| is_missing(*part)) {
            temporaries.push((part, temporary(&bytes)?));
        }
        let output = pool.acquire(layout.size(Part::Output))?;
        let mut buffers = [output.buffer(); Part::ALL.len()];
        held.iter().for_each(|(part, buffer)| buffers[*part as usize] = buffer);
        temporaries.iter().for_each(|(part, workspace)| buffers[*part as usize] = workspace);

        let mut stream =
            schedule.program.stream(config, |part| Dram::Buffer(buffers[part as usize]))?;
        let micro_ops = temporary(&stream.micro_op_bytes()?)?;
        stream.place_micro_ops(micro_ops.address())?;
        let instructions = temporary(&stream.instruction_bytes()?)?;
        let patience = PATIENCE_PER_CYCLE * u32::try_from(schedule.cycles).unwrap_or(u32::MAX);
        let launch = Launch::new(&instructions, 0, stream.instructions().len())
            .reading(stream.reads().iter().chain([micro_ops.buffer()]))
            .writing(stream.writes())
            .with_timeout(Launch::DEFAULT_TIMEOUT + patience);
        let cycles = device.run(launch)?.cycles;

        let mut bytes = vec![0; output.size()];
        output.read(0, &mut bytes)?;
        Ok(Output { tensor: self.unpack(&bytes)?, cycles })
    }
}

impl LoadedKernel {
    /// The kernel that was loaded.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Runs it with the operands that were not loaded, in the order of their roles.
    pub fn run(&self, operands: &[&Tensor]) -> Result<Output, OpError> {
        self.kernel.launch(&self.device, &self.held, operands)
    }
}
