//! How long a program takes on boards: each device's cycles, and a model of the links.

use std::collections::HashMap;
use std::sync::Arc;

use vta_collectives::{Clock, Collective, Link};
use vta_hw_config::{Config, Target};
use vta_ops::{Kernel, Planner};

use crate::passes::ir::Node;
use crate::program::{Exchange, Message, Phase};
use crate::region::Region;
use crate::{Error, Placement, Program};

/// The requests that fill a pipeline, and then those over which its pace is averaged.
const PACED_REQUESTS: u32 = 4;

/// Boards and the network between them. The hosts' own work, such as packing, counts as nothing.
#[derive(Clone)]
#[non_exhaustive]
pub struct Predictor {
    /// Chooses and remembers tilings. Share it with the workers, and they are searched once.
    pub planner: Arc<Planner>,
    /// Each board's geometry.
    pub config: Config,
    /// Each board's core and timing.
    pub target: Target,
    /// Each board's connection to the switch.
    pub link: Link,
}

/// A layer or a communication of one request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The graph's node whose value it makes or moves.
    pub node: String,
    /// Such as `conv2d+bias+requantize` or `all_gather`.
    pub operation: String,
    /// How its result lies.
    pub placement: Placement,
    /// The stage that holds its result.
    pub stage: usize,
    /// A layer's cycles on the device that takes longest. None for a communication.
    pub cycles: Option<u64>,
    /// The bytes that all workers together send.
    pub bytes: u64,
    /// The time of the worker that takes longest, without waiting.
    pub seconds: f64,
}

/// One worker's share of a step.
#[derive(Clone)]
#[non_exhaustive]
pub struct Span {
    /// Its position in [`Prediction::steps`].
    pub step: usize,
    /// The worker.
    pub worker: usize,
    /// Seconds from the start of the request.
    pub start: f64,
    /// Its length.
    pub seconds: f64,
    /// What the device runs, if it is a layer.
    pub kernel: Option<Kernel>,
}

/// The times of a program, in seconds.
#[derive(Clone)]
#[non_exhaustive]
pub struct Prediction {
    /// Distributing the weights.
    pub setup: f64,
    /// From worker 0 having one request's inputs to its having the outputs.
    pub latency: f64,
    /// From one request's end to the next one's, when they follow without pause.
    pub period: f64,
    /// What one request consists of.
    pub steps: Vec<Step>,
    /// Who does what and when, in a lone request.
    pub spans: Vec<Span>,
    /// Where each worker's time goes in a lone request.
    pub workers: Vec<Clock>,
}

/// Something that moves clocks.
enum Event {
    Kernel {
        worker: usize,
        kernel: Kernel,
    },
    Collective {
        kind: Collective,
        members: Vec<usize>,
        /// As [`Link::seconds`] counts them.
        bytes: usize,
        /// What all members together send.
        sent: u64,
    },
    /// The sender, the receiver and the bytes of each message.
    Round(Vec<(usize, usize, usize)>),
}

/// A node and what happens for it.
type Work<'a> = (&'a Node, Vec<Event>);

impl Predictor {
    /// Boards of this kind on gigabit Ethernet.
    pub fn new(config: Config, target: Target) -> Predictor {
        Predictor { planner: Arc::default(), config, target, link: Link::GIGABIT }
    }

    /// Chooses every tiling and times the program. No data is needed.
    pub fn predict(&self, program: &Program) -> Result<Prediction, Error> {
        let setup = self.work(program, Phase::Setup)?;
        let request = self.work(program, Phase::Request)?;
        let collect = self.work(program, Phase::Collect)?;
        let idle = vec![Clock::default(); program.workers()];

        let (mut workers, mut steps, mut spans) = (idle.clone(), Vec::new(), Vec::new());
        for work in request.iter().chain(&collect) {
            steps.push(self.record(program, work, steps.len(), &mut workers, &mut spans));
        }
        let mut clocks = idle.clone();
        self.replay(&request, 1, &mut clocks);
        let collecting = end(&workers) - end(&clocks);
        let filled = self.replay(&request, PACED_REQUESTS, &mut clocks);
        let paced = self.replay(&request, PACED_REQUESTS, &mut clocks);
        Ok(Prediction {
            setup: self.replay(&setup, 1, &mut idle.clone()),
            latency: end(&workers),
            period: (paced - filled) / f64::from(PACED_REQUESTS) + collecting,
            steps,
            spans,
            workers,
        })
    }

