//! Graphs are read, sharded, timed and run.

mod examples;
mod file;
mod placements;
mod plain;
mod random;
mod strategies;
mod support;
