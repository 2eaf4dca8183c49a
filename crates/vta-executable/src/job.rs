//! An executable's launches as an ordinary job, to check, disassemble or run elsewhere.

use cranelift_entity::EntitySet;
use vta_base::{Deadline, Interrupted};
use vta_hw_config::Target;
use vta_isa::{DeviceAddress, Finding};
use vta_job::{Job, JobBuffer};

use crate::program::{Action, BufferId, BufferKind, BufferPlan};
use crate::{Executable, ExecutableError};

impl Executable {
    /// Its launches and weights as a job, with zeros for inputs and nothing expected.
    pub fn job(&self) -> Result<Job, ExecutableError> {
        self.job_with(true, |_, _| Ok(None))
    }

    /// As [`Job::unreliable_findings_within`] of its [job](Self::job).
    pub fn unreliable_findings_within(
        &self,
        target: &Target,
        deadline: &Deadline,
    ) -> Result<Result<Vec<Finding>, Interrupted>, ExecutableError> {
        // Whether there are any does not depend on the weights, which take long to copy.
        match self.job_with(false, |_, _| Ok(None))?.unreliable_findings_within(target, deadline) {
            Ok(some) if !some.is_empty() => {
                Ok(self.job()?.unreliable_findings_within(target, deadline))
            }
            none => Ok(none),
        }
    }

    /// `host_visible` gives the bytes of a buffer that the host writes, or that it expects to read.
    pub(crate) fn job_with(
        &self,
        has_weights: bool,
        mut host_visible: impl FnMut(BufferId, &BufferPlan) -> Result<Option<Vec<u8>>, ExecutableError>,
    ) -> Result<Job, ExecutableError> {
        let plans = &self.program.buffers;
        let mut written = EntitySet::new();
        let mut read = EntitySet::new();
        for step in &self.program.steps {
            match step.action {
                Action::Write { buffer, .. } => _ = written.insert(buffer),
                Action::Read { buffer, .. } => _ = read.insert(buffer),
                _ => {}
            }
        }
        let buffers = plans.iter().map(|(id, plan)| {
            let mut buffer =
                JobBuffer::zeroed(&*plan.name, DeviceAddress(plan.address), plan.len());
            if plan.kind == BufferKind::Constants && !has_weights {
                return Ok(buffer);
            }
            if plan.kind != BufferKind::HostVisible {
                buffer.contents = self.contents(plan).into();
            } else if written.contains(id) {
                buffer.contents = host_visible(id, plan)?.unwrap_or_default();
            } else if read.contains(id) {
                buffer.expect = host_visible(id, plan)?;
            }
            Ok(buffer)
        });
        let buffers = buffers.collect::<Result<_, ExecutableError>>()?;
        let launches: Vec<_> = self.stream_buffers().map(|stream| &plans[stream].name).collect();
        Ok(Job::new(self.config, buffers, &launches)?)
    }
}
