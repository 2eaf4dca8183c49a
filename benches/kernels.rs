//! One kind of instruction at a time, with each set of kernels that this host can run.
#![expect(missing_docs, reason = "criterion's macros make the public items")]

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use vta_hw_config::{Config, Target};
use vta_isa::{
    Alu, AluOp, Codec, DeviceAddress, Factors, Gemm, Instruction, Loops, MemoryType, MicroOp,
    Operation, Region, SramIndex, Transfer,
};
use vta_sim::{Buffers, Engine, Mode, Options, kernel_sets};

const DRAM_BYTES: usize = 1 << 20;
/// Instructions in a launch, so that the launch's own cost does not count.
const REPEATS: usize = 16;

struct Case {
    name: &'static str,
    config: &'static str,
    micro_ops: Vec<MicroOp>,
    operation: Operation,
    repeats: usize,
}

fn loops(micro_ops: &[MicroOp], iter_out: u32, iter_in: u32) -> Loops {
    let uop_end = SramIndex(micro_ops.len().try_into().unwrap());
    Loops { uop_begin: SramIndex(0), uop_end, iter_out, iter_in }
}

fn transfer(memory: MemoryType, y_size: u32, x_size: u32) -> Transfer {
    Transfer { memory, y_size, x_size, x_stride: 2 * x_size, ..Transfer::default() }
}

/// A 3x3 convolution over 14x14 pixels for two blocks of output channels, as TVM writes it.
fn convolution(name: &'static str, config: &'static str) -> Case {
    let micro_op = |nth: u32| {
        let (kernel_row, block, row) = (nth / 28, nth / 14 % 2, nth % 14);
        let [dst, src, wgt] =
            [block * 196 + row * 14, (row + kernel_row) * 16, block * 9 + kernel_row * 3]
                .map(SramIndex);
        MicroOp { dst, src, wgt }
    };
    let micro_ops: Vec<_> = (0..84).map(micro_op).collect();
    let [dst, src, wgt] = [(1, 0), (1, 1), (0, 1)].map(|(outer, inner)| Factors { outer, inner });
    let operation =
        Operation::Gemm(Gemm { reset: false, loops: loops(&micro_ops, 14, 3), dst, src, wgt });
    Case { name, config, micro_ops, operation, repeats: REPEATS }
}

fn cases() -> Vec<Case> {
    let only = [MicroOp::default()];
    let simple = |name, operation| Case {
        name,
        config: "{}",
        micro_ops: only.into(),
        operation,
        repeats: REPEATS,
    };
    let dst = Factors { outer: 0, inner: 1 };
    let alu = Alu { loops: loops(&only, 1, 512), dst, imm: 3, ..Alu::default() };
    let one_step = Operation::Gemm(Gemm { loops: loops(&only, 1, 1), ..Gemm::default() });
    vec![
        convolution("gemm-int8", "{}"),
        convolution("gemm-int16", r#"{"LOG_INP_WIDTH": 4, "LOG_WGT_WIDTH": 4}"#),
        convolution("gemm-2x32", r#"{"LOG_BATCH": 1, "LOG_BLOCK": 5}"#),
        Case { repeats: 4096, ..simple("gemm-one-step", one_step) },
        simple("alu-shift", Operation::Alu(Alu { op: AluOp::Shr, use_imm: true, ..alu })),
        simple("alu-add-tensor", Operation::Alu(Alu { op: AluOp::Add, ..alu })),
        simple("load-inp", Operation::Load(transfer(MemoryType::Inp, 16, 56))),
        simple("load-wgt", Operation::Load(transfer(MemoryType::Wgt, 16, 9))),
        simple("store", Operation::Store(transfer(MemoryType::Out, 4, 196))),
    ]
}

/// Throughput is in steps, or in elements moved.
fn kernels(criterion: &mut Criterion) {
    for Case { name, config, micro_ops, operation, repeats } in cases() {
        let config = Config::from_json(config).unwrap();
        let codec = Codec::new(&config);
        let mut dram: Vec<u8> =
            micro_ops.iter().flat_map(|each| codec.encode_micro_op(each).unwrap()).collect();
        dram.resize_with(DRAM_BYTES, || fastrand::u8(..));
        let load = Operation::Load(transfer(MemoryType::Uop, 1, loops(&micro_ops, 1, 1).uop_end.0));
        let stream = [vec![load], vec![operation; repeats], vec![Operation::Finish]].concat();
        let stream: Vec<Instruction> = stream.into_iter().map(Into::into).collect();
        let units =
            stream[1].loops().map(Loops::steps).or(stream[1].transfer().map(Transfer::elements));
        let encoded = codec.encode_stream(&stream).unwrap();

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(units.unwrap() * repeats as u64));
        for set in kernel_sets() {
            let mut options = Options::default();
            (options.mode, options.threads, options.kernels) =
                (Mode::Functional, 1, Some(set.into()));
            let mut engine = Engine::new(config, &Target::default(), &options).unwrap();
            let region = Region::new("dram", DeviceAddress(0), DRAM_BYTES as u64);
            let mut memory = Buffers::new([(region, dram.clone())]).unwrap();
            group.bench_function(set, |bencher| {
                bencher.iter(|| {
                    engine.run(&encoded, DeviceAddress(0), &mut memory, Duration::MAX).unwrap()
                });
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500));
    targets = kernels
}
criterion_main!(benches);
