//! The crates depend on one another only as `docs/architecture.md` says.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The row of each folder in the page's table, counted from the top.
fn rows(page: &str) -> BTreeMap<&str, usize> {
    let cells = page
        .lines()
        .take_while(|line| *line != "## Rules")
        .filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    cells
        .enumerate()
        .flat_map(|(row, cell)| {
            cell.split(',').map(move |folder| (folder.trim_matches([' ', '`']), row))
        })
        .collect()
}

#[test]
fn a_crate_uses_only_crates_in_rows_below_its_own() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows = rows(&page);
    let row_of = |folder: &Path| {
        let folder = folder.strip_prefix(root).unwrap().to_str().unwrap();
        *rows.get(folder).unwrap_or_else(|| panic!("{folder} is not in the table"))
    };

    let arguments = ["metadata", "--format-version", "1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(root).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert_eq!(packages.len(), rows.len(), "the table should list each crate once");
    for package in packages {
        let own = row_of(Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap());
        for dependency in package["dependencies"].as_array().unwrap() {
            if let Some(folder) =
                dependency["path"].as_str().filter(|_| dependency["kind"] != "dev")
            {
                assert!(
                    row_of(Path::new(folder)) > own,
                    "{} uses {}",
                    package["name"],
                    dependency["name"]
                );
            }
        }
    }
}
