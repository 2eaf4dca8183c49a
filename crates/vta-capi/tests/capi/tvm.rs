//! An unmodified TVM 0.18, with only this library swapped in.
//!
//! `TVM_HOME` is its source folder, built with LLVM. `TVM_PYTHON` is an interpreter that has its
//! dependencies, pytest and NumPy below 2.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{make, replay_recording, succeed};

#[test]
#[ignore = "needs a built TVM 0.18 in TVM_HOME"]
fn its_tests_benchmarks_and_tutorials_pass() {
    let tvm = PathBuf::from(env::var_os("TVM_HOME").expect("set TVM_HOME to a built TVM 0.18"));
    let scratch = TempDir::new().unwrap();
    make("tvm", &[("TVM", &tvm), ("OUT", scratch.path())]);
    let python = || {
        let mut python = Command::new(env::var_os("TVM_PYTHON").unwrap_or("python3".into()));
        python.current_dir(scratch.path()).env("TVM_LIBRARY_PATH", scratch.path());
        python.env(
            "PYTHONPATH",
            env::join_paths([tvm.join("python"), tvm.join("vta/python")]).unwrap(),
        );
        python.env("TOPHUB_LOCATION", "NONE").env("PYTHONDONTWRITEBYTECODE", "1");
        python
    };
    let shown = |command: &mut Command| {
        let output = succeed(command);
        println!("{command:?}\n{output}");
        output
    };
    let pytest = |file: &Path, selection: &str| {
        shown(
            python()
                .args(["-m", "pytest", "-qs", "-p", "no:cacheprovider", "-k", selection])
                .arg(file),
        )
    };
    let tests = tvm.join("vta/tests/python");

    pytest(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tvm/test_adapter.py"), "");
    assert!(pytest(&tests.join("unittest/test_vta_insn.py"), "").contains("7 passed"));
    pytest(&tests.join("integration/test_benchmark_gemm.py"), "");
    // This one passes whatever it computes, so its verdicts are counted.
    let conv2d = pytest(&tests.join("integration/test_benchmark_topi_conv2d.py"), "not arm_cpu");
    assert_eq!(conv2d.matches("VTA CONV2D TEST PASSED").count(), 10);

    let recording = scratch.path().join("jobs");
    for tutorial in [
        "vta_get_started",
        "matrix_multiply",
        "optimize/matrix_multiply_opt",
        "optimize/convolution_opt",
    ] {
        let script = tvm.join(format!("vta/tutorials/{tutorial}.py"));
        let output = shown(python().arg(script).env("VTA_RECORD", &recording));
        assert!(output.contains("Successful"));
    }
    assert_eq!(replay_recording(&recording), 4);
}
