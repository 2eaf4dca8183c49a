//! A profile as CSV.

use std::io::{self, Write};

use serde::Serialize;

use crate::Profile;

#[derive(Serialize)]
struct Row {
    launch: usize,
    instruction: usize,
    unit: String,
    start: u64,
    end: u64,
    queued: u64,
    stalled: u64,
    waited_for: String,
    bus_wait: u64,
    critical: bool,
    text: String,
}

impl Profile {
    /// Writes a CSV row for each instruction that ran. Cycles count from the start of its launch.
    pub fn write_timeline(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut table = csv::Writer::from_writer(out);
        for (index, launch) in self.launches.iter().enumerate() {
            for event in launch.events() {
                let stalled = event.wait.stalled;
                table.serialize(Row {
                    launch: index,
                    instruction: event.position,
                    unit: event.instruction.unit().to_string(),
                    start: event.span.start,
                    end: event.span.end,
                    queued: event.span.queued,
                    stalled,
                    waited_for: if stalled > 0 {
                        event.wait.cause.to_string()
                    } else {
                        String::new()
                    },
                    bus_wait: event.span.bus_wait,
                    critical: event.wait.is_critical,
                    text: self.text_of(&event),
                })?;
            }
        }
        table.flush()
    }
}
