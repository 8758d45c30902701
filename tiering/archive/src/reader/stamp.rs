//! A record's stamp: the entry that made it visible.
//!
//! Nothing stores it. A log's end never falls, so the entry is found by a binary search over the checkpoints, and a
//! replay from the last one that lacks the record.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_kernels::stamp::{StampRange, covering_stamp_range_index, stamp_ranges_valid};
use sakia_records::{Header, Marker, Outcome};
use sakia_state::proto::AuditEvent;
use sakia_state::{ObjectId, Offset, OffsetRange, PartitionId, Slot, State, TOPIC_DELETE_ACTION};
use sakia_tiering::aborts::Aborts;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::View;

use super::{Archive, Moment, Part, Span};
use crate::error::{ArchiveError, MISSING};

const ENTRIES_READ_AT_ONCE: usize = 32;

/// `TOPIC:PARTITION:N`. Of the topics that have had the name, it means the newest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordName {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

impl FromStr for RecordName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let [topic, partition, offset] = text.split(':').collect::<Vec<_>>()[..]
            && let (Ok(partition @ 0..), Ok(offset @ 0..)) = (partition.parse(), offset.parse())
            && !topic.is_empty()
        {
            return Ok(RecordName { topic: topic.to_owned(), partition, offset: Offset(offset) });
        }
        Err("write TOPIC:PARTITION:OFFSET, such as orders:0:41")
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

impl RecordName {
    /// The state just before the entry that made the record visible, or that ended its transaction.
    pub async fn moment_before(&self, archive: &Arc<Archive>) -> Result<Moment, ArchiveError> {
        match archive.stamp(&self.topic, self.partition, self.offset).await?.entry {
            Some(slot) => Ok(Moment::Entry(slot.0 - 1)),
            None => Err(self.refused("is in a transaction that has not ended, so no moment has it; name another")),
        }
    }

    fn refused(&self, reason: impl fmt::Display) -> ArchiveError {
        ArchiveError::Refused(format!("record {self} {reason}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// The entry that made the record visible, or that ended its transaction. `None` while that is open.
    pub entry: Option<Slot>,
    /// That entry's wall time.
    pub time_ms: Option<i64>,
    /// The entry that gave the record its offset. `None` if that was before the history.
    pub appended_entry: Option<Slot>,
    pub transaction: Option<Transaction>,
}

/// What became of a record's transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    Open,
    Committed,
    Aborted,
}

/// The question of when a log first reached past a record.
#[derive(Clone, Copy)]
struct Search<'name> {
    name: &'name RecordName,
    partition: PartitionId,
    /// The log counts as ending where this producer's open transaction begins.
    producer_id: Option<i64>,
}

impl Search<'_> {
    fn range(&self, state: &State) -> StampRange {
        // A topic that is being undeleted has its log before it has its name.
        let is_shown = state.partition_named(&self.name.topic, self.partition.index) == Some(self.partition);
        let end = state.log(self.partition).filter(|_| is_shown).map_or(0, |log| log.end().0);
        StampRange { end: self.open_from(state).map_or(end, |first| first.min(end)), slot: state.slot().0 }
    }

    fn open_from(&self, state: &State) -> Option<i64> {
        let producer_id = self.producer_id?;
        let imported = state.imported_tail(self.partition).open;
        match imported.iter().find(|open| open.producer.is_some_and(|it| it.producer_id == producer_id)) {
            Some(open) => Some(open.first_offset),
            None if state.is_imported(self.partition.topic) => None,
            None => Some(state.open_transaction_of(producer_id)?.partitions.get(&self.partition)?.as_ref()?.0),
        }
    }

    /// The index of the first of these views, which are in the journal's order, that has passed the record.
    fn first_past(&self, views: &[&View]) -> Result<Option<usize>, BucketError> {
        let range_at = |index: usize| self.range(&views[index].state);
        if !stamp_ranges_valid(views.len(), range_at) {
            let ranges: Vec<_> = (0..views.len()).map(range_at).collect();
            let reason = format!("the states disagree on the log of {}: {ranges:?}", self.name);
            return Err(BucketError::damaged(keys::CHECKPOINTS, reason));
        }
        Ok(covering_stamp_range_index(views.len(), range_at, self.name.offset.0))
    }
}

impl Archive {
    pub async fn stamp(self: &Arc<Self>, topic: &str, partition: i32, offset: Offset) -> Result<Stamp, ArchiveError> {
        let name = &RecordName { topic: topic.to_owned(), partition, offset };
        // In this order, so that the head is not older than any start.
        let starts = self.starts().await?;
        let first = self.first_view(&starts).await?;
        let head = self.head().await?;
        let last = self.last_with_topic(name, &first, &head).await?;
        let partition = last.state.partition_named(topic, partition);
        let partition = partition.ok_or_else(|| name.refused("is in no partition of its topic"))?;
        let before_history = || {
            let start = first.state.slot();
            name.refused(format!(
                "is older than the history, which starts after entry {start}; see: sakia history show"
            ))
        };

        let search = Search { name, partition, producer_id: None };
        let (appended, appended_entry) = match search.first_past(&[&first, &last])? {
            None => {
                let end = search.range(&last.state).end;
                return Err(name.refused(format!("does not exist: the partition ends before offset {end}")));
            }
            Some(0) if first.state.log(partition).is_some_and(|log| offset < log.last_stable_offset()) => {
                return Err(before_history());
            }
            Some(0) => (first.clone(), None),
            Some(_) => {
                let view = self.narrow(search, &starts, first.clone(), last.clone()).await?;
                (view.clone(), Some(view.state.slot()))
            }
        };
        let Some((part, header, marker)) = self.batch_at(&appended.state, partition, offset).await? else {
            return Err(name.refused("was already gone when this cluster's history first had its offset"));
        };

        let search = Search { producer_id: header.is_transactional().then_some(header.producer_id), ..search };
        let ended = match search.first_past(&[&appended, &last])? {
            None => {
                return Ok(Stamp { entry: None, time_ms: None, appended_entry, transaction: Some(Transaction::Open) });
            }
            Some(0) if appended_entry.is_none() => return Err(before_history()),
            Some(0) => appended.state,
            Some(_) => self.narrow(search, &starts, appended, last).await?.state,
        };
        let is_aborted = match marker {
            Some(marker) => marker.outcome == Outcome::Abort,
            None => ended.log(partition).is_some_and(|log| Aborts::new(&part.aborted(log)).of(&header).is_some()),
        };
        let outcome = if is_aborted { Transaction::Aborted } else { Transaction::Committed };
        Ok(Stamp {
            entry: Some(ended.slot()),
            time_ms: Some(self.offsets(&head.state).await?.to_wall_ms(ended.time_ms())),
            appended_entry,
            transaction: header.is_transactional().then_some(outcome),
        })
    }

