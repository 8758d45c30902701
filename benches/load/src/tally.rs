//! Comparing what was read with what was acknowledged. It keeps a few numbers for each stream, and its gaps.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::payload::{Stamp, Stream};

/// What the brokers have acknowledged of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Acknowledged {
    pub count: u64,
    /// The sum of the records' offsets, unless an acknowledgement gave none.
    pub offset_sum: Option<i64>,
}

#[derive(Debug, Default)]
struct StreamTally {
    next: u64,
    /// The starts and ends of the ranges of numbers below `next` that have not come.
    gaps: BTreeMap<u64, u64>,
    offset_sum: i64,
    is_out_of_sequence: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    streams: BTreeMap<Stream, StreamTally>,
    check: Check,
}

/// Counts of records.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Check {
    pub passed: bool,
    pub read: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Records that are not what any benchmark wrote into their partition.
    pub corrupt: u64,
    /// Streams whose records are at other offsets than their acknowledgements gave.
    pub misplaced: u64,
}

impl Tally {
    pub fn see_corrupt(&mut self) {
        self.check.read += 1;
        self.check.corrupt += 1;
    }

    pub fn see(&mut self, Stamp { stream, number, .. }: Stamp, offset: i64) {
        let seen = self.streams.entry(stream).or_default();
        self.check.read += 1;
        seen.offset_sum = seen.offset_sum.wrapping_add(offset);
        seen.is_out_of_sequence |= number != seen.next;
        if number >= seen.next {
            seen.gaps.extend((number > seen.next).then_some((seen.next, number)));
            seen.next = number.saturating_add(1);
        } else if let Some((&start, &end)) = seen.gaps.range(..=number).next_back().filter(|(_, end)| number < **end) {
            seen.gaps.remove(&start);
            seen.gaps.extend([(start, number), (number + 1, end)].into_iter().filter(|(start, end)| start < end));
            self.check.reordered += 1;
        } else {
            self.check.duplicated += 1;
        }
    }

    /// Takes in the tally of other partitions.
    pub fn merge(&mut self, mut other: Tally) {
        self.streams.append(&mut other.streams);
        self.check.read += other.check.read;
        self.check.duplicated += other.check.duplicated;
        self.check.reordered += other.check.reordered;
        self.check.corrupt += other.check.corrupt;
    }

    /// A stream need not begin with its first record in a partition whose oldest records have been deleted.
    pub fn ignore_deleted_beginnings(&mut self, is_trimmed: impl Fn(i32) -> bool) {
        for (_, seen) in self.streams.iter_mut().filter(|(stream, _)| is_trimmed(stream.partition)) {
            seen.gaps.remove(&0);
        }
    }

    /// `may_repeat` says that batches were sent again without idempotence, which entitles a broker to store them twice
    /// and out of order.
    pub fn judge(self, written: &BTreeMap<Stream, Acknowledged>, may_repeat: bool) -> Check {
        let Tally { streams, mut check } = self;
        check.lost = streams.values().flat_map(|seen| &seen.gaps).map(|(start, end)| end - start).sum();
        for (stream, acknowledged) in written {
            let seen = streams.get(stream);
            check.lost += acknowledged.count.saturating_sub(seen.map_or(0, |seen| seen.next));
            let whole = seen.filter(|seen| seen.next == acknowledged.count && !seen.is_out_of_sequence);
            check.misplaced +=
                u64::from(whole.zip(acknowledged.offset_sum).is_some_and(|(seen, sum)| seen.offset_sum != sum));
        }
        let is_once_in_order = check.duplicated == 0 && check.reordered == 0;
        check.passed =
            check.lost == 0 && check.corrupt == 0 && check.misplaced == 0 && (is_once_in_order || may_repeat);
        check
    }
}
