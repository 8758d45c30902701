use std::sync::Arc;

use proptest::prelude::*;

use crate::proto::NewExtent;
use crate::{Extent, Extents, LeaderEpoch, ObjectId, Slot};

fn extent(base_offset: i64) -> Arc<Extent> {
    Arc::new(NewExtent { base_offset, count: 1, ..NewExtent::default() }.extent(
        ObjectId::Entry(Slot(1)),
        LeaderEpoch(0),
        0,
    ))
}

proptest! {
    /// Each step changes a clone of an earlier list, as a draft does, whether or not another has changed it before.
    #[test]
    fn clones_of_a_list_of_extents_never_see_each_others_changes(
        steps in prop::collection::vec((0..3_usize, 0..40_usize, prop::bool::weighted(0.1)), 1..30),
    ) {
        let mut lists = vec![(Extents::default(), Vec::new())];
        let mut fresh = (0..).map(extent);
        for (back, pushes, trims) in steps {
            let (mut list, mut expected) = lists[lists.len().saturating_sub(back + 1)].clone();
            for extent in fresh.by_ref().take(pushes) {
                list.push(Arc::clone(&extent));
                expected.push(extent);
            }
            if trims && list.edit().pop_front().is_some() {
                expected.remove(0);
            }
            lists.push((list, expected));
        }
        for (list, expected) in &lists {
            prop_assert!(list.iter().eq(expected));
            prop_assert!((0..=expected.len()).all(|index| list.get(index) == expected.get(index)));
            prop_assert_eq!((list.len(), list.last()), (expected.len(), expected.last()));
            prop_assert!(lists.iter().all(|(other, others)| (list == other) == (expected == others)));
        }
    }
}
