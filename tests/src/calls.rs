//! Replays `calls.txt`: the calls that a compiled TVM function made to its runtime.
//!
//! A line is a function's name and its arguments, less the queue handle. Buffers go by name. A
//! kernel's line gives its slot and signature, and the lines after it its callback's calls.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use vta_device_api::{Buffer, Completion, Device};
use vta_isa::{Padding, Transfer, Unit};
use vta_job::Job;
use vta_runtime::tvm::{self, KernelKind, Recorded, Recorder, transfer};
use vta_runtime::{CommandQueue, Commands, Dram, Loop, RuntimeError};

use crate::HostAccess;

type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Debug)]
enum Call {
    Load(String, Transfer),
    Store(String, Transfer),
    /// The position of a kernel.
    Compute(usize),
    Push(Unit, Unit),
    Pop(Unit, Unit),
}

/// The calls of one launch.
#[derive(Debug)]
pub struct Calls {
    calls: Vec<Call>,
    kernels: Vec<Recorded>,
}

#[derive(Default)]
struct Parser {
    calls: Vec<Call>,
    recorders: Vec<Recorder>,
    /// The position of each recorder, by slot and signature.
    slots: BTreeMap<String, usize>,
}

fn numbers<T: FromStr, const N: usize>(words: &[&str]) -> Parsed<[T; N]> {
    let parsed: Option<Vec<T>> = words.iter().map(|word| word.parse().ok()).collect();
    Ok(parsed.and_then(|all| all.try_into().ok()).ok_or(format!("expected {N} numbers"))?)
}

impl Parser {
    fn recorder(&mut self) -> Parsed<&mut Recorder> {
        Ok(self.recorders.last_mut().ok_or("no kernel is being recorded")?)
    }

    fn line(&mut self, words: &[&str]) -> Parsed<()> {
        let call = match *words {
            [] | ["VTASynchronize", _] => return Ok(()),
            ["VTALoadBuffer2D", buffer, ref rest @ ..] => {
                let [rows @ .., left, top, right, bottom, sram, memory] = numbers::<u32, 10>(rest)?;
                let padding = Padding { top, bottom, left, right };
                Call::Load(buffer.into(), Transfer { padding, ..transfer(memory, sram, rows)? })
            }
            ["VTAStoreBuffer2D", sram, memory, buffer, ref rows @ ..] => Call::Store(
                buffer.into(),
                transfer(memory.parse()?, sram.parse()?, numbers(rows)?)?,
            ),
            [name @ ("VTADepPush" | "VTADepPop"), ref units @ ..] => {
                let [from, to] = numbers(units)?.map(tvm::unit);
                (if name == "VTADepPush" { Call::Push } else { Call::Pop })(from?, to?)
            }
            [name @ ("VTAPushGEMMOp" | "VTAPushALUOp"), slot, signature] => {
                let kind = if name == "VTAPushALUOp" { KernelKind::Alu } else { KernelKind::Gemm };
                let position =
                    self.slots.entry(format!("{slot} {signature}")).or_insert_with(|| {
                        self.recorders.push(Recorder::new(kind));
                        self.recorders.len() - 1
                    });
                Call::Compute(*position)
            }
            ["VTAUopLoopBegin", ref rest @ ..] => {
                let [extent, dst, src, wgt] = numbers(rest)?;
                return Ok(self.recorder()?.begin_loop(Loop { extent, dst, src, wgt })?);
            }
            ["VTAUopLoopEnd"] => return Ok(self.recorder()?.end_loop()?),
            ["VTAUopPush", ref rest @ .., immediate] => {
                return Ok(self.recorder()?.push(numbers(rest)?, immediate.parse()?)?);
            }
            _ => return Err("unknown call".into()),
        };
        self.calls.push(call);
        Ok(())
    }
}

