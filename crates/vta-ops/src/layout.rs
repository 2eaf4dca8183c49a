//! Chooses how an operator's tensors lie in device memory, and so which [`Problem`] it is.

use vta_hw_config::Config;
use vta_isa::AluOp;

use crate::axis::Axis;
use crate::operator::channels;
use crate::packing::{Activations, Blocking, Weights, patches, volume};
use crate::problem::{Part, Pass, Problem, Reduction, Residual, add, shift_left, shift_right};
use crate::{DType, OpError, Operator, Slide, Tensor, TensorType, Values};

/// The most bytes in all of a kernel's packed tensors.
const MAX_BYTES: u64 = 256 << 20;
/// The most bytes to which a convolution's input is spread out to save steps.
const MAX_PATCH_BYTES: u64 = 32 << 20;
/// What an output element costs besides its products, in cycles: reset, bias, shift and clip.
const TAIL_CYCLES: u64 = 6;

/// An operator as a window over `[images][channels][rows][columns]`.
#[derive(Clone, Copy, Debug)]
struct View {
    images: usize,
    groups: usize,
    /// Input and output channels in each group.
    seen: usize,
    made: usize,
    axes: [Axis; 2],
    /// Whether each output sees only its own pixel, so that pixels can be regrouped at will.
    is_flat: bool,
}

impl View {
    fn sliding(
        input: &[usize],
        output: &[usize],
        window: [usize; 2],
        slide: Slide,
        groups: usize,
    ) -> View {
        let axes = [0, 1].map(|nth| Axis {
            input: input[2 + nth],
            output: output[2 + nth],
            window: window[nth],
            stride: slide.stride[nth],
            before: slide.padding[nth],
        });
        let (seen, made) = (input[1] / groups, output[1] / groups);
        View { images: input[0], groups, seen, made, axes, is_flat: false }
    }

    fn flat(images: usize, seen: usize, made: usize, pixels: usize) -> View {
        let axes = [1, pixels].map(Axis::pointwise);
        View { images, groups: 1, seen, made, axes, is_flat: true }
    }

    fn taps(&self) -> usize {
        self.axes[0].window * self.axes[1].window
    }

    fn pixels(&self) -> usize {
        self.axes[0].output * self.axes[1].output
    }

    /// The same convolution once the host has copied every window out into channels.
    fn of_patches(&self) -> View {
        let flat = View::flat(self.images, self.seen * self.taps(), self.made, self.pixels());
        View { groups: self.groups, ..flat }
    }

    /// How many groups are best merged into one, and about how many cycles the products then take.
    fn best_merge(&self, config: &Config) -> (usize, u64) {
        let elements = match self.is_flat {
            true => (self.images * self.pixels()).div_ceil(config.batch()),
            false => self.images.div_ceil(config.batch()) * self.pixels(),
        };
        let cycles = |merged: usize| {
            let products = volume(&[(merged * self.seen).div_ceil(config.block_in()), self.taps()]);
            let outputs = (merged * self.made).div_ceil(config.block_out());
            volume(&[elements, self.groups.div_ceil(merged), outputs])
                .saturating_mul(products + TAIL_CYCLES)
        };
        let most = self.groups.min(config.block_in().max(config.block_out()));
        let merged = (1..=most).min_by_key(|&merged| cycles(merged)).unwrap_or(1);
        (merged, cycles(merged))
    }

    /// Patches cost the host time and memory, so they must fill the blocks clearly better.
    fn gains_from_patches(&self, config: &Config) -> bool {
        let spread = volume(&[self.images, self.groups, self.seen, self.taps(), self.pixels()]);
        self.taps() == 1
            || spread <= MAX_PATCH_BYTES
                && self.of_patches().best_merge(config).1 < self.best_merge(config).1 / 4 * 3
    }
}

/// Where an operator's values lie in its buffers.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The window, if the input is packed as its patches.
    patches: Option<[Axis; 2]>,
    input: (Activations, DType),
    weights: Option<Weights>,
    residual: Option<(Activations, DType)>,
    output: Activations,
    /// What the host divides the device's results by.
    divisor: Option<i32>,
    /// Bytes, by [`Part`]: 0 for one that the kernel does not have.
    sizes: [usize; Part::ALL.len()],
}

