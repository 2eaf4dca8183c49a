//! `vta-run plan`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;

use serde::Serialize;
use vta_profile::Seconds;
use vta_sharding::{Error, Graph, Predictor, Strategy};
use vta_workers::Link;

use super::{in_file, unit_of_work};
use crate::flags::{ConfigFlag, TargetFlag};
use crate::output;
use crate::status::Status;
use crate::table::table;

pub(super) const EXAMPLES: &str = "\
Examples:
  vta-run plan net.graph --target pynq                    1 to 64 boards, for throughput
  vta-run plan net.graph --boards 6,12 --goal latency --link 10g";

/// Fewer boards are recommended if they come this near to the best.
const NEARLY: f64 = 0.95;

#[derive(Debug, clap::Args)]
pub(crate) struct PlanArgs {
    /// The graph file. Its tensors are not needed
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The numbers of boards to compare
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32,64")]
    boards: Vec<NonZeroUsize>,
    /// What the recommendation is for
    #[arg(long, value_enum, default_value = "throughput")]
    goal: Goal,
    /// Each board's connection: 100m, gigabit, 10g, ideal, or as 940Mbit/s,50us
    #[arg(long, default_value = "gigabit")]
    link: Link,
    /// Print the comparison as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetFlag,
    #[command(flatten)]
    config: ConfigFlag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Goal {
    Throughput,
    Latency,
}

#[derive(Debug, Serialize)]
struct Candidate {
    boards: usize,
    /// What makes `vta-run graph` use it.
    flags: String,
    batch: Option<usize>,
    latency_seconds: f64,
    throughput: f64,
}

impl Candidate {
    fn merit(&self, goal: Goal) -> f64 {
        match goal {
            Goal::Throughput => self.throughput,
            Goal::Latency => 1.0 / self.latency_seconds,
        }
    }
}

pub(super) fn run(args: &PlanArgs) -> anyhow::Result<Status> {
    let config = args.config.load()?;
    let mut predictor =
        Predictor::new(config.config, args.target.or_named(config.target.as_deref()));
    predictor.link = args.link;
    let graph = Graph::load(&args.file).map_err(in_file(&args.file))?;
    let single = evaluate(&graph, &Strategy::candidates(&graph, 1)?[0], &predictor)
        .map_err(in_file(&args.file))?;

    let mut boards: Vec<usize> = args.boards.iter().map(|boards| boards.get()).collect();
    boards.sort_unstable();
    boards.dedup();
    let strategies = boards.iter().map(|&boards| Strategy::candidates(&graph, boards));
    let candidates =
        evaluate_all(&graph, &strategies.collect::<Result<Vec<_>, _>>()?.concat(), &predictor);
    let Some(best) = best_of(candidates.iter(), args.goal) else {
        anyhow::bail!("{}: no strategy suits so many boards", args.file.display());
    };
    let nearly =
        |candidate: &&Candidate| candidate.merit(args.goal) >= NEARLY * best.merit(args.goal);
    let best_on =
        |boards: usize| best_of(candidates.iter().filter(|c| c.boards == boards), args.goal);
    let recommended =
        boards.iter().filter_map(|&boards| best_on(boards)).find(nearly).unwrap_or(best);

    if args.json {
        output::line(serde_json::json!({
            "graph": args.file.display().to_string(), "target": predictor.target.name,
            "link": predictor.link.to_string(), "goal": args.goal,
            "candidates": candidates, "recommended": recommended,
        }));
        return Ok(Status::Success);
    }
    let row = |candidate: &Candidate| {
        let is_best = best_on(candidate.boards).is_some_and(|best| std::ptr::eq(best, candidate));
        [
            format!("{}{}", candidate.boards, if is_best { " *" } else { "" }),
            candidate.flags.clone(),
            Seconds(candidate.latency_seconds).to_string(),
            format!("{:.2}", candidate.throughput),
            format!("{:.2}x", candidate.merit(args.goal) / single.merit(args.goal)),
        ]
    };
    let (rate, goal) =
        (format!("{}/s", unit_of_work(&graph).0), format!("{:?}", args.goal).to_lowercase());
    let rows: Vec<_> = candidates.iter().map(row).collect();
    output::line(format_args!(
        "{}: target {}, link {}\n\n{}\n\n* The best {goal} on so many boards.\n\
         Recommended, on {} board(s): {}",
        args.file.display(),
        predictor.target.name,
        predictor.link,
        table(["boards", "strategy", "latency", &rate, "speed-up"], 2, &rows),
        recommended.boards,
        recommended.flags
    ));
    Ok(Status::Success)
}

/// The first of the best.
fn best_of<'a>(
    candidates: impl DoubleEndedIterator<Item = &'a Candidate>,
    goal: Goal,
) -> Option<&'a Candidate> {
    candidates.rev().max_by(|a, b| a.merit(goal).total_cmp(&b.merit(goal)))
}

/// On every core, since the search for tilings takes nearly all of the time.
fn evaluate_all(graph: &Graph, strategies: &[Strategy], predictor: &Predictor) -> Vec<Candidate> {
    let progress = output::progress(strategies.len());
    let mut results: Vec<Option<Candidate>> = strategies.iter().map(|_| None).collect();
    let queue = Mutex::new(strategies.iter().zip(&mut results));
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            scope.spawn(|| {
                while let Some((strategy, result)) = next() {
                    match evaluate(graph, strategy, predictor) {
                        Ok(candidate) => *result = Some(candidate),
                        Err(error) => progress.suspend(|| {
                            output::remark(format_args!("left out {}: {error}", flags(strategy)))
                        }),
                    }
                    progress.inc(1);
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}

fn evaluate(graph: &Graph, strategy: &Strategy, predictor: &Predictor) -> Result<Candidate, Error> {
    let graph = strategy.apply(&strategy.scale_batch(graph)?, predictor)?;
    let program = graph.lower(&strategy.mesh)?;
    let prediction = predictor.predict(&program)?;
    Ok(Candidate {
        boards: program.workers(),
        flags: flags(strategy),
        batch: graph.batch(),
        latency_seconds: prediction.latency,
        throughput: unit_of_work(&graph).1 as f64 / prediction.period,
    })
}

fn flags(strategy: &Strategy) -> String {
    let mut flags = format!("--mesh {}", strategy.mesh);
    if !strategy.splits.is_empty() {
        let splits: Vec<String> = strategy.splits.iter().map(ToString::to_string).collect();
        flags += &format!(" --split {}", splits.join(","));
    }
    if let Some(stages) = strategy.stages {
        flags += &format!(" --stages {stages}");
    }
    flags
}
