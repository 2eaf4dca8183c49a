//! Faults, limits, tokens and partial runs.

use std::time::Duration;

use vta_device_api::DeviceError;
use vta_hw_config::{Config, Core, Scratchpad};
use vta_isa::cores::Difference;
use vta_isa::{
    Alu, AluOp, Codec, DeviceAddress, Factors, Finding, FindingKind, Gemm, Instruction, MemoryType,
    Operation, Padding, Tokens, Transfer, Unit,
};
use vta_sim::{Engine, Mode, Options, kernel_sets};

use crate::support::{Program, TIMEOUT, micro_op, options, row, target};

const PUSH_NEXT: Tokens =
    Tokens { pop_prev: false, pop_next: false, push_prev: false, push_next: true };
const POP_PREV: Tokens =
    Tokens { pop_prev: true, pop_next: false, push_prev: false, push_next: false };

fn in_mode(mode: Mode) -> Options {
    let mut options = Options::default();
    options.mode = mode;
    options
}

/// The fault at which a program stops, which must be the same in every mode.
#[track_caller]
fn fault(program: &Program, core: Core) -> Finding {
    let [full, functional, timing] = [Mode::Full, Mode::Functional, Mode::Timing]
        .map(|mode| program.run(core, &in_mode(mode)).outcome);
    assert_eq!((&full, &full), (&functional, &timing));
    match full {
        Err(DeviceError::Fault(finding)) => *finding,
        other => panic!("no fault: {other:?}"),
    }
}

fn add_to_acc(program: &mut Program, entry: u32, imm: i16) {
    let loops = program.loops(0, &[micro_op(entry, entry, 0)], 1, 1);
    program.push(Operation::Alu(Alu {
        loops,
        op: AluOp::Add,
        use_imm: true,
        imm,
        ..Alu::default()
    }));
}

#[test]
fn a_fault_names_its_instruction_and_keeps_the_work_before_it() {
    let mut program = Program::new(Config::default());
    add_to_acc(&mut program, 3, 7);
    let mut outside = program.clone();
    outside.push(Operation::Store(row(MemoryType::Out, 0, 500, 1)));
    let loops = program.loops(0, &[micro_op(2000, 0, 0)], 49, 1);
    program.push(Operation::Gemm(Gemm {
        loops,
        dst: Factors { outer: 1, inner: 0 },
        ..Gemm::default()
    }));

    let (sram, dram) = (fault(&program, Core::Reference), fault(&outside, Core::Hls));
    assert_eq!((sram.kind, sram.instructions), (FindingKind::SramOutOfRange, vec![3]));
    assert_eq!((dram.kind, dram.instructions), (FindingKind::DramOutOfRange, vec![2]));
    assert_eq!(sram.listing, [program.stream[3].to_string()]);
    let state = program.run(Core::Reference, &Options::default());
    assert_eq!(state.scratchpads[Scratchpad::Acc as usize][48..64], [7; 16]);
}

#[test]
fn a_nest_is_judged_again_when_its_micro_ops_change() {
    let mut program = Program::new(Config::default());
    for first in [0, 2047] {
        let loops = program.loops(0, &[micro_op(first, 0, 0)], 2, 1);
        program.push(Operation::Gemm(Gemm {
            loops,
            dst: Factors { outer: 1, inner: 0 },
            ..Gemm::default()
        }));
    }
    assert_eq!(fault(&program, Core::Reference).instructions, [3]);
}

#[test]
fn micro_ops_that_a_store_wrote_are_loaded() {
    let mut program = Program::new(Config::default());
    let scratch = program.place(MemoryType::Out, &[0; 16]);
    // Four bytes of 1 are the micro-op with dst 0x101.
    add_to_acc(&mut program, 0, 1);
    program.push(Operation::Store(row(MemoryType::Out, 0, scratch, 1)));
    add_to_acc(&mut program, 0, 5);
    program.stream[3] = Operation::Load(row(MemoryType::Uop, 0, scratch * 4, 1)).into();
    let state = program.run(Core::Reference, &options(kernel_sets()[0], 1));
    assert_eq!(state.scratchpads[Scratchpad::Acc as usize][0x101 * 16..][..16], [5; 16]);
}

