//! Which batches may enter the log, and when they may be acknowledged.

use crate::OffsetRange;

/// The fields of a batch header that decide its admission.
#[derive(Debug, Clone, Copy)]
pub struct BatchFacts {
    pub record_count: i32,
    pub last_offset_delta: i32,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub transactional: bool,
    pub control: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchAdmission {
    /// It names no producer, so it is appended as often as it is sent.
    Plain,
    Idempotent,
    Transactional,
    Refused,
}

/// Admits a client's batch, as Kafka's log validator does: data only, dense offsets, and whole producer fields.
pub fn produce_batch_admission(facts: BatchFacts) -> BatchAdmission {
    if facts.control || facts.record_count <= 0 || facts.last_offset_delta != facts.record_count - 1 {
        return BatchAdmission::Refused;
    }
    if facts.producer_id < 0 {
        return if facts.transactional { BatchAdmission::Refused } else { BatchAdmission::Plain };
    }
    if facts.producer_epoch < 0 || facts.base_sequence < 0 {
        BatchAdmission::Refused
    } else if facts.transactional {
        BatchAdmission::Transactional
    } else {
        BatchAdmission::Idempotent
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The batch may be acknowledged at this offset.
    Durable {
        base_offset: i64,
    },
    NotDurable,
}

/// Allows an acknowledgement only when all of a batch lies below `durable_end`, the log end in the stored journal.
///
/// `durable_end` must come from the store's answers, and not from the state that gave the batch its offsets.
pub fn produce_durability_frontier(batch: OffsetRange, durable_end: i64) -> Durability {
    if 0 <= batch.base && batch.base < batch.end && batch.end <= durable_end {
        Durability::Durable { base_offset: batch.base }
    } else {
        Durability::NotDurable
    }
}