impl Calls {
    /// Reads the text of a `calls.txt`, or says which line is wrong.
    pub fn parse(text: &str) -> Result<Calls, String> {
        let mut parser = Parser::default();
        for (index, line) in text.lines().enumerate() {
            let words: Vec<&str> = line.split_whitespace().collect();
            parser
                .line(&words)
                .map_err(|cause| format!("line {}, `{line}`: {cause}", index + 1))?;
        }
        let kernels = parser.recorders.into_iter().map(Recorder::finish).collect();
        Ok(Calls { calls: parser.calls, kernels })
    }

    /// Makes the calls, all but the closing `VTASynchronize`. `dram` finds a buffer by its name.
    pub fn issue<'a>(
        &self,
        commands: &mut impl Commands,
        dram: impl Fn(&str) -> Dram<'a>,
    ) -> Result<(), RuntimeError> {
        self.calls.iter().try_for_each(|call| match call {
            Call::Load(buffer, transfer) => commands.load(dram(buffer), *transfer),
            Call::Store(buffer, transfer) => commands.store(dram(buffer), *transfer),
            Call::Compute(kernel) => self.kernels[*kernel].issue(commands),
            Call::Push(from, to) => commands.push(*from, *to),
            Call::Pop(from, to) => commands.pop(*from, *to),
        })
    }
}

/// A `calls.txt` with the job beside it, which has the data, the result and TVM's own stream.
#[derive(Debug)]
pub struct Case {
    /// Its folder.
    pub folder: PathBuf,
    /// The calls.
    pub calls: Calls,
    /// The job.
    pub job: Job,
}

impl Case {
    /// Reads `calls.txt` and `job.json` from `folder`.
    pub fn load(folder: &Path) -> Case {
        let calls = Calls::parse(&fs::read_to_string(folder.join("calls.txt")).unwrap());
        Case {
            folder: folder.into(),
            calls: calls.unwrap_or_else(|cause| panic!("{}: {cause}", folder.display())),
            job: Job::load(&folder.join("job.json")).unwrap(),
        }
    }

    /// Every case of the corpus, by path.
    pub fn all() -> Vec<Case> {
        let entries = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
        };
        let mut folders: Vec<PathBuf> = entries(crate::corpus()).flat_map(entries).collect();
        folders.retain(|folder| folder.join("calls.txt").exists());
        folders.sort();
        assert!(!folders.is_empty(), "no calls.txt under {}", crate::corpus().display());
        folders.iter().map(|folder| Case::load(folder)).collect()
    }

    /// Replays the calls twice in a row on a device of the job's geometry, in either encoding, and
    /// asserts each time that the result is the job's. Gives both completions.
    pub fn replay(&self, device: &Arc<dyn Device>, access: HostAccess) -> [Completion; 2] {
        self.replay_on(&mut CommandQueue::new(Arc::clone(device)), access)
    }

    /// As [`replay`](Self::replay), through a queue with settings of its own.
    pub fn replay_on(&self, queue: &mut CommandQueue, access: HostAccess) -> [Completion; 2] {
        let name = self.folder.display();
        let data =
            || self.job.buffers().iter().filter(|buffer| !matches!(&*buffer.name, "insn" | "uop"));
        let buffers: BTreeMap<&str, Buffer> = data()
            .map(|buffer| {
                (&*buffer.name, queue.device().allocate_aligned(buffer.size, 4096).unwrap())
            })
            .collect();
        ["first", "second"].map(|round| {
            data().for_each(|buffer| access.write(&buffers[&*buffer.name], &buffer.bytes()));
            let issued = self.calls.issue(queue, |name| (&buffers[name]).into());
            let outcome = issued.and_then(|()| queue.synchronize());
            let completion = outcome.unwrap_or_else(|error| panic!("{name}, {round} run: {error}"));
            for buffer in data() {
                let expected = buffer.expect.as_deref().map_or_else(|| buffer.bytes(), Into::into);
                let right = access.read(&buffers[&*buffer.name]) == *expected;
                assert!(right, "{name}, {round} run: buffer `{}` is wrong", buffer.name);
            }
            completion
        })
    }
}
