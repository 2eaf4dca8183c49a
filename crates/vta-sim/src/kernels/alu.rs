//! ALU steps and resets. Steps keep their order, so any indices give the plain version's result.

use vta_isa::{Factors, MicroOp};

use super::Sweep;
use crate::plain::{shift, wrap};
use crate::scratchpads::Pad;

/// What a step makes of an accumulator and its right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Min,
    Max,
    Add,
    Shift,
    Mul,
    Zero,
}

/// An instruction that works on ACC alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elementwise {
    pub(crate) function: Function,
    /// The right operand, unless it is the entry at src.
    pub(crate) immediate: Option<i32>,
    pub(crate) dst: Factors,
    pub(crate) src: Factors,
    /// The width at which results wrap.
    pub(crate) bits: u32,
}

impl Elementwise {
    /// An ACC entry must have a multiple of this many values.
    pub(crate) const LEAST_VALUES: usize = 4;
}

#[inline(always)]
pub(super) fn run(acc: &mut Pad, work: &Elementwise, sweep: &Sweep, micro_ops: &[MicroOp]) {
    let (words, bits) = (acc.entry_words, work.bits);
    if words >= 16 && bits == 32 {
        let acc = acc.words_mut().as_chunks_mut::<16>().0;
        Steps { acc, pieces: words / 16, work, sweep, micro_ops }.run(|result| result);
    } else {
        let acc = acc.words_mut().as_chunks_mut::<{ Elementwise::LEAST_VALUES }>().0;
        let pieces = words / Elementwise::LEAST_VALUES;
        Steps { acc, pieces, work, sweep, micro_ops }.run(|result| wrap(result, bits));
    }
}

/// Steps over entries of `pieces` vectors of `N` values.
struct Steps<'a, const N: usize> {
    acc: &'a mut [[i32; N]],
    pieces: usize,
    work: &'a Elementwise,
    sweep: &'a Sweep,
    micro_ops: &'a [MicroOp],
}

impl<const N: usize> Steps<'_, N> {
    #[inline(always)]
    fn run(self, fit: impl Fn(i32) -> i32 + Copy) {
        match (self.work.function, self.work.immediate) {
            (Function::Min, _) => self.binary(|x, y| fit(x.min(y))),
            (Function::Max, _) => self.binary(|x, y| fit(x.max(y))),
            (Function::Add, _) => self.binary(|x, y| fit(x.wrapping_add(y))),
            (Function::Mul, _) => self.binary(|x, y| fit(x.wrapping_mul(y))),
            (Function::Shift, Some(right @ 0..)) => self.each::<false>(|x, _| x >> right.min(31)),
            (Function::Shift, Some(right @ -31..0)) => self.each::<false>(|x, _| fit(x << -right)),
            (Function::Shift, None) => self.each::<true>(|x, y| fit(shift(x, y))),
            (Function::Shift | Function::Zero, _) => self.each::<false>(|_, _| 0),
        }
    }

    #[inline(always)]
    fn binary(self, function: impl Fn(i32, i32) -> i32 + Copy) {
        match self.work.immediate {
            Some(y) => self.each::<false>(|x, _| function(x, y)),
            None => self.each::<true>(function),
        }
    }

    #[inline(always)]
    fn each<const READS_SRC: bool>(self, function: impl Fn(i32, i32) -> i32 + Copy) {
        let Steps { acc, pieces, work, sweep, micro_ops } = self;
        let [dst_out, dst_in, src_out, src_in] =
            [work.dst.outer, work.dst.inner, work.src.outer, work.src.inner].map(|f| f as usize);
        let inner = sweep.inner.clone();
        for outer in sweep.outer.clone() {
            let at = |micro_op: &MicroOp, inner: usize| {
                let dst = micro_op.dst.0 as usize + outer * dst_out + inner * dst_in;
                (dst, micro_op.src.0 as usize + outer * src_out + inner * src_in)
            };
            // The two common shapes get loops with nothing else in them.
            match (micro_ops, pieces) {
                ([only], 1) => {
                    for inner in inner.clone() {
                        step::<N, READS_SRC>(acc, at(only, inner), function);
                    }
                }
                (_, 1) => {
                    for inner in inner.clone() {
                        for micro_op in micro_ops {
                            step::<N, READS_SRC>(acc, at(micro_op, inner), function);
                        }
                    }
                }
                _ => {
                    for inner in inner.clone() {
                        for (dst, src) in micro_ops.iter().map(|micro_op| at(micro_op, inner)) {
                            for piece in 0..pieces {
                                let vectors = (dst * pieces + piece, src * pieces + piece);
                                step::<N, READS_SRC>(acc, vectors, function);
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn step<const N: usize, const READS_SRC: bool>(
    acc: &mut [[i32; N]],
    (dst, src): (usize, usize),
    function: impl Fn(i32, i32) -> i32,
) {
    let right = if READS_SRC { acc[src] } else { [0; N] };
    for (x, y) in acc[dst].iter_mut().zip(right) {
        *x = function(*x, y);
    }
    super::transfer::keep_rounds_apart();
}
