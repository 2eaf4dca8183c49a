//! What each operator computes, and which operands it accepts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{DType, OpError, TensorType};

/// The most values in one tensor, and the largest stride or padding.
pub(crate) const MAX_ELEMENTS: usize = 1 << 27;
/// The most values in a pooling window: a sum of more could overflow 32 bits.
const MAX_WINDOW: usize = 1 << 23;

/// The element-wise end of an operator, done before the sums leave the accumulators.
///
/// In wrapping 32-bit arithmetic, each result is
///
/// ```text
/// clip((sum + bias[channel] + (residual << residual_shift)) >> shift)
/// ```
///
/// of which an [`Int8`](DType::Int8) output keeps the low byte. The shift rounds down; add
/// `1 << (shift - 1)` to the bias to round to nearest. The channel is axis 1, or axis 0 of a vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Tail {
    /// Whether there is a [`Role::Bias`] operand.
    pub bias: bool,
    /// If there is a [`Role::Residual`] operand, how far it is shifted left: 0 to 31.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub residual_shift: Option<u32>,
    /// The arithmetic shift right: 0 to 31.
    pub shift: u32,
    /// The lowest and the highest result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clip: Option<[i16; 2]>,
    /// The type of the results.
    pub output: DType,
}

impl Tail {
    /// Gives the 32-bit sums as they are.
    pub fn sums() -> Tail {
        Tail { output: DType::Int32, ..Tail::default() }
    }

    /// Shifts right and saturates to 8 bits.
    pub fn requantize(shift: u32) -> Tail {
        Tail { shift, ..Tail::default() }.with_clip(i8::MIN.into(), i8::MAX.into())
    }

    /// Also adds a bias.
    #[must_use]
    pub fn with_bias(self) -> Tail {
        Tail { bias: true, ..self }
    }

    /// Also adds a tensor of the output's shape, shifted left by `shift`.
    #[must_use]
    pub fn with_residual(self, shift: u32) -> Tail {
        Tail { residual_shift: Some(shift), ..self }
    }

    /// Clips to `lowest..=highest`.
    #[must_use]
    pub fn with_clip(self, lowest: i16, highest: i16) -> Tail {
        Tail { clip: Some([lowest, highest]), ..self }
    }

    /// Clips to `0..=127`: ReLU with 8-bit saturation.
    #[must_use]
    pub fn with_relu(self) -> Tail {
        self.with_clip(0, i8::MAX.into())
    }

    fn validate(&self) -> Result<(), OpError> {
        for (name, shift) in [("shift", Some(self.shift)), ("residual shift", self.residual_shift)]
        {
            let shift = shift.unwrap_or(0);
            require!(shift < 32, "the {name} is {shift}, but sums have 32 bits: give 0 to 31");
        }
        if let Some([lowest, highest]) = self.clip {
            require!(
                lowest <= highest,
                "the clip's lowest, {lowest}, is above its highest, {highest}"
            );
        }
        Ok(())
    }
}

/// How a window moves over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Slide {
    /// Rows and columns from one position to the next.
    pub stride: [usize; 2],
    /// What is added at the top, left, bottom and right, in ONNX's order.
    pub padding: [usize; 4],
}

impl Default for Slide {
    fn default() -> Slide {
        Slide::uniform(1, 0)
    }
}

impl Slide {
    /// A stride for rows and for columns, and padding at the top, left, bottom and right.
    pub fn new(stride: [usize; 2], padding: [usize; 4]) -> Slide {
        Slide { stride, padding }
    }

    /// One stride for both axes and one padding for all sides.
    pub fn uniform(stride: usize, padding: usize) -> Slide {
        Slide::new([stride; 2], [padding; 4])
    }

