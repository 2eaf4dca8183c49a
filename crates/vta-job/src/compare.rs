//! Where a result differs from what was expected, and which STORE wrote it.

use std::fmt;

use serde::{Deserialize, Serialize};
use vta_hw_config::Scratchpad;
use vta_isa::{DeviceAddress, DramRows, Unit};

use crate::{Job, JobBuffer};

/// How many differing values a mismatch shows.
const SHOWN: usize = 5;

/// One value that differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its position in the buffer, in values of the output width.
    pub index: u64,
    /// What it should be.
    pub expected: i32,
    /// What it is.
    pub actual: i32,
}

/// A buffer that does not hold what it should.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The buffer's name.
    pub buffer: String,
    /// The values that it holds.
    pub values: u64,
    /// How many of them differ.
    pub differing: u64,
    /// The first few that do.
    pub first: Vec<Difference>,
    /// The last STORE to the first of them: its launch, position and text.
    pub store: Option<(usize, usize, String)>,
}

/// The signed, little-endian values of `bits` bits each in `bytes`.
fn values(bytes: &[u8], bits: u32) -> impl Iterator<Item = i32> {
    bytes.chunks(4).flat_map(move |chunk| {
        let word =
            chunk.iter().rev().fold(0u32, |word, &byte| word << 8 | u32::from(byte)).cast_signed();
        (0..32)
            .step_by(bits as usize)
            .take((8 * chunk.len()).div_ceil(bits as usize))
            .map(move |low| word << (32 - bits - low) >> (32 - bits))
    })
}

fn covers(rows: &DramRows, address: DeviceAddress) -> bool {
    address.0.checked_sub(rows.start.0).is_some_and(|offset| {
        let row = offset.checked_div(rows.stride_bytes).unwrap_or(0).min(rows.rows - 1);
        offset - row * rows.stride_bytes < rows.row_bytes
    })
}

impl Job {
    /// Compares two versions of one of its buffers.
    pub fn compare(&self, buffer: &JobBuffer, expected: &[u8], actual: &[u8]) -> Option<Mismatch> {
        if expected == actual {
            return None;
        }
        let bits = self.config().value_bits(Scratchpad::Out);
        let mut differences = (0..)
            .zip(values(expected, bits).zip(values(actual, bits)))
            .filter(|(_, (expected, actual))| expected != actual)
            .map(|(index, (expected, actual))| Difference { index, expected, actual });
        let first: Vec<Difference> = differences.by_ref().take(SHOWN).collect();
        let address_of = |difference: &Difference| {
            DeviceAddress(buffer.address.0 + difference.index * u64::from(bits) / 8)
        };
        Some(Mismatch {
            buffer: buffer.name.clone(),
            values: (8 * expected.len() as u64).div_ceil(bits.into()),
            differing: (first.len() + differences.count()) as u64,
            store: first.first().and_then(|difference| self.last_store_to(address_of(difference))),
            first,
        })
    }

    /// Stores run in program order, so the last in the stream is the one whose data stays.
    fn last_store_to(&self, address: DeviceAddress) -> Option<(usize, usize, String)> {
        self.streams().ok()?.iter().enumerate().rev().find_map(|(launch, stream)| {
            let position = stream.iter().rposition(|instruction| {
                let rows =
                    instruction.transfer().and_then(|transfer| transfer.dram_rows(self.config()));
                instruction.unit() == Unit::Store && rows.is_some_and(|rows| covers(&rows, address))
            })?;
            Some((
                launch,
                position,
                stream[position].display_in(self.config(), self.memory_map()).to_string(),
            ))
        })
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "buffer `{}`: {} of {} values differ",
            self.buffer, self.differing, self.values
        )?;
        for Difference { index, expected, actual } in &self.first {
            writeln!(f, "  value {index}: expected {expected}, got {actual}")?;
        }
        match &self.store {
            Some((0, position, text)) => {
                write!(f, "  the first was written by\n{position:>6} | {text}")
            }
            Some((launch, position, text)) => {
                write!(f, "  the first was written in launch {launch} by\n{position:>6} | {text}")
            }
            None => f.write_str("  no STORE writes the first"),
        }
    }
}
