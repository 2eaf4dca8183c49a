use proptest::prelude::*;
use vta_hw_config::Config;
use vta_isa::cores::{Difference, Differences};
use vta_isa::{Alu, Factors, Loops, MicroOp, Operation, SramIndex};

use crate::strategies::seeded;

proptest! {
    #![proptest_config(seeded(6000))]

    /// The closed forms, against a walk through every step.
    #[test]
    fn hazards_between_steps_are_found_exactly(
        rounds in [1..7u32, 1..7u32],
        factors in [0..9u32, 0..9u32, 0..9u32, 0..9u32],
        bases in prop::collection::vec([0..14u32, 0..14u32], 1..4),
        use_imm: bool,
        mirrors: bool,
    ) {
        let dst = Factors { outer: factors[0], inner: factors[1] };
        let src = if mirrors { dst } else { Factors { outer: factors[2], inner: factors[3] } };
        let micro_ops: Vec<_> = (bases.iter())
            .map(|base| MicroOp { dst: SramIndex(base[0]), src: SramIndex(base[1]), wgt: SramIndex(0) })
            .collect();
        let mut steps = Vec::new();
        for (outer, inner) in (0..rounds[0]).flat_map(|outer| (0..rounds[1]).map(move |inner| (outer, inner))) {
            let at = |base: SramIndex, by: Factors| base.0 + outer * by.outer + inner * by.inner;
            steps.extend(micro_ops.iter().map(|op| (at(op.dst, dst), at(op.src, src))));
        }
        let repeats = |distance: usize| steps.iter().zip(steps.iter().skip(distance)).any(|(a, b)| a.0 == b.0);

        let uop_end = SramIndex(bases.len().try_into()?);
        let loops = Loops { uop_end, iter_out: rounds[0], iter_in: rounds[1], ..Loops::default() };
        let alu = Operation::Alu(Alu { loops, dst, src, use_imm, ..Alu::default() });
        let met = Differences::of(&alu.into(), &Config::default(), &micro_ops);
        for (difference, expected) in [
            (Difference::AccumulatorReuse, repeats(1) || repeats(2)),
            (Difference::ImmediateRepeatsDst, use_imm && repeats(1)),
            (Difference::ImmediateReadsSrc, use_imm && steps.iter().any(|(dst, src)| dst != src)),
            (Difference::SrcFollowsDst, !use_imm && steps.windows(2).any(|pair| pair[0].0 == pair[1].1)),
        ] {
            prop_assert_eq!(met.contains(difference), expected, "{:?}", difference);
        }
    }
}
