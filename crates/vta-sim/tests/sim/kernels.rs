//! Every set of kernels that this host can run gives what the plain version gives.

use fastrand::Rng;
use vta_hw_config::{Config, Core, Scratchpad};
use vta_isa::{Alu, AluOp, Factors, Gemm, MemoryType, Operation};
use vta_sim::kernel_sets;

use crate::random;
use crate::support::{Program, micro_op, options, row};

fn assert_all_sets_agree(program: &Program, core: Core, case: &str) {
    let expected = program.run(core, &options("plain", 1));
    assert!(expected.outcome.is_ok(), "{case}: {:?}", expected.outcome);
    for set in kernel_sets().into_iter().filter(|&set| set != "plain") {
        let case = format!("{case} with {set} on {core}, {}", program.config);
        program.run(core, &options(set, 1)).assert_is(&expected, &case);
    }
}

/// CI names the sets that it means to test, so that a missing one is not passed over.
#[test]
fn the_host_has_the_sets_that_ci_expects() {
    let expected = std::env::var("VTA_EXPECT_KERNELS").unwrap_or_else(|_| "plain".into());
    for set in expected.split(',') {
        assert!(kernel_sets().contains(&set), "no {set} in {:?}", kernel_sets());
    }
}

#[test]
fn random_programs_agree_on_every_core_and_geometry() {
    for seed in 0..random::cases() {
        let mut rng = Rng::with_seed(seed);
        let (config, core) = (random::config(&mut rng), Core::ALL[seed as usize % 3]);
        let program = random::program(&mut rng, config, core);
        assert_all_sets_agree(&program, core, &format!("seed {seed}"));
    }
}

/// The third launch is a replay, and then the data, the micro-ops or the buffer's size change under it.
#[test]
fn a_repeated_launch_agrees_with_one_that_is_worked_out_anew() {
    for seed in 0..random::cases() / 10 {
        let mut rng = Rng::with_seed(seed);
        let core = Core::ALL[seed as usize % 3];
        let mut program = Program::new(Config::default());
        program.load(MemoryType::Inp, 0, &random::bytes(&mut rng, 16 * 40));
        program.load(MemoryType::Wgt, 0, &random::bytes(&mut rng, 256 * 2));
        let micro_op_byte = program.dram.len();
        let loops = program.loops(0, &[micro_op(0, 0, 0)], 1, 30);
        let each = Factors { outer: 0, inner: 1 };
        program.push(Operation::Gemm(Gemm { loops, dst: each, src: each, ..Gemm::default() }));
        let first = program.place(MemoryType::Out, &[0; 16 * 30]);
        program.push(Operation::Store(row(MemoryType::Out, 0, first, 30)));
        let mut engines = [(); 2].map(|()| program.engine(core, &options(kernel_sets()[0], 1)));
        for launch in 0..10 {
            match (launch % 4, rng.u8(..3)) {
                (3, 0) => program.dram[micro_op_byte] ^= 1,
                (3, 1) => program.dram.truncate(program.dram.len() - 16),
                _ => program.dram[rng.usize(..micro_op_byte)] ^= 0x55,
            }
            let repeated = program.run_on(&mut engines[0]);
            let anew = program.run_from_page(launch, &mut engines[1]);
            repeated.assert_is(&anew, &format!("seed {seed}"));
        }
    }
}

