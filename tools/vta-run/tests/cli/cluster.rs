//! The commands of `src/cluster`.
