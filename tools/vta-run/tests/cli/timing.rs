//! The commands of `src/timing`.
