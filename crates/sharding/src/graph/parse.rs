//! Reads a graph file, whose nodes may stand in any order.

use std::collections::HashMap;

use vta_ops::{DType, Slide, TensorType};

use super::syntax::{Argument, Call, Line, excerpt};
use super::{Graph, Op, Value};
use crate::{Error, Placement, limits};

pub(super) const MAGIC: &str = "vta-graph";
pub(super) const FORMAT: u32 = 1;

const OPERATORS: &str = "input, weight, matmul, conv2d, bias_add, add, requantize, relu, \
    max_pool2d, avg_pool2d, sum, reshape, permute, annotate_sharding, redistribute";

/// A node whose operands are still names.
struct Definition<'a> {
    name: &'a str,
    op: Op,
    operands: Vec<&'a str>,
    stage: usize,
    line: usize,
}

impl Definition<'_> {
    fn error(&self, cause: String) -> Error {
        Error::node(self.name, Some(self.line), cause)
    }
}

#[derive(Default)]
struct File<'a> {
    graph: Graph,
    batch: Option<usize>,
    definitions: Vec<Definition<'a>>,
    outputs: Vec<(&'a str, usize)>,
}

pub(super) fn parse(text: &str) -> Result<Graph, Error> {
    let mut lines = (1..)
        .zip(text.lines().map(Line::new))
        .filter_map(|(number, mut line)| (!line.is_finished()).then_some((number, line)));
    let (number, header) = lines.next().unwrap_or((1, Line::new("")));
    check_header(header).map_err(|cause| Error::Syntax { line: number, cause })?;
    let mut file = File::default();
    for (number, mut line) in lines {
        let syntax = |cause| Error::Syntax { line: number, cause };
        if file.definitions.len().max(file.outputs.len()) > limits::NODES {
            return Err(syntax(format!("a graph has at most {} nodes", limits::NODES)));
        }
        let word = line.item("a node's name").map_err(syntax)?;
        if line.take("=") {
            let (op, operands) =
                definition(line).map_err(|cause| Error::node(word, Some(number), cause))?;
            let stage = file.graph.stage;
            file.definitions.push(Definition { name: word, op, operands, stage, line: number });
        } else {
            file.directive(word, line, number).map_err(syntax)?;
        }
    }
    file.into_graph()
}

fn check_header(mut line: Line<'_>) -> Result<(), String> {
    if !line.item("").is_ok_and(|word| word.eq_ignore_ascii_case(MAGIC)) {
        return Err(format!("a graph file starts with `{MAGIC} {FORMAT}`"));
    }
    match number(line.item("the format's number")?)? {
        FORMAT => line.finish(),
        other => Err(format!("graph format {other} is unknown; this release reads {FORMAT}")),
    }
}

impl<'a> File<'a> {
    fn directive(&mut self, word: &str, mut line: Line<'a>, at: usize) -> Result<(), String> {
        let cause = |error: Error| error.to_string();
        match &*word.to_ascii_lowercase() {
            "mesh" => self.graph.mesh = line.rest()?.parse().map_err(cause)?,
            "tensors" => match line.rest()? {
                "" => return Err("`tensors` needs a file's name".into()),
                file if file.contains(['"', '“', '”']) => {
                    return Err("a file's name cannot hold a double quote".into());
                }
                file => self.graph.tensor_files.push(file.into()),
            },
            "batch" => self.batch = Some(number(line.item("a number")?)?),
            "stage" => self.graph.set_stage(number(line.item("a number")?)?).map_err(cause)?,
            "output" => loop {
                self.outputs.push((line.item("a node's name")?, at));
                line.take(",;");
                if line.is_finished() {
                    break;
                }
            },
            _ => {
                return Err(format!(
                    "{} starts neither `NAME = operator(...)` nor mesh, batch, tensors, stage or output",
                    excerpt(word)
                ));
            }
        }
        line.finish()
    }

