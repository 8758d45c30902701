//! What compaction keeps.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    Value,
    /// A key with a null value.
    Tombstone,
    /// Written before the topic was compacted. Kafka drops these too.
    Keyless,
    /// The end of a transaction.
    Marker,
}

/// One record of the part of a log that is being compacted.
#[derive(Debug, Clone, Copy)]
pub struct RetainFacts {
    pub kind: RecordKind,
    pub offset: i64,
    /// The offset of a committed record with the same key, if one is known: the newest that the pass has seen.
    pub newest_of_key: Option<i64>,
    /// It is data of an aborted transaction.
    pub aborted: bool,
    /// For a marker: some record of its transaction is still in the log.
    pub transaction_has_records: bool,
    /// When an earlier pass said that it may go.
    pub horizon_ms: Option<i64>,
    pub now_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retain {
    Keep,
    /// Keep it, and give its batch a horizon.
    KeepUntilHorizon,
    Drop,
}

/// Keeps each key's newest value. A tombstone, and a marker that has outlived its data, go only after their horizon.
pub fn retain_decision(facts: RetainFacts) -> Retain {
    let superseded = facts.newest_of_key.is_some_and(|newest| newest > facts.offset);
    let expired = facts.horizon_ms.is_some_and(|horizon| horizon <= facts.now_ms);
    let until_horizon = if expired { Retain::Drop } else { Retain::KeepUntilHorizon };
    match facts.kind {
        RecordKind::Marker if facts.transaction_has_records => Retain::Keep,
        RecordKind::Marker => until_horizon,
        RecordKind::Keyless => Retain::Drop,
        RecordKind::Value | RecordKind::Tombstone if facts.aborted || superseded => Retain::Drop,
        RecordKind::Value => Retain::Keep,
        RecordKind::Tombstone => until_horizon,
    }
}

/// A batch's horizon: `delete.retention.ms` after the first pass that met it, and never moved by a later one.
pub fn compute_horizon(existing_ms: Option<i64>, now_ms: i64, delete_retention_ms: i64) -> i64 {
    existing_ms.unwrap_or(now_ms.saturating_add(delete_retention_ms.max(0)))
}
