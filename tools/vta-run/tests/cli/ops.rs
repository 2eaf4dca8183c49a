//! The commands of `src/ops`.
