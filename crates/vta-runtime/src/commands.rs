//! The commands of which streams are made.

use vta_device_api::Buffer;
use vta_hw_config::Config;
use vta_isa::{DeviceAddress, Transfer, Unit};

use crate::{Kernel, Loop, RuntimeError, Step};

/// The DRAM end of a load or store.
#[derive(Clone, Copy, Debug)]
pub enum Dram<'a> {
    /// A buffer. The transfer must stay inside it, and the launch keeps it alive.
    Buffer(&'a Buffer),
    /// A plain address, for a stream that is only timed, checked or saved.
    Address(DeviceAddress),
}

impl<'a> From<&'a Buffer> for Dram<'a> {
    fn from(buffer: &'a Buffer) -> Dram<'a> {
        Dram::Buffer(buffer)
    }
}

impl From<DeviceAddress> for Dram<'_> {
    fn from(address: DeviceAddress) -> Self {
        Dram::Address(address)
    }
}

/// Work for the three units, which run at the same time and are ordered by tokens alone.
///
/// The load unit fills INP and WGT, the store unit empties OUT, and the compute unit does the rest.
pub trait Commands {
    /// The geometry and encoding that commands must fit.
    fn config(&self) -> &Config;

    /// Copies rows to a scratchpad. `transfer.dram_base` counts elements from the start of `source`.
    fn load<'a>(
        &mut self,
        source: impl Into<Dram<'a>>,
        transfer: Transfer,
    ) -> Result<(), RuntimeError>;

    /// Copies rows from OUT. `transfer.dram_base` counts elements from the start of `target`.
    fn store<'a>(
        &mut self,
        target: impl Into<Dram<'a>>,
        transfer: Transfer,
    ) -> Result<(), RuntimeError>;

    /// Does `step` for each micro-op of `kernel`, inside an outer and an inner loop.
    fn compute(
        &mut self,
        kernel: &Kernel,
        loops: [Loop; 2],
        step: Step,
    ) -> Result<(), RuntimeError>;

    /// Has `from` give its neighbour `to` a token, once its commands so far are done.
    fn push(&mut self, from: Unit, to: Unit) -> Result<(), RuntimeError>;

    /// Has `to` wait for the oldest token from its neighbour `from` before its next command.
    fn pop(&mut self, from: Unit, to: Unit) -> Result<(), RuntimeError>;

    /// A push and its pop: the next command of `to` follows all that `from` has been given so far,
    /// provided that no older token is between them.
    fn order(&mut self, from: Unit, to: Unit) -> Result<(), RuntimeError> {
        self.push(from, to)?;
        self.pop(from, to)
    }

    /// Makes every later command of every unit follow all earlier ones. Tokens that were pushed
    /// before it can still be popped after it.
    fn barrier(&mut self) -> Result<(), RuntimeError>;
}
