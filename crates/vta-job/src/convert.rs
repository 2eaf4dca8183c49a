//! A job in the other encoding.

use std::collections::BTreeSet;

use vta_hw_config::{Config, Encoding};
use vta_isa::{Codec, Instruction, MICRO_OP_BYTES, MemoryType, PendingTokens, Schedule};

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
        // Loads overlap and repeat, and each micro-op must be converted just once.
        let (mut rows, mut stored) = (BTreeSet::new(), BTreeSet::new());
        for stream in streams {
            for access in accesses(stream, self.config(), self.memory_map())
                .map_err(|finding| finding.to_string())?
            {
                if access.stores {
                    stored.insert(access.buffer);
                }
                let Some(load) = stream[access.instruction]
                    .transfer()
                    .filter(|load| load.memory == MemoryType::Uop)
                else {
                    continue;
                };
                let (stride, length) = (
                    load.x_stride as usize * MICRO_OP_BYTES,
                    load.x_size as usize * MICRO_OP_BYTES,
                );
                let starts = (0..load.y_size as usize).map(|row| access.offset + row * stride);
                rows.extend(starts.map(|start| (access.buffer, start, start + length)));
            }
        }
        let (from, to) = (Codec::new(self.config()), Codec::new(config));
        let mut converted_to = (0, 0);
        for (position, start, end) in rows {
            let buffer = &mut buffers[position];
            if stored.contains(&position) {
                return Err(format!(
                    "buffer `{}` holds micro-ops and is also stored to",
                    buffer.name
                ));
            }
            let (_, start) = converted_to.max((position, start));
            converted_to = (position, end.max(start));
            buffer.contents.resize(buffer.contents.len().max(end), 0);
            for (nth, bytes) in
                buffer.contents[start..end.max(start)].as_chunks_mut().0.iter_mut().enumerate()
            {
                *bytes = to.encode_micro_op(&from.decode_micro_op(bytes)).map_err(|error| {
                    format!(
                        "the micro-op at byte {} of `{}`: {error}",
                        start + nth * MICRO_OP_BYTES,
                        buffer.name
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
