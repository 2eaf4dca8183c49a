//! Arrays with a shape and a type, on the host and on a device.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use vta_collectives::DataType;
use vta_device_api::Buffer;

use crate::Error;
use crate::error::{Result, invalid};

/// A shape and an element type, whose size in bytes is known to fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<usize>, DataType)", into = "(Vec<usize>, DataType)")]
pub(crate) struct Layout {
    pub(crate) shape: Vec<usize>,
    pub(crate) data_type: DataType,
}

impl Layout {
    pub(crate) fn new(shape: &[usize], data_type: DataType) -> Result<Layout> {
        // Empty axes count as 1, so that any product of some of the axes fits too.
        match shape.iter().try_fold(data_type.bytes(), |bytes, &len| bytes.checked_mul(len.max(1)))
        {
            Some(_) => Ok(Layout { shape: shape.into(), data_type }),
            None => invalid(format!("a tensor of shape {shape:?} is too large")),
        }
    }

    fn filled_by(shape: &[usize], data_type: DataType, len: usize) -> Result<Layout> {
        let layout = Layout::new(shape, data_type)?;
        if layout.bytes() != len {
            return invalid(format!("{layout} takes {} bytes, not {len}", layout.bytes()));
        }
        Ok(layout)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes_from(0)
    }

    /// The bytes of one index of the axes before `axis`.
    pub(crate) fn bytes_from(&self, axis: usize) -> usize {
        self.shape.iter().skip(axis).product::<usize>() * self.data_type.bytes()
    }

    pub(crate) fn extent(&self, axis: usize) -> Result<usize> {
        self.shape
            .get(axis)
            .copied()
            .map_or_else(|| invalid(format!("{self} has no axis {axis}")), Ok)
    }

    pub(crate) fn with_extent(&self, axis: usize, extent: usize) -> Result<Layout> {
        self.extent(axis)?;
        let mut shape = self.shape.clone();
        shape[axis] = extent;
        Layout::new(&shape, self.data_type)
    }
}

impl TryFrom<(Vec<usize>, DataType)> for Layout {
    type Error = Error;

    fn try_from((shape, data_type): (Vec<usize>, DataType)) -> Result<Layout> {
        Layout::new(&shape, data_type)
    }
}

impl From<Layout> for (Vec<usize>, DataType) {
    fn from(layout: Layout) -> Self {
        (layout.shape, layout.data_type)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.data_type, self.shape)
    }
}

/// A row-major, little-endian array in host memory.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "UncheckedTensor")]
pub struct HostTensor {
    pub(crate) layout: Layout,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

#[derive(Deserialize)]
struct UncheckedTensor {
    layout: Layout,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl TryFrom<UncheckedTensor> for HostTensor {
    type Error = Error;

    fn try_from(UncheckedTensor { layout, bytes }: UncheckedTensor) -> Result<HostTensor> {
        HostTensor::new(&layout.shape, layout.data_type, bytes)
    }
}

impl HostTensor {
    /// The tensor with these bytes, which must fill its shape.
    pub fn new(shape: &[usize], data_type: DataType, bytes: Vec<u8>) -> Result<HostTensor> {
        Ok(HostTensor { layout: Layout::filled_by(shape, data_type, bytes.len())?, bytes })
    }

    /// The tensor with these 32-bit elements.
    pub fn from_i32(shape: &[usize], elements: &[i32]) -> Result<HostTensor> {
        let bytes = elements.iter().flat_map(|element| element.to_le_bytes()).collect();
        HostTensor::new(shape, DataType::I32, bytes)
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.layout.data_type
    }

    /// Its elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its elements, if they are `i32`.
    pub fn to_i32(&self) -> Option<Vec<i32>> {
        let elements = self.bytes.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
        (self.data_type() == DataType::I32).then(|| elements.collect())
    }

    /// The part with these indices along an axis, all of which exist.
    pub(crate) fn slice(&self, axis: usize, indices: Range<usize>) -> Result<HostTensor> {
        let layout = self.layout.with_extent(axis, indices.len())?;
        let (outer, inner) = (self.layout.bytes_from(axis), self.layout.bytes_from(axis + 1));
        let mut bytes = Vec::with_capacity(layout.bytes());
        for block in self.bytes.chunks(outer.max(1)) {
            bytes.extend_from_slice(&block[indices.start * inner..indices.end * inner]);
        }
        Ok(HostTensor { layout, bytes })
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.bytes[..self.bytes.len().min(32)];
        let more = if shown.len() < self.bytes.len() { "..." } else { "" };
        write!(f, "{} {shown:02x?}{more}", self.layout)
    }
}

/// A row-major, little-endian array in a device buffer. Clones share the buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub(crate) layout: Layout,
    buffer: Buffer,
}

impl Tensor {
    /// The tensor in this buffer, which must fill its shape.
    pub fn new(shape: &[usize], data_type: DataType, buffer: Buffer) -> Result<Tensor> {
        Ok(Tensor { layout: Layout::filled_by(shape, data_type, buffer.len())?, buffer })
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.layout.data_type
    }

    /// Where its elements are.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// A copy in host memory.
    pub fn download(&self) -> Result<HostTensor> {
        Ok(HostTensor { layout: self.layout.clone(), bytes: self.buffer.to_vec()? })
    }

    /// Overwrites its elements with those of a tensor of the same shape and type.
    pub fn fill_from(&self, source: &HostTensor) -> Result<()> {
        if source.layout != self.layout {
            return invalid(format!("cannot copy {} into {}", source.layout, self.layout));
        }
        Ok(self.buffer.write(0, &source.bytes)?)
    }
}
