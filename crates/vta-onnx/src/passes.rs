//! Runs the importer's passes in order.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use vta_compiler::{Compiler, Graph, Tensors};
use vta_hw_config::Scratchpad;

use crate::accuracy::Errors;
use crate::batch::BatchAxes;
use crate::emit::emit;
use crate::ending::Ending;
use crate::error::{OnnxError, Result};
use crate::import::OnnxModel;
use crate::judge::{Reference, judge};
use crate::layer::NodeId;
use crate::lower::HostReason;
use crate::model::Model;
use crate::options::ImportOptions;
use crate::partition::{Partition, named_nodes};
use crate::patterns::Matched;
use crate::quantise::{Quantised, Selection, quantise};
use crate::report::{Calibration, HostNode, ImportReport};
use crate::samples::{Batches, Noise, Samples};

/// A model as the compiler takes it. Its inputs and results have the model's own names, types and
/// layouts, unless it has an ending.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The integer graph, with the host's subgraphs in it.
    pub graph: Graph,
    /// The values of its weights.
    pub weights: Tensors,
    /// Whether axis 0 of the inputs is a batch, and where that is in each result.
    pub batch: BatchAxes,
    /// What makes the model's results of the graph's, if the model suppresses boxes itself.
    pub ending: Option<Ending>,
    /// What stayed on the host, and the errors against the float model.
    pub report: ImportReport,
    /// The name of each pass and the network after it, if the options ask for an explanation.
    pub listings: Vec<(&'static str, String)>,
}

impl OnnxModel {
    /// Quantises the model for VTA.
    ///
    /// Without samples, a model that came quantised keeps its own ranges. Any other then gives a graph
    /// that is good for counting cycles and nothing else, and its report says so.
    ///
    /// If a result is poor, the layers to blame go to the host. If that does not mend it, the import
    /// fails with [`OnnxError::Poor`], unless the options allow poor results.
    pub fn import(
        &self,
        samples: Option<&mut dyn Samples>,
        options: &ImportOptions,
    ) -> Result<Imported> {
        let ending_nodes = self.ending_nodes();
        let (original, batch, ending) = if ending_nodes.is_empty() {
            let (model, batch) = self.plain_model(samples.as_deref(), options)?;
            (model, batch, None)
        } else {
            let (model, batch, ending) =
                self.plain_model_before(&ending_nodes, samples.as_deref(), options)?;
            (model, batch, Some(ending))
        };
        let matched = Matched::new(original.clone());
        let kept = named_nodes(&matched.model, &options.keep_on_host)?;
        let mut given = None;
        if let Some(samples) = samples {
            let mut batches = Batches::new(&original, samples)?;
            given = Some(GivenSamples { selection: Selection::of_samples(&mut batches)?, batches });
        }
        let default = || Compiler::new(Default::default(), Default::default());
        let compiler = options.compiler.as_deref().cloned().unwrap_or_else(default);
        let mut importer = Importer {
            original: &original,
            reference: Reference::new(&original),
            matched: &matched,
            batch,
            given,
            kept,
            widened: BTreeSet::new(),
            compiler,
            options,
        };
        let mut imported = Imported { ending, ..importer.best_attempt()? };
        imported.report.host_nodes.extend(ending_nodes.iter().map(HostNode::in_ending));
        match &imported.report.poor {
            Some(poor) if !options.allow_poor => Err(OnnxError::Poor(poor.clone())),
            _ => Ok(imported),
        }
    }
}

/// A poor result is mended in up to this many attempts, each of which blames twice as many layers.
const MENDING_ATTEMPTS: u32 = 4;
/// Mending goes on until the results have this ratio of signal to noise, in decibels.
const MENDED_DB: f64 = 15.0;
/// Under this ratio, a cosine of 0.97, norms and attention are tried on the host.
const WEAK_DB: f64 = 12.0;
/// They stay there if that gains this many decibels, since it costs many launches.
const WORTHWHILE_DB: f64 = 2.0;

struct Attempt {
    imported: Imported,
    /// The ratio of signal to noise of the worst result.
    snr_db: f64,
    /// For each layer that adds noise, the worst first, the nodes that the host would take over.
    suspects: Vec<Vec<NodeId>>,
}

struct GivenSamples<'a> {
    batches: Batches<'a>,
    selection: Selection,
}

struct Importer<'a> {
    /// The model as it came, but for its constants being folded.
    original: &'a Model,
    reference: Reference<'a>,
    matched: &'a Matched,
    batch: BatchAxes,
    given: Option<GivenSamples<'a>>,
    /// The nodes that must stay on the host.
    kept: BTreeMap<NodeId, HostReason>,
    /// The nodes whose weights get 8 bits on a geometry with 4.
    widened: BTreeSet<NodeId>,
    compiler: Compiler,
    options: &'a ImportOptions,
}

