//! Encodings, assembly text, token order and the cores' differences.

mod assembly;
mod codec;
mod cores;
mod order;
mod strategies;
