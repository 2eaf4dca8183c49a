//! Running a program on a session's workers.

mod communicate;
mod interpreter;
mod part;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vta_ops::{Planner, Tensor};
use vta_workers::{Args, DRef, Session, Setup, Value, args};

use self::interpreter::Interpreter;
use crate::passes::ir::Node;
use crate::program::Phase;
use crate::{Error, Graph, Program};

const LOAD: &str = "vta.graph.load";
const RUN: &str = "vta.graph.run";
const CYCLES: &str = "vta.graph.cycles";

/// About the most bytes of inputs and outputs that are under way at once.
const WINDOW_BYTES: usize = 32 << 20;

/// Tensors by the names of their nodes.
pub type Tensors = HashMap<String, Tensor>;

/// A program that is loaded on workers, with its weights.
///
/// ```
/// use vta_sharding::{Graph, Network, Tensor, Tensors};
/// use vta_workers::{Session, Setup};
///
/// let graph = Graph::parse(
///     "vta-graph 1
///      x = input(int8[1, 4])
///      w = weight(int8[4, 1])
///      split = annotate_sharding(w, 'S[0]')
///      y = matmul(x, split)
///      output y",
/// )?;
/// let tensors = Tensors::from([
///     ("x".into(), Tensor::new([1, 4], vec![1i8, 2, 3, 4])?),
///     ("w".into(), Tensor::new([4, 1], vec![10i8, 20, 30, 40])?),
/// ]);
///
/// let setup = Setup::new(|_| {
///     Ok(vta_sim::open(Default::default(), Default::default(), Default::default())?)
/// });
/// let session = Session::threads(2, &Network::register(setup, Default::default()))?;
/// let network = Network::load(&session, &graph.lower(&"2".parse()?)?, &tensors)?;
/// assert_eq!(network.run(&tensors)?["y"].as_int32(), Some(&[300][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Network {
    session: Session,
    program: Program,
    interpreter: DRef,
}

