//! Real streams give the results of fsim and of the two hardware cores, with every set of kernels.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use vta_hw_config::Core;
use vta_isa::FindingKind;
use vta_job::{Job, Outcome, RunError};
use vta_sim::{Mode, Options, kernel_sets};

use crate::support::{options, target};

fn run(job: &Job, core: Core, options: Options) -> Result<Outcome, RunError> {
    job.run(&*vta_sim::open(*job.config(), target(core), options).unwrap())
}

/// Holds one job to what its row says that a core does: `same`, `differs` or `stops`.
fn assert_behaves(path: &Path, core: Core, behaviour: &str) {
    let job = Job::load(path).unwrap();
    let mut timing = Options::default();
    timing.mode = Mode::Timing;
    let timed = run(&job, core, timing);
    let steps = timed.as_ref().map_or(0, |outcome| outcome.counters.unwrap().gemm_counter);
    for set in kernel_sets() {
        if steps > 60_000 && ["plain", "portable"].contains(&set) {
            continue;
        }
        let case = format!("{} on {core} with {set}", path.display());
        let outcome = match (run(&job, core, options(set, 2)), &timed) {
            (Err(RunError::Fault(fault)), Err(RunError::Fault(timed))) => {
                assert_eq!((behaviour, fault.kind), ("stops", FindingKind::Unportable), "{case}");
                assert_eq!(fault, *timed, "{case}");
                continue;
            }
            (outcome, _) => outcome.expect(&case),
        };
        let timed = timed.as_ref().expect(&case);
        assert_eq!((outcome.cycles, outcome.counters), (timed.cycles, timed.counters), "{case}");
        if behaviour == "differs" {
            let expected = fs::read(path.with_file_name(format!("out.{core}.bin"))).unwrap();
            assert!(outcome.stored.values().any(|stored| *stored == expected), "{case}");
            assert!(!outcome.findings.is_empty(), "{case} does not say why it differs");
        } else {
            assert_eq!((behaviour, outcome.mismatches.len()), ("same", 0), "{case}");
        }
    }
}

fn assert_table_holds(folder: &Path) {
    let table = fs::read_to_string(folder.join("reference.csv")).unwrap();
    let mut lines = table.lines().map(|line| line.split(','));
    let heading = lines.next().unwrap();
    let rows: Vec<BTreeMap<_, _>> = lines.map(|line| heading.clone().zip(line).collect()).collect();
    assert!(!rows.is_empty());
    for row in rows {
        for (core, behaviour) in Core::ALL.into_iter().zip(["same", row["hls"], row["chisel"]]) {
            if !behaviour.is_empty() {
                assert_behaves(&folder.join(row["job"]), core, behaviour);
            }
        }
    }
}

#[test]
fn each_core_gives_its_measured_result() {
    assert_table_holds(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/measured"));
}

#[test]
#[ignore = "needs the corpus"]
fn the_corpus_agrees_with_every_set_of_kernels() {
    assert_table_holds(Path::new(&std::env::var_os("VTA_CORPUS").expect("VTA_CORPUS is not set")));
}
