//! Runs, checks and profiles VTA instruction streams.

fn main() {}
