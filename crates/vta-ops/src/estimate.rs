//! A guess at a tiling's cycles in constant time, to pick the few that are worth timing.

use vta_hw_config::{Config, Target};
use vta_isa::{
    DeviceAddress, Gemm, Instruction, Loops, MemoryType, Operation, SramIndex, Transfer, Unit,
};
use vta_runtime::StreamBuilder;
use vta_timing::Model;

use crate::axis::Axis;
use crate::problem::{Problem, Reduction};
use crate::program::micro_op_room;
use crate::tiling::{Footprint, Slots, Tiling};

/// The cycles of one kind of transfer.
#[derive(Clone, Copy, Debug, Default)]
struct Rate {
    fixed: f64,
    per_row: f64,
    per_element: f64,
}

impl Rate {
    /// The cycles to move `axes`, each given as the extent that is moved and the whole extent.
    fn cycles(&self, axes: &[(usize, usize)]) -> f64 {
        let (mut levels, mut level) = ([1.0; 3], 0);
        for &(moved, whole) in axes.iter().rev() {
            levels[level] *= moved as f64;
            // A gap ends the row, and a second one the instruction.
            if moved < whole && (level == 0 || levels[level] > 1.0) {
                level = (level + 1).min(2);
            }
        }
        let [width, height, transfers] = levels;
        transfers * (self.fixed + height * (self.per_row + width * self.per_element))
    }
}

/// What instructions cost on one target, found by asking its timing model.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    input: Rate,
    weight: Rate,
    accumulator: Rate,
    micro_op: Rate,
    store: Rate,
    instruction: f64,
    micro_op_room: f64,
}

/// What a tiling is expected to take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) cycles: f64,
    pub(crate) commands: f64,
}

impl Rates {
    pub(crate) fn of(config: &Config, target: &Target) -> Rates {
        let ending = StreamBuilder::new(config, target.core).finish();
        let ending = ending.as_ref().map_or(&[][..], |stream| stream.instructions());
        let cycles = |operation: Option<Operation>| {
            let stream: Vec<_> =
                operation.map(Instruction::from).iter().chain(ending).copied().collect();
            Model::new(config, target).cycles(&stream, DeviceAddress(0)).unwrap_or(0) as f64
        };
        let idle = cycles(None);
        let rate = |memory: MemoryType| {
            let time = |y_size, x_size| {
                let transfer =
                    Transfer { memory, y_size, x_size, x_stride: 257, ..Transfer::default() };
                cycles(Some(match memory {
                    MemoryType::Out => Operation::Store(transfer),
                    _ => Operation::Load(transfer),
                }))
            };
            let (short, long, rows) = (time(1, 64), time(1, 256), time(64, 4));
            let per_element = (long - short) / 192.0;
            let fixed = (short - idle - 64.0 * per_element).max(1.0);
            Rate { fixed, per_row: ((rows - long) / 63.0).max(0.0), per_element }
        };
        let loops =
            Loops { uop_begin: SramIndex(0), uop_end: SramIndex(1), iter_out: 1, iter_in: 64 };
        let gemm = cycles(Some(Operation::Gemm(Gemm { loops, ..Gemm::default() })));
        Rates {
            input: rate(MemoryType::Inp),
            weight: rate(MemoryType::Wgt),
            accumulator: rate(MemoryType::Acc),
            micro_op: rate(MemoryType::Uop),
            store: rate(MemoryType::Out),
            instruction: (gemm - idle - 64.0).max(4.0),
            micro_op_room: micro_op_room(config) as f64,
        }
    }