/// The view of an operator, and the window if the input must be turned into patches for it.
fn view_of(
    operator: &Operator,
    operands: &[TensorType],
    output: &TensorType,
    config: &Config,
) -> (View, Option<[Axis; 2]>) {
    let (input, shape) = (&operands[0].shape, &output.shape);
    let view = match *operator {
        Operator::Matmul { .. } => View::flat(input[0], input[1], shape[1], 1),
        Operator::Conv2d { slide, groups, .. } => {
            let window = [operands[1].shape[2], operands[1].shape[3]];
            let view = View::sliding(input, shape, window, slide, groups);
            if view.gains_from_patches(config) {
                let is_copy = window == [1, 1] && slide == Slide::default();
                return (view.of_patches(), (!is_copy).then_some(view.axes));
            }
            view
        }
        Operator::Elementwise { tail } if tail.bias => {
            let (channels, pixels) = (channels(shape), shape.iter().skip(2).product());
            View::flat(output.elements() / channels / pixels, channels, channels, pixels)
        }
        // Without a bias channels mean nothing, and any values can share a block.
        Operator::Elementwise { .. } => {
            let lanes = config.block_out();
            View::flat(output.elements().div_ceil(lanes), lanes, lanes, 1)
        }
        Operator::MaxPool { window, slide } | Operator::AvgPool { window, slide } => {
            View::sliding(input, shape, window, slide, 1)
        }
    };
    (view, None)
}

/// The ALU steps after the bias, and what is left for the host to divide by.
fn finishing(operator: &Operator) -> (Vec<Pass>, Option<i32>) {
    if let Operator::AvgPool { window, .. } = *operator {
        let area = u32::try_from(window[0] * window[1]).unwrap_or(u32::MAX);
        return match area.is_power_of_two() {
            true => (add(area / 2).chain(shift_right(area.ilog2())).collect(), None),
            false => (add(area / 2).collect(), Some(area.cast_signed())),
        };
    }
    let tail = operator.tail().unwrap_or_default();
    let clip = tail.clip.map(|[lowest, highest]| [(AluOp::Max, lowest), (AluOp::Min, highest)]);
    (shift_right(tail.shift).chain(clip.into_iter().flatten()).collect(), None)
}

/// Restates an operator whose `output` has been inferred from its `operands`.
pub(crate) fn arrange(
    operator: &Operator,
    operands: &[TensorType],
    output: &TensorType,
    config: &Config,
) -> Result<(Layout, Problem), OpError> {
    let (view, patches) = view_of(operator, operands, output, config);
    let tail = operator.tail().unwrap_or_default();
    let (block_in, block_out, batch) = (config.block_in(), config.block_out(), config.batch());
    let reduction = match operator {
        Operator::Matmul { .. } | Operator::Conv2d { .. } => Reduction::Product,
        Operator::MaxPool { .. } => Reduction::Max,
        _ if operands[0].dtype == DType::Int32 => Reduction::Wide,
        Operator::Elementwise { .. } | Operator::AvgPool { .. } => Reduction::Sum,
    };
    let blocking = |channels, per_group: usize, width| Blocking {
        channels: view.groups * channels,
        per_group,
        blocks: per_group.div_ceil(width),
        lanes: width,
        width,
    };
    let weights = (reduction == Reduction::Product).then(|| {
        let (merged, _) = view.best_merge(config);
        Weights {
            inputs: blocking(view.seen, merged * view.seen, block_in),
            outputs: blocking(view.made, merged * view.made, block_out),
            merged,
            taps: view.taps(),
            is_transposed: matches!(operator, Operator::Matmul { .. }),
        }
    });
    // Without weights, each block of channels is a group of its own.
    let outputs =
        weights.map_or(blocking(view.made, block_out, block_out), |weights| weights.outputs);
    let lanes = block_in.min(block_out);
    let pieces = block_out / lanes;
    let like_outputs = |dtype| match dtype {
        DType::Int8 => {
            Blocking { blocks: outputs.blocks * pieces, lanes, width: block_in, ..outputs }
        }
        DType::Int32 => outputs,
    };
    let inputs = weights.map_or(like_outputs(operands[0].dtype), |weights| weights.inputs);
    let residual = tail.residual_shift.zip(operands.last().map(|residual| residual.dtype));

    let (images, is_flat) = (view.images, view.is_flat);
    let activations = |pixels, blocking| Activations { images, pixels, blocking, batch, is_flat };
    let (passes, divisor) = finishing(operator);
    let planes = if divisor.is_some() { DType::Int32 } else { output.dtype }.bytes();
    let mut layout = Layout {
        patches,
        input: (activations(view.axes[0].input * view.axes[1].input, inputs), operands[0].dtype),
        weights,
        residual: residual
            .map(|(_, dtype)| (activations(view.pixels(), like_outputs(dtype)), dtype)),
        output: activations(view.pixels(), outputs),
        divisor,
        sizes: Default::default(),
    };
    let groups = outputs.channels.div_ceil(outputs.per_group);
    let has_identity = matches!(reduction, Reduction::Sum | Reduction::Max)
        || matches!(residual, Some((_, DType::Int8)));
    let bytes =
        |(packed, dtype): (Activations, DType)| packed.len().saturating_mul(dtype.bytes() as u64);
    layout.sizes = sizes_within_limit(Part::ALL.map(|part| match part {
        Part::Input => bytes(layout.input),
        Part::Weights => weights.map_or(0, |weights| weights.len()),
        Part::Bias if tail.bias => {
            volume(&[groups, outputs.blocks, batch, block_out, DType::Int32.bytes()])
        }
        Part::Residual => layout.residual.map_or(0, bytes),
        Part::Identity if has_identity => volume(&[pieces, block_out, block_in]),
        Part::Output => layout.output.len().saturating_mul(planes as u64),
        Part::Bias | Part::Identity => 0,
    }))?;

    let line = [1, (images * view.pixels()).div_ceil(batch)].map(Axis::pointwise);
    let (images, [rows, columns]) =
        if is_flat { (1, line) } else { (images.div_ceil(batch), view.axes) };
    // A pool has no weights to tell its groups apart, so one tile may hold several small images.
    let (images, groups) =
        if operator.tail().is_none() { (1, images * groups) } else { (images, groups) };
    let problem = Problem {
        reduction,
        images,
        groups,
        outputs: outputs.blocks,
        inputs: inputs.blocks,
        rows,
        columns,
        pieces,
        residual: residual.map(|(shift, dtype)| Residual {
            is_wide: dtype == DType::Int32,
            passes: shift_left(shift).collect(),
        }),
        bias: tail.bias,
        passes,
        planes,
    };
    Ok((layout, problem.with_every_output_written()))
}

