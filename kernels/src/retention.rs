//! How much of a log its retention settings let go.

use crate::diskless::diskless_logical_range;
use crate::iterate::iterate;

/// An extent, or a block of one.
#[derive(Debug, Clone, Copy)]
pub struct Aged {
    pub newest_ms: i64,
    pub bytes: u64,
}

/// Counts the oldest pieces that may go, and gives what is then left of `excess_bytes`.
///
/// As in Kafka, a piece goes if all of it is older than `cutoff_ms`, or if the log is still at its size limit without it.
pub fn remote_retention_prefix(
    len: usize,
    piece_at: impl Fn(usize) -> Aged,
    cutoff_ms: i64,
    excess_bytes: u64,
) -> (usize, u64) {
    iterate(
        (0, excess_bytes),
        |(count, _): (usize, u64)| count <= len,
        |(count, _)| len - count,
        |(count, excess)| {
            if count == len {
                return None;
            }
            let piece = piece_at(count);
            let goes = piece.newest_ms < cutoff_ms || (excess > 0 && piece.bytes <= excess);
            if goes { Some((count + 1, excess.saturating_sub(piece.bytes))) } else { None }
        },
    )
}

/// Where retention has found that a log may start.
#[derive(Debug, Clone, Copy)]
pub struct ExpiryFacts {
    pub log_start: i64,
    /// The end of the last extent that goes whole.
    pub prefix_end: Option<i64>,
    /// An offset in the first extent that stays, below which all may go.
    pub cut: Option<i64>,
    /// The end of that extent, or of the log if none stays.
    pub kept_end: i64,
}

/// The new log start, if it moves. It never passes the first extent that stays.
pub fn retention_delete_target(facts: ExpiryFacts) -> Option<i64> {
    let found = facts.prefix_end.unwrap_or(i64::MIN).max(facts.cut.unwrap_or(i64::MIN));
    let target = found.min(facts.kept_end);
    if target > facts.log_start { Some(target) } else { None }
}

/// How many extents lie wholly below the log start. The caller ensures that `end_at` rises.
pub fn diskless_retention_prefix(len: usize, end_at: impl Fn(usize) -> i64, log_start: i64) -> usize {
    diskless_logical_range(len, end_at, log_start).unwrap_or(len)
}
