//! `vta-run bench collectives`: bandwidths as nccl-tests defines them, beside MPI's own.

mod measure;

use anyhow::ensure;
use indicatif::BinaryBytes;
use serde_json::json;
use vta_collectives::Collective;
use vta_workers::{Link, Session, Setup, args};

use self::measure::Times;
use super::LinkFlags;
use crate::output;
use crate::status::Status;

const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, clap::Args)]
#[command(after_help = "Examples:\n  vta-run bench collectives --workers 4\n  \
    mpirun --hostfile rack vta-run bench collectives --collective all --sizes 1K,1M")]
pub(crate) struct BenchArgs {
    /// Workers on threads [default: 2, or under mpirun one for each rank]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// What to measure: all-reduce, all-gather, reduce-scatter, all-to-all, broadcast, scatter,
    /// gather, send-receive, barrier, or all
    #[arg(long, value_name = "NAME,...", default_value = "all-reduce", value_delimiter = ',')]
    collective: Vec<String>,
    /// The whole array's bytes, with K, M or G for powers of 1024
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', value_parser = size)]
    #[arg(default_value = "64,1K,16K,256K,1M,4M,16M,64M")]
    sizes: Vec<usize>,
    /// The device whose buffers hold the arrays
    #[arg(long, value_name = "SPEC", default_value = "sim")]
    device: String,
    /// Channels to spread a large message over
    #[arg(long, value_name = "N")]
    channels: Option<usize>,
    /// The largest piece that travels at once
    #[arg(long, value_name = "BYTES", value_parser = size)]
    chunk: Option<usize>,
    /// Under mpirun, also measure as many simulated workers on threads of rank 0
    #[arg(long)]
    with_threads: bool,
    #[command(flatten)]
    link: LinkFlags,
    /// Print one line of JSON for each size, and one for the link
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<usize, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[digits.len()..].to_ascii_lowercase().trim_end_matches(['i', 'b']) {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let bytes =
        shift.and_then(|shift| digits.trim().parse::<usize>().ok()?.checked_mul(1 << shift));
    bytes
        .filter(|&bytes| bytes <= MAX_BYTES)
        .ok_or_else(|| "expected a size such as 4M, up to 1G".into())
}

/// The positions in [`Collective::ALL`] of those that are named.
fn chosen(names: &[String]) -> anyhow::Result<Vec<usize>> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let mut chosen = Vec::new();
    for name in names {
        let is_named = |&index: &usize| {
            ["all".into(), plain(&Collective::ALL[index].to_string())].contains(&plain(name))
        };
        let before = chosen.len();
        chosen.extend((0..Collective::ALL.len()).filter(is_named));
        ensure!(chosen.len() > before, "no collective `{name}`; --help lists them");
    }
    Ok(chosen)
}

pub(crate) fn bench(args: BenchArgs) -> anyhow::Result<Status> {
    let collectives = chosen(&args.collective)?;
    let cluster = args.link.cluster(args.workers.or((!super::is_launched()).then_some(2)))?;
    ensure!(cluster.workers() >= 2, "collectives need at least 2 workers");
    let mut settings = args.link.settings();
    settings.channels = args.channels.unwrap_or(settings.channels);
    settings.chunk_bytes = args.chunk.unwrap_or(settings.chunk_bytes);
    let setup = |spec: String| {
        Setup::new(move |_| Ok(vta::open(&spec, &vta::Options::default())?))
            .settings(settings.clone())
            .function("collective", |worker, call| Ok(measure::collective(worker, call)?.into()))
            .function("ping", |worker, call| Ok(measure::ping(worker, call.size(0)?)?.into()))
    };
    let control = |session: &Session| {
        let threads = args.with_threads && cluster.is_mpi();
        let threads = threads.then(|| Session::threads(session.workers(), &setup("sim".into())));
        let table = Table {
            json: args.json,
            mpi: cluster.is_mpi(),
            session,
            threads: threads.transpose()?,
        };
        collectives.iter().try_for_each(|&index| table.print(index, &args.sizes))?;
        table.print_link()
    };
    cluster.run(&setup(args.device.clone()), control)?;
    Ok(Status::Success)
}

