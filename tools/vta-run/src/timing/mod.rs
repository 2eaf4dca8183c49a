//! Commands and flags that show where cycles go.

mod axis;
mod flags;
mod sheet;
mod sweep;

use vta_isa::{DeviceAddress, Finding, Instruction};
use vta_job::Job;

#[allow(unused_imports)]
pub(crate) use self::flags::{ProfileFlags, Profiled};
use crate::status::Status;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Time jobs over ranges of clock, bus width, burst length, latency or geometry
    #[command(after_help = sweep::HELP)]
    Sweep(sweep::SweepArgs),
}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Sweep(args) => sweep::run(&args),
    }
}

/// All that the timing model needs of a job: each launch's stream and where it lies.
#[derive(Clone)]
struct Launches(Vec<(Vec<Instruction>, DeviceAddress)>);

impl Launches {
    fn of(job: &Job) -> Result<Launches, Finding> {
        let addresses = job.launches().map(|buffer| buffer.address);
        Ok(Launches(job.streams()?.into_iter().zip(addresses).collect()))
    }

    /// Visits them in order, and says in which one a fault was found.
    fn try_each(
        &self,
        mut visit: impl FnMut(&[Instruction], DeviceAddress) -> Result<(), Finding>,
    ) -> Result<(), Finding> {
        self.0.iter().enumerate().try_for_each(|(launch, (stream, address))| {
            visit(stream, *address).map_err(|mut finding| {
                finding.launch = launch;
                finding
            })
        })
    }
}
