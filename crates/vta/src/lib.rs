//! Runtime, simulator and driver for the VTA tensor accelerator.
