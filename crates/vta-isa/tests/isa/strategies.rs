//! Random valid configurations, and random instructions that fit them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use vta_hw_config::{Config, Encoding, Scratchpad};
use vta_isa::{
    Alu, AluOp, ElementIndex, Factors, Gemm, Instruction, Loops, MemoryType, MicroOp, Operation,
    Padding, SramIndex, Tokens, Transfer,
};

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub fn config() -> impl Strategy<Value = Config> {
    let depths = (0..=14, 0..=12, 0..=11, 0..=12);
    (any::<bool>(), [2..=5, 2..=5, 3..=5], 0..=2, 1..=6, depths).prop_filter_map(
        "its fields do not fit",
        |(is_old, [inp, wgt, acc], batch, block, (uops, inps, wgts, accs))| {
            let keys = json!({
                "HW_VER": if is_old { "0.0.1" } else { "0.0.2" },
                "LOG_INP_WIDTH": inp, "LOG_WGT_WIDTH": wgt, "LOG_ACC_WIDTH": acc,
                "LOG_BATCH": batch, "LOG_BLOCK": block,
                "LOG_UOP_BUFF_SIZE": uops + 2,
                "LOG_INP_BUFF_SIZE": inps + batch + block + inp - 3,
                "LOG_WGT_BUFF_SIZE": wgts + 2 * block + wgt - 3,
                "LOG_ACC_BUFF_SIZE": accs + batch + block + acc - 3,
            });
            Config::from_json(&keys.to_string()).ok()
        },
    )
}

/// A value below `end`, often one of the two extremes.
fn below(end: u32) -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), Just(end - 1), 0..end, 0..end]
}

fn factors(depth: u32) -> impl Strategy<Value = Factors> {
    (below(depth), below(depth)).prop_map(|(outer, inner)| Factors { outer, inner })
}

fn loops(config: &Config) -> impl Strategy<Value = Loops> + use<> {
    let depth = config.depth(Scratchpad::Uop);
    (below(depth), below(2 * depth), below(1 << 14), below(1 << 14)).prop_map(
        |(begin, end, iter_out, iter_in)| Loops {
            uop_begin: SramIndex(begin),
            uop_end: SramIndex(end),
            iter_out,
            iter_in,
        },
    )
}

fn transfer(types: usize) -> impl Strategy<Value = Transfer> {
    let sizes = [(); 4].map(|()| below(1 << 16));
    let dram = prop_oneof![any::<u32>(), 0..4096u32];
    (0..types, dram, sizes, [(); 4].map(|()| below(16))).prop_map(
        |(code, dram, [sram, y_size, x_size, x_stride], [top, bottom, left, right])| Transfer {
            memory: MemoryType::ALL[code],
            sram_base: SramIndex(sram),
            dram_base: ElementIndex(dram),
            y_size,
            x_size,
            x_stride,
            padding: Padding { top, bottom, left, right },
        },
    )
}

pub fn instruction(config: &Config) -> impl Strategy<Value = Instruction> + use<> {
    let [_, wgt, inp, acc, _] = Scratchpad::ALL.map(|scratchpad| config.depth(scratchpad));
    let is_old = config.encoding() == Encoding::V1;
    let (types, ops, alu_src) = if is_old { (4, 4usize, inp) } else { (6, 5, acc) };
    let store = transfer(types).prop_map(move |store| match store.x_size {
        1.. if is_old => Transfer { memory: MemoryType::Out, ..store },
        _ => store,
    });
    let gemm = (any::<bool>(), loops(config), [acc, inp, wgt].map(factors))
        .prop_map(|(reset, loops, [dst, src, wgt])| Gemm { reset, loops, dst, src, wgt });
    let alu = (any::<(bool, bool, i16)>(), loops(config), [acc, alu_src].map(factors), 0..ops)
        .prop_map(|((reset, use_imm, imm), loops, [dst, src], op)| Alu {
            reset,
            loops,
            dst,
            src,
            op: AluOp::ALL[op],
            use_imm,
            imm,
        });
    let operation = prop_oneof![
        transfer(types).prop_map(Operation::Load),
        store.prop_map(Operation::Store),
        gemm.prop_map(Operation::Gemm),
        alu.prop_map(Operation::Alu),
        Just(Operation::Finish),
    ];
    (operation, any::<[bool; 4]>()).prop_map(
        |(operation, [pop_prev, pop_next, push_prev, push_next])| Instruction {
            tokens: Tokens { pop_prev, pop_next, push_prev, push_next },
            operation,
        },
    )
}

pub fn micro_op(config: &Config) -> impl Strategy<Value = MicroOp> + use<> {
    let [_, wgt, inp, acc, _] = Scratchpad::ALL.map(|scratchpad| config.depth(scratchpad));
    let src = if config.encoding() == Encoding::V1 { inp } else { inp.max(acc) };
    [acc, src, wgt].map(below).prop_map(|indices| {
        let [dst, src, wgt] = indices.map(SramIndex);
        MicroOp { dst, src, wgt }
    })
}

/// A configuration with a stream and micro-ops for it.
pub fn program() -> impl Strategy<Value = (Config, Vec<Instruction>, Vec<MicroOp>)> {
    config().prop_flat_map(|config| {
        let stream = prop::collection::vec(instruction(&config), 1..12);
        (Just(config), stream, prop::collection::vec(micro_op(&config), 1..6))
    })
}
