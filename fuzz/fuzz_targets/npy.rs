//! NumPy's array files.
#![no_main]

use vta_job::npy::Array;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(array) = Array::from_bytes(bytes) else { return };
    let mut written = Vec::new();
    array.write_to(&mut written).unwrap();
    assert_eq!(Array::from_bytes(&written).unwrap(), array);
});
