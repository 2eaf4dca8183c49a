//! What compiling and running a network are reported as. The fields are the keys of the JSON.

use serde::Serialize;
use vta_base::Deadline;
use vta_executable::program::ValueId;
use vta_executable::{Executable, Port};
use vta_hw_config::{PredictedTime, Target};
use vta_isa::{Counters, Finding};
use vta_profile::{Profile, Profiled, Profiling, Throughput};
use vta_sim::Mode;

use super::{Comparison, Endpoint, ImageFormat, NetworkError, Session, Signature, Totals};

/// A compiled network with its report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// What is saved and run.
    pub executable: Executable,
    /// What the compiler made of it.
    pub report: CompileReport,
}

/// One layer of a compiled network.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    /// The name of the last node that it computes.
    pub name: String,
    /// What is fused in it.
    pub operation: String,
    /// How it is cut to fit the scratchpads.
    pub tiling: String,
    /// Its multiply-adds in a batch.
    pub macs: u64,
    /// Its cycles in a batch.
    pub cycles: u64,
    /// Its useful multiply-adds over those that the GEMM unit could do in those cycles.
    pub gemm_utilisation: f64,
}

/// What the compiler made of a network.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CompileReport {
    /// The target that the tilings and the cycles are for.
    pub target: String,
    /// The geometry.
    pub config: String,
    /// What a batch brings.
    pub inputs: Vec<Port>,
    /// What a batch gives. A result whose number of rows varies has 0 of them here.
    pub outputs: Vec<Port>,
    /// How an image becomes a sample, if the network takes images.
    pub images: Option<ImageFormat>,
    /// The samples in a batch.
    pub batch: usize,
    /// A sample's multiply-adds.
    pub macs: u64,
    /// Those of them that VTA does.
    pub device_macs: u64,
    /// The launches in a batch.
    pub launches: usize,
    /// A sample's share of a batch's cycles.
    pub cycles: u64,
    /// The time of a batch.
    pub predicted: PredictedTime,
    /// All of the device memory that it takes.
    pub device_bytes: u64,
    /// The part of that which holds packed weights.
    pub weight_bytes: u64,
    /// The part that the activations between layers share.
    pub activation_bytes: u64,
    /// The device's layers, in order.
    pub layers: Vec<LayerReport>,
    /// Whether it was compiled without weights or samples, so that only its cycles mean anything.
    pub cycles_only: bool,
    /// What the user must know before relying on its results.
    pub warnings: Vec<String>,
    /// For an ONNX model, what stayed on the host, and the errors against the float model.
    #[cfg(feature = "onnx")]
    pub import: Option<vta_onnx::ImportReport>,
}

impl CompileReport {
    /// What an executable's own contents say. Its layers are timed on this target.
    pub fn of(executable: &Executable, target: &Target) -> Result<CompileReport, NetworkError> {
        let executable = &executable.timed_on(target)?;
        let (batch, work) = (executable.batch().unwrap_or(1), executable.host_work());
        let on_device =
            executable.layers().iter().map(|layer| layer.macs).fold(0, u64::saturating_add);
        let layers = executable.layers().iter().map(|layer| LayerReport {
            name: layer.name.clone(),
            operation: layer.operation.clone(),
            tiling: layer.tiling.clone(),
            macs: layer.macs,
            cycles: layer.cycles,
            gemm_utilisation: Throughput::of(
                layer.useful_macs,
                layer.cycles,
                executable.config(),
                &target.timing,
            )
            .gemm_utilisation,
        });
        let signature = Signature::of(executable);
        let cycles_only = signature.cycles_only.as_ref();
        let port = |(output, position): (&Endpoint, u32)| {
            let is_batched = output.batch_axis == Some(0);
            Port::new(&output.name, &output.ty, is_batched, ValueId::from_u32(position))
        };
        Ok(CompileReport {
            target: target.name.clone(),
            config: executable.config().to_string(),
            inputs: executable.inputs().into(),
            outputs: signature.outputs.iter().zip(0..).map(port).collect(),
            images: signature.images.clone(),
            batch,
            macs: on_device.saturating_add(work.operators.macs) / batch as u64,
            device_macs: on_device / batch as u64,
            launches: executable.launches(),
            cycles: executable.cycles().div_ceil(batch as u64),
            predicted: target.predict(executable.config(), executable.cycles(), &work),
            device_bytes: executable.device_bytes(),
            weight_bytes: executable.weight_bytes(),
            activation_bytes: executable.activation_bytes(),
            layers: layers.collect(),
            cycles_only: cycles_only.is_some(),
            warnings: Vec::from_iter(
                cycles_only.map(|why| format!("{why}: only its cycles mean anything")),
            ),
            #[cfg(feature = "onnx")]
            import: None,
        })
    }

