//! The command queue and the device conformance suite, on the simulator.

mod conformance;
mod queue;
mod replay;
mod support;