fn sizes_within_limit<const N: usize>(sizes: [u64; N]) -> Result<[usize; N], OpError> {
    match sizes.into_iter().fold(0, u64::saturating_add) {
        total if total > MAX_BYTES => Err(OpError::Unsupported(format!(
            "its tensors take {} MiB in whole blocks, past the limit of {} MiB; split it",
            total.div_ceil(1 << 20),
            MAX_BYTES >> 20
        ))),
        _ => Ok(sizes.map(|size| usize::try_from(size).unwrap_or(usize::MAX))),
    }
}

impl Layout {
    /// The bytes in a buffer: 0 if the kernel has none such.
    pub(crate) fn size(&self, part: Part) -> usize {
        self.sizes[part as usize]
    }

    /// The contents of an operand's buffer. The tensor has the type that was planned for.
    pub(crate) fn pack(&self, part: Part, tensor: &Tensor) -> Vec<u8> {
        let mut bytes = vec![0; self.size(part)];
        let (layout, _) = self.residual.filter(|_| part == Part::Residual).unwrap_or(self.input);
        let byte = i8::cast_unsigned;
        match (part, tensor.values(), self.weights, self.patches) {
            (Part::Weights, Values::Int8(values), Some(weights), _) => {
                weights.pack(values, &mut bytes)
            }
            (Part::Input, Values::Int8(values), _, Some(window)) => {
                layout.pack(&patches(values, window), &mut bytes, byte);
            }
            (_, Values::Int8(values), ..) => layout.pack(values, &mut bytes, byte),
            (Part::Bias, Values::Int32(values), ..) => {
                let batch = self.output.batch;
                let each_row = Activations { images: batch, pixels: 1, ..self.output };
                each_row.pack(&values.repeat(batch), bytes.as_chunks_mut().0, i32::to_le_bytes);
            }
            (_, Values::Int32(values), ..) => {
                layout.pack(values, bytes.as_chunks_mut().0, i32::to_le_bytes);
            }
        }
        bytes
    }

    /// The contents of [`Part::Identity`]: each piece passes its lanes on to the next outputs.
    pub(crate) fn identity(&self, config: &Config) -> Vec<u8> {
        let (block_in, block_out) = (config.block_in(), config.block_out());
        let (lanes, mut bytes) = (block_in.min(block_out), vec![0; self.size(Part::Identity)]);
        for (piece, element) in bytes.chunks_mut(block_out * block_in).enumerate() {
            (0..lanes).for_each(|lane| element[(piece * lanes + lane) * block_in + lane] = 1);
        }
        bytes
    }

    /// The result in the bytes of [`Part::Output`].
    pub(crate) fn unpack(&self, bytes: &[u8], output: &TensorType) -> Result<Tensor, OpError> {
        let plane = bytes.len() / DType::Int32.bytes();
        let wide = |at: usize| i32::from_le_bytes([0, 1, 2, 3].map(|nth| bytes[nth * plane + at]));
        let shape = output.shape.clone();
        if output.dtype == DType::Int32 {
            let mut values = vec![0; output.elements()];
            self.output.unpack(&mut values, wide);
            return Tensor::new(shape, values);
        }
        let mut values = vec![0; output.elements()];
        match self.divisor {
            Some(divisor) => self.output.unpack(&mut values, |at| {
                wide(at).div_euclid(divisor).to_le_bytes()[0].cast_signed()
            }),
            None => self.output.unpack(&mut values, |at| bytes[at].cast_signed()),
        }
        Tensor::new(shape, values)
    }
}
