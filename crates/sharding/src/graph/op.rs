//! The operators of a graph, and the types of their results.

use std::fmt;

use vta_ops::{DType, Operator, Slide, Tail, TensorType};

use crate::{Placement, join, limits};

/// What a node computes. Arithmetic wraps at 32 bits, and only [`Op::Requantize`] narrows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A tensor that each request brings.
    Input(TensorType),
    /// An input whose first extent follows [`Graph::with_batch`](crate::Graph::with_batch).
    BatchInput(TensorType),
    /// A tensor that is distributed once.
    Weight(TensorType),
    /// `int8[M, K]` times `int8[K, N]`, giving `int32[M, N]`.
    Matmul,
    /// An int8 NCHW image correlated with int8 OIHW weights, giving int32 sums.
    Conv2d {
        /// The stride and padding.
        slide: Slide,
        /// Into how many independent parts the channels are divided.
        groups: usize,
    },
    /// A tensor plus an int32 vector along axis 1 (axis 0 of a vector), giving int32.
    BiasAdd,
    /// `a + (b << shift)` for two tensors of one shape, giving int32.
    Add {
        /// How far the second is shifted left.
        shift: u32,
    },
    /// `clip((x + bias) >> shift, min, max)`, giving int8. The bias operand is optional.
    Requantize {
        /// The arithmetic shift right.
        shift: u32,
        /// The lowest result; 0 makes it a ReLU.
        min: i8,
        /// The highest result.
        max: i8,
    },
    /// The largest value in each window of an int8 NCHW image.
    MaxPool2d {
        /// The window's height and width.
        kernel: [usize; 2],
        /// The stride and padding.
        slide: Slide,
    },
    /// The rounded mean of each window of an int8 NCHW image; padding counts as zeros.
    AvgPool2d {
        /// The window's height and width.
        kernel: [usize; 2],
        /// The stride and padding.
        slide: Slide,
    },
    /// The int32 sums of an int8 tensor along one axis, which is dropped.
    Sum {
        /// The axis.
        axis: usize,
    },
    /// The same values in another shape. One extent may be -1, for whatever is left.
    Reshape(Vec<isize>),
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(Vec<usize>),
    /// Gives its operand with this placement, and asks that it be produced so.
    AnnotateSharding(Placement),
    /// Gives its operand with this placement, and leaves open how it is produced.
    Redistribute(Placement),
}

