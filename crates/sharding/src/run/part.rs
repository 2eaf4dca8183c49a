//! A worker's parts of tensors, as the bytes that travel.

use vta_ops::{DType, OpError, Tensor, TensorType};

use crate::region::Region;

/// A box of a tensor, with its values in row-major order.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) region: Region,
    pub(super) dtype: DType,
    pub(super) bytes: Vec<u8>,
}

impl Part {
    pub(super) fn zeros(region: Region, dtype: DType) -> Part {
        Part { bytes: vec![0; region.len() * dtype.bytes()], region, dtype }
    }

    pub(super) fn to_tensor(&self) -> Result<Tensor, OpError> {
        Tensor::from_bytes(
            &TensorType { dtype: self.dtype, shape: self.region.shape() },
            &self.bytes,
        )
    }

    pub(super) fn lengths(&self, regions: &[Region]) -> Vec<usize> {
        regions.iter().map(|region| region.len() * self.dtype.bytes()).collect()
    }

    /// Takes the values that it has in common with `source`.
    pub(super) fn fill_from(&mut self, source: &Part) {
        source.region.copy(&source.bytes, &self.region, &mut self.bytes, self.dtype.bytes());
    }

    /// These boxes of it, one after another.
    pub(super) fn pack(&self, regions: &[Region]) -> Vec<u8> {
        let pieces = regions.iter().map(|region| {
            let mut piece = Part::zeros(region.clone(), self.dtype);
            piece.fill_from(self);
            piece.bytes
        });
        pieces.collect::<Vec<_>>().concat()
    }

    /// Takes in boxes that lie one after another.
    pub(super) fn unpack(&mut self, regions: &[Region], mut packed: &[u8]) {
        for (region, length) in regions.iter().zip(self.lengths(regions)) {
            let piece;
            (piece, packed) = packed.split_at(length);
            region.copy(piece, &self.region, &mut self.bytes, self.dtype.bytes());
        }
    }

    /// Its bytes with axis `order[i]` as axis `i`.
    pub(super) fn permuted(&self, order: &[usize]) -> Vec<u8> {
        if order.is_sorted() || self.bytes.is_empty() {
            return self.bytes.clone();
        }
        let (shape, element) = (self.region.shape(), self.dtype.bytes());
        let stride = |&axis: &usize| shape[axis + 1..].iter().product::<usize>() * element;
        let strides: Vec<usize> = order.iter().map(stride).collect();
        let result = Region(order.iter().map(|&axis| 0..shape[axis]).collect());
        let (mut index, mut bytes) = (vec![0; order.len()], Vec::with_capacity(self.bytes.len()));
        loop {
            let offset: usize = index.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
            bytes.extend_from_slice(&self.bytes[offset..][..element]);
            if !result.advance(&mut index) {
                return bytes;
            }
        }
    }
}
