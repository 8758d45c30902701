//! Going through the journal from its floor to its end: the chain, holes, and checkpoints against the replay.
//!
//! Damage does not end the walk. Entries are then tested one by one, and the next sound checkpoint mends the state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_kernels::journal::{ReplayStep, SlotContent, replay_cursor_decision};
use sakia_state::proto::{ExtentRecord, ImportFact, PartitionName, fact, import_fact, tiering_fact};
use sakia_state::{Extent, ObjectId, Slot, State, TopicId};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::{Entry, View};
use sakia_wal::proto::FloorBody;

use super::report::shortened;
use super::stranded::Stranded;
use super::{Report, Request, object};
use crate::error::MISSING;
use crate::progress::Progress;
use crate::reader::Archive;

const ENTRIES_READ_AT_ONCE: usize = 32;
/// Of more missing objects in a row than this, only the first is named.
pub(super) const MISSING_NAMED_MAX: u64 = 1000;

pub(crate) struct Walk<'job> {
    archive: &'job Archive,
    request: &'job Request,
    progress: &'job dyn Progress,
    /// The last state that could be worked out.
    pub view: Option<View>,
    /// What has been read since the chain broke, until a checkpoint mends it.
    pub stranded: Option<Stranded>,
    /// The first slot of the walk, and the next.
    pub first: Slot,
    pub(super) next: Slot,
    /// Every object that a state of the history refers to, and whether it does so for a chosen topic.
    pub(super) referenced: BTreeMap<ObjectId, bool>,
    /// The chosen topics that some state has.
    pub(super) chosen: BTreeMap<TopicId, Arc<str>>,
    /// The hash found in the slot of the expected tip.
    pub(super) hash_at_expected: Option<u128>,
    entries: BTreeSet<Slot>,
    checkpoints: BTreeSet<Slot>,
    /// The newest floor seen.
    floor: Slot,
}

/// What a slot holds. An entry whose payload is damaged still has its facts.
type Found = Result<Option<(Entry, Option<BucketError>, u64)>, BucketError>;

impl<'job> Walk<'job> {
    pub(crate) fn new(archive: &'job Archive, request: &'job Request, progress: &'job dyn Progress) -> Self {
        Walk {
            archive,
            request,
            progress,
            view: None,
            stranded: None,
            first: Slot(0),
            next: Slot(0),
            referenced: BTreeMap::new(),
            chosen: BTreeMap::new(),
            hash_at_expected: None,
            entries: BTreeSet::new(),
            checkpoints: BTreeSet::new(),
            floor: Slot(0),
        }
    }

