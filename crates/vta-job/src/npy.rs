//! NumPy's `.npy` files of integers.
//!
//! The header is read here because the crates for it bring a parser of Python that needs a C
//! compiler for every target that is cross-built.

use std::fmt;
use std::io::{self, Write};

/// NumPy's own limit.
const MAX_AXES: usize = 64;
const QUOTES: [char; 2] = ['\'', '"'];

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
        let (header, data) = split(bytes)
            .ok_or_else(|| NpyError("not a .npy file, or its header is cut short".into()))?;
        let unreadable = |key: &str| NpyError(format!("its header has no readable `{key}`"));
        let descr = value_of(header, "descr").ok_or_else(|| unreadable("descr"))?;
        let (element, is_big_endian) = element_of(descr)?;
        let shape =
            value_of(header, "shape").and_then(shape_of).ok_or_else(|| unreadable("shape"))?;
        let is_column_major = match value_of(header, "fortran_order") {
            Some(value) if value.starts_with("True") => true,
            Some(value) if value.starts_with("False") => false,
            _ => return Err(unreadable("fortran_order")),
        };
        let mut array = Array::new(element, shape, data.to_vec())?;
        if is_big_endian {
            array.data.chunks_exact_mut(element.bytes).for_each(<[u8]>::reverse);
        }
        if is_column_major {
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

/// The header's text and the data. Later versions have a longer length, which plain arrays never need.
fn split(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let ([1, _, low, high, rest @ ..] | [2 | 3, _, low, high, 0, 0, rest @ ..]) =
        bytes.strip_prefix(b"\x93NUMPY")?
    else {
        return None;
    };
    let (header, data) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())?;
    Some((str::from_utf8(header).ok()?, data))
}

/// The header, which is a Python dictionary, from the value of `key` on.
fn value_of<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let after_key = header.split_once(key)?.1.strip_prefix(QUOTES)?;
    Some(after_key.trim_start().strip_prefix(':')?.trim_start())
}

/// The type that a value such as `'<i4'` names, and whether it is big-endian.
fn element_of(descr: &str) -> Result<(Element, bool), NpyError> {
    let name = descr.strip_prefix(QUOTES).and_then(|rest| rest.split(QUOTES).next());
    let name = name.ok_or_else(|| NpyError("it holds records, not plain integers".into()))?;
    match name.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
        [kind @ (b'i' | b'u'), size @ (b'1' | b'2' | b'4' | b'8')] => Ok((
            Element { signed: *kind == b'i', bytes: (size - b'0').into() },
            name.starts_with('>'),
        )),
        _ => Err(NpyError(format!(
            "its values are '{}', not integers; convert the array with astype",
            name.escape_debug()
        ))),
    }
}

/// The extents of a value such as `(8, 16)`. Python 2 wrote an `L` after each.
fn shape_of(value: &str) -> Option<Vec<usize>> {
    let extents = value.strip_prefix('(')?.split_once(')')?.0.split_terminator(',').map(str::trim);
    extents
        .filter(|extent| !extent.is_empty())
        .map(|extent| extent.trim_end_matches('L').parse().ok())
        .collect()
}
