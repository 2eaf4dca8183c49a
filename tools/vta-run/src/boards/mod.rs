//! Commands for a physical board.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vta_device_api::DeviceError;
use vta_driver::{Diagnosis, ProgramOptions, Step, System};
use vta_hw_config::Config;

use crate::cluster;
use crate::flags::ConfigFlag;
use crate::output;
use crate::status::Status;

#[derive(Clone, Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List this machine's board, bitstream, and ways to registers and DMA memory
    #[command(after_help = "Example:\n  vta-run devices")]
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Test each step from this machine to a right result, and say how to mend the first that fails
    #[command(after_help = "Examples:\n  sudo vta-run doctor\n  \
        vta-run doctor --device ultra96:registers=uio,memory=udmabuf,loaded")]
    Doctor(BoardArgs),
    /// Load a bitstream into the FPGA, set its clock and ports, and find its encoding
    #[command(after_help = "Examples:\n  sudo vta-run program 1x16_i8w8a32_15_15_18_17.bit\n  \
        sudo vta-run program vta.bit --device ultra96 --config vta_config.json")]
    Program {
        /// The bitstream, as Vivado wrote it
        #[arg(value_name = "FILE.bit")]
        file: PathBuf,
        /// Load it even if its design is not named as VTA
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        board: BoardArgs,
    },
}

#[derive(Clone, Debug, clap::Args)]
#[command(mut_arg("config", |config| config.help(
    "A vta_config.json with the bitstream's geometry [default: the one in the bitstream's file \
     name, else upstream's 1x16 int8]"
)))]
pub(crate) struct BoardArgs {
    /// The board: pynq, ultra96, zcu104, de10nano, a target file, or `board` for whichever this
    /// machine is; options follow a colon, as in ultra96:memory=udmabuf
    #[arg(long, value_name = "SPEC", default_value = "board")]
    device: String,
    #[command(flatten)]
    config: ConfigFlag,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl BoardArgs {
    fn geometry(&self) -> anyhow::Result<Option<Config>> {
        let config = self.config.load()?.config;
        Ok(self.config.config.is_some().then_some(config))
    }
}

impl Command {
    /// The paths of the files that it reads.
    pub(crate) fn files(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Command::Devices { .. } => Vec::new(),
            Command::Doctor(board) => board.config.config.iter_mut().collect(),
            Command::Program { file, board, .. } => {
                std::iter::once(file).chain(&mut board.config.config).collect()
            }
        }
    }

    pub(crate) fn wants_json(&self) -> bool {
        match self {
            Command::Devices { json } => *json,
            Command::Doctor(board) | Command::Program { board, .. } => board.json,
        }
    }
}

/// What a command found on one machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) passed: bool,
    pub(crate) text: String,
    pub(crate) json: Value,
}

pub(crate) fn run(command: Command) -> anyhow::Result<Status> {
    if cluster::is_launched() {
        return cluster::on_every_rank(command);
    }
    let Report { passed, text, json } = report(&command)?;
    output::line(if command.wants_json() { json.to_string() } else { text });
    Ok(if passed { Status::Success } else { Status::DeviceFailed })
}

/// Carries a command out on this machine, and prints nothing.
pub(crate) fn report(command: &Command) -> anyhow::Result<Report> {
    let system = System::host();
    match command {
        Command::Devices { .. } => Ok(devices(&system)),
        Command::Doctor(board) => doctor(&system, board),
        Command::Program { file, force, board } => {
            let mut options = ProgramOptions::default();
            (options.geometry, options.force) = (board.geometry()?, *force);
            let loaded = system.program(&board.device, file, options).map_err(DeviceError::from)?;
            let text = columns([
                ["board", &loaded.board],
                [
                    "design",
                    &format!("{} for {}, built {}", loaded.design, loaded.part, loaded.built),
                ],
                ["sha256", &loaded.sha256],
                ["config", &loaded.config],
                ["clock", &format!("{:.1} MHz into the design's PLL", loaded.clock_mhz)],
            ]);
            Ok(Report { passed: true, text, json: json!(loaded) })
        }
    }
}

fn devices(system: &System) -> Report {
    let found = system.survey();
    let rows = found.iter().map(|found| [found.kind.as_str(), &found.name, &found.detail]);
    let text = columns([["simulator", "sim", "always there"]].into_iter().chain(rows));
    Report { passed: true, text, json: json!({ "found": found }) }
}

fn doctor(system: &System, board: &BoardArgs) -> anyhow::Result<Report> {
    let geometry = board.geometry()?;
    let diagnosis = if vta_driver::is_board_spec(&board.device) {
        system.diagnose(&board.device, geometry)
    } else {
        let options = vta::Options::new(geometry.unwrap_or_default());
        Diagnosis::of_device(&*vta::open(&board.device, &options)?)
    };
    if let Some(Step { detail, remedy: Some(remedy), .. }) = diagnosis.steps.last() {
        anyhow::ensure!(!diagnosis.is_usage, "{detail}; {remedy}");
    }
    let rows = diagnosis.steps.iter().flat_map(|step| {
        let verdict = if step.remedy.is_none() { "ok" } else { "FAILED" };
        let remedy = step.remedy.as_deref().map(|remedy| ["", "to mend it", remedy]);
        [[verdict, step.name.as_str(), &step.detail]].into_iter().chain(remedy)
    });
    let passed = diagnosis.passed();
    let json = json!({ "device": board.device, "passed": passed, "steps": diagnosis.steps });
    Ok(Report { passed, text: columns(rows), json })
}

fn columns<'a, const N: usize>(rows: impl IntoIterator<Item = [&'a str; N]>) -> String {
    crate::table::aligned(&Vec::from_iter(rows), |_| false)
}
