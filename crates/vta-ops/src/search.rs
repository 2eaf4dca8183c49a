//! Finds a fast tiling: all that fit are estimated, and the most promising are built and timed.

use vta_device_api::backend::PAGE_BYTES;
use vta_hw_config::{Config, Target};
use vta_isa::{DeviceAddress, MICRO_OP_BYTES};
use vta_runtime::{Dram, Stream};
use vta_timing::Model;

use crate::OpError;
use crate::estimate::Rates;
use crate::layout::Layout;
use crate::lower::{MAX_COMMANDS, lower};
use crate::problem::{Part, Problem};
use crate::program::Program;
use crate::tiling::{Footprint, Tiling};

/// The most tilings that are timed.
const MAX_TIMED: usize = 32;
/// A tiling is not timed if its estimate is this many times that of one that was.
const HOPELESS: f64 = 1.25;
/// No further tiling is timed once this many instructions have been.
const MAX_TIMED_INSTRUCTIONS: usize = 200_000;
/// The most rows, or columns, of a window in one step.
const MAX_TAPS: usize = 64;

/// Addresses for a kernel's buffers. Like a device's they start on pages, so bursts split alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Addresses {
    /// By [`Part`].
    pub(crate) parts: [DeviceAddress; Part::ALL.len()],
    micro_ops: DeviceAddress,
}

impl Addresses {
    fn of(layout: &Layout, config: &Config) -> Addresses {
        let alignment = PAGE_BYTES.max(config.largest_element_bytes());
        let mut next = DeviceAddress(alignment as u64);
        let parts = Part::ALL.map(|part| {
            let after = next + layout.size(part).next_multiple_of(alignment);
            std::mem::replace(&mut next, after)
        });
        Addresses { parts, micro_ops: next }
    }

    pub(crate) fn of_instructions(&self, stream: &Stream) -> DeviceAddress {
        self.micro_ops + (stream.micro_ops().len() * MICRO_OP_BYTES).next_multiple_of(PAGE_BYTES)
    }
}

/// A tiling with its program, and its stream and cycles at [`Addresses`].
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(crate) tiling: Tiling,
    pub(crate) program: Program,
    pub(crate) addresses: Addresses,
    pub(crate) stream: Stream,
    pub(crate) cycles: u64,
}

pub(crate) fn search(
    problem: &Problem,
    layout: &Layout,
    config: &Config,
    target: &Target,
) -> Result<Schedule, OpError> {
    let rates = Rates::of(config, target);
    let mut candidates = Vec::new();
    each_fitting(problem, config, |tiling, footprint| {
        candidates.push((rates.estimate(problem, &tiling, &footprint), tiling, footprint));
    });
    if candidates.is_empty() {
        return Err(OpError::Unsupported(format!(
            "the accumulators of {config} cannot hold even one element of the result beside its \
             operands; raise LOG_ACC_BUFF_SIZE"
        )));
    }
    candidates.sort_by(|a, b| a.0.cycles.total_cmp(&b.0.cycles));

    let addresses = Addresses::of(layout, config);
    let (mut best, mut timed, mut spent) = (None::<Schedule>, 0, 0);
    let (mut most_commands, mut most_cycles) = (MAX_COMMANDS as f64, f64::INFINITY);
    for (estimate, tiling, footprint) in candidates {
        if timed == MAX_TIMED || spent > MAX_TIMED_INSTRUCTIONS || estimate.cycles > most_cycles {
            break;
        } else if estimate.commands > most_commands {
            continue;
        }
        let Some(program) = lower(problem, &tiling, &footprint, config) else {
            // Its commands were underestimated, as those of its like will be.
            most_commands = estimate.commands / 2.0;
            continue;
        };
        most_cycles = most_cycles.min(estimate.cycles * HOPELESS);
        let mut stream =
            program.stream(config, |part| Dram::Address(addresses.parts[part as usize]))?;
        stream.place_micro_ops(addresses.micro_ops)?;
        let cycles = Model::new(config, target)
            .cycles(stream.instructions(), addresses.of_instructions(&stream))
            .map_err(|finding| OpError::Unsupported(finding.message))?;
        (timed, spent) = (timed + 1, spent + stream.instructions().len());
        if best.as_ref().is_none_or(|best| cycles < best.cycles) {
            best = Some(Schedule { tiling, program, addresses, stream, cycles });
        }
    }
    best.ok_or_else(|| {
        OpError::Unsupported(format!(
            "it takes more than the limit of {MAX_COMMANDS} commands on {config}; split it"
        ))
    })
}

/// Sizes that cut `len` into nearly equal pieces: a few for each doubling, the smallest first.
fn sizes(len: usize) -> Vec<usize> {
    let counts = std::iter::successors(Some(1), |&count: &usize| {
        (count < len).then(|| count + (1 << count.ilog2().saturating_sub(1)))
    });
    let mut sizes: Vec<_> = counts.map(|count| len.div_ceil(count)).collect();
    // Equal pieces need fewer kernels, and images are often a multiple of 5 or 7 pixels wide.
    sizes.extend(
        [5, 7].into_iter().filter(|&prime| len.is_multiple_of(prime)).map(|prime| len / prime),
    );
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Ever smaller parts of the window, down to one tap.
fn window_parts(problem: &Problem) -> Vec<[usize; 2]> {
    let whole = [problem.rows.window, problem.columns.window].map(|taps| taps.min(MAX_TAPS));
    let halved = |&[rows, columns]: &[usize; 2]| match rows {
        1 => (columns > 1).then(|| [1, columns.div_ceil(2)]),
        _ => Some([rows.div_ceil(2), columns]),
    };
    std::iter::successors(Some(whole), halved).collect()
}

fn each_fitting(problem: &Problem, config: &Config, mut visit: impl FnMut(Tiling, Footprint)) {
    let Problem { groups, outputs, rows, columns, inputs, .. } = *problem;
    let choices = [groups, outputs, rows.output, columns.output, inputs].map(sizes);
    let windows = window_parts(problem);
    let mut chosen = [0; 5];
    loop {
        let [groups, outputs, rows, columns, inputs] =
            std::array::from_fn(|nth| choices[nth][chosen[nth]]);
        // The window is cut only when even one block of it is too much.
        let windows = if inputs == 1 { &windows[..] } else { &windows[..1] };
        let fitting = windows.iter().find_map(|&taps| {
            let tiling =
                Tiling { groups, outputs, rows, columns, inputs, taps, pixels_outermost: false };
            Some((tiling, tiling.footprint(problem, config)?))
        });
        if let Some((tiling, footprint)) = fitting {
            visit(tiling, footprint);
            let has_one_place = problem.images == 1
                && [rows, columns] == [problem.rows.output, problem.columns.output];
            if outputs < problem.outputs && !has_one_place {
                visit(Tiling { pixels_outermost: true, ..tiling }, footprint);
            }
        }
        // Counts like an odometer. Where a size does not fit, no larger one does.
        let end = match fitting {
            Some(_) => Some(chosen.len()),
            None => chosen.iter().rposition(|&choice| choice > 0),
        };
        let has_more = |&nth: &usize| chosen[nth] + 1 < choices[nth].len();
        let Some(next) = end.and_then(|end| (0..end).rev().find(has_more)) else { return };
        chosen[next] += 1;
        chosen[next + 1..].fill(0);
    }
}
