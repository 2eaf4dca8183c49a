//! What the driver keeps in `/run/vta`: locks, the record of what was loaded, and marks of hangs.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vta_hw_config::{Config, ConfigFile, files};

use crate::System;
use crate::error::{BoardError, During, PROGRAM_AGAIN, Result};
use crate::protocol::Clock;
use crate::system::Entry;

const FOLDER: &str = "run/vta";
const RECORD: &str = "fabric.json";
const FORMAT: u32 = 1;
/// A process that is ending, or a device that was just dropped, lets go within this.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) const FIRMWARE: &str = "lib/firmware";
pub(crate) const FPGA_MANAGER: &str = "sys/class/fpga_manager/fpga0";
/// The lock that devices share, and that programming takes for itself.
pub(crate) const FABRIC: &str = "fabric";

/// A lock between processes, which ends with its holder.
pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    pub(crate) fn exclusive(system: &System, name: &str, what: &str) -> Result<Lock> {
        Lock::take(system, name, File::try_lock, &format!("{what} is in use"))
    }

    pub(crate) fn sharing_fabric(system: &System) -> Result<Lock> {
        Lock::take(system, FABRIC, File::try_lock_shared, "the FPGA is being programmed")
    }

    fn take(
        system: &System,
        name: &str,
        try_lock: fn(&File) -> std::result::Result<(), TryLockError>,
        busy: &str,
    ) -> Result<Lock> {
        let folder = system.path(FOLDER);
        fs::create_dir_all(&folder).during("create", &folder)?;
        let path = folder.join(format!("{name}.lock"));
        // Reading is enough to lock a file that another user has made.
        let create = |_| File::options().append(true).create(true).open(&path);
        let file = File::open(&path).or_else(create).during("create", &path)?;
        let mut outcome = Ok(());
        let settled = Clock::start(LOCK_PATIENCE).until(|| {
            outcome = try_lock(&file);
            !matches!(outcome, Err(TryLockError::WouldBlock))
        });
        settled.map_err(|_| {
            let remedy =
                format!("wait for the process that `fuser {}` shows, or end it", path.display());
            BoardError::new(busy, remedy)
        })?;
        outcome.map_err(io::Error::from).during("lock", &path)?;
        Ok(Lock { _file: file })
    }
}

/// What `program` loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    boot_id: String,
    firmware_stamp: i64,
    pub(crate) file: String,
    pub(crate) sha256: String,
    config: Map<String, Value>,
    /// False until the fabric has answered, if nobody stated the encoding.
    pub(crate) encoding_is_known: bool,
}

fn boot_id(system: &System) -> Result<String> {
    Entry(system.path("proc/sys/kernel/random")).text("boot_id")
}

/// PYNQ and fpgautil both put a file here for each load, which is the only trace that they leave.
///
/// It sums the files' times. The newest would not do: these boards have no clock that survives a
/// power cut, so a new file can seem older than the image's own.
fn firmware_stamp(system: &System) -> i64 {
    let files = system.entries(FIRMWARE).into_iter().map(|entry| entry.0);
    let images = files.filter(|path| path.extension().is_some_and(|end| end == "bin"));
    let changes = images.chain([system.path(FIRMWARE)]).filter_map(|path| path.metadata().ok());
    let times =
        changes.map(|metadata| (metadata.mtime() << 30).wrapping_add(metadata.mtime_nsec()));
    times.fold(0, i64::wrapping_add)
}

fn write(path: &std::path::Path, bytes: &[u8]) -> Result<()> {
    files::write_atomically(path, bytes)
        .map_err(|error| BoardError::io("write", path, &error.cause))
}

fn remove(path: &std::path::Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.during("remove", path),
    }
}

impl Record {
    pub(crate) fn write(
        system: &System,
        (file, sha256): (&str, &str),
        config: Config,
        encoding_is_known: bool,
    ) -> Result<()> {
        let record = Record {
            format: FORMAT,
            boot_id: boot_id(system)?,
            firmware_stamp: firmware_stamp(system),
            file: file.into(),
            sha256: sha256.into(),
            config: config.to_object(),
            encoding_is_known,
        };
        write(
            &system.path(FOLDER).join(RECORD),
            format!("{:#}\n", serde_json::json!(record)).as_bytes(),
        )
    }

    pub(crate) fn erase(system: &System) -> Result<()> {
        remove(&system.path(FOLDER).join(RECORD))
    }

    /// The record and its configuration, if it still describes the fabric.
    pub(crate) fn current(system: &System) -> Result<(Record, Config)> {
        let no_evidence = |why: &str| {
            BoardError::new(
                format!("nothing shows that VTA is loaded: {why}"),
                "load it with `vta-run program FILE.bit`, or add `:loaded` to the device if you \
                 have loaded it by other means",
            )
        };
        let path = system.path(FOLDER).join(RECORD);
        if !path.exists() {
            return Err(no_evidence("no bitstream has been programmed since the last boot"));
        }
        let text = files::read_text(&path, files::MAX_SETTINGS_BYTES);
        let text = text.map_err(|error| BoardError::io("read", &path, &error.cause))?;
        let record =
            serde_json::from_str::<Record>(&text).ok().filter(|record| record.format == FORMAT);
        let config =
            record.as_ref().and_then(|record| ConfigFile::from_object(&record.config).ok());
        let (Some(record), Some(ConfigFile { config, .. })) = (record, config) else {
            return Err(no_evidence(&format!(
                "{} is no record of format {FORMAT}",
                path.display()
            )));
        };
        if record.boot_id != boot_id(system)? {
            Err(no_evidence("the last bitstream was programmed before this boot"))
        } else if record.firmware_stamp != firmware_stamp(system) {
            Err(no_evidence("/lib/firmware has changed, so another design may have replaced it"))
        } else {
            match Entry(system.path(FPGA_MANAGER)).text("state")?.as_str() {
                "operating" => Ok((record, config)),
                state => Err(no_evidence(&format!("the FPGA's state is `{state}`"))),
            }
        }
    }
}

/// A file that tells later processes that a launch on this accelerator was given up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HangMark(PathBuf);

impl HangMark {
    pub(crate) fn of(system: &System, key: &str) -> HangMark {
        HangMark(system.path(FOLDER).join(format!("{key}.hung")))
    }

    pub(crate) fn set(&self, registers: &str) -> Result<()> {
        write(&self.0, registers.as_bytes())
    }

    pub(crate) fn clear(&self) -> Result<()> {
        remove(&self.0)
    }

    pub(crate) fn require_absent(&self) -> Result<()> {
        match fs::read_to_string(&self.0) {
            Ok(registers) => Err(hung(&registers)),
            Err(_) => Ok(()),
        }
    }
}

pub(crate) fn hung(registers: &str) -> BoardError {
    BoardError::new(format!("an earlier launch never finished ({registers})"), PROGRAM_AGAIN)
}