    /// Adds each node after its operands, and otherwise in the file's order.
    fn into_graph(self) -> Result<Graph, Error> {
        let File { mut graph, batch, definitions, outputs } = self;
        let mut positions = HashMap::new();
        for (position, definition) in definitions.iter().enumerate() {
            if let Some(first) = positions.insert(definition.name, position) {
                let line = definitions[first].line;
                return Err(definition.error(format!("line {line} has already defined this name")));
            }
        }
        let mut values: Vec<Option<Value>> = vec![None; definitions.len()];
        let mut started = vec![false; definitions.len()];
        for root in 0..definitions.len() {
            let mut path = vec![root];
            while let Some(&position) = path.last().filter(|&&last| values[last].is_none()) {
                let definition = &definitions[position];
                started[position] = true;
                let find = |name: &&str| {
                    let unknown = || format!("its operand {} is not defined", excerpt(name));
                    positions.get(name).copied().ok_or_else(|| definition.error(unknown()))
                };
                let operands =
                    definition.operands.iter().map(find).collect::<Result<Vec<_>, _>>()?;
                match operands.iter().find(|&&operand| values[operand].is_none()) {
                    Some(&operand) if started[operand] => {
                        return Err(cycle(&definitions, &path, operand));
                    }
                    Some(&operand) => path.push(operand),
                    None => {
                        let operands: Vec<_> = operands.iter().filter_map(|&o| values[o]).collect();
                        let Definition { name, op, stage, line, .. } = definition;
                        graph.stage = *stage;
                        let op = op.with_batch(batch.unwrap_or(1));
                        values[position] = Some(graph.add_at(name, op, &operands, Some(*line))?);
                        path.pop();
                    }
                }
            }
        }
        for (name, line) in outputs {
            let value = graph.by_name.get(name).copied();
            let undefined = || Error::node(name, Some(line), "this output is not defined");
            graph.output(value.ok_or_else(undefined)?)?;
        }
        Ok(graph)
    }
}

fn cycle(definitions: &[Definition<'_>], path: &[usize], start: usize) -> Error {
    let members = path.iter().skip_while(|&&position| position != start).chain([&start]);
    let mut names: Vec<&str> = members.map(|&position| definitions[position].name).collect();
    if names.len() > 8 {
        names.splice(4..names.len() - 2, ["..."]);
    }
    definitions[start].error(format!("it depends on itself, in the cycle {}", names.join(" -> ")))
}

fn definition(mut line: Line<'_>) -> Result<(Op, Vec<&str>), String> {
    let mut call = line.call()?;
    line.finish()?;
    let op = match &*call.operator.to_ascii_lowercase() {
        "input" => match call.tensor_type()? {
            (ty, true) => Op::BatchInput(ty),
            (ty, false) => Op::Input(ty),
        },
        "weight" => match call.tensor_type()? {
            (_, true) => return Err("a weight has no batch axis".into()),
            (ty, false) => Op::Weight(ty),
        },
        "matmul" => Op::Matmul,
        "conv2d" => Op::Conv2d { slide: call.slide([1; 2])?, groups: call.number("groups", 1)? },
        "bias_add" => Op::BiasAdd,
        "add" => Op::Add { shift: call.number("shift", 0)? },
        "requantize" | "requantise" => Op::Requantize {
            shift: call.number("shift", 0)?,
            min: call.number("min", i8::MIN)?,
            max: call.number("max", i8::MAX)?,
        },
        "relu" => Op::Requantize { shift: call.number("shift", 0)?, min: 0, max: i8::MAX },
        "max_pool2d" => call.pool().map(|(kernel, slide)| Op::MaxPool2d { kernel, slide })?,
        "avg_pool2d" => call.pool().map(|(kernel, slide)| Op::AvgPool2d { kernel, slide })?,
        "sum" => match call.required("axis")?[..] {
            [axis] => Op::Sum { axis },
            _ => return Err("`axis` is one number".into()),
        },
        "reshape" => Op::Reshape(call.required("shape")?),
        "permute" | "permute_dims" => Op::Permute(call.required("order")?),
        "annotate_sharding" => Op::AnnotateSharding(call.placement()?),
        "redistribute" => Op::Redistribute(call.placement()?),
        _ => {
            return Err(format!(
                "{} is no operator; there are {OPERATORS}",
                excerpt(call.operator)
            ));
        }
    };
    if let Some((key, _)) = call.named.first() {
        return Err(format!("{} takes no further {}", op.name(), excerpt(key)));
    }
    let operands = call.positional.into_iter().map(|argument| match argument {
        Argument::Word(name) | Argument::Text(name) => Ok(name),
        list => Err(format!("{list} is no node's name; write a setting as `key=value`")),
    });
    Ok((op, operands.collect::<Result<_, _>>()?))
}

fn number<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let digits = text.trim();
    // Spreadsheets and scripts write 3 as 3.0.
    let value = digits.strip_suffix(".0").unwrap_or(digits).parse::<i64>();
    let value = value.map_err(|_| format!("{} is no whole number", excerpt(text)))?;
    T::try_from(value).map_err(|_| format!("{value} is out of range"))
}

