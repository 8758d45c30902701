//! Searching a section's sparse index, which has one row for each block of batches.

use crate::OffsetRange;
use crate::diskless::diskless_logical_range;
use crate::lookup::first_timestamp_index;

/// The first block that can hold a batch with an offset in `wanted`. The caller ensures that `end_at` rises.
pub fn offset_index_lookup(len: usize, end_at: impl Fn(usize) -> i64, wanted: OffsetRange) -> Option<usize> {
    if wanted.base < wanted.end { diskless_logical_range(len, end_at, wanted.base) } else { None }
}

/// The first block that reaches past `from_offset` and has a timestamp of at least `target`, in whatever order they are.
pub fn time_index_lookup(
    len: usize,
    end_at: impl Fn(usize) -> i64,
    timestamp_at: impl Fn(usize) -> i64,
    from_offset: i64,
    target: i64,
) -> Option<usize> {
    first_timestamp_index(diskless_logical_range(len, end_at, from_offset)?, len, timestamp_at, target)
}
