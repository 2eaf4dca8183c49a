//! GEMM and ALU instructions with their micro-ops, judged once and remembered.
//!
//! Compiled streams repeat a few loop nests many times, so faults, the cores' differences and the
//! choice of kernel are worked out only when a nest is first met.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};
use vta_hw_config::Scratchpad;
use vta_isa::cores::{Difference, Differences};
use vta_isa::runs::{self, Runs};
use vta_isa::{
    Alu, Codec, Factors, Gemm, INSTRUCTION_BYTES, Instruction, Loops, MicroOp, Operation,
};

use crate::batch::{Batch, Work};
use crate::kernels::{Kernels, LaneStep, Plan, fetch_start};
use crate::lines::{self, Index, LaneWork, Line, Span};
use crate::method::{Method, portable_amounts, steady_amounts};
use crate::micro_ops::{self, Encoded, MicroOps};
use crate::plain::Plain;

/// The token bits of an encoded instruction, which do not change its work.
const TOKEN_BITS: u128 = 0b111_1000;
/// Nests are forgotten once their micro-ops, runs and plans have this many items, of 8 to 16 bytes.
const MAX_ITEMS: u64 = 1 << 22;
/// The instructions that are found again without a look at their micro-ops.
const RECENT_NESTS: usize = 32;
/// The most GEMMs, and the most steps, that are joined into one nest.
const MAX_JOINED: usize = 64;
const MAX_JOINED_STEPS: u64 = 1 << 18;
/// The most steps to an accumulator, on average, in a short dot product.
const SHORT_DOT_PRODUCT: u64 = 9;

/// A GEMM or ALU instruction that has steps, and stays inside the scratchpads.
#[derive(Debug)]
pub(crate) struct Nest {
    pub(crate) operation: Operation,
    pub(crate) loops: Loops,
    /// The nest of the GEMMs that this GEMM has been joined to, and runs together with.
    earlier: Option<usize>,
    /// Its steps, with those of the earlier nest.
    pub(crate) steps: u64,
    pub(crate) differences: Differences,
    pub(crate) method: Method,
    /// For a hardware core's shift by a tensor, the entries whose values decide whether `method`
    /// and `differences` hold. They do if all lie from 0 to under half the accumulator's width.
    pub(crate) amounts: Runs,
    spans: [Range<usize>; 3],
    /// How often it has been run.
    uses: u64,
    /// A GEMM gets one once it has been run often enough.
    pub(crate) plan: Option<Box<Plan>>,
    written: OnceLock<Runs>,
    /// `None` until it has been asked for.
    lane_work: Option<Option<LaneWork>>,
    dst: Factors,
    /// Where its micro-ops lie in the lists of [`Nests`].
    micro_ops: Range<usize>,
}

impl Nest {
    pub(crate) fn is_reset(&self) -> bool {
        matches!(self.operation, Operation::Gemm(Gemm { reset: true, .. }))
    }

    /// Whether it is a GEMM that spends much of its time on loading and storing its sums.
    #[inline]
    pub(crate) fn has_short_dot_products(&self) -> bool {
        matches!(self.method, Method::Gemm(_))
            && self.steps <= SHORT_DOT_PRODUCT * self.spans[0].len() as u64
    }

    /// Whether one of its [spans](Self::touched) meets some entries.
    #[inline]
    pub(crate) fn may_touch(&self, scratchpad: Scratchpad, entries: &Range<usize>) -> bool {
        let entries = Span::of(entries);
        self.touched().iter().any(|(own, span)| *own == scratchpad && Span::of(span).meets(entries))
    }

