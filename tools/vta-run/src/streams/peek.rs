//! `--stop-after` and `--dump`: a scratchpad's numbers at any instruction.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use vta_device_api::DeviceError;
use vta_hw_config::{Config, Scratchpad, Target};
use vta_isa::{Codec, INSTRUCTION_BYTES};
use vta_job::Job;
use vta_sim::{Buffers, Engine, Mode, Options};

use crate::flags::{DeviceFlags, ModeFlag};
use crate::output;
use crate::status::Status;

/// The flags that look inside the simulator.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct PeekArgs {
    /// Stop once instruction N has run, in the first launch or in LAUNCH; both count from 0
    #[arg(long, value_name = "[LAUNCH:]N", value_parser = stop, requires = "dump")]
    stop_after: Option<(usize, usize)>,
    /// Show these scratchpads instead of the report: acc, inp, wgt, uop, out
    #[arg(long, value_name = "SCRATCHPAD", value_delimiter = ',', value_parser = scratchpad)]
    dump: Vec<Scratchpad>,
    /// The entries that --dump shows, such as 0..16 or 5 [default: those that are not all zeros]
    #[arg(long, value_name = "RANGE", value_parser = entries, requires = "dump")]
    entries: Option<Range<u32>>,
}

fn stop(text: &str) -> Result<(usize, usize), &'static str> {
    let (launch, position) = text.split_once(':').unwrap_or(("0", text));
    launch
        .parse()
        .ok()
        .zip(position.parse().ok())
        .ok_or("expected a position such as 12, or 1:12 for launch 1")
}

fn scratchpad(text: &str) -> Result<Scratchpad, &'static str> {
    let is_named =
        |scratchpad: &Scratchpad| scratchpad.to_string().eq_ignore_ascii_case(text.trim());
    Scratchpad::ALL.into_iter().find(is_named).ok_or("expected acc, inp, wgt, uop or out")
}

fn entries(text: &str) -> Result<Range<u32>, &'static str> {
    let range = match text.split_once("..") {
        Some((start, end)) => start.parse().ok().zip(end.parse().ok()),
        None => text.parse().ok().map(|entry: u32| (entry, entry.saturating_add(1))),
    };
    let range = range.map(|(start, end)| start..end).filter(|range| !range.is_empty());
    range.ok_or("expected an entry such as 5, or a range without its end such as 0..16")
}

impl PeekArgs {
    /// Whether the flags ask for a dump.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.dump.is_empty()
    }

    /// Runs the job at `path` as far as the flags say, and prints its scratchpads.
    pub(crate) fn run(
        &self,
        path: &Path,
        device: &DeviceFlags,
        json: bool,
    ) -> anyhow::Result<Status> {
        ensure!(
            vta::is_simulator(&device.device),
            "--dump needs the simulator: a board's scratchpads cannot be read"
        );
        ensure!(device.mode != ModeFlag::Timing, "--mode timing computes nothing for --dump");
        let (job, name) = (Job::load(path)?, path.to_string_lossy());
        ensure!(!job.is_timing_only(), "{name}: the job has no data for --dump");
        let target = device.target.or_named(job.target());
        let engine = self.run_engine(&job, &target, device).with_context(|| name.to_string())?;
        let mut dumps = Map::new();
        let mut lines = vec![format!("{name} {} (target {})", self.moment(&job), target.name)];
        for &scratchpad in &self.dump {
            let dump = Dump::of(&engine, job.config(), scratchpad, self.entries.clone())?;
            if json {
                dumps.insert(scratchpad.to_string().to_lowercase(), dump.to_json());
            } else {
                lines.extend(dump.lines());
            }
        }
        if json {
            output::line(json!({"job": name, "target": target.name, "dump": dumps}));
        } else {
            output::line(lines.join("\n"));
        }
        Ok(Status::Success)
    }

    fn run_engine(
        &self,
        job: &Job,
        target: &Target,
        device: &DeviceFlags,
    ) -> anyhow::Result<Engine> {
        if let Some((launch, position)) = self.stop_after {
            let Some(stream) = job.launches().nth(launch) else {
                bail!("--stop-after: the job has launches 0 to {} only", job.launches().len() - 1);
            };
            let count = stream.size / INSTRUCTION_BYTES;
            ensure!(
                position < count,
                "--stop-after: launch {launch} has {count} instructions, counted from 0"
            );
        }
        let mut options = Options::default();
        options.mode = Mode::Functional;
        options.threads = device.threads.map_or(0, Into::into);
        options.max_steps = device.max_steps.unwrap_or(options.max_steps);
        let mut engine = Engine::new(*job.config(), target, &options)?;
        let mut contents = Vec::new();
        for buffer in job.buffers() {
            let mut bytes = Vec::new();
            bytes
                .try_reserve_exact(buffer.size)
                .with_context(|| format!("buffer `{}`", buffer.name))?;
            bytes.extend(&buffer.contents);
            bytes.resize(buffer.size, 0);
            contents.push(bytes);
        }
        let mut memory = Buffers::new(job.memory_map().regions().iter().cloned().zip(contents))?;
        let started = Instant::now();
        for (launch, buffer) in job.launches().enumerate() {
            let (stream, timeout) =
                (buffer.bytes(), device.timeout.saturating_sub(started.elapsed()));
            let last = self.stop_after.filter(|&(last_launch, _)| last_launch == launch);
            let ended = match last {
                Some((_, position)) => engine.run_until(&stream, position, &mut memory, timeout),
                None => engine.run(&stream, buffer.address, &mut memory, timeout),
            };
            match ended {
                Err(DeviceError::Fault(mut finding)) => {
                    finding.launch = launch;
                    return Err((*finding).into());
                }
                ended => ended?,
            };
            if last.is_some() {
                break;
            }
        }
        Ok(engine)
    }

    fn moment(&self, job: &Job) -> String {
        let after = |(launch, position): (usize, usize)| {
            let stream = job.launches().nth(launch)?.bytes();
            let instruction =
                Codec::new(job.config()).decode(stream.as_chunks().0.get(position)?).ok()?;
            let text = instruction.display_in(job.config(), job.memory_map());
            Some(format!("after instruction {position} of launch {launch}, `{text}`"))
        };
        self.stop_after.and_then(after).unwrap_or_else(|| "at its end".into())
    }
}

