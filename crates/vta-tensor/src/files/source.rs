//! A file's bytes, which can be read again from any place.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use vta_base::files::{self, FileError, Ledger};

/// The most that is taken from a pipe, which has to be kept in memory.
const MAX_PIPE_BYTES: u64 = 1 << 30;

trait Contents: Read + Seek + Send {}

impl<T: Read + Seek + Send> Contents for T {}

#[derive(Clone)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    pub(super) len: u64,
    /// `None` if the file is opened for each read, as a folder may have more `.npy` files than can
    /// be open at once.
    open: Option<Arc<Mutex<dyn Contents>>>,
}

impl Source {
    pub(super) fn open(path: &Path) -> Result<Source, FileError> {
        match path.metadata() {
            Ok(file) if file.is_file() => {
                Ledger::current().reads(path)?;
                Ok(Source { path: path.into(), len: file.len(), open: None })
            }
            _ => Ok(Source::in_memory(path, files::read_bytes(path, MAX_PIPE_BYTES)?)),
        }
    }

    pub(super) fn in_memory(path: &Path, bytes: Vec<u8>) -> Source {
        let len = bytes.len() as u64;
        Source { path: path.into(), len, open: Some(Arc::new(Mutex::new(Cursor::new(bytes)))) }
    }

    /// Keeps reading this file even if its path is removed or comes to name another.
    pub(super) fn keep_open(&mut self) -> io::Result<()> {
        self.open = Some(self.contents()?);
        Ok(())
    }

    pub(super) fn reader_at(&self, position: u64) -> io::Result<BufReader<Reader>> {
        Ok(BufReader::new(Reader { contents: self.contents()?, position }))
    }

    fn contents(&self) -> io::Result<Arc<Mutex<dyn Contents>>> {
        match &self.open {
            Some(contents) => Ok(Arc::clone(contents)),
            None => Ok(Arc::new(Mutex::new(File::open(&self.path)?))),
        }
    }
}

/// One reader's place in a file that others read too.
pub(super) struct Reader {
    contents: Arc<Mutex<dyn Contents>>,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut contents = self.contents.lock();
        contents.seek(SeekFrom::Start(self.position))?;
        let count = contents.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let mut contents = self.contents.lock();
        contents.seek(SeekFrom::Start(self.position))?;
        self.position = contents.seek(to)?;
        Ok(self.position)
    }
}
