//! Small ONNX models, imported, compiled, run on the simulator and compared with the float engine.

mod accuracy;
mod batches;
mod curves;
mod cycles;
mod errors;
mod exporters;
mod folding;
mod listings;
mod meaning;
mod moves;
mod operators;
mod patterns;
mod quantised;
mod transformers;

use std::collections::BTreeMap;

use ndarray::Array1;
use prost::Message;
use vta_compiler::{Compiler, Engine, Op};
use vta_tensor::{DType, Scalar, Tensor, TensorType};

use crate::proto::{Attribute, GraphProto, ModelProto, Node, OperatorSet, TensorProto, ValueInfo};
use crate::{ImportOptions, Imported, OnnxError, OnnxModel, Tract};

type Named = BTreeMap<String, Tensor>;

/// A model in the making.
#[derive(Clone)]
struct Net {
    graph: GraphProto,
    opset: i64,
    inputs: Vec<(String, TensorType)>,
    random: fastrand::Rng,
    options: ImportOptions,
}

fn ints<const N: usize>(values: [i64; N]) -> Attribute {
    values.to_vec().into()
}

impl Net {
    /// A model with one float input, `x`.
    fn new(shape: &[usize]) -> Net {
        let (graph, inputs, options) = Default::default();
        let mut net =
            Net { graph, opset: 17, inputs, random: fastrand::Rng::with_seed(1), options };
        net.input("x", TensorType::new(DType::Float32, shape));
        net
    }

    fn input(&mut self, name: &str, of: TensorType) {
        self.graph.input.push(ValueInfo::new(name, Some(&of)));
        self.inputs.push((name.into(), of));
    }

    fn constant<T: Scalar>(&mut self, shape: &[usize], values: Vec<T>) -> String {
        let name = format!("c{}", self.graph.initializer.len());
        self.graph.initializer.push(TensorProto::new(&name, &Tensor::new(shape, values).unwrap()));
        name
    }

    fn list(&mut self, values: &[i64]) -> String {
        self.constant(&[values.len()], values.to_vec())
    }

    fn scalar<T: Scalar>(&mut self, value: T) -> String {
        self.constant(&[], vec![value])
    }

    fn uniform(&mut self, shape: &[usize], low: f32, high: f32) -> String {
        let values = (0..shape.iter().product()).map(|_| low + self.random.f32() * (high - low));
        let values = values.collect();
        self.constant(shape, values)
    }

    /// Weights that keep values at about their size, for sums of `terms` products.
    fn weights(&mut self, shape: &[usize], terms: usize) -> String {
        let most = (4.0 / terms as f32).sqrt();
        self.uniform(shape, -most, most)
    }

