//! Commands that build a job for a tensor operator.

use crate::status::Status;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    match command {}
}
