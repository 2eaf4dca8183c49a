//! Medians, spread and ratios, as a table or as JSON.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::contender::Contender;
use crate::output;

/// The host times of one job on one device, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Times {
    best: f64,
    median: f64,
    /// The range of the middle half of the runs.
    spread: f64,
}

impl Times {
    /// Sums up at least one run.
    pub(super) fn of(mut seconds: Vec<f64>) -> Times {
        seconds.sort_by(f64::total_cmp);
        let quartile = |nth: usize| {
            let quarters = nth * (seconds.len() - 1);
            let (below, above) = (seconds[quarters / 4], seconds[quarters.div_ceil(4)]);
            below + (above - below) * (quarters % 4) as f64 / 4.0
        };
        Times { best: seconds[0], median: quartile(2), spread: quartile(3) - quartile(1) }
    }
}

/// One job on each device.
pub(super) struct Measured {
    pub(super) job: String,
    pub(super) times: Vec<Times>,
    /// Why the times are not to be trusted, if a result was wrong.
    pub(super) wrong: Option<String>,
}

/// How many times as fast the first device is as the second.
fn ratio(times: &[Times]) -> Option<f64> {
    times.get(1).map(|other| other.median / times[0].median)
}

impl Measured {
    pub(super) fn to_json(&self, contenders: &[Contender]) -> Value {
        let devices = contenders.iter().zip(&self.times).map(|(contender, times)| {
            json!({
                "device": contender.to_string(),
                "median_seconds": times.median,
                "best_seconds": times.best,
                "spread_seconds": times.spread,
            })
        });
        json!({
            "job": self.job,
            "devices": devices.collect::<Vec<_>>(),
            "ratio": ratio(&self.times),
            "correct": self.wrong.is_none(),
        })
    }
}

/// Prints each job's row as soon as it is measured.
pub(super) struct Table {
    name_width: usize,
    totals: Vec<Times>,
    rows: usize,
}

impl Table {
    pub(super) fn start(contenders: &[Contender], jobs: &[PathBuf], repeat: NonZeroU32) -> Table {
        let widths = jobs.iter().map(|job| job.to_string_lossy().chars().count());
        let name_width = widths.fold("total".len(), usize::max);
        let mut heading = format!("{:name_width$}", "job");
        for (label, contender) in ["A", "B"].into_iter().zip(contenders) {
            output::line(format_args!("{label} = {contender}"));
            heading += &format!("  {label} median ms   spread    best ms");
        }
        if contenders.len() > 1 {
            heading += "      B/A";
        }
        output::line(format_args!("{repeat} runs each; spread is the range of the middle half\n"));
        output::line(heading);
        Table { name_width, totals: vec![Times::default(); contenders.len()], rows: 0 }
    }

    pub(super) fn row(&mut self, measured: &Measured) {
        self.print(&measured.job, &measured.times);
        self.rows += 1;
        for (total, times) in self.totals.iter_mut().zip(&measured.times) {
            total.best += times.best;
            total.median += times.median;
            total.spread += times.spread;
        }
    }

    pub(super) fn finish(&self) {
        if self.rows > 1 {
            self.print("total", &self.totals);
        }
    }

    fn print(&self, name: &str, times: &[Times]) {
        let mut line = format!("{name:0$}", self.name_width);
        for Times { best, median, spread } in times {
            let percent = 100.0 * spread / median.max(f64::MIN_POSITIVE);
            line += &format!("{:13.3}{percent:8.1}%{:11.3}", 1e3 * median, 1e3 * best);
        }
        line.extend(ratio(times).map(|ratio| format!("{ratio:9.2}")));
        output::line(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let times = Times::of(vec![4.0, 900.0, 2.0, 1.0, 3.0]);
        assert_eq!(times, Times { best: 1.0, median: 3.0, spread: 2.0 });
        assert_eq!(Times::of(vec![3.0, 1.0]), Times { best: 1.0, median: 2.0, spread: 1.0 });
    }
}
