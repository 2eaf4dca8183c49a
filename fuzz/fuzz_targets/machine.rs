//! Random bytes as streams, through the checker, the timing model and the simulator, which must agree.
#![no_main]

use std::sync::OnceLock;

use arbitrary::{Result, Unstructured};
use vta_hw_config::{Config, Target};
use vta_isa::{Codec, DeviceAddress, FindingKind, Instruction, MemoryType, Operation, Severity};
use vta_job::{Job, JobBuffer, RunError};
use vta_sim::Mode;

const CONFIGS: [&str; 7] = [
    "{}",
    r#"{"HW_VER": "0.0.1", "LOG_INP_BUFF_SIZE": 13}"#,
    r#"{"LOG_BATCH": 2, "LOG_BLOCK": 3, "LOG_INP_BUFF_SIZE": 16, "LOG_WGT_BUFF_SIZE": 16, "LOG_ACC_BUFF_SIZE": 18}"#,
    r#"{"LOG_BLOCK": 5}"#,
    r#"{"LOG_INP_WIDTH": 2, "LOG_WGT_WIDTH": 2, "LOG_INP_BUFF_SIZE": 14, "LOG_WGT_BUFF_SIZE": 17}"#,
    r#"{"LOG_INP_WIDTH": 4, "LOG_WGT_WIDTH": 4}"#,
    r#"{"LOG_BLOCK": 1, "LOG_ACC_WIDTH": 4, "LOG_INP_BUFF_SIZE": 8, "LOG_WGT_BUFF_SIZE": 8, "LOG_ACC_BUFF_SIZE": 8}"#,
];
const MICRO_OP_BYTES: u32 = 1 << 10;
const DATA: DeviceAddress = DeviceAddress(0x1000);
const DATA_BYTES: u32 = 1 << 16;

/// Wholly random fields nearly always fault, so most are cut down to values that run.
fn tamed(mut instruction: Instruction, config: &Config) -> Instruction {
    let (loops, factors) = match &mut instruction.operation {
        Operation::Gemm(gemm) => {
            (&mut gemm.loops, vec![&mut gemm.dst, &mut gemm.src, &mut gemm.wgt])
        }
        Operation::Alu(alu) => (&mut alu.loops, vec![&mut alu.dst, &mut alu.src]),
        Operation::Load(transfer) | Operation::Store(transfer) => {
            for field in [
                &mut transfer.sram_base.0,
                &mut transfer.dram_base.0,
                &mut transfer.x_size,
                &mut transfer.x_stride,
            ] {
                *field %= 32;
            }
            transfer.y_size %= 4;
            if transfer.memory != MemoryType::Uop {
                let element = transfer.memory.dram_element_bytes(config);
                transfer.dram_base.0 += DATA.element(element).unwrap().0;
            }
            return instruction;
        }
        Operation::Finish => return instruction,
    };
    loops.uop_begin.0 %= 16;
    loops.uop_end.0 = loops.uop_begin.0 + loops.uop_end.0 % 16;
    (loops.iter_out, loops.iter_in) = (loops.iter_out % 16, loops.iter_in % 16);
    for factors in factors {
        (factors.outer, factors.inner) = (factors.outer % 16, factors.inner % 4);
    }
    instruction
}

fn job(input: &mut Unstructured) -> Result<Job> {
    let config = Config::from_json(input.choose(&CONFIGS)?).unwrap();
    let codec = Codec::new(&config);
    let noise = |length: u32| -> Vec<u8> {
        (0..length).map(|at| (at ^ at << 7).wrapping_mul(0x9e37_79b1).to_be_bytes()[0]).collect()
    };
    static NOISE: OnceLock<Vec<u8>> = OnceLock::new();
    let (mut micro_ops, data) =
        (noise(MICRO_OP_BYTES), NOISE.get_or_init(|| noise(DATA_BYTES)).clone());
    for bytes in micro_ops.as_chunks_mut().0 {
        let mut micro_op = codec.decode_micro_op(bytes);
        [micro_op.dst.0, micro_op.src.0, micro_op.wgt.0] =
            [micro_op.dst.0 % 24, micro_op.src.0 % 24, micro_op.wgt.0 % 8];
        *bytes = codec.encode_micro_op(&micro_op).unwrap();
    }
    let mut streams = vec![Vec::new()];
    while let Ok([how, bytes @ ..]) = <[u8; 17]>::try_from(input.bytes(17).unwrap_or_default()) {
        let tame = codec
            .decode(&bytes)
            .ok()
            .and_then(|instruction| codec.encode(&tamed(instruction, &config)).ok());
        streams.last_mut().unwrap().extend(if how % 8 == 7 {
            bytes
        } else {
            tame.unwrap_or_default()
        });
        streams.extend((how == 0xf0).then(Vec::new));
    }
    let mut buffers = vec![
        JobBuffer::new("uop", DeviceAddress(0), micro_ops),
        JobBuffer::new("data", DATA, data),
    ];
    for (nth, mut stream) in streams.into_iter().enumerate() {
        stream.extend(codec.encode(&Operation::Finish.into()).unwrap());
        buffers.push(JobBuffer::new(
            format!("s{nth}"),
            DeviceAddress(0x10_0010) + (nth << 20),
            stream,
        ));
    }
    let launch: Vec<String> = buffers[2..].iter().map(|buffer| buffer.name.clone()).collect();
    Ok(Job::new(config, buffers, &launch).unwrap())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let Ok(target) = input.choose(&["sim", "tsim", "tsim-axi128", "pynq"]) else { return };
    let Ok(kernels) = input.choose(&vta_sim::kernel_sets()).copied() else { return };
    let (target, Ok(job)) = (Target::preset(target).unwrap(), job(&mut input)) else { return };

    // Neither the checker nor the timing mode can know micro-ops that a STORE may have written.
    let mixes_buffers = job.streams().is_ok_and(|streams| {
        streams
            .iter()
            .flatten()
            .filter_map(Instruction::transfer)
            .filter(|transfer| transfer.x_size != 0)
            .any(|transfer| {
                (transfer.memory == MemoryType::Uop)
                    == (transfer
                        .dram_base
                        .address(transfer.memory.dram_element_bytes(job.config()))
                        >= DATA)
            })
    });
    let findings = job.check(target.core);
    let foreseen = findings.iter().any(|finding| finding.kind.stops_a_run());
    let timed = vta_fuzz::simulate(&job, &target, Mode::Timing, None);
    if mixes_buffers {
        return drop(vta_fuzz::simulate(&job, &target, Mode::Full, Some(kernels)));
    }
    let text = || job.disassemble();
    match vta_fuzz::simulate(&job, &target, Mode::Full, Some(kernels)) {
        Ok(fast) => {
            assert_eq!(timed.map(|timed| timed.cycles).ok(), Some(fast.cycles), "{}", text());
            if let Ok(plain) = vta_fuzz::simulate(&job, &target, Mode::Functional, Some("plain")) {
                assert!(plain.stored == fast.stored, "{kernels} differs:\n{}", text());
            }
            assert!(!foreseen, "false alarm: {findings:?}\n{}", text());
        }
        Err(RunError::Fault(fault)) => {
            let warned = findings.iter().any(|finding| {
                finding.severity == Severity::Error
                    || finding.kind == FindingKind::UninitialisedRead
            });
            assert!(warned, "the checker missed {fault}\n{}", text());
        }
        Err(_) => {}
    }
});
