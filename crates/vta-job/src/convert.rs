//! A job in the other encoding.

use std::collections::BTreeSet;

use vta_hw_config::{Config, Encoding};
use vta_isa::{Codec, Instruction, MICRO_OP_BYTES, PendingTokens, Schedule};

use crate::relocate::accesses;
use crate::{Job, JobBuffer, JobError};

impl Job {
    /// The same job with its instructions and micro-ops in `encoding`, or the first that has no form
    /// there.
    pub fn converted(&self, encoding: Encoding) -> Result<Job, JobError> {
        let refuse = |cause: String| {
            JobError::new(format!("cannot convert to encoding {encoding}: {cause}"))
        };
        let config =
            self.config().with_encoding(encoding).map_err(|error| refuse(error.to_string()))?;
        let streams = self.streams().map_err(|finding| refuse(finding.to_string()))?;
        let mut buffers = self.buffers().to_vec();
        for (launch, (stream, &position)) in streams.iter().zip(self.launch_positions()).enumerate()
        {
            buffers[position].contents =
                Codec::new(&config).encode_stream(stream).map_err(|(at, error)| {
                    refuse(format!(
                        "instruction {at} of launch {launch}, `{}`: {error}",
                        stream[at]
                    ))
                })?;
        }
        if config.layout().micro_op != self.config().layout().micro_op {
            self.convert_micro_ops(&streams, &config, &mut buffers).map_err(refuse)?;
        }
        Ok(self.rewritten(config, buffers))
    }

    fn convert_micro_ops(
        &self,
        streams: &[Vec<Instruction>],
        config: &Config,
        buffers: &mut [JobBuffer],
    ) -> Result<(), String> {
        let mut stored = BTreeSet::new();
        for stream in streams {
            let all = accesses(stream, self.config(), self.memory_map())
                .map_err(|finding| finding.to_string())?;
            stored.extend(all.iter().filter(|access| access.stores).map(|access| access.buffer));
        }
        let (from, to) = (Codec::new(self.config()), Codec::new(config));
        for (position, run) in self.micro_op_runs() {
            let buffer = &mut buffers[position];
            if stored.contains(&position) {
                return Err(format!(
                    "buffer `{}` holds micro-ops and is also stored to",
                    buffer.name
                ));
            }
            let (name, start) = (buffer.name.clone(), run.start);
            let micro_ops = buffer.contents_mut(run).map_err(|error| error.cause)?;
            for (nth, bytes) in micro_ops.as_chunks_mut().0.iter_mut().enumerate() {
                *bytes = to.encode_micro_op(&from.decode_micro_op(bytes)).map_err(|error| {
                    format!(
                        "the micro-op at byte {} of `{name}`: {error}",
                        start + nth * MICRO_OP_BYTES
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Advice to change `HW_VER`, if the streams make sense only in the other encoding.
    pub fn encoding_hint(&self) -> Option<String> {
        let other = self.config().with_encoding(self.config().encoding().other()).ok()?;
        let makes_sense = |config: &Config| {
            let mut tokens = PendingTokens::default();
            self.launches().all(|buffer| {
                let Ok(stream) = Codec::new(config).decode_stream(&buffer.bytes()) else {
                    return false;
                };
                let schedule = Schedule::of(&stream, tokens, None);
                tokens = schedule.tokens;
                schedule.fault.is_none()
                    && accesses(&stream, config, self.memory_map()).is_ok()
                    && stream
                        .iter()
                        .all(|instruction| instruction.sram_overrun(config, &[]).is_none())
            })
        };
        (!makes_sense(self.config()) && makes_sense(&other)).then(|| {
            format!(
                "the stream looks like encoding {0}; set \"HW_VER\": \"{0}\" in the job's config",
                other.encoding()
            )
        })
    }
}
