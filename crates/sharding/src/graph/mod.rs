//! A network as its author describes it: whole tensors, with a few placements marked.

mod op;
mod parse;
mod syntax;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

pub use op::Op;
use vta_hw_config::files;
use vta_ops::TensorType;

use crate::{Error, Mesh, Program, limits};

/// The result of a node, as the operand of later ones in the same graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) op: Op,
    pub(crate) operands: Vec<Value>,
    pub(crate) ty: TensorType,
    /// None for inputs, weights and their annotations, which go to the first stage that uses them.
    pub(crate) stage: Option<usize>,
    pub(crate) line: Option<usize>,
}

impl Node {
    pub(crate) fn error(&self, cause: impl fmt::Display) -> Error {
        Error::node(&self.name, self.line, cause)
    }
}

/// A typed graph of operators. It displays as a graph file.
///
/// Every node is checked as it is added, so a graph is always well typed and has no cycle.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Value>,
    by_name: HashMap<String, Value>,
    mesh: Mesh,
    batch: Option<usize>,
    source_bytes: usize,
    tensor_files: Vec<String>,
    /// The stage of the nodes added next.
    stage: usize,
}

impl Graph {
    /// A graph without nodes.
    pub fn new() -> Graph {
        Graph::default()
    }

    /// Reads the text of a graph file.
    pub fn parse(text: &str) -> Result<Graph, Error> {
        parse::parse(text)
    }

    /// Reads a graph file.
    pub fn load(path: &Path) -> Result<Graph, Error> {
        Graph::parse(&files::read_text(path, limits::FILE_BYTES)?)
    }

    /// Adds a node. Names hold letters, digits, `_`, `.` and `/`, and start with a letter or `_`.
    pub fn add(&mut self, name: &str, op: Op, operands: &[Value]) -> Result<Value, Error> {
        self.add_at(name, op, operands, None)
    }

    pub(crate) fn add_at(
        &mut self,
        name: &str,
        op: Op,
        operands: &[Value],
        line: Option<usize>,
    ) -> Result<Value, Error> {
        let refuse = |cause: String| Error::node(name, line, cause);
        if !syntax::is_name(name) {
            return Err(refuse(format!(
                "a name has up to {} letters, digits, `_`, `.` and `/`, and starts with a letter or `_`",
                limits::NAME_CHARACTERS
            )));
        }
        if self.by_name.contains_key(name) {
            return Err(refuse("another node has this name".into()));
        }
        if self.nodes.len() == limits::NODES {
            return Err(refuse(format!("a graph has at most {} nodes", limits::NODES)));
        }
        let nodes = operands.iter().map(|value| self.nodes.get(value.0));
        let nodes: Vec<&Node> = nodes
            .collect::<Option<_>>()
            .ok_or_else(|| refuse("an operand is from another graph".into()))?;
        let types: Vec<TensorType> = nodes.iter().map(|node| node.ty.clone()).collect();
        let ty = op.result_type(&types).map_err(refuse)?;
        let batch =
            self.batch.filter(|&batch| matches!(op, Op::BatchInput(_)) && batch != ty.shape[0]);
        if let Some(batch) = batch {
            return Err(refuse(format!("{ty} does not have the other inputs' batch, {batch}")));
        }
        let stage = match op {
            Op::AnnotateSharding(_) => nodes[0].stage,
            _ => (!op.is_source()).then_some(self.stage),
        };
        if let Some(later) = nodes.iter().find(|node| node.stage > stage) {
            let cause =
                format!("it is in stage {}, before its operand `{}`", self.stage, later.name);
            return Err(refuse(cause));
        }
        if op.is_source() {
            let bytes = self.source_bytes + ty.elements() * ty.dtype.bytes();
            if bytes > limits::SOURCE_BYTES {
                let limit = limits::SOURCE_BYTES >> 20;
                return Err(refuse(format!(
                    "it takes the weights and inputs past the limit of {limit} MiB"
                )));
            }
            self.source_bytes = bytes;
        }
        let value = Value(self.nodes.len());
        if matches!(op, Op::BatchInput(_)) {
            self.batch = Some(ty.shape[0]);
        }
        self.by_name.insert(name.into(), value);
        self.nodes.push(Node { name: name.into(), op, operands: operands.into(), ty, stage, line });
        Ok(value)
    }

    /// Makes a node one of the graph's results.
    pub fn output(&mut self, value: Value) -> Result<(), Error> {
        if value.0 >= self.nodes.len() {
            return Err(Error::Invalid("the output is from another graph".into()));
        }
        if !self.outputs.contains(&value) {
            self.outputs.push(value);
        }
        Ok(())
    }

