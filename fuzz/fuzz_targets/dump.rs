//! TVM's debug dump.
#![no_main]

use vta_job::Job;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = vta_fuzz::text(bytes) else { return };
    Job::from_tvm_dump(&text, &Default::default()).iter().for_each(vta_fuzz::exercise);
});
