//! Cuts the user's samples into requests of the graph's batch, and joins the responses.

use anyhow::bail;
use vta_sharding::{Graph, Tensor, TensorType, Tensors};

/// The number of samples in the tensors that are given for the inputs with a batch axis.
pub(super) fn samples(graph: &Graph, tensors: &Tensors) -> anyhow::Result<Option<usize>> {
    let mut first: Option<(&str, usize)> = None;
    for (name, ty) in graph.batch_inputs() {
        let Some(given) = tensors.get(name).map(Tensor::tensor_type) else { continue };
        if given.dtype != ty.dtype
            || given.shape.get(1..) != ty.shape.get(1..)
            || given.elements() == 0
        {
            bail!(
                "node `{name}`: its tensor is {given}, but must be {ty} with any first extent above 0"
            );
        }
        let (other, count) = *first.get_or_insert((name, given.shape[0]));
        if count != given.shape[0] {
            bail!("node `{name}`: it has {} samples, but `{other}` has {count}", given.shape[0]);
        }
    }
    Ok(first.map(|(_, count)| count))
}

/// The inputs of each request. Zeros fill the last one.
pub(super) fn cut(
    graph: &Graph,
    tensors: &Tensors,
    samples: usize,
) -> anyhow::Result<Vec<Tensors>> {
    let batch = graph.batch().unwrap_or(samples);
    if samples != batch {
        require_batch_axes(graph)?;
    }
    let mut requests = vec![Tensors::new(); samples.div_ceil(batch)];
    for (name, ty) in graph.inputs() {
        let Some(tensor) = tensors.get(name) else { continue };
        if graph.batch_inputs().any(|(batched, _)| batched == name) {
            let length = ty.elements() * ty.dtype.bytes();
            for (request, bytes) in requests.iter_mut().zip(tensor.as_bytes().chunks(length)) {
                let mut bytes = bytes.to_vec();
                bytes.resize(length, 0);
                request.insert(name.into(), Tensor::from_bytes(ty, &bytes)?);
            }
        } else {
            requests
                .iter_mut()
                .for_each(|request| drop(request.insert(name.into(), tensor.clone())));
        }
    }
    Ok(requests)
}

/// Responses can be joined only along an axis that grows with the batch.
fn require_batch_axes(graph: &Graph) -> anyhow::Result<()> {
    let batch = graph.batch().unwrap_or(1);
    let other_batch = if batch == 1 { 2 } else { 1 };
    let other = graph.with_batch(other_batch).ok();
    for (nth, (name, ty)) in graph.outputs().enumerate() {
        let other = other.as_ref().and_then(|other| other.outputs().nth(nth));
        let follows = other.is_none_or(|(_, other)| other.shape.first() == Some(&other_batch));
        if ty.shape.first() != Some(&batch) || !follows {
            bail!(
                "node `{name}`: the first axis of {ty} is not the batch, so --batch must be the number of samples"
            );
        }
    }
    Ok(())
}

/// Each output for all samples, in the graph's order.
pub(super) fn join(
    graph: &Graph,
    responses: &[Tensors],
    samples: usize,
) -> anyhow::Result<Vec<(String, Tensor)>> {
    let joined = |(name, ty): (&str, &TensorType)| {
        let mut ty = ty.clone();
        if graph.batch().is_some_and(|batch| batch != samples) {
            ty.shape[0] = samples;
        }
        let parts: Vec<&[u8]> = responses.iter().map(|outputs| outputs[name].as_bytes()).collect();
        let tensor = Tensor::from_bytes(&ty, &parts.concat()[..ty.elements() * ty.dtype.bytes()])?;
        Ok((name.to_owned(), tensor))
    };
    graph.outputs().map(joined).collect()
}
