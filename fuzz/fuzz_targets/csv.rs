//! The address table of ONERA's compiler.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = vta_fuzz::text(bytes) else { return };
    drop(vta_job::AddressTable::parse(&text));
});
