//! An executable's launches as an ordinary job, to check, disassemble or run elsewhere.

use cranelift_entity::EntitySet;
use vta_isa::DeviceAddress;
use vta_job::{Job, JobBuffer};

use crate::program::{Action, BufferId, BufferKind, BufferPlan};
use crate::{Executable, ExecutableError};

impl Executable {
    /// Its launches and weights as a job, with zeros for inputs and nothing expected.
    pub fn job(&self) -> Result<Job, ExecutableError> {
        self.job_with(|_, _| Ok(None))
    }

    /// `host_visible` gives the bytes of a buffer that the host writes, or that it expects to read.
    pub(crate) fn job_with(
        &self,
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
            if plan.kind != BufferKind::HostVisible {
                buffer.contents = vta_base::memory::copy_of(self.contents(plan));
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
