//! Shards the tensors of a safetensors file over the workers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use vta_collectives::{DataType, even_parts};

use crate::error::Result;
use crate::{DRef, Error, HostTensor, Scope, Session, Value};

/// The longest header that is read, which holds about a hundred thousand tensors.
const MAX_HEADER_BYTES: u64 = 16 << 20;
const LENGTH_BYTES: u64 = 8;

/// Which part of a tensor each worker gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharding {
    /// Everyone gets all of it.
    Replicated,
    /// It is split along this axis over all workers, as by [`even_parts`].
    Split(usize),
    /// It is split along this axis within each group, so every group has all of it.
    SplitInGroups(usize),
}

/// A safetensors file on the controller's machine. One tensor at a time is in memory.
#[derive(Debug)]
pub struct Weights {
    path: PathBuf,
    file: File,
    data_start: u64,
    index: Metadata,
}

impl Weights {
    /// Opens a file and reads its index.
    pub fn open(path: impl AsRef<Path>) -> Result<Weights> {
        let path = path.as_ref();
        let open = || -> Result<Weights, crate::BoxError> {
            let mut file = File::open(path)?;
            let (size, mut length) = (file.metadata()?.len(), [0; 8]);
            file.read_exact(&mut length).map_err(|_| "it is too short for a safetensors file")?;
            let length = u64::from_le_bytes(length);
            if length > MAX_HEADER_BYTES.min(size.saturating_sub(LENGTH_BYTES)) {
                let limit = MAX_HEADER_BYTES >> 20;
                return Err(format!(
                    "it is no safetensors file with a header of up to {limit} MiB"
                )
                .into());
            }
            let mut header = Vec::new();
            (&file).take(length).read_to_end(&mut header)?;
            let index: Metadata = serde_json::from_slice(&header)
                .map_err(|error| format!("its safetensors header is invalid: {error}"))?;
            let data_start = LENGTH_BYTES + length;
            let (stated, found) = (index.data_len() as u64, size - data_start);
            if stated != found {
                return Err(
                    format!("its header lists {stated} bytes of data, but it has {found}").into()
                );
            }
            Ok(Weights { path: path.into(), file, data_start, index })
        };
        open().map_err(|cause| Error::Weights { path: path.into(), cause: cause.to_string() })
    }

    /// The tensors' names, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.index.offset_keys()
    }

    /// Reads one tensor.
    pub fn read(&mut self, name: &str) -> Result<HostTensor> {
        let info =
            self.index.info(name).ok_or_else(|| self.error(name, "there is no such tensor"))?;
        let data_type = match info.dtype {
            Dtype::I8 => DataType::I8,
            Dtype::U8 | Dtype::BOOL => DataType::U8,
            Dtype::I16 => DataType::I16,
            Dtype::U16 => DataType::U16,
            Dtype::I32 => DataType::I32,
            Dtype::U32 => DataType::U32,
            Dtype::I64 => DataType::I64,
            Dtype::U64 => DataType::U64,
            Dtype::F32 => DataType::F32,
            Dtype::F64 => DataType::F64,
            other => return Err(self.error(name, format!("{other:?} elements are not supported"))),
        };
        let (start, end) = info.data_offsets;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(end - start).map_err(|error| self.error(name, error))?;
        (&self.file)
            .seek(SeekFrom::Start(self.data_start + start as u64))
            .and_then(|_| (&self.file).take((end - start) as u64).read_to_end(&mut bytes))
            .map_err(|error| self.error(name, error))?;
        HostTensor::new(&info.shape, data_type, bytes).map_err(|error| self.error(name, error))
    }

    /// Puts each worker's part of one tensor on its device.
    pub fn load(&mut self, session: &Session, name: &str, sharding: Sharding) -> Result<DRef> {
        let tensor = self.read(name)?;
        let (axis, parts) = match sharding {
            Sharding::Replicated => {
                return session.broadcast(&session.upload(&tensor)?, Scope::World);
            }
            Sharding::Split(axis) => (axis, session.workers()),
            Sharding::SplitInGroups(axis) => (axis, session.workers() / session.groups()),
        };
        let extent = tensor.layout.extent(axis).map_err(|error| self.error(name, error))?;
        let mut start = 0;
        let shard = |len| {
            start += len;
            tensor.slice(axis, start - len..start).map(Value::from)
        };
        let shards: Vec<_> =
            even_parts(extent, parts).into_iter().map(shard).collect::<Result<_>>()?;
        session.distribute(shards.iter().cycle().take(session.workers()).cloned())
    }

    /// [`load`](Self::load)s every tensor as `sharding` says for its name.
    pub fn load_all(
        &mut self,
        session: &Session,
        mut sharding: impl FnMut(&str) -> Sharding,
    ) -> Result<BTreeMap<String, DRef>> {
        let names = self.names();
        let load = |name: String| Ok((name.clone(), self.load(session, &name, sharding(&name))?));
        names.into_iter().map(load).collect()
    }

    fn error(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::Weights { path: self.path.clone(), cause: format!("`{name}`: {cause}") }
    }
}
