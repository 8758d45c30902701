//! Each partition's log as a run of extents, and how extents come and go.

mod append;
mod extents;
mod objects;
mod room;
mod skipped;
mod snapshot;

use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, Vector};
use sakia_kernels::broker::{TrimDecision, TrimFacts, delete_records_trim_decision};
use sakia_kernels::diskless::diskless_logical_range;
use sakia_kernels::offset_allocator::wal_reservation_frontier;
use sakia_kernels::retention::diskless_retention_prefix;

pub use self::extents::Extents;
pub use self::objects::Objects;
use crate::audit::{change, details, step};
use crate::draft::{Decide, Decision};
use crate::proto::{Aborted, Code, MarkerSource, PartitionName, Refusal, Section, Trim, fact, outcome, record};
use crate::subject::{Apply, Describe, Subject};
use crate::topics::unknown_topic;
use crate::{ApplyError, Draft, LeaderEpoch, ObjectId, Offset, OffsetRange, PartitionId, State, TopicId};

/// A range of offsets, and where its batches are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    pub offsets: OffsetRange,
    pub leader_epoch: LeaderEpoch,
    pub max_timestamp: i64,
    /// The time of the entry that committed its newest record.
    pub committed_ms: i64,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Wal(WalSource),
    /// No object holds it yet.
    Marker(MarkerSource),
    Section(Box<Section>),
}

impl Section {
    pub fn object(&self) -> ObjectId {
        ObjectId::Segment(self.segment.unwrap_or_default())
    }

    /// The bytes of its batches and its index.
    pub fn length(&self) -> u64 {
        self.batches_length.saturating_add(self.index_length.into())
    }
}

/// Batches as their producers sent them, without offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WalSource {
    pub object: ObjectId,
    pub position: u64,
    pub length: u64,
    /// The batches' header checksums, joined in order by [`WalSource::fold_checksum`].
    pub checksum: u32,
    /// Readers stamp the batches with the extent's `max_timestamp`.
    pub append_time: bool,
}

impl WalSource {
    /// One-to-one in each argument, so a change to any one batch changes the result. It starts from 0.
    pub fn fold_checksum(before: u32, header_checksum: u32) -> u32 {
        before.rotate_left(5).wrapping_mul(0x9e37_79b1) ^ header_checksum
    }
}

impl Extent {
    /// The object that holds the extent, and how many of its bytes.
    pub fn stored(&self) -> Option<(ObjectId, u64)> {
        match &self.source {
            Source::Wal(wal) => Some((wal.object, wal.length)),
            Source::Marker(_) => None,
            Source::Section(section) => Some((section.object(), section.length())),
        }
    }

    /// How many bytes of the bucket it takes; none for a marker.
    pub fn stored_bytes(&self) -> u64 {
        self.stored().map_or(0, |(_, length)| length)
    }

    /// The time of the entry that committed its oldest record.
    pub fn first_committed_ms(&self) -> i64 {
        self.section().map_or(self.committed_ms, |section| section.first_committed_ms)
    }

    /// Where it lies in the remote tier, once it does.
    pub fn section(&self) -> Option<&Section> {
        if let Source::Section(section) = &self.source { Some(section) } else { None }
    }
}

/// The records of one partition. Its first extent may begin below `start`, and compaction leaves holes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    partition: Option<PartitionId>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) extents: Extents,
    /// How many of the first extents are sections.
    tiered: usize,
    /// The first offset of each open transaction that has written here.
    pub(crate) unstable: Vec<Offset>,
    /// Those that segments do not list yet, in the order of their markers.
    pub(crate) aborts: Vector<Arc<Aborted>>,
}

impl Log {
    /// `None` for a log that was never written.
    pub fn partition(&self) -> Option<PartitionId> {
        self.partition
    }

