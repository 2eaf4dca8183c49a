//! Drives VTA accelerators on FPGA boards and behind driver libraries.