    fn work<'a>(&self, program: &'a Program, phase: Phase) -> Result<Vec<Work<'a>>, Error> {
        let mut work = Vec::new();
        for (_, node) in program.steps(phase) {
            let exchanges = program.exchanges(node).into_iter();
            let mut events: Vec<Event> = exchanges.map(|e| Event::of(program, node, e)).collect();
            let mut kernels = HashMap::new();
            for worker in program.workers_of(node) {
                let Some(call) = program.kernel_call(node, worker) else { continue };
                if !kernels.contains_key(&call) {
                    let kernel = call.plan(&self.planner, &self.config, &self.target);
                    kernels
                        .insert(call.clone(), kernel.map_err(|cause| program.error(node, cause))?);
                }
                events.push(Event::Kernel { worker, kernel: kernels[&call].clone() });
            }
            if !events.is_empty() {
                work.push((node, events));
            }
        }
        Ok(work)
    }

    /// Does the work some times over, and gives the time at which the last worker ends.
    fn replay(&self, work: &[Work<'_>], times: u32, clocks: &mut [Clock]) -> f64 {
        for _ in 0..times {
            work.iter().flat_map(|(_, events)| events).for_each(|event| self.apply(event, clocks));
        }
        end(clocks)
    }

    fn record(
        &self,
        program: &Program,
        (node, events): &Work<'_>,
        step: usize,
        clocks: &mut [Clock],
        spans: &mut Vec<Span>,
    ) -> Step {
        let before = clocks.to_vec();
        let mut kernels = HashMap::new();
        for event in events {
            self.apply(event, clocks);
            if let Event::Kernel { worker, kernel } = event {
                kernels.insert(*worker, kernel.clone());
            }
        }
        let cycles = kernels.values().map(Kernel::cycles).max();
        let mut longest: f64 = 0.0;
        for (worker, (before, after)) in before.iter().zip(clocks).enumerate() {
            let seconds =
                (after.computing - before.computing) + (after.communicating - before.communicating);
            if seconds > 0.0 {
                let (start, kernel) = (after.now() - seconds, kernels.remove(&worker));
                spans.push(Span { step, worker, start, seconds, kernel });
                longest = longest.max(seconds);
            }
        }
        Step {
            node: node.origin.clone(),
            operation: program.operation(node),
            placement: node.placement.clone(),
            stage: node.stage,
            cycles,
            bytes: events.iter().map(Event::bytes_sent).sum(),
            seconds: longest,
        }
    }

    fn apply(&self, event: &Event, clocks: &mut [Clock]) {
        match event {
            Event::Kernel { worker, kernel } => {
                clocks[*worker].compute(self.target.timing.seconds(kernel.cycles()));
            }
            Event::Collective { kind, members, bytes, .. } => {
                let last = members.iter().map(|&member| clocks[member].now()).fold(0.0, f64::max);
                for &member in members {
                    clocks[member].collective(&self.link, *kind, members.len(), *bytes, last);
                }
            }
            Event::Round(messages) => {
                let departures: Vec<f64> = messages.iter().map(|m| clocks[m.0].now()).collect();
                let mut sends: HashMap<usize, usize> =
                    messages.iter().map(|m| (m.0, m.2)).collect();
                for (&(_, to, bytes), departure) in messages.iter().zip(departures) {
                    let sent = sends.remove(&to).unwrap_or(0);
                    clocks[to].send_receive(&self.link, sent, bytes, departure);
                }
                for (from, bytes) in sends {
                    clocks[from].send(&self.link, bytes);
                }
            }
        }
    }
}

impl Event {
    fn of(program: &Program, node: &Node, exchange: Exchange) -> Event {
        let bytes = |region: &Region| region.len() * node.ty.dtype.bytes();
        match exchange {
            Exchange::Round(messages) => {
                let sized = |message: &Message| (message.from, message.to, bytes(&message.region));
                Event::Round(messages.iter().map(sized).collect())
            }
            Exchange::Collective { kind, members, parts } => {
                let (first, others) = (bytes(&parts[0]), members.len() as u64 - 1);
                let all = parts.iter().map(bytes).fold(0, usize::saturating_add);
                let (bytes, sent) = match kind {
                    Collective::AllReduce => (first, 2 * others * first as u64),
                    Collective::Broadcast => (first, others * first as u64),
                    Collective::Scatter | Collective::Gather => (all, (all - first) as u64),
                    Collective::AllToAll => {
                        let (mut most, mut kept) = (0, 0);
                        for (&member, given) in members.iter().zip(&parts) {
                            let taken = program.held(node, member);
                            most = most.max(bytes(given)).max(bytes(&taken));
                            kept += bytes(&given.intersection(&taken));
                        }
                        (most, (all - kept) as u64)
                    }
                    _ => (all, others * all as u64),
                };
                Event::Collective { kind, members, bytes, sent }
            }
        }
    }

    fn bytes_sent(&self) -> u64 {
        match self {
            Event::Kernel { .. } => 0,
            Event::Round(messages) => messages.iter().map(|message| message.2 as u64).sum(),
            Event::Collective { sent, .. } => *sent,
        }
    }
}

fn end(clocks: &[Clock]) -> f64 {
    clocks.iter().map(Clock::now).fold(0.0, f64::max)
}
