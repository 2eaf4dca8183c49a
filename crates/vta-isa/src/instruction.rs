//! Typed instructions. They hold any value; [`Codec`](crate::Codec) refuses what does not fit.

use vta_hw_config::Scratchpad;

use crate::{ElementIndex, SramIndex};

/// One of the three units, which work through their queues at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unit {
    /// Loads INP and WGT.
    Load,
    /// Loads UOP and ACC, and runs GEMM, ALU and FINISH.
    Compute,
    /// Stores.
    Store,
}

impl Unit {
    /// The units in the order of the token chain. `unit as usize` indexes this.
    pub const ALL: [Unit; 3] = [Unit::Load, Unit::Compute, Unit::Store];
}

/// The tokens that an instruction takes before its work and gives after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tokens {
    /// Take one from the unit before, in the chain load, compute, store.
    pub pop_prev: bool,
    /// Take one from the unit after.
    pub pop_next: bool,
    /// Give one to the unit before.
    pub push_prev: bool,
    /// Give one to the unit after.
    pub push_next: bool,
}

/// What a LOAD or STORE moves. `memory as u32` is its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MemoryType {
    /// Micro-ops.
    #[default]
    Uop,
    /// Weights.
    Wgt,
    /// Inputs.
    Inp,
    /// Accumulators.
    Acc,
    /// Outputs.
    Out,
    /// Accumulators, sign-extended from 8-bit data.
    Acc8,
}

impl MemoryType {
    /// Every type, in the order of their codes.
    pub const ALL: [MemoryType; 6] =
        [Self::Uop, Self::Wgt, Self::Inp, Self::Acc, Self::Out, Self::Acc8];

    /// The scratchpad at the on-chip end of the transfer.
    #[inline]
    pub fn scratchpad(self) -> Scratchpad {
        match self {
            MemoryType::Uop => Scratchpad::Uop,
            MemoryType::Wgt => Scratchpad::Wgt,
            MemoryType::Inp => Scratchpad::Inp,
            MemoryType::Acc | MemoryType::Acc8 => Scratchpad::Acc,
            MemoryType::Out => Scratchpad::Out,
        }
    }
}

/// Zero elements that a LOAD adds around its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// Rows above: `y_pad_0`.
    pub top: u32,
    /// Rows below: `y_pad_1`.
    pub bottom: u32,
    /// Elements before each row: `x_pad_0`.
    pub left: u32,
    /// Elements after each row: `x_pad_1`.
    pub right: u32,
}

impl Padding {
    /// Whether no side is padded.
    #[inline]
    pub fn is_none(&self) -> bool {
        *self == Padding::default()
    }
}

/// A two-dimensional copy between DRAM and consecutive scratchpad entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// What is moved.
    pub memory: MemoryType,
    /// The first scratchpad entry.
    pub sram_base: SramIndex,
    /// The first element in DRAM.
    pub dram_base: ElementIndex,
    /// Rows.
    pub y_size: u32,
    /// Elements in a row. With 0 the instruction only moves tokens.
    pub x_size: u32,
    /// Elements from one row's start to the next one's, in DRAM.
    pub x_stride: u32,
    /// Zeros around the rows; LOAD only.
    pub padding: Padding,
}

/// The loop nest of a GEMM or ALU instruction: outer, inner, then the micro-ops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loops {
    /// The first micro-op.
    pub uop_begin: SramIndex,
    /// One past the last micro-op.
    pub uop_end: SramIndex,
    /// Rounds of the outer loop.
    pub iter_out: u32,
    /// Rounds of the inner loop.
    pub iter_in: u32,
}

/// How far one of a micro-op's indices advances with each round of the two loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Factors {
    /// Entries for each outer round.
    pub outer: u32,
    /// Entries for each inner round.
    pub inner: u32,
}

/// Steps that each add the product of an INP and a WGT element to an ACC element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gemm {
    /// Zero the ACC element instead, reading nothing.
    pub reset: bool,
    /// The steps.
    pub loops: Loops,
    /// Advance in ACC.
    pub dst: Factors,
    /// Advance in INP.
    pub src: Factors,
    /// Advance in WGT.
    pub wgt: Factors,
}

/// An element-wise operation. `op as u32` is its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AluOp {
    /// The smaller.
    #[default]
    Min,
    /// The larger.
    Max,
    /// The wrapping sum.
    Add,
    /// Arithmetic shift right; a negative amount shifts left.
    Shr,
    /// The wrapping product.
    Mul,
}

impl AluOp {
    /// Every operation, in the order of their codes.
    pub const ALL: [AluOp; 5] = [Self::Min, Self::Max, Self::Add, Self::Shr, Self::Mul];
}

/// Steps that each set an ACC element to `op(dst, imm or src)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alu {
    /// Encoded, and ignored by every core.
    pub reset: bool,
    /// The steps.
    pub loops: Loops,
    /// Advance of the left operand and result.
    pub dst: Factors,
    /// Advance of the right operand.
    pub src: Factors,
    /// The operation.
    pub op: AluOp,
    /// Whether the right operand is `imm` instead of an ACC element.
    pub use_imm: bool,
    /// The immediate.
    pub imm: i16,
}

/// An instruction's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// A tag of its own is quicker to match on than one hidden in a field's spare values.
#[repr(u8)]
pub enum Operation {
    /// DRAM to a scratchpad.
    Load(Transfer),
    /// Results to DRAM.
    Store(Transfer),
    /// Matrix products.
    Gemm(Gemm),
    /// Element-wise arithmetic.
    Alu(Alu),
    /// Ends the launch.
    Finish,
}

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// Its synchronisation.
    pub tokens: Tokens,
    /// Its work.
    pub operation: Operation,
}

impl From<Operation> for Instruction {
    fn from(operation: Operation) -> Instruction {
        Instruction { tokens: Tokens::default(), operation }
    }
}

impl Instruction {
    /// An instruction of `unit` that does no work, in the form that TVM's runtime gives it.
    pub fn token_only(unit: Unit, tokens: Tokens) -> Instruction {
        let operation = match unit {
            Unit::Load => {
                Operation::Load(Transfer { memory: MemoryType::Inp, ..Transfer::default() })
            }
            Unit::Compute => Operation::Load(Transfer::default()),
            Unit::Store => Operation::Store(Transfer::default()),
        };
        Instruction { tokens, operation }
    }

    /// The unit that fetch deals it to.
    #[inline]
    pub fn unit(&self) -> Unit {
        match self.operation {
            Operation::Load(Transfer { memory: MemoryType::Inp | MemoryType::Wgt, .. }) => {
                Unit::Load
            }
            Operation::Store(_) => Unit::Store,
            _ => Unit::Compute,
        }
    }

    /// The transfer of a LOAD or STORE.
    #[inline]
    pub fn transfer(&self) -> Option<&Transfer> {
        match &self.operation {
            Operation::Load(transfer) | Operation::Store(transfer) => Some(transfer),
            _ => None,
        }
    }

    /// The transfer of a LOAD or STORE, to change.
    #[inline]
    pub fn transfer_mut(&mut self) -> Option<&mut Transfer> {
        match &mut self.operation {
            Operation::Load(transfer) | Operation::Store(transfer) => Some(transfer),
            _ => None,
        }
    }
}

/// The base indices of one step of a GEMM or ALU instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MicroOp {
    /// The ACC entry that is written.
    pub dst: SramIndex,
    /// The INP entry of a GEMM, or the right-hand ACC entry of an ALU step.
    pub src: SramIndex,
    /// The WGT entry of a GEMM.
    pub wgt: SramIndex,
}
