//! Why a graph is refused, or a run fails.

use std::fmt;

use vta_hw_config::files::FileError;

/// Why a graph was refused or could not be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A line of a graph file that is not understood.
    #[error("line {line}: {cause}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// A node, or the tensor given for it, is at fault.
    #[error("{}node `{name}`: {cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
    Node {
        /// The node's name.
        name: String,
        /// Its line, if the graph was read from text.
        line: Option<usize>,
        /// What is wrong with it.
        cause: String,
    },
    /// A mesh, placement, tensor or graph that is unusable as a whole.
    #[error("{0}")]
    Invalid(String),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// A worker, its device or the communication failed.
    #[error(transparent)]
    Workers(#[from] vta_workers::Error),
}

impl Error {
    pub(crate) fn node(name: &str, line: Option<usize>, cause: impl fmt::Display) -> Error {
        Error::Node { name: name.into(), line, cause: cause.to_string() }
    }
}
