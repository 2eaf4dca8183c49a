//! Reads the tensors that a model stores, in itself or in data files beside it.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path};

use vta_base::files;
use vta_tensor::{DType, Tensor, TensorType};

use crate::error::{OnnxError, Result};
use crate::proto::{self, Attribute, GraphProto, ModelProto, TensorProto};

/// The most that a file, and the weights of a model, may take. It is also Protocol Buffers' limit.
pub const MAX_MODEL_BYTES: u64 = (1 << 31) - 1;
pub const MAX_TENSOR_VALUES: usize = 1 << 28;
const MAX_AXES: usize = 32;

/// Refuses a tensor that is past the limits. An empty axis does not excuse the others.
pub fn check_size(name: &str, of: &TensorType) -> Result<()> {
    if of.shape.len() > MAX_AXES {
        let what = format!("tensor `{name}` has {} axes", of.shape.len());
        return Err(OnnxError::Limit { what, limit: MAX_AXES as u64 });
    }
    let grow = |values: usize, &extent: &usize| values.saturating_mul(extent.max(1));
    if of.shape.iter().fold(1, grow) > MAX_TENSOR_VALUES {
        let what = format!("tensor `{name}`, {of}, has too many values");
        return Err(OnnxError::Limit { what, limit: MAX_TENSOR_VALUES as u64 });
    }
    Ok(())
}

/// The type that a stored tensor is read as. Integers narrower than a byte are widened to one.
pub fn type_of(stored: &TensorProto) -> Result<TensorType> {
    let name = &stored.name;
    let widened = proto::narrow_limits(stored.data_type).as_ref().map(proto::widened_dtype);
    let Some(dtype) = widened.or(proto::dtype(stored.data_type)) else {
        let found = proto::type_name(stored.data_type);
        let cause = format!("{found} is not supported; export it in float32, float16 or integers");
        return Err(OnnxError::tensor(name, cause));
    };
    let shape: Result<Vec<usize>, _> = stored.dims.iter().map(|&n| usize::try_from(n)).collect();
    let shape = shape.map_err(|_| OnnxError::tensor(name, "an extent is out of range"))?;
    let of = TensorType::new(dtype, shape);
    check_size(name, &of)?;
    Ok(of)
}

/// The bits of each value, for integers narrower than a byte.
fn narrow_bits(stored: &TensorProto) -> Option<usize> {
    proto::narrow_limits(stored.data_type).map(|limits| limits.count().ilog2() as usize)
}

/// Gives each value of a few bits a byte of its own. The first value is in a byte's lowest bits.
pub fn unpack(bytes: &[u8], bits: usize, is_signed: bool) -> Vec<u8> {
    let value = |byte: u8, place: usize| {
        let at_top = byte << (8 - bits * (place + 1));
        match is_signed {
            true => (at_top.cast_signed() >> (8 - bits)).cast_unsigned(),
            false => at_top >> (8 - bits),
        }
    };
    bytes.iter().flat_map(|&byte| (0..8 / bits).map(move |place| value(byte, place))).collect()
}

/// The values of a stored tensor, from whichever field holds them.
pub fn tensor(stored: &TensorProto) -> Result<Tensor> {
    let of = type_of(stored)?;
    let narrowed: Vec<u8>;
    let mut bytes: &[u8] = match of.dtype {
        _ if !stored.raw_data.is_empty() => &stored.raw_data,
        DType::Float32 => bytemuck::cast_slice(&stored.float_data),
        DType::Float64 => bytemuck::cast_slice(&stored.double_data),
        DType::Int64 => bytemuck::cast_slice(&stored.int64_data),
        // Narrower types are stored in wider fields, one value in each.
        dtype => {
            let wide = stored.int32_data.iter().map(|&value| i64::from(value).to_le_bytes());
            let wide = wide.chain(stored.uint64_data.iter().map(|value| value.to_le_bytes()));
            narrowed = wide.flat_map(|bytes| bytes.into_iter().take(dtype.bytes())).collect();
            &narrowed
        }
    };
    let unpacked: Vec<u8>;
    if let Some(bits) = narrow_bits(stored) {
        unpacked = unpack(bytes, bits, of.dtype == DType::Int8);
        let is_whole = bytes.len() == (of.elements() * bits).div_ceil(8);
        bytes = if is_whole { &unpacked[..of.elements()] } else { &unpacked };
    }
    Tensor::from_bytes(&of, bytes).map_err(|error| OnnxError::tensor(&stored.name, error))
}

