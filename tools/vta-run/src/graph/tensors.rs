//! Tensors in `.npy` and safetensors files.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use vta_hw_config::files;
use vta_job::npy::{Array, Element};
use vta_sharding::{DType, Tensor, TensorType, Tensors};

/// The largest tensor file. It is held twice for a moment.
const MAX_FILE_BYTES: u64 = 400 << 20;

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Reads tensors for a set of names. Later files replace what earlier ones gave.
pub(super) struct Reader<'a> {
    wanted: Vec<&'a str>,
    pub(super) tensors: Tensors,
}

impl<'a> Reader<'a> {
    pub(super) fn new(wanted: impl Iterator<Item = (&'a str, &'a TensorType)>) -> Reader<'a> {
        Reader { wanted: wanted.map(|(name, _)| name).collect(), tensors: Tensors::new() }
    }

    /// Reads `FILE`, `FOLDER` or `NAME=FILE`, which must hold something that is wanted.
    pub(super) fn read_argument(&mut self, argument: &Path) -> anyhow::Result<()> {
        let named = argument.to_str().and_then(|text| text.split_once('='));
        let found = match named.filter(|_| !argument.exists()) {
            Some((name, path)) => self.read_file(Path::new(path), Some(name))?,
            None => self.read(argument)?,
        };
        if found == 0 {
            let shown = self.wanted.iter().take(6).copied().collect::<Vec<_>>().join(", ");
            let more = if self.wanted.len() > 6 { ", ..." } else { "" };
            bail!(
                "{}: no tensor in it is named as a node that needs one ({shown}{more}); \
                 name a .npy file's node as NAME=FILE",
                argument.display()
            );
        }
        Ok(())
    }

    /// Reads a file, or those of a folder, and gives the number of wanted tensors in it.
    pub(super) fn read(&mut self, path: &Path) -> anyhow::Result<usize> {
        if !path.is_dir() {
            return self.read_file(path, None);
        }
        let entries =
            fs::read_dir(path).and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
        paths.retain(|path| {
            has_extension(path, "safetensors")
                || has_extension(path, "npy") && self.node_of(path).is_some()
        });
        paths.sort();
        paths.iter().map(|path| self.read_file(path, None)).sum()
    }

    fn node_of(&self, path: &Path) -> Option<&'a str> {
        self.wanted
            .iter()
            .copied()
            .find(|name| path.file_stem() == Some(OsStr::new(&file_stem(name))))
    }

    fn read_file(&mut self, path: &Path, name: Option<&str>) -> anyhow::Result<usize> {
        let bytes = files::read_bytes(path, MAX_FILE_BYTES)?;
        let read = if name.is_some()
            || has_extension(path, "npy")
            || bytes.starts_with(b"\x93NUMPY")
        {
            let name = name.or(self.node_of(path)).filter(|name| self.wanted.contains(name));
            name.into_iter().map(|name| Ok((name.to_owned(), from_npy(&bytes, name)?))).collect()
        } else {
            self.in_safetensors(&bytes)
        };
        let read: Vec<(String, Tensor)> = read.with_context(|| path.display().to_string())?;
        let count = read.len();
        self.tensors.extend(read);
        Ok(count)
    }

    fn in_safetensors(&self, bytes: &[u8]) -> anyhow::Result<Vec<(String, Tensor)>> {
        let file = SafeTensors::deserialize(bytes)
            .map_err(|cause| anyhow::anyhow!("neither a .npy nor a safetensors file: {cause}"))?;
        let present = self.wanted.iter().filter_map(|&name| Some((name, file.tensor(name).ok()?)));
        let read = |(name, view): (&str, TensorView<'_>)| {
            let dtype = match view.dtype() {
                Dtype::I8 => DType::Int8,
                Dtype::I32 => DType::Int32,
                other => {
                    bail!("node `{name}`: its tensor is {other}; quantise it to int8 or int32")
                }
            };
            let ty = TensorType { dtype, shape: view.shape().into() };
            Ok((name.to_owned(), Tensor::from_bytes(&ty, view.data())?))
        };
        present.map(read).collect()
    }
}

fn from_npy(bytes: &[u8], name: &str) -> anyhow::Result<Tensor> {
    let array = Array::from_bytes(bytes).with_context(|| format!("node `{name}`"))?;
    let dtype = match array.element() {
        Element::I8 => DType::Int8,
        Element::I32 => DType::Int32,
        other => bail!("node `{name}`: its array is {other}; save it as int8 or int32"),
    };
    let ty = TensorType { dtype, shape: array.shape().into() };
    Ok(Tensor::from_bytes(&ty, &array.into_data())?)
}

/// A node's name may hold `/`, which a file's cannot. No node's name holds `+`.
fn file_stem(name: &str) -> String {
    name.replace('/', "+")
}

/// Writes one safetensors file if the path ends so, and otherwise a folder of `.npy` files.
pub(super) fn write(path: &Path, tensors: &[(String, Tensor)]) -> anyhow::Result<()> {
    if has_extension(path, "safetensors") {
        let mut views = Vec::new();
        for (name, tensor) in tensors {
            let dtype = if tensor.dtype() == DType::Int8 { Dtype::I8 } else { Dtype::I32 };
            views.push((name, TensorView::new(dtype, tensor.shape().into(), tensor.as_bytes())?));
        }
        return Ok(files::write_atomically(path, &safetensors::serialize(views, None)?)?);
    }
    fs::create_dir_all(path).with_context(|| path.display().to_string())?;
    for (name, tensor) in tensors {
        let element = if tensor.dtype() == DType::Int8 { Element::I8 } else { Element::I32 };
        let array = Array::new(element, tensor.shape().into(), tensor.as_bytes().into())?;
        let file = path.join(format!("{}.npy", file_stem(name)));
        files::write_atomically_with(&file, |file| array.write_to(file))?;
    }
    Ok(())
}

/// Values that depend on the name alone, so that every mesh and every run gets the same.
pub(super) fn random(name: &str, ty: &TensorType) -> anyhow::Result<Tensor> {
    let seed =
        name.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
    let (mut rng, count) = (fastrand::Rng::with_seed(seed), 0..ty.elements());
    Ok(match ty.dtype {
        DType::Int8 => Tensor::new(&*ty.shape, count.map(|_| rng.i8(..)).collect::<Vec<_>>()),
        DType::Int32 => {
            Tensor::new(&*ty.shape, count.map(|_| rng.i32(-4096..4096)).collect::<Vec<_>>())
        }
    }?)
}
