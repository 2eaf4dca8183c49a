//! Spreading work over several devices, on threads or under `mpirun`.

mod bench;
mod boards;
mod forecast;
mod jobs;
mod parcel;

use std::num::NonZeroUsize;
use std::time::Duration;

use vta_workers::{Cluster, Link, Settings};

pub(crate) use self::bench::{BenchArgs, bench};
pub(crate) use self::boards::on_every_rank;
pub(crate) use self::jobs::spread;

/// Whether an MPI launcher started this process along with others.
pub(crate) fn is_launched() -> bool {
    vta_collectives::transport::launched_ranks().is_some()
}

/// `--link` and `--deadline`.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct LinkFlags {
    /// The network that time is predicted for: 100m, gigabit, 10g, ideal, or a bandwidth and a
    /// latency such as 940Mbit/s,50us [default: gigabit]
    #[arg(long, value_name = "LINK")]
    pub(crate) link: Option<Link>,
    /// End the run when a worker has been silent for this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = crate::flags::seconds)]
    deadline: Option<Duration>,
}

impl LinkFlags {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.link = self.link.unwrap_or_default();
        settings.timeout = self.deadline.unwrap_or(settings.timeout);
        settings
    }

    /// The ranks under an MPI launcher, and otherwise `workers` threads.
    pub(crate) fn cluster(&self, workers: Option<usize>) -> anyhow::Result<Cluster> {
        Ok(Cluster::detect(workers, self.settings().timeout)?)
    }
}

/// The plain command's flags for several devices.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Several devices")]
pub(crate) struct Flags {
    /// Spread the jobs over N simulated devices, and predict the time of N boards [default: under
    /// mpirun, one for each rank]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    #[command(flatten)]
    link: LinkFlags,
}

impl Flags {
    /// Whether the jobs are for [`spread`].
    pub(crate) fn are_given(&self) -> bool {
        let LinkFlags { link, deadline } = self.link;
        self.workers.is_some() || link.is_some() || deadline.is_some() || is_launched()
    }
}
