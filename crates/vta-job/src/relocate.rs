//! Which buffer each LOAD and STORE falls in, and moving it to where that buffer really lies.

use vta_hw_config::Config;
use vta_isa::{DeviceAddress, Finding, FindingKind, Instruction, MemoryMap, Operation, Unit};

/// A LOAD or STORE that moves data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// Its position in the stream.
    pub(crate) instruction: usize,
    /// The position of its buffer in the memory map.
    pub(crate) buffer: usize,
    /// Where in that buffer it starts.
    pub(crate) offset: usize,
    pub(crate) stores: bool,
}

/// The accesses of a stream, or the `dram-out-of-range` finding of the first that is in no buffer.
pub(crate) fn accesses(
    stream: &[Instruction],
    config: &Config,
    map: &MemoryMap,
) -> Result<Vec<Access>, Finding> {
    let (mut accesses, mut finished) = (Vec::new(), false);
    for (position, instruction) in stream.iter().enumerate() {
        finished |= instruction.operation == Operation::Finish;
        let runs = !finished || instruction.unit() != Unit::Compute;
        let Some(rows) =
            instruction.transfer().filter(|_| runs).and_then(|transfer| transfer.dram_rows(config))
        else {
            continue;
        };
        let fault = |cause| {
            Finding::new(FindingKind::DramOutOfRange, [position], cause).listed_from(stream)
        };
        let (buffer, offset) = map.locate(&rows).map_err(fault)?;
        let offset = usize::try_from(offset).map_err(|error| fault(error.to_string()))?;
        accesses.push(Access {
            instruction: position,
            buffer,
            offset,
            stores: instruction.unit() == Unit::Store,
        });
    }
    Ok(accesses)
}

/// Points each access at the address that `address_of` gives for its buffer's first byte.
pub(crate) fn relocate(
    stream: &mut [Instruction],
    accesses: &[Access],
    config: &Config,
    address_of: impl Fn(usize) -> DeviceAddress,
) -> Result<(), String> {
    for access in accesses {
        let Some(transfer) = stream[access.instruction].transfer_mut() else { continue };
        let address = address_of(access.buffer) + access.offset;
        transfer.dram_base =
            address.element(transfer.memory.dram_element_bytes(config)).ok_or_else(|| {
                format!("instruction {} cannot address its buffer at {address}", access.instruction)
            })?;
    }
    Ok(())
}

/// What a relocated address keeps of the old one: bursts split by address within a page, and
/// elements must stay aligned.
pub(crate) fn kept_modulus(config: &Config) -> usize {
    vta_device_api::backend::PAGE_BYTES.max(config.largest_element_bytes())
}
