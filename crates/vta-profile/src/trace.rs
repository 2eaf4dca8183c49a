//! Profiles in Chrome's trace event format, which Perfetto opens.

use std::io::{self, Write};

use serde_json::{Value, json};
use vta_isa::Unit;

use crate::profile::Launch;
use crate::{Activity, Profile};

/// The lane above the units', which shows each launch as a whole.
const LAUNCH_LANE: usize = 1;

fn lane(unit: Unit) -> usize {
    LAUNCH_LANE + 1 + unit as usize
}

/// Writes one trace: a process for each device, a lane for each unit, and an arrow for each token.
pub fn write_trace(devices: &[Profile], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut trace = Trace { out, process: 0, events: 0 };
    for device in devices {
        trace.begin_process(&device.name)?;
        for launch in &device.launches {
            trace.launch(launch, device.target.timing.clock_mhz)?;
        }
    }
    out.write_all(b"\n]}\n")
}

struct Trace<'a> {
    out: &'a mut dyn Write,
    process: usize,
    events: usize,
}

impl Trace<'_> {
    fn event(&mut self, lane: usize, mut event: Value) -> io::Result<()> {
        event["pid"] = self.process.into();
        // Perfetto takes a thread's number to be unique among all processes.
        event["tid"] = (10 * self.process + lane).into();
        self.out.write_all(if self.events == 0 { b"\n" } else { b",\n" })?;
        self.events += 1;
        Ok(serde_json::to_writer(&mut *self.out, &event)?)
    }

    fn begin_process(&mut self, name: &str) -> io::Result<()> {
        let naming = |what, name: &str| json!({"ph": "M", "name": what, "args": {"name": name}});
        self.process += 1;
        self.event(LAUNCH_LANE, naming("process_name", name))?;
        self.event(LAUNCH_LANE, naming("thread_name", "launches"))?;
        Unit::ALL
            .into_iter()
            .try_for_each(|unit| self.event(lane(unit), naming("thread_name", &unit.to_string())))
    }

    fn launch(&mut self, launch: &Launch, clock_mhz: f64) -> io::Result<()> {
        // Viewers keep whole nanoseconds, so rounding here keeps neighbours from overlapping there.
        let nanoseconds =
            |cycle: u64| (launch.start.saturating_add(cycle) as f64 * 1e3 / clock_mhz).round();
        let slice = |name: &str, category: &str, start: u64, end: u64, args: Value| {
            let (start, end) = (nanoseconds(start), nanoseconds(end));
            json!({
                "ph": "X", "name": name, "cat": category,
                "ts": start / 1e3, "dur": (end - start) / 1e3, "args": args,
            })
        };
        let timeline = &launch.timeline;
        let args = json!({"cycles": timeline.cycles});
        self.event(LAUNCH_LANE, slice(&launch.label, "launch", 0, timeline.cycles, args))?;

        for event in launch.events() {
            let (span, name) = (event.span, Activity::of(event.instruction).name());
            let args = json!({
                "instruction": event.position,
                "text": event.instruction.to_string(),
                "start": span.start,
                "end": span.end,
                "waited_for": event.wait.cause.to_string(),
                "stalled": event.wait.stalled,
                "bus_wait": span.bus_wait,
                "critical": event.wait.is_critical,
            });
            let lane = lane(event.instruction.unit());
            self.event(lane, slice(name, "instruction", span.start, span.end, args))?;
        }

        for handover in timeline.handovers() {
            let Some((push, pop)) =
                timeline.spans[handover.pusher].zip(timeline.spans[handover.popper])
            else {
                continue;
            };
            let (id, name) = (self.events, handover.queue.to_string());
            // Each end of an arrow binds to the slice that encloses it.
            let end = |phase: &str, cycle: u64| {
                let ts = nanoseconds(cycle) / 1e3;
                json!({"ph": phase, "bp": "e", "id": id, "name": name, "cat": "token", "ts": ts})
            };
            self.event(lane(handover.queue.pusher()), end("s", push.end - 1))?;
            self.event(lane(handover.queue.popper()), end("f", pop.start))?;
        }
        Ok(())
    }
}
