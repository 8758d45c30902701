//! Each partition's log as a run of extents, and how extents come and go.

mod append;
mod changes;
mod delivery;
mod extent;
mod extents;
mod objects;
mod paged;
mod pages;
mod room;
mod skipped;
mod snapshot;

use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, Vector};
use sakia_kernels::broker::{TrimDecision, TrimFacts, delete_records_trim_decision};
use sakia_kernels::diskless::diskless_logical_range;
use sakia_kernels::offset_allocator::wal_reservation_frontier;
use sakia_kernels::retention::diskless_retention_prefix;

pub use self::extent::{Extent, Source, WalSource};
pub use self::extents::Extents;
pub use self::objects::Objects;
pub use self::paged::PAGED_IN_NAMED_MS;
use crate::audit::{change, details, step};
use crate::draft::{Decide, Decision, Halt};
use crate::loss::Loss;
use crate::proto::{Aborted, Code, PartitionName, Refusal, Section, Trim, fact, outcome, record};
use crate::subject::{Apply, Describe, Subject};
use crate::topics::unknown_topic;
use crate::{ApplyError, Draft, ObjectId, Offset, OffsetRange, PartitionId, State, TopicId};

/// The records of one partition. Its first extent may begin below `start`, and compaction leaves holes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Log {
    partition: Option<PartitionId>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) extents: Extents,
    /// How many of the first extents are in the remote tier.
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
        while self.extents.get(self.tiered).is_some_and(|extent| extent.is_remote()) {
            self.tiered += 1;
        }
    }

    /// Puts `output` in the place of the extents in `offsets`, and gives those.
    fn splice(&mut self, offsets: OffsetRange, output: Vec<Arc<Extent>>) -> Result<Vec<Arc<Extent>>, ApplyError> {
        let first = self.extent_index(offsets.base).unwrap_or(self.extents.len());
        let count = self.extents_in(offsets).count();
        let extents = self.extents.edit();
        let mut later: Vec<_> = (first..extents.len()).filter_map(|_| extents.pop_back()).collect();
        let replaced = later.split_off(later.len() - count);
        let inside = |extent: &Arc<Extent>| offsets.base <= extent.offsets.base && extent.offsets.end <= offsets.end;
        if replaced.is_empty() || !replaced.iter().chain(&output).all(inside) {
            return Err(ApplyError(format!("{offsets:?} is not a run of extents of {:?}", self.partition)));
        }
        extents.extend(output.into_iter().chain(later.into_iter().rev()));
        self.tiered = self.tiered.min(first);
        self.count_tiered();
        Ok(replaced)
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
    remote_extents: u64,
    /// Pages that no log has any more, by their places.
    dropped: OrdMap<(ObjectId, u64), Arc<Extent>>,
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
        log.tiered += usize::from(extent.is_remote() && log.tiered == log.extents.len());
        log.extents.push(Arc::new(extent));
        Ok(())
    }

    /// Adds a log's next extent from a checkpoint.
    pub(crate) fn restore(&mut self, partition: PartitionId, extent: Extent) {
        self.recount(&extent);
        let log = self.log_mut(partition);
        log.extents.edit().push_back(Arc::new(extent));
        log.count_tiered();
    }

    /// Puts `output` in the place of the extents in `offsets`, none of which may reach beyond them. If it is a page,
    /// they live on in it.
    pub(crate) fn replace(
        &mut self,
        partition: PartitionId,
        offsets: OffsetRange,
        output: Option<Extent>,
    ) -> Result<(), ApplyError> {
        output.iter().try_for_each(|output| self.commit(output))?;
        let is_page = output.as_ref().is_some_and(|output| output.page().is_some());
        for extent in self.log_mut(partition).splice(offsets, output.map(Arc::new).into_iter().collect())? {
            if is_page {
                self.objects.page_out(&extent)?;
                self.count(&extent, u64::saturating_sub);
            } else {
                self.release(&extent);
            }
        }
        Ok(())
    }

    /// Lets go of the extents that lie wholly below the log's start.
    fn trim(&mut self, partition: PartitionId) {
        let log = self.log_mut(partition);
        let trimmed = diskless_retention_prefix(log.extents.len(), |at| log.extents[at].offsets.end.0, log.start.0);
        let trimmed: Vec<_> = (0..trimmed).filter_map(|_| log.extents.edit().pop_front()).collect();
        log.tiered = log.tiered.saturating_sub(trimmed.len());
        log.count_tiered();
        trimmed.iter().for_each(|extent| self.release(extent));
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

    fn release(&mut self, extent: &Arc<Extent>) {
        match extent.page() {
            Some(page) => _ = self.dropped.insert((page.object(), page.position), Arc::clone(extent)),
            None => self.objects.release(extent),
        }
        self.count(extent, u64::saturating_sub);
    }

    pub(crate) fn restore_dropped(&mut self, page: Extent) {
        self.recount(&page);
        self.release(&Arc::new(page));
    }

    pub(crate) fn forget_pages(&mut self) {
        std::mem::take(&mut self.dropped).values().for_each(|page| self.objects.release(page));
        self.objects.forget_paged();
    }

    /// Counts an extent that a checkpoint brings. Its object's life is in other records.
    fn recount(&mut self, extent: &Extent) {
        extent.stored().into_iter().for_each(|(object, length)| self.objects.hold(object, length));
        self.count(extent, u64::saturating_add);
    }

    fn uncount(&mut self, extent: &Extent) {
        extent.stored().into_iter().for_each(|(object, length)| self.objects.unhold(object, length));
        self.count(extent, u64::saturating_sub);
    }

    fn count(&mut self, extent: &Extent, change: fn(u64, u64) -> u64) {
        if extent.is_remote() {
            self.remote_extents = change(self.remote_extents, 1);
        } else {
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

    /// How many bytes of the bucket a topic's records take.
    pub fn stored_bytes(&self, topic: TopicId) -> u64 {
        let logs = self.logs.written.range(PartitionId::all_of(topic));
        logs.flat_map(|(_, log)| log.extents.iter()).map(|extent| extent.stored_bytes()).sum()
    }

    pub fn untiered(&self) -> Untiered {
        self.logs.untiered
    }

    /// How many sections and pages the state itself holds.
    pub fn remote_extents(&self) -> u64 {
        self.logs.remote_extents
    }
}

impl Decide for Trim {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        self.decide_if(draft, |draft, log_start| {
            draft.spend_permit(Loss::Records(self.partition.into(), log_start)).map(drop)
        })
    }
}

impl Trim {
    /// `allow` is asked before the start moves.
    pub(crate) fn decide_if(
        &self,
        draft: &mut Draft,
        allow: impl FnOnce(&mut Draft, i64) -> Result<(), Halt>,
    ) -> Decision {
        let partition = self.partition.into();
        let (topic, log) = draft.state.topic_of(partition).zip(draft.state.log(partition)).ok_or_else(unknown_topic)?;
        draft.state.check_takes_records(topic.id)?;
        let facts = TrimFacts {
            requested: self.log_start,
            log_start: log.start.0,
            high_watermark: log.end.0,
            // Only the batches tell what is due, so the broker that sends a trim has capped it.
            delivery_watermark: log.end.0,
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
                allow(draft, log_start)?;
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
        state.logs.trim(partition);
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
