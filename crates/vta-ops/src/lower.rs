//! Writes the program of a problem under a tiling.

use std::collections::VecDeque;
use std::ops::Range;

use vta_hw_config::Config;
use vta_isa::{AluOp, MemoryType};
use vta_runtime::Step;

use crate::axis::{Axis, Cover};
use crate::nest::{Block, Nest};
use crate::problem::{Part, Pass, Problem, Reduction};
use crate::program::{Program, Slab, Slot, Writer};
use crate::tiling::{Footprint, Slots, Tiling};

/// The most commands in one kernel. Loads of micro-ops can double its instructions.
pub(crate) const MAX_COMMANDS: usize = 1 << 19;

/// The results that are in ACC at one time, as `[groups][outputs][rows][columns]`.
#[derive(Clone, Debug)]
struct Tile {
    image: usize,
    groups: Range<usize>,
    outputs: Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile {
    fn blocks(&self) -> usize {
        self.groups.len() * self.outputs.len()
    }

    fn pixels(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    fn len(&self) -> usize {
        self.blocks() * self.pixels()
    }
}

/// The slots of one scratchpad with what they hold, the least recently used first.
struct Cache {
    memory: MemoryType,
    slots: VecDeque<(Slot, Option<Slab>)>,
}

impl Cache {
    fn new(writer: &mut Writer, memory: MemoryType, first: usize, slots: Slots) -> Cache {
        let slots = (0..slots.count).map(|nth| (writer.slot(first + nth * slots.entries), None));
        Cache { memory, slots: slots.collect() }
    }

    /// The slot that holds `slab`, which is loaded unless it is there already.
    fn fetch(&mut self, writer: &mut Writer, slab: Slab) -> Slot {
        let held = self.slots.iter().position(|(_, held)| *held == Some(slab));
        let (slot, _) = self.slots[held.unwrap_or(0)];
        if held.is_none() {
            writer.transfer(self.memory, &slab, slot);
        }
        self.slots.remove(held.unwrap_or(0));
        self.slots.push_back((slot, Some(slab)));
        slot
    }
}

struct Lowering<'a> {
    problem: &'a Problem,
    tiling: &'a Tiling,
    writer: Writer,
    inputs: Cache,
    weights: Cache,
    bias: Cache,
    staged: Slot,
    /// Higher bytes of finished tiles. Each must wait for the STORE of the byte below, so they are
    /// spread among the next tile's steps.
    unstored: VecDeque<(Slot, Slab)>,
}

/// `None` if it takes more than [`MAX_COMMANDS`].
pub(crate) fn lower(
    problem: &Problem,
    tiling: &Tiling,
    footprint: &Footprint,
    config: &Config,
) -> Option<Program> {
    let mut writer = Writer::new(config);
    let Footprint { inputs, weights, tiles, staged } = *footprint;
    let slots: Vec<Slot> = (0..tiles.count).map(|nth| writer.slot(nth * tiles.entries)).collect();
    let tiles_end = tiles.count * tiles.entries;
    let one = Slots { entries: 0, count: 1 };
    let mut lowering = Lowering {
        problem,
        tiling,
        inputs: Cache::new(&mut writer, MemoryType::Inp, 0, inputs),
        weights: Cache::new(&mut writer, MemoryType::Wgt, 0, weights),
        bias: Cache::new(&mut writer, MemoryType::Acc, tiles_end + staged, one),
        staged: writer.slot(tiles_end),
        unstored: VecDeque::new(),
        writer,
    };
    for (tile, &slot) in tiles_of(problem, tiling).zip(slots.iter().cycle()) {
        lowering.tile(&tile, slot)?;
    }
    while lowering.store_next_byte() {}
    Some(lowering.writer.finish())
}

/// The `nth` piece of `0..len`.
fn piece(len: usize, size: usize, nth: usize) -> Range<usize> {
    nth * size..len.min((nth + 1) * size)
}

fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len.div_ceil(size)).map(move |nth| piece(len, size, nth))
}

fn tiles_of(problem: &Problem, tiling: &Tiling) -> impl Iterator<Item = Tile> {
    let across = problem.columns.output.div_ceil(tiling.columns);
    let down = problem.rows.output.div_ceil(tiling.rows);
    let (places, kinds) =
        (problem.images * down * across, problem.outputs.div_ceil(tiling.outputs));
    pieces(problem.groups, tiling.groups).flat_map(move |groups| {
        (0..places * kinds).map(move |nth| {
            let (place, kind) = match tiling.pixels_outermost {
                true => (nth / kinds, nth % kinds),
                false => (nth % places, nth / places),
            };
            Tile {
                image: place / across / down,
                groups: groups.clone(),
                outputs: piece(problem.outputs, tiling.outputs, kind),
                rows: piece(problem.rows.output, tiling.rows, place / across % down),
                columns: piece(problem.columns.output, tiling.columns, place % across),
            }
        })
    })
}

