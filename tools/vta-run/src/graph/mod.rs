//! Commands that run and plan whole networks.

mod plan;
mod report;
mod requests;
mod run;
mod tensors;
mod trace;

use std::path::Path;

use vta_sharding::{Error, Graph};

use crate::status::Status;

#[derive(Debug, clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub(crate) enum Command {
    /// Run an int8 network on a mesh of devices, and predict its time on boards
    #[command(after_help = run::EXAMPLES)]
    Graph(run::GraphArgs),
    /// Compare ways to spread a network over 1 to 64 boards, and recommend one
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::PlanArgs),
}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Graph(args) => run::run(&args),
        Command::Plan(args) => plan::run(&args),
    }
}

/// Puts the graph file's name before an error that is about its contents.
fn in_file(path: &Path) -> impl Fn(Error) -> anyhow::Error {
    move |error| match error {
        Error::File(_) | Error::Workers(_) => plainly(error),
        error => anyhow::Error::new(error).context(path.display().to_string()),
    }
}

/// Unwraps a worker's failure, whose type decides the exit status.
fn plainly(error: Error) -> anyhow::Error {
    match error {
        Error::Workers(error) => error.into(),
        error => error.into(),
    }
}

/// The things that throughput is counted in, and how many a request has.
fn unit_of_work(graph: &Graph) -> (&'static str, usize) {
    graph.batch().map_or(("requests", 1), |batch| ("samples", batch))
}