/// Each stream depends on what the others have left: the micro-ops, ACC, and whether OUT agrees with it.
#[test]
fn streams_that_take_turns_agree_with_ones_that_are_worked_out_anew() {
    for seed in 0..random::cases() / 40 {
        let mut rng = Rng::with_seed(seed);
        let core = Core::ALL[seed as usize % 3];
        let mut programs = [(); 5].map(|()| Program::new(Config::default()));
        let [low, high, multiplies, loads_sums, stores] = &mut programs;
        let loops = low.loops(0, &[micro_op(0, 0, 0)], 1, 30);
        high.loops(0, &[micro_op(5, 3, 1)], 1, 30);
        multiplies.load(MemoryType::Inp, 0, &random::bytes(&mut rng, 16 * 40));
        multiplies.load(MemoryType::Wgt, 0, &random::bytes(&mut rng, 256 * 2));
        let each = Factors { outer: 0, inner: 1 };
        multiplies.push(Operation::Gemm(Gemm { loops, dst: each, src: each, ..Gemm::default() }));
        loads_sums.load(MemoryType::Acc, 10, &random::bytes(&mut rng, 64 * 3));
        let first = stores.place(MemoryType::Out, &[0; 16 * 30]);
        stores.push(Operation::Store(row(MemoryType::Out, 0, first, 30)));
        // Very short streams are not remembered.
        for program in &mut programs {
            (0..32).for_each(|_| program.push(Operation::Load(row(MemoryType::Acc, 0, 0, 0))));
        }

        let mut engines = [(); 2].map(|()| programs[0].engine(core, &options(kernel_sets()[0], 1)));
        let turns: [usize; 6] = std::array::from_fn(|_| rng.usize(..programs.len()));
        for (launch, &usual) in (0..48).zip(turns.iter().cycle()) {
            let program =
                &programs[if rng.u8(..8) == 0 { rng.usize(..programs.len()) } else { usual }];
            let repeated = program.run_on(&mut engines[0]);
            let anew = program.run_from_page(launch, &mut engines[1]);
            repeated.assert_is(&anew, &format!("launch {launch} of seed {seed}"));
        }
    }
}

#[test]
fn the_lowest_values_multiply_exactly_and_sums_wrap() {
    let wide = r#"{"LOG_INP_WIDTH": 4, "LOG_WGT_WIDTH": 4}"#;
    for (config, lowest) in [("{}", &[0x80][..]), (wide, &[0, 0x80])] {
        let mut program = Program::new(Config::from_json(config).unwrap());
        program.load(MemoryType::Inp, 0, &lowest.repeat(16));
        program.load(MemoryType::Wgt, 0, &lowest.repeat(256));
        // One step by itself, and enough of them to be planned and to pass 2^32.
        for (dst, outer, inner) in [(0, 1, 1), (1, 4099, 5)] {
            let loops = program.loops(0, &[micro_op(dst, 0, 0)], outer, inner);
            program.push(Operation::Gemm(Gemm { loops, ..Gemm::default() }));
        }
        let step = 16_i64 << (2 * (8 * lowest.len() - 1));
        let expected = [[step as i32; 16], [(step * 4099 * 5) as i32; 16]].concat();
        for set in kernel_sets() {
            let state = program.run(Core::Reference, &options(set, 1));
            assert_eq!(state.scratchpads[Scratchpad::Acc as usize][..32], expected, "{set}");
        }
    }
}

#[test]
fn nests_that_cover_a_tile_or_nearly_agree() {
    for seed in 0..random::cases() / 4 {
        let mut rng = Rng::with_seed(seed);
        let mut program = Program::new(Config::default());
        // Small values too, which are amounts that leave something of a shift.
        let values = (0..16 * 1024).map(|_| rng.i32(..) >> rng.choice([0, 28]).unwrap());
        program.load(MemoryType::Acc, 0, &Vec::from_iter(values.flat_map(i32::to_le_bytes)));
        for _ in 0..12 {
            let [count, inner, outer] = [5, 12, 5].map(|end| rng.u32(1..end));
            // Each loop goes on where the one inside it ends, but for a rare slip.
            let [(dsts, dst), (srcs, src)] = [(); 2].map(|()| {
                let (first, step) = (rng.u32(..8) + 500 * rng.u32(..2), rng.u32(..3));
                let mut slip = || u32::from(rng.u8(..8) == 0);
                let indices = Vec::from_iter((0..count).map(|nth| first + nth * step + slip()));
                let advance = if slip() == 1 { step.min(1) } else { count * step + slip() };
                (indices, Factors { inner: advance, outer: inner * advance + slip() })
            });
            let micro_ops = Vec::from_iter(dsts.iter().zip(srcs).map(|(&d, s)| micro_op(d, s, 0)));
            let loops = program.loops(rng.u32(..4), &micro_ops, outer, inner);
            let (op, use_imm) =
                (rng.choice([AluOp::Add, AluOp::Shr, AluOp::Max]).unwrap(), rng.u8(..3) == 0);
            program.push(match rng.u8(..8) {
                0 => Operation::Gemm(Gemm { reset: true, loops, dst, ..Gemm::default() }),
                _ => Operation::Alu(Alu { reset: false, loops, dst, src, op, use_imm, imm: 3 }),
            });
        }
        assert_all_sets_agree(&program, Core::Reference, &format!("seed {seed}"));
    }
}

