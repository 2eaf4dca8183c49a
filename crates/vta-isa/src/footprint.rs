//! What an instruction touches, on the reference core.

use std::ops::Range;

use vta_hw_config::{Config, Scratchpad};

use crate::{
    DeviceAddress, Factors, Instruction, Loops, MemoryType, MicroOp, Operation, SramIndex, Transfer,
};

impl MemoryType {
    /// Bits that one value takes in DRAM.
    #[inline]
    pub fn dram_value_bits(self, config: &Config) -> u32 {
        if self == MemoryType::Acc8 { 8 } else { config.value_bits(self.scratchpad()) }
    }

    /// Bytes that one element takes in DRAM.
    #[inline]
    pub fn dram_element_bytes(self, config: &Config) -> usize {
        match self {
            MemoryType::Acc8 => config.batch() * config.block_out(),
            _ => config.element_bytes(self.scratchpad()),
        }
    }
}

/// The DRAM bytes of a transfer: at least one row, of at least one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DramRows {
    /// The first row's first byte.
    pub start: DeviceAddress,
    /// The number of rows.
    pub rows: u64,
    /// Bytes in a row.
    pub row_bytes: u64,
    /// Bytes from one row's start to the next one's. Rows overlap if it is below `row_bytes`.
    pub stride_bytes: u64,
}

impl DramRows {
    /// Bytes from the first that is touched to the last.
    #[inline]
    pub fn span(&self) -> u64 {
        (self.rows - 1).saturating_mul(self.stride_bytes).saturating_add(self.row_bytes)
    }

    /// The byte addresses from the first that is touched to the last.
    #[inline]
    pub fn addresses(&self) -> Range<u64> {
        self.start.0..self.start.0.saturating_add(self.span())
    }

    /// The byte addresses that are touched: one run for each row, or one in all if rows meet.
    pub fn runs(self) -> impl Iterator<Item = Range<u64>> {
        let meet = self.stride_bytes <= self.row_bytes;
        let (count, bytes) = if meet { (1, self.span()) } else { (usize::MAX, self.row_bytes) };
        self.starts().take(count).map(move |start| start.0..start.0 + bytes)
    }

    /// Where each row starts.
    #[inline]
    pub fn starts(self) -> impl Iterator<Item = DeviceAddress> {
        (0..self.rows).map(move |row| DeviceAddress(self.start.0 + row * self.stride_bytes))
    }
}

impl Transfer {
    /// Elements that cross the bus, so without padding.
    #[inline]
    pub fn elements(&self) -> u64 {
        u64::from(self.x_size) * u64::from(self.y_size)
    }

    /// The scratchpad entries that it covers, padding included.
    #[inline]
    pub fn sram_entries(&self) -> Range<u64> {
        let sum = |parts: [u32; 3]| parts.into_iter().map(u64::from).sum::<u64>();
        let width = if self.x_size == 0 {
            0
        } else {
            sum([self.padding.left, self.x_size, self.padding.right])
        };
        let height = sum([self.padding.top, self.y_size, self.padding.bottom]);
        let start = u64::from(self.sram_base.0);
        start..start.saturating_add(width.saturating_mul(height))
    }

    /// The DRAM bytes that it touches, if any.
    #[inline]
    pub fn dram_rows(&self, config: &Config) -> Option<DramRows> {
        let element = self.memory.dram_element_bytes(config);
        (self.elements() != 0).then(|| DramRows {
            start: self.dram_base.address(element),
            rows: self.y_size.into(),
            row_bytes: u64::from(self.x_size) * element as u64,
            stride_bytes: u64::from(self.x_stride) * element as u64,
        })
    }
}

impl Loops {
    /// The positions of its micro-ops in the UOP scratchpad. Empty if the ends are reversed.
    #[inline]
    pub fn micro_ops(&self) -> Range<usize> {
        self.uop_begin.0 as usize..self.uop_end.max(self.uop_begin).0 as usize
    }

    /// The number of steps.
    #[inline]
    pub fn steps(&self) -> u64 {
        (u64::from(self.iter_out) * u64::from(self.iter_in))
            .saturating_mul(self.micro_ops().len() as u64)
    }
}

impl Factors {
    /// How far the last round of `loops` lies past a micro-op's own index.
    #[inline]
    pub fn reach(&self, loops: &Loops) -> u64 {
        let last =
            |rounds: u32, factor: u32| u64::from(rounds.saturating_sub(1)) * u64::from(factor);
        last(loops.iter_out, self.outer).saturating_add(last(loops.iter_in, self.inner))
    }
}

#[cold]
fn overrun(what: &str, scratchpad: Scratchpad, last: u64, depth: u32) -> String {
    format!("{what} reaches {scratchpad} entry {last}, but the last is {}", depth - 1)
}

impl Instruction {
    /// The loop nest of a GEMM or ALU instruction.
    #[inline]
    pub fn loops(&self) -> Option<&Loops> {
        match &self.operation {
            Operation::Gemm(gemm) => Some(&gemm.loops),
            Operation::Alu(alu) => Some(&alu.loops),
            _ => None,
        }
    }

    /// Says how it reaches past the end of a scratchpad, if it does: an `sram-out-of-range` fault.
    ///
    /// `micro_ops` are those of [`Loops::micro_ops`]. Without them, only what needs none is judged.
    #[inline]
    pub fn sram_overrun(&self, config: &Config, micro_ops: &[MicroOp]) -> Option<String> {
        let past = |what: &str, scratchpad: Scratchpad, last: u64| {
            let depth = config.depth(scratchpad);
            (last >= depth.into()).then(|| overrun(what, scratchpad, last, depth))
        };
        if let Some(transfer) = self.transfer() {
            return past(
                "the transfer",
                transfer.memory.scratchpad(),
                transfer.sram_entries().next_back()?,
            );
        }
        let loops = self.loops().filter(|loops| loops.steps() != 0)?;
        let operand = |what, scratchpad, factors: Factors, index: fn(&MicroOp) -> SramIndex| {
            let highest = micro_ops.iter().map(index).max()?;
            past(what, scratchpad, factors.reach(loops).saturating_add(highest.0.into()))
        };
        let dst = |factors| operand("dst", Scratchpad::Acc, factors, |micro_op| micro_op.dst);
        let src =
            |scratchpad, factors| operand("src", scratchpad, factors, |micro_op| micro_op.src);
        past("the micro-op range", Scratchpad::Uop, u64::from(loops.uop_end.0) - 1).or_else(|| {
            match self.operation {
                Operation::Gemm(gemm) if gemm.reset => dst(gemm.dst),
                Operation::Gemm(gemm) => dst(gemm.dst)
                    .or_else(|| src(Scratchpad::Inp, gemm.src))
                    .or_else(|| operand("wgt", Scratchpad::Wgt, gemm.wgt, |micro_op| micro_op.wgt)),
                Operation::Alu(alu) if alu.use_imm => dst(alu.dst),
                Operation::Alu(alu) => dst(alu.dst).or_else(|| src(Scratchpad::Acc, alu.src)),
                _ => None,
            }
        })
    }
}
