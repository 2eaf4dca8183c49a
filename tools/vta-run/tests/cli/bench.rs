//! The commands of `src/bench`.
