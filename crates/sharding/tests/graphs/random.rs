//! Random graphs, meshes and annotations against the plain computation.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use vta_sharding::{AxisPlacement, DType, Graph, Mesh, Op, Placement, Slide, TensorType, Value};

use crate::plain::{self, Plain};
use crate::support::{predictor, run};

const MESHES: [&str; 10] = ["1", "2", "3", "4", "5", "2x2", "2x3", "3x2", "1x2", "2x2x2"];

/// A graph that is computed while it is built, so that shifts can suit the data.
pub struct Case {
    pub graph: Graph,
    pub values: HashMap<String, Plain>,
    nodes: Vec<(Value, Plain)>,
    pub rng: Rng,
}

impl Case {
    pub fn new(seed: u64) -> Case {
        Case {
            graph: Graph::new(),
            values: HashMap::new(),
            nodes: Vec::new(),
            rng: Rng::with_seed(seed),
        }
    }

    /// Adds a node, and gives its position.
    pub fn add(&mut self, op: Op, operands: &[usize]) -> usize {
        let name = format!("n{}", self.nodes.len());
        let values: Vec<Value> = operands.iter().map(|&x| self.nodes[x].0).collect();
        let value = self.graph.add(&name, op.clone(), &values).unwrap();
        let plain = match &op {
            Op::Input(ty) | Op::Weight(ty) => Plain::random(ty, &mut self.rng),
            _ => {
                plain::compute(&op, &operands.iter().map(|&x| &self.nodes[x].1).collect::<Vec<_>>())
            }
        };
        self.values.insert(name, plain.clone());
        self.nodes.push((value, plain));
        self.nodes.len() - 1
    }

    pub fn output(&mut self, node: usize) {
        self.graph.output(self.nodes[node].0).unwrap();
    }

    /// Runs `graph`, which is this one or a variant of it.
    #[track_caller]
    pub fn check(&self, graph: &Graph, mesh: &Mesh) {
        let program = graph.lower(mesh).unwrap();
        let outputs = run(&program, &plain::tensors(&self.values))
            .unwrap_or_else(|error| panic!("{error}\n{graph}\n{program}"));
        assert_eq!(outputs.len(), self.graph.outputs().count());
        for (name, tensor) in &outputs {
            assert!(*tensor == self.values[name].tensor(), "{name} differs:\n{graph}\n{program}");
        }
    }

    fn ty(&self, node: usize) -> TensorType {
        self.nodes[node].1.ty.clone()
    }

    fn perhaps_placed(&mut self, node: usize, mesh: &Mesh) -> usize {
        let ty = self.ty(node);
        let mut entries: Vec<_> = (0..ty.shape.len()).map(AxisPlacement::Sharded).collect();
        entries.push(AxisPlacement::Replicated);
        entries.extend((ty.dtype == DType::Int32).then_some(AxisPlacement::Partial));
        let chosen = (0..mesh.rank()).map(|_| entries[self.rng.usize(..entries.len())]);
        let placement = Placement::from(chosen.collect::<Vec<_>>());
        match self.rng.u8(..8) {
            0 | 1 => self.add(Op::AnnotateSharding(placement), &[node]),
            2 => self.add(Op::Redistribute(placement), &[node]),
            _ => node,
        }
    }

    fn source(&mut self, ty: TensorType, mesh: &Mesh) -> usize {
        let op = if self.rng.u8(..5) == 0 { Op::Input(ty) } else { Op::Weight(ty) };
        let node = self.add(op, &[]);
        self.perhaps_placed(node, mesh)
    }

    fn bias(&mut self, x: usize, mesh: &Mesh) -> usize {
        let shape = self.ty(x).shape;
        self.source(TensorType::int32([shape.get(1).or(shape.first()).copied().unwrap_or(1)]), mesh)
    }

    fn requantized(&mut self, x: usize, mesh: &Mesh) -> usize {
        let with_bias = self.rng.bool();
        let largest =
            self.nodes[x].1.values.iter().map(|value| value.unsigned_abs()).max().unwrap();
        let largest = largest + if with_bias { 5000 } else { 1 };
        let (shift, min) =
            (largest.ilog2().saturating_sub(6), if self.rng.u8(..4) == 0 { 0 } else { -128 });
        let operands = if with_bias { vec![x, self.bias(x, mesh)] } else { vec![x] };
        self.add(Op::Requantize { shift, min, max: 127 }, &operands)
    }

    fn window(&mut self, image: &[usize]) -> ([usize; 2], Slide) {
        let padding = [(); 4].map(|()| self.rng.usize(..3));
        let room = |nth: usize| image[2 + nth] + padding[nth] + padding[2 + nth];
        let kernel = [0, 1].map(|nth| self.rng.usize(1..=room(nth).min(4)));
        (kernel, Slide::new([(); 2].map(|()| self.rng.usize(1..=2)), padding))
    }

