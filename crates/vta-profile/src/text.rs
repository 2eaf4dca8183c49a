//! A summary in words.

use std::fmt::{self, Display, Formatter};

use crate::{Activity, Summary, UnitCycles};

/// If even the busiest unit works for less than this share, overlapping the units would pay.
const WELL_OVERLAPPED: f64 = 0.8;

/// Displays a time with a fitting unit: `5.45 ms`.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(pub f64);

impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
            seconds if seconds >= 1e-3 => format!("{:.2} ms", seconds * 1e3),
            seconds => format!("{:.1} us", seconds * 1e6),
        })
    }
}

fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

pub(crate) fn bottleneck(summary: &Summary) -> String {
    use Activity::*;
    let groups: [(&str, &[Activity]); 5] = [
        ("Arithmetic", &[Gemm, Reset, Alu]),
        ("Loading", &[LoadInp, LoadWgt, LoadAcc, LoadUop]),
        ("Storing", &[Store]),
        ("Passing tokens", &[Tokens]),
        ("Fetch", &[Fetch]),
    ];
    let share = |cycles: u64| cycles as f64 / summary.cycles.max(1) as f64;
    let on_path = |activity: &Activity| summary.critical_path.get(activity).copied().unwrap_or(0);
    let total = |members: &[Activity]| members.iter().map(on_path).fold(0, u64::saturating_add);
    let heaviest = groups.into_iter().max_by_key(|(_, members)| total(members));
    let Some((name, members)) = heaviest.filter(|_| summary.cycles > 0) else {
        return "Nothing ran.".into();
    };

    let percent = 100.0 * share(total(members));
    let mut sentence = format!("{name} is the bottleneck, with {percent:.0}% of the critical path");
    if let Some(main) = members.iter().max_by_key(|it| on_path(it)).filter(|_| members.len() > 1) {
        sentence += &format!(" ({main} {:.0}%)", 100.0 * share(on_path(main)));
    }
    let working = summary.units().map(|(_, unit)| share(unit.busy.saturating_add(unit.bus)));
    let busiest = working.into_iter().fold(0.0, f64::max);
    if busiest < WELL_OVERLAPPED && members != [Fetch] {
        let percent = 100.0 * busiest;
        sentence +=
            &format!("; the units take turns, and none works over {percent:.0}% of the time");
    }
    sentence + "."
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (cycles, time) = (with_commas(self.cycles), Seconds(self.seconds));
        writeln!(f, "cycles    {cycles}, which is {time} on the device ({})", self.accuracy)?;
        writeln!(
            f,
            "speed     {:.2} GOPS of {:.1}, a GEMM utilisation of {:.1}%",
            self.gops,
            self.peak_gops,
            100.0 * self.gemm_utilisation
        )?;
        for (unit, cycles) in self.units() {
            let percent = 100.0 * cycles.busy as f64 / self.cycles.max(1) as f64;
            let unit = unit.to_string();
            write!(f, "{unit:<9} busy {} ({percent:.0}%)", with_commas(cycles.busy))?;
            let [_, stalls @ .., idle] = cycles.parts();
            let stalls = stalls.into_iter().zip(&UnitCycles::NAMES[1..]);
            for (nth, (stall, cause)) in stalls.filter(|(stall, _)| *stall > 0).enumerate() {
                let joint = if nth == 0 { "; stalled" } else { "," };
                write!(f, "{joint} {} on {cause}", with_commas(stall))?;
            }
            if idle > 0 {
                write!(f, "; idle {}", with_commas(idle))?;
            }
            writeln!(f)?;
        }
        f.write_str(&self.bottleneck)
    }
}
