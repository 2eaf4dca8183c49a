//! Reorders the steps of one or several GEMMs into matrix products, whose sums can stay in registers.
//!
//! Any order is exact: a GEMM reads only INP and WGT, which it does not write, and wrapping
//! addition commutes. Rows may even repeat an accumulator, since each is summed apart from ACC and
//! then added to it.

use std::ops::Range;
use std::sync::OnceLock;

use vta_isa::runs::{self, Runs};
use vta_isa::{Gemm, MicroOp};

use super::fetch_start;
use super::gemm::Shape;
use super::unroll::{Column, Loop, Piece, Roles, Row, Term, offsets};
use super::windows::Windows;

/// A round of fewer steps gains nothing from a plan.
const LEAST_STEPS: usize = 16;
/// Pieces are merged unless their tiles would then have fewer rows than this, on average.
const LEAST_MERGED_ROWS: usize = 4;

/// Some rows, each of which takes every term in every column of its [`Product`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Block<'a> {
    pub(super) rows: &'a [Row],
    pub(super) terms: &'a [Term],
}

/// Blocks that have the same columns. The pixels inside a padded convolution are one, and those on
/// each edge are another, with fewer terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Product<'a> {
    pub(super) columns: &'a [Column],
    /// Each distinct `wgt` of the terms, which [`Term::slot`] indexes.
    pub(super) weights: &'a [u32],
    /// The pairs of a row and a term in all blocks.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(super) work: usize,
    blocks: &'a [[Range<usize>; 2]],
    plan: &'a Plan,
}

impl<'a> Product<'a> {
    #[inline(always)]
    pub(super) fn blocks(&self) -> impl Iterator<Item = Block<'a>> {
        let Plan { rows, terms, .. } = self.plan;
        let block = |[a, b]: [Range<usize>; 2]| Block { rows: &rows[a], terms: &terms[b] };
        self.blocks.iter().cloned().map(block)
    }
}

/// GEMMs as [`Product`]s.
#[derive(Debug)]
pub(crate) struct Plan {
    shape: Shape,
    rows: Vec<Row>,
    columns: Vec<Column>,
    terms: Vec<Term>,
    weights: Vec<u32>,
    /// Each block's rows and terms.
    blocks: Vec<[Range<usize>; 2]>,
    /// Each product's columns, weights and blocks, and its work.
    products: Vec<([Range<usize>; 3], usize)>,
    /// The words of ACC, INP and WGT below which a round at offset 0 stays.
    extents: [usize; 3],
    /// Runs that cover the words of INP that such a round reads.
    inputs: Runs,
    /// The pairs of a row and a column in one round.
    sums: usize,
    rounds: [Loop; 2],
    steps_in_round: usize,
    /// Made when its weights first turn out to be diagonal.
    windows: OnceLock<Windows>,
}

impl Plan {
    /// Whether planning a GEMM that runs `uses` times takes less time than it saves. With those that it
    /// has been joined to, it has `all_steps`.
    #[inline]
    pub(crate) fn pays(gemm: &Gemm, all_steps: u64, uses: u64) -> bool {
        // Roughly, in the time that a plan saves on one step.
        let cost = 512 + 24 * gemm.loops.micro_ops().len() as u64;
        let steps = gemm.loops.steps();
        all_steps >= LEAST_STEPS as u64
            && steps.saturating_mul(uses) >= cost
            && (all_steps > steps || Roles::of(gemm).steps_in_round >= LEAST_STEPS)
    }

    /// Whether a GEMM can share a plan with others.
    pub(crate) fn can_join(gemm: &Gemm) -> bool {
        Roles::of(gemm).steps_in_round as u64 == gemm.loops.steps()
    }

    /// All indices must lie inside their scratchpads, and of several GEMMs each must be one that
    /// [can join](Self::can_join) others.
    pub(super) fn new(shape: Shape, gemms: &[(&Gemm, &[MicroOp])]) -> Plan {
        let (rows, columns, terms, weights, blocks, products, extents, inputs, windows) =
            Default::default();
        let (sums, rounds, steps_in_round) = (0, [Loop::ONCE; 2], 0);
        #[rustfmt::skip]
        let mut plan = Plan {
            shape, rows, columns, terms, weights, blocks, products, extents, inputs, sums, rounds, steps_in_round, windows,
        };
        let mut pieces = Vec::new();
        for (gemm, micro_ops) in gemms {
            let roles = Roles::of(gemm);
            roles.unroll(shape, micro_ops, &mut pieces);
            plan.rounds = roles.rounds;
            plan.steps_in_round += roles.steps_in_round;
        }
        pieces.sort_by(|a, b| a.columns.cmp(&b.columns));
        pieces.chunk_by(|a, b| a.columns == b.columns).for_each(|alike| plan.add_product(alike));
        plan.extents = plan.measure();
        plan.inputs = pieces.iter().map(|piece| piece.inputs(shape)).collect();
        runs::merge(&mut plan.inputs);
        plan
    }

