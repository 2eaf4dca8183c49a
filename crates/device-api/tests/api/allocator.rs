use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vta_device_api::backend::RangeAllocator;

const SPACE: Range<u64> = 3..200;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The model tries every address in turn.
    #[test]
    fn ranges_are_the_lowest_free_aligned_ones_and_all_come_back(
        steps in prop::collection::vec((1..60u64, 0..6u32, any::<Option<usize>>()), 1..60),
    ) {
        let mut allocator = RangeAllocator::new(SPACE);
        let mut living: Vec<Range<u64>> = Vec::new();
        for (size, log_alignment, freed) in steps {
            if let Some(position) = freed.and_then(|any| any.checked_rem(living.len())) {
                allocator.free(living.swap_remove(position));
            }
            let expected = SPACE.filter(|start| start % (1 << log_alignment) == 0)
                .map(|start| start..start + size)
                .filter(|new| new.end <= SPACE.end)
                .find(|new| living.iter().all(|old| old.end <= new.start || new.end <= old.start));
            prop_assert_eq!(allocator.allocate(size, 1 << log_alignment), expected.clone());
            living.extend(expected);
            let taken: u64 = living.iter().map(|range| range.end - range.start).sum();
            prop_assert_eq!(allocator.free_bytes() + taken, SPACE.end - SPACE.start);
        }
        living.into_iter().for_each(|range| allocator.free(range));
        prop_assert_eq!(allocator.allocate(SPACE.end - SPACE.start, 1), Some(SPACE));
    }
}

#[test]
fn sizes_near_the_end_of_the_address_space_do_not_wrap() {
    let mut allocator = RangeAllocator::new(16..u64::MAX);
    assert_eq!(allocator.allocate(u64::MAX, 1), None);
    assert_eq!(allocator.allocate(1 << 63, 1 << 63), None);
}
