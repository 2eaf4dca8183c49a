//! The four blocks of the Xilinx HLS design.
//!
//! Its done flag stays at 1 until the next compute instruction writes 0, and the host cannot clear
//! it. Just after a start it therefore still speaks of the launch before. There are two proofs that
//! it speaks of this one:
//!
//! - Its valid bit, which is set by each write of the flag and cleared by reading.
//! - Running one blank instruction first, and seeing the flag fall. This needs nothing of the
//!   bitstream, and is used until a launch has shown that the valid bit works.

use super::{Activity, Clock, Interface, Stream, TimedOut};
use crate::kernel::Registers;

pub(super) const REGISTER_BYTES: usize = 0x4000;

// Each block begins with its control register.
const FETCH: usize = 0x0000;
const LOAD: usize = 0x1000;
const COMPUTE: usize = 0x2000;
const STORE: usize = 0x3000;

const COUNT: usize = FETCH + 0x10;
const STREAM: usize = FETCH + 0x18;
const INP: usize = LOAD + 0x10;
const WGT: usize = LOAD + 0x18;
const DONE: usize = COMPUTE + 0x18;
const DONE_VALID: usize = COMPUTE + 0x1c;
const UOP: usize = COMPUTE + 0x20;
const ACC: usize = COMPUTE + 0x28;
const OUT: usize = STORE + 0x10;

const START: u32 = 1 << 0;
const IDLE: u32 = 1 << 2;
const AUTO_RESTART: u32 = 1 << 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ValidBit {
    Untried,
    Works,
    Absent,
}

pub(super) struct Hls {
    registers: Box<dyn Registers>,
    valid_bit: ValidBit,
}

impl Hls {
    pub(super) fn new(registers: Box<dyn Registers>, trust_valid_bit: bool) -> Hls {
        Hls {
            registers,
            valid_bit: if trust_valid_bit { ValidBit::Untried } else { ValidBit::Absent },
        }
    }

    fn is_done(&self) -> bool {
        self.registers.read(DONE) == 1
    }

    fn take_valid_bit(&self) -> bool {
        self.registers.read(DONE_VALID) & 1 != 0
    }

    fn issue(&self, stream: &Stream, clock: &Clock) -> Result<(), TimedOut> {
        // The end of fetch's last run clears its start bit, and would take a new start with it.
        clock.until(|| self.registers.read(FETCH) & (START | IDLE) == IDLE)?;
        let Stream { address, count, pointers } = *stream;
        for (register, value) in [
            (COUNT, count),
            (STREAM, address),
            (INP, pointers.inp),
            (WGT, pointers.wgt),
            (UOP, pointers.uop),
            (ACC, pointers.acc),
            (OUT, pointers.out),
            (LOAD, START | AUTO_RESTART),
            (COMPUTE, START | AUTO_RESTART),
            (STORE, START | AUTO_RESTART),
            (FETCH, START),
        ] {
            self.registers.write(register, value);
        }
        Ok(())
    }
}

impl Interface for Hls {
    fn activity(&self) -> Activity {
        if self.registers.read(COMPUTE) & AUTO_RESTART == 0 {
            Activity::Fresh
        } else if self.is_done() {
            Activity::Finished
        } else {
            Activity::Running
        }
    }

    fn echo(&self, value: u32) -> u32 {
        self.registers.write(COUNT, value);
        self.registers.read(COUNT)
    }

    fn start(&mut self, stream: &Stream, blank: u32, clock: &Clock) -> Result<(), TimedOut> {
        if self.valid_bit != ValidBit::Works && self.is_done() {
            self.issue(&Stream { address: blank, count: 1, ..*stream }, clock)?;
            clock.until(|| !self.is_done())?;
        }
        if self.valid_bit != ValidBit::Absent {
            self.take_valid_bit();
        }
        self.issue(stream, clock)
    }

    fn finish(&mut self, clock: &Clock) -> Result<Option<u32>, TimedOut> {
        if self.valid_bit == ValidBit::Works {
            clock.until(|| self.take_valid_bit())?;
        }
        clock.until(|| self.is_done())?;
        if self.valid_bit == ValidBit::Untried {
            let works = self.take_valid_bit() && !self.take_valid_bit();
            self.valid_bit = if works { ValidBit::Works } else { ValidBit::Absent };
        }
        Ok(None)
    }

    fn abandon(&self) -> String {
        let shown = [
            ("fetch", FETCH),
            ("count", COUNT),
            ("stream", STREAM),
            ("load", LOAD),
            ("compute", COMPUTE),
            ("store", STORE),
            ("done", DONE),
        ]
        .map(|(name, register)| format!("{name} {:#x}", self.registers.read(register)));
        // Only store writes memory. Without auto-restart it stops after its present instruction.
        self.registers.write(STORE, 0);
        shown.join(", ")
    }

    fn completion(&self) -> &'static str {
        if self.valid_bit == ValidBit::Works {
            "the done flag, with its valid bit"
        } else {
            "the done flag, cleared by a blank instruction before each launch"
        }
    }
}
