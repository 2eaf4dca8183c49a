//! Each operator on one host, in plain loops that share nothing with the kernels.

use std::collections::HashMap;

use vta_sharding::{DType, Op, Slide, Tensor, TensorType};

#[derive(Clone, Debug, PartialEq)]
pub struct Plain {
    pub ty: TensorType,
    pub values: Vec<i32>,
}

fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |heads, &extent| {
        heads
            .iter()
            .flat_map(|head| (0..extent).map(move |at| [&head[..], &[at]].concat()))
            .collect()
    })
}

impl Plain {
    fn new(ty: TensorType, value: impl Fn(&[usize]) -> i32) -> Plain {
        Plain { values: indices(&ty.shape).iter().map(|index| value(index)).collect(), ty }
    }

    pub fn random(ty: &TensorType, rng: &mut fastrand::Rng) -> Plain {
        let bound = if ty.dtype == DType::Int8 { 128 } else { 5000 };
        Plain {
            ty: ty.clone(),
            values: (0..ty.elements()).map(|_| rng.i32(-bound..bound)).collect(),
        }
    }

    pub fn tensor(&self) -> Tensor {
        let shape = self.ty.shape.clone();
        let narrow = |&value: &i32| i8::try_from(value).unwrap();
        match self.ty.dtype {
            DType::Int8 => Tensor::new(shape, self.values.iter().map(narrow).collect::<Vec<_>>()),
            DType::Int32 => Tensor::new(shape, self.values.clone()),
        }
        .unwrap()
    }

    fn at(&self, index: &[usize]) -> i32 {
        self.values[index.iter().zip(&self.ty.shape).fold(0, |sum, (at, extent)| sum * extent + at)]
    }

    /// The pixel under a window's tap, unless it is padding.
    fn under(&self, slide: &Slide, out: &[usize], channel: usize, tap: &[usize]) -> Option<i32> {
        let along = |nth: usize| {
            let at = (out[2 + nth] * slide.stride[nth] + tap[nth]).checked_sub(slide.padding[nth]);
            at.filter(|&at| at < self.ty.shape[2 + nth])
        };
        Some(self.at(&[out[0], channel, along(0)?, along(1)?]))
    }

    fn slid(&self, slide: &Slide, channels: usize, kernel: &[usize]) -> Vec<usize> {
        let positions = |nth: usize| {
            let padded = slide.padding[nth] + self.ty.shape[2 + nth] + slide.padding[2 + nth];
            (padded - kernel[nth]) / slide.stride[nth] + 1
        };
        vec![self.ty.shape[0], channels, positions(0), positions(1)]
    }
}

pub fn compute(op: &Op, operands: &[&Plain]) -> Plain {
    let (x, second) = (operands[0], operands.get(1).copied());
    let shape = &x.ty.shape[..];
    let biased = |index: &[usize]| {
        let channel = index.get(1).or(index.first()).copied().unwrap_or(0);
        x.at(index).wrapping_add(second.map_or(0, |bias| bias.values[channel]))
    };
    match op {
        Op::Matmul => {
            let w = operands[1];
            Plain::new(TensorType::int32([shape[0], w.ty.shape[1]]), |at| {
                (0..shape[1]).map(|k| x.at(&[at[0], k]) * w.at(&[k, at[1]])).sum()
            })
        }
        Op::Conv2d { slide, groups } => {
            let w = operands[1];
            let (outputs, taps) = (w.ty.shape[0], indices(&w.ty.shape[1..]));
            Plain::new(TensorType::int32(x.slid(slide, outputs, &w.ty.shape[2..])), |at| {
                let first = at[1] / (outputs / groups) * w.ty.shape[1];
                let product = |tap: &Vec<usize>| {
                    let pixel = x.under(slide, at, first + tap[0], &tap[1..])?;
                    Some(pixel * w.at(&[at[1], tap[0], tap[1], tap[2]]))
                };
                taps.iter().filter_map(product).sum()
            })
        }
        Op::MaxPool2d { kernel, slide } | Op::AvgPool2d { kernel, slide } => {
            let taps = indices(kernel);
            let area = i32::try_from(taps.len()).unwrap();
            Plain::new(TensorType::int8(x.slid(slide, shape[1], kernel)), |at| {
                let seen = taps.iter().filter_map(|tap| x.under(slide, at, at[1], tap));
                match op {
                    Op::MaxPool2d { .. } => seen.max().unwrap_or(-128),
                    _ => (seen.sum::<i32>() + area / 2).div_euclid(area),
                }
            })
        }
        Op::BiasAdd => Plain::new(TensorType::int32(shape), biased),
        Op::Add { shift } => Plain::new(TensorType::int32(shape), |at| {
            x.at(at).wrapping_add(operands[1].at(at) << shift)
        }),
        &Op::Requantize { shift, min, max } => Plain::new(TensorType::int8(shape), |at| {
            (biased(at) >> shift).clamp(min.into(), max.into())
        }),
        &Op::Sum { axis } => {
            Plain::new(TensorType::int32([&shape[..axis], &shape[axis + 1..]].concat()), |at| {
                (0..shape[axis]).map(|k| x.at(&[&at[..axis], &[k], &at[axis..]].concat())).sum()
            })
        }
        Op::Reshape(extents) => {
            let shape = extents.iter().map(|extent| extent.unsigned_abs()).collect();
            Plain { ty: TensorType { dtype: x.ty.dtype, shape }, values: x.values.clone() }
        }
        Op::Permute(order) => {
            let shape = order.iter().map(|&axis| shape[axis]).collect();
            Plain::new(TensorType { dtype: x.ty.dtype, shape }, |at| {
                let mut source = at.to_vec();
                order.iter().zip(at).for_each(|(&axis, &position)| source[axis] = position);
                x.at(&source)
            })
        }
        Op::AnnotateSharding(_) | Op::Redistribute(_) => x.clone(),
        other => panic!("no plain version of {other:?}"),
    }
}

pub fn tensors(values: &HashMap<String, Plain>) -> HashMap<String, Tensor> {
    values.iter().map(|(name, plain)| (name.clone(), plain.tensor())).collect()
}
