//! Reorders a GEMM's steps so that accumulators stay in registers and share their weights.
//!
//! Any order is exact: a GEMM reads only INP and WGT, which it does not write, and wrapping
//! addition commutes. Rows may even repeat an accumulator, since each is summed apart from ACC and
//! then added to it.

use std::ops::Range;

use vta_isa::{Gemm, MicroOp};

use super::gemm::Shape;

/// A round of fewer steps gains nothing from a plan.
const LEAST_STEPS: usize = 16;

/// One row of accumulators and the start of its inputs, in words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) acc: u32,
    pub(super) inp: u32,
}

/// A few words of a dot product: where they lie after a row's start, and in WGT.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub(super) inp: u32,
    pub(super) wgt: u32,
}

/// One of the two loops, with its advance in ACC, INP and WGT entries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loop {
    pub(super) rounds: usize,
    pub(super) advance: [usize; 3],
}

impl Loop {
    const ONCE: Loop = Loop { rounds: 1, advance: [0; 3] };

    /// What each round adds to the three indices.
    #[inline]
    fn offsets(self) -> impl Iterator<Item = [usize; 3]> {
        (0..self.rounds).map(move |round| self.advance.map(|advance| round * advance))
    }
}

/// What each round of two nested loops adds to the three indices.
#[inline]
fn offsets([outer, inner]: [Loop; 2]) -> impl Iterator<Item = [usize; 3]> {
    outer
        .offsets()
        .flat_map(move |a| inner.offsets().map(move |b| [a[0] + b[0], a[1] + b[1], a[2] + b[2]]))
}

/// The two loops, each in the one role that it plays.
struct Roles {
    /// Loops that keep the accumulator, and so lengthen its dot product.
    terms: [Loop; 2],
    /// Loops that keep the weights.
    rows: [Loop; 2],
    /// The others, which repeat the whole plan.
    rounds: [Loop; 2],
    steps_in_round: usize,
}

impl Roles {
    fn of(gemm: &Gemm) -> Roles {
        let Gemm { loops, dst, src, wgt, .. } = *gemm;
        let both = [
            (loops.iter_out, [dst.outer, src.outer, wgt.outer]),
            (loops.iter_in, [dst.inner, src.inner, wgt.inner]),
        ];
        let [terms, rows, rounds] = [[Loop::ONCE; 2]; 3];
        let mut roles = Roles { terms, rows, rounds, steps_in_round: loops.micro_ops().len() };
        for (nth, (rounds, advance)) in both.into_iter().enumerate().rev() {
            let this = Loop { rounds: rounds as usize, advance: advance.map(|f| f as usize) };
            let steps = roles.steps_in_round.saturating_mul(this.rounds);
            let role = match advance {
                [0, _, _] if steps <= Plan::MAX_UNROLLED_STEPS => &mut roles.terms,
                [_, _, 0] if steps <= Plan::MAX_UNROLLED_STEPS => &mut roles.rows,
                _ => {
                    roles.rounds[nth] = this;
                    continue;
                }
            };
            role[nth] = this;
            roles.steps_in_round = steps;
        }
        roles
    }
}

/// A GEMM as blocks, in each of which every row takes every term.
#[derive(Debug)]
pub(crate) struct Plan {
    shape: Shape,
    rows: Vec<Row>,
    terms: Vec<Term>,
    blocks: Vec<(Range<usize>, Range<usize>)>,
    /// The words of ACC, INP and WGT below which a round at offset 0 stays.
    extents: [usize; 3],
    rounds: [Loop; 2],
    steps_in_round: usize,
}

impl Plan {
    /// Loops are unrolled into a plan only while a round of it has no more steps than this.
    pub(crate) const MAX_UNROLLED_STEPS: usize = 1 << 15;

    /// Whether planning a GEMM that runs `uses` times takes less time than it saves.
    #[inline]
    pub(crate) fn pays(gemm: &Gemm, uses: u64) -> bool {
        // Roughly, in the time that a plan saves on one step.
        let cost = 512 + 24 * gemm.loops.micro_ops().len() as u64;
        let steps = gemm.loops.steps();
        steps >= LEAST_STEPS as u64
            && steps.saturating_mul(uses) >= cost
            && Roles::of(gemm).steps_in_round >= LEAST_STEPS
    }

