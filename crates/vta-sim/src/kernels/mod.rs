//! Vector kernels, chosen at run time for the host and the geometry.
//!
//! A GEMM kernel multiplies 32-bit words that hold one, two or four values (see [`Packing`]), so
//! one tiling serves every instruction set. The ALU and transfer kernels are safe code that is
//! compiled once for each instruction set.
#![expect(unsafe_code, reason = "SIMD kernels")]

mod alu;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod arm;
mod diagonal;
mod gemm;
mod lanes;
mod lanewise;
mod lookahead;
mod plan;
mod portable;
mod scratch;
#[cfg(target_arch = "x86_64")]
mod small_weights;
mod stepwise;
mod sweep;
mod taps;
mod transfer;
mod unroll;
mod vector;
mod windows;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use vta_hw_config::{Config, Scratchpad};
use vta_isa::{Gemm, MemoryType, MicroOp, Transfer};

pub(crate) use self::alu::{Elementwise, Function, LONG_LOOP};
pub(crate) use self::gemm::Round;
use self::gemm::{GemmKernel, Shape};
pub(crate) use self::lanewise::{LaneKernels, LaneStep, Link, Links, Operand};
pub(crate) use self::lookahead::{Lookahead, fetch_start};
pub(crate) use self::plan::Plan;
pub(crate) use self::scratch::Scratch;
pub(crate) use self::sweep::Sweep;
use crate::scratchpads::{Packing, Scratchpads, Sram};

/// The kernels for one instruction set. Its functions need `is_supported` to hold.
#[derive(Debug)]
pub(crate) struct KernelSet {
    pub(crate) name: &'static str,
    is_supported: fn() -> bool,
    /// The best first.
    gemm: &'static [&'static GemmKernel],
    lanewise: Option<&'static LaneKernels>,
    loops: &'static VectorLoops,
}

/// The kernels that the compiler vectorises.
#[derive(Debug)]
struct VectorLoops {
    alu: unsafe fn(&mut Sram, &Elementwise, &Sweep, &[MicroOp]),
    load: unsafe fn(&Kernels, &mut Sram, &Transfer, &[u8]),
    store: unsafe fn(&Kernels, &Sram, &Transfer, &mut [u8]),
    low_bytes: unsafe fn(&[i32], &mut [u8]),
}

