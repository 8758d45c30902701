use sakia_harness::{Table, any, assume, cover, proofs, wide};
use sakia_kernels::diskless::*;

use crate::{any_range, count, holds};

proofs!(
    diskless_logical_range_finds_the_first_extent_that_ends_later,
    exact_wal_batch_range_splits_an_extent_exactly,
    diskless_batch_step_takes_whole_visible_batches_within_the_cap,
);

pub fn any_rest() -> ExtentRest {
    ExtentRest { offsets: any_range(), bytes: any() }
}

pub fn any_step() -> BatchStepFacts {
    BatchStepFacts {
        batch: any_range(),
        batch_bytes: any(),
        fetch_offset: any(),
        read_limit: any(),
        taken_bytes: any(),
        bytes_max: any(),
        must_progress: any(),
    }
}

fn diskless_logical_range_finds_the_first_extent_that_ends_later() {
    let ends = Table::any(|_| any::<i64>());
    let offset = any();
    let found = diskless_logical_range(ends.len, |index| ends.at(index), offset);
    assert!(found.is_none_or(|index| index < ends.len));

    let first_kept = found.unwrap_or(ends.len);
    let other = any();
    assume(other < ends.len);
    // The ends rise. These are the two cases of it that the proof needs.
    if other < first_kept {
        assume(ends.at(other) <= ends.at(first_kept - 1));
    } else {
        assume(ends.at(first_kept) <= ends.at(other));
    }
    assert_eq!(other >= first_kept, offset < ends.at(other));
    cover(found.is_some_and(|index| index > usize::MAX / 2));
}

fn exact_wal_batch_range_splits_an_extent_exactly() {
    let rest = any_rest();
    let records = any();
    let bytes = any();
    let offsets_left = count(rest.offsets) - wide(records);
    let bytes_left = wide(rest.bytes) - wide(bytes);
    let real = rest.offsets.base >= 0 && records >= 1 && bytes >= 1;
    let fits = (offsets_left > 0 && bytes_left > 0) || (offsets_left == 0 && bytes_left == 0);

    let split = exact_wal_batch_range(rest, records, bytes);
    assert_eq!(split.is_some(), real && fits);
    if let Some((batch, after)) = split {
        assert!(batch.base == rest.offsets.base && count(batch) == wide(records));
        assert!(after.offsets.end == rest.offsets.end && count(after.offsets) == offsets_left);
        assert_eq!(wide(after.bytes), bytes_left);
        let offset = any();
        assert_eq!(holds(rest.offsets, offset), holds(batch, offset) != holds(after.offsets, offset));
    }
}

fn diskless_batch_step_takes_whole_visible_batches_within_the_cap() {
    let facts = any_step();
    let last_record = wide(facts.batch.end) - 1;
    let wanted = last_record >= wide(facts.fetch_offset);
    let visible = last_record < wide(facts.read_limit);
    let total = wide(facts.taken_bytes) + wide(facts.batch_bytes);
    let first_of_reply = facts.must_progress && facts.taken_bytes == 0;
    let affordable = first_of_reply || total <= wide(facts.bytes_max);
    match diskless_batch_step(facts) {
        BatchStep::Skip => assert!(!wanted),
        BatchStep::Take { taken_bytes } => {
            assert!(wanted && visible && affordable && wide(taken_bytes) == total);
            cover(taken_bytes > facts.bytes_max);
        }
        BatchStep::Stop => assert!(wanted && !(visible && affordable)),
    }
}