    /// The offset below which the remote tier holds the whole log.
    pub fn tiered_end(&self) -> Offset {
        self.extents.get(self.tiered).map_or(self.end, |extent| extent.offsets.base).max(self.start)
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// The next offset. All below it are in the bucket, so it is also the high watermark.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Whether the log's start has moved past the whole of a section's first batch.
    pub fn has_cut(&self, section: &Section) -> bool {
        self.start >= Offset(section.first_batch_end)
    }

    pub fn extents(&self) -> &Extents {
        &self.extents
    }

    /// The index of the extent that holds `offset`, or in a hole of the next one.
    pub(crate) fn extent_index(&self, offset: Offset) -> Option<usize> {
        diskless_logical_range(self.extents.len(), |index| self.extents[index].offsets.end.0, offset.0)
    }

    /// The extents from the one that holds `offset` on.
    pub fn extents_from(&self, offset: Offset) -> impl Iterator<Item = &Arc<Extent>> {
        let first = self.extent_index(offset).unwrap_or(self.extents.len());
        (first..self.extents.len()).map(|index| &self.extents[index])
    }

    fn count_tiered(&mut self) {
        while self.extents.get(self.tiered).is_some_and(|extent| extent.section().is_some()) {
            self.tiered += 1;
        }
    }
}

/// What tiering has still to move, in the whole cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Untiered {
    pub extents: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Logs {
    /// Partitions that were never written have no log here.
    pub(crate) written: OrdMap<PartitionId, Arc<Log>>,
    pub(crate) objects: Objects,
    untiered: Untiered,
}

impl Logs {
    pub(crate) fn log_mut(&mut self, partition: PartitionId) -> &mut Log {
        let new = || Arc::new(Log { partition: Some(partition), ..Log::default() });
        Arc::make_mut(self.written.entry(partition).or_insert_with(new))
    }

    /// Adds an extent at the very end of a log.
    pub(crate) fn extend(&mut self, partition: PartitionId, extent: Extent) -> Result<(), ApplyError> {
        self.commit(&extent)?;
        let log = self.log_mut(partition);
        log.end = wal_reservation_frontier(log.end.0, extent.offsets.into()).map(Offset).ok_or_else(|| {
            ApplyError(format!("{:?} does not continue {partition:?} at {}", extent.offsets, log.end))
        })?;
        log.extents.push(Arc::new(extent));
        Ok(())
    }

    /// Adds a log's next extent from a checkpoint.
    pub(crate) fn restore(&mut self, partition: PartitionId, extent: Extent) {
        if let Some((object, length)) = extent.stored() {
            self.objects.hold(object, length);
        }
        self.count(&extent, u64::saturating_add);
        let log = self.log_mut(partition);
        log.extents.edit().push_back(Arc::new(extent));
        log.count_tiered();
    }

    /// Puts `output` in the place of the extents in `offsets`, none of which may reach beyond them.
    pub(crate) fn replace(
        &mut self,
        partition: PartitionId,
        offsets: OffsetRange,
        output: Option<Extent>,
    ) -> Result<(), ApplyError> {
        output.iter().try_for_each(|output| self.commit(output))?;
        let log = self.log_mut(partition);
        let first = log.extent_index(offsets.base).unwrap_or(log.extents.len());
        let count = log.extents_in(offsets).count();
        let extents = log.extents.edit();
        let mut later: Vec<_> = (first..extents.len()).filter_map(|_| extents.pop_back()).collect();
        let replaced = later.split_off(later.len() - count);
        let inside = |extent: &Extent| offsets.base <= extent.offsets.base && extent.offsets.end <= offsets.end;
        if replaced.is_empty() || !replaced.iter().map(Arc::as_ref).chain(&output).all(inside) {
            return Err(ApplyError(format!("{offsets:?} is not a run of extents of {partition:?}")));
        }
        extents.extend(output.map(Arc::new).into_iter().chain(later.into_iter().rev()));
        log.tiered = log.tiered.min(first);
        log.count_tiered();
        replaced.iter().for_each(|extent| self.release(extent));
        Ok(())
    }

    fn commit(&mut self, extent: &Extent) -> Result<(), ApplyError> {
        match extent.stored() {
            Some((entry @ ObjectId::Entry(_), length)) => self.objects.hold(entry, length),
            Some((object, length)) => self.objects.commit(object, length)?,
            None => {}
        }
        self.count(extent, u64::saturating_add);
        Ok(())
    }

