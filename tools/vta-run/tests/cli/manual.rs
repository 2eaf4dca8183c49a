//! The commands that the README and the manual show do what those pages say.
//!
//! In a `console` block each `$` line must print the lines below it, in that order, where `...`
//! stands for any rest of a line or, alone, for any lines. With no lines below it, it must succeed.
//! The README's `sh` blocks are run too. Those of other pages need a board or the reader's own
//! files, so a unit test in `src/manual.rs` only parses them.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The binary under test stands in for the one that this builds.
const CARGO_RUN: &str = "cargo run -p vta-run -- ";
/// CI runs these itself, and they would start this test again or install a program.
const RUN_BY_CI: [&str; 2] =
    ["cargo test --workspace", "cargo install --locked --path tools/vta-run"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Whether it succeeded, and all that it printed.
fn shell(line: &str, folder: &Path) -> (bool, String) {
    let (line, folder) = match line.strip_prefix(CARGO_RUN) {
        Some(arguments) => (format!("vta-run {arguments}"), root()),
        None => (line.into(), folder),
    };
    let binaries = Path::new(env!("CARGO_BIN_EXE_vta-run")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec 2>&1; {line}")]).current_dir(folder).env("PATH", path);
    // No test may see this machine's own devices.
    command.env("VTA_SYSTEM_ROOT", folder);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([], _) => printed.is_empty(),
        ([first, rest @ ..], _) if first.trim() == "..." => {
            (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..]))
        }
        ([first, rest @ ..], [line, lines @ ..]) => {
            first
                .strip_suffix("...")
                .map_or(first.trim_end() == line.trim_end(), |start| line.starts_with(start))
                && matches(rest, lines)
        }
        (_, []) => false,
    }
}

/// Runs a page's commands in one fresh folder, and counts them.
fn follow(page: &str) -> usize {
    let (text, folder) =
        (fs::read_to_string(root().join(page)).unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(root().join("examples"), folder.path().join("examples")).unwrap();
    let mut commands = 0;
    for block in text.split("```").skip(1).step_by(2) {
        let script = block.strip_prefix("sh\n").filter(|_| page == "README.md");
        for line in script.into_iter().flat_map(str::lines) {
            if !RUN_BY_CI.iter().any(|command| line.starts_with(command)) {
                let (succeeded, printed) = shell(line, folder.path());
                assert!(succeeded, "{page}: {line}\n{printed}");
                commands += 1;
            }
        }
        for exchange in
            block.strip_prefix("console").into_iter().flat_map(|block| block.split("\n$ ").skip(1))
        {
            let lines: Vec<&str> = exchange.trim_end().lines().collect();
            let (succeeded, printed) = shell(lines[0], folder.path());
            assert!(
                if lines.len() == 1 {
                    succeeded
                } else {
                    matches(&lines[1..], &Vec::from_iter(printed.trim_end().lines()))
                },
                "{page}: {}\n{printed}",
                lines[0]
            );
            commands += 1;
        }
    }
    commands
}

#[test]
fn the_readmes_commands_work() {
    assert!(follow("README.md") >= 3);
}

fn pages() -> Vec<PathBuf> {
    let files = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CHANGELOG.md"].map(|name| root().join(name));
    files.chain(others).filter(|path| path.is_file()).collect()
}

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let pages = pages().into_iter().filter(|page| !page.ends_with("README.md"));
    let commands: usize = pages.map(|page| follow(page.to_str().unwrap())).sum();
    assert!(commands >= 30, "{commands}");
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || letter == '-').collect()
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            if link.contains("://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let leads_somewhere =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            assert!(leads_somewhere, "{}: {link}", page.display());
        }
    }
}

#[test]
fn every_commands_help_has_an_example() {
    let (_, help) = shell("vta-run --help", root());
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.len() > 10, "{help}");
    for command in commands {
        let (_, help) = shell(&format!("vta-run {command} --help"), root());
        assert!(
            help.contains("Example") && help.contains(&format!(" vta-run {command}")),
            "{help}"
        );
    }
}