    /// The model's own count leaves out the windows that stand for its averages and scales.
    #[cfg(feature = "onnx")]
    pub(super) fn with_import(mut self, import: Option<vta_onnx::ImportReport>) -> CompileReport {
        if let Some(import) = &import {
            self.macs = import.macs;
            self.device_macs = import.device_macs;
            self.warnings = import.warnings();
        }
        CompileReport { import, ..self }
    }
}

/// What running a network gave.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InferReport {
    /// The hardware that it behaved and was timed as.
    pub target: String,
    /// What ran it.
    pub device: String,
    /// The number of samples that ran.
    pub samples: usize,
    /// The samples in a batch.
    pub batch: usize,
    /// The launches in a batch.
    pub launches: usize,
    /// A sample's share of a batch's cycles, if the device counts them.
    pub cycles: Option<u64>,
    /// A sample's share of the device's time: its cycles at the target's clock, or else as measured.
    pub seconds: Option<f64>,
    /// The time of a batch on the target, by the model.
    pub predicted: Option<PredictedTime>,
    /// The samples a second that the target keeps up, by the model. The host's work for one batch
    /// overlaps the launch of another, unless the network has state.
    pub samples_per_second: Option<f64>,
    /// The wall time of all samples, with loading, reading and writing.
    pub host_seconds: f64,
    /// The part of that which went to the network, if the device is at its other end.
    pub network_seconds: Option<f64>,
    /// The work of a batch, if the device counts it.
    pub counters: Option<Counters>,
    /// How each result that was expected compares.
    pub outputs: Vec<Comparison>,
    /// What the device noticed without stopping.
    pub findings: Vec<Finding>,
    /// Where a batch's cycles go, layer by layer.
    #[serde(flatten)]
    pub profiled: Profiled,
}

impl InferReport {
    /// Whether every result is as expected and reliable, and the cycles are within their bound.
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(|output| output.matches)
            && self.findings.iter().all(|finding| !finding.unreliable)
            && self.profiled.too_slow.is_none()
    }
}

impl Session {
    /// The model's profile of one batch under the title `name`, with its layers named.
    pub fn profile(&self, name: &str) -> Result<Profile, NetworkError> {
        Ok(self.executable().profile(name, self.target())?)
    }

    /// The report of a run, or without `totals` of what the model alone says of a batch.
    pub fn report(
        &self,
        name: &str,
        totals: Option<Totals>,
        outputs: Vec<Comparison>,
        profiling: &Profiling,
    ) -> Result<InferReport, NetworkError> {
        let (executable, settings, target) = (self.executable(), self.settings(), self.target());
        let (batch, is_simulated) = (executable.batch().unwrap_or(1), settings.spec.is_simulator());
        let is_timed = settings.mode != Mode::Functional
            || profiling.keeps_profile
            || profiling.max_cycles.is_some();
        let profile = is_timed.then(|| self.profile(name)).transpose()?;
        let modelled = profile.as_ref().map(Profile::cycles);
        let Totals { samples, first, wall_time, traffic } = totals.clone().unwrap_or_default();
        let cycles = if totals.is_some() { first.cycles } else { modelled };
        let counted =
            cycles.map(|cycles| target.predict(executable.config(), cycles, &Default::default()));
        let measured = (!is_simulated && totals.is_some()).then_some(first.host_time.as_secs_f64());
        let predicted = modelled
            .map(|cycles| target.predict(executable.config(), cycles, &executable.host_work()));
        let period = predicted.map(|time| match self.signature().state.is_empty() {
            true => time.device_seconds.max(time.host_seconds.unwrap_or(0.0)),
            false => time.seconds(),
        });
        let mut findings = first.findings;
        if self.checks_for_report && executable.launches() > 0 {
            let deadline = Deadline::from(&settings.cancellation);
            findings.extend(executable.unreliable_findings_within(target, &deadline)??);
        }
        // The bound is on a sample, as the report's cycles are.
        let mut profiling = profiling.clone();
        profiling.max_cycles = profiling.max_cycles.map(|most| most.saturating_mul(batch as u64));
        Ok(InferReport {
            target: target.name.clone(),
            device: settings.spec.to_string(),
            samples,
            batch,
            launches: executable.launches(),
            cycles: cycles.map(|cycles| cycles.div_ceil(batch as u64)),
            seconds: counted
                .map(|time| time.device_seconds)
                .or(measured)
                .map(|seconds| seconds / batch as f64),
            predicted,
            samples_per_second: period
                .filter(|&period| period > 0.0)
                .map(|period| batch as f64 / period),
            host_seconds: wall_time.as_secs_f64(),
            network_seconds: traffic.map(|traffic| traffic.time.as_secs_f64()),
            counters: first.counters,
            outputs,
            findings,
            profiled: profile.map(|profile| profiling.examine_profile(profile)).unwrap_or_default(),
        })
    }
}
