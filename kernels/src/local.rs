//! What the local tier keeps.

use crate::iterate::iterate;
use crate::retention::Aged;

/// Counts the oldest pieces that leave the local tier: all but the longest run of newest ones that are no older than
/// `cutoff_ms` and together fit `bytes_max`.
pub fn local_retention_prefix(len: usize, piece_at: impl Fn(usize) -> Aged, cutoff_ms: i64, bytes_max: u64) -> usize {
    let (first_kept, _) = iterate(
        (len, bytes_max),
        |(first_kept, _): (usize, u64)| first_kept <= len,
        |(first_kept, _)| first_kept,
        |(first_kept, room)| {
            let older = first_kept.checked_sub(1)?;
            let piece = piece_at(older);
            if piece.newest_ms < cutoff_ms { None } else { Some((older, room.checked_sub(piece.bytes)?)) }
        },
    );
    first_kept
}
