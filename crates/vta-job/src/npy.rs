//! NumPy's `.npy` files of integers.

use std::fmt;
use std::io::{self, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

/// A plain array's header has one pair of braces and one of parentheses. The header's parser
/// recurses, so anything deeper is refused unread.
const MAX_BRACKETS: usize = 2;
/// NumPy's own limit.
const MAX_AXES: usize = 64;

/// Bytes that are no array of integers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NpyError(String);

/// The type of an array's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    signed: bool,
    bytes: usize,
}

impl Element {
    /// `int8`.
    pub const I8: Element = Element { signed: true, bytes: 1 };
    /// `uint8`.
    pub const U8: Element = Element { signed: false, bytes: 1 };
    /// `int16`.
    pub const I16: Element = Element { signed: true, bytes: 2 };
    /// `int32`.
    pub const I32: Element = Element { signed: true, bytes: 4 };

    /// Bytes in one value.
    pub fn bytes(self) -> usize {
        self.bytes
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}int{}", if self.signed { "" } else { "u" }, 8 * self.bytes)
    }
}

/// An array of little-endian integers in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    element: Element,
    shape: Vec<usize>,
    data: Vec<u8>,
}

impl Array {
    /// An array whose `data` has just the length that `shape` asks for.
    pub fn new(element: Element, shape: Vec<usize>, data: Vec<u8>) -> Result<Array, NpyError> {
        let needed =
            shape.iter().try_fold(element.bytes, |bytes, &extent| bytes.checked_mul(extent));
        if needed != Some(data.len()) || shape.len() > MAX_AXES {
            return Err(NpyError(format!(
                "{} bytes of data do not make an {element} array of shape {shape:?}",
                data.len()
            )));
        }
        Ok(Array { element, shape, data })
    }

    /// Reads a file's bytes, in either byte order and either axis order.
    pub fn from_bytes(bytes: &[u8]) -> Result<Array, NpyError> {
        vet_header(bytes)?;
        let mut data = bytes;
        let header = NpyHeader::from_reader(&mut data)
            .map_err(|error| NpyError(format!("not a .npy file: {error}")))?;
        let dtype = header.dtype();
        let unsupported = || {
            NpyError(format!(
                "its values are {}, not integers; convert the array with astype",
                dtype.descr()
            ))
        };
        let DType::Plain(plain) = &dtype else { return Err(unsupported()) };
        let signed = match plain.type_char() {
            TypeChar::Int => true,
            TypeChar::Uint => false,
            _ => return Err(unsupported()),
        };
        let element = Element { signed, bytes: plain.num_bytes().ok_or_else(unsupported)? };
        let shape = header
            .shape()
            .iter()
            .map(|&extent| usize::try_from(extent).unwrap_or(usize::MAX))
            .collect();
        let mut array = Array::new(element, shape, data.to_vec())?;
        if plain.endianness() == Endianness::Big {
            array.data.chunks_exact_mut(element.bytes).for_each(<[u8]>::reverse);
        }
        if header.order() == Order::Fortran {
            array.data = array.rows_from_columns();
        }
        Ok(array)
    }

    /// Reorders column-major data, which is how NumPy saves a transposed array.
    fn rows_from_columns(&self) -> Vec<u8> {
        let size = self.element.bytes;
        let source = |mut position: usize| {
            self.shape.iter().rev().fold(0, |source, &extent| {
                let index = position % extent;
                position /= extent;
                source * extent + index
            })
        };
        (0..self.data.len() / size)
            .flat_map(|position| &self.data[source(position) * size..][..size])
            .copied()
            .collect()
    }

    /// Writes the bytes of a `.npy` file.
    pub fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        let kind = if self.element.signed { 'i' } else { 'u' };
        let shape: String = self.shape.iter().map(|extent| format!("{extent},")).collect();
        let header = format!(
            "{{'descr': '<{kind}{}', 'fortran_order': False, 'shape': ({shape})}}",
            self.element.bytes
        );
        // The ten bytes before the header and its closing newline count toward 64-byte alignment.
        let padded = (header.len() + 11).next_multiple_of(64) - 11;
        file.write_all(b"\x93NUMPY\x01\x00")?;
        file.write_all(&u16::try_from(padded + 1).map_err(io::Error::other)?.to_le_bytes())?;
        writeln!(file, "{header:padded$}")?;
        file.write_all(&self.data)
    }

    /// The type of its values.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its values' bytes.
    pub fn into_data(self) -> Vec<u8> {
        self.data
    }
}

/// Refuses a header that would cost its parser unbounded memory, stack or arithmetic.
fn vet_header(bytes: &[u8]) -> Result<(), NpyError> {
    let header = match bytes.strip_prefix(b"\x93NUMPY") {
        Some([1, _, low, high, rest @ ..]) => {
            rest.get(..usize::from(u16::from_le_bytes([*low, *high])))
        }
        Some([_, _, low, high, 0, 0, rest @ ..]) => {
            rest.get(..usize::from(u16::from_le_bytes([*low, *high])))
        }
        _ => None,
    };
    let header =
        header.ok_or_else(|| NpyError("not a .npy file, or its header is cut short".into()))?;
    if header.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_BRACKETS {
        return Err(NpyError("it holds records, not plain integers".into()));
    }
    let text = String::from_utf8_lossy(header);
    let shape = text.split(['(', ')']).nth(1).unwrap_or("");
    let values = shape
        .split(',')
        .map(str::trim)
        .filter(|extent| !extent.is_empty())
        .try_fold(1, |values: u64, extent| values.checked_mul(extent.parse::<u64>().ok()?.max(1)));
    values.map(drop).ok_or_else(|| NpyError("its shape is not a list of plain extents".into()))
}
