//! Why a board cannot be used, and how to mend that.

use std::io;
use std::path::Path;

use vta_device_api::DeviceError;

/// A failed step on the way to a board.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {remedy}")]
#[non_exhaustive]
pub struct BoardError {
    /// What failed.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// Whether the spec or the bitstream file is at fault, and not the machine.
    pub is_usage: bool,
}

pub(crate) type Result<T> = std::result::Result<T, BoardError>;

pub(crate) const PROGRAM_AGAIN: &str = "load the bitstream again with `vta-run program FILE.bit`";

impl BoardError {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> BoardError {
        BoardError { cause: cause.into(), remedy: remedy.into(), is_usage: false }
    }

    pub(crate) fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> BoardError {
        BoardError { is_usage: true, ..BoardError::new(cause, remedy) }
    }

    /// A failure to `action` the file at `path`.
    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> BoardError {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied if path.ends_with("dev/mem") => {
                "run as root, which /dev/mem needs whatever its mode is"
            }
            io::ErrorKind::PermissionDenied => {
                "run as root, or install the udev and tmpfiles rules from docs/boards.md"
            }
            io::ErrorKind::NotFound => "see what this machine has with `vta-run devices`",
            _ => "look in `dmesg` for the kernel's reason",
        };
        BoardError::new(format!("cannot {action} {}: {error}", path.display()), remedy)
    }
}

impl From<BoardError> for DeviceError {
    fn from(error: BoardError) -> DeviceError {
        if error.is_usage {
            DeviceError::InvalidArgument(error.to_string())
        } else {
            DeviceError::Unavailable(error.to_string())
        }
    }
}

/// Names the step and the file of a failed system call.
pub(crate) trait During<T> {
    fn during(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| BoardError::io(action, path, &error))
    }
}
