//! A compiled network, and what can be learnt of it with no device.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use vta_device_api::backend::PAGE_BYTES;
use vta_hw_config::{Config, Core, Difference, Encoding, Scratchpad, Target};
use vta_isa::{Codec, Instruction, MemoryMap};
use vta_tensor::Tensor;

use crate::program::{Action, BufferId, BufferKind, BufferPlan, Program};
use crate::{ExecutableError, Layer, Port};

const GRAPH: &str = "graph";
/// A section that is there if the weights are.
const LINKED: &str = "linked";

/// A network that is compiled for one geometry. Clones share its bytes.
#[derive(Clone)]
pub struct Executable {
    pub(crate) config: Config,
    pub(crate) program: Arc<Program>,
    /// The buffers' contents, the graph's text and the weights, by their names in the file.
    pub(crate) sections: BTreeMap<String, Bytes>,
}

pub(crate) fn contents_of(buffer: &str) -> String {
    format!("buffer/{buffer}")
}

pub(crate) fn weight_of(name: &str) -> String {
    format!("weight/{name}")
}

/// Lets a section share a tensor's values.
struct SharedTensor(Tensor);

impl AsRef<[u8]> for SharedTensor {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// What the compiler calls.
impl Executable {
    /// An executable without weights. `code` has the streams and the micro-ops by buffer name.
    pub fn new(
        config: Config,
        program: Program,
        code: Vec<(String, Vec<u8>)>,
        graph: String,
    ) -> Self {
        let code = code.into_iter().map(|(buffer, bytes)| (contents_of(&buffer), bytes.into()));
        let sections = code.chain([(GRAPH.into(), graph.into())]).collect();
        Executable { config, program: Arc::new(program), sections }
    }

    /// Adds the graph's weights, and the contents of the buffer in which they lie packed.
    pub fn with_weights(mut self, weights: Vec<(String, Tensor)>, packed: Vec<u8>) -> Executable {
        let stored = |(name, tensor): (String, Tensor)| {
            (weight_of(&name), Bytes::from_owner(SharedTensor(tensor)))
        };
        self.sections.extend(weights.into_iter().map(stored));
        let constants =
            self.program.buffers.values().find(|each| each.kind == BufferKind::Constants);
        self.sections.extend(constants.map(|buffer| (contents_of(&buffer.name), packed.into())));
        self.sections.insert(LINKED.into(), Bytes::from_static(&[1]));
        self
    }

    /// Buffers start at multiples of this. Bursts split by address, so cycles depend on it.
    pub fn alignment(config: &Config) -> usize {
        PAGE_BYTES.max(config.largest_element_bytes())
    }

    /// Says why no compiled stream of this geometry suits a target's core.
    pub fn check_core(config: &Config, target: &Target) -> Result<(), ExecutableError> {
        let [inputs, accumulators] =
            [Scratchpad::Inp, Scratchpad::Acc].map(|pad| config.depth(pad));
        if target.core_at(Difference::WideMicroOpSrc) == Core::Hls
            && config.encoding() != Encoding::V1
            && accumulators > inputs
        {
            return Err(ExecutableError::MisreadByCore { accumulators, inputs });
        }
        Ok(())
    }
}

impl Executable {
    /// The geometry that it runs on. Devices of either encoding take it.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The name of the target that its tilings were chosen for. It runs on any other too.
    pub fn target(&self) -> &str {
        &self.program.target
    }

    /// The cycles of one batch on that target.
    pub fn cycles(&self) -> u64 {
        self.program.cycles
    }

    /// The samples in one batch, if its inputs have an axis for them.
    pub fn batch(&self) -> Option<usize> {
        self.program.batch
    }

    /// The inputs of one batch, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs
    }

