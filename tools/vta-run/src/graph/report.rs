//! What `vta-run graph` prints.

use std::path::Path;

use serde_json::{Value, json};
use vta_profile::Seconds;
use vta_sharding::{Graph, Prediction, Predictor, Program, Step, Tensor};

use super::run::Outcome;
use super::unit_of_work;
use crate::table::table;

/// The most rows of an output whose largest value is pointed out.
const SHOWN_ROWS: usize = 16;

pub(super) struct Report<'a> {
    pub(super) file: &'a Path,
    pub(super) graph: &'a Graph,
    pub(super) program: &'a Program,
    pub(super) predictor: &'a Predictor,
    pub(super) prediction: &'a Prediction,
    pub(super) outcome: Option<&'a Outcome>,
}

impl Report<'_> {
    fn throughput(&self) -> f64 {
        unit_of_work(self.graph).1 as f64 / self.prediction.period
    }

    /// The mean over the requests of what a layer's devices counted.
    fn counted(&self, step: &Step) -> Option<u64> {
        let outcome = self.outcome.filter(|_| step.cycles.is_some())?;
        Some(outcome.counted_cycles.get(&step.node)? / outcome.requests as u64)
    }

    pub(super) fn json(&self) -> Value {
        let Report { program, predictor, prediction, outcome, .. } = self;
        let step = |step: &Step| {
            json!({
                "node": step.node, "operation": step.operation, "placement": step.placement.to_string(),
                "stage": step.stage, "cycles": step.cycles, "counted_cycles": self.counted(step),
                "bytes": step.bytes, "seconds": step.seconds,
            })
        };
        let outputs = outcome.iter().flat_map(|outcome| {
            outcome.outputs.iter().map(|(name, tensor)| {
                let ty = tensor.tensor_type().to_string();
                json!({"node": name, "type": ty, "matches": outcome.matches.get(name)})
            })
        });
        json!({
            "graph": self.file.display().to_string(),
            "target": predictor.target.name,
            "link": predictor.link.to_string(),
            "mesh": program.mesh().shape(),
            "stages": program.stages(),
            "batch": self.graph.batch(),
            "setup_seconds": prediction.setup,
            "latency_seconds": prediction.latency,
            "throughput": self.throughput(),
            "limit": limit(prediction),
            "steps": prediction.steps.iter().map(step).collect::<Vec<_>>(),
            "workers": prediction.workers,
            "requests": outcome.map(|outcome| outcome.requests),
            "host_seconds": outcome.map(|outcome| outcome.host_seconds),
            "outputs": outputs.collect::<Vec<_>>(),
        })
    }

    pub(super) fn text(&self) -> String {
        let Report { program, predictor, prediction, .. } = self;
        let staged = program.stages() > 1;
        let stages =
            if staged { format!(" in each of {} stages", program.stages()) } else { String::new() };
        let batch = self.graph.batch().map(|batch| format!(", batch {batch}")).unwrap_or_default();
        let number =
            |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
        let row = |step: &Step| {
            let stage = if staged { format!("{}: ", step.stage) } else { String::new() };
            [
                step.node.clone(),
                step.operation.clone(),
                format!("{stage}{}", step.placement),
                number(step.cycles),
                number(self.counted(step)),
                number(Some(step.bytes).filter(|_| step.cycles.is_none())),
                Seconds(step.seconds).to_string(),
            ]
        };
        let placement = if staged { "stage: placement" } else { "placement" };
        let heading = ["node", "step", placement, "cycles", "counted", "bytes sent", "time"];
        let mut lines = vec![
            format!(
                "{}: mesh {}{stages}{batch}, target {}, link {}\n",
                self.file.display(),
                program.mesh(),
                predictor.target.name,
                predictor.link
            ),
            table(heading, 3, &prediction.steps.iter().map(row).collect::<Vec<_>>()),
            format!(
                "\nPredicted: latency {}, throughput {:.2} {}/s, after {} to distribute the weights.",
                Seconds(prediction.latency),
                self.throughput(),
                unit_of_work(self.graph).0,
                Seconds(prediction.setup)
            ),
            limit(prediction),
        ];
        if let Some(outcome) = self.outcome {
            lines.push(format!(
                "Ran {} request(s) in {} of host time.",
                outcome.requests,
                Seconds(outcome.host_seconds)
            ));
            for (name, tensor) in &outcome.outputs {
                let verdict = outcome
                    .matches
                    .get(name)
                    .map(|&same| if same { ", as expected" } else { ", NOT as expected" });
                lines.push(format!(
                    "{name}: {}{}{}",
                    tensor.tensor_type(),
                    verdict.unwrap_or(""),
                    largest(tensor)
                ));
            }
        }
        lines.join("\n")
    }
}

/// Says where the time of the busiest worker goes, since it sets the throughput.
fn limit(prediction: &Prediction) -> String {
    let workers = prediction.workers.iter().enumerate().rev();
    let busiest = workers.max_by(|(_, a), (_, b)| {
        (a.computing + a.communicating).total_cmp(&(b.computing + b.communicating))
    });
    let Some((worker, clock)) = busiest else { return String::new() };
    let mut sentence = format!(
        "Worker {worker} is the busiest: it computes for {} and communicates for {} of each request",
        Seconds(clock.computing),
        Seconds(clock.communicating)
    );
    let transfers =
        prediction.spans.iter().filter(|span| span.worker == worker && span.kernel.is_none());
    if let Some(span) = transfers.max_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
        let Step { node, operation, .. } = &prediction.steps[span.step];
        sentence += &format!(", longest in the {operation} of {node} ({})", Seconds(span.seconds));
    }
    sentence + "."
}

/// For a classifier, each sample's class.
fn largest(tensor: &Tensor) -> String {
    fn positions<T: Ord>(values: &[T], columns: usize) -> Vec<String> {
        let position =
            |row: &[T]| (0..columns).rev().max_by_key(|&column| &row[column]).unwrap_or(0);
        values.chunks(columns).take(SHOWN_ROWS).map(|row| position(row).to_string()).collect()
    }
    let &[rows, columns] = tensor.shape() else { return String::new() };
    let positions = match tensor.values() {
        vta_ops::Values::Int8(values) => positions(values, columns),
        vta_ops::Values::Int32(values) => positions(values, columns),
    };
    let more = if rows > SHOWN_ROWS { " ..." } else { "" };
    format!("; each row is largest at {}{more}", positions.join(" "))
}
