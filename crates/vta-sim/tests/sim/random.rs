//! Random geometries and programs, rich in extreme values and in repeated and overlapping indices.

use fastrand::Rng;
use vta_hw_config::{Config, Core, Scratchpad};
use vta_isa::cores::Differences;
use vta_isa::{Alu, AluOp, Factors, Gemm, MemoryType, MicroOp, Operation, Padding, Transfer};

use crate::support::{Program, micro_op, row};

/// How many seeds to try. `VTA_RANDOM_CASES` asks for more, or for fewer under an emulator.
pub fn cases() -> u64 {
    std::env::var("VTA_RANDOM_CASES").map_or(600, |cases| cases.parse().unwrap())
}

/// A geometry with few entries, so that instructions meet each other's.
pub fn config(rng: &mut Rng) -> Config {
    loop {
        let mut pick = |usual: i32, others: std::ops::RangeInclusive<i32>| {
            if rng.u8(..3) == 0 { rng.i32(others) } else { usual }
        };
        let [inp, wgt, out] = [(); 3].map(|()| pick(3, 2..=5));
        let (acc, batch) = (pick(5, 2..=5), pick(0, 0..=2));
        let (block_in, block_out) = (pick(4, 0..=6), pick(4, 0..=5));
        let acc_depth = pick(6, 5..=7);
        let text = format!(
            r#"{{"LOG_INP_WIDTH": {inp}, "LOG_WGT_WIDTH": {wgt}, "LOG_ACC_WIDTH": {acc},
                "LOG_OUT_WIDTH": {out}, "LOG_BATCH": {batch}, "LOG_BLOCK_IN": {block_in},
                "LOG_BLOCK_OUT": {block_out}, "LOG_UOP_BUFF_SIZE": 9, "LOG_INP_BUFF_SIZE": {},
                "LOG_WGT_BUFF_SIZE": {}, "LOG_ACC_BUFF_SIZE": {}}}"#,
            6 + batch + block_in + inp - 3,
            4 + block_out + block_in + wgt - 3,
            acc_depth + batch + block_out + acc - 3,
        );
        if let Ok(config) = Config::from_json(&text) {
            return config;
        }
    }
}

/// Runs of random bytes, and of the lowest and highest values of every width.
pub fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    const EXTREMES: [[u8; 4]; 6] = [
        [0x80; 4],
        [0x7f; 4],
        [0x88; 4],
        [0, 0x80, 0, 0x80],
        [0, 0, 0, 0x80],
        [0xff, 0xff, 0xff, 0x7f],
    ];
    let mut bytes = vec![0; len];
    for run in bytes.chunks_mut(256) {
        let small = |rng: &mut Rng| rng.i32(-40..40).to_le_bytes();
        match rng.usize(..16) {
            extreme @ 0..6 => run
                .chunks_mut(4)
                .for_each(|word| word.copy_from_slice(&EXTREMES[extreme][..word.len()])),
            6 | 7 => {
                run.chunks_mut(4).for_each(|word| word.copy_from_slice(&small(rng)[..word.len()]))
            }
            _ => rng.fill(run),
        }
    }
    bytes
}

