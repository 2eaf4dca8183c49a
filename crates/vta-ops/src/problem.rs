//! An operator restated in the device's elements. Every operator is one form of the same loop nest.

use vta_isa::AluOp;

use crate::axis::Axis;

/// The longest shift that every core does in one step.
const MAX_SHIFT: u32 = 15;

/// An ALU step with an immediate, done to a whole tile.
pub(crate) type Pass = (AluOp, i16);

/// One of a kernel's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Input,
    Weights,
    Bias,
    Residual,
    /// Weights of ones and zeros, with which a GEMM step widens int8 values into ACC.
    Identity,
    Output,
}

impl Part {
    /// `part as usize` indexes this.
    pub(crate) const ALL: [Part; 6] =
        [Part::Input, Part::Weights, Part::Bias, Part::Residual, Part::Identity, Part::Output];

    pub(crate) fn name(self) -> &'static str {
        ["inp", "wgt", "bias", "residual", "identity", "out"][self as usize]
    }
}

/// What the input contributes to each output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    /// Its products with the weights, over the window and the group's channels.
    Product,
    /// Its own channel's sum over the window.
    Sum,
    /// Its own channel's maximum over the window.
    Max,
    /// Its own value, which has 32 bits already.
    Wide,
}

#[derive(Clone, Debug)]
pub(crate) struct Residual {
    pub(crate) is_wide: bool,
    pub(crate) passes: Vec<Pass>,
}

/// Activations lie in DRAM as `[images][groups][blocks][rows][columns]`, and weights as
/// `[groups][outputs][inputs][window rows][window columns]`.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) reduction: Reduction,
    pub(crate) images: usize,
    pub(crate) groups: usize,
    /// Blocks of output channels in a group: one, unless the reduction is a product.
    pub(crate) outputs: usize,
    /// Blocks of input channels in a group.
    pub(crate) inputs: usize,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
    /// The INP elements that it takes to fill one ACC element through the identity.
    pub(crate) pieces: usize,
    pub(crate) residual: Option<Residual>,
    pub(crate) bias: bool,
    pub(crate) passes: Vec<Pass>,
    /// The bytes of each result. A STORE moves the lowest only, so each gets a plane of its own.
    pub(crate) planes: usize,
}

impl Problem {
    /// The elements in one plane of the output.
    pub(crate) fn output_elements(&self) -> usize {
        self.images * self.groups * self.outputs * self.rows.output * self.columns.output
    }

    pub(crate) fn has_narrow_residual(&self) -> bool {
        self.residual.as_ref().is_some_and(|residual| !residual.is_wide)
    }

    /// Hardware stores what GEMM and ALU steps last wrote, which a reset or an ACC load does not
    /// count as. This adds a step that changes nothing where one of those could come last.
    pub(crate) fn with_every_output_written(mut self) -> Problem {
        let may_skip_steps = self.reduction == Reduction::Wide
            || self.rows.has_blind_outputs()
            || self.columns.has_blind_outputs();
        if may_skip_steps && self.passes.is_empty() && !self.bias {
            self.passes.push((AluOp::Add, 0));
        }
        self
    }
}

/// `amount` as a sum of immediates of at most `most`.
fn pieces(amount: u32, most: u32) -> impl Iterator<Item = i16> {
    let piece = move |done: u32| i16::try_from((amount - done).min(most)).unwrap_or(i16::MAX);
    (0..amount).step_by(most as usize).map(piece)
}

pub(crate) fn shift_right(amount: u32) -> impl Iterator<Item = Pass> {
    pieces(amount, MAX_SHIFT).map(|piece| (AluOp::Shr, piece))
}

pub(crate) fn shift_left(amount: u32) -> impl Iterator<Item = Pass> {
    pieces(amount, MAX_SHIFT).map(|piece| (AluOp::Shr, -piece))
}

pub(crate) fn add(amount: u32) -> impl Iterator<Item = Pass> {
    pieces(amount, i16::MAX.unsigned_abs().into()).map(|piece| (AluOp::Add, piece))
}
