//! The records that one reply lends.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use sakia_protocol::messages::fetch_response;
use sakia_protocol::messages::share_fetch_response::{AcquiredRecords, PartitionData};
use sakia_records::Record;

use crate::consumer::read_partition;
use crate::error::Error;

/// Rising ranges of offsets, by partition.
pub(super) type Ranges = BTreeMap<i32, Vec<Range<i64>>>;

pub struct Loan {
    partitions: Vec<PartitionData>,
    pub(super) lock_duration: Duration,
    /// What has been handed over, with the offsets between that have no record.
    pub(super) taken: Ranges,
}

fn offsets(acquired: &AcquiredRecords) -> Range<i64> {
    acquired.first_offset..acquired.last_offset.saturating_add(1)
}

impl Loan {
    /// Nothing if no record is lent.
    pub(super) fn new(mut partitions: Vec<PartitionData>, lock_duration: Duration) -> Option<Loan> {
        partitions.retain(|data| !data.acquired_records.is_empty());
        (!partitions.is_empty()).then(|| Loan { partitions, lock_duration, taken: Ranges::new() })
    }

    pub(super) fn lent(&self) -> Ranges {
        let lent = |data: &PartitionData| (data.partition_index, data.acquired_records.iter().map(offsets).collect());
        self.partitions.iter().map(lent).collect()
    }

    /// Gives each record to `deliver`, with its partition and its delivery count. A record at which `deliver` breaks
    /// is not taken, nor is any later one.
    pub fn read(&mut self, mut deliver: impl FnMut(i32, &Record<'_>, i16) -> ControlFlow<()>) -> Result<(), Error> {
        for PartitionData { partition_index: partition, records, acquired_records: lent, .. } in &self.partitions {
            let mut unread = offsets(&lent[0]).start..offsets(&lent[lent.len() - 1]).end;
            // A reply has whole batches, of which other members may hold the rest.
            let batches = fetch_response::PartitionData::default().with_records(records.clone());
            let flow = read_partition(&batches, &mut unread, |_, _| true, &mut |record| {
                let range = lent.get(lent.partition_point(|range| range.last_offset < record.offset));
                let range = range.filter(|range| range.first_offset <= record.offset);
                range.map_or(ControlFlow::Continue(()), |range| deliver(*partition, record, range.delivery_count))
            });
            let is_refused = matches!(flow, Ok(ControlFlow::Break(())));
            let end = unread.start - i64::from(is_refused);
            let taken = lent.iter().map(offsets).map(|range| range.start..range.end.min(end));
            self.taken.insert(*partition, taken.filter(|range| !range.is_empty()).collect());
            flow.map(drop)
                .map_err(|error| Error::Fatal(format!("cannot read partition {partition} at offset {end}: {error}")))?;
            if is_refused {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sakia_records::{BatchBuilder, Codec, NewRecord};

    use super::*;

    #[test]
    fn only_records_that_are_lent_and_handed_over_are_taken() {
        let mut batch = BatchBuilder::new(Codec::None);
        for _ in 0..8 {
            batch.push(NewRecord { timestamp: 0, key: None, value: None, headers: &[] });
        }
        let lent = [(1, 2, 3), (4, 6, 1)].map(|(first, last, count)| {
            AcquiredRecords::default().with_first_offset(first).with_last_offset(last).with_delivery_count(count)
        });
        let data =
            PartitionData::default().with_records(Some(batch.finish().unwrap())).with_acquired_records(lent.into());
        let read_until = |refused| {
            let mut loan = Loan::new(vec![data.clone()], Duration::ZERO).unwrap();
            let mut seen = Vec::new();
            let deliver = |_, record: &Record<'_>, count| {
                if record.offset == refused {
                    return ControlFlow::Break(());
                }
                seen.push((record.offset, count));
                ControlFlow::Continue(())
            };
            loan.read(deliver).unwrap();
            (seen, loan.taken.remove(&0).unwrap())
        };
        assert_eq!(read_until(9), (vec![(1, 3), (2, 3), (4, 1), (5, 1), (6, 1)], vec![1..3, 4..7]));
        assert_eq!(read_until(5), (vec![(1, 3), (2, 3), (4, 1)], vec![1..3, 4..5]));
        assert_eq!(read_until(1), (vec![], vec![]));
    }
}