/// The part of a dense five-dimensional array that `ranges` select.
fn slab(part: Part, shape: [usize; 5], ranges: [&Range<usize>; 5]) -> Slab {
    let (mut first, mut stride, mut axes) = (0, 1, [(0, 0); 5]);
    for axis in (0..5).rev() {
        first += ranges[axis].start * stride;
        axes[axis] = (ranges[axis].len(), stride);
        stride *= shape[axis];
    }
    Slab { part, first, axes }
}

fn only(index: usize) -> Range<usize> {
    index..index + 1
}

impl Lowering<'_> {
    fn tile(&mut self, tile: &Tile, slot: Slot) -> Option<()> {
        let problem = self.problem;
        while self.unstored.iter().any(|(busy, _)| busy.entry == slot.entry) {
            self.store_next_byte();
        }
        self.start(tile, slot);
        if problem.reduction != Reduction::Wide {
            self.reduce(tile, slot)?;
        } else if problem.residual.is_some() {
            self.writer.transfer(
                MemoryType::Acc,
                &self.like_output(Part::Input, tile),
                self.staged,
            );
            let each = Nest::of(&[(tile.len(), [1, 1, 0])]);
            self.writer.compute(Step::Alu(AluOp::Add), each, &[slot, self.staged]);
        }
        if problem.bias {
            self.add_bias(tile, slot);
        }
        self.apply(&problem.passes, tile.len(), slot);
        let lowest = self.like_output(Part::Output, tile);
        self.writer.transfer(MemoryType::Out, &lowest, slot);
        self.unstored.extend((1..problem.planes).map(|plane| {
            (slot, Slab { first: lowest.first + plane * problem.output_elements(), ..lowest })
        }));
        (self.writer.len() <= MAX_COMMANDS).then_some(())
    }

    /// Gives the tile the values that the input is then added to or compared with.
    fn start(&mut self, tile: &Tile, slot: Slot) {
        match (&self.problem.residual, self.problem.reduction) {
            (Some(residual), _) => {
                if residual.is_wide {
                    let slab = self.like_output(Part::Residual, tile);
                    self.writer.transfer(MemoryType::Acc, &slab, slot);
                } else {
                    self.widen_residual(tile, slot);
                }
                self.apply(&residual.passes, tile.len(), slot);
            }
            (None, Reduction::Wide) => {
                self.writer.transfer(MemoryType::Acc, &self.like_output(Part::Input, tile), slot);
            }
            (None, Reduction::Max) => {
                self.reset(tile.len(), slot);
                self.apply(&[(AluOp::Add, i8::MIN.into())], tile.len(), slot);
            }
            (None, Reduction::Product | Reduction::Sum) => self.reset(tile.len(), slot),
        }
    }

    fn widen_residual(&mut self, tile: &Tile, slot: Slot) {
        let Problem { groups, outputs, pieces, rows, columns, .. } = *self.problem;
        let shape = [groups, outputs, pieces, rows.output, columns.output];
        self.reset(tile.len(), slot);
        for piece in (0..pieces).map(only) {
            let ranges = [&tile.groups, &tile.outputs, &piece, &tile.rows, &tile.columns];
            let mut values = slab(Part::Residual, shape, ranges);
            values.first += tile.image * shape.iter().product::<usize>();
            let slots = [slot, self.inputs.fetch(&mut self.writer, values), self.identity(&piece)];
            self.writer.compute(Step::Gemm, Nest::of(&[(tile.len(), [1, 1, 0])]), &slots);
        }
    }

    fn reduce(&mut self, tile: &Tile, slot: Slot) -> Option<()> {
        let (problem, taps) = (self.problem, self.tiling.taps);
        let seen = |axis: Axis, outputs: &Range<usize>, size| -> Vec<_> {
            let cover = |taps| Some((axis.cover(outputs, &taps)?, taps));
            pieces(axis.window, size).filter_map(cover).collect()
        };
        let across = seen(problem.columns, &tile.columns, taps[1]);
        for (rows, tap_rows) in &seen(problem.rows, &tile.rows, taps[0]) {
            for (columns, tap_columns) in &across {
                let staged = tile.groups.len() * rows.pixels.len() * columns.pixels.len();
                if problem.reduction == Reduction::Max {
                    self.reset(staged, self.staged);
                }
                for inputs in pieces(problem.inputs, self.tiling.inputs) {
                    self.step(tile, slot, &inputs, [rows, columns], [tap_rows, tap_columns]);
                    self.store_next_byte();
                    (self.writer.len() <= MAX_COMMANDS).then_some(())?;
                }
                if problem.reduction == Reduction::Max {
                    let nest = self.window_nest(tile, 1, [rows, columns], None);
                    self.writer.compute(Step::Alu(AluOp::Max), nest, &[slot, self.staged]);
                }
            }
        }
        Some(())
    }

    /// Loads some input blocks and their weights, and multiplies them.
    fn step(
        &mut self,
        tile: &Tile,
        slot: Slot,
        inputs: &Range<usize>,
        covers @ [rows, columns]: [&Cover; 2],
        taps: [&Range<usize>; 2],
    ) {
        let problem = self.problem;
        let shape = [
            problem.images,
            problem.groups,
            problem.inputs,
            problem.rows.input,
            problem.columns.input,
        ];
        let ranges = [&only(tile.image), &tile.groups, inputs, &rows.pixels, &columns.pixels];
        let values = self.inputs.fetch(&mut self.writer, slab(Part::Input, shape, ranges));
        let (nest, slots) = match problem.reduction {
            Reduction::Product => {
                let window = [problem.rows.window, problem.columns.window];
                let shape = [problem.groups, problem.outputs, problem.inputs, window[0], window[1]];
                let ranges = [&tile.groups, &tile.outputs, inputs, taps[0], taps[1]];
                let weights =
                    self.weights.fetch(&mut self.writer, slab(Part::Weights, shape, ranges));
                let window = Some(taps.map(Range::len));
                (self.window_nest(tile, inputs.len(), covers, window), [slot, values, weights])
            }
            Reduction::Max => {
                let pixels = rows.pixels.len() * columns.pixels.len();
                let nest = Nest::of(&[
                    (inputs.len(), [0, pixels, 1]),
                    (1, [0; 3]),
                    (1, [0; 3]),
                    (tile.groups.len(), [pixels, inputs.len() * pixels, 0]),
                    (pixels, [1, 1, 0]),
                ]);
                (nest, [self.staged, values, self.identity(inputs)])
            }
            Reduction::Sum | Reduction::Wide => {
                let nest = self.window_nest(tile, inputs.len(), covers, None);
                (nest, [slot, values, self.identity(inputs)])
            }
        };
        self.writer.compute(Step::Gemm, nest, &slots);
    }

    /// The steps that take each pixel of `inputs` blocks to the outputs that see it. Without a
    /// `window` of weights, all taps and groups share one weight for each block.
    fn window_nest(
        &self,
        tile: &Tile,
        inputs: usize,
        [rows, columns]: [&Cover; 2],
        window: Option<[usize; 2]>,
    ) -> Nest {
        let (width, seen_width) = (tile.columns.len(), columns.pixels.len());
        let (outputs, seen) = (tile.outputs.len(), rows.pixels.len() * seen_width);
        let (per_input, per_output) = match window {
            Some([height, width]) => (height * width, inputs * height * width),
            None => (1, 0),
        };
        let advances = [
            [0, seen, per_input],
            [outputs * tile.pixels(), inputs * seen, outputs * per_output],
            [tile.pixels(), 0, per_output],
            [width, self.problem.rows.stride.saturating_mul(seen_width), 0],
            [1, self.problem.columns.stride, 0],
        ];
        let blocks = rows.taps.iter().flat_map(|row| {
            columns.taps.iter().map(move |column| Block {
                first: [
                    row.output * width + column.output,
                    row.pixel * seen_width + column.pixel,
                    window.map_or(0, |[_, width]| row.nth * width + column.nth),
                ],
                extents: [inputs, tile.groups.len(), outputs, row.outputs, column.outputs],
            })
        });
        Nest { advances, blocks: blocks.collect() }
    }

    fn identity(&mut self, pieces: &Range<usize>) -> Slot {
        let all = only(0);
        let shape = [1, 1, 1, 1, self.problem.pieces];
        self.weights
            .fetch(&mut self.writer, slab(Part::Identity, shape, [&all, &all, &all, &all, pieces]))
    }

    fn add_bias(&mut self, tile: &Tile, slot: Slot) {
        let (all, shape) = (only(0), [1, 1, 1, self.problem.groups, self.problem.outputs]);
        let values = slab(Part::Bias, shape, [&all, &all, &all, &tile.groups, &tile.outputs]);
        let bias = self.bias.fetch(&mut self.writer, values);
        let nest = Nest::of(&[(tile.blocks(), [tile.pixels(), 1, 0]), (tile.pixels(), [1, 0, 0])]);
        self.writer.compute(Step::Alu(AluOp::Add), nest, &[slot, bias]);
    }

    /// The tile's elements in a buffer that is laid out like the output.
    fn like_output(&self, part: Part, tile: &Tile) -> Slab {
        let Problem { images, groups, outputs, rows, columns, .. } = *self.problem;
        let ranges = [&only(tile.image), &tile.groups, &tile.outputs, &tile.rows, &tile.columns];
        slab(part, [images, groups, outputs, rows.output, columns.output], ranges)
    }

    fn reset(&mut self, len: usize, slot: Slot) {
        self.writer.compute(Step::Reset, Nest::of(&[(len, [1, 0, 0])]), &[slot]);
    }

    fn apply(&mut self, passes: &[Pass], len: usize, slot: Slot) {
        for &(op, immediate) in passes {
            // The Chisel core takes the left operand from `src`.
            let each = Nest::of(&[(len, [1, 1, 0])]);
            self.writer.compute(Step::AluImmediate(op, immediate), each, &[slot, slot]);
        }
    }

    /// Whether there was one.
    fn store_next_byte(&mut self) -> bool {
        let Some((slot, plane)) = self.unstored.pop_front() else { return false };
        self.apply(&[(AluOp::Shr, 8)], plane.len(), slot);
        self.writer.transfer(MemoryType::Out, &plane, slot);
        true
    }
}
