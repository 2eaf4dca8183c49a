//! The inputs that a model is calibrated on: a user's samples, or noise when there are none.

use std::collections::BTreeMap;
use std::error::Error;

use ndarray::{ArrayD, Axis};
use vta_tensor::{DType, StoredTensor, Tensor, TensorType};

use crate::error::{OnnxError, Result};
use crate::model::{Bounds, Model};

/// Samples for a model's inputs, which lie along axis 0 and are read one at a time.
pub trait Samples {
    /// The type of all of an input's samples together, if it has any.
    fn tensor_type(&self, input: &str) -> Option<TensorType>;

    /// One sample of an input.
    fn read(&mut self, input: &str, row: usize) -> Result<Tensor, Box<dyn Error + Send + Sync>>;

    /// Where a sample comes from, for messages.
    fn origin(&self, input: &str, row: usize) -> String;
}

impl Samples for BTreeMap<String, StoredTensor> {
    fn tensor_type(&self, input: &str) -> Option<TensorType> {
        Some(self.get(input)?.tensor_type().clone())
    }

    fn read(&mut self, input: &str, row: usize) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        let stored = self.get_mut(input).ok_or_else(|| OnnxError::MissingSamples(input.into()))?;
        Ok(stored.read_rows(row..row + 1)?)
    }

    fn origin(&self, input: &str, _: usize) -> String {
        self.get(input).map_or_else(String::new, |stored| stored.path().display().to_string())
    }
}

impl Samples for BTreeMap<String, Tensor> {
    fn tensor_type(&self, input: &str) -> Option<TensorType> {
        Some(self.get(input)?.tensor_type().clone())
    }

    fn read(&mut self, input: &str, row: usize) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        let tensor = self.get(input).ok_or_else(|| OnnxError::MissingSamples(input.into()))?;
        Ok(tensor.slice(0, row..row + 1)?)
    }

    fn origin(&self, _: &str, _: usize) -> String {
        "the calibration samples".into()
    }
}

/// Batches of samples, each the inputs of one run of a model.
pub(crate) struct Batches<'a> {
    model: &'a Model,
    samples: &'a mut dyn Samples,
    /// The number of each input's samples.
    rows: Vec<usize>,
    pub count: usize,
}

fn rows_of(shape: &[usize]) -> usize {
    shape.first().copied().unwrap_or(1)
}

impl<'a> Batches<'a> {
    pub fn new(model: &'a Model, samples: &'a mut dyn Samples) -> Result<Batches<'a>> {
        let (mut rows, mut counts) = (Vec::new(), Vec::new());
        for name in &model.inputs {
            let given = samples.tensor_type(name).map(|of| rows_of(&of.shape)).filter(|&n| n > 0);
            let given = given.ok_or_else(|| OnnxError::MissingSamples(name.clone()))?;
            rows.push(given);
            counts.push(given.div_ceil(rows_of(model.shape(name))));
            if counts.last() != counts.first() {
                let names = [model.inputs[0].clone(), name.clone()];
                return Err(OnnxError::UnequalSamples { names, counts: [rows[0], given] });
            }
        }
        Ok(Batches { model, samples, rows, count: counts.first().copied().unwrap_or(1) })
    }

    /// The number of samples in all batches together.
    pub fn samples(&self) -> usize {
        self.rows.first().copied().unwrap_or(0)
    }

    /// A tensor for each of the model's inputs. The first samples fill up the last batch.
    pub fn read(&mut self, batch: usize) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for (name, &given) in self.model.inputs.iter().zip(&self.rows) {
            let shape = self.model.shape(name);
            let mut parts = Vec::new();
            for row in (0..rows_of(shape)).map(|row| (batch * rows_of(shape) + row) % given) {
                let part = self.samples.read(name, row).map_err(OnnxError::Samples)?;
                if part.as_slice::<f32>().is_ok_and(|it| !it.iter().all(|value| value.is_finite()))
                {
                    let origin = self.samples.origin(name, row);
                    return Err(OnnxError::NotFinite { origin, name: name.clone(), row });
                }
                parts.push(part);
            }
            tensors.push(Tensor::concat(0, &parts)?.reshape(shape)?);
        }
        Ok(tensors)
    }
}

/// Stands in for samples. Neighbouring values are alike, as in photographs and sounds, which is most
/// of what the rounding of weights learns from real ones.
pub(crate) struct Noise<'a> {
    model: &'a Model,
    batches: usize,
}

impl<'a> Noise<'a> {
    /// One batch is enough unless what the layers make of it `is_measured`.
    pub fn new(model: &'a Model, is_measured: bool) -> Noise<'a> {
        Noise { model, batches: if is_measured { 16 } else { 1 } }
    }

    /// The range that a quantised model states for an input, or else that of a normalised image.
    fn range(&self, input: &str) -> Bounds {
        let mut tensor = input;
        let mut stated = None;
        for node in self.model.nodes.iter().filter(|node| self.model.macs(node) == 0) {
            if stated.is_none() && node.operand(0) == tensor {
                tensor = &node.output[0];
                stated = self.model.stated_ranges.get(tensor);
            }
        }
        stated.copied().unwrap_or(Bounds { low: -2.0, high: 2.0 })
    }
}

impl Samples for Noise<'_> {
    fn tensor_type(&self, input: &str) -> Option<TensorType> {
        let of = self.model.types.get(input)?;
        let rest = of.shape.get(1..).unwrap_or_default();
        Some(TensorType::new(of.dtype, [&[rows_of(&of.shape) * self.batches], rest].concat()))
    }

    fn read(&mut self, input: &str, row: usize) -> Result<Tensor, Box<dyn Error + Send + Sync>> {
        let of = self.tensor_type(input).ok_or_else(|| OnnxError::MissingSamples(input.into()))?;
        let of = of.with_extent(0, 1)?;
        let mut random = fastrand::Rng::with_seed(row as u64);
        let mut values = ArrayD::from_shape_simple_fn(&*of.shape, || random.f32() - 0.5);
        // Each step along an axis keeps this much of the last value, and the variance stays the same.
        let likeness: f32 = 0.8 + 0.19 * random.f32();
        let novelty = (1.0 - likeness * likeness).sqrt();
        for axis in (0..values.ndim()).map(Axis) {
            values.accumulate_axis_inplace(axis, |last, next| {
                *next = likeness * last + novelty * *next
            });
        }
        let spread = |range: Bounds| {
            let spread =
                move |&value: &f32| range.low + (0.5 + 0.7 * value) * (range.high - range.low);
            values.iter().map(spread).map(move |value| range.clip(value))
        };
        let bytes = Bounds { low: 0.0, high: 255.0 };
        #[expect(clippy::cast_possible_truncation, reason = "the values are from 0 to 255")]
        let pixels = || spread(bytes).map(|value| value as u8);
        Ok(match of.dtype {
            DType::Float32 => Tensor::new(of.shape, spread(self.range(input)).collect())?,
            DType::UInt8 => Tensor::new(of.shape, pixels().collect())?,
            DType::Int8 => {
                Tensor::new(of.shape, pixels().map(|it| (it ^ 128).cast_signed()).collect())?
            }
            // Other integers may be indices, and only 0 is sure to be a valid one.
            _ => Tensor::zeros(&of)?,
        })
    }

    fn origin(&self, _: &str, _: usize) -> String {
        "generated noise".into()
    }
}
