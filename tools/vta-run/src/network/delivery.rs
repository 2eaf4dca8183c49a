//! What `infer` and `graph` do with results as they arrive: print, draw, write and compare them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use vta::Deadline;
use vta::files::{self, Ledger};
use vta::network::{
    Batches, BoxOptions, Class, Classifier, Comparison, Deliver, Detection, Detector, NetworkError,
    Picture, Results, Session, Signature, Spool, Totals,
};
use vta::tensor::Tensor;

use crate::output;

/// The classes that are shown of each sample, unless `--top` says otherwise.
const TOP: usize = 5;
/// The most samples whose classes or boxes are shown unasked, where they are not images.
const FEW_SAMPLES: usize = 16;

#[derive(Debug, clap::Args)]
pub(crate) struct ResultFlags {
    /// Write the results: a folder of .npy files, or one .safetensors or .npz file
    #[arg(long, value_name = "FILE|DIR")]
    out: Option<PathBuf>,
    /// Compare the results with these tensors, bit for bit, and exit with 1 if they differ
    #[arg(long, value_name = "TENSORS")]
    expect: Vec<PathBuf>,
    /// Show this many classes of each sample [default: 5 for a classifier]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    boxes: BoxOptions,
    /// Write a copy of each image with a detector's boxes into this folder, as NAME.boxes.png
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// Print the report as one line of JSON
    #[arg(long)]
    pub(crate) json: bool,
}

/// What a network has seen in one sample.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Seen {
    Top(Vec<Class>),
    Boxes(Vec<Detection>),
}

/// Reads classes or boxes from results, and draws the boxes.
struct Reader<'a> {
    flags: &'a ResultFlags,
    classifier: Option<Classifier>,
    detector: Option<Detector>,
}

/// What came of running all samples.
#[derive(Default)]
pub(crate) struct Delivered {
    pub(crate) totals: Option<Totals>,
    pub(crate) comparisons: Vec<Comparison>,
    /// Each sample's name and what was seen in it, for the JSON report. Text is printed at once.
    seen: Vec<(String, Seen)>,
}

impl<'a> Reader<'a> {
    fn new(
        flags: &'a ResultFlags,
        signature: &Signature,
        has_images: bool,
        are_few: bool,
    ) -> Result<Reader<'a>, NetworkError> {
        let is_shown = has_images || are_few;
        let classifier = Classifier::of(signature)?.filter(|classifier| {
            flags.top.map_or(classifier.is_likely() && is_shown, |top| top > 0)
        });
        let detector = Detector::of(signature, flags.boxes)?.filter(|_| is_shown || flags.json);
        if flags.draw.is_some() && (detector.is_none() || !has_images) {
            let is_for = "images that a detector is run on";
            return Err(NetworkError::Misplaced { option: "draw".into(), is_for });
        }
        Ok(Reader { flags, classifier, detector })
    }

    /// The copy of the image at this position among all. Its name is that of the image's file, or
    /// else that position.
    fn drawing(folder: &Path, picture: &Picture, position: usize) -> PathBuf {
        let name = picture.path().and_then(Path::file_name);
        let mut name = name.map_or_else(|| format!("{position:06}").into(), ToOwned::to_owned);
        name.push(".boxes.png");
        folder.join(name)
    }

    /// One for each sample of a batch, or none if the network has neither classes nor boxes.
    fn read(
        &self,
        first: usize,
        pictures: &[Picture],
        results: &[Tensor],
    ) -> Result<Vec<Seen>, NetworkError> {
        let Some(detector) = &self.detector else {
            let count = self.flags.top.unwrap_or(TOP);
            let tops =
                self.classifier.iter().flat_map(|classifier| classifier.top(&results[0], count));
            return Ok(tops.map(Seen::Top).collect());
        };
        let all = detector.boxes(&results[0], pictures)?;
        if let Some(folder) = &self.flags.draw {
            files::create_folder(folder)?;
            for ((position, picture), boxes) in (first..).zip(pictures).zip(&all) {
                files::write_atomically(
                    &Reader::drawing(folder, picture, position),
                    &picture.draw(boxes)?,
                )?;
            }
        }
        Ok(all.into_iter().map(Seen::Boxes).collect())
    }
}

impl ResultFlags {
    /// Refuses the flags that need results, since `--mode timing` computes none.
    pub(crate) fn refuse_for_timing(&self) -> anyhow::Result<()> {
        let is_unused = !self.keeps_results() && self.draw.is_none();
        anyhow::ensure!(
            is_unused,
            "--mode timing computes no results for --out, --expect or --draw"
        );
        Ok(())
    }

    fn keeps_results(&self) -> bool {
        self.out.is_some() || !self.expect.is_empty()
    }

