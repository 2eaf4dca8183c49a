//! What a sweep varies: a parameter and its values.

use anyhow::{Context, bail, ensure};
use serde_json::{Number, Value};
use vta_hw_config::{Config, ConfigError, ConfigFile, Target, Timing};

const MOST_VALUES: usize = 100_000;
/// Only powers of two are valid for these, so their ranges double.
const DOUBLING: [&str; 2] = ["bus_bits", "burst_beats"];
const GEOMETRY_PREFIX: &str = "LOG_";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Axis {
    /// A key of a target's `timing`, or of `vta_config.json`.
    pub(super) name: String,
    pub(super) values: Vec<Number>,
}

impl Axis {
    /// Reads `NAME=VALUES`.
    pub(super) fn parse(text: &str) -> anyhow::Result<Axis> {
        let (name, values) = text.split_once('=').context("expected NAME=VALUES")?;
        let name = name.trim().replace('-', "_").to_ascii_uppercase();
        let is_geometry = name.starts_with(GEOMETRY_PREFIX);
        Axis::of(&if is_geometry { name } else { name.to_ascii_lowercase() }, values)
    }

    /// Reads a list of numbers and of ranges `FIRST..LAST[:STEP]`.
    pub(super) fn of(name: &str, text: &str) -> anyhow::Result<Axis> {
        let mut values = Vec::new();
        for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
            let (range, step) = item.split_once(':').map_or((item, None), |(a, b)| (a, Some(b)));
            let (first, last) = range.split_once("..").unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last.trim_start_matches('='))?);
            let step = step.map(number).transpose()?;
            ensure!(first <= last, "the range `{item}` runs backwards");
            ensure!(step != Some(0.0), "the range `{item}` has a step of 0");
            let nth_value = |nth: i32| match step {
                None if DOUBLING.contains(&name) && first > 0.0 => first * 2_f64.powi(nth),
                // Rounding keeps a step such as 0.1 from straying off its decimals.
                _ => ((first + f64::from(nth) * step.unwrap_or(1.0)) * 1e6).round() / 1e6,
            };
            let later = (1..).map(nth_value).take_while(|&value| value <= last);
            for value in std::iter::once(first).chain(later) {
                ensure!(values.len() < MOST_VALUES, "more than {MOST_VALUES} values");
                // By way of its text, a whole value becomes an integer.
                values.push(value.to_string().parse()?);
            }
        }
        ensure!(!values.is_empty(), "no values");
        Ok(Axis { name: name.into(), values })
    }

    pub(super) fn is_geometry(&self) -> bool {
        self.name.starts_with(GEOMETRY_PREFIX)
    }
}

fn number(text: &str) -> anyhow::Result<f64> {
    let number = text.trim().parse().ok().filter(|number| (0.0..1e12).contains(number));
    number.with_context(|| format!("`{text}` is not a number from 0 to 10^12"))
}

/// One value of each axis.
pub(super) struct Point<'a>(pub(super) Vec<(&'a Axis, &'a Number)>);

impl<'a> Point<'a> {
    /// The combinations in order, the last axis changing fastest.
    pub(super) fn nth(axes: &'a [Axis], mut nth: usize) -> Point<'a> {
        let mut point = Vec::from_iter(axes.iter().rev().map(|axis| {
            let value = &axis.values[nth % axis.values.len()];
            nth /= axis.values.len();
            (axis, value)
        }));
        point.reverse();
        Point(point)
    }

    pub(super) fn target(&self, base: &Target) -> anyhow::Result<Target> {
        let mut target = base.clone();
        for &(axis, value) in self.0.iter().filter(|(axis, _)| !axis.is_geometry()) {
            let Value::Object(mut keys) = serde_json::to_value(&target.timing)? else { continue };
            if !keys.get(&axis.name).is_some_and(Value::is_number) {
                keys.retain(|_, value| value.is_number());
                let known = Vec::from_iter(keys.keys().map(String::as_str)).join(", ");
                bail!("{} has no timing parameter `{}`; it has {known}", base.name, axis.name);
            }
            keys[&axis.name] = value.clone().into();
            target.timing = serde_json::from_value::<Timing>(keys.into())
                .with_context(|| format!("{} cannot be {value}", axis.name))?;
        }
        target.timing.validate().map_err(anyhow::Error::msg)?;
        Ok(target)
    }

    pub(super) fn config(&self, base: &Config) -> Result<Config, ConfigError> {
        let mut keys = base.to_object();
        let geometry = self.0.iter().filter(|(axis, _)| axis.is_geometry());
        keys.extend(geometry.map(|&(axis, value)| (axis.name.clone(), value.clone().into())));
        ConfigFile::from_object(&keys).map(|file| file.config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> String {
        match Axis::parse(text) {
            Ok(axis) => format!("{} {}", axis.name, Value::from(axis.values)),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn lists_and_ranges_give_their_values() {
        assert_eq!(listed("Bus-Bits=32..256"), "bus_bits [32,64,128,256]");
        assert_eq!(listed("log_block = 3..5, 7"), "LOG_BLOCK [3,4,5,7]");
        assert_eq!(listed("clock_mhz=0.1..0.3:0.1;1e2"), "clock_mhz [0.1,0.2,0.3,100]");
        assert_eq!(listed("x=0..=20:8"), "x [0,8,16]");
    }

    #[test]
    fn endless_and_empty_ranges_are_refused() {
        assert_eq!(listed("x=5..1"), "the range `5..1` runs backwards");
        assert_eq!(listed("x=1..2:0"), "the range `1..2:0` has a step of 0");
        assert_eq!(listed("x=1..2:1e-30"), "more than 100000 values");
        assert_eq!(listed("x=nan"), "`nan` is not a number from 0 to 10^12");
        assert_eq!(listed("x="), "no values");
    }
}