/// Writes instructions that stay in range and at which `core` does not stop.
pub struct Writer<'a> {
    pub rng: &'a mut Rng,
    pub core: Core,
    pub program: Program,
    /// The DRAM bytes that hold tensors. Micro-ops lie after them.
    tensor_bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(rng: &'a mut Rng, config: Config, core: Core) -> Writer<'a> {
        let tensor_bytes =
            64 * config.largest_element_bytes().max(config.batch() * config.block_out());
        let program = Program { dram: bytes(rng, tensor_bytes), ..Program::new(config) };
        Writer { rng, core, program, tensor_bytes }
    }

    fn depth(&self, scratchpad: Scratchpad) -> u32 {
        self.program.config.depth(scratchpad)
    }

    fn push(&mut self, operation: Operation, micro_ops: &[MicroOp]) {
        let met = Differences::of(&operation.into(), &self.program.config, micro_ops);
        if met.stopping(self.core).is_none() {
            self.program.push(operation);
        }
    }

    pub fn fill_scratchpads(&mut self) {
        for memory in [MemoryType::Inp, MemoryType::Wgt, MemoryType::Acc] {
            let len = self.depth(memory.scratchpad()) as usize
                * memory.dram_element_bytes(&self.program.config);
            self.program.load(memory, 0, &bytes(self.rng, len));
        }
    }

    pub fn any(&mut self) {
        match self.rng.u8(..12) {
            0 => self.transfer(MemoryType::Inp),
            1 => self.transfer(MemoryType::Wgt),
            2 => self.transfer(MemoryType::Acc),
            3 => self.transfer(MemoryType::Acc8),
            4 | 5 => self.transfer(MemoryType::Out),
            6 => self.gemm(true),
            7..=9 => self.alu(),
            _ => self.gemm(false),
        }
    }

    fn transfer(&mut self, memory: MemoryType) {
        let (depth, rng) = (self.depth(memory.scratchpad()), &mut *self.rng);
        let mut transfer = Transfer {
            y_size: rng.u32(1..4),
            x_stride: rng.u32(..8),
            ..row(memory, 0, 0, rng.u32(..7))
        };
        if memory != MemoryType::Out && rng.bool() {
            let [top, bottom, left, right] = [(); 4].map(|()| rng.u32(..2));
            transfer.padding = Padding { top, bottom, left, right };
        }
        let Padding { top, bottom, left, right } = transfer.padding;
        let entries = (top + transfer.y_size + bottom) * (left + transfer.x_size + right);
        let elements = self.tensor_bytes / memory.dram_element_bytes(&self.program.config);
        if let Some(room) = depth.checked_sub(entries) {
            transfer.sram_base.0 = rng.u32(..=room);
            transfer.dram_base.0 = rng.u32(..elements as u32 - 24);
            let kind = if memory == MemoryType::Out { Operation::Store } else { Operation::Load };
            self.push(kind(transfer), &[]);
        }
    }

    /// Factors that fit `depth`, and the bound that they leave for a micro-op's index.
    fn factors(&mut self, rounds: (u32, u32), depth: u32) -> (Factors, u32) {
        loop {
            let [outer, inner] = [(); 2].map(|()| self.rng.u32(..16) >> self.rng.u32(..6));
            let reach = (rounds.0 - 1) * outer + (rounds.1 - 1) * inner;
            if reach < depth {
                return (Factors { outer, inner }, depth - reach);
            }
        }
    }

    fn rounds(&mut self) -> (u32, u32) {
        let (long, short) = (self.rng.u32(1..20), self.rng.u32(1..4));
        if self.rng.bool() { (long, short) } else { (short, long) }
    }

    fn gemm(&mut self, reset: bool) {
        let rounds = self.rounds();
        let [(dst, dsts), (src, srcs), (wgt, wgts)] =
            [Scratchpad::Acc, Scratchpad::Inp, Scratchpad::Wgt]
                .map(|scratchpad| self.factors(rounds, self.depth(scratchpad)));
        let rng = &mut *self.rng;
        // Rows that share their terms, as a convolution's do, with now and then a stray micro-op.
        let terms: Vec<_> =
            (0..rng.u32(1..4)).map(|_| (rng.u32(..srcs.div_ceil(2)), rng.u32(..wgts))).collect();
        let mut micro_ops = Vec::new();
        for _ in 0..rng.u32(1..4) {
            let (dst, base) = (rng.u32(..dsts), rng.u32(..=srcs / 2));
            micro_ops.extend(terms.iter().map(|&(src, wgt)| micro_op(dst, base + src, wgt)));
        }
        if rng.bool() {
            micro_ops.push(micro_op(rng.u32(..dsts), rng.u32(..srcs), rng.u32(..wgts)));
            rng.shuffle(&mut micro_ops);
        }
        let loops = self.program.loops(rng.u32(..4), &micro_ops, rounds.0, rounds.1);
        // Repeats make a plan worth its while.
        for _ in 0..[1, 1, 2, 8][self.rng.usize(..4)] {
            self.push(Operation::Gemm(Gemm { reset, loops, dst, src, wgt }), &micro_ops);
        }
    }

    fn alu(&mut self) {
        let rounds = self.rounds();
        let [(dst, dsts), (mut src, srcs)] =
            [(); 2].map(|()| self.factors(rounds, self.depth(Scratchpad::Acc)));
        let rng = &mut *self.rng;
        let mut micro_ops: Vec<_> =
            (0..rng.u32(1..4)).map(|_| micro_op(rng.u32(..dsts), rng.u32(..srcs), 0)).collect();
        if rng.bool() {
            src = dst;
            micro_ops.iter_mut().for_each(|micro_op| micro_op.src = micro_op.dst);
        }
        let imm = [rng.i16(..), rng.i16(-40..40), rng.i16(-8..8), i16::MIN][rng.usize(..4)];
        let (op, use_imm, reset) = (AluOp::ALL[rng.usize(..5)], rng.bool(), rng.bool());
        let loops = self.program.loops(rng.u32(..4), &micro_ops, rounds.0, rounds.1);
        self.push(Operation::Alu(Alu { reset, loops, dst, src, op, use_imm, imm }), &micro_ops);
    }
}
