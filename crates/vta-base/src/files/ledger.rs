//! The record of what one command reads and writes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{FileError, at, destination};

thread_local! {
    static WATCHING: RefCell<Option<Ledger>> = const { RefCell::new(None) };
}

/// The files that one command reads and will write. It refuses an output that is the same file as
/// an input or as another output, by whatever path or link, and in whichever order they come.
///
/// Make one for each command or call, load the inputs under [`watch`](Self::watch), and declare
/// the outputs before the work starts. Clones share the record, and it ends with the last of them.
///
/// ```
/// use vta_base::files::{self, Ledger};
/// # let folder = tempfile::tempdir().unwrap();
/// # let (job, report) = (folder.path().join("job.json"), folder.path().join("report.html"));
/// # std::fs::write(&job, "{}").unwrap();
///
/// let ledger = Ledger::new();
/// ledger.watch(|| files::read_text(&job, 1024))?;
/// ledger.will_write(&report)?;
/// assert!(ledger.will_write(&job).is_err());
/// # Ok::<(), files::FileError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Ledger(Arc<Mutex<HashMap<Identity, Entry>>>);

/// One way to recognise a file. A file that exists has both.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Identity {
    Path(PathBuf),
    /// Shared by a file's hard links, and by its spellings where letter case is ignored.
    #[cfg(unix)]
    Inode {
        device: u64,
        number: u64,
    },
}

#[derive(Debug)]
struct Entry {
    /// As the user gave it.
    path: PathBuf,
    is_output: bool,
}

/// Why a [`Ledger`] refuses an output. It is the [`cause`](FileError::cause) of a [`FileError`]
/// that names the output.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Clash {
    /// The output is the same file as this input.
    #[error("the file is named twice: this output would replace the input {}", .0.display())]
    Input(PathBuf),
    /// The output is the same file as this other output.
    #[error("the file is named twice: two outputs would go to it, and the other is {}", .0.display())]
    Output(PathBuf),
}

impl Clash {
    fn refusing(self, output: &Path) -> FileError {
        FileError { path: output.into(), cause: io::Error::new(io::ErrorKind::InvalidInput, self) }
    }
}

impl Ledger {
    /// An empty record.
    pub fn new() -> Ledger {
        Ledger::default()
    }

    /// The ledger that [watches](Self::watch) this thread, or else an empty one.
    pub fn current() -> Ledger {
        WATCHING.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Runs `work`, and enters as an input every file that it reads through this module, as all
    /// the project's loaders do. A thread that `work` starts needs a `watch` of its own.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Ledger>);
        impl Drop for Restore {
            fn drop(&mut self) {
                WATCHING.set(self.0.take());
            }
        }
        let _outer = Restore(WATCHING.replace(Some(self.clone())));
        work()
    }

    /// Enters an input that is read later, or by other means than this module's.
    pub fn reads(&self, path: &Path) -> Result<(), FileError> {
        self.enter(path, false)
    }

    /// Enters an output. Neither it nor its folder need exist yet.
    pub fn will_write(&self, path: &Path) -> Result<(), FileError> {
        if path.is_dir() {
            return at(path, Err(io::ErrorKind::IsADirectory.into()));
        }
        self.enter(path, true)
    }

    fn enter(&self, path: &Path, is_output: bool) -> Result<(), FileError> {
        let identities = at(path, identities(path))?;
        let entries = &mut *self.0.lock();
        for other in known(entries, &identities) {
            match (is_output, other.is_output) {
                (false, false) => {}
                (false, true) => return Err(Clash::Input(path.into()).refusing(&other.path)),
                (true, false) => return Err(Clash::Input(other.path.clone()).refusing(path)),
                (true, true) => return Err(Clash::Output(other.path.clone()).refusing(path)),
            }
        }
        let entry = |identity| (identity, Entry { path: path.into(), is_output });
        entries.extend(identities.into_iter().map(entry));
        Ok(())
    }

    /// The last guard, for an output that nobody has declared.
    pub(super) fn refuse_input(&self, output: &Path) -> Result<(), FileError> {
        let (identities, entries) = (at(output, identities(output))?, self.0.lock());
        let input = known(&entries, &identities).find(|other| !other.is_output);
        input.map_or(Ok(()), |input| Err(Clash::Input(input.path.clone()).refusing(output)))
    }
}

/// The entries of the file that has these identities.
fn known<'a>(
    entries: &'a HashMap<Identity, Entry>,
    of_file: &'a [Identity],
) -> impl Iterator<Item = &'a Entry> {
    of_file.iter().filter_map(|identity| {
        // The inode of a file that is gone is given to another.
        let is_current = |entry: &&Entry| {
            matches!(identity, Identity::Path(_))
                || identities(&entry.path).is_ok_and(|now| now.contains(identity))
        };
        entries.get(identity).filter(is_current)
    })
}

/// A pipe, a terminal or `/dev/null` has no identity, since writing to it replaces nothing.
fn identities(path: &Path) -> io::Result<Vec<Identity>> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(Vec::new());
    }
    let resolved = destination(path)?;
    let mut identities = Vec::new();
    #[cfg(unix)]
    if let Ok(metadata) = resolved.metadata() {
        use std::os::unix::fs::MetadataExt;
        identities.push(Identity::Inode { device: metadata.dev(), number: metadata.ino() });
    }
    identities.push(Identity::Path(resolved));
    Ok(identities)
}