    /// All indices must lie inside their scratchpads.
    #[expect(clippy::cast_possible_truncation, reason = "a scratchpad has under 2^32 words")]
    pub(super) fn new(shape: Shape, gemm: &Gemm, micro_ops: &[MicroOp]) -> Plan {
        let roles = Roles::of(gemm);
        let [acc_words, inp_words, wgt_words] = shape.entry_words();
        let mut row_loops = roles.rows;
        row_loops.sort_unstable_by_key(|each| each.rounds);
        let [short, long] = row_loops;
        let mut sorted = micro_ops.to_vec();
        sorted.sort_by_key(|micro_op| micro_op.dst);
        // Micro-ops with one dst make one dot product. Those of the same form share a block.
        let mut products: Vec<Product> =
            sorted.chunk_by(|a, b| a.dst == b.dst).map(Product::new).collect();
        products.sort_by(|a, b| a.form().cmp(b.form()));

        let (mut rows, mut terms, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
        rows.reserve(products.len() * roles.rows[0].rounds * roles.rows[1].rounds * shape.batch);
        for alike in products.chunk_by(|a, b| a.form().eq(b.form())) {
            let (first_row, first_term) = (rows.len(), terms.len());
            for (wgt, src) in alike[0].form() {
                offsets(roles.terms).for_each(|[_, more_src, more_wgt]| {
                    let (inp, wgt) = ((src + more_src) * inp_words, (wgt + more_wgt) * wgt_words);
                    terms.extend((0..shape.row_words).step_by(shape.term_words).map(|word| Term {
                        inp: (inp + word) as u32,
                        wgt: (wgt + word * shape.panel) as u32,
                    }));
                });
            }
            for product in alike {
                for row in 0..shape.batch {
                    let acc =
                        product.micro_ops[0].dst.0 as usize * acc_words + row * shape.block_out;
                    let inp = product.src * inp_words + row * shape.row_words;

                    for [dst, src, _] in short.offsets() {
                        rows.extend(long.offsets().map(|[more_dst, more_src, _]| Row {
                            acc: (acc + (dst + more_dst) * acc_words) as u32,
                            inp: (inp + (src + more_src) * inp_words) as u32,
                        }));
                    }
                }
            }
            blocks.push((first_row..rows.len(), first_term..terms.len()));
        }
        let Roles { rounds, steps_in_round, .. } = roles;
        let mut plan = Plan { shape, rows, terms, blocks, extents: [0; 3], rounds, steps_in_round };
        plan.extents = plan.measure();
        plan
    }

    /// The extents, from the very offsets that a kernel will follow: its safety rests on them.
    fn measure(&self) -> [usize; 3] {
        let Shape { block_out, panel, row_words, term_words, .. } = self.shape;
        self.blocks().fold([0; 3], |[acc, inp, wgt], (rows, terms)| {
            let higher = |(a, b): (u32, u32), (c, d): (u32, u32)| (a.max(c), b.max(d));
            let row = rows.iter().map(|row| (row.acc, row.inp)).fold((0, 0), higher);
            let term = terms.iter().map(|term| (term.inp, term.wgt)).fold((0, 0), higher);
            let last_panel = (block_out - panel) * row_words;
            [
                acc.max(row.0 as usize + block_out),
                inp.max(row.1 as usize + term.0 as usize + term_words),
                wgt.max(term.1 as usize + last_panel + term_words * panel),
            ]
        })
    }

    /// The offsets in ACC, INP and WGT entries at which the blocks are to be run.
    pub(crate) fn rounds(&self) -> impl Iterator<Item = [usize; 3]> {
        offsets(self.rounds)
    }

    pub(crate) fn steps_in_round(&self) -> usize {
        self.steps_in_round
    }

    /// The rows of all blocks in all rounds.
    pub(super) fn all_rows(&self) -> usize {
        self.rows.len().saturating_mul(self.rounds[0].rounds * self.rounds[1].rounds)
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn extents(&self) -> [usize; 3] {
        self.extents
    }

    #[inline]
    pub(super) fn blocks(&self) -> impl Iterator<Item = (&[Row], &[Term])> {
        self.blocks
            .iter()
            .map(|(rows, terms)| (&self.rows[rows.clone()], &self.terms[terms.clone()]))
    }
}

/// The micro-ops that add to one accumulator.
struct Product<'a> {
    micro_ops: &'a [MicroOp],
    /// Their lowest src.
    src: usize,
}

impl<'a> Product<'a> {
    fn new(micro_ops: &'a [MicroOp]) -> Product<'a> {
        let src = micro_ops.iter().map(|micro_op| micro_op.src.0 as usize).min().unwrap_or(0);
        Product { micro_ops, src }
    }

    /// Each micro-op's wgt, and its src after the lowest.
    fn form(&self) -> impl Iterator<Item = (usize, usize)> {
        self.micro_ops.iter().map(|each| (each.wgt.0 as usize, each.src.0 as usize - self.src))
    }
}
