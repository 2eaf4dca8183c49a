//! Starts the binary and looks at what it said.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// A finished `vta-run`.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `vta-run` in `folder`.
pub fn vta_run(folder: &Path, arguments: &[&str]) -> Ran {
    let output = Command::new(env!("CARGO_BIN_EXE_vta-run"))
        .current_dir(folder)
        // No test may see this machine's own devices.
        .env("VTA_SYSTEM_ROOT", folder)
        .args(arguments)
        .output()
        .unwrap();
    output.into()
}

impl From<Output> for Ran {
    fn from(output: Output) -> Ran {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

/// The corpus, for tests that are ignored unless asked for.
pub fn corpus() -> PathBuf {
    std::env::var_os("VTA_CORPUS").expect("VTA_CORPUS must name the corpus folder").into()
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Ran {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output or error has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(text), "no `{text}` in:\n{said}");
        self
    }

    /// Each line of standard output, as JSON.
    pub fn reports(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