#[test]
fn matrix_products_of_every_tile_shape_agree() {
    let mut rng = Rng::with_seed(3);
    let mut program = random::filling(&mut rng, Config::default());
    for (rows, columns) in (1..=13).flat_map(|rows| (1..=7).map(move |columns| (rows, columns))) {
        let terms = rng.u32(1..4);
        let mut micro_ops = Vec::new();
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)))
        {
            // A rare slip takes a column out of its block.
            let dst = 16 * column + row + u32::from(rng.u8(..60) == 0);
            micro_ops
                .extend((0..terms).map(|term| micro_op(dst, 3 * row + term, 5 * column + term)));
        }
        let loops = program.loops(0, &micro_ops, 1, 40);
        let (src, wgt) = (Factors { outer: 0, inner: 1 }, Factors { outer: 0, inner: 2 });
        program.push(Operation::Gemm(Gemm { loops, src, wgt, ..Gemm::default() }));
    }
    assert_all_sets_agree(&program, Core::Reference, "matrix products");
}

/// Signs that match make a sum as large as it can be, and the sizes lie about where 16 bits end.
#[test]
fn small_weights_multiply_exactly_up_to_where_their_sums_would_overflow() {
    for seed in 0..random::cases() / 4 {
        let (mut rng, mut program) = (Rng::with_seed(seed), Program::new(Config::default()));
        let highest = [127, rng.i8(..), -128][rng.usize(..5) % 3];
        let (size, spread) = ([31, 32, rng.i8(20..70)][rng.usize(..3)], rng.i8(0..2));
        let mut weights = vec![0_i8; 8 * 256];
        // The first term stays zero, so that the others are looked at.
        for row in weights[256..].as_chunks_mut::<16>().0 {
            match rng.u8(..40) {
                0 => row.fill_with(|| -size - rng.i8(0..=spread)),
                1 => row.fill_with(|| size + rng.i8(0..=spread)),
                2 => row.fill_with(|| if rng.bool() { size } else { -size }),
                3 => [row[0], row[2]] = [rng.i8(60..), rng.i8(..)],
                4 => [row[13], row[15]] = [-128, rng.i8(-2..2)],
                _ => row.fill_with(|| rng.i8(-9..9)),
            }
        }
        let extreme = |is_high: bool| if is_high { highest } else { -128 };
        let worst = weights.as_chunks::<16>().0.iter().flat_map(|row| {
            [row.map(|weight| extreme(weight > 0)), row.map(|weight| extreme(weight < 0))]
        });
        program.load(MemoryType::Inp, 0, bytemuck::cast_slice(&Vec::from_iter(worst)));
        program.load(MemoryType::Wgt, 0, bytemuck::cast_slice(&weights));
        // Every input meets every weight.
        let loops = program.loops(0, &[micro_op(0, 0, 0)], 8, 256);
        let [dst, src, wgt] =
            [(256, 1), (0, 1), (1, 0)].map(|(outer, inner)| Factors { outer, inner });
        program.push(Operation::Gemm(Gemm { reset: false, loops, dst, src, wgt }));
        assert_all_sets_agree(&program, Core::Reference, &format!("seed {seed}"));
    }
}

