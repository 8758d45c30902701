//! The last moment of a cluster that can be restored whole once its WAL store is lost.
//!
//! That is the newest checkpoint whose untiered records have all reached segments since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_state::proto::{AuditEvent, Trim};
use sakia_state::{Log, ObjectId, Offset, OffsetRange, PartitionId, Slot, State, TopicId};
use sakia_wal::bucket::BucketError;
use sakia_wal::journal::View;
use sakia_wal::proto::{SectionBody, SegmentBody};

use super::Dropped;
use super::salvage::{SalvagedLog, segment_bodies};
use crate::error::ArchiveError;
use crate::reader::{Archive, Moment, Span};
use crate::verify::{Lost, unnamed};

const CHANGES_LISTED_MAX: usize = 100;

pub(super) struct WithoutWal<'job> {
    archive: &'job Archive,
    /// The newest checkpoint's, which knows most of what is gone.
    newest: Arc<State>,
    /// The segments born from `read_from` on, and what they hold.
    bodies: Vec<SegmentBody>,
    tiered: BTreeMap<PartitionId, SalvagedLog>,
    read_from: u64,
    names: BTreeMap<TopicId, String>,
    pub notes: Vec<String>,
}

impl<'job> WithoutWal<'job> {
    /// Gives the checkpoint too. It is no later than `moment`.
    pub(super) async fn find(archive: &'job Archive, moment: Option<Moment>) -> Result<(Self, View), ArchiveError> {
        let journal = archive.journal();
        journal.read_floor().await?;
        let mut found = None;
        // The journal before the last move is in another store, so any of its entries serves as a checkpoint does.
        let mut before_move = Slot(archive.bucket().wal_moved_at().0.saturating_sub(1));
        if let Some(moment) = moment
            && let Ok(view) = archive.view_at(moment).await
        {
            before_move = before_move.min(view.state.slot());
        }
        let slots: BTreeSet<Slot> = journal.list_checkpoints().await?.into_iter().chain([before_move]).collect();
        for slot in slots.into_iter().rev() {
            let read = match slot == before_move {
                true => archive.view_at(Moment::Entry(slot.0)).await,
                false => journal.read_checkpoint(slot).await.map_err(Into::into),
            };
            let view = match read {
                Err(ArchiveError::Bucket(BucketError::Damaged { .. }) | ArchiveError::OutsideHistory(_)) => continue,
                read => read?,
            };
            let it = found.get_or_insert_with(|| WithoutWal {
                archive,
                newest: Arc::clone(&view.state),
                bodies: Vec::new(),
                tiered: BTreeMap::new(),
                read_from: u64::MAX,
                names: view.state.topics().map(|topic| (topic.id, topic.name.to_string())).collect(),
                notes: Vec::new(),
            });
            it.read_segments(&view.state).await?;
            let is_covered = view.state.logs().all(|(partition, log)| it.is_covered(partition, log));
            let is_in_time = moment.is_none_or(|moment| moment.includes(slot, view.state.wall_ms()));
            if let Some(it) = found.take_if(|_| is_covered && is_in_time) {
                return Ok((it, view));
            }
        }
        Err(ArchiveError::Refused(
            "the WAL is lost, and no checkpoint up to that moment has all its records in segments; copy what is left with --salvage"
                .into(),
        ))
    }

    /// A segment is born after every object whose records it holds.
    async fn read_segments(&mut self, state: &State) -> Result<(), BucketError> {
        let birth =
            |object| if let ObjectId::Entry(slot) = object { slot.0 } else { object.name().map_or(0, |it| it.birth) };
        let lost = state.objects().live().map(|(object, _)| object).filter(|object| self.is_lost(*object));
        let from = lost.map(birth).fold(state.slot().0, u64::min);
        let births = from..self.read_from;
        self.read_from = self.read_from.min(from);
        self.bodies.extend(segment_bodies(self.archive, |birth| births.contains(&birth), &mut self.notes).await?);
        // The first segment to hold a record counts. Compaction may have taken it from a later one, for a record that is lost.
        self.bodies.sort_by_key(|body| (body.slot, body.name));
        self.tiered.clear();
        for body in &self.bodies {
            self.names.extend(body.topics.iter().map(|topic| (TopicId(topic.id), topic.name.clone())));
            for section in body.sections.iter().filter(|section| !section.imported) {
                // It lacks what had been deleted by the time that it was written.
                let replaces_base = section.replaces_base.max(section.log_start).min(section.replaces_end);
                self.tiered
                    .entry(section.partition.into())
                    .or_default()
                    .add_section(SectionBody { replaces_base, ..*section });
            }
        }
        Ok(())
    }

