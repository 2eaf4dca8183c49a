//! Assembly text.
#![no_main]

use vta_job::Job;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The text may name files, and the fuzzer is not to wander through this machine's.
    let Some(text) = vta_fuzz::text(bytes).filter(|text| !text.contains('/')) else { return };
    Job::from_assembly(&text, &Default::default()).iter().for_each(vta_fuzz::exercise);
});
