//! Reading files as people save them, writing files whole or not at all, and keeping a command's
//! outputs off its inputs.

mod atomic;
mod ledger;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

pub use atomic::{AtomicFile, write_atomically, write_atomically_with};
pub use ledger::{Clash, Ledger};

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

/// Opens a file to read, and enters it in the [current ledger](Ledger::current) as an input.
pub fn open(path: &Path) -> Result<File, FileError> {
    let file = at(path, File::open(path))?;
    Ledger::current().reads(path)?;
    Ok(file)
}

/// [Opens](open) and reads a whole file, refusing one of more than `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let file = open(path)?;
    let too_large = || io::Error::other(format!("larger than the limit of {limit} bytes"));
    let read = || {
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

/// Makes a folder and those above it, as far as they are missing.
pub fn create_folder(path: &Path) -> Result<(), FileError> {
    at(path, std::fs::create_dir_all(path))
}

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces, and ends every line with `\n`.
pub fn decode_text(bytes: Vec<u8>) -> io::Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without a mark is valid UTF-8 that is full of NULs.
    let is_bad = |c: char| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    if let Some(position) = text.find(is_bad) {
        let line = 1 + text[..position].matches('\n').count();
        let problem =
            format!("line {line} is not {} text; save the file as UTF-8", encoding.name());
        return Err(io::Error::other(problem));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The absolute path that writing to `path` reaches, with every link followed. Unlike
/// [`Path::canonicalize`], it also serves for files and folders that are yet to be made.
fn destination(path: &Path) -> io::Result<PathBuf> {
    /// As many as Linux follows.
    const MAX_LINKS: usize = 40;
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), std::path::absolute(path)?, 0);
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return Ok(resolved),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = resolved.pop(),
            Some(part) => resolved.push(part),
        }
        rest = parts.as_path().into();
        if let Ok(target) = resolved.read_link() {
            links += 1;
            if links > MAX_LINKS {
                return Err(io::Error::other("too many levels of symbolic links"));
            }
            resolved.pop();
            rest = target.join(rest);
        }
    }
}
