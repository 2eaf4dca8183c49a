//! The header of a Xilinx bitstream.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(vta_driver::Bitstream::parse(bytes)));