    /// Adds the product of pieces that have the same columns.
    #[expect(clippy::cast_possible_truncation, reason = "a scratchpad has under 2^32 words")]
    fn add_product(&mut self, pieces: &[Piece]) {
        let first = [self.columns.len(), self.weights.len(), self.blocks.len()];
        let (first_row, first_term) = (self.rows.len(), self.terms.len());
        let work = pieces.iter().map(|piece| piece.rows.len() * piece.terms.len()).sum();
        if pieces.len() == 1 || !self.add_merged_blocks(pieces, work) {
            for Piece { rows, terms, .. } in pieces {
                self.add_block(rows.iter().copied(), terms.iter().copied());
            }
        }
        let mut weights = Vec::from_iter(self.terms[first_term..].iter().map(|term| term.wgt));
        weights.sort_unstable();
        weights.dedup();
        for term in &mut self.terms[first_term..] {
            term.slot = weights.partition_point(|&wgt| wgt < term.wgt) as u32;
        }
        self.weights.extend(weights);
        self.columns.extend(&pieces[0].columns);
        self.sums += (self.rows.len() - first_row) * pieces[0].columns.len();
        let end = [self.columns.len(), self.weights.len(), self.blocks.len()];
        self.products.push((std::array::from_fn(|nth| first[nth]..end[nth]), work));
    }

    /// Gives each accumulator one row with the terms of all pieces that add to it, so that its sum
    /// is loaded and stored once. Adds nothing if too few rows would then have the same terms.
    fn add_merged_blocks(&mut self, pieces: &[Piece], work: usize) -> bool {
        let numbered = pieces.iter().enumerate();
        let mut visits: Vec<(Row, usize)> =
            numbered.flat_map(|(nth, it)| it.rows.iter().map(move |&row| (row, nth))).collect();
        visits.sort_by_key(|&(row, _)| row);
        // An accumulator's pieces, each with its inputs' distance from the lowest.
        fn form(visits: &[(Row, usize)]) -> impl Iterator<Item = (usize, u32)> {
            visits.iter().map(|&(row, piece)| (piece, row.inp - visits[0].0.inp))
        }
        let mut sums: Vec<_> = visits.chunk_by(|a, b| a.0.acc == b.0.acc).collect();
        sums.sort_by(|a, b| form(a).cmp(form(b)));
        let blocks: Vec<_> = sums.chunk_by(|a, b| form(a).eq(form(b))).collect();
        let terms = |visits| {
            form(visits).flat_map(|(piece, distance)| {
                pieces[piece].terms.iter().map(move |&it| Term { inp: it.inp + distance, ..it })
            })
        };
        let all_terms: usize = blocks.iter().map(|alike| terms(alike[0]).count()).sum();
        if all_terms * LEAST_MERGED_ROWS > work {
            return false;
        }
        for alike in blocks {
            self.add_block(alike.iter().map(|visits| visits[0].0), terms(alike[0]));
        }
        true
    }

    fn add_block(&mut self, rows: impl Iterator<Item = Row>, terms: impl Iterator<Item = Term>) {
        let (first_row, first_term) = (self.rows.len(), self.terms.len());
        self.rows.extend(rows);
        self.terms.extend(terms);
        self.blocks.push([first_row..self.rows.len(), first_term..self.terms.len()]);
    }

    /// The extents, from the very offsets that a kernel will follow: its safety rests on them.
    fn measure(&self) -> [usize; 3] {
        fn highest(pairs: impl Iterator<Item = [u32; 2]>) -> [usize; 2] {
            pairs.fold([0; 2], |[a, b], [c, d]| [a.max(c), b.max(d)]).map(|word| word as usize)
        }
        let Shape { panel, term_words, .. } = self.shape;
        let [mut acc, mut inp, mut wgt] = [0; 3];
        for product in self.products() {
            let column = highest(product.columns.iter().map(|column| [column.acc, column.wgt]));
            for Block { rows, terms } in product.blocks() {
                let row = highest(rows.iter().map(|row| [row.acc, row.inp]));
                let term = highest(terms.iter().map(|term| [term.inp, term.wgt]));
                acc = acc.max(row[0] + column[0] + panel);
                inp = inp.max(row[1] + term[0] + term_words);
                wgt = wgt.max(column[1] + term[1] + term_words * panel);
            }
        }
        [acc, inp, wgt]
    }

    /// Starts to bring its lists into the cache.
    #[inline]
    pub(crate) fn fetch(&self) {
        fetch_start(&self.products);
        fetch_start(&self.blocks);
        fetch_start(&self.columns);
        fetch_start(&self.weights);
        fetch_start(&self.rows);
        match self.windows.get() {
            Some(windows) => windows.fetch(),
            None => fetch_start(&self.terms),
        }
    }

    /// The offsets in ACC, INP and WGT entries at which the products are to be run.
    pub(crate) fn rounds(&self) -> impl Iterator<Item = [usize; 3]> {
        offsets(self.rounds)
    }

    pub(crate) fn steps_in_round(&self) -> usize {
        self.steps_in_round
    }

    /// A measure of its memory: its rows, columns and terms.
    pub(crate) fn items(&self) -> usize {
        let ranges = 4 * self.blocks.len() + 7 * self.products.len();
        self.rows.len() + self.columns.len() + 2 * self.terms.len() + ranges
    }

    /// How many pairs of a row and a column there are in all rounds.
    pub(super) fn all_sums(&self) -> usize {
        self.sums.saturating_mul(self.rounds[0].rounds * self.rounds[1].rounds)
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn extents(&self) -> [usize; 3] {
        self.extents
    }

    /// Its terms in windows of so many entries, which must be the same in every call.
    #[inline]
    pub(super) fn windows(&self, width: usize) -> &Windows {
        self.windows.get_or_init(|| Windows::of(self, width))
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn inputs(&self) -> &Runs {
        &self.inputs
    }

    #[inline(always)]
    pub(super) fn products(&self) -> impl Iterator<Item = Product<'_>> {
        self.products.iter().cloned().map(|([columns, weights, blocks], work)| Product {
            columns: &self.columns[columns],
            weights: &self.weights[weights],
            work,
            blocks: &self.blocks[blocks],
            plan: self,
        })
    }
}