    fn release(&mut self, extent: &Extent) {
        if let Some((object, length)) = extent.stored() {
            self.objects.release(object, length);
        }
        self.count(extent, u64::saturating_sub);
    }

    fn count(&mut self, extent: &Extent, change: fn(u64, u64) -> u64) {
        if extent.section().is_none() {
            let bytes = extent.stored_bytes();
            self.untiered =
                Untiered { extents: change(self.untiered.extents, 1), bytes: change(self.untiered.bytes, bytes) };
        }
    }
}

impl State {
    /// The log of a partition that exists.
    pub fn log(&self, partition: PartitionId) -> Option<&Log> {
        static EMPTY: LazyLock<Log> = LazyLock::new(Log::default);
        match self.logs.written.get(&partition) {
            Some(log) => Some(log),
            None => self.topic_of(partition).map(|_| &*EMPTY),
        }
    }

    /// The logs that have ever been written.
    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, &Log)> {
        self.logs.written.iter().map(|(partition, log)| (*partition, log.as_ref()))
    }

    pub fn untiered(&self) -> Untiered {
        self.logs.untiered
    }
}

impl Decide for Trim {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let partition = self.partition.into();
        let (topic, log) = draft.state.topic_of(partition).zip(draft.state.log(partition)).ok_or_else(unknown_topic)?;
        let facts = TrimFacts {
            requested: self.log_start,
            log_start: log.start.0,
            high_watermark: log.end.0,
            // Kafka also lets a topic with no cleanup policy at all be trimmed by hand.
            deletion_allowed: topic.settings.delete || !topic.settings.compact,
        };
        let log_start = match delete_records_trim_decision(facts) {
            TrimDecision::PolicyViolation => {
                return Err(Refusal::new(Code::PolicyViolation, "the topic's cleanup.policy lacks delete").into());
            }
            TrimDecision::OutOfRange => {
                return Err(Refusal::new(Code::OffsetOutOfRange, format!("the log ends at {}", log.end)).into());
            }
            TrimDecision::Unchanged { log_start } => log_start,
            TrimDecision::Advance { log_start } => {
                draft.record(fact::Kind::Trimmed(Trim { log_start, ..*self }))?;
                log_start
            }
        };
        Ok(outcome::Kind::Trimmed(Trim { log_start, ..*self }))
    }
}

impl Apply for Trim {
    const AUDIT: Describe<Self> = Some(|trim, before, routine| {
        if routine {
            return Vec::new();
        }
        let PartitionName { topic, index } = trim.partition.unwrap_or_default();
        let start = step(before.log(trim.partition.into()).map_or(0, |log| log.start.0), trim.log_start);
        change("records.delete", before.topic_name(topic), details([("partition", &index), ("log_start", &start)]))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let partition = self.partition.into();
        let start = Offset(self.log_start);
        if !state.log(partition).is_some_and(|log| (log.start..=log.end).contains(&start)) {
            return Err(ApplyError(format!("{self:?} lies outside the log")));
        }
        let log = state.logs.log_mut(partition);
        log.start = start;
        for _ in 0..log.aborts_before(log.start) {
            log.aborts.pop_front();
        }
        let trimmed = diskless_retention_prefix(log.extents.len(), |at| log.extents[at].offsets.end.0, log.start.0);
        let trimmed: Vec<_> = (0..trimmed).filter_map(|_| log.extents.edit().pop_front()).collect();
        log.tiered = log.tiered.saturating_sub(trimmed.len());
        log.count_tiered();
        trimmed.iter().for_each(|extent| state.logs.release(extent));
        Ok(())
    }
}

impl Subject for Logs {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.logs().flat_map(|(partition, log)| snapshot::log_records(partition, log)).map(record::Kind::Log)
    }

    fn forget_topic(&mut self, topic: TopicId) {
        let partitions: Vec<PartitionId> = self.written.range(PartitionId::all_of(topic)).map(|(id, _)| *id).collect();
        for partition in partitions {
            if let Some(log) = self.written.remove(&partition) {
                log.extents.iter().for_each(|extent| self.release(extent));
            }
        }
    }
}
