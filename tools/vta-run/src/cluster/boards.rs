//! `devices`, `doctor` and `program` on every board of an MPI job.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};
use vta_hw_config::files;
use vta_workers::{Session, Setup, args};

use super::LinkFlags;
use super::parcel::{self, Refusal};
use crate::boards::{self, Command, Report};
use crate::output;
use crate::status::Status;

/// The largest bitstreams of the supported boards have about 20 MB.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// A machine's name, and how the command went there.
type Outcome = (String, Result<Report, Refusal>);

/// Carries a command out on each rank, with rank 0's files, and prints the reports by rank.
pub(crate) fn on_every_rank(mut command: Command) -> anyhow::Result<Status> {
    let cluster = LinkFlags::default().cluster(None)?;
    let own = command.clone();
    let setup = Setup::without_devices().function("board", move |worker, call| {
        let report = match worker.id() {
            0 => boards::report(&own),
            _ => report_with_files(own.clone(), call.bytes(0)?),
        };
        let outcome: Outcome = (machine_name(), report.map_err(Refusal::from));
        Ok(serde_json::to_vec(&outcome)?.into())
    });
    let control = |session: &Session| {
        let read = |path: &mut PathBuf| files::read_bytes(path, MAX_FILE_BYTES);
        let files: Vec<_> = command.files().into_iter().map(read).collect::<Result<_, _>>()?;
        let parcel = parcel::pack(&(), &files.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let mut status = Status::Success;
        let outcomes = session.get_all(&session.call_named("board", args![parcel])?)?;
        for (rank, outcome) in outcomes.into_iter().enumerate() {
            let outcome = serde_json::from_slice(&outcome.into_bytes()?)?;
            status = status.max(print(rank, outcome, command.wants_json()));
        }
        anyhow::Ok(status)
    };
    Ok(cluster.run(&setup, control)?.unwrap_or_default())
}

/// The files keep their names, since a bitstream's name states its geometry.
fn report_with_files(mut command: Command, parcel: &[u8]) -> anyhow::Result<Report> {
    let ((), files) = parcel::unpack(parcel)?;
    let mut folders = Vec::new();
    for (path, bytes) in command.files().into_iter().zip(files) {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        *path = folder.path().join(path.file_name().context("a file has no name")?);
        fs::write(&*path, bytes).with_context(|| path.display().to_string())?;
        folders.push(folder);
    }
    boards::report(&command)
}

fn machine_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname");
    name.map_or("unnamed".into(), |name| name.trim().into())
}

fn print(rank: usize, (machine, report): Outcome, as_json: bool) -> Status {
    let (text, details, status) = match report {
        Ok(Report { passed, text, json }) => {
            (text, json, if passed { Status::Success } else { Status::DeviceFailed })
        }
        Err(Refusal { message, status }) => {
            (format!("error: {message}"), json!({ "error": message }), status)
        }
    };
    if as_json {
        let mut line = json!({ "rank": rank, "machine": machine });
        if let (Value::Object(line), Value::Object(details)) = (&mut line, details) {
            line.extend(details);
        }
        output::line(line);
    } else {
        output::line(format_args!("rank {rank} ({machine})\n  {}", text.replace('\n', "\n  ")));
    }
    status
}
