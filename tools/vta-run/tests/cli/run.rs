//! The commands of `src/run`.
