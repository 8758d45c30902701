//! Piecing logs together from whatever is left: the last state that can be read, the segments that describe
//! themselves, and the entries beyond a break in the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::proto::{LogRecord, TopicRecord};
use sakia_state::settings::Overrides;
use sakia_state::{Extent, Founding, ObjectId, Offset, OffsetRange, PartitionId, Slot, State, TopicId};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::proto::{SectionBody, SegmentBody};

use crate::error::ArchiveError;
use crate::reader::{ANY_BIRTH, Archive, Span, Unpaged};
use crate::verify::{Stranded, unnamed};

const SEGMENTS_READ_AT_ONCE: usize = 32;

/// One partition, as far as it is known.
#[derive(Default)]
pub(super) struct SalvagedLog {
    start: Offset,
    end: Offset,
    /// The offsets that some source speaks for, by base. It may say that they hold nothing.
    claimed: BTreeMap<Offset, Offset>,
    /// By base offset, each with the offset below which its source knew how every transaction ended.
    pub spans: BTreeMap<Offset, (Span, Offset)>,
}

impl SalvagedLog {
    /// The ranges of `offsets` that no source speaks for.
    pub(super) fn unclaimed(&self, offsets: OffsetRange) -> Vec<OffsetRange> {
        let first = self.claimed.range(..=offsets.base).next_back().map_or(offsets.base, |(base, _)| *base);
        let claims = self.claimed.range(first..).map(|(base, end)| (*base, *end)).take_while(|it| it.0 < offsets.end);
        let mut base = offsets.base;
        let mut ranges = Vec::new();
        for (from, to) in claims.chain([(offsets.end, offsets.end)]) {
            ranges.extend((base < from).then_some(OffsetRange { base, end: from }));
            base = base.max(to);
        }
        ranges
    }

    /// The first source to claim an offset is believed.
    fn claim(&mut self, offsets: OffsetRange, span: Option<&Span>, stable: Offset) {
        for range in self.unclaimed(offsets) {
            self.claimed.insert(range.base, range.end);
            self.spans.extend(span.and_then(|span| span.within(range)).map(|span| (span.offsets.base, (span, stable))));
        }
        self.end = self.end.max(offsets.end);
    }

    pub(super) fn add_section(&mut self, section: SectionBody) {
        let extent = section.extent.and_then(|extent| Extent::try_from(extent).ok()).map(Arc::new);
        let known_end = extent.as_ref().and_then(|extent| extent.section()).map_or(0, |it| it.known_end);
        self.start = self.start.max(Offset(section.log_start));
        self.end = self.end.max(Offset(known_end));
        let span = extent.map(|extent| Span::whole(section.partition.into(), &extent));
        let offsets = OffsetRange::new(section.replaces_base, section.replaces_end);
        self.claim(offsets, span.as_ref(), Offset(section.stable_offset));
    }

    /// The spans of some offsets, cut to them.
    pub(super) fn spans_in(&self, offsets: OffsetRange) -> Vec<Span> {
        let first = self.spans.range(..=offsets.base).next_back().map_or(offsets.base, |(base, _)| *base);
        self.spans.range(first..offsets.end).filter_map(|(_, (span, _))| span.within(offsets)).collect()
    }

    pub(super) fn offsets(&self) -> OffsetRange {
        OffsetRange { base: self.start.min(self.end), end: self.end }
    }

    /// The offsets that the log had, and that nothing places any more.
    pub(super) fn gaps(&self) -> Vec<OffsetRange> {
        self.unclaimed(self.offsets())
    }
}

