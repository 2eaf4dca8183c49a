//! A kernel's commands, written in sequence. The tokens that let the units overlap follow from
//! which scratchpad slots each command touches.

use std::collections::HashMap;

use vta_hw_config::{Config, Core, Scratchpad};
use vta_isa::cores::Limits;
use vta_isa::{
    ElementIndex, Instruction, MemoryType, MicroOp, Operation, SramIndex, Transfer, Unit,
};
use vta_runtime::{Commands, Dram, Kernel, Loop, RuntimeError, Step, Stream, StreamBuilder};

use crate::nest::{Call, Indices, Nest, narrow};
use crate::problem::Part;

/// The widest `x_stride`.
const MAX_STRIDE: usize = u16::MAX as usize;

/// Elements of a buffer that lie one after another in a scratchpad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slab {
    pub(crate) part: Part,
    pub(crate) first: usize,
    /// The extent and stride of each axis, outermost first.
    pub(crate) axes: [(usize, usize); 5],
}

impl Slab {
    pub(crate) fn len(&self) -> usize {
        self.axes.iter().map(|(extent, _)| extent).product()
    }

    /// As few two-dimensional transfers as move it to or from the entries from `entry` on.
    pub(crate) fn transfers(
        &self,
        memory: MemoryType,
        entry: usize,
    ) -> impl Iterator<Item = Transfer> {
        let mut axes = vec![(1, 1)];
        for &(extent, stride) in self.axes.iter().rev().filter(|(extent, _)| *extent > 1) {
            match axes.last_mut() {
                Some(inner) if inner.0 * inner.1 == stride => inner.0 *= extent,
                _ => axes.push((extent, stride)),
            }
        }
        let (width, _) = axes.remove(0);
        let has_rows = axes.first().is_some_and(|&(_, stride)| stride <= MAX_STRIDE);
        let (height, stride) = if has_rows { axes.remove(0) } else { (1, width) };
        let first = self.first;
        (0..self.len() / (width * height)).map(move |nth| {
            let (offset, _) = axes.iter().fold((first, nth), |(offset, rest), (extent, stride)| {
                (offset + rest % extent * stride, rest / extent)
            });
            Transfer {
                memory,
                sram_base: SramIndex(narrow(entry + nth * width * height)),
                dram_base: ElementIndex(narrow(offset)),
                y_size: narrow(height),
                x_size: narrow(width),
                x_stride: narrow(stride),
                ..Transfer::default()
            }
        })
    }
}

/// A stretch of a scratchpad that two units hand to and fro.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    id: usize,
    pub(crate) entry: usize,
}

#[derive(Clone, Debug)]
enum Work {
    Transfer(Part, Transfer),
    Compute(Kernel, [Loop; 2], Step),
}

#[derive(Clone, Debug)]
struct Command {
    work: Work,
    unit: Unit,
    /// By [`Unit`], those that it waits for and those that wait for it.
    pops: [bool; 3],
    pushes: [bool; 3],
}

/// Commands with their tokens, for buffers that are yet to be named.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program(Vec<Command>);

impl Program {
    /// The stream for the buffers that `dram` gives. Its micro-ops lie where every core reaches them.
    pub(crate) fn stream<'a>(
        &self,
        config: &Config,
        dram: impl Fn(Part) -> Dram<'a>,
    ) -> Result<Stream, RuntimeError> {
        let mut builder = StreamBuilder::new(config, Core::Chisel);
        for Command { work, unit, pops, pushes } in &self.0 {
            let marked = |marks: [bool; 3]| {
                Unit::ALL.into_iter().filter(move |&other| marks[other as usize])
            };
            marked(*pops).try_for_each(|other| builder.pop(other, *unit))?;
            match *work {
                Work::Transfer(Part::Output, store) => builder.store(dram(Part::Output), store)?,
                Work::Transfer(part, load) => builder.load(dram(part), load)?,
                Work::Compute(ref kernel, loops, step) => builder.compute(kernel, loops, step)?,
            }
            marked(*pushes).try_for_each(|other| builder.push(*unit, other))?;
        }
        builder.finish()
    }
}

/// A nest's instructions, and their kernels for each set of slots that it has been used with.
struct Lowered {
    calls: Vec<Call>,
    kernels: HashMap<Indices, Vec<Kernel>>,
}

