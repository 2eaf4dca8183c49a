//! Checks commands and makes a stream of them.

use std::collections::BTreeMap;

use vta_device_api::{Buffer, DeviceId};
use vta_hw_config::{Config, Core, Scratchpad};
use vta_isa::cores::Limits;
use vta_isa::{
    Codec, DeviceAddress, ElementIndex, Instruction, MemoryType, MicroOp, Operation, TokenQueue,
    Transfer, Unit,
};

use crate::micro_op_cache::MicroOpCache;
use crate::sequence::Sequence;
use crate::{Commands, Dram, Kernel, Loop, RuntimeError, Step, Stream};

/// Builds the stream of one launch, with no device.
#[derive(Clone, Debug)]
pub struct StreamBuilder {
    codec: Codec,
    sequence: Sequence,
    cache: MicroOpCache,
    /// The positions of the instructions that load kernels.
    kernel_loads: Vec<usize>,
    /// Each buffer, and whether it is stored to.
    buffers: BTreeMap<(DeviceAddress, DeviceId), (Buffer, bool)>,
}

impl StreamBuilder {
    /// The most instructions, and the most micro-ops, that commands may add to one stream.
    pub const MAX_LEN: usize = 1 << 22;

    /// A builder for one geometry and encoding. Kernels are placed where `core` can reach them, and
    /// a placement for [`Core::Chisel`] suits every core.
    pub fn new(config: &Config, core: Core) -> StreamBuilder {
        let reach = Limits::of(core).micro_op_wrap.unwrap_or(u32::MAX);
        StreamBuilder {
            codec: Codec::new(config),
            sequence: Sequence::default(),
            cache: MicroOpCache::new(config.depth(Scratchpad::Uop).min(reach)),
            kernel_loads: Vec::new(),
            buffers: BTreeMap::new(),
        }
    }

    /// The number of instructions so far.
    pub fn len(&self) -> usize {
        self.sequence.instructions.len()
    }

    /// Whether there is no instruction yet.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Pops the tokens that are left over and appends a FINISH that waits for all work. The builder
    /// is empty afterwards, also after an error.
    pub fn finish(&mut self) -> Result<Stream, RuntimeError> {
        let sequence = std::mem::take(&mut self.sequence);
        let micro_ops = self.cache.take_micro_ops();
        let kernel_loads = std::mem::take(&mut self.kernel_loads);
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for (buffer, written) in std::mem::take(&mut self.buffers).into_values() {
            if written { &mut writes } else { &mut reads }.push(buffer);
        }
        Ok(Stream {
            config: *self.config(),
            instructions: sequence.finish()?,
            micro_ops,
            micro_op_base: ElementIndex(0),
            kernel_loads,
            reads,
            writes,
        })
    }

    /// The longer of the instructions and the micro-ops.
    pub(crate) fn fill(&self) -> usize {
        self.len().max(self.cache.micro_ops.len())
    }

    pub(crate) fn sequence(&mut self) -> &mut Sequence {
        &mut self.sequence
    }

    /// Replaces the tokens with ones that keep program order.
    pub(crate) fn serialize(&mut self) {
        let mut loads = self.kernel_loads.iter_mut().peekable();
        self.sequence = self.sequence.serialized(|old, new| {
            if let Some(load) = loads.next_if(|load| **load == old) {
                *load = new;
            }
        });
    }

    fn check_room(&self) -> Result<(), RuntimeError> {
        if self.fill() >= StreamBuilder::MAX_LEN {
            return Err(RuntimeError::StreamTooLong(StreamBuilder::MAX_LEN));
        }
        Ok(())
    }

    fn check(&self, operation: Operation, micro_ops: &[MicroOp]) -> Result<(), RuntimeError> {
        self.check_room()?;
        let instruction = Instruction::from(operation);
        if let Some(defect) = instruction.defect() {
            return Err(RuntimeError::InvalidCommand(defect.into()));
        }
        self.codec.encode(&instruction)?;
        let overrun = instruction.sram_overrun(self.config(), micro_ops);
        overrun.map_or(Ok(()), |cause| Err(RuntimeError::InvalidCommand(cause)))
    }

