//! The commands of `src/streams`.