    /// The results of one batch, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
    }

    /// What the device computes, in order. Their cycles add up to [`cycles`](Self::cycles).
    pub fn layers(&self) -> &[Layer] {
        &self.program.layers
    }

    /// The launches in one batch.
    pub fn launches(&self) -> usize {
        self.stream_buffers().count()
    }

    /// The name and size of each buffer that it takes on a device.
    pub fn buffers(&self) -> impl Iterator<Item = (&str, u64)> {
        self.program.buffers.values().map(|buffer| (&*buffer.name, buffer.size))
    }

    /// The device memory that it takes.
    pub fn device_bytes(&self) -> u64 {
        self.buffers().map(|(_, size)| size).sum()
    }

    /// The part of its device memory that holds packed weights.
    pub fn weight_bytes(&self) -> u64 {
        self.bytes_of(BufferKind::Constants)
    }

    /// The part that the activations between its layers share.
    pub fn activation_bytes(&self) -> u64 {
        self.bytes_of(BufferKind::Activations)
    }

    fn bytes_of(&self, kind: BufferKind) -> u64 {
        let buffers = self.program.buffers.values().filter(|buffer| buffer.kind == kind);
        buffers.map(|buffer| buffer.size).sum()
    }

    /// The text of the graph that it was compiled from.
    pub fn graph(&self) -> &str {
        std::str::from_utf8(self.graph_bytes()).unwrap_or_default()
    }

    pub(crate) fn graph_bytes(&self) -> &[u8] {
        self.sections.get(GRAPH).map_or(&[], |bytes| bytes)
    }

    /// The key of the note that says why a network gives cycles and no results.
    pub const CYCLES_ONLY: &str = "cycles-only";

    /// Whether it has weights that mean something. Otherwise it can be timed and checked, but not run.
    pub fn has_weights(&self) -> bool {
        self.sections.contains_key(LINKED) && self.note(Executable::CYCLES_ONLY).is_none()
    }

    /// The weights of its [`graph`](Self::graph), by name.
    pub fn weights(&self) -> Result<HashMap<String, Tensor>, ExecutableError> {
        if !self.has_weights() {
            return Err(ExecutableError::NoWeights);
        }
        let named = |port: &Port| Ok((port.name.clone(), self.weight(port)?));
        self.program.weights.iter().map(named).collect()
    }

    pub(crate) fn stored_weight(&self, port: &Port) -> Option<&Bytes> {
        self.sections.get(&weight_of(&port.name))
    }

    /// A weight's values, or zeros if it has none.
    pub(crate) fn weight(&self, port: &Port) -> Result<Tensor, ExecutableError> {
        Ok(match self.stored_weight(port) {
            Some(bytes) => Tensor::from_bytes(&port.ty, bytes)?,
            None => Tensor::zeros(&port.ty)?,
        })
    }

    /// The text that is kept with it under a key, such as how to prepare its images.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.program.notes.get(key).map(String::as_str)
    }

    /// Keeps a text with it, in its file too.
    pub fn set_note(&mut self, key: impl Into<String>, text: impl Into<String>) {
        Arc::make_mut(&mut self.program).notes.insert(key.into(), text.into());
    }

    /// What a buffer holds before the first batch, which is nothing for most.
    pub(crate) fn contents(&self, buffer: &BufferPlan) -> &[u8] {
        let is_stored = match buffer.kind {
            BufferKind::HostVisible | BufferKind::Activations => false,
            BufferKind::Constants => self.has_weights(),
            BufferKind::MicroOps | BufferKind::Stream => true,
        };
        self.sections
            .get(&contents_of(&buffer.name))
            .filter(|_| is_stored)
            .map_or(&[], |bytes| bytes)
    }

    /// Its buffers, at the addresses that its [`timelines`](Self::timelines) and its job use.
    pub fn memory_map(&self) -> Result<MemoryMap, ExecutableError> {
        MemoryMap::new(self.program.buffers.values().map(BufferPlan::region).collect())
            .map_err(|overlap| ExecutableError::Damaged(overlap.to_string()))
    }

    /// Each launch's buffer, in the order in which they run.
    pub(crate) fn stream_buffers(&self) -> impl Iterator<Item = BufferId> {
        self.program.steps.iter().filter_map(|step| match step.action {
            Action::Launch { stream } => Some(stream),
            _ => None,
        })
    }

    pub(crate) fn streams(
        &self,
    ) -> impl Iterator<Item = Result<(&BufferPlan, Vec<Instruction>), ExecutableError>> {
        let codec = Codec::new(&self.config);
        self.stream_buffers().map(move |stream| {
            let buffer = &self.program.buffers[stream];
            let stream = codec.decode_stream(self.contents(buffer));
            Ok((buffer, stream.map_err(|finding| ExecutableError::Damaged(finding.message))?))
        })
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Program { layers, cycles, target, .. } = &*self.program;
        write!(f, "{} layers for {}, {cycles} cycles on {target}", layers.len(), self.config)
    }
}