    /// The oldest state of the history.
    async fn first_view(&self, starts: &[Slot]) -> Result<View, ArchiveError> {
        match starts.first() {
            None => Err(BucketError::damaged(keys::CHECKPOINTS, "the floor's checkpoint is missing").into()),
            Some(Slot(0)) => Ok(View::default()),
            Some(&slot) => match self.journal.read_checkpoint(slot).await {
                Err(error) => Err(self.unless_collected(Key::Checkpoint(slot), error).await),
                Ok(view) => Ok(view),
            },
        }
    }

    async fn unless_collected(&self, key: Key, error: BucketError) -> ArchiveError {
        if matches!(error, BucketError::Damaged { .. }) && self.was_collected(key).await == Ok(true) {
            return ArchiveError::Overtaken { key: key.text() };
        }
        error.into()
    }

    /// The head, or else the state just before the topic was last deleted.
    async fn last_with_topic(&self, name: &RecordName, first: &View, head: &View) -> Result<View, ArchiveError> {
        if head.state.topic_named(&name.topic).is_some() {
            return Ok(head.clone());
        }
        let mut deleted = None;
        let mut note = |event: AuditEvent| {
            if event.action == TOPIC_DELETE_ACTION && event.resource == name.topic {
                deleted = deleted.max(Some(event.slot));
            }
        };
        head.state.audit().waiting().cloned().for_each(&mut note);
        let damage = self.journal.read_audit(Some(head.state.audit()), &mut note).await?;
        match (deleted, damage.first()) {
            (_, Some(damage)) => Err(BucketError::damaged(&damage.key, &damage.reason).into()),
            (Some(slot), _) if slot > first.state.slot().0 => self.view_at(Moment::Entry(slot - 1)).await,
            (Some(slot), _) => {
                Err(name.refused(format!("is in a topic that entry {slot} deleted, before the history")))
            }
            (None, _) => Err(name.refused("is in no topic; `sakia inspect` lists the topics")),
        }
    }

    /// The first view that has passed the record, which `low` has not and `high` has.
    async fn narrow(
        &self,
        search: Search<'_>,
        starts: &[Slot],
        mut low: View,
        mut high: View,
    ) -> Result<View, ArchiveError> {
        let place = |view: View, low: &mut View, high: &mut View| {
            let is_past = search.first_past(&[low, &view, high])? == Some(1);
            *(if is_past { high } else { low }) = view;
            Ok::<_, BucketError>(())
        };
        let mut between = starts.to_vec();
        loop {
            between.retain(|slot| low.state.slot() < *slot && *slot < high.state.slot());
            if between.is_empty() {
                break;
            }
            match self.journal.read_checkpoint(between.remove(between.len() / 2)).await {
                // The replay does without it.
                Err(BucketError::Damaged { .. }) => {}
                read => place(read?, &mut low, &mut high)?,
            }
        }
        let slots = (low.next_slot().0..high.state.slot().0).map(Slot);
        let mut entries = stream::iter(slots).map(|slot| self.journal.read_entry(slot)).buffered(ENTRIES_READ_AT_ONCE);
        while low.next_slot() < high.state.slot() {
            let key = Key::Object(ObjectId::Entry(low.next_slot()));
            let extended = match entries.try_next().await?.flatten() {
                Some(entry) => low.extend(&entry).map_err(|flaw| flaw.at(&key.text())),
                None => Err(BucketError::damaged(&key.text(), MISSING)),
            };
            match extended {
                Ok(view) => place(view, &mut low, &mut high)?,
                Err(error) => return Err(self.unless_collected(key, error).await),
            }
        }
        Ok(high)
    }

    /// The batch that holds an offset, with the part that it was read in and, if it is one, its marker.
    async fn batch_at(
        self: &Arc<Self>,
        state: &State,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<Option<(Part, Header, Option<Marker>)>, ArchiveError> {
        let Some(log) = state.log(partition).filter(|log| log.start() <= offset) else { return Ok(None) };
        let extent = Span::of(partition, log, OffsetRange { base: offset, end: log.end() }).take(1);
        let Some(part) = self.scan(extent.collect()).try_next().await? else { return Ok(None) };
        let part = part.whole()?;
        let batch = part.batches().next().filter(|(header, _)| header.base_offset <= offset.0);
        Ok(batch.map(|(header, batch)| (part, header, Marker::read(&batch).ok().flatten())))
    }
}
