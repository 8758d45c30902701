//! Finding offsets by time, and what ListOffsets answers.

use crate::iterate::iterate;

/// The first index from `from` on whose timestamp is at least `target`. Timestamps may be tied or in any order.
pub fn first_timestamp_index(
    from: usize,
    len: usize,
    timestamp_at: impl Fn(usize) -> i64,
    target: i64,
) -> Option<usize> {
    if from >= len {
        return None;
    }
    let index = iterate(
        from,
        |index: usize| from <= index && index <= len,
        |index| len - index,
        |index| if index < len && timestamp_at(index) < target { Some(index + 1) } else { None },
    );
    if index < len { Some(index) } else { None }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListOffsetsKind {
    Latest,
    Earliest,
    MaxTimestamp,
    EarliestLocal,
    LatestTiered,
    AtTime {
        timestamp_ms: i64,
    },
    /// A special value that this version of the request does not have.
    Unsupported,
}

/// Reads the timestamp field of ListOffsets: -3 came with version 7, -4 with 8 and -5 with 9.
pub fn list_offsets_kind(timestamp: i64, version: i16) -> ListOffsetsKind {
    match timestamp {
        0.. => ListOffsetsKind::AtTime { timestamp_ms: timestamp },
        -1 => ListOffsetsKind::Latest,
        -2 => ListOffsetsKind::Earliest,
        -3 if version >= 7 => ListOffsetsKind::MaxTimestamp,
        -4 if version >= 8 => ListOffsetsKind::EarliestLocal,
        -5 if version >= 9 => ListOffsetsKind::LatestTiered,
        _ => ListOffsetsKind::Unsupported,
    }
}

/// What a partition can answer ListOffsets with.
#[derive(Debug, Clone, Copy)]
pub struct SelectionFacts {
    pub kind: ListOffsetsKind,
    pub log_start: i64,
    /// From `fetch_visibility`, at the request's isolation level.
    pub read_limit: i64,
    /// The offset below which the remote tier holds the log.
    pub tiered_end: i64,
    /// The offset that a search by time found.
    pub found: Option<i64>,
}

/// The offset that ListOffsets reports, if any. A search never shows a trimmed or an invisible record.
pub fn list_offsets_selection_decision(facts: SelectionFacts) -> Option<i64> {
    match facts.kind {
        ListOffsetsKind::Latest => Some(facts.read_limit),
        ListOffsetsKind::Earliest => Some(facts.log_start),
        ListOffsetsKind::EarliestLocal => Some(facts.log_start.max(facts.tiered_end)),
        ListOffsetsKind::LatestTiered if facts.tiered_end > facts.log_start => Some(facts.tiered_end - 1),
        ListOffsetsKind::MaxTimestamp | ListOffsetsKind::AtTime { .. } => {
            facts.found.filter(|&offset| facts.log_start <= offset && offset < facts.read_limit)
        }
        ListOffsetsKind::LatestTiered | ListOffsetsKind::Unsupported => None,
    }
}
