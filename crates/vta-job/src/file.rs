//! The job file, format 1.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use vta_hw_config::{ConfigFile, files};
use vta_isa::DeviceAddress;

use crate::{Job, JobBuffer, JobError, npy};

pub(crate) const FORMAT: u64 = 1;
const MAX_JOB_FILE_BYTES: u64 = 16 << 20;

/// The keys of a JSON object, in any letter case.
struct Keys(Map<String, Value>);

impl Keys {
    fn of(value: Value) -> Result<Keys, String> {
        let Value::Object(object) = value else {
            return Err("expected a JSON object, in braces".into());
        };
        let mut keys = Map::new();
        for (key, value) in object {
            if keys.insert(key.to_lowercase(), value).is_some() {
                return Err(format!("key `{}` is given twice", key.escape_debug()));
            }
        }
        Ok(Keys(keys))
    }

    fn allow(&self, known: &[&str]) -> Result<(), String> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => {
                Err(format!("unknown key `{}`; expected {}", key.escape_debug(), known.join(", ")))
            }
            None => Ok(()),
        }
    }

    fn take<T>(
        &mut self,
        key: &str,
        wanted: &str,
        read: fn(Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let value = self.0.remove(key).filter(|value| !value.is_null());
        value
            .map(|value| read(value).ok_or_else(|| format!("`{key}` must be {wanted}")))
            .transpose()
    }

    fn number(&mut self, key: &str) -> Result<Option<u64>, String> {
        self.take(key, "a whole number of 0 or more, or a string such as \"0x1000\"", |value| {
            let text =
                value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
            match text.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok(),
                None => text.strip_suffix(".0").unwrap_or(&text).parse().ok(),
            }
        })
    }

    fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        self.take(key, "a string", |value| serde_json::from_value(value).ok())
    }
}

fn required<T>(key: &str, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("`{key}` is missing"))
}

/// A buffer as the file describes it, before any of its data is read.
struct Entry {
    name: String,
    address: DeviceAddress,
    size: Option<u64>,
    file: Option<PathBuf>,
    expect: Option<PathBuf>,
}

impl Entry {
    fn parse(value: Value, folder: &Path) -> Result<Entry, String> {
        let mut keys = Keys::of(value)?;
        keys.allow(&["name", "address", "file", "size", "expect"])?;
        let entry = Entry {
            name: required("name", keys.text("name")?)?,
            address: DeviceAddress(required("address", keys.number("address")?)?),
            size: keys.number("size")?,
            file: keys.text("file")?.map(|path| folder.join(path)),
            expect: keys.text("expect")?.map(|path| folder.join(path)),
        };
        if entry.size.is_none() && entry.file.is_none() {
            Err("it needs a `file` or a `size`".into())
        } else {
            Ok(entry)
        }
    }

    /// Lets a job past the limit be refused before anything is read.
    fn size_on_disk(&self) -> u64 {
        let length = |path: &Option<PathBuf>| Some(fs::metadata(path.as_ref()?).ok()?.len());
        [self.size, length(&self.file), length(&self.expect)]
            .into_iter()
            .flatten()
            .max()
            .unwrap_or(0)
    }

    fn read(&self) -> Result<JobBuffer, String> {
        let mut buffer = JobBuffer::new(
            &self.name,
            self.address,
            self.file.as_deref().map_or(Ok(Vec::new()), read_data)?,
        );
        if let Some(size) = self.size {
            buffer.size =
                usize::try_from(size).map_err(|_| format!("{size} bytes do not fit this host"))?;
        }
        buffer.expect = self.expect.as_deref().map(read_data).transpose()?;
        Ok(buffer)
    }
}

fn read_data(path: &Path) -> Result<Vec<u8>, String> {
    // A pipe or a terminal would block, and a device might never end.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(format!("{}: not a regular file", path.display()));
    }
    let bytes = files::read_bytes(path, Job::MAX_BYTES).map_err(|error| error.to_string())?;
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return Ok(bytes);
    }
    let refuse = |cause| format!("{}: {cause}", path.display());
    let array = npy::Array::from_bytes(&bytes).map_err(|error| refuse(error.to_string()))?;
    if array.element().bytes() > 4 {
        return Err(refuse(format!(
            "VTA has no {} values; convert the array with astype",
            array.element()
        )));
    }
    Ok(array.into_data())
}

impl Job {
    /// Reads a job file and the files that it names.
    pub fn load(path: &Path) -> Result<Job, JobError> {
        let text = files::read_text(path, MAX_JOB_FILE_BYTES).map_err(JobError::new)?;
        Job::from_json(&text, path.parent().unwrap_or(Path::new("")))
            .map_err(|error| error.in_file(path))
    }

    /// Reads a job file's text, whose relative paths start at `folder`.
    pub fn from_json(text: &str, folder: &Path) -> Result<Job, JobError> {
        let (config, entries, launch) = parse(text, folder).map_err(JobError::new)?;
        Job::check_size(entries.len(), entries.iter().map(Entry::size_on_disk))?;
        let read = |entry: &Entry| {
            entry.read().map_err(|cause| {
                JobError::new(format!("buffer `{}`: {cause}", entry.name.escape_debug()))
            })
        };
        let buffers = entries.iter().map(read).collect::<Result<_, _>>()?;
        Ok(Job::new(config.config, buffers, &launch)?.with_target(config.target))
    }
}

fn parse(text: &str, folder: &Path) -> Result<(ConfigFile, Vec<Entry>, Vec<String>), String> {
    let mut keys =
        Keys::of(serde_json::from_str(text).map_err(|error| format!("not a job file: {error}"))?)?;
    // The version comes first: a later format may have keys that this one lacks.
    let format = required("format", keys.number("format")?)?;
    if format != FORMAT {
        return Err(format!("job format {format} is unknown; this release reads format {FORMAT}"));
    }
    keys.allow(&["format", "config", "buffers", "launch"])?;
    let config = match keys.take("config", "an object or a path", Some)? {
        None => Ok(ConfigFile::default()),
        Some(Value::Object(object)) => ConfigFile::from_object(&object),
        Some(Value::String(path)) => ConfigFile::load(&folder.join(path)),
        Some(_) => return Err("`config` must be an object or a path".into()),
    };
    let config = config.map_err(|error| format!("config: {error}"))?;
    let buffers: Vec<Value> = required(
        "buffers",
        keys.take("buffers", "a list", |list| serde_json::from_value(list).ok())?,
    )?;
    let entry = |(position, value)| {
        Entry::parse(value, folder).map_err(|cause| format!("buffers[{position}]: {cause}"))
    };
    let entries = buffers.into_iter().enumerate().map(entry).collect::<Result<_, _>>()?;
    let launch =
        keys.take("launch", "a list of buffer names", |list| serde_json::from_value(list).ok())?;
    Ok((config, entries, required("launch", launch)?))
}
