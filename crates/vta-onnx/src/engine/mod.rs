//! The inference engine, tract, which runs whatever VTA cannot. No other module names it.

mod steps;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, OnceLock};

use tract::prelude::*;
use vta_compiler::{Bytes, Engine, EngineError, PreparedSubgraph};
use vta_tensor::{DType, Tensor, TensorType};

use self::steps::Steps;

type Result<T> = std::result::Result<T, EngineError>;

/// Runs the host subgraphs of an executable, on the tract inference engine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tract;

impl Engine for Tract {
    fn prepare(&self, onnx: Bytes, _: &[TensorType]) -> Result<Box<dyn PreparedSubgraph>> {
        // A subgraph states the types of its inputs itself.
        guarded(CANNOT_LOAD, || {
            Ok(match Steps::of(onnx.clone())? {
                Some(steps) => Box::new(steps) as Box<dyn PreparedSubgraph>,
                None => Box::new(Whole(load(&onnx)?.into_runnable()?)),
            })
        })
    }
}

const TYPES: [(DatumType, DType); 12] = [
    (DatumType::Bool, DType::Bool),
    (DatumType::I8, DType::Int8),
    (DatumType::U8, DType::UInt8),
    (DatumType::I16, DType::Int16),
    (DatumType::U16, DType::UInt16),
    (DatumType::I32, DType::Int32),
    (DatumType::U32, DType::UInt32),
    (DatumType::I64, DType::Int64),
    (DatumType::U64, DType::UInt64),
    (DatumType::F16, DType::Float16),
    (DatumType::F32, DType::Float32),
    (DatumType::F64, DType::Float64),
];

/// tract keeps the integers that might be sizes in a symbolic type of its own, which its public
/// interface cannot name. They are ONNX's int64.
fn dtype(found: Option<DatumType>) -> DType {
    TYPES.iter().find(|entry| Some(entry.0) == found).map_or(DType::Int64, |entry| entry.1)
}

fn datum_type(dtype: DType) -> Result<DatumType> {
    let entry = TYPES.iter().find(|entry| entry.1 == dtype);
    entry.map(|entry| entry.0).ok_or_else(|| format!("{dtype} values are not supported").into())
}

const CANNOT_LOAD: &str = "the host cannot compute this combination of operators and operands";
const CANNOT_RUN: &str = "an operator was given a value or a type that it does not take, such as an \
                          index past the end of a table or an integer divisor of 0";

thread_local! {
    static IS_IN_ENGINE: Cell<bool> = const { Cell::new(false) };
}

/// Runs some of tract's code, and gives `message` if that fails. Its own errors speak of its inner
/// workings, and it panics on some models and values, which come from users' files.
fn guarded<T>(message: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_IN_ENGINE.get() {
                report(panic);
            }
        }));
    });
    let was_in_engine = IS_IN_ENGINE.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_IN_ENGINE.set(was_in_engine);
    result.ok().and_then(Result::ok).ok_or_else(|| message.into())
}

fn load(onnx: &[u8]) -> Result<Model> {
    static READER: OnceLock<Option<tract::Onnx>> = OnceLock::new();
    let reader = READER.get_or_init(|| tract::onnx().ok()).as_ref().ok_or(CANNOT_LOAD)?;
    Ok(reader.load_buffer(onnx)?.into_model()?)
}

/// The types of a model's results, with `None` where a shape depends on the inputs' values.
pub(crate) fn result_types(onnx: &[u8]) -> Result<Vec<Option<TensorType>>> {
    guarded(CANNOT_LOAD, || types_of(&load(onnx)?))
}

fn types_of(model: &Model) -> Result<Vec<Option<TensorType>>> {
    let of = |index| {
        let fact = model.output_fact(index)?;
        let extents = fact.dims()?.map(|dim| usize::try_from(dim.to_int64().ok()?).ok());
        let shape: Option<Vec<usize>> = extents.collect();
        Ok(shape.map(|shape| TensorType::new(dtype(fact.datum_type().ok()), shape)))
    };
    (0..model.output_count()?).map(of).collect()
}

fn to_engine(tensor: &Tensor) -> Result<tract::Tensor> {
    Ok(tract::Tensor::from_bytes(datum_type(tensor.dtype())?, tensor.shape(), tensor.as_bytes())?)
}

fn from_engine(tensor: &tract::Tensor) -> Result<Tensor> {
    let dtype = dtype(tensor.datum_type().ok());
    let tensor = tensor.convert_to(datum_type(dtype)?)?;
    let (_, shape, bytes) = tensor.as_bytes()?;
    Ok(Tensor::from_bytes(&TensorType::new(dtype, shape), bytes)?)
}

/// A model that the engine has taken in one piece.
struct Whole(Runnable);

impl PreparedSubgraph for Whole {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        guarded(CANNOT_RUN, || {
            let inputs: Vec<_> = inputs.iter().map(to_engine).collect::<Result<_>>()?;
            self.0.run(inputs)?.iter().map(from_engine).collect()
        })
    }
}
