//! The commands that the README and the tutorial show do what those pages say.
//!
//! In an `sh` block each line must succeed. In a `console` block each `$` line must print the lines
//! below it, in that order, where `...` stands for any rest of a line or, alone, for any lines.
#![cfg(unix)]

use std::fs;
use std::path::Path;
use std::process::Command;

/// The binary under test stands in for the one that this builds.
const CARGO_RUN: &str = "cargo run --release -p vta-run -- ";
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
    let mut commands = 0;
    for block in text.split("```").skip(1).step_by(2) {
        for line in block.strip_prefix("sh\n").into_iter().flat_map(str::lines) {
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
            let (_, printed) = shell(lines[0], folder.path());
            assert!(
                matches(&lines[1..], &Vec::from_iter(printed.trim_end().lines())),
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

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    assert!(follow("docs/tutorial.md") >= 10);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let pages = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root().join("README.md")]).filter(|path| path.is_file()) {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            assert!(
                target.contains("://") || page.parent().unwrap().join(target).exists(),
                "{}: {target}",
                page.display()
            );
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