/// Each of these takes its arguments out of the call, so that what is left over can be refused.
impl Call<'_> {
    fn numbers<T: TryFrom<i64>>(&mut self, key: &str) -> Result<Option<Vec<T>>, String> {
        let position = self.named.iter().position(|(name, _)| name.eq_ignore_ascii_case(key));
        let items = match position.map(|position| self.named.remove(position).1) {
            None => return Ok(None),
            Some(Argument::Word(text) | Argument::Text(text)) => vec![text],
            Some(Argument::List("", items)) => items,
            Some(other) => return Err(format!("`{key}` takes numbers, not {other}")),
        };
        let numbers: Result<_, _> = items.into_iter().map(number).collect();
        numbers.map(Some).map_err(|cause| format!("`{key}`: {cause}"))
    }

    fn required<T: TryFrom<i64>>(&mut self, key: &str) -> Result<Vec<T>, String> {
        self.numbers(key)?.ok_or_else(|| format!("`{key}=` is missing"))
    }

    fn number<T: TryFrom<i64> + Copy>(&mut self, key: &str, default: T) -> Result<T, String> {
        Ok(self.repeated::<T, 1>(key)?.map_or(default, |[value]| value))
    }

    /// `N` numbers, or fewer that are repeated: one for all, or one for each axis.
    fn repeated<T: TryFrom<i64> + Copy, const N: usize>(
        &mut self,
        key: &str,
    ) -> Result<Option<[T; N]>, String> {
        match self.numbers::<T>(key)? {
            Some(values) if N.is_multiple_of(values.len()) => {
                Ok(Some(std::array::from_fn(|index| values[index % values.len()])))
            }
            Some(values) => Err(format!("`{key}` has {} numbers, but takes {N}", values.len())),
            None => Ok(None),
        }
    }

    fn slide(&mut self, default_stride: [usize; 2]) -> Result<Slide, String> {
        let stride = self.repeated("stride")?.unwrap_or(default_stride);
        Ok(Slide::new(stride, self.repeated("padding")?.unwrap_or_default()))
    }

    fn pool(&mut self) -> Result<([usize; 2], Slide), String> {
        let kernel = self.repeated("kernel")?.ok_or("`kernel=` is missing")?;
        Ok((kernel, self.slide(kernel)?))
    }

    fn placement(&mut self) -> Result<Placement, String> {
        match self.positional.pop() {
            Some(Argument::Text(text)) => text.parse().map_err(|error: Error| error.to_string()),
            _ => Err("the last argument is a placement in quotes, such as \"S[0], R\"".into()),
        }
    }

    /// The type, and whether its first extent is the batch.
    fn tensor_type(&mut self) -> Result<(TensorType, bool), String> {
        let Some(Argument::List(dtype, mut extents)) = self.positional.pop() else {
            return Err("it needs a type, such as int8[8, 32]".into());
        };
        let dtype = match &*dtype.to_ascii_lowercase() {
            "int8" => DType::Int8,
            "int32" => DType::Int32,
            _ => return Err(format!("the type {} is neither int8 nor int32", excerpt(dtype))),
        };
        let batched = extents.first().is_some_and(|first| first.eq_ignore_ascii_case("batch"));
        if batched {
            extents[0] = "1";
        }
        let shape = extents.into_iter().map(number).collect::<Result<_, _>>()?;
        Ok((TensorType { dtype, shape }, batched))
    }
}
