//! The commands of `src/boards`.
