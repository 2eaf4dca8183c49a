//! Configurations and targets, each then used for a starter's stream.
#![no_main]

use vta_hw_config::{Config, ConfigFile, Target};
use vta_job::Job;
use vta_sim::Mode;

const PROGRAM: &str = include_str!("../seeds/assembly/matmul.vta");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = vta_fuzz::text(bytes) else { return };
    if let Ok(file) = ConfigFile::from_json(&text) {
        assert_eq!(ConfigFile::from_object(&file.config.to_object()).unwrap().config, file.config);
        assert_eq!(Config::from_json(&text).unwrap(), file.config);
        Job::from_assembly(PROGRAM, &file).iter().for_each(vta_fuzz::exercise);
    }
    if let Ok(target) = Target::from_json(&text) {
        let job = Job::from_assembly(PROGRAM, &Default::default()).unwrap();
        drop(vta_fuzz::simulate(&job, &target, Mode::Timing, None));
    }
});