    fn lines(&self, micro_ops: &[MicroOp]) -> Option<Vec<Line>> {
        let src = |factors| Index { base: |micro_op| micro_op.src.0, factors };
        match self.method {
            Method::Gemm(gemm) => {
                let wgt = Index { base: |micro_op| micro_op.wgt.0, factors: gemm.wgt };
                lines::find(&gemm.loops, micro_ops, gemm.dst, Some(wgt), Some(src(gemm.src)))
            }
            Method::Alu(work) | Method::Reset(work) => {
                let operand = work.immediate.is_none().then(|| src(work.src));
                if operand.is_some() && Span::of(&self.spans[0]).meets(Span::of(&self.spans[1])) {
                    return None;
                }
                let micro_ops = &micro_ops[..work.loops.micro_ops().len()];
                lines::find(&work.loops, micro_ops, work.dst, operand, None)
            }
            Method::Plain => None,
        }
    }

    /// Spans that cover the entries at dst, src and wgt. They are empty where none is read.
    #[inline(always)]
    pub(crate) fn touched(&self) -> [(Scratchpad, Range<usize>); 3] {
        let [dst, src, wgt] = self.spans.clone();
        let is_alu = matches!(self.operation, Operation::Alu(_));
        let source = if is_alu { Scratchpad::Acc } else { Scratchpad::Inp };
        [(Scratchpad::Acc, dst), (source, src), (Scratchpad::Wgt, wgt)]
    }
}

/// The nest that an instruction's bits made after so many loads of micro-ops.
#[derive(Clone, Copy, Debug)]
struct Recent {
    bits: u128,
    loads: u64,
    index: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Nests {
    nests: Vec<Nest>,
    /// How often they have been [cleared](Self::clear).
    pub(crate) generation: u64,
    /// By the instruction's bits and its one micro-op, or a hash of several.
    known: FxHashMap<(u64, u64, u64), usize>,
    /// What became of two GEMMs that came one after the other.
    joined: FxHashMap<[usize; 2], Option<usize>>,
    /// The instructions that were met last, each at a place that its first micro-op's index picks.
    recent: [Option<Recent>; RECENT_NESTS],
    encoded: Vec<Encoded>,
    decoded: Vec<MicroOp>,
    lines: Vec<Line>,
    items: u64,
    /// The items of the runs that have been asked for, on any thread.
    run_items: AtomicUsize,
}

impl Nests {
    pub(crate) fn is_full(&self) -> bool {
        self.items + self.run_items.load(Ordering::Relaxed) as u64 >= MAX_ITEMS
    }

    /// Forgets all nests, and with them every index that [`meet`](Self::meet) gave.
    pub(crate) fn clear(&mut self) {
        self.generation += 1;
        self.nests.clear();
        self.known.clear();
        self.joined.clear();
        self.recent = Default::default();
        self.encoded.clear();
        self.decoded.clear();
        self.lines.clear();
        (self.items, self.run_items) = Default::default();
    }

    /// Makes room for the nests that a stream of this length is likely to bring.
    pub(crate) fn expect(&mut self, instructions: usize) {
        if self.nests.is_empty() {
            let likely = (instructions / 2).min(256);
            self.nests.reserve(likely);
            self.known.reserve(likely);
            self.encoded.reserve(4 * likely);
            self.decoded.reserve(4 * likely);
        }
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &Nest {
        &self.nests[index]
    }

    /// A nest's micro-ops, as the core decodes them.
    #[inline]
    pub(crate) fn micro_ops(&self, nest: &Nest) -> &[MicroOp] {
        &self.decoded[nest.micro_ops.clone()]
    }

    /// The ACC entries that a nest writes.
    pub(crate) fn written<'a>(&self, nest: &'a Nest) -> &'a Runs {
        nest.written.get_or_init(|| {
            let bases = self.micro_ops(nest).iter().map(|micro_op| micro_op.dst);
            let mut runs = runs::reached(&nest.loops, nest.dst, bases);
            if let Some(earlier) = nest.earlier {
                runs::add(&mut runs, self.written(self.get(earlier)));
            }
            self.run_items.fetch_add(runs.capacity(), Ordering::Relaxed);
            runs
        })
    }

