//! An event-driven timing model of the VTA accelerator.
