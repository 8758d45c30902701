//! Ranges of an object's bytes: cutting them from what was read, and grouping them into GETs. No I/O.

use std::ops::Range;

use bytes::Bytes;
use sakia_kernels::storage::{ByteRange, diskless_span_extension};

/// Reading this many unwanted bytes costs about as much as one more GET.
const WIDE_GAP_BYTES: u64 = 256 << 10;
const NARROW_GAP_BYTES_MIN: u64 = 4 << 10;

/// How many unwanted bytes a GET may read between two ranges.
#[derive(Debug, Clone, Copy)]
pub enum Gaps {
    Wide,
    /// An eighth of the range after the gap, for bytes that will be kept and so push others out of memory.
    Narrow,
}

/// Unchecked bytes of an object, from `start` on.
#[derive(Debug, Clone, Default)]
pub struct Piece {
    pub start: u64,
    pub bytes: Bytes,
}

impl Piece {
    pub fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = range.start.checked_sub(self.start)? as usize;
        let end = range.end.checked_sub(self.start)? as usize;
        (start <= end && end <= self.bytes.len()).then(|| self.bytes.slice(start..end))
    }

    /// As much of the range as there is.
    pub fn slice_present(&self, range: &Range<u64>) -> Bytes {
        let end = range.end.min(self.start + self.bytes.len() as u64);
        self.slice(&(range.start..end)).unwrap_or_default()
    }
}

/// Ranges of one object, each with whatever waits for it.
pub type Wanted<T> = Vec<(Range<u64>, T)>;

/// Groups ranges of one object into as few GETs as skip little and stay within `bytes_max`.
pub fn plan_gets<T>(mut wanted: Wanted<T>, bytes_max: u64, gaps: Gaps) -> Vec<(Range<u64>, Wanted<T>)> {
    let bytes = |range: &Range<u64>| ByteRange { start: range.start, end: range.end };
    wanted.sort_by_key(|(range, _)| range.start);
    let mut spans: Vec<(Range<u64>, Wanted<T>)> = Vec::new();
    for (range, waiter) in wanted {
        let gap_bytes = match gaps {
            Gaps::Wide => WIDE_GAP_BYTES,
            Gaps::Narrow => (range.end.saturating_sub(range.start) / 8).clamp(NARROW_GAP_BYTES_MIN, WIDE_GAP_BYTES),
        };
        if let Some((span, members)) = spans.last_mut()
            && let Some(grown) = diskless_span_extension(bytes(span), bytes(&range), gap_bytes, bytes_max)
        {
            span.end = grown.end;
            members.push((range, waiter));
        } else {
            spans.push((range.clone(), vec![(range, waiter)]));
        }
    }
    spans
}
