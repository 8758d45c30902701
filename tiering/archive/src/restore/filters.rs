//! Which records a restore leaves out. No offset moves, no batch's span changes, and every marker stays.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use sakia_kernels::OffsetRange;
use sakia_kernels::restore::{
    BatchShape, FilterFacts, Filtered, SelectionFacts, restore_batch_filter_decision, restore_batch_past_offset_bound,
    restore_record_coordinates, restore_record_selected, restore_rewritten_batch_header,
};
use sakia_records::{BatchError, Header, Record, Rules, filter, records};
use sakia_state::{Log, Offset, PartitionId, State};

/// A topic, or one partition of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub topic: String,
    pub partition: Option<i32>,
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.topic)?;
        self.partition.map_or(Ok(()), |index| write!(formatter, " partition {index}"))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Filters {
    /// The last offset to keep.
    pub bounds: BTreeSet<(Scope, Offset)>,
    /// The first and the last offset to leave out.
    pub ranges: BTreeSet<(Scope, Offset, Offset)>,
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
        for (scope, first, last) in &self.ranges {
            let holds = |log: &Log| log.start() <= *last && *first < log.end() && log.start() < log.end();
            let topic = state.topic_named(&scope.topic).map(|topic| topic.id);
            let is_named =
                |it: PartitionId| Some(it.topic) == topic && scope.partition.is_none_or(|index| index == it.index);
            if !state.logs().any(|(partition, log)| is_named(partition) && holds(log)) {
                return Err(format!("a filter names offsets {first} to {last}, and {scope} has none of them"));
            }
        }
        if !self.matched_in.is_empty() && self.by_content().next().is_none() {
            return Err("--exclude-in needs an exclusion by key, header or producer to apply to".into());
        }
        Ok(())
    }

    /// Each filter in words.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        let bounds = self.bounds.iter().map(|(scope, last)| format!("offsets after {last} in {scope}"));
        let ranges = self.ranges.iter().map(|(scope, first, last)| format!("offsets {first} to {last} in {scope}"));
        let topics = self.matched_in.iter().cloned().collect::<Vec<_>>().join(", ");
        let placed = move |words| format!("{words} in {}", if topics.is_empty() { "every topic" } else { &topics });
        bounds.chain(ranges).chain(self.by_content().map(placed))
    }

    /// Those that depend on what the records hold.
    pub(super) fn by_content(&self) -> impl Iterator<Item = String> {
        let keys = self.keys.iter().map(|key| key_words(key));
        keys.chain(self.headers.iter().map(header_words)).chain(self.producers.iter().map(producer_words))
    }

    fn looks_inside(&self) -> bool {
        !self.keys.is_empty() || !self.headers.is_empty()
    }

    /// Each filter that a record's key or headers match, in words.
    fn matched_by(&self, record: &Record<'_>) -> impl Iterator<Item = String> {
        let has = |(key, value): &&(Vec<u8>, Option<Vec<u8>>)| {
            record.headers().any(|header| header.key == key && (value.is_none() || value.as_deref() == header.value))
        };
        let key = record.key().filter(|key| self.keys.contains(*key));
        key.map(key_words).into_iter().chain(self.headers.iter().filter(has).map(header_words))
    }

    pub(super) fn selector(&self, topic: &str, partition: i32) -> Selector<'_> {
        let applies = |scope: &Scope| scope.topic == topic && scope.partition.is_none_or(|index| index == partition);
        let range = |&(_, Offset(base), Offset(last)): &(Scope, Offset, Offset)| OffsetRange {
            base,
            end: last.saturating_add(1),
        };
        Selector {
            last_kept: self.bounds.iter().filter(|(scope, _)| applies(scope)).map(|(_, last)| last.0).min(),
            ranges: self.ranges.iter().filter(|(scope, ..)| applies(scope)).map(range).collect(),
            matching: (self.matched_in.is_empty() || self.matched_in.contains(topic)).then_some(self),
        }
    }
}

fn key_words(key: &[u8]) -> String {
    format!("key \"{}\"", key.escape_ascii())
}

fn header_words((key, value): &(Vec<u8>, Option<Vec<u8>>)) -> String {
    let value = value.as_ref().map(|value| format!(" with the value \"{}\"", value.escape_ascii()));
    format!("header \"{}\"{}", key.escape_ascii(), value.unwrap_or_default())
}

fn producer_words(id: &i64) -> String {
    format!("producer {id}")
}

/// How many records were left out, by topic.
pub type Excluded = BTreeMap<String, u64>;

impl Selector<'_> {
    /// What is left of a batch, and how many records it has lost. The filters that it matches leave `unmatched`.
    pub(super) fn apply(
        &self,
        header: &Header,
        batch: Bytes,
        unmatched: &mut BTreeSet<String>,
    ) -> Result<(Option<Bytes>, u32), BatchError> {
        let count = header.record_count.cast_unsigned();
        let bytes_max = Rules::default().decompressed_bytes_max;
        let offsets = OffsetRange { base: header.base_offset, end: header.end_offset() };
        let by_content = self.matching.filter(|filters| filters.looks_inside());
        let keeps = |record: &Record<'_>| {
            let matched = by_content.is_some_and(|filters| filters.matched_by(record).next().is_some());
            let facts = SelectionFacts { offset: record.offset, last_kept: self.last_kept, matched };
            restore_record_selected(facts, self.ranges.len(), |at| self.ranges[at])
        };
        let is_cut = self.last_kept.is_some_and(|last| last < offsets.end - 1)
            || self.ranges.iter().any(|range| range.base < offsets.end && offsets.base < range.end);
        let selected = if self.matching.is_some_and(|filters| filters.producers.contains(&header.producer_id)) {
            unmatched.remove(&producer_words(&header.producer_id));
            0
        } else if restore_batch_past_offset_bound(offsets, self.last_kept) {
            0
        } else if is_cut || by_content.is_some() {
            let mut left = offsets;
            let mut selected = 0;
            for record in records(&batch, bytes_max) {
                let record = record?;
                left = restore_record_coordinates(left, record.offset)
                    .ok_or(BatchError::Invalid("a record's offset is out of order, or outside it"))?;
                selected += u32::from(keeps(&record));
                by_content.iter().flat_map(|it| it.matched_by(&record)).for_each(|words| _ = unmatched.remove(&words));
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
