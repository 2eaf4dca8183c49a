//! Instructions as text.

use std::fmt::{self, Display, Formatter};

use crate::{AluOp, Factors, Instruction, Loops, MemoryType, Operation, Transfer, Unit};

impl Display for Unit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(["load", "compute", "store"][*self as usize])
    }
}

impl Display for MemoryType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(["uop", "wgt", "inp", "acc", "out", "acc8"][*self as usize])
    }
}

impl Display for AluOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(["min", "max", "add", "shr", "mul"][*self as usize])
    }
}

impl Display for Transfer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Transfer { memory, sram_base, dram_base, y_size, x_size, x_stride, padding } = self;
        write!(
            f,
            "{memory} sram={} dram={} size={y_size}x{x_size} stride={x_stride}",
            sram_base.0, dram_base.0
        )?;
        if !padding.is_none() {
            write!(
                f,
                " pad={},{},{},{}",
                padding.top, padding.bottom, padding.left, padding.right
            )?;
        }
        Ok(())
    }
}

impl Display for Loops {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "uops={}..{} loops={}x{}",
            self.uop_begin.0, self.uop_end.0, self.iter_out, self.iter_in
        )
    }
}

impl Display for Factors {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.outer, self.inner)
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.operation {
            Operation::Load(transfer) => write!(f, "load {transfer}")?,
            Operation::Store(transfer) => write!(f, "store {transfer}")?,
            Operation::Gemm(gemm) => {
                let reset = if gemm.reset { " reset" } else { "" };
                write!(
                    f,
                    "gemm{reset} {} dst={} src={} wgt={}",
                    gemm.loops, gemm.dst, gemm.src, gemm.wgt
                )?;
            }
            Operation::Alu(alu) => {
                write!(f, "alu {} {} dst={} src={}", alu.op, alu.loops, alu.dst, alu.src)?;
                if alu.use_imm {
                    write!(f, " imm={}", alu.imm)?;
                }
            }
            Operation::Finish => f.write_str("finish")?,
        }
        let tokens = self.tokens;
        let bits = [
            (tokens.pop_prev, "pop_prev"),
            (tokens.pop_next, "pop_next"),
            (tokens.push_prev, "push_prev"),
            (tokens.push_next, "push_next"),
        ];
        bits.into_iter().filter(|(set, _)| *set).try_for_each(|(_, name)| write!(f, " {name}"))
    }
}