/// Writes a [`Program`].
pub(crate) struct Writer {
    config: Config,
    commands: Vec<Command>,
    /// For each slot and unit, one past the position of the last command that touched it.
    touched: Vec<[usize; 3]>,
    /// For each unit and other unit, one past the last command of the other that it has waited for.
    awaited: [[usize; 3]; 3],
    nests: HashMap<Nest, Lowered>,
    kernels: HashMap<Vec<MicroOp>, Kernel>,
}

/// The micro-ops that every core of this geometry can hold.
pub(crate) fn micro_op_room(config: &Config) -> usize {
    let reach = Limits::of(Core::Chisel).micro_op_wrap.unwrap_or(u32::MAX);
    config.depth(Scratchpad::Uop).min(reach) as usize
}

impl Writer {
    pub(crate) fn new(config: &Config) -> Writer {
        let (commands, touched, awaited, nests, kernels) = Default::default();
        Writer { config: *config, commands, touched, awaited, nests, kernels }
    }

    pub(crate) fn len(&self) -> usize {
        self.commands.len()
    }

    pub(crate) fn finish(self) -> Program {
        Program(self.commands)
    }

    pub(crate) fn slot(&mut self, entry: usize) -> Slot {
        self.touched.push([0; 3]);
        Slot { id: self.touched.len() - 1, entry }
    }

    /// Loads `slab` into `slot`, or stores it from there if it is part of the output.
    pub(crate) fn transfer(&mut self, memory: MemoryType, slab: &Slab, slot: Slot) {
        for transfer in slab.transfers(memory, slot.entry) {
            let unit = match memory {
                MemoryType::Out => Unit::Store,
                _ => Instruction::from(Operation::Load(transfer)).unit(),
            };
            self.append(Work::Transfer(slab.part, transfer), unit, &[slot]);
        }
    }

    /// Does `step` over `nest`, whose indices count from the starts of `slots`: ACC, source and WGT,
    /// as far as the step uses them.
    pub(crate) fn compute(&mut self, step: Step, nest: Nest, slots: &[Slot]) {
        let Writer { config, nests, kernels, .. } = self;
        let Lowered { calls, kernels: placed } = nests.entry(nest).or_insert_with_key(|nest| {
            Lowered { calls: nest.calls(micro_op_room(config), config), kernels: HashMap::new() }
        });
        let origin = [0, 1, 2].map(|nth| slots.get(nth).map_or(0, |slot| slot.entry));
        let moved = |micro_op: &MicroOp| MicroOp {
            dst: SramIndex(micro_op.dst.0 + narrow(origin[0])),
            src: SramIndex(micro_op.src.0 + narrow(origin[1])),
            wgt: SramIndex(micro_op.wgt.0 + narrow(origin[2])),
        };
        let kernel_of = |call: &Call| {
            let entry = kernels.entry(call.micro_ops.iter().map(moved).collect());
            entry.or_insert_with_key(|micro_ops| Kernel::new(micro_ops.iter().copied())).clone()
        };
        let placed = placed.entry(origin).or_insert_with(|| calls.iter().map(kernel_of).collect());
        let work =
            |(kernel, call): (&Kernel, &Call)| Work::Compute(kernel.clone(), call.loops, step);
        for work in placed.iter().zip(&*calls).map(work).collect::<Vec<_>>() {
            self.append(work, Unit::Compute, slots);
        }
    }

    /// Makes the command wait for the other units' last use of its slots. Each unit waits for ever
    /// later commands of another, so pushes and pops pair up in order.
    fn append(&mut self, work: Work, unit: Unit, slots: &[Slot]) {
        let mut pops = [false; 3];
        for other in Unit::ALL.into_iter().filter(|&other| other != unit) {
            let last_use = slots.iter().map(|slot| self.touched[slot.id][other as usize]).max();
            let awaited = &mut self.awaited[unit as usize][other as usize];
            if let Some(end) = last_use.filter(|end| end > awaited) {
                *awaited = end;
                self.commands[end - 1].pushes[unit as usize] = true;
                pops[other as usize] = true;
            }
        }
        self.commands.push(Command { work, unit, pops, pushes: [false; 3] });
        for slot in slots {
            self.touched[slot.id][unit as usize] = self.commands.len();
        }
    }
}
