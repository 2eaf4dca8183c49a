//! A fast, bit-exact simulator of the VTA accelerator.