    fn divisor(&mut self, number: usize) -> usize {
        let divisors: Vec<usize> = (1..=number).filter(|&d| number.is_multiple_of(d)).collect();
        self.rng.choice(divisors).unwrap()
    }

    fn grow(&mut self, x: usize, mesh: &Mesh) -> usize {
        let TensorType { dtype, shape } = self.ty(x);
        match (self.rng.u8(..12), dtype, shape.len()) {
            (0, ..) => {
                let mut left: usize = shape.iter().product();
                let mut extents = Vec::new();
                for _ in 0..self.rng.choice([1, 1, 2, 3]).unwrap() {
                    extents.push(self.divisor(left));
                    left /= extents.last().unwrap();
                }
                extents.push(left);
                self.add(Op::Reshape(extents.into_iter().map(usize::cast_signed).collect()), &[x])
            }
            (1, ..) => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                self.rng.shuffle(&mut order);
                self.add(Op::Permute(order), &[x])
            }
            (2 | 3, ..) => {
                let alike: Vec<usize> =
                    (0..self.nodes.len()).filter(|&y| self.ty(y).shape == shape).collect();
                let mut operands = [x, self.rng.choice(alike).unwrap()];
                self.rng.shuffle(&mut operands);
                let shift = self.rng.u32(..2);
                self.add(Op::Add { shift }, &operands)
            }
            (4, ..) => {
                let bias = self.bias(x, mesh);
                self.add(Op::BiasAdd, &[x, bias])
            }
            (_, DType::Int32, _) | (_, _, 0) => self.requantized(x, mesh),
            (6.., _, 2) => {
                let columns = self.rng.usize(1..20);
                let weights = self.source(TensorType::int8([shape[1], columns]), mesh);
                self.add(Op::Matmul, &[x, weights])
            }
            (choice @ (6 | 7), _, 4) => {
                let (kernel, slide) = self.window(&shape);
                let op = if choice == 6 {
                    Op::MaxPool2d { kernel, slide }
                } else {
                    Op::AvgPool2d { kernel, slide }
                };
                self.add(op, &[x])
            }
            (8.., _, 4) => {
                let ([rows, columns], slide) = self.window(&shape);
                let groups = if self.rng.bool() { 1 } else { self.divisor(shape[1]) };
                let outputs = groups * self.rng.usize(1..=(6 / groups).max(1));
                let weights = self
                    .source(TensorType::int8([outputs, shape[1] / groups, rows, columns]), mesh);
                self.add(Op::Conv2d { slide, groups }, &[x, weights])
            }
            _ => {
                let axis = self.rng.usize(..shape.len());
                self.add(Op::Sum { axis }, &[x])
            }
        }
    }

    /// A chain of operators with side branches, annotations and perhaps stages.
    pub fn random(seed: u64) -> (Case, Mesh) {
        let mut case = Case::new(seed);
        let mesh: Mesh = case.rng.choice(MESHES).unwrap().parse().unwrap();
        let limits: &[usize] = if case.rng.bool() { &[3, 6, 9, 7] } else { &[9, 24] };
        let shape: Vec<usize> = limits.iter().map(|&limit| case.rng.usize(1..=limit)).collect();
        let mut x = case.add(Op::Input(TensorType::int8(shape)), &[]);
        let mut stage = 0;
        for _ in 0..case.rng.usize(2..8) {
            x = case.perhaps_placed(x, &mesh);
            if case.rng.u8(..10) == 0 {
                case.output(x);
            }
            if stage < 2 && case.rng.u8(..10) == 0 {
                stage += 1;
                case.graph.set_stage(stage).unwrap();
            }
            x = case.grow(x, &mesh);
        }
        x = case.perhaps_placed(x, &mesh);
        case.output(x);
        (case, mesh)
    }
}

/// `VTA_SEEDS=5000` tries more.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("VTA_SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn random_graphs_match_the_plain_computation() {
    let mut seen = BTreeSet::new();
    for seed in seeds(200) {
        let (case, mesh) = Case::random(seed);
        case.check(&case.graph, &mesh);
        let prediction = predictor().predict(&case.graph.lower(&mesh).unwrap()).unwrap();
        seen.extend(prediction.steps.into_iter().map(|step| step.operation));
    }
    let expected = "all_gather all_reduce all_to_all reduce_scatter halo_exchange send sum max_pool \
        avg_pool conv2d+bias+requantize matmul+requantize";
    for operation in expected.split(' ') {
        assert!(seen.contains(operation), "no case had {operation}, only {seen:?}");
    }
}

#[test]
fn a_printed_graph_reads_back_the_same() {
    for seed in seeds(200) {
        let (case, mesh) = Case::random(seed);
        let read = Graph::parse(&case.graph.to_string()).unwrap();
        assert_eq!(read.to_string(), case.graph.to_string());
        let lowered = |graph: &Graph| graph.lower(&mesh).unwrap().to_string();
        assert_eq!(lowered(&read), lowered(&case.graph));
    }
}
