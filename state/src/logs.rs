//! Each partition's log as a run of extents, the objects that they keep alive, and trimming.

use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, Vector};
use sakia_kernels::OffsetRange;
use sakia_kernels::broker::{TrimDecision, TrimFacts, delete_records_trim_decision};
use sakia_kernels::diskless::diskless_logical_range;
use sakia_kernels::offset_allocator::wal_reservation_frontier;

use crate::draft::Decision;
use crate::proto::{Aborted, Code, MarkerSource, Refusal, Trim, fact, outcome};
use crate::topics::unknown_topic;
use crate::{ApplyError, Draft, ObjectId, PartitionId, State, TopicId};

/// A range of offsets, and where its batches are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    pub offsets: OffsetRange,
    pub leader_epoch: i32,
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
        }
    }
}

/// The records of one partition. Its first extent may begin below `start`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) extents: Vector<Arc<Extent>>,
    /// The first offset of each open transaction that has written here.
    pub(crate) unstable: Vec<i64>,
    /// In the order of their markers.
    pub(crate) aborts: Vector<Arc<Aborted>>,
}

impl Log {
    pub fn start(&self) -> i64 {
        self.start
    }

    /// The next offset. All below it are in the bucket, so it is also the high watermark.
    pub fn end(&self) -> i64 {
        self.end
    }

    pub fn extents(&self) -> &Vector<Arc<Extent>> {
        &self.extents
    }

    /// The index of the extent that holds `offset`, or in a hole of the next one.
    pub fn extent_index(&self, offset: i64) -> Option<usize> {
        diskless_logical_range(self.extents.len(), |index| self.extents[index].offsets.end, offset)
    }

    /// The extents from the one that holds `offset` on.
    pub fn extents_from(&self, offset: i64) -> impl Iterator<Item = &Arc<Extent>> {
        let first = self.extent_index(offset).unwrap_or(self.extents.len());
        (first..self.extents.len()).map(|index| &self.extents[index])
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Logs {
    /// Partitions that were never written have no log here.
    pub(crate) written: OrdMap<PartitionId, Arc<Log>>,
    /// How many bytes of each object some extent holds.
    live_bytes: OrdMap<ObjectId, u64>,
}

impl Logs {
    pub(crate) fn log_mut(&mut self, partition: PartitionId) -> &mut Log {
        Arc::make_mut(self.written.entry(partition).or_default())
    }

    /// Adds an extent at the very end of a log.
    pub(crate) fn extend(&mut self, partition: PartitionId, extent: Extent) -> Result<(), ApplyError> {
        self.hold(&extent);
        let log = self.log_mut(partition);
        log.end = wal_reservation_frontier(log.end, extent.offsets).ok_or_else(|| {
            ApplyError(format!("{:?} does not continue {partition:?} at {}", extent.offsets, log.end))
        })?;
        log.extents.push_back(Arc::new(extent));
        Ok(())
    }

    pub(crate) fn hold(&mut self, extent: &Extent) {
        if let Some((object, length)) = extent.stored() {
            let live = self.live_bytes.entry(object).or_default();
            *live = live.saturating_add(length);
        }
    }

    fn release(&mut self, extent: &Extent) {
        if let Some((object, length)) = extent.stored() {
            match self.live_bytes.get_mut(&object) {
                Some(live) if *live > length => *live -= length,
                _ => drop(self.live_bytes.remove(&object)),
            }
        }
    }

    pub(crate) fn remove_topic(&mut self, topic: TopicId) {
        let partitions: Vec<PartitionId> = self.written.range(PartitionId::all_of(topic)).map(|(id, _)| *id).collect();
        for partition in partitions {
            if let Some(log) = self.written.remove(&partition) {
                log.extents.iter().for_each(|extent| self.release(extent));
            }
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

    /// How many bytes of an object the logs still refer to.
    pub fn live_bytes(&self, object: ObjectId) -> u64 {
        self.logs.live_bytes.get(&object).copied().unwrap_or(0)
    }

    pub(crate) fn apply_trimmed(&mut self, trim: &Trim) -> Result<(), ApplyError> {
        let partition = trim.partition.into();
        if !self.log(partition).is_some_and(|log| (log.start..=log.end).contains(&trim.log_start)) {
            return Err(ApplyError(format!("{trim:?} lies outside the log")));
        }
        let log = self.logs.log_mut(partition);
        log.start = trim.log_start;
        for _ in 0..log.aborts_before(log.start) {
            log.aborts.pop_front();
        }
        let trimmed = log.extent_index(log.start).unwrap_or(log.extents.len());
        let trimmed: Vec<_> = (0..trimmed).filter_map(|_| log.extents.pop_front()).collect();
        trimmed.iter().for_each(|extent| self.logs.release(extent));
        Ok(())
    }
}

impl Draft {
    pub(crate) fn trim(&mut self, trim: &Trim) -> Decision {
        let partition = trim.partition.into();
        let (topic, log) = self.state.topic_of(partition).zip(self.state.log(partition)).ok_or_else(unknown_topic)?;
        let facts = TrimFacts {
            requested: trim.log_start,
            log_start: log.start,
            high_watermark: log.end,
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
                self.record(fact::Kind::Trimmed(Trim { log_start, ..*trim }))?;
                log_start
            }
        };
        Ok(outcome::Kind::Trimmed(Trim { log_start, ..*trim }))
    }
}