impl Op {
    /// Its name in a graph file.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Input(_) | Op::BatchInput(_) => "input",
            Op::Weight(_) => "weight",
            Op::Matmul => "matmul",
            Op::Conv2d { .. } => "conv2d",
            Op::BiasAdd => "bias_add",
            Op::Add { .. } => "add",
            Op::Requantize { .. } => "requantize",
            Op::MaxPool2d { .. } => "max_pool2d",
            Op::AvgPool2d { .. } => "avg_pool2d",
            Op::Sum { .. } => "sum",
            Op::Reshape(_) => "reshape",
            Op::Permute(_) => "permute",
            Op::AnnotateSharding(_) => "annotate_sharding",
            Op::Redistribute(_) => "redistribute",
        }
    }

    pub(super) fn with_batch(&self, batch: usize) -> Op {
        let mut op = self.clone();
        if let Op::BatchInput(ty) = &mut op {
            ty.shape[0] = batch;
        }
        op
    }

    pub(crate) fn is_input(&self) -> bool {
        matches!(self, Op::Input(_) | Op::BatchInput(_))
    }

    /// Whether its values come from outside the graph.
    pub(crate) fn is_source(&self) -> bool {
        self.is_input() || matches!(self, Op::Weight(_))
    }

    /// The placement that it insists on.
    pub(crate) fn placement(&self) -> Option<&Placement> {
        match self {
            Op::AnnotateSharding(placement) | Op::Redistribute(placement) => Some(placement),
            _ => None,
        }
    }

    /// The device operator that computes it from this many operands, if there is one.
    pub(crate) fn operator(&self, operands: usize) -> Option<Operator> {
        let sums = Tail::sums();
        Some(match *self {
            Op::Matmul => Operator::Matmul { tail: sums },
            Op::Conv2d { slide, groups } => Operator::Conv2d { slide, groups, tail: sums },
            Op::BiasAdd => Operator::Elementwise { tail: sums.with_bias() },
            Op::Add { shift } => Operator::Elementwise { tail: sums.with_residual(shift) },
            Op::Requantize { shift, min, max } => {
                let tail = Tail::requantize(shift).with_clip(min.into(), max.into());
                Operator::Elementwise { tail: if operands > 1 { tail.with_bias() } else { tail } }
            }
            Op::MaxPool2d { kernel, slide } => Operator::MaxPool { window: kernel, slide },
            Op::AvgPool2d { kernel, slide } => Operator::AvgPool { window: kernel, slide },
            _ => return None,
        })
    }

    /// The type of its result, or why these operands do not suit it.
    pub(crate) fn result_type(&self, operands: &[TensorType]) -> Result<TensorType, String> {
        let ty = match (self.operator(operands.len()), self, operands) {
            (Some(operator), ..) => operator.output_type(operands).map_err(|error| {
                // The operator's own name may not be the one that the user wrote.
                let cause = error.to_string();
                let cause = cause.strip_prefix(operator.name()).unwrap_or(&cause);
                format!("{}: {}", self.name(), cause.trim_start_matches(": "))
            })?,
            (_, Op::BatchInput(ty), []) if ty.shape.is_empty() => {
                return Err("a batch needs an axis".into());
            }
            (_, Op::Input(ty) | Op::BatchInput(ty) | Op::Weight(ty), []) => ty.clone(),
            (_, &Op::Sum { axis }, [x]) => summed(x, axis)?,
            (_, Op::Reshape(shape), [x]) => reshaped(x, shape)?,
            (_, Op::Permute(order), [x]) => permuted(x, order)?,
            (_, Op::AnnotateSharding(placement) | Op::Redistribute(placement), [x]) => {
                placement.check(x)?;
                x.clone()
            }
            _ => {
                let takes = if self.is_source() { "no operands" } else { "one operand" };
                return Err(format!("{} takes {takes}, not {}", self.name(), operands.len()));
            }
        };
        if ty.shape.len() > limits::RANK {
            return Err(format!("{ty} is past the limit of {} axes", limits::RANK));
        }
        if !(1..=limits::ELEMENTS).contains(&ty.elements()) {
            return Err(format!("{ty} must have 1 to {} values", limits::ELEMENTS));
        }
        Ok(ty)
    }

    /// Writes the call as a graph file does.
    pub(crate) fn write_call(&self, f: &mut fmt::Formatter<'_>, operands: &[&str]) -> fmt::Result {
        let mut arguments: Vec<String> = operands.iter().map(|&name| name.into()).collect();
        let mut unless = |default: bool, text: String| arguments.extend((!default).then_some(text));
        match self {
            Op::Input(ty) | Op::Weight(ty) => unless(false, ty.to_string()),
            Op::BatchInput(ty) => {
                let rest = ty.shape.iter().skip(1).map(|extent| format!(", {extent}"));
                unless(false, format!("{}[batch{}]", ty.dtype, rest.collect::<String>()));
            }
            Op::Matmul | Op::BiasAdd => {}
            Op::Conv2d { groups, .. } => unless(*groups == 1, format!("groups={groups}")),
            Op::Add { shift } => unless(*shift == 0, format!("shift={shift}")),
            Op::Requantize { shift, min, max } => {
                unless(*shift == 0, format!("shift={shift}"));
                unless(*min == i8::MIN, format!("min={min}"));
                unless(*max == i8::MAX, format!("max={max}"));
            }
            Op::MaxPool2d { kernel, .. } | Op::AvgPool2d { kernel, .. } => {
                unless(false, format!("kernel={}", one_or_all(kernel)));
            }
            Op::Sum { axis } => unless(false, format!("axis={axis}")),
            Op::Reshape(shape) => unless(false, format!("shape={shape:?}")),
            Op::Permute(order) => unless(false, format!("order={order:?}")),
            Op::AnnotateSharding(placement) | Op::Redistribute(placement) => {
                unless(false, format!("\"{placement}\""));
            }
        }
        if let Op::Conv2d { slide, .. }
        | Op::MaxPool2d { slide, .. }
        | Op::AvgPool2d { slide, .. } = self
        {
            unless(false, format!("stride={}", one_or_all(&slide.stride)));
            unless(slide.padding == [0; 4], format!("padding={}", one_or_all(&slide.padding)));
        }
        write!(f, "{}({})", self.name(), join(&arguments, ", "))
    }
}

fn one_or_all(values: &[usize]) -> String {
    if values.iter().all(|&value| value == values[0]) {
        values[0].to_string()
    } else {
        format!("{values:?}")
    }
}

fn summed(x: &TensorType, axis: usize) -> Result<TensorType, String> {
    if x.dtype != DType::Int8 {
        return Err(format!("sum takes int8, not {x}; requantize it first"));
    }
    if axis >= x.shape.len() {
        return Err(format!("{x} has no axis {axis}"));
    }
    let mut shape = x.shape.clone();
    shape.remove(axis);
    Ok(TensorType::int32(shape))
}

fn reshaped(x: &TensorType, extents: &[isize]) -> Result<TensorType, String> {
    let mut result =
        TensorType { dtype: x.dtype, shape: extents.iter().map(|e| e.unsigned_abs()).collect() };
    let free = extents.iter().position(|&extent| extent == -1);
    if let Some(free) = free {
        result.shape[free] = x.elements().checked_div(result.elements()).unwrap_or(0);
    }
    let negative = extents.iter().filter(|extent| extent.is_negative()).count();
    if result.elements() != x.elements() || negative != usize::from(free.is_some()) {
        return Err(format!(
            "the {} values of {x} do not make the shape {extents:?}",
            x.elements()
        ));
    }
    Ok(result)
}

fn permuted(x: &TensorType, order: &[usize]) -> Result<TensorType, String> {
    let rank = x.shape.len();
    if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
        return Err(format!("the order {order:?} must name each axis of {x} once"));
    }
    Ok(TensorType { dtype: x.dtype, shape: order.iter().map(|&axis| x.shape[axis]).collect() })
}
