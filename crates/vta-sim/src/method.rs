//! Chooses the kernel that does a GEMM or ALU instruction as the core would.

use vta_hw_config::Scratchpad;
use vta_isa::cores::{Difference, Differences, Effect};
use vta_isa::runs::{self, Runs};
use vta_isa::{Alu, AluOp, Gemm, MicroOp, Operation};

use crate::kernels::{Elementwise, Function, LONG_LOOP};
use crate::plain::{self, Plain};

/// How a nest's steps can be run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    /// Only the plain version follows the core here.
    Plain,
    Gemm(Gemm),
    Reset(Elementwise),
    Alu(Elementwise),
}

impl Method {
    /// The method for an operation whose indices stay inside the scratchpads.
    #[inline]
    pub(crate) fn of(
        plain: &Plain,
        operation: &Operation,
        micro_ops: &[MicroOp],
        differences: Differences,
    ) -> Method {
        if plain.loses_updates && differences.contains(Difference::AccumulatorReuse) {
            return Method::Plain;
        }
        match *operation {
            Operation::Gemm(Gemm { reset: true, loops, dst, src, .. }) => {
                // An immediate, because a reset reads no src.
                let (function, immediate) = (Function::Zero, Some(0));
                let in_any_order = loops.iter_in >= LONG_LOOP;
                let zero =
                    Elementwise { function, immediate, loops, dst, src, bits: 32, in_any_order };
                Method::Reset(zero.flattened(micro_ops))
            }
            Operation::Gemm(gemm) => Method::Gemm(gemm),
            Operation::Alu(alu) => alu_method(plain, &alu, micro_ops, differences),
            _ => Method::Plain,
        }
    }
}

/// All cores shift alike by amounts from 0 to under this, which is a power of two.
pub(crate) const fn portable_amounts(accumulator_bits: u32) -> u32 {
    accumulator_bits / 2
}

/// The entries that a shift by a tensor reads, unless it changes one or its imm field turns it round.
pub(crate) fn steady_amounts(alu: &Alu, micro_ops: &[MicroOp]) -> Option<Runs> {
    let (read, written) = operands(alu, micro_ops);
    (alu.imm >= 0 && !runs::meet(&read, &written)).then_some(read)
}

/// The entries at src and at dst.
fn operands(alu: &Alu, micro_ops: &[MicroOp]) -> (Runs, Runs) {
    let read = runs::reached(&alu.loops, alu.src, micro_ops.iter().map(|each| each.src));
    (read, runs::reached(&alu.loops, alu.dst, micro_ops.iter().map(|each| each.dst)))
}

fn alu_method(plain: &Plain, alu: &Alu, micro_ops: &[MicroOp], differences: Differences) -> Method {
    let Plain { config, core, .. } = plain;
    let beyond_kernels = differences.iter().any(|difference| {
        let changes_only_the_amount =
            matches!(difference, Difference::LongShift | Difference::OverlongShift);
        core.effect(difference) >= Effect::Differs && !changes_only_the_amount
    });
    if beyond_kernels {
        return Method::Plain;
    }
    let imm = i32::from(alu.imm);
    let (function, imm) = match alu.op {
        AluOp::Min => (Function::Min, imm),
        AluOp::Max => (Function::Max, imm),
        AluOp::Add => (Function::Add, imm),
        AluOp::Mul => (Function::Mul, imm),
        AluOp::Shr => (
            Function::Shift,
            plain::shift_amount(plain::shifter(core, config, alu), config, imm, alu.imm),
        ),
    };
    let work = Elementwise {
        function,
        immediate: alu.use_imm.then_some(imm),
        loops: alu.loops,
        dst: alu.dst,
        src: alu.src,
        bits: config.value_bits(Scratchpad::Acc),
        in_any_order: false,
    };
    let work = work.flattened(micro_ops);
    let in_any_order = work.loops.micro_ops().len() > 1
        && work.loops.iter_in >= LONG_LOOP
        && (alu.use_imm || commutes(alu, micro_ops));
    Method::Alu(Elementwise { in_any_order, ..work })
}

/// Whether the steps of an operation on two tensors give the same in any order.
fn commutes(alu: &Alu, micro_ops: &[MicroOp]) -> bool {
    let (read, written) = operands(alu, micro_ops);
    let writes_each_once = || runs::count(&written) == alu.loops.steps();
    !runs::meet(&read, &written) && (alu.op != AluOp::Shr || writes_each_once())
}
