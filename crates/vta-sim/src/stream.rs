//! The streams of recent launches, and what follows from them without data.
//!
//! Programs often launch one stream again and again, or a few in turn, and fresh pages for a long one
//! cost as much as decoding it. So the results stay for streams that recur, and a stream that comes
//! only once leaves its memory to the next.

use std::collections::VecDeque;
use std::hash::Hasher;

use rustc_hash::{FxHashSet, FxHasher};
use vta_base::Deadline;
use vta_device_api::DeviceError;
use vta_isa::cores::Implementation;
use vta_isa::{
    Codec, DeviceAddress, INSTRUCTION_BYTES, Instruction, Loops, PendingTokens, Schedule,
};
use vta_timing::Model;

use crate::order;
use crate::replay::Replay;

/// The most streams that are kept beside the current one, and the most instructions in them, each of
/// which takes about 150 bytes.
const MAX_KEPT_STREAMS: usize = 512;
const MAX_KEPT_INSTRUCTIONS: usize = 1 << 18;
/// A shorter stream is worked out again in a few microseconds, and is not kept.
const LEAST_KEPT_INSTRUCTIONS: usize = 32;
/// The instructions of a stream that its mark is made of.
const MARKED_INSTRUCTIONS: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Streams {
    pub(crate) current: Stream,
    /// Earlier streams that recur, the one that ran longest ago first.
    kept: VecDeque<Stream>,
    /// The marks of the streams that have been decoded lately.
    marks: FxHashSet<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    /// A hash of a few of its instructions.
    mark: u64,
    /// Whether it is long enough to keep, and its mark had been met before it was decoded.
    recurs: bool,
    pub(crate) encoded: Vec<[u8; INSTRUCTION_BYTES]>,
    pub(crate) instructions: Vec<Instruction>,
    /// GEMM and ALU steps.
    pub(crate) steps: u64,
    /// How it ran last.
    pub(crate) course: Option<Course>,
}

/// How a stream runs from one address with some tokens pending.
#[derive(Debug)]
pub(crate) struct Course {
    start: (DeviceAddress, PendingTokens),
    pub(crate) schedule: Schedule,
    /// Its cycles, once they have been counted.
    pub(crate) cycles: Option<u64>,
    /// Whether the stream's last launch took it too.
    pub(crate) is_repeated: bool,
    pub(crate) replay: Option<Replay>,
}

fn mark_of(bytes: &[u8]) -> u64 {
    let instructions = bytes.as_chunks::<INSTRUCTION_BYTES>().0;
    let mut hasher = FxHasher::with_seed(bytes.len());
    let spread = instructions.iter().step_by(instructions.len() / MARKED_INSTRUCTIONS + 1);
    spread.for_each(|instruction| hasher.write(instruction));
    hasher.finish()
}

impl Streams {
    /// Makes the stream of these bytes the current one, or an empty one if that fails.
    pub(crate) fn select(
        &mut self,
        codec: &Codec,
        bytes: &[u8],
        deadline: &Deadline,
    ) -> Result<(), DeviceError> {
        let mark = mark_of(bytes);
        let is_it = |stream: &Stream| stream.mark == mark && stream.encoded.as_flattened() == bytes;
        if is_it(&self.current) {
            return Ok(());
        }
        let known =
            self.kept.iter().position(is_it).and_then(|position| self.kept.remove(position));
        if self.current.recurs {
            self.keep_current();
        }
        if let Some(known) = known {
            self.current = known;
            return Ok(());
        }
        if self.marks.len() > 2 * MAX_KEPT_STREAMS {
            self.marks.clear();
        }
        self.current.mark = mark;
        self.current.recurs =
            bytes.len() >= LEAST_KEPT_INSTRUCTIONS * INSTRUCTION_BYTES && !self.marks.insert(mark);
        self.current.decode(codec, bytes, deadline)
    }

    /// Leaves as the current stream one that is empty or has been given up, for its memory.
    fn keep_current(&mut self) {
        let mut stream = std::mem::take(&mut self.current);
        // It may have had the memory of a much longer one.
        stream.encoded.shrink_to_fit();
        stream.instructions.shrink_to_fit();
        self.kept.push_back(stream);
        let mut instructions: usize = self.kept.iter().map(|kept| kept.instructions.len()).sum();
        while (self.kept.len() > MAX_KEPT_STREAMS || instructions > MAX_KEPT_INSTRUCTIONS)
            && let Some(oldest) = self.kept.pop_front()
        {
            instructions -= oldest.instructions.len();
            self.current = oldest;
        }
    }
}

impl Stream {
    /// Becomes the stream of these bytes, or an empty one if that fails.
    fn decode(
        &mut self,
        codec: &Codec,
        bytes: &[u8],
        deadline: &Deadline,
    ) -> Result<(), DeviceError> {
        self.course = None;
        let decoded = match codec.decode_stream_within(bytes, &mut self.instructions, deadline) {
            Ok(decoded) => decoded.map_err(DeviceError::from),
            Err(cause) => Err(DeviceError::interrupted(cause, "it was decoding the stream")),
        };
        decoded.inspect_err(|_| *self = Stream::default())?;
        let steps = self.instructions.iter().filter_map(Instruction::loops).map(Loops::steps);
        self.steps = steps.fold(0, u64::saturating_add);
        self.encoded.clear();
        self.encoded.extend_from_slice(bytes.as_chunks().0);
        Ok(())
    }

    /// Takes its course from `address`, with the tokens that `model` holds.
    pub(crate) fn take_course(
        &mut self,
        address: DeviceAddress,
        model: &Model,
        core: &Implementation,
        deadline: &Deadline,
    ) -> Result<Course, DeviceError> {
        let start = (address, model.tokens());
        if let Some(course) = self.course.take().filter(|course| course.start == start) {
            return Ok(Course { is_repeated: true, ..course });
        }
        let schedule = order::schedule(&self.instructions, address, model, core, deadline)?;
        Ok(Course { start, schedule, cycles: None, is_repeated: false, replay: None })
    }
}
