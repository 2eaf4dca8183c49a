use std::fs;

use serde_json::json;

use super::{edit, with_starter};
use crate::support::vta_run;

#[test]
fn a_scratchpad_is_shown_as_it_is_after_any_instruction() {
    let folder = with_starter("add-relu");
    let values = |file: &str| -> Vec<i32> {
        let bytes = fs::read(folder.path().join("add-relu").join(file)).unwrap();
        bytes.as_chunks().0[16..32].iter().copied().map(i32::from_le_bytes).collect()
    };
    let a = values("a.bin");
    let sum: Vec<_> = a.iter().zip(values("b.bin")).map(|(a, b)| a + b).collect();
    let clipped: Vec<_> = sum.iter().map(|&sum| sum.max(0)).collect();
    for (position, expected) in [("0", vec![0; 16]), ("2", a), ("3", sum), ("0:4", clipped)] {
        let flags =
            ["add-relu", "--stop-after", position, "--dump", "acc", "--entries", "1", "--json"];
        let report = &vta_run(folder.path(), &flags).exits(0).reports()[0];
        assert_eq!(
            report["dump"]["acc"],
            json!([{"entry": 1, "values": [expected]}]),
            "after {position}"
        );
    }
}

#[test]
fn dumps_have_their_tensor_shape() {
    let folder = with_starter("matmul");
    let ran =
        vta_run(folder.path(), &["matmul", "--stop-after", "2", "--dump", "uop,wgt"]).exits(0);
    let ran = ran
        .says("`load uop sram=0 dram=kernel size=1x2`")
        .says("1: uop dst=1 src=0 wgt=2")
        .says("16x16 of 8 bits");
    let rows: Vec<_> =
        ran.stdout.lines().skip_while(|line| !line.starts_with("WGT")).skip(1).collect();
    let shown: Vec<i8> = rows
        .iter()
        .flat_map(|row| row[7..].split_whitespace())
        .map(|value| value.parse().unwrap())
        .collect();
    let weights = fs::read(folder.path().join("matmul/wgt.bin")).unwrap();
    assert_eq!((rows.len(), shown), (64, weights.iter().map(|byte| byte.cast_signed()).collect()));
}

#[test]
fn what_cannot_be_shown_is_refused() {
    let folder = with_starter("matmul");
    let run =
        |flags: &[&str]| vta_run(folder.path(), &[&["matmul", "--dump", "acc"], flags].concat());
    run(&["--stop-after", "10"]).exits(2).says("has 10 instructions");
    run(&["--stop-after", "1:0"]).exits(2).says("launches 0 to 0");
    run(&["--entries", "2047..2049"]).exits(2).says("0 to 2047");
    run(&["--mode", "timing"]).exits(2);
    // A later fault does not hide what came before it.
    edit(&folder.path().join("matmul/matmul.vta"), "pop_prev push_prev", "pop_prev");
    run(&["--stop-after", "4"]).exits(0);
    run(&[]).exits(3).says("deadlock");
}