impl Network {
    /// Gives workers the functions that networks need. Those of one process share `planner`.
    pub fn register(setup: Setup, planner: Arc<Planner>) -> Setup {
        fn interpreter(args: &Args) -> Result<MutexGuard<'_, Interpreter>, vta_workers::Error> {
            Ok(args.object::<Mutex<Interpreter>>(0)?.lock().unwrap_or_else(PoisonError::into_inner))
        }
        setup
            .function(LOAD, move |worker, args| {
                // The passes are deterministic, so each worker derives the program for itself.
                let program = Graph::parse(args.text(0)?)?.lower(&args.text(1)?.parse()?)?;
                let interpreter = Interpreter::set_up(program, worker, &planner, args.bytes(2)?)?;
                Ok(Value::object(Mutex::new(interpreter)))
            })
            .function(RUN, |worker, args| {
                Ok(interpreter(args)?.run(worker, args.size(1)?, args.bytes(2)?)?.into())
            })
            .function(CYCLES, |_, args| {
                let counts =
                    interpreter(args)?.cycles.iter().flat_map(|n| n.to_le_bytes()).collect();
                Ok(Value::Bytes(counts))
            })
    }

    /// Distributes the weights and puts the kernels on the devices. The session's setup must have
    /// been through [`register`](Self::register). Workers beyond the program's stay idle.
    pub fn load(session: &Session, program: &Program, weights: &Tensors) -> Result<Network, Error> {
        if session.workers() < program.workers() {
            return Err(Error::Invalid(format!(
                "the program needs {} workers, but the session has {}",
                program.workers(),
                session.workers()
            )));
        }
        let weights = on_worker_0(session, program.source_bytes(Phase::Setup, weights)?.concat())?;
        let (text, mesh) = (program.module.graph.to_string(), program.mesh().to_string());
        let interpreter = session.call_named(LOAD, args![text, mesh, &weights])?;
        session.sync()?;
        Ok(Network { session: session.clone(), program: program.clone(), interpreter })
    }

    /// Computes the outputs of one request.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors, Error> {
        Ok(self.run_all(std::slice::from_ref(inputs))?.pop().unwrap_or_default())
    }

    /// Computes several requests. Each stage of a pipeline starts one as soon as it has passed on
    /// the one before.
    pub fn run_all(&self, requests: &[Tensors]) -> Result<Vec<Tensors>, Error> {
        let program = &self.program;
        let inputs = requests.iter().map(|inputs| program.source_bytes(Phase::Request, inputs));
        let inputs: Vec<Vec<&[u8]>> = inputs.collect::<Result<_, _>>()?;
        let outputs: Vec<&Node> = program.steps(Phase::Collect).map(|(_, node)| node).collect();
        let travelling = program.sources(Phase::Request).chain(outputs.iter().copied());
        let request_bytes = travelling.map(Node::bytes).fold(1, usize::saturating_add);

        let mut responses = Vec::new();
        for window in inputs.chunks(WINDOW_BYTES.div_ceil(request_bytes)) {
            let sent = on_worker_0(&self.session, window.concat().concat())?;
            let result =
                self.session.call_named(RUN, args![&self.interpreter, window.len(), &sent])?;
            let bytes = self.session.get(&result, 0)?.into_bytes()?;
            let mut rest = &bytes[..];
            let mut take = |node: &&Node| {
                let values = rest.split_off(..node.bytes()).unwrap_or_default();
                let tensor = Tensor::from_bytes(&node.ty, values);
                Ok((node.name.clone(), tensor.map_err(|cause| program.error(node, cause))?))
            };
            for _ in window {
                responses.push(outputs.iter().map(&mut take).collect::<Result<_, Error>>()?);
            }
        }
        Ok(responses)
    }

    /// The cycles that devices have counted for each layer over all requests so far, on the device
    /// that counted most. Devices without a counter give none.
    pub fn counted_cycles(&self) -> Result<HashMap<String, u64>, Error> {
        let mut cycles = HashMap::new();
        let counts = self.session.call_named(CYCLES, args![&self.interpreter])?;
        for counts in self.session.get_all(&counts)? {
            let counts = counts.into_bytes()?;
            let counts = counts.as_chunks().0.iter().map(|&count| u64::from_le_bytes(count));
            for (node, count) in
                self.program.module.nodes.iter().zip(counts).filter(|(_, n)| *n > 0)
            {
                let most: &mut u64 = cycles.entry(node.origin.clone()).or_default();
                *most = count.max(*most);
            }
        }
        Ok(cycles)
    }
}

fn on_worker_0(session: &Session, bytes: Vec<u8>) -> Result<DRef, Error> {
    let others = (1..session.workers()).map(|_| Vec::new());
    Ok(session.distribute([bytes].into_iter().chain(others).map(Value::Bytes))?)
}

impl Program {
    /// Refuses, by the node's name, a weight or an input that is missing or has another type.
    pub fn check_tensors(&self, weights: &Tensors, inputs: &Tensors) -> Result<(), Error> {
        self.source_bytes(Phase::Setup, weights)?;
        self.source_bytes(Phase::Request, inputs).map(drop)
    }

    /// The weights, or the inputs.
    fn sources(&self, phase: Phase) -> impl Iterator<Item = &Node> {
        self.steps(phase).map(|(_, node)| node).filter(|node| node.is_source())
    }

    fn source_bytes<'a>(&self, phase: Phase, given: &'a Tensors) -> Result<Vec<&'a [u8]>, Error> {
        let bytes = |node: &Node| {
            let cause = match given.get(&node.name) {
                Some(tensor) if *tensor.tensor_type() == node.ty => return Ok(tensor.as_bytes()),
                Some(tensor) => {
                    format!("it is {}, but its tensor is {}", node.ty, tensor.tensor_type())
                }
                None => format!("no tensor of this name is given; it needs {}", node.ty),
            };
            Err(self.error(node, cause))
        };
        self.sources(phase).map(bytes).collect()
    }
}