    /// Goes on to the last entry that a listing shows.
    pub(crate) async fn advance(&mut self, report: &mut Report) -> Result<(), BucketError> {
        self.progress.begin("reading the journal", 0);
        let archive = self.archive;
        let from = match self.next {
            // A floor that cannot be read is reported below.
            Slot(0) => archive.journal().read_floor().await.unwrap_or_default().checkpoint,
            next => next,
        };
        let listed = archive.bucket().walk_in(keys::entries_from(from));
        self.entries = listed.try_filter_map(async |it| Ok(keys::slot_in(&it.key, keys::entry))).try_collect().await?;
        self.checkpoints = archive.journal().list_checkpoints_from(from).await?.into_iter().collect();
        if self.next == Slot(0) {
            self.read_newest_listed_floor().await?;
            self.read_floor(report).await?;
            self.start_at_floor();
        }
        let quick = self.request.quick;
        while let Some(end) = self.end().filter(|end| self.next <= *end) {
            let slots = (self.next.0..=end.0).map(Slot);
            let mut reads = stream::iter(slots).map(|slot| read(archive, slot, quick)).buffered(ENTRIES_READ_AT_ONCE);
            while let Some(found) = reads.next().await {
                let slot = self.next;
                self.step(slot, found, report).await?;
                if self.next != slot.next() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn end(&self) -> Option<Slot> {
        // No journal gets near the last slot, so a key that names it is not ours.
        let last = |slots: &BTreeSet<Slot>| slots.range(..Slot(u64::MAX)).next_back().copied();
        last(&self.entries).max(last(&self.checkpoints)).max(Some(self.floor))
    }

    /// Readers find floors by GETs, which a missing one would mislead.
    async fn read_newest_listed_floor(&mut self) -> Result<(), BucketError> {
        let newest = async |newest: u64, it: sakia_store::Listed| match Key::parse(&it.key) {
            Some(Key::Floor(number)) => Ok(newest.max(number)),
            _ => Ok(newest),
        };
        let number = self.archive.bucket().walk(keys::FLOORS).try_fold(0, newest).await?;
        match self.archive.bucket().read_body::<FloorBody>(&keys::floor(number), Kind::Floor).await {
            Ok(body) => self.floor = Slot(body.map_or(0, |body| body.checkpoint)),
            // What it allowed to be deleted is unknown, so only the oldest checkpoint on is expected.
            Err(BucketError::Damaged { .. }) => self.floor = self.checkpoints.first().copied().unwrap_or_default(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn read_floor(&mut self, report: &mut Report) -> Result<Slot, BucketError> {
        match self.archive.journal().read_floor().await {
            Ok(floor) => self.floor = self.floor.max(floor.checkpoint),
            Err(damage @ BucketError::Damaged { .. }) => report.failed(damage),
            Err(error) => return Err(error),
        }
        Ok(self.floor)
    }

    fn start_at_floor(&mut self) {
        self.first = self.floor.max(Slot(1));
        self.next = self.floor.max(Slot(1));
        self.view = (self.floor == Slot(0)).then(View::default);
        self.stranded = None;
        if self.floor > Slot(0) {
            self.checkpoints.insert(self.floor);
        }
    }

    async fn step(&mut self, slot: Slot, found: Found, report: &mut Report) -> Result<(), BucketError> {
        let key = keys::entry(slot);
        let linked = self.view.as_ref().filter(|_| self.stranded.is_none());
        let (entry, extended, damage) = match found {
            Ok(Some((entry, flaw, bytes))) => {
                self.progress.advance(bytes);
                report.entries += 1;
                report.bytes += bytes;
                match linked.map(|view| view.extend(&entry)).transpose() {
                    Ok(extended) => (Some(entry), extended, flaw),
                    Err(flaw) => (None, None, Some(flaw.at(&key))),
                }
            }
            Ok(None) => (None, None, Some(BucketError::damaged(&key, MISSING))),
            Err(damage @ BucketError::Damaged { .. }) => (None, None, Some(damage)),
            Err(error) => return Err(error),
        };
        let is_missing = damage == Some(BucketError::damaged(&key, MISSING));
        let checkpoint = match self.checkpoints.contains(&slot) {
            true => Some(self.archive.journal().read_checkpoint(slot).await),
            false => None,
        };
        let content = match &entry {
            _ if damage.is_some() || matches!(checkpoint, Some(Err(_))) => SlotContent::Broken,
            Some(entry) if !entry.is_takeover() => SlotContent::Entry,
            _ => SlotContent::Takeover,
        };
        if replay_cursor_decision(slot.0, content, None) == ReplayStep::ReadFloor
            && replay_cursor_decision(slot.0, content, Some(self.read_floor(report).await?.0)) == ReplayStep::Reload
        {
            self.start_at_floor();
            return Ok(());
        }

        self.next = slot.next();
        damage.into_iter().for_each(|damage| report.failed(damage));
        match (extended, &entry) {
            (Some(view), _) => self.view = Some(view),
            (None, entry) => {
                let blamed = if entry.is_some() { keys::checkpoint(slot) } else { key };
                let stranded = self.stranded.get_or_insert_with(|| Stranded::after(blamed));
                entry.iter().for_each(|entry| stranded.add(entry));
            }
        }
        if let Some(entry) = &entry {
            self.note_entry(entry);
        }
        match checkpoint {
            Some(Ok(checkpoint)) => self.compare(checkpoint, entry.as_ref(), report),
            Some(Err(damage @ BucketError::Damaged { .. })) => report.failed(damage),
            Some(Err(error)) => return Err(error),
            None => {}
        }
        if is_missing && slot == self.first && self.stranded.is_some() {
            report.notes.push(
                "the journal does not begin where the floors say; if the newest floor was deleted, that alone is the \
                 damage, and the rest was rightly collected"
                    .into(),
            );
        }
        if is_missing {
            self.pass_hole(report);
        }
        Ok(())
    }

    /// Goes to the next slot for which the listing showed anything.
    fn pass_hole(&mut self, report: &mut Report) {
        let after = [&self.entries, &self.checkpoints].map(|slots| slots.range(self.next..).next().copied());
        let Some(after) = after.into_iter().flatten().min().filter(|it| it.0 - self.next.0 > MISSING_NAMED_MAX) else {
            return;
        };
        let reason = format!("{MISSING}, and so is every entry from there to {}", after.0 - 1);
        report.damaged(&keys::entry(self.next), reason);
        self.stranded.get_or_insert_with(|| Stranded::after(keys::entry(self.next)));
        self.next = after;
    }

    fn compare(&mut self, checkpoint: View, entry: Option<&Entry>, report: &mut Report) {
        let key = keys::checkpoint(checkpoint.state.slot());
        report.checkpoints += 1;
        if self.stranded.is_none() {
            if self.view.as_ref() != Some(&checkpoint) {
                report.damaged(&key, "it differs from a replay of the journal");
            }
        } else if entry.is_some_and(|entry| entry.hash != checkpoint.hash) {
            report.damaged(&key, "it was not made from the entry in its slot");
        } else {
            self.note_state(&checkpoint.state);
            self.view = Some(checkpoint);
            self.stranded = None;
        }
    }

    fn note_state(&mut self, state: &State) {
        state.topics().for_each(|topic| self.note_topic(topic.id, &topic.name));
        for (partition, log) in state.logs() {
            for (object, _) in log.extents().iter().filter_map(|extent| extent.stored()) {
                self.note_object(object, partition.topic);
            }
        }
    }

    fn note_entry(&mut self, entry: &Entry) {
        if self.request.expected_tip.is_some_and(|tip| tip.slot == entry.body.slot) {
            self.hash_at_expected = Some(shortened(&entry.hash));
        }
        for fact in entry.body.facts.iter().filter_map(|fact| fact.kind.as_ref()) {
            match fact {
                fact::Kind::TopicCreated(topic) => self.note_topic(TopicId(topic.id), &topic.name),
                fact::Kind::Appended(appended) => {
                    for (upload, run) in appended.runs.iter().filter_map(|run| Some((appended.upload?, run))) {
                        self.note_object(ObjectId::Upload(upload), TopicId(run.topic));
                    }
                }
                fact::Kind::Tiering(tiering) => {
                    let (partition, extents) = match &tiering.kind {
                        Some(tiering_fact::Kind::Replaced(replaced)) => {
                            (replaced.partition, replaced.output.as_slice())
                        }
                        Some(tiering_fact::Kind::PagedIn(contents)) => (contents.partition, &contents.extents[..]),
                        _ => continue,
                    };
                    self.note_extents(partition, extents);
                }
                fact::Kind::Imported(ImportFact { kind: Some(import_fact::Kind::Part(part)) }) => {
                    self.note_extents(part.partition, part.extent.as_slice());
                }
                _ => {}
            }
        }
    }

    fn note_extents(&mut self, partition: Option<PartitionName>, extents: &[ExtentRecord]) {
        for (object, _) in extents.iter().filter_map(|it| Extent::try_from(*it).ok()?.stored()) {
            self.note_object(object, TopicId(partition.unwrap_or_default().topic));
        }
    }

    fn note_topic(&mut self, id: TopicId, name: &str) {
        if self.request.topics.contains(name) {
            self.chosen.insert(id, name.into());
        }
    }

    fn note_object(&mut self, object: ObjectId, topic: TopicId) {
        *self.referenced.entry(object).or_default() |= self.is_chosen(topic);
    }

    pub(super) fn is_chosen(&self, topic: TopicId) -> bool {
        self.request.topics.is_empty() || self.chosen.contains_key(&topic)
    }
}

async fn read(archive: &Archive, slot: Slot, quick: bool) -> Found {
    let key = Key::Object(ObjectId::Entry(slot));
    let text = keys::entry(slot);
    let Some(frame) = object::read_frame(archive, key, !quick).await? else { return Ok(None) };
    let opened = frame.opened.map_err(|flaw| flaw.at(&text))?;
    let flaw = frame.whole.as_ref().and_then(|whole| opened.payload(whole).err()).map(|flaw| flaw.at(&text));
    let bytes = frame.whole.map_or(opened.metadata.len(), |whole| whole.len()) as u64;
    Ok(Some((Entry::read(&opened).map_err(|flaw| flaw.at(&text))?, flaw, bytes)))
}
