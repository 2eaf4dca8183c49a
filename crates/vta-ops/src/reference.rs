//! Each operator as plain loops on the host: the meaning that the kernels are held to.

use crate::operator::channels;
use crate::{DType, OpError, Operator, Role, Slide, Tensor, Values};

impl Operator {
    /// Computes the result with plain loops on the host, to check a device's against.
    pub fn reference(&self, operands: &[&Tensor]) -> Result<Tensor, OpError> {
        let types: Vec<_> = operands.iter().map(|tensor| tensor.tensor_type().clone()).collect();
        let output = self.output_type(&types)?;
        let roles = self.roles();
        let values = |role| match roles.iter().position(|&other| other == role) {
            Some(position) => widened(operands[position]),
            None => Vec::new(),
        };
        let (input, weights) = (values(Role::Input), values(Role::Weights));
        let (bias, residual) = (values(Role::Bias), values(Role::Residual));
        let (shape, tail) = (&output.shape, self.tail().unwrap_or_default());
        let channel_stride: usize = shape.iter().skip(2).product();

        let sum = |index: usize| match *self {
            Operator::Elementwise { .. } => input[index],
            Operator::Matmul { .. } => {
                let (depth, columns) = (types[0].shape[1], shape[1]);
                let row = &input[index / columns * depth..][..depth];
                let column = weights[index % columns..].iter().step_by(columns);
                row.iter().zip(column).map(|(a, b)| a * b).fold(0, i32::wrapping_add)
            }
            Operator::Conv2d { slide, groups, .. } => {
                let window = [types[1].shape[2], types[1].shape[3]];
                let (seen, area) = (types[1].shape[1], window[0] * window[1]);
                let [image, channel] =
                    [index / channel_stride / shape[1], index / channel_stride % shape[1]];
                let first = (image * groups + channel / (shape[1] / groups)) * seen;
                let image_area = types[0].shape[2] * types[0].shape[3];
                let mut sum = 0i32;
                for (tap, pixel) in taps(&types[0].shape, shape, window, slide, index) {
                    for nth in 0..seen {
                        let weight = weights[(channel * seen + nth) * area + tap];
                        sum = sum.wrapping_add(input[(first + nth) * image_area + pixel] * weight);
                    }
                }
                sum
            }
            Operator::MaxPool { window, slide } | Operator::AvgPool { window, slide } => {
                let plane = index / channel_stride * types[0].shape[2] * types[0].shape[3];
                let seen = taps(&types[0].shape, shape, window, slide, index);
                let seen = seen.map(|(_, pixel)| input[plane + pixel]);
                if matches!(self, Operator::MaxPool { .. }) {
                    seen.max().unwrap_or(i8::MIN.into())
                } else {
                    let area = i32::try_from(window[0] * window[1]).unwrap_or(i32::MAX);
                    (seen.sum::<i32>() + area / 2).div_euclid(area)
                }
            }
        };
        let results = (0..output.elements()).map(|index| {
            let mut value = sum(index);
            if tail.bias {
                value = value.wrapping_add(bias[index / channel_stride % channels(shape)]);
            }
            if let Some(shift) = tail.residual_shift {
                value = value.wrapping_add(residual[index] << shift);
            }
            value >>= tail.shift;
            tail.clip.map_or(value, |[lowest, highest]| value.clamp(lowest.into(), highest.into()))
        });
        let results = match output.dtype {
            DType::Int8 => {
                Values::Int8(results.map(|value| value.to_le_bytes()[0].cast_signed()).collect())
            }
            DType::Int32 => Values::Int32(results.collect()),
        };
        Tensor::new(shape.clone(), results)
    }
}

fn widened(tensor: &Tensor) -> Vec<i32> {
    match tensor.values() {
        Values::Int8(values) => values.iter().map(|&value| value.into()).collect(),
        Values::Int32(values) => values.clone(),
    }
}

/// For the window of output value `index`, each position in it that is not padding, with the
/// position in the input's plane that it covers.
fn taps(
    input: &[usize],
    output: &[usize],
    window: [usize; 2],
    slide: Slide,
    index: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let position = [index / output[3] % output[2], index % output[3]];
    let image = [input[2], input[3]];
    (0..window[0] * window[1]).filter_map(move |tap| {
        let offset = [tap / window[1], tap % window[1]];
        let [row, column] = [0, 1].map(|axis| {
            let padded = position[axis] * slide.stride[axis] + offset[axis];
            padded.checked_sub(slide.padding[axis]).filter(|&inside| inside < image[axis])
        });
        Some((tap, row? * image[1] + column?))
    })
}
