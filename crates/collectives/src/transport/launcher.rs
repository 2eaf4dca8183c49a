//! Joining the other processes that `mpirun` or `srun` started.

use std::marker::PhantomData;
use std::time::Duration;

use super::Endpoint;
#[cfg(feature = "mpi")]
use super::mpi::Process;
use crate::CollectiveError;

/// The number of processes that an MPI launcher started, if it started this one and others.
pub fn launched_ranks() -> Option<usize> {
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    // Slurm counts tasks in any step, but only one with PMIx is an MPI job.
    let slurm = || number("PMIX_RANK").and(number("SLURM_STEP_NUM_TASKS"));
    let ranks = number("OMPI_COMM_WORLD_SIZE").or_else(|| number("PMI_SIZE")).or_else(slurm);
    ranks.filter(|&ranks| ranks > 1)
}

/// This process's place in an MPI job, where rank `r` holds worker `r`. A process has one at most.
///
/// Dropping it finalizes MPI together with the other ranks. After a failure or in a panic it does
/// not, because that would wait for ranks that may never come: the process should then report the
/// error and exit with a non-zero status, upon which the launcher ends the others.
pub struct MpiWorld {
    process: Process,
    /// MPI must be finalized by the thread that initialized it.
    on_this_thread: PhantomData<*const ()>,
}

impl MpiWorld {
    /// Starts MPI. A rank fails once it has heard nothing from rank 0 for `timeout`.
    pub fn join(timeout: Duration) -> Result<MpiWorld, CollectiveError> {
        Ok(MpiWorld { process: Process::join(timeout)?, on_this_thread: PhantomData })
    }

    /// The endpoint of this rank's worker.
    pub fn worker(&self) -> Endpoint {
        self.process.endpoint(false)
    }

    /// The controller's endpoint, on rank 0.
    pub fn controller(&self) -> Option<Endpoint> {
        (self.worker().id() == 0).then(|| self.process.endpoint(true))
    }

    /// This rank's position among those on the same machine.
    pub fn local_rank(&self) -> usize {
        self.process.local_rank()
    }
}

/// Without MPI there is no such process.
#[cfg(not(feature = "mpi"))]
enum Process {}

#[cfg(not(feature = "mpi"))]
impl Process {
    fn join(_: Duration) -> Result<Process, CollectiveError> {
        let cause = "this program was started by an MPI launcher, but was built without MPI; \
                     build it with `--features mpi`";
        Err(CollectiveError::Transport(cause.into()))
    }

    fn endpoint(&self, _: bool) -> Endpoint {
        match *self {}
    }

    fn local_rank(&self) -> usize {
        match *self {}
    }
}