    pub(crate) fn estimate(&self, problem: &Problem, tiling: &Tiling, fit: &Footprint) -> Estimate {
        let Problem { rows, columns, .. } = *problem;
        let count = |whole: usize, size: usize| whole.div_ceil(size) as f64;
        let places = problem.images as f64
            * count(rows.output, tiling.rows)
            * count(columns.output, tiling.columns);
        let kinds = count(problem.outputs, tiling.outputs);
        let groups = count(problem.groups, tiling.groups);
        let depth = count(problem.inputs, tiling.inputs)
            * count(rows.window, tiling.taps[0])
            * count(columns.window, tiling.taps[1]);
        let (tiles, elements) = (groups * places * kinds, problem.output_elements() as f64);
        let steps = tiles * depth;

        // A chunk stays on chip from tile to tile if all of a tile's chunks have a slot.
        let chunks = depth + f64::from(u8::from(problem.has_narrow_residual()));
        let loads = |slots: Slots, sharers: f64, are_neighbours: bool| {
            if are_neighbours && chunks <= slots.count as f64 { steps / sharers } else { steps }
        };
        let input_loads = loads(fit.inputs, kinds, tiling.pixels_outermost || places == 1.0);
        let weight_loads = loads(fit.weights, places, !tiling.pixels_outermost || kinds == 1.0);
        let group_axis = (tiling.groups, problem.groups);
        let (output_axis, input_axis) =
            ((tiling.outputs, problem.outputs), (tiling.inputs, problem.inputs));
        let tile =
            [group_axis, output_axis, (tiling.rows, rows.output), (tiling.columns, columns.output)];
        let input = self.input.cycles(&[
            group_axis,
            input_axis,
            (rows.span(tiling.rows, tiling.taps[0]), rows.input),
            (columns.span(tiling.columns, tiling.taps[1]), columns.input),
        ]);
        let window = [(tiling.taps[0], rows.window), (tiling.taps[1], columns.window)];
        let (input, weight) = match problem.reduction {
            Reduction::Product => (
                input,
                self.weight.cycles(&[group_axis, output_axis, input_axis, window[0], window[1]]),
            ),
            Reduction::Sum | Reduction::Max => (input, 0.0),
            Reduction::Wide => (0.0, 0.0),
        };
        let residual = if problem.has_narrow_residual() {
            problem.pieces as f64 * self.input.cycles(&tile)
        } else {
            0.0
        };
        let (inputs, weights) = (input_loads * input + tiles * residual, weight_loads * weight);
        let store = self.store.cycles(&tile) * problem.planes as f64;

        let bias_loads =
            if tiling.pixels_outermost && kinds > 1.0 { tiles } else { groups * kinds };
        let passes = (problem.passes.len() + problem.planes + 2 * usize::from(problem.bias)) as f64;
        let mut compute = elements * passes
            + tiles * passes * self.instruction
            + self.reduction(problem, tiling, fit, steps, [input_loads, weight_loads]);
        if problem.bias {
            compute += bias_loads * self.accumulator.cycles(&[group_axis, output_axis]);
        }
        if problem.reduction == Reduction::Wide {
            compute += tiles * self.accumulator.cycles(&tile);
        }

        // A byte's STORE hides behind one step of the next tile, and is waited for if none is left.
        let exposed = (problem.planes as f64 - depth).max(0.0);
        compute += tiles * exposed * self.store.cycles(&tile);

        // With one slot, a transfer and the computation take turns.
        let mut busy = [0.0; 3];
        for (slots, cycles, unit) in [
            (fit.inputs, inputs, Unit::Load),
            (fit.weights, weights, Unit::Load),
            (fit.tiles, tiles * store, Unit::Store),
        ] {
            busy[unit as usize] += cycles;
            compute += if slots.count == 1 { cycles } else { 0.0 };
        }
        busy[Unit::Compute as usize] = compute;
        let busiest = busy.into_iter().fold(0.0, f64::max);
        // The units share a bus and do not keep perfect step, so spare time is worth a little.
        let friction = 0.01 * (inputs + weights);
        let commands =
            input_loads + weight_loads + steps * calls(problem, tiling) + tiles * (passes + 1.0);
        Estimate { cycles: input + weight + busiest + store + friction, commands }
    }

    /// The compute unit's cycles for all `steps` of all tiles, with their micro-op loads.
    fn reduction(
        &self,
        problem: &Problem,
        tiling: &Tiling,
        fit: &Footprint,
        steps: f64,
        loads: [f64; 2],
    ) -> f64 {
        let taps = (tiling.taps[0] * tiling.taps[1]) as f64;
        let mut extents =
            [tiling.inputs, tiling.groups, tiling.outputs, tiling.rows, tiling.columns];
        extents.sort_unstable();
        let micro_ops = taps * extents[..3].iter().product::<usize>() as f64;
        let calls = calls(problem, tiling);
        let edges = |axis: &Axis, size: usize| match axis.output.div_ceil(size) {
            tiles if axis.before > 0 => tiles.min(3),
            _ => 1 + usize::from(!axis.output.is_multiple_of(size)),
        };
        let slots = if loads.iter().all(|&loads| loads == steps) { 2 } else { 1 } * fit.tiles.count;
        let kernels = (slots
            * edges(&problem.rows, tiling.rows)
            * edges(&problem.columns, tiling.columns)) as f64;
        let kernel_loads =
            if kernels * micro_ops <= self.micro_op_room { kernels.min(steps) } else { steps };
        let window = (problem.rows.window * problem.columns.window) as f64;
        let products = problem.output_elements() as f64 * problem.inputs as f64 * window;
        let staging = if problem.reduction == Reduction::Max {
            products + 2.0 * steps * fit.staged as f64
        } else {
            0.0
        };
        products
            + staging
            + steps * calls * self.instruction
            + kernel_loads * (calls * self.micro_op.fixed + micro_ops * self.micro_op.per_element)
    }
}

/// The instructions in one step of a reduction.
fn calls(problem: &Problem, tiling: &Tiling) -> f64 {
    // So few results leave nothing to put between two updates of one.
    if tiling.groups * tiling.outputs * tiling.rows * tiling.columns < 3 {
        return (tiling.inputs * tiling.taps[0] * tiling.taps[1]) as f64;
    }
    // Taps that meet padding have shorter loops, and so instructions of their own.
    1.0 + [problem.rows, problem.columns].iter().filter(|axis| axis.before > 0).count() as f64
}