    fn transfer(
        &mut self,
        dram: Dram<'_>,
        transfer: Transfer,
        stores: bool,
    ) -> Result<(), RuntimeError> {
        let base = match dram {
            Dram::Buffer(buffer) => buffer.address(),
            Dram::Address(address) => address,
        };
        let element_bytes = transfer.memory.dram_element_bytes(self.config());
        let offset = transfer.dram_base.0;
        let first = base.element(element_bytes).and_then(|base| base.0.checked_add(offset));
        let first = first.ok_or_else(|| {
            RuntimeError::InvalidCommand(format!(
                "element {offset} from {base} is no {element_bytes}-byte element with a 32-bit index"
            ))
        })?;
        let placed = Transfer { dram_base: ElementIndex(first), ..transfer };
        let operation = if stores { Operation::Store(placed) } else { Operation::Load(placed) };
        self.check(operation, &[])?;
        if let (Dram::Buffer(buffer), Some(rows)) = (dram, transfer.dram_rows(self.config())) {
            let end = rows.start.0.saturating_add(rows.span());
            if end > buffer.len() as u64 {
                return Err(RuntimeError::InvalidCommand(format!(
                    "the transfer covers bytes {} to {end} of a buffer of {} bytes",
                    rows.start.0,
                    buffer.len()
                )));
            }
            let entry = self.buffers.entry((base, buffer.device()));
            entry.or_insert_with(|| (buffer.clone(), false)).1 |= stores;
        }
        if transfer.memory == MemoryType::Uop && transfer.x_size != 0 {
            self.cache.evict_all();
        }
        self.sequence.append(operation);
        Ok(())
    }

    fn token_queue(&self, from: Unit, to: Unit) -> Result<TokenQueue, RuntimeError> {
        self.check_room()?;
        TokenQueue::between(from, to).ok_or(RuntimeError::NotNeighbours(from, to))
    }
}

impl Commands for StreamBuilder {
    fn config(&self) -> &Config {
        self.codec.config()
    }

    fn load<'a>(
        &mut self,
        source: impl Into<Dram<'a>>,
        transfer: Transfer,
    ) -> Result<(), RuntimeError> {
        self.transfer(source.into(), transfer, false)
    }

    fn store<'a>(
        &mut self,
        target: impl Into<Dram<'a>>,
        transfer: Transfer,
    ) -> Result<(), RuntimeError> {
        self.transfer(target.into(), transfer, true)
    }

    fn compute(
        &mut self,
        kernel: &Kernel,
        loops: [Loop; 2],
        step: Step,
    ) -> Result<(), RuntimeError> {
        // The Chisel core runs away on an instruction with no steps.
        if kernel.micro_ops().is_empty() || loops.iter().any(|each| each.extent == 0) {
            return Ok(());
        }
        let (entries, resident) = self.cache.locate(kernel)?;
        let operation = step.operation(entries.clone(), loops);
        self.check(operation, &[kernel.highest()])?;
        if !resident {
            self.codec.encode_micro_op(&kernel.highest())?;
            self.kernel_loads.push(self.len());
            self.sequence.append(Operation::Load(self.cache.admit(kernel, entries)));
        }
        self.sequence.append(operation);
        Ok(())
    }

    fn push(&mut self, from: Unit, to: Unit) -> Result<(), RuntimeError> {
        self.token_queue(from, to).map(|queue| self.sequence.push(queue))
    }

    fn pop(&mut self, from: Unit, to: Unit) -> Result<(), RuntimeError> {
        self.token_queue(from, to).map(|queue| self.sequence.pop(queue))
    }

    fn barrier(&mut self) -> Result<(), RuntimeError> {
        self.check_room()?;
        self.sequence.barrier()
    }
}
