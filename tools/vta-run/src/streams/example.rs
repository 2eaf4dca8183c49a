//! `vta-run example`: the starter jobs, which the binary carries.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use vta_hw_config::files;

use super::ForceFlag;
use crate::output;

struct Starter {
    name: &'static str,
    about: &'static str,
    /// Each file's name and bytes. `job.json` is last, so it never names a file that is not there.
    files: &'static [(&'static str, &'static [u8])],
}

macro_rules! starter {
    ($name:literal, $about:literal, $($file:literal),*) => {
        Starter {
            name: $name,
            about: $about,
            files: &[$(($file, include_bytes!(concat!("../../starters/", $name, "/", $file)))),*],
        }
    };
}

#[rustfmt::skip]
const STARTERS: [Starter; 5] = [
    starter!("matmul", "a matrix product, scaled and clamped to 8 bits",
        "matmul.vta", "inp.bin", "wgt.bin", "out.bin", "job.json"),
    starter!("add-relu", "the sum of two tensors and a ReLU, on the ALU alone",
        "add-relu.vta", "a.bin", "b.bin", "out.bin", "job.json"),
    starter!("conv", "a padded 3x3 convolution",
        "conv.vta", "inp.bin", "wgt.bin", "out.bin", "job.json"),
    starter!("pipeline", "four tiles, double-buffered so that the three units overlap",
        "pipeline.vta", "inp.bin", "wgt.bin", "out.bin", "job.json"),
    starter!("race", "right in simulation but short of a token, for `vta-run check` to find",
        "race.vta", "inp.bin", "wgt.bin", "out.bin", "job.json"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The job to write; without it, they are listed
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(STARTERS.map(|starter| starter.name)))]
    name: Option<String>,
    /// The folder to write it into [default: its name]
    #[arg(long, value_name = "DIR", requires = "name")]
    out: Option<PathBuf>,
    #[command(flatten)]
    force: ForceFlag,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let is_named = |starter: &&Starter| {
        args.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(starter.name))
    };
    let Some(starter) = STARTERS.iter().find(is_named) else {
        output::line(
            STARTERS.map(|starter| format!("{:<10}{}", starter.name, starter.about)).join("\n"),
        );
        return Ok(());
    };
    let folder = args.out.clone().unwrap_or_else(|| starter.name.into());
    // Writing an untouched copy again loses nothing.
    let is_intact = |(name, bytes): &(&str, &[u8])| {
        files::read_bytes(&folder.join(name), bytes.len() as u64).is_ok_and(|held| held == *bytes)
    };
    if !starter.files.iter().all(is_intact) {
        args.force.allow(&folder)?;
    }
    fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
    for (name, bytes) in starter.files {
        files::write_atomically(&folder.join(name), bytes)?;
    }
    output::line(format_args!("wrote {}: {}", folder.join("job.json").display(), starter.about));
    Ok(())
}