#[test]
fn tokens_decide_the_order_and_last_across_launches() {
    let config = Config::default();
    let mut waits = Program::new(config);
    waits.stream.push(Instruction::token_only(Unit::Compute, POP_PREV));
    assert_eq!(fault(&waits, Core::Reference).kind, FindingKind::Deadlock);

    let mut gives = Program::new(config);
    gives.stream.push(Instruction::token_only(Unit::Load, PUSH_NEXT));
    let mut engine = gives.engine(Core::Reference, &Options::default());
    assert!(gives.run_on(&mut engine).outcome.is_ok());
    assert!(waits.run_on(&mut engine).outcome.is_ok());
    assert!(waits.run_on(&mut engine).outcome.is_err());

    // The GEMM stands before the LOAD that it waits for.
    let mut late = Program::new(config);
    late.load(MemoryType::Wgt, 0, &[2; 256]);
    let loops = late.loops(0, &[micro_op(0, 0, 0)], 1, 1);
    late.stream.push(Instruction {
        tokens: POP_PREV,
        operation: Operation::Gemm(Gemm { loops, ..Gemm::default() }),
    });
    late.load(MemoryType::Inp, 0, &[3; 16]);
    late.stream[3].tokens = PUSH_NEXT;
    let state = late.run(Core::Reference, &Options::default());
    assert_eq!(state.scratchpads[Scratchpad::Acc as usize][..16], [96; 16]);
}

#[test]
fn an_engine_that_has_run_other_streams_counts_as_a_fresh_one() {
    let [mut short, mut long] = [(); 2].map(|()| Program::new(Config::default()));
    add_to_acc(&mut short, 0, 1);
    (0..200).for_each(|entry| add_to_acc(&mut long, entry, 1));
    let cycles = |engine: &mut Engine, program: &Program, address| {
        let ran =
            engine.run(&program.encoded(), DeviceAddress(address), &mut program.memory(), TIMEOUT);
        ran.unwrap().cycles.unwrap()
    };
    let fresh = || short.engine(Core::Chisel, &Options::default());
    let mut used = fresh();
    for (program, address) in [(&long, 0), (&long, 0), (&long, 48), (&short, 48), (&long, 48)] {
        assert_eq!(cycles(&mut used, program, address), cycles(&mut fresh(), program, address));
    }
    assert_eq!(used.entries(Scratchpad::Acc, 0..2).unwrap(), [[5; 16], [4; 16]].concat());

    let mut broken = long.encoded();
    broken[300 * 16] = 7;
    for _ in 0..2 {
        let ran = used.run(&broken, DeviceAddress(0), &mut long.memory(), TIMEOUT);
        assert!(
            matches!(&ran, Err(DeviceError::Fault(bad)) if bad.instructions == [300]),
            "{ran:?}"
        );
    }
}

#[test]
fn only_hardware_cores_stop_at_their_queue_sizes() {
    let tokens = |runs: &[(Unit, Tokens, usize)]| {
        let stream = runs
            .iter()
            .flat_map(|&(unit, tokens, count)| vec![Instruction::token_only(unit, tokens); count]);
        Program { stream: stream.collect(), ..Program::new(Config::default()) }
    };
    let runs = |program: &Program, core| program.run(core, &Options::default()).outcome.is_ok();
    let (compute, load) = (Unit::Compute, Unit::Load);

    let full =
        tokens(&[(compute, POP_PREV, 1), (compute, Tokens::default(), 600), (load, PUSH_NEXT, 1)]);
    assert!(runs(&full, Core::Reference));
    assert_eq!(fault(&full, Core::Hls).message, Difference::FullQueue.explanation());

    let ahead = tokens(&[(load, PUSH_NEXT, 300), (compute, POP_PREV, 300)]);
    assert!(runs(&ahead, Core::Reference) && runs(&ahead, Core::Hls));
    assert_eq!(fault(&ahead, Core::Chisel).instructions, [255]);

    // As many tokens, but popped as they come.
    let pairs = [(load, PUSH_NEXT, 1), (compute, POP_PREV, 1)].repeat(300);
    assert!(runs(&tokens(&pairs), Core::Chisel));
}

#[test]
fn hls_pads_a_load_without_data_and_says_so() {
    let mut program = Program::new(Config::default());
    program.load(MemoryType::Inp, 0, &[9; 48]);
    let padding = Padding { left: 2, ..Padding::default() };
    program.push(Operation::Load(Transfer { padding, ..row(MemoryType::Inp, 0, 0, 0) }));
    for (core, zeroed) in [(Core::Reference, 0), (Core::Hls, 32), (Core::Chisel, 0)] {
        let state = program.run(core, &Options::default());
        let inp = &state.scratchpads[Scratchpad::Inp as usize][..48];
        assert_eq!(inp.iter().position(|&value| value == 9), Some(zeroed), "{core}");
        let named: Vec<_> =
            state.outcome.unwrap().findings.into_iter().map(|found| found.instructions).collect();
        assert_eq!(named, vec![vec![1]; zeroed / 32], "{core}");
    }

    program.push(Operation::Load(Transfer { padding, ..row(MemoryType::Inp, 2047, 0, 0) }));
    assert!(program.run(Core::Reference, &Options::default()).outcome.is_ok());
    assert_eq!(fault(&program, Core::Hls).kind, FindingKind::SramOutOfRange);
}

