//! Commands that measure speed.

use crate::status::Status;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    match command {}
}