/// Compiles the [`VectorLoops`] with some target features.
macro_rules! vector_loops {
    ($($features:literal)?) => {{
        use $crate::kernels::{Elementwise, Kernels, Sweep, VectorLoops, alu, transfer};
        use $crate::scratchpads::Sram;
        use vta_isa::{MicroOp, Transfer};

        $(#[target_feature(enable = $features)])?
        fn run_alu(acc: &mut Sram, work: &Elementwise, sweep: &Sweep, micro_ops: &[MicroOp]) {
            alu::run(acc, work, sweep, micro_ops);
        }
        $(#[target_feature(enable = $features)])?
        fn run_load(kernels: &Kernels, sram: &mut Sram, load: &Transfer, dram: &[u8]) {
            transfer::load(kernels, sram, load, dram);
        }
        $(#[target_feature(enable = $features)])?
        fn run_store(kernels: &Kernels, sram: &Sram, store: &Transfer, dram: &mut [u8]) {
            transfer::store(kernels, sram, store, dram);
        }
        $(#[target_feature(enable = $features)])?
        fn low_bytes(words: &[i32], bytes: &mut [u8]) {
            transfer::low_bytes(words, bytes);
        }
        VectorLoops { alu: run_alu, load: run_load, store: run_store, low_bytes }
    }};
}
use vector_loops;

/// The best first.
static SETS: &[&KernelSet] = &[
    #[cfg(target_arch = "x86_64")]
    &x86::AVX512_VNNI,
    #[cfg(target_arch = "x86_64")]
    &x86::AVX_VNNI,
    #[cfg(target_arch = "x86_64")]
    &x86::AVX2,
    #[cfg(target_arch = "x86_64")]
    &x86::SSE2,
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    &arm::SDOT,
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    &arm::NEON,
    #[cfg(target_endian = "little")]
    &portable::PORTABLE,
];

/// The sets that this host can run, the best first.
pub(crate) fn supported() -> impl Iterator<Item = &'static KernelSet> {
    SETS.iter().copied().filter(|set| (set.is_supported)())
}

/// The kernels for one geometry, all of which this host can run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernels {
    config: Config,
    shape: Shape,
    gemm: &'static GemmKernel,
    /// With these, OUT holds bytes.
    pub(crate) lanewise: Option<&'static LaneKernels>,
    loops: &'static VectorLoops,
}

impl Kernels {
    /// The kernels of the set called `name`, if this host can run it.
    pub(crate) fn named(name: &str, config: &Config) -> Option<Kernels> {
        let set = supported().find(|set| set.name == name)?;
        let mut candidates = set.gemm.iter().chain(portable::PORTABLE.gemm);
        let gemm = *candidates.find(|kernel| kernel.suits(config))?;
        let lanewise = set.lanewise.filter(|kernels| kernels.suit(config, gemm.packing));
        Some(Kernels {
            config: *config,
            shape: gemm.shape(config),
            gemm,
            lanewise,
            loops: set.loops,
        })
    }

    pub(crate) fn packing(&self) -> Packing {
        self.gemm.packing
    }

    /// `dram` begins at the first element.
    pub(crate) fn load(&self, sram: &mut Sram, load: &Transfer, dram: &[u8]) {
        // SAFETY: `named` takes only sets that the host supports.
        unsafe { (self.loops.load)(self, sram, load, dram) }
    }

    /// Whether [`load`](Self::load) handles this: it widens values, but does not cut them.
    pub(crate) fn can_load(&self, load: &Transfer) -> bool {
        load.memory != MemoryType::Acc8 || self.config.value_bits(Scratchpad::Acc) >= 8
    }

    /// `dram` begins at the first element.
    pub(crate) fn store(&self, sram: &Sram, store: &Transfer, dram: &mut [u8]) {
        // SAFETY: `named` takes only sets that the host supports.
        unsafe { (self.loops.store)(self, sram, store, dram) }
    }

    /// Copies some entries of ACC to OUT.
    pub(crate) fn copy_out(&self, scratchpads: &mut Scratchpads, entries: Range<usize>) {
        let words = scratchpads.acc.entries(entries.clone());
        let out = scratchpads.out.entries_mut(entries);
        if out.len() == words.len() {
            return out.copy_from_slice(words);
        }
        // SAFETY: `named` takes only sets that the host supports.
        unsafe { (self.loops.low_bytes)(words, bytemuck::cast_slice_mut(out)) }
    }

    /// Runs steps of an ALU instruction or a reset, in their order.
    pub(crate) fn alu(
        &self,
        acc: &mut Sram,
        work: &Elementwise,
        sweep: &Sweep,
        micro_ops: &[MicroOp],
    ) {
        // SAFETY: `named` takes only sets that the host supports.
        unsafe { (self.loops.alu)(acc, work, sweep, micro_ops) }
    }

    /// Runs steps of a GEMM without a plan, wrapping at 32 bits.
    pub(crate) fn gemm(
        &self,
        scratchpads: &mut Scratchpads,
        gemm: &Gemm,
        sweep: &Sweep,
        micro_ops: &[MicroOp],
    ) {
        // SAFETY: `named` takes only sets that the host supports, and the shape is this kernel's.
        unsafe { (self.gemm.stepwise)(&self.shape, scratchpads, gemm, sweep, micro_ops) }
    }

    /// Orders the steps of some GEMMs for this kernel.
    pub(crate) fn plan(&self, gemms: &[(&Gemm, &[MicroOp])]) -> Plan {
        Plan::new(self.shape, gemms)
    }

    /// Runs a round of a plan, wrapping at 32 bits.
    pub(crate) fn planned_gemm(&self, mut round: Round) {
        assert!(round.plan.shape() == self.shape, "a plan is run by the kernel that made it");
        // SAFETY: `named` takes only sets that the host supports, and the shape is this kernel's.
        unsafe {
            if !self.lanewise.is_some_and(|kernels| (kernels.diagonal_round)(&mut round)) {
                (self.gemm.planned)(round);
            }
        }
    }
}