/// Each tap is a GEMM of its own over the pixels that it reaches, and the next operands are loaded
/// into the other bank, the same one, or across both.
#[test]
fn convolutions_split_over_many_instructions_agree() {
    for seed in 0..random::cases() / 20 {
        let (mut rng, mut program) = (Rng::with_seed(seed), Program::new(Config::default()));
        let (side, blocks, taps) = (rng.u32(6..12), rng.u32(1..6), rng.u32(1..10));
        let (area, bits) = (side * side, rng.u32(3..9));
        for step in 0..6 {
            let bank = [step % 2 * 2, rng.u32(..3)][usize::from(rng.u8(..4) == 0)];
            let (inp, wgt) = (bank * area / 2, bank * blocks * taps / 2);
            let weights = random::bytes(&mut rng, (blocks * taps * 256) as usize);
            let narrowed = |byte: u8| (byte.cast_signed() >> (8 - bits)).cast_unsigned();
            program.load(MemoryType::Wgt, wgt, &Vec::from_iter(weights.into_iter().map(narrowed)));
            program.load(MemoryType::Inp, inp, &random::bytes(&mut rng, area as usize * 16));
            for tap in 0..taps {
                let [(top, row), (left, column)] =
                    [tap / 3, tap % 3].map(|at| (u32::from(at == 0), u32::from(at == 2)));
                let rows = Vec::from_iter((0..side - top - row).map(|y| {
                    micro_op((y + top) * side + left, inp + (y + row) * side + column, wgt + tap)
                }));
                let loops = program.loops(0, &rows, blocks, side - left - column);
                let [dst, src, wgt] =
                    [(area, 1), (0, 1), (taps, 0)].map(|(outer, inner)| Factors { outer, inner });
                let reset = rng.u8(..40) == 0;
                program.push(Operation::Gemm(Gemm { reset, loops, dst, src, wgt }));
            }
        }
        // GEMMs are planned once they have come often enough.
        program.stream = program.stream.repeat(4);
        assert_all_sets_agree(&program, Core::ALL[seed as usize % 3], &format!("seed {seed}"));
    }
}

/// A diagonal matrix, or rarely one with a single weight beside its diagonal.
fn nearly_diagonal(rng: &mut Rng) -> Vec<u8> {
    let mut weights = vec![0; 256];
    (0..16).for_each(|lane| weights[17 * lane] = rng.u8(..));
    if rng.u8(..24) == 0 {
        weights[rng.usize(..256)] = rng.u8(1..);
    }
    weights
}

