//! The shared library, through its real clients: a Rust host, C programs and TVM.

mod installed;
mod tvm;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;

use vta::{Job, Options};

/// The library of this build, which Cargo puts beside the test.
fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(format!("{DLL_PREFIX}vta_capi{DLL_SUFFIX}"))
}

/// Runs a command that must succeed, and gives its standard output.
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}

fn make(goal: &str, settings: &[(&str, &Path)]) {
    let mut make = Command::new("make");
    make.args(["-C", env!("CARGO_MANIFEST_DIR"), goal])
        .arg(format!("LIBRARY={}", library().display()));
    succeed(make.args(settings.iter().map(|(name, path)| format!("{name}={}", path.display()))));
}

/// Runs each job of a recording against its recorded results, and gives their number.
fn replay_recording(folder: &Path) -> usize {
    let replay = |entry: std::io::Result<std::fs::DirEntry>| {
        let job = Job::load(&entry.unwrap().path().join("job.json")).unwrap();
        assert!(job.buffers().iter().any(|buffer| buffer.expect.is_some()));
        let outcome = job.run(&*vta::open("sim", &Options::new(*job.config())).unwrap()).unwrap();
        assert!(outcome.mismatches.is_empty(), "{:?}", outcome.mismatches);
    };
    folder.read_dir().unwrap().map(replay).count()
}

#[test]
fn the_library_conforms_as_a_lib_device() {
    let spec = format!("lib:{}", library().display());
    vta_tests::conformance::run(&vta::open(&spec, &Options::default()).unwrap());
}