    fn is_lost(&self, object: ObjectId) -> bool {
        self.archive.bucket().is_in_present_wal_store(object) == Some(true)
    }

    /// The end of the last of a log's records that are neither in a store that is left nor in a segment.
    fn uncovered_end(&self, partition: PartitionId, log: &Log) -> Option<Offset> {
        let spans = Span::of(partition, log, OffsetRange { base: log.tiered_end(), end: log.end() });
        let lost = spans.filter(|span| span.object().is_some_and(|object| self.is_lost(object)));
        let gaps = |span: Span| self.tiered.get(&partition).map_or(vec![span.offsets], |it| it.unclaimed(span.offsets));
        lost.flat_map(gaps).map(|gap| gap.end).max()
    }

    /// Records that were deleted before they were tiered never reach a segment, and hold no checkpoint back.
    fn is_covered(&self, partition: PartitionId, log: &Log) -> bool {
        let start = self.newest.log(partition).map_or(Offset::MAX, Log::start);
        let start = self.tiered.get(&partition).map_or(start, |it| it.offsets().base.max(start));
        self.uncovered_end(partition, log).is_none_or(|end| end <= start)
    }

    /// What takes those records out of the checkpoint's state.
    pub(super) fn trims(&self, state: &State) -> Vec<Trim> {
        let trim = |(partition, log): (PartitionId, _)| {
            Some(Trim { partition: Some(partition.into()), log_start: self.uncovered_end(partition, log)?.0 })
        };
        state.logs().filter_map(trim).collect()
    }

    /// The same offsets, from segments where those have them. That includes markers, so that a section is read once.
    pub(super) fn spans(&self, wanted: Vec<Span>, checkpoint: &State) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        for span in wanted {
            let is_older = checkpoint.log(span.partition).is_some_and(|log| span.offsets.end <= log.end());
            let tiered = self.tiered.get(&span.partition).filter(|_| is_older && !span.extent.is_remote());
            let tiered = tiered.filter(|log| log.unclaimed(span.offsets).is_empty());
            for moved in tiered.map(|log| log.spans_in(span.offsets)).unwrap_or_else(|| vec![span]) {
                moved.push_onto(&mut spans);
            }
        }
        spans
    }

    /// The offsets that the copy lacks, as far as any checkpoint or segment knows of them.
    pub(super) fn dropped(&self, checkpoint: &State, trims: &[Trim]) -> Vec<Dropped> {
        let mut ends: BTreeMap<PartitionId, Offset> = self.newest.logs().map(|(at, log)| (at, log.end())).collect();
        for (partition, log) in &self.tiered {
            let end = ends.entry(*partition).or_default();
            *end = log.offsets().end.max(*end);
        }
        let bound = |partition, bound: fn(&Log) -> Offset| checkpoint.log(partition).map_or(Offset(0), bound);
        let later = ends.into_iter().map(|(at, end)| (at, bound(at, Log::end), end, "written after the checkpoint"));
        let deleted = trims.iter().map(|trim| {
            let at = trim.partition.into();
            (at, bound(at, Log::start), Offset(trim.log_start), "deleted after the checkpoint, and never tiered")
        });
        let dropped = later.chain(deleted).filter(|(_, base, end, _)| base < end).map(|(at, base, end, reason)| {
            let name = checkpoint.topic(at.topic).map(|topic| topic.name.to_string());
            let topic = name.or_else(|| self.names.get(&at.topic).cloned()).unwrap_or_else(|| unnamed(at.topic));
            Dropped {
                range: Lost { topic, partition: at.index, offsets: OffsetRange { base, end } },
                key: None,
                reason: reason.into(),
            }
        });
        dropped.collect()
    }

    /// The administrative changes that the copy lacks. One that took a right away must be made again.
    pub(super) async fn undone_changes(&self, slot: Slot) -> Result<Vec<String>, BucketError> {
        let mut events = BTreeMap::new();
        let mut note = |event: AuditEvent| {
            let change =
                format!("gone: {} {:?} {:?}, of entry {}", event.action, event.resource, event.details, event.slot);
            events.extend((event.slot > slot.0 && !event.is_refusal()).then_some((event.sequence, change)));
        };
        self.newest.audit().waiting().cloned().for_each(&mut note);
        self.archive.journal().read_audit(None, note).await?;
        let unlisted = events.len().checked_sub(CHANGES_LISTED_MAX).filter(|count| *count > 0);
        let unlisted = unlisted.map(|count| format!("gone: {count} later changes; see: sakia audit"));
        Ok(events.into_values().take(CHANGES_LISTED_MAX).chain(unlisted).collect())
    }
}