#[test]
fn a_run_stops_after_the_chosen_instruction() {
    let mut program = Program::new(Config::default());
    add_to_acc(&mut program, 1, 200);
    add_to_acc(&mut program, 1, 1000);
    for core in Core::ALL {
        let mut engine = program.engine(core, &Options::default());
        engine.run_until(&program.encoded(), 2, &mut program.memory(), TIMEOUT).unwrap();
        assert_eq!(engine.entries(Scratchpad::Acc, 1..2).unwrap(), [200; 16]);
        assert_eq!(engine.entries(Scratchpad::Out, 1..2).unwrap(), [-56; 16]);
        assert!(engine.entries(Scratchpad::Acc, 0..2049).is_err());
        assert!(engine.run_until(&program.encoded(), 99, &mut program.memory(), TIMEOUT).is_err());
    }
}

#[test]
fn an_endless_instruction_is_refused_timed_out_or_only_counted() {
    for is_gemm in [true, false] {
        let mut program = Program::new(Config::default());
        let loops = program.loops(0, &[micro_op(0, 0, 0); 2048], 16383, 16383);
        program.push(match is_gemm {
            true => Operation::Gemm(Gemm { loops, ..Gemm::default() }),
            false => Operation::Alu(Alu { loops, ..Alu::default() }),
        });
        let refused = program.run(Core::Reference, &Options::default()).outcome;
        assert!(matches!(refused, Err(DeviceError::InvalidArgument(_))), "{refused:?}");
        let counted = program.run(Core::Reference, &in_mode(Mode::Timing)).outcome.unwrap();
        assert!(counted.cycles.unwrap() >= loops.steps());

        for set in kernel_sets() {
            let mut unlimited = options(set, 1);
            unlimited.max_steps = u64::MAX;
            let mut engine = program.engine(Core::Reference, &unlimited);
            let timeout = Duration::from_millis(1);
            let ended =
                engine.run(&program.encoded(), DeviceAddress(0), &mut program.memory(), timeout);
            assert!(matches!(ended, Err(DeviceError::LaunchTimedOut { .. })), "{set}: {ended:?}");
        }
    }
}

#[test]
fn arbitrary_bits_end_alike_in_all_kernels_and_never_panic() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut ran = 0;
    for case in 0..5 * crate::random::cases() as usize {
        let mut program = Program::new(crate::random::config(&mut rng));
        program.dram = crate::random::bytes(&mut rng, 4096);
        let codec = Codec::new(&program.config);
        for _ in 0..rng.u8(1..4) {
            // Few bits are set, so that most fields are small.
            let body = (0..rng.u8(..10)).fold(0, |bits, _| bits | 1 << rng.u8(7..128));
            let steps =
                Alu { loops: program.loops(0, &[micro_op(1, 2, 3)], 1, 2), ..Alu::default() };
            let base = [
                Operation::Load(row(MemoryType::Uop, 0, 0, rng.u32(..2))),
                Operation::Store(row(MemoryType::Out, 0, 0, 1)),
                Operation::Gemm(Gemm { loops: steps.loops, ..Gemm::default() }),
                Operation::Alu(steps),
            ][rng.usize(..4)];
            let bits = u128::from_le_bytes(codec.encode(&base.into()).unwrap()) ^ body;
            program.stream.extend(codec.decode(&bits.to_le_bytes()));
        }
        let [plain, fast] = ["plain", kernel_sets()[0]].map(|set| {
            let mut limited = options(set, 1);
            limited.max_steps = 300;
            program.run(Core::ALL[case % 3], &limited)
        });
        fast.assert_is(&plain, &format!("case {case}"));
        ran += usize::from(plain.outcome.is_ok());
    }
    assert!(ran as u64 > crate::random::cases() / 3, "only {ran} cases ran to their end");
}

#[test]
fn unknown_kernels_are_refused_with_the_choices() {
    let opened = Engine::new(Config::default(), &target(Core::Reference), &options("mmx", 1));
    let message = opened.unwrap_err().to_string();
    assert!(message.contains("`mmx`") && message.contains("plain"), "{message}");
}