/// Some entries of a scratchpad.
struct Dump<'a> {
    config: &'a Config,
    scratchpad: Scratchpad,
    /// Each entry's index and values, row by row.
    entries: Vec<(u32, Vec<i32>)>,
    omits_zeros: bool,
}

impl<'a> Dump<'a> {
    fn of(
        engine: &Engine,
        config: &'a Config,
        scratchpad: Scratchpad,
        chosen: Option<Range<u32>>,
    ) -> anyhow::Result<Dump<'a>> {
        let omits_zeros = chosen.is_none();
        let range = chosen.unwrap_or(0..config.depth(scratchpad));
        let (rows, columns) = config.element_shape(scratchpad);
        let values = engine.entries(scratchpad, range.clone())?;
        let entries = (range.zip(values.chunks(rows * columns)))
            .filter(|(_, values)| !omits_zeros || values.iter().any(|&value| value != 0))
            .map(|(index, values)| (index, values.to_vec()));
        Ok(Dump { config, scratchpad, entries: entries.collect(), omits_zeros })
    }

    fn to_json(&self) -> Value {
        let (codec, (_, columns)) =
            (Codec::new(self.config), self.config.element_shape(self.scratchpad));
        let entry = |(index, values): &(u32, Vec<i32>)| {
            if self.scratchpad != Scratchpad::Uop {
                return json!({"entry": index, "values": values.chunks(columns).collect::<Vec<_>>()});
            }
            let micro_op = codec.decode_micro_op(&values[0].to_le_bytes());
            json!({"entry": index, "dst": micro_op.dst.0, "src": micro_op.src.0, "wgt": micro_op.wgt.0})
        };
        self.entries.iter().map(entry).collect()
    }

    fn lines(&self) -> Vec<String> {
        let (scratchpad, codec) = (self.scratchpad, Codec::new(self.config));
        let (rows, columns) = self.config.element_shape(scratchpad);
        let shape = match scratchpad {
            Scratchpad::Uop => String::new(),
            _ => format!(
                ", each entry {rows}x{columns} of {} bits",
                self.config.value_bits(scratchpad)
            ),
        };
        let omitted = if self.omits_zeros { "; entries of all zeros are left out" } else { "" };
        let mut lines = vec![format!("\n{scratchpad}{shape}{omitted}")];
        let values = self.entries.iter().flat_map(|(_, values)| values);
        let width = 1 + values.map(|value| value.to_string().len()).max().unwrap_or(0);
        for (index, values) in &self.entries {
            for (nth, row) in values.chunks(columns).enumerate() {
                let label = if nth == 0 { format!("{index}:") } else { String::new() };
                let numbers: String = match scratchpad {
                    Scratchpad::Uop => format!(" {}", codec.decode_micro_op(&row[0].to_le_bytes())),
                    _ => row.iter().map(|value| format!("{value:>width$}")).collect(),
                };
                lines.push(format!("{label:>7}{numbers}"));
            }
        }
        lines
    }
}
