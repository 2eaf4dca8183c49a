//! Reading files as people save them, and writing files whole or not at all.
//!
//! This is here, in the lowest crate, so that every file format of the project behaves alike.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

/// The largest configuration or target file that is read.
pub const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

fn at<T>(path: &Path, result: io::Result<T>) -> Result<T, FileError> {
    result.map_err(|cause| FileError { path: path.into(), cause })
}

/// Reads a whole file, refusing one of more than `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let too_large = || io::Error::other(format!("larger than the limit of {limit} bytes"));
    let read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > limit {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(usize::try_from(size).map_err(|_| too_large())?)?;
        // A pipe states no size.
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
    };
    at(path, read())
}

/// Reads a text file of at most `limit` bytes; see [`decode_text`].
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    at(path, decode_text(read_bytes(path, limit)?))
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and ends every line with `\n`.
pub fn decode_text(bytes: Vec<u8>) -> io::Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        let text = String::from_utf16(&units).ok().filter(|_| rest.is_empty());
        text.ok_or_else(|| io::Error::other("starts like UTF-16 text but is not; save it as UTF-8"))
    };
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            io::Error::other(format!("line {line} is not UTF-8 text; save the file as UTF-8"))
        })?,
    };
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(text)
}

/// Replaces a file with `bytes`; see [`write_atomically_with`].
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    write_atomically_with(path, |file| file.write_all(bytes))
}

/// Replaces a file with what `fill` writes. Readers see the old contents or the new, never a part.
pub fn write_atomically_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let fill_file = |file: &File| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer)?;
        writer.flush()
    };
    let write = || {
        // Renaming over a pipe or terminal would replace it instead of writing to it.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return fill_file(&File::options().write(true).open(path)?);
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let temporary = tempfile::Builder::new().prefix(".vta-").make_in(folder, create)?;
        fill_file(temporary.as_file())?;
        temporary.persist(&path).map(drop).map_err(|error| error.error)
    };
    at(path, write())
}
