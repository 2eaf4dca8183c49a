//! The commands of `src/graph`.