/// Epilogues and curves over parts of a tile, between which their operands are replaced, and their
/// results are stored or become operands themselves.
#[test]
fn chains_of_lane_wise_instructions_agree() {
    for seed in 0..random::cases() / 4 {
        let mut rng = Rng::with_seed(seed);
        let mut program = Program::new(Config::default());
        let core = Core::ALL[seed as usize % 3];
        let (blocks, area) = (rng.u32(1..4), rng.u32(130..170));
        let values = |rng: &mut Rng, entries: u32| {
            let (high, bits) = ([15, u32::MAX][rng.usize(..2)], rng.u32(..24));
            let values = (0..16 * entries).map(|_| rng.u32(..=high).cast_signed() >> (bits & !15));
            Vec::from_iter(values.flat_map(i32::to_le_bytes))
        };
        program.load(MemoryType::Acc, 0, &values(&mut rng, 604));
        program.load(MemoryType::Inp, 0, &random::bytes(&mut rng, 16 * 600));
        for _ in 0..30 {
            let skipped = if rng.bool() { 0 } else { rng.u32(..30) };
            // The Chisel core stops at an operand that the step before has written.
            let is_in_tile = rng.u8(..12) == 0 && core != Core::Chisel;
            let table = if is_in_tile { rng.u32(..600) } else { 600 };
            let along = |inner, outer| Factors { outer, inner };
            let dst = along(1, area);
            let mut loops =
                |src| program.loops(0, &[micro_op(skipped, src, 0)], blocks, area - skipped);
            let operation = match rng.u8(..12) {
                0..4 => {
                    let (loops, reset) = (loops(rng.u32(..2)), rng.u8(..6) == 0);
                    let weights =
                        Vec::from_iter((0..blocks).flat_map(|_| nearly_diagonal(&mut rng)));
                    program.load(MemoryType::Wgt, 0, &weights);
                    Operation::Gemm(Gemm { reset, loops, dst, src: dst, wgt: along(0, 1) })
                }
                4..10 => {
                    let op = rng.choice([AluOp::Add, AluOp::Shr, AluOp::Max, AluOp::Min]).unwrap();
                    let (use_imm, imm) = (rng.bool(), rng.i16(-3..16));
                    let (loops, src) =
                        if use_imm { (loops(skipped), dst) } else { (loops(table), along(0, 1)) };
                    program.load(MemoryType::Acc, 600, &values(&mut rng, blocks));
                    let imm = if use_imm { imm } else { 0 };
                    Operation::Alu(Alu { reset: false, loops, dst, src, op, use_imm, imm })
                }
                10 => {
                    let first = program.place(MemoryType::Inp, &random::bytes(&mut rng, 16 * 40));
                    Operation::Load(row(MemoryType::Inp, rng.u32(..560), first, 40))
                }
                _ => {
                    let first = program.place(MemoryType::Out, &[0; 16 * 100]);
                    Operation::Store(row(MemoryType::Out, rng.u32(..400), first, 100))
                }
            };
            program.push(operation);
        }
        // So that the reference core, too, computes in batches.
        program.stream = program.stream.repeat(2);
        let loops = program.loops(0, &[micro_op(700, 0, 0)], 200, 200);
        program.push(Operation::Gemm(Gemm {
            loops,
            dst: Factors { outer: 1, inner: 1 },
            ..Gemm::default()
        }));
        assert_all_sets_agree(&program, core, &format!("seed {seed}"));
    }
}

#[test]
fn depthwise_convolutions_agree() {
    for seed in 0..random::cases() / 10 {
        let mut rng = Rng::with_seed(seed);
        let mut program = Program::new(Config::default());
        let (height, width, taps) = (rng.u32(3..9), rng.u32(3..10), rng.u32(1..16));
        // The taps of a row are neighbours, dilated, or all on one pixel.
        let (taps_in_row, dilation) = (rng.u32(3..8), rng.choice([1, 1, 2, 0]).unwrap());
        let place = |tap: u32| tap / taps_in_row * 16 + tap % taps_in_row * dilation;
        // No entry follows the last that is read.
        let last = 200 + (0..taps).map(place).max().unwrap() + (height - 1) * 16 + width - 1;
        program.load(MemoryType::Inp, 0, &random::bytes(&mut rng, 16 * (last as usize + 1)));
        let weights = Vec::from_iter((0..2 * taps).flat_map(|_| nearly_diagonal(&mut rng)));
        program.load(MemoryType::Wgt, 0, &weights);
        let micro_ops = Vec::from_iter((0..2 * taps).map(|nth| {
            let (block, tap) = (nth % 2, nth / 2);
            micro_op(200 * block, 200 * block + place(tap), nth)
        }));
        let loops = program.loops(0, &micro_ops, height, width);
        let [dst, src] = [width, 16].map(|outer| Factors { outer, inner: 1 });
        program.push(Operation::Gemm(Gemm { loops, dst, src, ..Gemm::default() }));
        // GEMMs are planned once they have come often enough.
        program.stream = program.stream.repeat(20);
        assert_all_sets_agree(&program, Core::ALL[seed as usize % 3], &format!("seed {seed}"));
    }
}

