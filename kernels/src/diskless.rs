//! Reading records back from objects that hold them without offsets.

use crate::OffsetRange;
use crate::iterate::iterate;

/// Finds the extent that holds `offset`, or in a hole the next one. The caller ensures that `end_at` rises.
pub fn diskless_logical_range(len: usize, end_at: impl Fn(usize) -> i64, offset: i64) -> Option<usize> {
    let (index, _) = iterate(
        (0, len),
        |(low, high): (usize, usize)| {
            low <= high
                && high <= len
                && (low == 0 || end_at(low - 1) <= offset)
                && (high == len || offset < end_at(high))
        },
        |(low, high)| high - low,
        |(low, high)| {
            if low == high {
                return None;
            }
            let middle = low + ((high - low) >> 1);
            Some(if end_at(middle) <= offset { (middle + 1, high) } else { (low, middle) })
        },
    );
    if index < len { Some(index) } else { None }
}

/// What is left of an extent as its batches are walked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtentRest {
    pub offsets: OffsetRange,
    pub bytes: u64,
}

/// Gives a batch the next offsets of its extent, and returns the rest. Offsets and bytes must run out together.
pub fn exact_wal_batch_range(
    rest: ExtentRest,
    record_count: i32,
    batch_bytes: u64,
) -> Option<(OffsetRange, ExtentRest)> {
    if rest.offsets.base < 0 || record_count <= 0 || batch_bytes == 0 {
        return None;
    }
    let end = rest.offsets.base.checked_add(i64::from(record_count))?;
    let bytes = rest.bytes.checked_sub(batch_bytes)?;
    if end > rest.offsets.end || (end == rest.offsets.end) != (bytes == 0) {
        return None;
    }
    let batch = OffsetRange { base: rest.offsets.base, end };
    Some((batch, ExtentRest { offsets: OffsetRange { base: end, end: rest.offsets.end }, bytes }))
}

/// The next batch of a partition, and the reply that it may join.
#[derive(Debug, Clone, Copy)]
pub struct BatchStepFacts {
    pub batch: OffsetRange,
    pub batch_bytes: u64,
    pub fetch_offset: i64,
    pub read_limit: i64,
    pub taken_bytes: u64,
    pub bytes_max: u64,
    /// The reply holds no record of any partition yet.
    pub must_progress: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchStep {
    /// The batch lies wholly before the fetch offset.
    Skip,
    Take {
        taken_bytes: u64,
    },
    Stop,
}

/// Fills a reply with whole batches. The first goes in even above the cap, as in Kafka, so a consumer never sticks.
pub fn diskless_batch_step(facts: BatchStepFacts) -> BatchStep {
    if facts.batch.end <= facts.fetch_offset {
        return BatchStep::Skip;
    }
    if facts.batch.end > facts.read_limit {
        return BatchStep::Stop;
    }
    match facts.taken_bytes.checked_add(facts.batch_bytes) {
        Some(taken_bytes) if taken_bytes <= facts.bytes_max || (facts.must_progress && facts.taken_bytes == 0) => {
            BatchStep::Take { taken_bytes }
        }
        _ => BatchStep::Stop,
    }
}
