//! A plain interpreter that shares no logic with the checker. Values are hashes of how they were
//! made, so any change in the order of two conflicting accesses shows.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use vta_hw_config::Config;
use vta_isa::{Factors, Instruction, MemoryType, MicroOp, Operation, SramIndex, Transfer, Unit};

/// A scratchpad entry, or 16 bytes of DRAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Inp(u32),
    Wgt(u32),
    Acc(u32),
    Dram(u32),
}

/// One cell that is written, and those that its value comes from.
pub type Step = (Cell, Vec<Cell>);

/// Each element's scratchpad entry and DRAM cells.
fn elements(transfer: &Transfer) -> Vec<(u32, Vec<Cell>)> {
    let cells = u32::try_from(transfer.memory.dram_element_bytes(&Config::default()) / 16).unwrap();
    let element = |nth| {
        let index = transfer.dram_base.0
            + nth / transfer.x_size * transfer.x_stride
            + nth % transfer.x_size;
        (transfer.sram_base.0 + nth, (index * cells..(index + 1) * cells).map(Cell::Dram).collect())
    };
    (0..transfer.y_size * transfer.x_size).map(element).collect()
}

/// What an instruction does, with `micro_ops` in the UOP scratchpad throughout.
pub fn steps(instruction: &Instruction, micro_ops: &[MicroOp]) -> Vec<Step> {
    let mut steps = Vec::new();
    match (instruction.operation, instruction.loops()) {
        (Operation::Load(load), _) if load.memory != MemoryType::Uop => {
            let cell = match load.memory {
                MemoryType::Inp => Cell::Inp,
                MemoryType::Wgt => Cell::Wgt,
                _ => Cell::Acc,
            };
            steps.extend(elements(&load).into_iter().map(|(entry, dram)| (cell(entry), dram)));
        }
        (Operation::Store(store), _) => {
            steps.extend(
                elements(&store).into_iter().map(|(entry, dram)| (dram[0], vec![Cell::Acc(entry)])),
            );
        }
        (operation, Some(loops)) => {
            for round in 0..loops.iter_out * loops.iter_in {
                let at = |base: SramIndex, by: Factors| {
                    base.0 + round / loops.iter_in * by.outer + round % loops.iter_in * by.inner
                };
                steps.extend(micro_ops[loops.micro_ops()].iter().map(|op| match operation {
                    Operation::Gemm(gemm) if gemm.reset => {
                        (Cell::Acc(at(op.dst, gemm.dst)), vec![])
                    }
                    Operation::Gemm(gemm) => {
                        let dst = Cell::Acc(at(op.dst, gemm.dst));
                        (
                            dst,
                            vec![
                                dst,
                                Cell::Inp(at(op.src, gemm.src)),
                                Cell::Wgt(at(op.wgt, gemm.wgt)),
                            ],
                        )
                    }
                    Operation::Alu(alu) => {
                        let dst = Cell::Acc(at(op.dst, alu.dst));
                        (dst, vec![dst, Cell::Acc(at(op.src, alu.src))])
                    }
                    _ => unreachable!(),
                }));
            }
        }
        _ => {}
    }
    steps
}

/// The (pusher, popper) of each token that an instruction pops, and of each that it pushes.
pub fn tokens(instruction: &Instruction) -> [Vec<(usize, usize)>; 2] {
    let (unit, bits) = (instruction.unit() as usize, instruction.tokens);
    let set =
        |prev: bool, next: bool| prev.then(|| unit - 1).into_iter().chain(next.then_some(unit + 1));
    [
        set(bits.pop_prev, bits.pop_next).map(|other| (other, unit)).collect(),
        set(bits.push_prev, bits.push_next).map(|other| (unit, other)).collect(),
    ]
}

/// What a run leaves behind: DRAM as the host sees it at FINISH, and everything at the end.
pub type Outcome = [BTreeMap<Cell, u64>; 2];

/// Runs the units in a random interleaving. `None` is a deadlock.
pub fn run(
    stream: &[Instruction],
    steps: &[Vec<Step>],
    rng: &mut fastrand::Rng,
) -> Option<Outcome> {
    let mut queues = Unit::ALL.map(|unit| {
        (0..stream.len()).rev().filter(|&at| stream[at].unit() == unit).collect::<Vec<_>>()
    });
    let (mut pending, mut cells, mut at_finish) = ([[0; 3]; 3], BTreeMap::new(), BTreeMap::new());
    // Uneven speeds let a unit run far ahead.
    let speeds = [(); 3].map(|()| 1 << rng.u32(0..12));
    while queues.iter().any(|queue| !queue.is_empty()) {
        let is_ready = |&unit: &usize| {
            queues[unit].last().is_some_and(|&at| {
                tokens(&stream[at])[0].iter().all(|&(from, to)| pending[from][to] > 0)
            })
        };
        let unit = (0..3).filter(is_ready).max_by_key(|&unit| rng.u32(0..speeds[unit] * 4))?;
        let at = queues[unit].pop()?;
        for (moved, change) in tokens(&stream[at]).into_iter().zip([-1, 1]) {
            moved.into_iter().for_each(|(from, to)| pending[from][to] += change);
        }
        for (written, read) in &steps[at] {
            let mut hasher = DefaultHasher::new();
            (at, read.iter().map(|cell| cells.get(cell)).collect::<Vec<_>>()).hash(&mut hasher);
            cells.insert(*written, hasher.finish());
        }
        if stream[at].operation == Operation::Finish {
            at_finish = cells.range(Cell::Dram(0)..).map(|(&cell, &value)| (cell, value)).collect();
        }
    }
    Some([at_finish, cells])
}
