//! The register interfaces: how a stream is started, and how its end is known.

mod chisel;
mod hls;

use std::thread;
use std::time::{Duration, Instant};

use vta_hw_config::Protocol;

use crate::kernel::Registers;
use crate::spec::Spec;

/// A small launch ends within this, sooner than a sleeping thread would wake.
const SPIN: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// What the registers say before anything is written to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// Nothing has been started since the fabric was programmed.
    Fresh,
    Finished,
    Running,
}

/// What the device adds to the address of each kind of transfer. Zero but for the encoding probe.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pointers {
    pub(crate) uop: u32,
    pub(crate) inp: u32,
    pub(crate) wgt: u32,
    pub(crate) acc: u32,
    pub(crate) out: u32,
}

/// A stream in device memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) address: u32,
    pub(crate) count: u32,
    pub(crate) pointers: Pointers,
}

#[derive(Debug)]
pub(crate) struct TimedOut;

pub(crate) trait Interface: Send {
    fn activity(&self) -> Activity;

    /// Writes the instruction count, which starts nothing, and reads it back.
    fn echo(&self, value: u32) -> u32;

    /// Starts a stream. `blank` is the address of one instruction of zeros, which does nothing.
    fn start(&mut self, stream: &Stream, blank: u32, clock: &Clock) -> Result<(), TimedOut>;

    /// Waits for the FINISH of the stream that was started, and gives its cycles if they are counted.
    fn finish(&mut self, clock: &Clock) -> Result<Option<u32>, TimedOut>;

    /// Stops what can be stopped of a launch that was given up, and describes the registers.
    fn abandon(&self) -> String;

    /// How the end of a launch is known.
    fn completion(&self) -> &'static str;
}

pub(crate) fn register_bytes(protocol: Protocol) -> usize {
    if protocol == Protocol::Hls { hls::REGISTER_BYTES } else { chisel::REGISTER_BYTES }
}

pub(crate) fn interface(spec: &Spec, registers: Box<dyn Registers>) -> Box<dyn Interface> {
    match spec.protocol {
        Protocol::Hls => Box::new(hls::Hls::new(registers, spec.trust_valid_bit)),
        protocol => Box::new(chisel::Chisel::new(registers, protocol == Protocol::Chisel64)),
    }
}

/// The wall-clock time of one launch.
pub(crate) struct Clock {
    started: Instant,
    timeout: Duration,
}

impl Clock {
    pub(crate) fn start(timeout: Duration) -> Clock {
        Clock { started: Instant::now(), timeout }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Polls until `condition` holds. No interrupt is wired, so after a short spin it sleeps for a
    /// 32nd of the time so far, which bounds both the load and the delay.
    pub(crate) fn until(&self, mut condition: impl FnMut() -> bool) -> Result<(), TimedOut> {
        loop {
            // Read first, so that being descheduled after a poll cannot pass for a timeout.
            let elapsed = self.elapsed();
            if condition() {
                return Ok(());
            } else if elapsed >= self.timeout {
                return Err(TimedOut);
            } else if elapsed < SPIN {
                std::hint::spin_loop();
            } else {
                thread::sleep((elapsed / 32).min(LONGEST_SLEEP));
            }
        }
    }
}
