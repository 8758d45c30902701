//! Which records a restore leaves out. No offset moves, no batch's span changes, and every marker stays.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use sakia_kernels::OffsetRange;
use sakia_kernels::restore::{
    BatchShape, FilterFacts, Filtered, SelectionFacts, restore_batch_filter_decision, restore_batch_past_offset_bound,
    restore_record_coordinates, restore_record_selected, restore_rewritten_batch_header,
};
use sakia_records::{BatchError, Header, Record, Rules, filter, records};
use sakia_state::State;

/// A topic, or one partition of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub topic: String,
    pub partition: Option<i32>,
}

#[derive(Debug, Clone, Default)]
pub struct Filters {
    /// The last offset to keep.
    pub bounds: BTreeSet<(Scope, i64)>,
    /// The first and the last offset to leave out.
    pub ranges: BTreeSet<(Scope, i64, i64)>,
    pub keys: BTreeSet<Vec<u8>>,
    /// A header's key, and its value or `None` for any.
    pub headers: BTreeSet<(Vec<u8>, Option<Vec<u8>>)>,
    pub producers: BTreeSet<i64>,
    /// The topics in which keys, headers and producers count; empty for all.
    pub matched_in: BTreeSet<String>,
}

/// The filters as they apply to one partition.
pub(super) struct Selector<'filters> {
    last_kept: Option<i64>,
    ranges: Vec<OffsetRange>,
    matching: Option<&'filters Filters>,
}

impl Filters {
    /// A filter on something that is not there is a slip, which would let the poison through.
    pub(super) fn check(&self, state: &State) -> Result<(), String> {
        let scopes = self.bounds.iter().map(|(scope, _)| scope).chain(self.ranges.iter().map(|(scope, ..)| scope));
        let named = scopes.map(|scope| (&scope.topic, scope.partition));
        for (name, partition) in named.chain(self.matched_in.iter().map(|name| (name, None))) {
            let topic = state.topic_named(name);
            let topic =
                topic.ok_or_else(|| format!("a filter names the topic {name:?}, which is not being restored"))?;
            if let Some(index) = partition.filter(|index| topic.partition(*index).is_none()) {
                return Err(format!("a filter names partition {index} of {name}, which has {}", topic.partitions));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty() && self.ranges.is_empty() && !self.looks_inside() && self.producers.is_empty()
    }

    fn looks_inside(&self) -> bool {
        !self.keys.is_empty() || !self.headers.is_empty()
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        let is_named = |header: sakia_records::RecordHeader<'_>| {
            let same = |value: &Option<Vec<u8>>| value.is_none() || value.as_deref() == header.value;
            self.headers.iter().any(|(key, value)| key == header.key && same(value))
        };
        record.key().is_some_and(|key| self.keys.contains(key)) || record.headers().any(is_named)
    }

    pub(super) fn selector(&self, topic: &str, partition: i32) -> Selector<'_> {
        let applies = |scope: &Scope| scope.topic == topic && scope.partition.is_none_or(|index| index == partition);
        let range = |&(_, base, last): &(Scope, i64, i64)| OffsetRange { base, end: last.saturating_add(1) };
        Selector {
            last_kept: self.bounds.iter().filter(|(scope, _)| applies(scope)).map(|(_, last)| *last).min(),
            ranges: self.ranges.iter().filter(|(scope, ..)| applies(scope)).map(range).collect(),
            matching: (self.matched_in.is_empty() || self.matched_in.contains(topic)).then_some(self),
        }
    }
}

/// How many records were left out, by topic.
pub type Excluded = BTreeMap<String, u64>;

impl Selector<'_> {
    /// What is left of a batch, and how many records it has lost.
    pub(super) fn apply(&self, header: &Header, batch: Bytes) -> Result<(Option<Bytes>, u32), BatchError> {
        let (count, bytes_max) = (header.record_count.cast_unsigned(), Rules::default().decompressed_bytes_max);
        let offsets = OffsetRange { base: header.base_offset, end: header.end_offset() };
        let by_content = self.matching.filter(|filters| filters.looks_inside());
        let keeps = |record: &Record<'_>| {
            let matched = by_content.is_some_and(|filters| filters.matches(record));
            let facts = SelectionFacts { offset: record.offset, last_kept: self.last_kept, matched };
            restore_record_selected(facts, self.ranges.len(), |at| self.ranges[at])
        };
        let is_cut = self.last_kept.is_some_and(|last| last < offsets.end - 1)
            || self.ranges.iter().any(|range| range.base < offsets.end && offsets.base < range.end);
        let selected = if restore_batch_past_offset_bound(offsets, self.last_kept)
            || self.matching.is_some_and(|filters| filters.producers.contains(&header.producer_id))
        {
            0
        } else if is_cut || by_content.is_some() {
            let (mut left, mut selected) = (offsets, 0);
            for record in records(&batch, bytes_max) {
                let record = record?;
                left = restore_record_coordinates(left, record.offset)
                    .ok_or(BatchError::Invalid("a record's offset is out of order, or outside it"))?;
                selected += u32::from(keeps(&record));
            }
            selected
        } else {
            count
        };
        match restore_batch_filter_decision(FilterFacts { is_marker: header.is_control(), records: count, selected }) {
            Filtered::Unchanged => Ok((Some(batch), 0)),
            Filtered::Dropped => Ok((None, count)),
            Filtered::Rewritten => {
                let rewritten = filter(&batch, bytes_max, header.delete_horizon(), keeps)?.unwrap_or_default();
                if !restore_rewritten_batch_header(shape(header), shape(&Header::parse(&rewritten)?), selected) {
                    return Err(BatchError::Invalid("it cannot be rewritten without changing its header"));
                }
                Ok((Some(rewritten.into()), count - selected))
            }
        }
    }
}

fn shape(header: &Header) -> BatchShape {
    let Header {
        base_offset,
        last_offset_delta,
        attributes,
        producer_id,
        producer_epoch,
        base_sequence,
        record_count,
        ..
    } = *header;
    BatchShape { base_offset, last_offset_delta, attributes, producer_id, producer_epoch, base_sequence, record_count }
}
