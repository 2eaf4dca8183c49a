//! A sweep's results as a table, CSV or JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use indicatif::HumanCount;
use serde_json::{Map, Number, Value};
use vta_hw_config::Accuracy;
use vta_profile::{Seconds, Throughput};

/// What one job comes to at one point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    pub(super) cycles: u64,
    pub(super) seconds: f64,
    pub(super) throughput: Throughput,
    pub(super) accuracy: Accuracy,
}

pub(super) struct Row<'a> {
    pub(super) job: &'a str,
    pub(super) target: &'a str,
    pub(super) values: Vec<&'a Number>,
    /// Or why the job cannot run there.
    pub(super) figures: Result<Figures, String>,
}

pub(super) struct Sheet<'a> {
    pub(super) parameters: Vec<&'a str>,
    pub(super) rows: Vec<Row<'a>>,
}

impl Sheet<'_> {
    /// Every row with the same keys, so that they can also be columns.
    pub(super) fn records(&self) -> impl Iterator<Item = Map<String, Value>> {
        self.rows.iter().map(|row| {
            let figures = row.figures.as_ref().ok();
            let names = [("job", row.job.into()), ("target", row.target.into())];
            let values = row.values.iter().map(|&value| Value::from(value.clone()));
            let results: [(_, Value); 6] = [
                ("cycles", figures.map(|it| it.cycles).into()),
                ("seconds", figures.map(|it| it.seconds).into()),
                ("gops", figures.map(|it| it.throughput.gops).into()),
                ("gemm_utilisation", figures.map(|it| it.throughput.gemm_utilisation).into()),
                ("accuracy", figures.map(|it| it.accuracy.to_string()).into()),
                ("error", row.figures.clone().err().into()),
            ];
            let varied = self.parameters.iter().copied().zip(values);
            let all = names.into_iter().chain(varied).chain(results);
            all.map(|(key, value)| (key.into(), value)).collect()
        })
    }

    pub(super) fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut table = csv::Writer::from_writer(out);
        for (index, record) in self.records().enumerate() {
            if index == 0 {
                table.write_record(record.keys())?;
            }
            table.write_record(record.values().map(|value| cell(value).into_owned()))?;
        }
        table.flush()
    }

    /// Aligned columns, with a row's error in place of its figures.
    pub(super) fn table(&self) -> String {
        let heads = ["job", "target"].iter().chain(&self.parameters);
        let heads = heads.chain(&["cycles", "time", "GOPS", "GEMM use", "accuracy"]);
        let mut lines = vec![Vec::from_iter(heads.map(|&head| head.to_owned()))];
        for row in &self.rows {
            let mut cells = vec![row.job.to_owned(), row.target.to_owned()];
            cells.extend(row.values.iter().map(|value| value.to_string()));
            cells.extend(row.figures.iter().flat_map(|figures| {
                [
                    HumanCount(figures.cycles).to_string(),
                    Seconds(figures.seconds).to_string(),
                    format!("{:.2}", figures.throughput.gops),
                    format!("{:.1}%", 100.0 * figures.throughput.gemm_utilisation),
                    figures.accuracy.to_string(),
                ]
            }));
            cells.extend(row.figures.clone().err());
            lines.push(cells);
        }
        let last = lines[0].len() - 1;
        crate::table::aligned(&lines, |column| (2..last).contains(&column))
    }
}

/// A leading apostrophe keeps a spreadsheet from taking a name for a formula.
fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}").into()
        }
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}
