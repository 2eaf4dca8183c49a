//! Shell completions and the man page, both made from the command line's own definition.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::status::Status;
use crate::{Cli, output};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  vta-run completions bash > ~/.local/share/bash-completion/completions/vta-run"
    )]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page of vta-run or of one command
    #[command(after_help = "Example:\n  vta-run man > ~/.local/share/man/man1/vta-run.1")]
    Man {
        /// The command, such as `check`
        command: Option<String>,
    },
}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    let (mut cli, mut text) = (Cli::command(), Vec::new());
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut cli, "vta-run", &mut text)
        }
        Command::Man { command: None } => clap_mangen::Man::new(cli).render(&mut text)?,
        Command::Man { command: Some(name) } => {
            cli.build();
            let Some(command) = cli.find_subcommand(&name) else {
                anyhow::bail!("vta-run has no command `{name}`")
            };
            clap_mangen::Man::new(command.clone()).render(&mut text)?;
        }
    }
    output::line(String::from_utf8_lossy(&text).trim_end());
    Ok(Status::Success)
}