impl Importer<'_> {
    fn best_attempt(&mut self) -> Result<Imported> {
        let mut best = self.attempt()?;
        if self.compiler.config().value_bits(Scratchpad::Wgt) < i8::BITS {
            best = self.widen_weights(best)?;
        }
        let kept_at_first = self.kept.clone();
        let mut suspects = std::mem::take(&mut best.suspects);
        let attempts = if best.imported.report.poor.is_some() { MENDING_ATTEMPTS } else { 0 };
        for number in 0..attempts {
            if best.snr_db >= MENDED_DB || suspects.is_empty() {
                break;
            }
            let blamed = suspects.iter().take(1 << number).flatten();
            self.kept.extend(blamed.map(|&node| (node, HostReason::Inexact)));
            let mut next = self.attempt()?;
            suspects = std::mem::take(&mut next.suspects);
            if next.snr_db > best.snr_db {
                best = next;
            }
        }
        // Many parts that each add a little noise leave no few layers to blame.
        let mut parts = self.matched.norms_and_attention().peekable();
        if best.snr_db < WEAK_DB && parts.peek().is_some() {
            self.kept =
                parts.map(|node| (node, HostReason::Inexact)).chain(kept_at_first).collect();
            let next = self.attempt()?;
            let is_mended =
                best.imported.report.poor.is_some() && next.imported.report.poor.is_none();
            if is_mended || next.snr_db > best.snr_db + WORTHWHILE_DB {
                best = next;
            }
        }
        Ok(best.imported)
    }

    /// While the result is poor, gives two digits to the weights of the layers that add the most
    /// noise: an eighth of them, then half, and then every layer.
    fn widen_weights(&mut self, mut attempt: Attempt) -> Result<Attempt> {
        let narrow_snr_db = attempt.snr_db;
        for share in [8, 2, 1] {
            if attempt.imported.report.poor.is_none() {
                break;
            }
            let blamed = attempt.suspects.iter().take(attempt.suspects.len().div_ceil(share));
            self.widened.extend(blamed.flatten());
            if share == 1 {
                self.widened.extend(self.matched.model.numbered_nodes().map(|(id, _)| id));
            }
            attempt = self.attempt()?;
            attempt.imported.report.narrow_snr_db = Some(narrow_snr_db);
        }
        Ok(attempt)
    }

    /// Imports the model, leaving to the host the layers that the compiler refuses and those whose
    /// integer forms fail.
    fn attempt(&mut self) -> Result<Attempt> {
        // Once the compiler has refused a layer, others are looked for without calibrating again.
        let mut is_trial = false;
        loop {
            let config = *self.compiler.config();
            let partition =
                Partition::new(self.matched, self.kept.clone(), config, self.widened.clone())?;
            let calibration = match self.given {
                _ if is_trial => Calibration::None,
                Some(_) => Calibration::Samples,
                None if partition.has_known_ranges() => Calibration::Model,
                None => Calibration::None,
            };
            let quantised = self.quantise(&partition, calibration);
            let failed_layers = match &quantised {
                Ok(quantised) => quantised.failed_layers.clone(),
                // The host can pass on what no format holds, such as the root of a negative value.
                Err(OnnxError::Overflow(name)) => {
                    let curves =
                        partition.layers.iter().filter(|(_, layer)| layer.curve().is_some());
                    curves.filter(|(_, layer)| layer.name == *name).map(|(id, _)| id).collect()
                }
                Err(_) => Vec::new(),
            };
            if !failed_layers.is_empty() {
                let nodes = failed_layers.into_iter().flat_map(|id| &partition.layers[id].nodes);
                self.kept.extend(nodes.map(|&node| (node, HostReason::Inexact)));
                continue;
            }
            let quantised = quantised?;
            let outputs = Vec::from_iter(partition.model.outputs.iter().map(String::as_str));
            let emitted = emit(&quantised, &self.batch, &outputs)?;
            if let Err(error) = self.compiler.plan(&emitted.graph) {
                let layer = emitted.layer_behind(&error).map(|id| &partition.layers[id]);
                let layer = layer.filter(|layer| !layer.nodes.is_empty()).ok_or(error)?;
                self.kept.extend(layer.nodes.iter().map(|&node| (node, HostReason::TooLarge)));
                is_trial = true;
            } else if !std::mem::take(&mut is_trial) {
                let forms: [(&str, &dyn Display); 4] = [
                    ("fold", self.original),
                    ("patterns", self.matched),
                    ("partition", &partition),
                    ("quantise", &quantised),
                ];
                let shown = forms.into_iter().filter(|_| self.options.explain);
                let errors = self.errors(&quantised)?;
                let snr_db = errors.snr_db();
                let imported = Imported {
                    graph: emitted.graph,
                    weights: emitted.weights,
                    batch: self.batch.clone(),
                    ending: None,
                    listings: shown.map(|(pass, form)| (pass, form.to_string())).collect(),
                    report: ImportReport::new(&partition, calibration, errors),
                };
                return Ok(Attempt { imported, snr_db, suspects: quantised.suspects() });
            }
        }
    }

    fn quantise<'p>(
        &mut self,
        partition: &'p Partition<'p>,
        calibration: Calibration,
    ) -> Result<Quantised<'p>> {
        if let Some(given) = self.given.as_mut().filter(|_| calibration == Calibration::Samples) {
            let GivenSamples { batches, selection } = given;
            return quantise(partition, batches, selection, calibration, self.options);
        }
        let is_measured = calibration != Calibration::None && !partition.layers.is_empty();
        let mut noise = Noise::new(self.original, is_measured);
        let mut batches = Batches::new(self.original, &mut noise)?;
        let selection = Selection::all(&batches);
        quantise(partition, &mut batches, &selection, calibration, self.options)
    }

    fn errors(&mut self, quantised: &Quantised) -> Result<Errors> {
        let Some(GivenSamples { batches, selection }) = &mut self.given else {
            return Ok(Errors::default());
        };
        Ok(Errors {
            samples: batches.samples(),
            held_out_batches: selection.held_out.len(),
            outputs: judge(
                &mut self.reference,
                quantised,
                &self.batch,
                &self.compiler,
                batches,
                selection,
                self.options,
            )?,
            layers: quantised.errors.iter().map(|(_, error)| error.clone()).collect(),
        })
    }
}