/// A mean over few channels is so many GEMMs, since a longer one would reuse its accumulators too soon.
#[test]
fn a_sum_of_many_tiny_gemms_agrees() {
    let mut rng = Rng::with_seed(0);
    let mut program = Program::new(Config::default());
    program.load(MemoryType::Inp, 0, &random::bytes(&mut rng, 16 * 140));
    program.load(MemoryType::Wgt, 0, &nearly_diagonal(&mut rng));
    let loads = program.stream.len();
    for pixel in 0..70 {
        let loops = program.loops(0, &[micro_op(0, pixel, 0)], 1, 2);
        let [dst, src] = [1, 70].map(|inner| Factors { outer: 0, inner });
        program.push(Operation::Gemm(Gemm { loops, dst, src, ..Gemm::default() }));
    }
    // They are planned only after some hundred rounds, each of which a store ends.
    let first = program.place(MemoryType::Out, &[0; 16 * 2]);
    program.push(Operation::Store(row(MemoryType::Out, 0, first, 2)));
    let rounds = program.stream.split_off(loads).repeat(280);
    program.stream.extend(rounds);
    assert_all_sets_agree(&program, Core::Hls, "tiny GEMMs");
}

#[test]
fn nests_too_long_for_one_plan_or_sweep_agree() {
    let mut rng = Rng::with_seed(1);
    let mut program = random::filling(&mut rng, Config::default());
    let factors = |outer, inner| Factors { outer, inner };
    let micro_ops = [micro_op(0, 3, 1), micro_op(1, 0, 2), micro_op(0, 7, 5)];
    for (outer, inner, dst, src, wgt) in [
        (130, 90, factors(1, 0), factors(2, 1), factors(0, 1)),
        (130, 90, factors(1, 2), factors(2, 1), factors(3, 1)),
        (15, 6000, factors(5, 0), factors(1, 0), factors(1, 0)),
    ] {
        let loops = program.loops(0, &micro_ops, outer, inner);
        program.push(Operation::Gemm(Gemm { reset: false, loops, dst, src, wgt }));
        program.push(Operation::Alu(Alu { loops, dst, src, op: AluOp::Add, ..Alu::default() }));
    }
    assert_all_sets_agree(&program, Core::Reference, "long nests");
}

#[test]
fn a_stream_of_more_nests_than_are_remembered_agrees() {
    let mut rng = Rng::with_seed(2);
    let mut program = Program::new(Config::default());
    let loops = program.loops(0, &[micro_op(0, 0, 0)], 2, 1);
    for nth in 0..140_000 {
        let (dst, imm) = (Factors { outer: 1 + nth % 2000, inner: 0 }, rng.i16(..));
        let alu = Alu { loops, dst, src: dst, op: AluOp::Add, use_imm: true, imm, reset: false };
        program.push(Operation::Alu(alu));
    }
    assert_all_sets_agree(&program, Core::Chisel, "many nests");
}

#[test]
fn a_shift_by_a_tensor_is_reported_just_when_its_amounts_tell_the_cores_apart() {
    for (amount, imm, is_reported) in [(15, 0, false), (16, 0, true), (-1, 0, true), (3, -1, true)]
    {
        let mut program = Program::new(Config::default());
        let values = [[-1 << 20; 16], [7; 16], [amount; 16]].concat();
        let bytes: Vec<u8> = values.into_iter().flat_map(i32::to_le_bytes).collect();
        program.load(MemoryType::Acc, 0, &bytes);
        let loops = program.loops(0, &[micro_op(0, 2, 0)], 1, 2);
        let dst = Factors { outer: 0, inner: 1 };
        program.push(Operation::Alu(Alu { loops, dst, op: AluOp::Shr, imm, ..Alu::default() }));
        for core in [Core::Hls, Core::Chisel] {
            assert_all_sets_agree(&program, core, "a shift by a tensor");
            let state = program.run(core, &options(kernel_sets()[0], 1));
            assert_eq!(state.outcome.unwrap().findings.len(), usize::from(is_reported), "{amount}");
            assert!(is_reported || state.scratchpads[Scratchpad::Out as usize][0] == -32);
        }
    }
}