    /// Puts the nodes that are added next in this pipeline stage. Each stage has its own mesh of
    /// devices, and may use results of earlier ones.
    pub fn set_stage(&mut self, stage: usize) -> Result<(), Error> {
        if stage >= limits::DEVICES {
            return Err(Error::Invalid(format!("stages count from 0 to {}", limits::DEVICES - 1)));
        }
        self.stage = stage;
        Ok(())
    }

    /// The number of pipeline stages.
    pub fn stages(&self) -> usize {
        self.nodes.iter().filter_map(|node| node.stage).max().unwrap_or(0) + 1
    }

    /// The mesh that its file suggests, or else one device.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The rows in a request, if any input has a batch axis.
    pub fn batch(&self) -> Option<usize> {
        self.batch
    }

    /// The tensor files that its file names, as written there.
    pub fn tensor_files(&self) -> &[String] {
        &self.tensor_files
    }

    /// The name and type of each input.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &TensorType)> {
        self.declared(Op::is_input)
    }

    /// The name and type of each input that has a batch axis.
    pub fn batch_inputs(&self) -> impl Iterator<Item = (&str, &TensorType)> {
        self.declared(|op| matches!(op, Op::BatchInput(_)))
    }

    /// The name and type of each weight.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &TensorType)> {
        self.declared(|op| matches!(op, Op::Weight(_)))
    }

    /// The name and type of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &TensorType)> {
        self.outputs.iter().map(|value| &self.nodes[value.0]).map(|node| (&*node.name, &node.ty))
    }

    fn declared(&self, kind: fn(&Op) -> bool) -> impl Iterator<Item = (&str, &TensorType)> {
        self.nodes.iter().filter(move |node| kind(&node.op)).map(|node| (&*node.name, &node.ty))
    }

    /// Whether any node has a placement.
    pub fn is_annotated(&self) -> bool {
        self.nodes.iter().any(|node| node.op.placement().is_some())
    }

    /// The same graph for requests of `batch` rows.
    pub fn with_batch(&self, batch: usize) -> Result<Graph, Error> {
        self.rewrite(|graph, _, node, operands| {
            graph.add_at(&node.name, node.op.with_batch(batch), operands, node.line)
        })
    }

    /// Runs all four passes.
    pub fn lower(&self, mesh: &Mesh) -> Result<Program, Error> {
        let sharded = self.propagate_sharding(mesh)?;
        Ok(sharded.lower_global_view_to_local_view().legalize_redistribute().lower_dist_ir())
    }

    /// A graph in which `replace` adds what stands for each node, given its new operands.
    pub(crate) fn rewrite(
        &self,
        mut replace: impl FnMut(&mut Graph, Value, &Node, &[Value]) -> Result<Value, Error>,
    ) -> Result<Graph, Error> {
        let (mesh, tensor_files) = (self.mesh.clone(), self.tensor_files.clone());
        let mut graph = Graph { mesh, tensor_files, ..Graph::default() };
        let mut replaced: Vec<Value> = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let operands: Vec<Value> = node.operands.iter().map(|old| replaced[old.0]).collect();
            graph.stage = node.stage.unwrap_or(graph.stage);
            replaced.push(replace(&mut graph, Value(index), node, &operands)?);
        }
        graph.outputs = self.outputs.iter().map(|old| replaced[old.0]).collect();
        Ok(graph)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|value| &self.nodes[value.0])
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", parse::MAGIC, parse::FORMAT)?;
        if self.mesh != Mesh::default() {
            writeln!(f, "mesh {}", self.mesh)?;
        }
        if let Some(batch @ 2..) = self.batch {
            writeln!(f, "batch {batch}")?;
        }
        for file in &self.tensor_files {
            writeln!(f, "tensors \"{file}\"")?;
        }
        let name = |value: &Value| &*self.nodes[value.0].name;
        let mut stage = 0;
        for node in &self.nodes {
            if let Some(next) = node.stage.filter(|&next| next != stage) {
                stage = next;
                writeln!(f, "stage {stage}")?;
            }
            write!(f, "{} = ", node.name)?;
            node.op.write_call(f, &node.operands.iter().map(name).collect::<Vec<_>>())?;
            writeln!(f)?;
        }
        self.outputs.iter().try_for_each(|value| writeln!(f, "output {}", name(value)))
    }
}
