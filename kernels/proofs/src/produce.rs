use sakia_harness::{any, cover, proofs, wide};
use sakia_kernels::produce::*;

use crate::{any_range, count, holds};

proofs!(produce_batch_admission_takes_exactly_well_formed_data, produce_durability_frontier_waits_for_every_record);

pub fn any_batch() -> BatchFacts {
    BatchFacts {
        record_count: any(),
        last_offset_delta: any(),
        producer_id: any(),
        producer_epoch: any(),
        base_sequence: any(),
        transactional: any(),
        control: any(),
    }
}

fn produce_batch_admission_takes_exactly_well_formed_data() {
    let batch = any_batch();
    let dense = batch.last_offset_delta >= 0 && wide(batch.last_offset_delta) + 1 == wide(batch.record_count);
    let data = dense && !batch.control;
    let anonymous = batch.producer_id.is_negative();
    let identified = !anonymous && batch.producer_epoch >= 0 && batch.base_sequence >= 0;

    let admission = produce_batch_admission(batch);
    assert_eq!(admission == BatchAdmission::Plain, data && anonymous && !batch.transactional);
    assert_eq!(admission == BatchAdmission::Idempotent, data && identified && !batch.transactional);
    assert_eq!(admission == BatchAdmission::Transactional, data && identified && batch.transactional);
}

fn produce_durability_frontier_waits_for_every_record() {
    let (batch, durable_end, offset) = (any_range(), any(), any());
    let stored = |offset| (0..durable_end).contains(&offset);
    match produce_durability_frontier(batch, durable_end) {
        Durability::Durable { base_offset } => {
            assert!(base_offset == batch.base && holds(batch, base_offset));
            assert!(!holds(batch, offset) || stored(offset));
            cover(batch.end == durable_end);
        }
        Durability::NotDurable => assert!(count(batch) < 1 || !stored(batch.base) || !stored(batch.end - 1)),
    }
}