    /// Adds a node, named after its operator and its place, and returns its result.
    fn with(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> String {
        let name = format!("{operator}{}", self.graph.node.len());
        let with = |node: Node, (name, value): &(&str, Attribute)| node.with(name, value.clone());
        let mut node = attributes.iter().fold(Node::new(operator, inputs, &name), with);
        // Of the operators on quantised tensors, ONNX itself has only the products.
        if operator.starts_with("QLinear") && !matches!(operator, "QLinearConv" | "QLinearMatMul") {
            node.domain = "com.microsoft".into();
        }
        self.graph.node.push(node);
        name
    }

    fn op(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.with(operator, inputs, &[])
    }

    fn conv_with(&mut self, x: &str, kernel: &[usize], attributes: &[(&str, Attribute)]) -> String {
        let weights = self.weights(kernel, kernel[1..].iter().product());
        let bias = self.uniform(&kernel[..1], -0.3, 0.3);
        self.with("Conv", &[x, &weights, &bias], attributes)
    }

    /// A 3x3 convolution that keeps the image's size.
    fn conv(&mut self, x: &str, inputs: usize, outputs: usize) -> String {
        self.conv_with(x, &[outputs, inputs, 3, 3], &[("pads", ints([1; 4]))])
    }

    fn conv_relu(&mut self, x: &str, inputs: usize, outputs: usize) -> String {
        let sums = self.conv(x, inputs, outputs);
        self.op("Relu", &[&sums])
    }

    fn matmul(&mut self, x: &str, inputs: usize, outputs: usize) -> String {
        let weights = self.weights(&[inputs, outputs], inputs);
        self.op("MatMul", &[x, &weights])
    }

    fn batch_norm(&mut self, x: &str, channels: usize) -> String {
        let [gain, offset, mean, variance] =
            [-1.5, -0.5, -0.5, 0.5].map(|low| self.uniform(&[channels], low, 1.5));
        self.op("BatchNormalization", &[x, &gain, &offset, &mean, &variance])
    }

    fn reshape(&mut self, x: &str, shape: &[i64]) -> String {
        let shape = self.list(shape);
        self.op("Reshape", &[x, &shape])
    }

    fn transpose(&mut self, x: &str, order: &[i64]) -> String {
        self.with("Transpose", &[x], &[("perm", order.to_vec().into())])
    }

    /// The model's file. Unless it has been given results, the last node's is the one.
    fn bytes(&self) -> Vec<u8> {
        let mut graph = self.graph.clone();
        if graph.output.is_empty() {
            graph.output.push(ValueInfo::new(&graph.node.last().unwrap().output[0], None));
        }
        let opset_import = vec![OperatorSet { domain: String::new(), version: self.opset }];
        ModelProto::new(graph, opset_import).encode_to_vec()
    }

    /// Inputs for this many runs: floats from -1 to 1, or integers from 0 to 9.
    fn samples(&self, runs: usize, seed: u64) -> Named {
        let mut random = fastrand::Rng::with_seed(seed);
        let sample = |(name, of): &(String, TensorType)| {
            let shape = of.with_extent(0, of.shape[0] * runs).unwrap().shape;
            let values = match of.dtype {
                DType::Int64 => Tensor::from_fn(shape, |_| random.i64(0..10)),
                _ => Tensor::from_fn(shape, |_| random.f32() * 2.0 - 1.0),
            };
            (name.clone(), values.unwrap())
        };
        self.inputs.iter().map(sample).collect()
    }

    fn import_with(&self, mut samples: Option<Named>) -> Result<Imported, OnnxError> {
        OnnxModel::from_bytes(self.bytes())?
            .import(samples.as_mut().map(|it| it as _), &self.options)
    }

    fn import(&self) -> Imported {
        self.import_with(Some(self.samples(32, 2))).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Each result's values from this model on the engine, and from the import on the simulator, for
    /// inputs that the import has not seen.
    fn results(&self, imported: &Imported) -> Vec<(Vec<f32>, Vec<f32>)> {
        let float = Tract.prepare(self.bytes().into(), &[]).unwrap();
        let plan = Compiler::new(Default::default(), Default::default()).plan(&imported.graph);
        let device =
            vta_sim::open(Default::default(), Default::default(), Default::default()).unwrap();
        let executable = plan.unwrap().link(&imported.weights).unwrap();
        let loaded = executable.load(&device, Some(&Tract)).unwrap();
        let mut results = vec![(Vec::new(), Vec::new()); imported.graph.outputs().count()];
        for seed in 10..14 {
            let inputs = self.samples(1, seed);
            let inputs: Vec<_> = self.inputs.iter().map(|input| inputs[&input.0].clone()).collect();
            let pairs =
                float.run(&inputs).unwrap().into_iter().zip(loaded.run(&inputs).unwrap().outputs);
            for ((all_expected, all_found), (expected, found)) in results.iter_mut().zip(pairs) {
                assert_eq!(found.tensor_type(), expected.tensor_type());
                all_expected.extend(expected.as_slice::<f32>().unwrap());
                all_found.extend(found.as_slice::<f32>().unwrap());
            }
        }
        results
    }

    /// The worst result's signal to noise, in decibels.
    fn snr(&self, imported: &Imported) -> f64 {
        let snr = |(expected, found): (Vec<f32>, Vec<f32>)| {
            let [expected, found] =
                [expected, found].map(|values| Array1::from(values).mapv(f64::from));
            let noise = (&expected - found).pow2().mean().unwrap() / expected.var(0.0).max(1e-30);
            assert!(!noise.is_nan());
            -10.0 * noise.log10()
        };
        self.results(imported).into_iter().map(snr).reduce(f64::min).unwrap()
    }

    /// Imports the model, and checks its results and which operators stay on the host.
    #[track_caller]
    fn check(&self, on_host: &[&str]) -> Imported {
        self.check_against(self, on_host)
    }

    /// Checks a model that the engine can only run when it is written as `float` is.
    #[track_caller]
    fn check_against(&self, float: &Net, on_host: &[&str]) -> Imported {
        let imported = self.import();
        let found: Vec<&str> = imported.report.host_nodes.iter().map(|it| &*it.operator).collect();
        assert_eq!(found, on_host, "{}", imported.report);
        let snr = float.snr(&imported);
        assert!(snr > 27.0, "{snr:.1} dB\n{:#}\n{}", imported.report, imported.graph);
        imported
    }
}

/// How many of the graph's nodes have this operator.
fn count(imported: &Imported, operator: &str) -> usize {
    let ops = imported.graph.nodes().map(|(_, node)| Op::name(&node.op));
    ops.filter(|&name| name == operator).count()
}