struct Table<'a> {
    json: bool,
    mpi: bool,
    session: &'a Session,
    /// A second session to compare with the same figures of MPI's.
    threads: Option<Session>,
}

/// The slowest worker's times.
fn times(session: &Session, collective: usize, bytes: usize) -> anyhow::Result<Times> {
    let mut slowest = Times::default();
    for times in session.get_all(&session.call_named("collective", args![collective, bytes])?)? {
        let Times { ours, mpi } = serde_json::from_slice(&times.into_bytes()?)?;
        slowest.ours = slowest.ours.max(ours);
        slowest.mpi = mpi.map(|mpi| slowest.mpi.unwrap_or(0.0).max(mpi));
    }
    Ok(slowest)
}

impl Table<'_> {
    fn print(&self, index: usize, sizes: &[usize]) -> anyhow::Result<()> {
        let (collective, workers) = (Collective::ALL[index], self.session.workers());
        if !self.json {
            let mpi = if self.mpi { "  MPI's us  busbw GB/s  ours/MPI's" } else { "" };
            output::line(format_args!(
                "{collective} of i32 on {workers} workers\n      size  transport    time us  \
                 algbw GB/s  busbw GB/s{mpi}"
            ));
        }
        // Whole elements in even parts, as MPI's own need.
        let unit = workers * size_of::<i32>();
        let sizes = sizes.iter().map(|size| (size / unit).max(1) * unit);
        for bytes in if collective == Collective::Barrier { vec![0] } else { sizes.collect() } {
            let Times { ours, mpi } = times(self.session, index, bytes)?;
            self.row(collective, bytes, if self.mpi { "mpi" } else { "threads" }, ours, mpi);
            if let Some(threads) = &self.threads {
                self.row(collective, bytes, "threads", times(threads, index, bytes)?.ours, mpi);
            }
        }
        if !self.json {
            output::line("");
        }
        Ok(())
    }

    fn row(
        &self,
        collective: Collective,
        bytes: usize,
        transport: &str,
        ours: f64,
        mpi: Option<f64>,
    ) {
        let workers = self.session.workers();
        let algbw = |seconds: f64| bytes as f64 / seconds / 1e9;
        let busbw = |seconds| algbw(seconds) * collective.bus_factor(workers);
        if self.json {
            return output::line(json!({
                "collective": collective, "workers": workers, "transport": transport, "bytes": bytes,
                "seconds": ours, "algbw": algbw(ours), "busbw": busbw(ours),
                "mpi_seconds": mpi, "mpi_algbw": mpi.map(algbw), "mpi_busbw": mpi.map(busbw),
            }));
        }
        let beside =
            |mpi| format!("{:10.1}{:12.3}{:11.0}%", mpi * 1e6, busbw(mpi), 100.0 * mpi / ours);
        output::line(format_args!(
            "{:>10}  {transport:9}{:11.1}{:12.3}{:12.3}{}",
            format!("{:.0}", BinaryBytes(bytes as u64)),
            ours * 1e6,
            algbw(ours),
            busbw(ours),
            mpi.map(beside).unwrap_or_default()
        ));
    }

    fn print_link(&self) -> anyhow::Result<()> {
        const LARGE: usize = 4 << 20;
        let one_way = |bytes: usize| -> anyhow::Result<f64> {
            let seconds = self.session.get(&self.session.call_named("ping", args![bytes])?, 0)?;
            Ok(serde_json::from_slice(&seconds.into_bytes()?)?)
        };
        let (latency, large) = (one_way(0)?, one_way(LARGE)?);
        let link = Link::new(LARGE as f64 / (large - latency).max(large / 2.0), latency)?;
        if self.json {
            let bandwidth = link.bytes_per_second();
            output::line(
                json!({ "link": link.to_string(), "bytes_per_second": bandwidth, "latency": latency }),
            );
        } else {
            let last = self.session.workers() - 1;
            output::line(format_args!("between workers 0 and {last}: --link {link}"));
        }
        Ok(())
    }
}
