//! The machine as the driver sees it: a tree with `/sys`, `/dev` and `/run`, over a kernel.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{BoardError, During, Result};
use crate::kernel::{Kernel, Running};

pub(crate) const DEVICE_TREE: &str = "sys/firmware/devicetree/base";

/// A machine that may be a board. Every file that the driver opens lies under its root.
#[derive(Clone)]
pub struct System {
    root: PathBuf,
    pub(crate) kernel: Arc<dyn Kernel>,
}

/// How the CPU sees a mapping of a device node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Cached,
    /// Device-type memory, which tolerates only aligned accesses.
    Uncached,
}

impl System {
    /// This machine, or the tree that the environment variable `VTA_SYSTEM_ROOT` names.
    pub fn host() -> System {
        let root = std::env::var_os("VTA_SYSTEM_ROOT").filter(|root| !root.is_empty());
        System::at(root.unwrap_or_else(|| "/".into()))
    }

    /// The tree under `root`.
    pub fn at(root: impl Into<PathBuf>) -> System {
        System { root: root.into(), kernel: Arc::new(Running) }
    }

    /// The same tree over a model of the kernel.
    #[must_use]
    pub fn with_kernel(self, kernel: Arc<dyn Kernel>) -> System {
        System { kernel, ..self }
    }

    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The entries of a folder in their natural order, or none if it is missing.
    pub(crate) fn entries(&self, folder: impl AsRef<Path>) -> Vec<Entry> {
        let listing = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut entries: Vec<Entry> = listing.map(|entry| Entry(entry.path())).collect();
        entries.sort_by_key(|entry| (entry.name().len(), entry.name()));
        entries
    }

    /// Opens a node under `/dev` to read and write.
    pub(crate) fn open_node(&self, name: &str, caching: Caching) -> Result<(File, PathBuf)> {
        let path = self.path("dev").join(name);
        let flags = if caching == Caching::Uncached { libc::O_SYNC } else { 0 };
        let file = File::options().read(true).write(true).custom_flags(flags).open(&path);
        Ok((file.during("open", &path)?, path))
    }

    pub(crate) fn store(&self, attribute: &Path, text: &str) -> Result<()> {
        self.kernel.store(attribute, text).during("write", attribute)
    }

    /// The strings of a property of the device tree.
    pub(crate) fn device_tree_strings(&self, property: &str) -> Vec<String> {
        let bytes = fs::read(self.path(DEVICE_TREE).join(property)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    /// Refuses a machine whose device tree does not name this SoC.
    pub(crate) fn require_soc(&self, board: &str, compatible: &str) -> Result<()> {
        let found = self.device_tree_strings("compatible");
        if found.iter().any(|name| name == compatible) {
            return Ok(());
        }
        let instead = match found.as_slice() {
            [] => "it has no device tree".into(),
            names => format!("its device tree says {}, not {compatible}", names.join(" ")),
        };
        Err(BoardError::new(
            format!("this machine is no {board} board: {instead}"),
            format!("run this on the board, or simulate it with `--target {board}`"),
        ))
    }
}

/// A folder of sysfs.
#[derive(Clone, Debug)]
pub(crate) struct Entry(pub(crate) PathBuf);

impl Entry {
    pub(crate) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn text(&self, attribute: &str) -> Result<String> {
        let path = self.0.join(attribute);
        Ok(fs::read_to_string(&path).during("read", &path)?.trim().into())
    }

    pub(crate) fn number(&self, attribute: &str) -> Result<u64> {
        let text = self.text(attribute)?;
        vta_hw_config::parse_address(&text).ok_or_else(|| {
            let cause = format!("{} holds `{text}`", self.0.join(attribute).display());
            BoardError::new(cause, "a number was expected: check the kernel module's version")
        })
    }

    /// The last part of a link's target, such as the name of a device's `driver`.
    pub(crate) fn link(&self, name: &str) -> Option<String> {
        fs::read_link(self.0.join(name)).ok().map(|target| Entry(target).name())
    }
}
