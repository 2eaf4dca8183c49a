//! The kinds of work that cycles are spent on.

use std::fmt;

use serde::{Deserialize, Serialize};
use vta_isa::{Instruction, MemoryType, Operation};

/// What cycles are spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// Matrix products.
    Gemm,
    /// A GEMM that zeroes accumulators.
    Reset,
    /// Element-wise arithmetic.
    Alu,
    /// Loading inputs.
    LoadInp,
    /// Loading weights.
    LoadWgt,
    /// Loading accumulators.
    LoadAcc,
    /// Loading micro-ops.
    LoadUop,
    /// Storing results.
    Store,
    /// FINISH, and instructions that only move tokens.
    Tokens,
    /// Reading and dealing instructions.
    Fetch,
}

impl Activity {
    /// `activity as usize` indexes this.
    pub(crate) const ALL: [Activity; 10] = [
        Self::Gemm,
        Self::Reset,
        Self::Alu,
        Self::LoadInp,
        Self::LoadWgt,
        Self::LoadAcc,
        Self::LoadUop,
        Self::Store,
        Self::Tokens,
        Self::Fetch,
    ];

    pub(crate) fn of(instruction: &Instruction) -> Activity {
        match &instruction.operation {
            Operation::Gemm(gemm) if gemm.reset => Activity::Reset,
            Operation::Gemm(_) => Activity::Gemm,
            Operation::Alu(_) => Activity::Alu,
            Operation::Load(load) if load.elements() > 0 => match load.memory {
                MemoryType::Inp => Activity::LoadInp,
                MemoryType::Wgt => Activity::LoadWgt,
                MemoryType::Uop => Activity::LoadUop,
                _ => Activity::LoadAcc,
            },
            Operation::Store(store) if store.elements() > 0 => Activity::Store,
            _ => Activity::Tokens,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Activity::Gemm => "GEMM",
            Activity::Reset => "GEMM reset",
            Activity::Alu => "ALU",
            Activity::LoadInp => "LOAD INP",
            Activity::LoadWgt => "LOAD WGT",
            Activity::LoadAcc => "LOAD ACC",
            Activity::LoadUop => "LOAD UOP",
            Activity::Store => "STORE",
            Activity::Tokens => "tokens",
            Activity::Fetch => "fetch",
        }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