    /// The height and width of the output.
    fn positions(&self, image: [usize; 2], window: [usize; 2]) -> Result<[usize; 2], OpError> {
        let Slide { stride, padding } = *self;
        require!(!stride.contains(&0), "the stride is {stride:?}, but must be at least 1");
        require!(
            stride.iter().chain(&padding).all(|&size| size <= MAX_ELEMENTS),
            "the stride {stride:?} or the padding {padding:?} is past the limit of {MAX_ELEMENTS}"
        );
        let padded = [0, 1].map(|axis| padding[axis] + image[axis] + padding[axis + 2]);
        require!(
            window[0] <= padded[0] && window[1] <= padded[1],
            "the {}x{} window is larger than the padded {}x{} image",
            window[0],
            window[1],
            padded[0],
            padded[1]
        );
        Ok([0, 1].map(|axis| (padded[axis] - window[axis]) / stride[axis] + 1))
    }
}

/// What an operand is to its operator. Operands are given in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Role {
    /// The activations.
    Input,
    /// The int8 weights.
    Weights,
    /// One int32 for each output channel.
    Bias,
    /// An int8 or int32 tensor of the output's shape.
    Residual,
}

impl Role {
    pub(crate) fn check_count(roles: &[Role], given: usize) -> Result<(), OpError> {
        let names = || roles.iter().map(Role::to_string).collect::<Vec<_>>().join(", ");
        require!(given == roles.len(), "it takes the operands [{}], but got {given}", names());
        Ok(())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["input", "weights", "bias", "residual"][*self as usize])
    }
}

/// An operator with its settings. Its operands are those of [`Operator::roles`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Operator {
    /// `int8[M, K]` times weights `int8[K, N]`, giving `[M, N]`.
    Matmul {
        /// What becomes of the sums.
        tail: Tail,
    },
    /// `int8[N, C, H, W]` correlated with weights `int8[O, C / groups, KH, KW]`, giving
    /// `[N, O, H', W']`.
    Conv2d {
        /// The stride, and the padding with zeros.
        #[serde(default)]
        slide: Slide,
        /// Into how many independent parts the input and output channels are divided.
        #[serde(default = "one_group")]
        groups: usize,
        /// What becomes of the sums.
        tail: Tail,
    },
    /// A tail alone, whose sums are an int8 or int32 tensor of any shape. This is bias, add, ReLU,
    /// clip and requantising shift.
    Elementwise {
        /// What is done to each value.
        tail: Tail,
    },
    /// The largest value in each window of `int8[N, C, H, W]`. Padding counts as -128.
    MaxPool {
        /// The window's height and width.
        window: [usize; 2],
        /// The stride and padding.
        #[serde(default)]
        slide: Slide,
    },
    /// `floor((sum + area / 2) / area)` over each window of `int8[N, C, H, W]`: the mean, rounded
    /// to nearest. Padding counts as zeros.
    AvgPool {
        /// The window's height and width.
        window: [usize; 2],
        /// The stride and padding.
        #[serde(default)]
        slide: Slide,
    },
}

fn one_group() -> usize {
    1
}

impl Operator {
    /// The sum of two tensors, saturated to 8 bits.
    pub fn add() -> Operator {
        Operator::Elementwise { tail: Tail::requantize(0).with_residual(0) }
    }

    /// Each value clipped to `0..=127`.
    pub fn relu() -> Operator {
        Operator::Elementwise { tail: Tail::default().with_relu() }
    }