fn tensors_of_graph<'a>(graph: &'a mut GraphProto, found: &mut Vec<&'a mut TensorProto>) {
    found.extend(&mut graph.initializer);
    tensors_of_attributes(
        graph.node.iter_mut().flat_map(|node| &mut node.attribute).collect(),
        found,
    );
}

fn tensors_of_attributes<'a>(all: Vec<&'a mut Attribute>, found: &mut Vec<&'a mut TensorProto>) {
    for attribute in all {
        found.extend(attribute.t.as_deref_mut());
        if let Some(graph) = &mut attribute.g {
            tensors_of_graph(graph, found);
        }
    }
}

/// Brings in the values of every tensor that keeps them in a data file beside the model at `path`.
pub fn read_data_files(model: &mut ModelProto, path: Option<&Path>) -> Result<()> {
    let mut tensors = Vec::new();
    if let Some(graph) = &mut model.graph {
        tensors_of_graph(graph, &mut tensors);
    }
    for function in &mut model.functions {
        let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        tensors_of_attributes(of_nodes.chain(&mut function.defaults).collect(), &mut tensors);
    }
    let mut total = 0;
    for stored in tensors.into_iter().filter(|stored| stored.data_location != 0) {
        let cause = "its values are in a data file, so the model must be read by its path";
        let path = path.ok_or_else(|| OnnxError::tensor(&stored.name, cause))?;
        let bytes = type_of(stored)?.bytes()?;
        let length = narrow_bits(stored).map_or(bytes, |bits| (bytes * bits).div_ceil(8));
        total += length as u64;
        if total > MAX_MODEL_BYTES {
            let what = format!("with `{}`, the weights take {total} bytes", stored.name);
            return Err(OnnxError::Limit { what, limit: MAX_MODEL_BYTES });
        }
        stored.raw_data = read_data(stored, path, length)?.into();
        stored.data_location = 0;
        stored.external_data.clear();
    }
    Ok(())
}

/// Whether a data file belongs to the model once links are followed. It does if it lies in or below
/// the model's folder. In Hugging Face's caches both are links into one other folder, so it also does
/// if it lies right beside the file that the model is a link to.
fn belongs_to(model: &Path, real_data_file: &Path) -> io::Result<bool> {
    let folder = model.with_file_name(".").canonicalize()?;
    Ok(real_data_file.starts_with(folder)
        || real_data_file.parent() == model.canonicalize()?.parent())
}

fn read_data(stored: &TensorProto, model: &Path, length: usize) -> Result<Vec<u8>> {
    let entry = |key| {
        let mut entries = stored.external_data.iter();
        entries.find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let location = Path::new(entry("location").unwrap_or_default());
    let path = model.with_file_name(location);
    let read = || {
        // A model from elsewhere must not copy this machine's files into what it is compiled to.
        let leads_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !location.components().all(leads_down) {
            return Err(io::Error::other("a data file must lie in the model's folder"));
        }
        let real_path = path.canonicalize()?;
        if !belongs_to(model, &real_path)? {
            let cause = "it is a link out of the model's folder; copy the file into that folder";
            return Err(io::Error::other(cause));
        }
        let offset: u64 = entry("offset").unwrap_or("0").parse().map_err(io::Error::other)?;
        let mut file = files::open(&real_path).map_err(|error| error.cause)?;
        let (size, end) = (file.metadata()?.len(), offset.saturating_add(length as u64));
        if size < end {
            return Err(io::Error::other(format!("it has {size} bytes, but {end} are needed")));
        }
        let mut bytes = vec![0; length];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    };
    read().map_err(|cause| OnnxError::DataFile { tensor: stored.name.clone(), path, cause })
}