    /// Has a session `run` the batches, and deals with each one's results as the flags say.
    pub(crate) fn deliver(
        &self,
        signature: &Signature,
        batches: &mut Batches,
        run: impl FnOnce(&mut Batches, &mut dyn Deliver) -> Result<Totals, NetworkError>,
    ) -> Result<Delivered, NetworkError> {
        let pictures = batches.pictures().to_vec();
        let reader =
            Reader::new(self, signature, !pictures.is_empty(), batches.samples() <= FEW_SAMPLES)?;
        if let Some(folder) = &self.draw {
            for (position, picture) in pictures.iter().enumerate() {
                Ledger::current().will_write(&Reader::drawing(folder, picture, position))?;
            }
        }
        let mut results = Results::new(batches, self.out.as_deref(), &self.expect)?;
        let mut all_seen = Vec::new();
        let bar = output::progress(batches.samples());
        let totals = run(batches, &mut |samples: Range<usize>, outputs: Vec<Tensor>| {
            bar.set_position(samples.end as u64);
            let own = pictures.get(samples.clone()).unwrap_or_default();
            for (position, seen) in
                (samples.start..).zip(reader.read(samples.start, own, &outputs)?)
            {
                let file = pictures.get(position).and_then(Picture::path);
                let sample = file.map_or_else(
                    || format!("sample {position}"),
                    |path| path.display().to_string(),
                );
                if self.json {
                    all_seen.push((sample, seen));
                } else {
                    bar.suspend(|| output::line(seen.text(&sample)));
                }
            }
            results.append(&outputs)
        })?;
        Ok(Delivered { totals: Some(totals), comparisons: results.finish()?, seen: all_seen })
    }

    /// Runs frames as they come, and prints something for each as soon as it is done.
    pub(crate) fn deliver_frames(
        &self,
        session: &Session,
        frames: impl Iterator<Item = Result<Picture, NetworkError>> + Send,
    ) -> Result<Delivered, NetworkError> {
        let signature = session.signature();
        let reader = Reader::new(self, signature, true, true)?;
        let mut spool = Spool::default();
        let deliver = |samples: Range<usize>, pictures: &[Picture], outputs: Vec<Tensor>| {
            let mut all_seen = reader.read(samples.start, pictures, &outputs)?.into_iter();
            for (row, frame) in samples.enumerate() {
                let seen = all_seen.next();
                if !self.json {
                    let name = format!("frame {frame}");
                    output::line(seen.map_or(name.clone(), |seen| seen.text(&name)));
                    continue;
                }
                let mut line = match seen {
                    Some(seen) => json!(seen),
                    None if self.out.is_some() => json!({}),
                    None => json!({"results": signature.values_of_sample(&outputs, row)?}),
                };
                line["frame"] = frame.into();
                output::line(line);
            }
            if self.keeps_results() { spool.append(&outputs) } else { Ok(()) }
        };
        let totals = session.stream_within(frames, deliver, &Deadline::default())?;
        let mut results =
            Results::for_samples(signature, totals.samples, self.out.as_deref(), &self.expect)?;
        spool.replay(&mut results)?;
        Ok(Delivered { totals: Some(totals), comparisons: results.finish()?, seen: Vec::new() })
    }
}

impl Delivered {
    /// Whether some result is not as expected.
    pub(crate) fn differs(&self) -> bool {
        self.comparisons.iter().any(|comparison| !comparison.matches)
    }

    /// A report as JSON, with the network's file under `key`, and with each sample's classes or boxes.
    pub(crate) fn json(
        &self,
        key: &str,
        file: &str,
        report: &impl Serialize,
    ) -> anyhow::Result<String> {
        #[derive(Serialize)]
        #[serde(rename_all = "lowercase")]
        enum Samples<'a> {
            Classes(#[serde(serialize_with = "one_by_one")] &'a [(String, Seen)]),
            Detections(#[serde(serialize_with = "one_by_one")] &'a [(String, Seen)]),
        }
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            report: Value,
            #[serde(flatten)]
            samples: Option<Samples<'a>>,
        }
        let mut report = serde_json::to_value(report)?;
        report[key] = file.into();
        let samples = self.seen.first().map(|(_, first)| match first {
            Seen::Top(_) => Samples::Classes(&self.seen),
            Seen::Boxes(_) => Samples::Detections(&self.seen),
        });
        Ok(serde_json::to_string(&Whole { report, samples })?)
    }
}

/// Writes what was seen in each sample. As one JSON value, that would take ten times the memory.
fn one_by_one<S: Serializer>(all: &[(String, Seen)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|(sample, seen)| {
        let mut entry = json!(seen);
        entry["sample"] = json!(sample);
        entry
    }))
}

impl Seen {
    fn text(&self, sample: &str) -> String {
        let name = |label: &Option<String>, class| {
            label.clone().unwrap_or_else(|| format!("class {class}"))
        };
        let percentage = |share: f64| format!("{:.1}%", 100.0 * share);
        let class_line = |Class { class, label, score, probability, .. }: &Class| {
            format!(
                "\n  {:>7}  {}",
                probability.map_or(score.to_string(), percentage),
                name(label, *class)
            )
        };
        let box_line = |Detection {
                            class,
                            label,
                            score,
                            corners: [left, top, right, bottom],
                            ..
                        }: &Detection| {
            let score = percentage((*score).into());
            format!(
                "\n  {score:>7}  {}, from {left:.0},{top:.0} to {right:.0},{bottom:.0}",
                name(label, *class)
            )
        };
        let lines: String = match self {
            Seen::Top(top) => top.iter().map(class_line).collect(),
            Seen::Boxes(boxes) if boxes.is_empty() => "\n  nothing found".into(),
            Seen::Boxes(boxes) => boxes.iter().map(box_line).collect(),
        };
        format!("{sample}{lines}")
    }
}

/// Says whether a result is as expected, and how far it is off if not.
pub(crate) fn comparison_text(comparison: &Comparison) -> String {
    let Comparison { name, differing, first, largest_difference, .. } = comparison;
    let Some(first) = first else { return format!("{name} matches") };
    let by = largest_difference.map(|most| format!(", by at most {most}")).unwrap_or_default();
    format!("{name} DIFFERS in {differing} values from position {first} on{by}")
}
