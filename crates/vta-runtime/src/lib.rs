//! The VTA command queue: builds and launches instruction streams.
