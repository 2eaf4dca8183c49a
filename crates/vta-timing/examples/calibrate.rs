//! Fits some of a target's timing parameters to times measured on a board.
//!
//! `cargo run --release -p vta-timing --example calibrate -- pynq TIMES.csv FOLDER PARAMETER...`
//!
//! `TIMES.csv` has the columns `job` and `seconds`; the jobs' paths start from `FOLDER`.

use std::error::Error;
use std::path::Path;

use serde_json::Value;
use vta_hw_config::Target;
use vta_isa::Instruction;
use vta_job::Job;
use vta_timing::Model;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Measurement {
    name: String,
    job: Job,
    streams: Vec<Vec<Instruction>>,
    seconds: f64,
}

impl Measurement {
    /// The model's time over the measured one, less 1.
    fn error(&self, target: &Target) -> Result<f64> {
        let (mut model, mut cycles) = (Model::new(self.job.config(), target), 0);
        for (stream, buffer) in self.streams.iter().zip(self.job.launches()) {
            cycles += model.cycles(stream, buffer.address)?;
        }
        Ok(target.timing.seconds(cycles) / self.seconds - 1.0)
    }
}

fn mean_error(target: &Target, measurements: &[&Measurement]) -> Result<f64> {
    let errors = measurements.iter().map(|measurement| Ok(measurement.error(target)?.abs()));
    Ok(errors.sum::<Result<f64>>()? / measurements.len() as f64)
}

/// Moves all parameters at once, in ever smaller steps, while the mean error falls.
fn fit(start: &Target, parameters: &[String], measurements: &[&Measurement]) -> Result<Target> {
    let mut best = (mean_error(start, measurements)?, start.clone());
    let mut step = 64;
    while step > 0 {
        let (error_before, centre) = (best.0, serde_json::to_value(&best.1)?);
        for mut directions in 0..3_i64.pow(parameters.len().try_into()?) {
            let mut file = centre.clone();
            for name in parameters {
                let value = file["timing"][name].as_i64().ok_or(format!("no count `{name}`"))?;
                file["timing"][name] = Value::from(value + step * (directions % 3 - 1));
                directions /= 3;
            }
            let Ok(target) = Target::from_json(&file.to_string()) else { continue };
            let error = mean_error(&target, measurements)?;
            if error < best.0 {
                best = (error, target);
            }
        }
        if best.0 == error_before {
            step /= 2;
        }
    }
    Ok(best.1)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [target, times, folder, parameters @ ..] = &arguments[..] else {
        return Err("usage: calibrate TARGET TIMES.csv FOLDER PARAMETER...".into());
    };
    let mut measurements = Vec::new();
    for row in csv::Reader::from_path(times)?.deserialize() {
        let (name, seconds): (String, f64) = row?;
        let job = Job::load(&Path::new(folder).join(&name))?;
        measurements.push(Measurement { streams: job.streams()?, name, job, seconds });
    }
    let (start, all) = (Target::resolve(target)?, Vec::from_iter(&measurements));
    let fitted = fit(&start, parameters, &all)?;

    eprintln!(" fitted  left out  job");
    let mut held_out = 0.0;
    for (position, measurement) in all.iter().enumerate() {
        let others = [&all[..position], &all[position + 1..]].concat();
        let errors = [&fitted, &fit(&start, parameters, &others)?].map(|it| measurement.error(it));
        let [seen, unseen] = errors;
        let (seen, unseen) = (100.0 * seen?, 100.0 * unseen?);
        eprintln!("{seen:+6.1}%   {unseen:+6.1}%  {}", measurement.name);
        held_out += unseen.abs() / all.len() as f64;
    }
    eprintln!("{:6.1}%   {held_out:6.1}%  mean", 100.0 * mean_error(&fitted, &all)?);
    println!("{}", serde_json::to_string_pretty(&fitted)?);
    Ok(())
}
