//! Stamps: the entry of the journal in which a log reached an offset.

use crate::diskless::diskless_logical_range;
use crate::iterate::iterate;

/// The offsets from the end of the range before it up to `end`. They came after that range's entry, and no later than
/// the entry `slot`. The first range has all offsets below its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StampRange {
    pub end: i64,
    pub slot: u64,
}

/// Whether offsets and stamps rise together: neither falls, and offsets rise only with a later entry.
pub fn stamp_ranges_valid(len: usize, range_at: impl Fn(usize) -> StampRange) -> bool {
    let follows = |earlier: StampRange, later: StampRange| {
        if earlier.slot < later.slot { earlier.end <= later.end } else { earlier == later }
    };
    let step = |index: usize| {
        if index < len && (index == 0 || follows(range_at(index - 1), range_at(index))) {
            Some(index + 1)
        } else {
            None
        }
    };
    iterate(0, |index| index <= len, |index| len - index, step) == len
}

/// The range that gives an offset its stamp, or `None` if the offset has not come yet. The ranges must be valid.
pub fn covering_stamp_range_index(len: usize, range_at: impl Fn(usize) -> StampRange, offset: i64) -> Option<usize> {
    diskless_logical_range(len, |index| range_at(index).end, offset)
}
