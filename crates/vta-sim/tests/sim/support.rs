//! Builds small programs and runs them on an engine.

use std::time::Duration;

use vta_device_api::{Completion, DeviceError};
use vta_hw_config::{Config, Core, Scratchpad, Target};
use vta_isa::{
    Codec, DeviceAddress, ElementIndex, Instruction, Loops, MemoryType, MicroOp, Operation, Region,
    SramIndex, Transfer,
};
use vta_sim::{Buffers, Engine, Options};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn target(core: Core) -> Target {
    Target::preset(["sim", "pynq", "tsim"][core as usize]).unwrap()
}

pub fn options(kernels: &str, threads: usize) -> Options {
    let mut options = Options::default();
    (options.kernels, options.threads) = (Some(kernels.into()), threads);
    options
}

pub fn micro_op(dst: u32, src: u32, wgt: u32) -> MicroOp {
    MicroOp { dst: SramIndex(dst), src: SramIndex(src), wgt: SramIndex(wgt) }
}

/// One row of `x_size` elements.
pub fn row(memory: MemoryType, sram_base: u32, dram_base: u32, x_size: u32) -> Transfer {
    let (sram_base, dram_base) = (SramIndex(sram_base), ElementIndex(dram_base));
    Transfer {
        memory,
        sram_base,
        dram_base,
        y_size: 1,
        x_size,
        x_stride: x_size,
        ..Transfer::default()
    }
}

/// Instructions without tokens, which run in their order, and DRAM from address 0.
#[derive(Clone, Debug)]
pub struct Program {
    pub config: Config,
    pub stream: Vec<Instruction>,
    pub dram: Vec<u8>,
}

/// All that a launch leaves behind.
#[derive(Debug, PartialEq)]
pub struct State {
    pub outcome: Result<Completion, DeviceError>,
    pub dram: Vec<u8>,
    /// Indexed by [`Scratchpad`].
    pub scratchpads: [Vec<i32>; 5],
}

impl State {
    #[track_caller]
    pub fn assert_is(&self, expected: &State, case: &str) {
        assert_eq!(self.outcome, expected.outcome, "{case}");
        for scratchpad in Scratchpad::ALL {
            let [actual, expected] =
                [self, expected].map(|state| &state.scratchpads[scratchpad as usize]);
            let differing = actual.iter().zip(expected).position(|(a, b)| a != b);
            assert_eq!(differing, None, "a value of {scratchpad} differs in {case}");
        }
        assert!(self.dram == expected.dram, "DRAM differs in {case}");
    }
}

impl Program {
    pub fn new(config: Config) -> Program {
        Program { config, stream: Vec::new(), dram: Vec::new() }
    }

    pub fn push(&mut self, operation: Operation) {
        self.stream.push(operation.into());
    }

    /// Adds `bytes` to DRAM, and gives the index of their first element.
    pub fn place(&mut self, memory: MemoryType, bytes: &[u8]) -> u32 {
        let element = memory.dram_element_bytes(&self.config);
        let first = self.dram.len().div_ceil(element);
        self.dram.resize(first * element, 0);
        self.dram.extend(bytes);
        first as u32
    }

    pub fn load(&mut self, memory: MemoryType, sram_base: u32, bytes: &[u8]) {
        let elements = bytes.len() / memory.dram_element_bytes(&self.config);
        let dram_base = self.place(memory, bytes);
        self.push(Operation::Load(row(memory, sram_base, dram_base, elements as u32)));
    }

    /// Loads micro-ops at UOP entry `first`, and gives loops over them.
    pub fn loops(
        &mut self,
        first: u32,
        micro_ops: &[MicroOp],
        iter_out: u32,
        iter_in: u32,
    ) -> Loops {
        let codec = Codec::new(&self.config);
        let bytes: Vec<u8> =
            micro_ops.iter().flat_map(|each| codec.encode_micro_op(each).unwrap()).collect();
        self.load(MemoryType::Uop, first, &bytes);
        let uop_end = SramIndex(first + micro_ops.len() as u32);
        Loops { uop_begin: SramIndex(first), uop_end, iter_out, iter_in }
    }

    /// The stream, with a FINISH at its end.
    pub fn encoded(&self) -> Vec<u8> {
        let stream = [&self.stream[..], &[Operation::Finish.into()]].concat();
        Codec::new(&self.config).encode_stream(&stream).unwrap()
    }

    pub fn memory(&self) -> Buffers<Vec<u8>> {
        let region = Region::new("dram", DeviceAddress(0), self.dram.len() as u64);
        Buffers::new([(region, self.dram.clone())]).unwrap()
    }

    pub fn engine(&self, core: Core, options: &Options) -> Engine {
        Engine::new(self.config, &target(core), options).unwrap()
    }

    pub fn run_on(&self, engine: &mut Engine) -> State {
        self.run_from_page(0, engine)
    }

    /// The page changes no result, but an engine replays only what it has run from the same address.
    pub fn run_from_page(&self, page: u64, engine: &mut Engine) -> State {
        let mut memory = self.memory();
        let outcome = engine.run(&self.encoded(), DeviceAddress(page << 12), &mut memory, TIMEOUT);
        let scratchpads = Scratchpad::ALL.map(|scratchpad| {
            engine.entries(scratchpad, 0..self.config.depth(scratchpad)).unwrap()
        });
        State { outcome, dram: memory.contents()[0].clone(), scratchpads }
    }

    pub fn run(&self, core: Core, options: &Options) -> State {
        self.run_on(&mut self.engine(core, options))
    }
}
