//! What a sweep times: a job as it is, or a layer that is tiled anew for every point.

use std::path::Path;

use anyhow::Context;
use vta_hw_config::{Config, ConfigFile, Target};
use vta_isa::{Counters, Finding};
use vta_job::Job;
use vta_profile::Throughput;
use vta_timing::Model;

use super::Launches;
use super::axis::Point;
use super::sheet::Figures;
use crate::flags::TargetFlag;
use crate::ops::Layer;

/// Streams with their geometry.
struct Program {
    config: Config,
    launches: Launches,
    gemm_steps: u64,
}

impl Program {
    fn of(job: &Job) -> Result<Program, Finding> {
        let (config, launches, mut work) = (*job.config(), Launches::of(job)?, Counters::default());
        let instructions = launches.0.iter().flat_map(|(stream, _)| stream);
        instructions.for_each(|instruction| work.count(instruction, &config));
        Ok(Program { config, launches, gemm_steps: work.gemm_counter })
    }

    fn time(&self, target: &Target) -> Result<Figures, Finding> {
        let (mut model, mut cycles) = (Model::new(&self.config, target), 0_u64);
        self.launches.try_each(|stream, address| {
            model.cycles(stream, address).map(|more| cycles = cycles.saturating_add(more))
        })?;
        Ok(Figures {
            cycles,
            seconds: target.timing.seconds(cycles),
            throughput: Throughput::of(self.gemm_steps, cycles, &self.config, &target.timing),
            accuracy: target.accuracy(&self.config),
        })
    }
}

enum Source {
    Job(Program),
    /// With the geometry that a point changes.
    Layer(Layer, Config),
}

pub(super) struct Subject {
    pub(super) name: String,
    /// The target that a point changes.
    pub(super) target: Target,
    source: Source,
}

impl Subject {
    pub(super) fn job(path: &Path, target: &TargetFlag) -> anyhow::Result<Subject> {
        let (job, name) = (Job::load(path)?, path.to_string_lossy().into_owned());
        let source = Source::Job(Program::of(&job).with_context(|| name.clone())?);
        Ok(Subject { name, target: target.or_named(job.target()), source })
    }

    pub(super) fn layer(
        words: &str,
        file: &ConfigFile,
        target: &TargetFlag,
    ) -> anyhow::Result<Subject> {
        let layer = words.parse().map_err(|cause| anyhow::anyhow!("--op `{words}`: {cause}"))?;
        Ok(Subject {
            name: words.into(),
            target: target.or_named(file.target.as_deref()),
            source: Source::Layer(layer, file.config),
        })
    }

    pub(super) fn time(&self, point: &Point) -> anyhow::Result<Figures> {
        let target = point.target(&self.target)?;
        Ok(match &self.source {
            Source::Job(program) => program.time(&target)?,
            Source::Layer(layer, config) => {
                let kernel = layer.kernel(&point.config(config)?, &target)?;
                Program::of(&kernel.job(&[])?)?.time(&target)?
            }
        })
    }
}
