//! A kernel as a job with data.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fastrand::Rng;
use vta_job::Job;
use vta_ops::{DType, Kernel, OpError, Operator, Tensor, TensorType};

const OUTPUT: &str = "out";

fn random(rng: &mut Rng, of: &TensorType, shift: u32) -> Result<Tensor, OpError> {
    let (shape, values) = (of.shape.clone(), 0..of.elements());
    // A bias moves a result by up to 16.
    let bias = 16 << shift.min(26);
    match of.dtype {
        DType::Int8 => Tensor::new(shape, Vec::from_iter(values.map(|_| rng.i8(..)))),
        DType::Int32 => Tensor::new(shape, Vec::from_iter(values.map(|_| rng.i32(-bias..bias)))),
    }
}

/// The job with seeded random operands. It expects the simulator's output, which covers the lanes
/// that only fill blocks too, once that has been held to a plain computation.
pub(super) fn job_with_data(
    kernel: &Kernel,
    operator: &Operator,
    types: &[TensorType],
) -> anyhow::Result<Job> {
    let (mut rng, shift) = (Rng::with_seed(0), operator.tail().map_or(0, |tail| tail.shift));
    let tensors =
        types.iter().map(|of| random(&mut rng, of, shift)).collect::<Result<Vec<_>, _>>()?;
    let job = kernel.job(&Vec::from_iter(operator.roles().into_iter().zip(&tensors)))?;

    let device = vta::open("sim", &vta::Options::new(*job.config()))?;
    let stored = job.run(&*device)?.stored.remove(OUTPUT).unwrap_or_default();
    ensure!(
        kernel.unpack(&stored)? == operator.reference(&Vec::from_iter(&tensors))?,
        "the kernel's result differs from a plain computation; please report this command"
    );
    let mut buffers = job.buffers().to_vec();
    if let Some(output) = buffers.iter_mut().find(|buffer| buffer.name == OUTPUT) {
        output.expect = Some(stored);
    }
    let launches = Vec::from_iter(job.launches().map(|stream| &stream.name));
    Ok(Job::new(*job.config(), buffers, &launches)?)
}

/// Gives the job file's path.
pub(super) fn write(job: &Job, folder: &Path, force: bool) -> anyhow::Result<PathBuf> {
    let is_in_use = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        force || !is_in_use,
        "{} is not empty; name another folder, or give --force",
        folder.display()
    );
    job.save(folder).context("the job was not saved")
}