    /// The lines of all nests that have [lane work](Self::lane_work).
    pub(crate) fn lines(&self) -> &[Line] {
        &self.lines
    }

    /// A nest's work, if it goes through its accumulators once and takes no operand from them.
    #[inline]
    pub(crate) fn lane_work(&mut self, index: usize) -> Option<LaneWork> {
        let known = self.nests[index].lane_work;
        known.unwrap_or_else(|| {
            let found = self.find_lane_work(index);
            *self.nests[index].lane_work.insert(found)
        })
    }

    fn find_lane_work(&mut self, index: usize) -> Option<LaneWork> {
        let nest = &self.nests[index];
        let (step, immediate) = lines::step_of(&nest.method)?;
        let own = nest.lines(self.micro_ops(nest))?;
        self.items += own.len() as u64;
        let first = self.lines.len();
        self.lines.extend(own);
        // Lane work is for accumulators of 32 bits.
        let unusual_bits = match step {
            LaneStep::ShiftRight if nest.amounts.is_empty() => !(i32::BITS - 1),
            LaneStep::ShiftRight => !(portable_amounts(i32::BITS) - 1),
            _ => 0,
        };
        Some(LaneWork {
            step,
            immediate,
            unusual_bits: unusual_bits.cast_signed(),
            lines: Span::of(&(first..self.lines.len())),
            written: Span::of(&nest.spans[0]),
            read: Span::of(&nest.spans[1]),
        })
    }

