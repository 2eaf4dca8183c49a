//! Cuts a loop nest into pieces between which the clock can be read.

use std::ops::Range;

use vta_isa::Loops;

/// The most steps in a sweep, unless one round has more.
const MAX_STEPS: u32 = 1 << 14;

/// Consecutive rounds of a loop nest: these inner rounds of each of these outer ones.
#[derive(Clone, Debug)]
pub(crate) struct Sweep {
    pub(super) outer: Range<usize>,
    pub(super) inner: Range<usize>,
}

impl Sweep {
    /// All rounds of `loops`, in order, until `visit` fails.
    #[inline(always)]
    pub(crate) fn try_each<E>(
        loops: &Loops,
        mut visit: impl FnMut(&Sweep) -> Result<(), E>,
    ) -> Result<(), E> {
        let (outer, inner) = (loops.iter_out as usize, loops.iter_in as usize);
        if loops.steps() <= MAX_STEPS.into() {
            return visit(&Sweep { outer: 0..outer, inner: 0..inner });
        }
        Sweep::try_each_piece(loops, &mut visit)
    }

    fn try_each_piece<E>(
        loops: &Loops,
        visit: &mut dyn FnMut(&Sweep) -> Result<(), E>,
    ) -> Result<(), E> {
        let (outer, inner) = (loops.iter_out as usize, loops.iter_in as usize);
        let rounds = (MAX_STEPS as usize / loops.micro_ops().len()).max(1);
        let pieces = |all: usize, most: usize| {
            (0..all).step_by(most).map(move |first| first..all.min(first + most))
        };
        pieces(outer, (rounds / inner).max(1)).try_for_each(|outer| {
            pieces(inner, rounds)
                .try_for_each(|inner| visit(&Sweep { outer: outer.clone(), inner }))
        })
    }

    pub(crate) fn rounds(&self) -> usize {
        self.outer.len() * self.inner.len()
    }
}
