use vta_hw_config::{Config, Encoding};
use vta_tests::{conformance, noncoherent};

use crate::support::{simulator, strict};

#[test]
fn every_simulated_core_conforms() {
    for target in ["sim", "tsim", "pynq"] {
        conformance::run(&simulator(Config::default(), target));
    }
}

#[test]
fn other_geometries_and_the_old_encoding_conform() {
    let batched = Config::from_json(r#"{"LOG_BATCH": 2, "LOG_BLOCK": 3}"#).unwrap();
    for config in [batched, Config::default().with_encoding(Encoding::V1).unwrap()] {
        conformance::run(&simulator(config, "sim"));
    }
}

#[test]
fn a_device_behind_a_cache_conforms() {
    conformance::run(&noncoherent::behind_cache(simulator(Config::default(), "sim")));
}

#[test]
fn a_wrapper_conforms_and_the_suites_streams_are_sound() {
    conformance::run(&strict(simulator(Config::default(), "pynq")).0);
}