/// The metadata of the segments whose births are wanted. One that is damaged gets a note.
pub(super) async fn segment_bodies(
    archive: &Archive,
    is_wanted: impl Fn(u64) -> bool,
    notes: &mut Vec<String>,
) -> Result<Vec<SegmentBody>, BucketError> {
    let listing = archive.bucket().walk_parents().chain(archive.bucket().walk(keys::SEGMENTS));
    let mut keys: BTreeSet<String> = listing.map_ok(|it| it.key).try_collect().await?;
    keys.retain(|key| matches!(Key::parse(key), Some(Key::Object(ObjectId::Segment(name))) if is_wanted(name.birth)));
    let read = async |key: String| archive.bucket().read_body::<SegmentBody>(&key, Kind::Segment).await;
    let mut reads = stream::iter(keys).map(read).buffered(SEGMENTS_READ_AT_ONCE);
    let mut bodies = Vec::new();
    while let Some(read) = reads.next().await {
        match read {
            Ok(body) => bodies.extend(body),
            Err(BucketError::Damaged { key, reason }) => {
                notes.push(format!("{key} was passed over, as {reason}; what it held may be dropped unlisted"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(bodies)
}

#[derive(Default)]
pub(super) struct Salvage {
    pub topics: BTreeMap<TopicId, TopicRecord>,
    pub logs: BTreeMap<PartitionId, SalvagedLog>,
    /// The slot of the newest segment that describes each topic.
    described_at: BTreeMap<TopicId, Slot>,
    /// The cluster's newest settings beyond the state, and their slot.
    settings: Option<(Slot, Overrides)>,
    /// The newest entry that anything was written from, and its time.
    last: (Slot, i64),
    /// Sections that an import wrote. Their logs may have refused them, so they count last.
    imported: Vec<SectionBody>,
    pub notes: Vec<String>,
}

impl Salvage {
    /// Takes in the segments written after `state`, the truest first.
    pub(super) async fn add_segments(&mut self, archive: &Archive, state: &State) -> Result<(), BucketError> {
        self.add_bodies(archive, |birth| birth > state.slot().0).await?;
        self.settings.take_if(|(slot, _)| *slot <= state.slot());
        // The state knows which of its own topics have been deleted.
        let (last_id, _) = state.topic_list_version();
        self.logs.retain(|partition, _| partition.topic.0 > last_id || state.topic(partition.topic).is_some());
        self.topics.retain(|id, _| id.0 > last_id || state.topic(*id).is_some());
        Ok(())
    }

    async fn add_bodies(&mut self, archive: &Archive, is_wanted: impl Fn(u64) -> bool) -> Result<(), BucketError> {
        let mut bodies = segment_bodies(archive, is_wanted, &mut self.notes).await?;
        bodies.sort_by_key(|body| std::cmp::Reverse((body.slot, body.name)));
        for body in bodies {
            self.last = self.last.max((Slot(body.slot), body.time_ms));
            self.settings.get_or_insert((Slot(body.slot), body.cluster_settings));
            for topic in body.topics {
                self.described_at.entry(TopicId(topic.id)).or_insert(Slot(body.slot));
                self.add_topic(topic);
            }
            let (imported, own): (Vec<_>, Vec<_>) = body.sections.into_iter().partition(|section| section.imported);
            own.into_iter().for_each(|it| self.logs.entry(it.partition.into()).or_default().add_section(it));
            self.imported.extend(imported);
        }
        Ok(())
    }

    /// Where a page is damaged, the segments that it may have listed speak for themselves.
    pub(super) async fn add_state(&mut self, archive: &Arc<Archive>, state: &State) -> Result<(), ArchiveError> {
        self.last = self.last.max((state.slot(), state.time_ms()));
        state.topics().for_each(|topic| self.add_topic(topic.record()));
        let mut damaged = Vec::new();
        for (partition, log) in state.logs().filter(|(partition, _)| !state.is_undeleting(partition.topic)) {
            let salvaged = self.logs.entry(partition).or_default();
            let mut rest = OffsetRange { base: log.start(), end: log.end() };
            let stable = log.last_stable_offset();
            let mut spans = archive.unpage(Span::of(partition, log, rest).collect(), ANY_BIRTH);
            while let Some(unpaged) = spans.next().await {
                match unpaged {
                    Unpaged::Span(span) if span.extent.page().is_some() => {}
                    Unpaged::Span(span) => salvaged.claim(span.offsets, Some(&span), stable),
                    Unpaged::Unread(part) => {
                        let page = part?.span;
                        salvaged.claim(OffsetRange { end: page.offsets.base, ..rest }, None, stable);
                        rest.base = page.offsets.end;
                        damaged.push(page);
                    }
                }
            }
            salvaged.claim(rest, None, stable);
            salvaged.start = salvaged.start.max(log.start());
        }
        if damaged.is_empty() {
            return Ok(());
        }
        let mut described = Salvage::default();
        let may_list =
            |birth| damaged.iter().filter_map(|it| it.extent.page()).any(|it| it.may_refer_to(&(birth..=birth)));
        described.add_bodies(archive, may_list).await?;
        described.add_imported();
        self.notes.extend(described.notes);
        for page in damaged {
            let salvaged = self.logs.entry(page.partition).or_default();
            let stable = state.log(page.partition).map_or(Offset::MIN, |log| log.last_stable_offset());
            let spans = described.logs.get(&page.partition).into_iter().flat_map(|log| log.spans.values());
            spans
                .filter_map(|(span, _)| span.within(page.offsets))
                .for_each(|it| salvaged.claim(it.offsets, Some(&it), stable));
            salvaged.end = salvaged.end.max(page.offsets.end);
        }
        Ok(())
    }

    pub(super) fn add_stranded(&mut self, stranded: Stranded) {
        self.last = self.last.max(stranded.last);
        stranded.topics.into_iter().for_each(|topic| self.add_topic(topic));
        self.settings = self.settings.take().max(stranded.cluster_settings);
        for (id, (slot, settings)) in stranded.topic_settings {
            if self.described_at.get(&id) < Some(&slot) {
                self.topics.entry(id).and_modify(|topic| topic.settings = settings);
            }
        }
        for span in stranded.spans {
            self.logs.entry(span.partition).or_default().claim(span.offsets, Some(&span), Offset::MIN);
        }
        for (partition, start) in stranded.log_starts {
            self.logs.entry(partition).and_modify(|log| log.start = log.start.max(start));
        }
    }

    pub(super) fn add_imported(&mut self) {
        for section in std::mem::take(&mut self.imported) {
            let partition = PartitionId::from(section.partition);
            if self.topics.contains_key(&partition.topic) {
                self.logs.entry(partition).or_default().add_section(section);
            }
        }
    }

    fn add_topic(&mut self, topic: TopicRecord) {
        self.topics.entry(TopicId(topic.id)).or_insert(topic);
    }

    /// Gives every log a topic that has its partition and a name of its own, and keeps the chosen ones.
    pub(super) fn assign_topics(&mut self, is_chosen: impl Fn(&str) -> bool, mut new_uuid: impl FnMut() -> u128) {
        for partition in self.logs.keys() {
            let topic = self.topics.entry(partition.topic).or_insert_with(|| {
                let name = unnamed(partition.topic);
                self.notes.push(format!("a topic's name and settings are lost, so it is called {name}"));
                // Its top bit is clear, as in every topic's id.
                TopicRecord {
                    id: partition.topic.0,
                    name,
                    uuid: (new_uuid() >> 1).to_be_bytes().into(),
                    ..TopicRecord::default()
                }
            });
            topic.partitions = topic.partitions.max(partition.index.saturating_add(1));
        }
        let mut names = BTreeSet::new();
        for topic in self.topics.values_mut().rev().filter(|topic| is_chosen(&topic.name)) {
            if !names.insert(topic.name.clone()) {
                let name = format!("deleted-{}-{:.200}", topic.id, topic.name);
                self.notes.push(format!(
                    "an earlier topic named {} was deleted; what is left of it is in {name}",
                    topic.name
                ));
                names.insert(name.clone());
                topic.name = name;
            }
        }
        self.topics.retain(|_, topic| names.contains(&topic.name));
        self.logs.retain(|partition, _| self.topics.contains_key(&partition.topic));
        for log in self.logs.values_mut() {
            let offsets = log.offsets();
            let spans = std::mem::take(&mut log.spans).into_values();
            log.spans = spans
                .filter_map(|(span, stable)| span.within(offsets).map(|it| (it.offsets.base, (it, stable))))
                .collect();
        }
    }

    /// The copy's beginning, with logs that have no extents yet.
    pub(super) fn founding(&self, now_ms: i64) -> Founding {
        let log = |(partition, log): (&PartitionId, &SalvagedLog)| {
            let OffsetRange { base, end } = log.offsets();
            let start = if log.spans.is_empty() { end } else { base };
            LogRecord { partition: Some((*partition).into()), start: start.0, end: end.0, extents: Vec::new() }
        };
        let spans = self.logs.values().flat_map(|log| log.spans.values());
        Founding {
            slot: self.last.0.next(),
            time_ms: self.last.1,
            now_ms,
            leader_epoch: spans.map(|(span, _)| span.extent.leader_epoch).max().unwrap_or_default(),
            settings: self.settings.clone().map(|(_, settings)| settings),
            topics: self.topics.values().cloned().collect(),
            logs: self.logs.iter().map(log).collect(),
            shares_logs: false,
        }
    }
}