    /// A nest's GEMM and those that it has been joined to, each with its micro-ops.
    #[inline]
    pub(crate) fn gemms<'a>(
        &'a self,
        nest: &'a Nest,
    ) -> impl Iterator<Item = (&'a Gemm, &'a [MicroOp])> {
        let all = std::iter::successors(Some(nest), |nest| Some(self.get(nest.earlier?)));
        all.filter_map(|nest| match &nest.operation {
            Operation::Gemm(gemm) => Some((gemm, self.micro_ops(nest))),
            _ => None,
        })
    }

    /// Notes that a nest is about to be computed, and plans a GEMM if that pays by now.
    #[inline(always)]
    pub(crate) fn plan(&mut self, index: usize, kernels: &Kernels) {
        let nest = &mut self.nests[index];
        if let (Method::Gemm(gemm), None) = (&nest.method, &nest.plan) {
            nest.uses += 1;
            if Plan::pays(gemm, nest.steps, nest.uses) {
                let plan = kernels.plan(&Vec::from_iter(self.gemms(self.get(index))));
                self.items += plan.items() as u64;
                self.nests[index].plan = Some(Box::new(plan));
            }
        }
    }

    /// Starts to bring into the cache what a batch will need of its nests, and plans those that pay.
    ///
    /// A network's weights push its nests out of the cache for every sample. Each step here follows
    /// one pointer for all tasks, so that their misses overlap.
    pub(crate) fn prepare(&mut self, batch: &Batch, kernels: &Kernels) {
        for task in &batch.tasks {
            match &task.work {
                Work::Nest { lane_work: Some(work), .. } => {
                    fetch_start(&self.lines[work.lines.range()])
                }
                &Work::Nest { index, .. } => fetch_start(&self.nests[index..=index]),
                Work::Load(_) | Work::Store(_) => {}
            }
        }
        for index in batch.possible_gemms() {
            self.plan(index, kernels);
            self.nests[index]
                .plan
                .iter()
                .for_each(|plan| fetch_start(std::slice::from_ref(&**plan)));
        }
        for task in &batch.tasks {
            if let Work::Nest { index, lane_work: None, .. } = task.work {
                let nest = &self.nests[index];
                match &nest.plan {
                    Some(plan) => plan.fetch(),
                    None => fetch_start(self.micro_ops(nest)),
                }
            }
        }
    }

    /// The nest that does the work of two, if they are GEMMs that add to the same accumulators.
    ///
    /// Compilers split a convolution's taps over several instructions, to leave out padding and to
    /// keep an accumulator from coming up too soon. Joined again, each sum visits ACC only once.
    #[inline]
    pub(crate) fn join(&mut self, earlier: usize, later: usize) -> Option<usize> {
        let (first, second) = (self.get(earlier), self.get(later));
        let (Method::Gemm(a), Method::Gemm(b)) = (&first.method, &second.method) else {
            return None;
        };
        if !first.may_touch(Scratchpad::Acc, &second.spans[0]) {
            return None;
        }
        if let Some(&known) = self.joined.get(&[earlier, later]) {
            return known;
        }
        let steps = first.steps.saturating_add(second.steps);
        let can_join = steps <= MAX_JOINED_STEPS
            && self.gemms(first).count() < MAX_JOINED
            && [a, b].into_iter().all(Plan::can_join);
        let both = can_join.then(|| Nest {
            earlier: Some(earlier),
            steps,
            spans: std::array::from_fn(|nth| {
                let (a, b) = (&first.spans[nth], &second.spans[nth]);
                a.start.min(b.start)..a.end.max(b.end)
            }),
            uses: 0,
            plan: None,
            written: OnceLock::new(),
            lane_work: Some(None),
            amounts: Runs::new(),
            micro_ops: second.micro_ops.clone(),
            ..*second
        });
        let index = both.is_some().then_some(self.nests.len());
        self.nests.extend(both);
        self.joined.insert([earlier, later], index);
        self.items += 32;
        index
    }

    /// The index of the nest that `instruction` makes with its micro-ops, or else the message of
    /// its `sram-out-of-range` fault.
    #[inline(always)]
    pub(crate) fn meet(
        &mut self,
        machine: (&Codec, &Plain),
        (instruction, loops): (&Instruction, &Loops),
        bits: &[u8; INSTRUCTION_BYTES],
        micro_ops: &mut MicroOps,
    ) -> Result<usize, String> {
        let (bits, loads) = (u128::from_le_bytes(*bits) & !TOKEN_BITS, micro_ops.loads);
        let place = loops.uop_begin.0 as usize % RECENT_NESTS;
        match self.recent[place] {
            Some(recent) if (recent.bits, recent.loads) == (bits, loads) => Ok(recent.index),
            _ => {
                let index =
                    self.find(machine, instruction, bits, micro_ops.fetch(loops.micro_ops()))?;
                self.recent[place] = Some(Recent { bits, loads, index });
                Ok(index)
            }
        }
    }

    #[inline(never)]
    #[expect(clippy::cast_possible_truncation, reason = "splits bits into words")]
    fn find(
        &mut self,
        (codec, plain): (&Codec, &Plain),
        instruction: &Instruction,
        bits: u128,
        encoded: &[Encoded],
    ) -> Result<usize, String> {
        let (mark, is_exact) = match encoded {
            [only] => (u32::from_le_bytes(*only).into(), true),
            _ => (FxBuildHasher.hash_one(encoded.as_flattened()), false),
        };
        let key = (bits as u64, (bits >> 64) as u64, mark);
        if let Some(&index) = self.known.get(&key)
            && (is_exact || self.encoded[self.nests[index].micro_ops.clone()] == *encoded)
        {
            return Ok(index);
        }
        self.add(codec, plain, instruction, encoded)?;
        self.known.insert(key, self.nests.len() - 1);
        Ok(self.nests.len() - 1)
    }

    #[inline(never)]
    fn add(
        &mut self,
        codec: &Codec,
        plain: &Plain,
        instruction: &Instruction,
        encoded: &[Encoded],
    ) -> Result<(), String> {
        let Plain { config, core, .. } = plain;
        let (loops, factors, read) = match instruction.operation {
            Operation::Gemm(Gemm { reset, loops, dst, src, wgt }) => {
                let reads = !reset || plain.reset_stores_sums();
                (
                    loops,
                    [dst, src, wgt],
                    [Scratchpad::Inp, Scratchpad::Wgt].map(|sram| reads.then_some(sram)),
                )
            }
            Operation::Alu(Alu { loops, dst, src, use_imm, .. }) => {
                (loops, [dst, src, src], [(!use_imm).then_some(Scratchpad::Acc), None])
            }
            _ => unreachable!("only GEMM and ALU instructions have loops"),
        };
        let first = self.encoded.len();
        self.encoded.extend_from_slice(encoded);
        self.decoded.extend(encoded.iter().map(|encoded| codec.decode_micro_op(encoded)));
        let micro_ops = &mut self.decoded[first..];
        let mut spans = spans(&loops, factors, micro_ops);
        let is_past = |span: &Range<usize>, scratchpad: Option<Scratchpad>| {
            scratchpad.is_some_and(|scratchpad| span.end > config.depth(scratchpad) as usize)
        };
        if (is_past(&spans[0], Some(Scratchpad::Acc))
            || is_past(&spans[1], read[0])
            || is_past(&spans[2], read[1]))
            && let Some(overrun) = instruction.sram_overrun(config, micro_ops)
        {
            self.encoded.truncate(first);
            self.decoded.truncate(first);
            return Err(overrun);
        }
        let mut differences = Differences::default();
        if !core.is_reference() {
            differences = core.differences_met(instruction, config, micro_ops);
        }
        if plain.has_narrow_src() && config.depth(Scratchpad::Acc) > config.depth(Scratchpad::Inp) {
            for (micro_op, encoded) in micro_ops.iter_mut().zip(encoded) {
                *micro_op = micro_ops::decode_with_narrow_src(encoded, config);
            }
            spans = self::spans(&loops, factors, micro_ops);
        }

        let mut wraps = false;
        for (span, scratchpad) in spans[1..].iter_mut().zip(read) {
            let depth = scratchpad.map_or(0, |scratchpad| config.depth(scratchpad) as usize);
            if span.end > depth {
                wraps |= scratchpad.is_some();
                *span = 0..depth;
            }
        }
        let mut amounts = Runs::new();
        if let Operation::Alu(alu) = &instruction.operation
            && differences.contains(Difference::ShiftByTensor)
            && !differences.contains(Difference::WideMicroOpSrc)
            && let Some(entries) = steady_amounts(alu, micro_ops)
        {
            differences.remove(Difference::ShiftByTensor);
            self.items += entries.len() as u64;
            amounts = entries;
        }
        let method = match wraps {
            true => Method::Plain,
            false => Method::of(plain, &instruction.operation, micro_ops, differences),
        };
        self.items += 32 + encoded.len() as u64;
        self.nests.push(Nest {
            operation: instruction.operation,
            loops,
            earlier: None,
            steps: loops.steps(),
            differences,
            method,
            amounts,
            spans,
            uses: 0,
            plan: None,
            written: OnceLock::new(),
            lane_work: None,
            dst: factors[0],
            micro_ops: first..self.encoded.len(),
        });
        Ok(())
    }
}

/// The entries from the lowest to the highest at dst, src and wgt.
#[inline(always)]
fn spans(loops: &Loops, factors: [Factors; 3], micro_ops: &[MicroOp]) -> [Range<usize>; 3] {
    let (mut lowest, mut highest) = ([u32::MAX; 3], [0; 3]);
    for micro_op in micro_ops {
        for (nth, index) in [micro_op.dst, micro_op.src, micro_op.wgt].into_iter().enumerate() {
            lowest[nth] = lowest[nth].min(index.0);
            highest[nth] = highest[nth].max(index.0);
        }
    }
    std::array::from_fn(|nth| {
        let end = factors[nth].reach(loops) + u64::from(highest[nth]) + 1;
        lowest[nth] as usize..usize::try_from(end).unwrap_or(usize::MAX)
    })
}
