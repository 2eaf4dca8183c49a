//! How a problem is cut to fit the scratchpads.

use std::fmt;

use vta_hw_config::{Config, Encoding, Scratchpad};

use crate::problem::{Problem, Reduction};

/// The most rounds of an instruction's loop, and so the most entries in a slot.
const MAX_ROUNDS: usize = (1 << 14) - 1;

/// The size of a tile of results, and of one step of its reduction. It displays as a short phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub(crate) groups: usize,
    pub(crate) outputs: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) inputs: usize,
    /// Rows and columns of the window.
    pub(crate) taps: [usize; 2],
    /// Whether all channels of some pixels come before the next pixels, instead of the reverse.
    pub(crate) pixels_outermost: bool,
}

/// Equal stretches of one scratchpad that are used in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    pub(crate) entries: usize,
    /// Two where they fit, so that one is filled or emptied while the other is computed on.
    pub(crate) count: usize,
}

impl Slots {
    fn within(room: usize, entries: usize) -> Option<Slots> {
        let count = (room / entries.max(1)).min(2);
        (count > 0 && entries <= MAX_ROUNDS).then_some(Slots { entries, count })
    }
}

/// The division of the scratchpads. ACC holds the tiles, then the staged operand, then the bias.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub(crate) inputs: Slots,
    pub(crate) weights: Slots,
    pub(crate) tiles: Slots,
    /// Entries for the right operands of ALU steps.
    pub(crate) staged: usize,
}

impl Tiling {
    /// `None` if it does not fit.
    pub(crate) fn footprint(&self, problem: &Problem, config: &Config) -> Option<Footprint> {
        let product =
            |factors: &[usize]| factors.iter().fold(1, |a: usize, &b| a.saturating_mul(b));
        let depth = |scratchpad| config.depth(scratchpad) as usize;
        let blocks = self.groups * self.outputs;
        let tile = product(&[blocks, self.rows, self.columns]);
        let seen = product(&[
            self.groups,
            problem.rows.span(self.rows, self.taps[0]),
            problem.columns.span(self.columns, self.taps[1]),
        ]);
        let (inputs, weights, staged) = match problem.reduction {
            Reduction::Product => (
                product(&[seen, self.inputs]),
                product(&[blocks, self.inputs, self.taps[0], self.taps[1]]),
                0,
            ),
            Reduction::Sum => (product(&[seen, self.inputs]), self.inputs, 0),
            Reduction::Max => (product(&[seen, self.inputs]), self.inputs, seen),
            Reduction::Wide => (0, 1, if problem.residual.is_some() { tile } else { 0 }),
        };
        let inputs = inputs.max(if problem.has_narrow_residual() { tile } else { 0 });
        // Encoding 0.0.1 gives an ALU step's source the width of an INP index.
        let accumulators = match config.encoding() {
            Encoding::V1 => depth(Scratchpad::Acc).min(depth(Scratchpad::Inp)),
            _ => depth(Scratchpad::Acc),
        };
        let bias = if problem.bias { blocks } else { 0 };
        Some(Footprint {
            inputs: Slots::within(depth(Scratchpad::Inp), inputs)?,
            weights: Slots::within(depth(Scratchpad::Wgt), weights)?,
            tiles: Slots::within(accumulators.checked_sub(staged)?.checked_sub(bias)?, tile)?,
            staged,
        })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tiling { groups, outputs, rows, columns, inputs, taps: [height, width], .. } = *self;
        let plural = |blocks| if blocks == 1 { "" } else { "s" };
        let outputs = groups * outputs;
        write!(f, "tiles of {rows}x{columns} pixels by {outputs} output block{}", plural(outputs))?;
        write!(f, ", in steps of {height}x{width} taps by {inputs} input block{}", plural(inputs))
    }
}
