//! Times the checker on the jobs named, or else on ever longer double-buffered streams.
//!
//! ```sh
//! cargo bench -p vta-job --bench check -- [JOB...]
//! ```

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use vta_hw_config::{ConfigFile, Core};
use vta_job::Job;

const START: &str = "\
.buffer data size=1048576
.uops kernel
uop
uop dst=256 src=256
load uop dram=kernel size=1x2
load wgt dram=data size=1x1
nop compute push_prev
nop compute push_prev
nop store push_prev
nop store push_prev
";
const END: &str = "nop load pop_next\nnop load pop_next\nnop compute pop_next\nfinish pop_next";

/// Five instructions for each tile. Loads and stores share a buffer, which is the slow case.
fn pipeline(instructions: usize) -> Result<Job, Box<dyn Error>> {
    let tile = |nth: usize| {
        let (half, sram, dram) = (nth % 2, nth % 2 * 256, nth % 64 * 512 + 16);
        let nest = format!("uops={half}..{} loops=16x16 dst=16,1 src=16,1", half + 1);
        format!(
            "load inp sram={sram} dram=data+{dram} size=1x256 pop_next push_next
             gemm reset {nest} pop_next
             gemm {nest} pop_prev push_prev
             alu shr {nest} imm=4 push_next
             store out sram={sram} dram=data+{} size=1x256 pop_prev push_prev\n",
            dram + 256
        )
    };
    let tiles: String = (0..instructions / 5).map(tile).collect();
    Ok(Job::from_assembly(&[START, &tiles, END].concat(), &ConfigFile::default())?)
}

fn measure(name: &str, job: &Job) {
    let once = |_| {
        let started = Instant::now();
        let findings = black_box(job).check(Core::Chisel).len();
        (started.elapsed(), findings)
    };
    let (best, findings) = (0..7).map(once).min().unwrap_or_default();
    println!("{name}: {:.3} ms, {findings} findings", best.as_secs_f64() * 1e3);
}

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, paths): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    for path in &paths {
        measure(path, &Job::load(Path::new(path))?);
    }
    for instructions in [1000, 10_000, 100_000, 1_000_000].into_iter().filter(|_| paths.is_empty())
    {
        measure(&format!("{instructions} instructions"), &pipeline(instructions)?);
    }
    Ok(())
}