    /// Its name, as it is serialised.
    pub fn name(&self) -> &'static str {
        match self {
            Operator::Matmul { .. } => "matmul",
            Operator::Conv2d { .. } => "conv2d",
            Operator::Elementwise { .. } => "elementwise",
            Operator::MaxPool { .. } => "max_pool",
            Operator::AvgPool { .. } => "avg_pool",
        }
    }

    /// Its tail. Pools have none.
    pub fn tail(&self) -> Option<Tail> {
        match *self {
            Operator::Matmul { tail }
            | Operator::Conv2d { tail, .. }
            | Operator::Elementwise { tail } => Some(tail),
            Operator::MaxPool { .. } | Operator::AvgPool { .. } => None,
        }
    }

    /// Its operands, in order.
    pub fn roles(&self) -> Vec<Role> {
        let tail = self.tail().unwrap_or_default();
        let weighted = matches!(self, Operator::Matmul { .. } | Operator::Conv2d { .. });
        let roles = [
            (Role::Input, true),
            (Role::Weights, weighted),
            (Role::Bias, tail.bias),
            (Role::Residual, tail.residual_shift.is_some()),
        ];
        roles.into_iter().filter_map(|(role, taken)| taken.then_some(role)).collect()
    }

    /// The type of its result, or why these operands do not suit it.
    pub fn output_type(&self, operands: &[TensorType]) -> Result<TensorType, OpError> {
        self.infer(operands).map_err(|cause| OpError::Invalid(format!("{}: {cause}", self.name())))
    }

    fn infer(&self, operands: &[TensorType]) -> Result<TensorType, OpError> {
        let roles = self.roles();
        Role::check_count(&roles, operands.len())?;
        for (role, operand) in roles.iter().zip(operands) {
            check_size(role, operand)?;
        }
        let tail = self.tail().unwrap_or_default();
        tail.validate()?;
        let output = TensorType { dtype: tail.output, shape: self.output_shape(operands)? };
        check_size("output", &output)?;
        for (role, operand) in roles.iter().zip(operands) {
            match role {
                Role::Bias => {
                    let needed = TensorType::int32([channels(&output.shape)]);
                    require!(*operand == needed, "the bias is {operand}, but must be {needed}");
                }
                Role::Residual => require!(
                    operand.shape == output.shape,
                    "the residual is {operand}, but must have the output's shape, {:?}",
                    output.shape
                ),
                Role::Input | Role::Weights => {}
            }
        }
        Ok(output)
    }

    fn output_shape(&self, operands: &[TensorType]) -> Result<Vec<usize>, OpError> {
        let image = || int8_extents(Role::Input, &operands[0], "N, C, H, W");
        match *self {
            Operator::Matmul { .. } => {
                let [rows, depth] = int8_extents(Role::Input, &operands[0], "M, K")?;
                let [weight_rows, columns] = int8_extents(Role::Weights, &operands[1], "K, N")?;
                require!(
                    depth == weight_rows,
                    "the input has {depth} columns, but the weights have {weight_rows} rows"
                );
                Ok(vec![rows, columns])
            }
            Operator::Conv2d { slide, groups, .. } => {
                let [images, inputs, height, width] = image()?;
                let [outputs, seen, rows, columns] =
                    int8_extents(Role::Weights, &operands[1], "O, C / groups, KH, KW")?;
                require!(
                    inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
                    "{groups} groups do not divide {inputs} input and {outputs} output channels"
                );
                require!(
                    seen == inputs / groups,
                    "each group has {} input channels, but the weights, {}, are for {seen}",
                    inputs / groups,
                    operands[1]
                );
                let [height, width] = slide.positions([height, width], [rows, columns])?;
                Ok(vec![images, outputs, height, width])
            }
            Operator::Elementwise { .. } => Ok(operands[0].shape.clone()),
            Operator::MaxPool { window, slide } | Operator::AvgPool { window, slide } => {
                let [images, channels, height, width] = image()?;
                require!(
                    (1..=MAX_WINDOW).contains(&window[0].saturating_mul(window[1])),
                    "the window is {window:?}, but must hold 1 to {MAX_WINDOW} values"
                );
                let [height, width] = slide.positions([height, width], window)?;
                Ok(vec![images, channels, height, width])
            }
        }
    }
}

/// The extent of the axis that a bias runs along.
pub(crate) fn channels(shape: &[usize]) -> usize {
    shape.get(1).or(shape.first()).copied().unwrap_or(1)
}

fn check_size(name: impl fmt::Display, tensor: &TensorType) -> Result<(), OpError> {
    require!(tensor.elements() != 0, "the {name}, {tensor}, has no values");
    require!(
        tensor.elements() <= MAX_ELEMENTS,
        "the {name}, {tensor}, is past the limit of {MAX_ELEMENTS} values"
    );
    Ok(())
}

fn int8_extents<const RANK: usize>(
    role: Role,
    operand: &TensorType,
    axes: &str,
) -> Result<[usize; RANK], OpError> {
    let extents = operand.shape[..].try_into().ok().filter(|_| operand.dtype == DType::Int8);
    extents
        .ok_or_else(|| OpError::Invalid(format!("the {role} must be int8[{axes}], not {operand}")))
}
