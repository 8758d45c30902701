//! Building a segment, storing it, and only then offering its sections to the logs (R8).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use sakia_kernels::aborts::{BatchOrigin, abort_covers_batch};
use sakia_records::{Header, crc32c, crc32c_continued, crc32c_joined};
use sakia_state::format::{Format, Needs};
use sakia_state::proto::{
    Aborted, ExtentName, ObjectName, Page, PageBody, Refusal, Replace, Replacement, Section, extent_record, outcome,
    tiering_command,
};
use sakia_state::{Extent, LeaderEpoch, Log, ObjectId, Offset, OffsetRange, PartitionId, Source, State};
use sakia_wal::bucket::frame::{self, Kind, Payload};
use sakia_wal::bucket::{Bucket, PutOutcome, Scattered, keys};
use sakia_wal::proto::{Block, SectionBody, SectionIndex, SegmentBody};
use sakia_wal::{NoRoom, Node};
use tokio::time::timeout;

use super::offsets_of;
use crate::local::LocalTier;

/// Half of a small fetch, so that one can be served in whole blocks.
const BLOCK_BYTES_MAX: usize = 32 << 10;
/// From a segment's naming to its commit. The fence trails by more.
pub(crate) const PUT_TIMEOUT: Duration = Duration::from_secs(60);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);

/// A batch that is not whole, overlaps the one before it, or lies outside the extents being replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a batch does not fit its place in the log")]
pub struct Misplaced;

/// Nothing is lost either way: the extents stay until a fact replaces them, and an unused segment is collected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("could not store {0}")]
    NotStored(String),
    #[error("the cluster did not take the segment, or did not answer")]
    NotCommitted,
    #[error("{0}")]
    TooNew(String),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

/// One segment, made from the extents of one state.
pub struct SegmentWriter<'state> {
    state: &'state State,
    payload: Scattered,
    planned_bytes: usize,
    /// Of the sections that are finished.
    checksum: u32,
    /// The format that the sections' indexes need.
    indexes_need: Needs,
    replacements: Vec<Replacement>,
    local: Option<&'state LocalTier>,
    series: u16,
    /// The partitions whose sections come from another cluster, each with its log's start there.
    imported: BTreeMap<PartitionId, Offset>,
}

/// One section. Dropped before [`SectionWriter::finish`], it leaves nothing in the segment.
pub struct SectionWriter<'writer, 'state> {
    segment: &'writer mut SegmentWriter<'state>,
    partition: PartitionId,
    log: &'state Log,
    /// The extents that it replaces, their offsets, and when their first and last records were committed.
    replaced: Vec<ExtentName>,
    offsets: OffsetRange,
    committed_ms: (i64, i64),
    /// Where it starts in the payload; what lies beyond is dropped with it.
    position: usize,
    first: Option<Header>,
    leader_epoch: LeaderEpoch,
    lacks_a_timestamp: bool,
    blocks: Vec<Block>,
    /// Where the last block starts in the payload.
    block_position: usize,
    /// The producer and base offset of each batch that belongs to a transaction.
    transactional: BTreeSet<(i64, i64)>,
    /// By marker offset.
    aborts: BTreeMap<i64, Aborted>,
}

impl<'state> SegmentWriter<'state> {
    /// For about `batch_bytes`. Room is taken for all that is left of them once more than headers must be copied, so the
    /// copies are not moved again.
    pub fn new(state: &'state State, batch_bytes: usize, sections: usize) -> Self {
        Self::in_buffer(Vec::new(), state, batch_bytes, sections)
    }

    /// As `new`, in the memory of an earlier segment.
    pub fn in_buffer(mut buffer: Vec<u8>, state: &'state State, batch_bytes: usize, sections: usize) -> Self {
        let metadata_bytes = batch_bytes / 256 + sections * 512 + 4096;
        buffer.clear();
        buffer.reserve_exact(batch_bytes / 64 + metadata_bytes);
        SegmentWriter {
            state,
            payload: buffer.into(),
            planned_bytes: batch_bytes + metadata_bytes,
            checksum: 0,
            indexes_need: Needs::FIRST,
            replacements: Vec::new(),
            local: None,
            series: 0,
            imported: BTreeMap::new(),
        }
    }

    /// What it keeps in memory, if any batch that it shares keeps `input_bytes` there.
    pub(crate) fn memory_bytes(&self, input_bytes: u64) -> u64 {
        let copied = self.payload.copied.len();
        copied as u64 + if self.bytes() > copied as u64 { input_bytes } else { 0 }
    }

    /// Segments that will die in the order of their writing are numbered in one series, so that the state can name many
    /// of them as a run.
    pub(crate) fn in_series(self, series: u16) -> Self {
        SegmentWriter { series, ..self }
    }

    /// The segment will also be put in the local tier.
    pub(crate) fn kept_in(self, local: &'state LocalTier) -> Self {
        SegmentWriter { local: Some(local), ..self }
    }

    /// Begins what is to take the place of `replaced`: adjacent extents of the partition in this writer's state.
    pub fn section<'writer>(
        &'writer mut self,
        partition: PartitionId,
        replaced: &[Arc<Extent>],
    ) -> Option<SectionWriter<'writer, 'state>> {
        let (first, last) = replaced.first().zip(replaced.last())?;
        let offsets = OffsetRange { base: first.offsets.base, end: last.offsets.end };
        let names = replaced.iter().map(|extent| extent.name()).collect();
        self.begin(partition, names, offsets, (first.first_committed_ms(), last.committed_ms))
    }

    /// Begins a section that continues a log with another cluster's batches. That cluster's log starts at `log_start`.
    pub fn imported_section<'writer>(
        &'writer mut self,
        partition: PartitionId,
        offsets: OffsetRange,
        log_start: Offset,
        now_ms: i64,
    ) -> Option<SectionWriter<'writer, 'state>> {
        self.imported.insert(partition, log_start);
        self.begin(partition, vec![ExtentName { end_offset: offsets.end.0, segment: None }], offsets, (now_ms, now_ms))
    }

    fn begin<'writer>(
        &'writer mut self,
        partition: PartitionId,
        replaced: Vec<ExtentName>,
        offsets: OffsetRange,
        committed_ms: (i64, i64),
    ) -> Option<SectionWriter<'writer, 'state>> {
        let log = self.state.log(partition)?;
        let position = self.payload.length();
        Some(SectionWriter {
            segment: self,
            partition,
            log,
            replaced,
            offsets,
            committed_ms,
            position,
            first: None,
            leader_epoch: LeaderEpoch(-1),
            lacks_a_timestamp: false,
            blocks: Vec::new(),
            block_position: position,
            transactional: BTreeSet::new(),
            aborts: BTreeMap::new(),
        })
    }

    /// Adds a page that lists adjacent remote extents. A segment has either pages or sections.
    pub(crate) fn page(&mut self, partition: PartitionId, extents: &[Arc<Extent>]) {
        let bytes = PageBody { extents: extents.iter().map(|extent| extent.as_ref().into()).collect() }.encode_to_vec();
        let (position, length) = (self.bytes(), bytes.len() as u32);
        let place = Page { position, length, checksum: crc32c(&bytes), ..Page::default() };
        let Some(page) = Extent::page_of(extents, &place) else { return };
        self.payload.copied.extend_from_slice(&bytes);
        self.checksum = crc32c_continued(self.checksum, &bytes);
        self.replacements.push(Replacement {
            partition: Some(partition.into()),
            base_offset: page.offsets.base.0,
            read: extents.iter().map(|extent| extent.name()).collect(),
            output: Some((&page).into()),
            compacted: false,
        });
    }

    /// Stores the segment, and says for each finished section or page whether its log took it.
    pub(crate) async fn commit(self, node: &Node) -> Result<Vec<bool>, WriteError> {
        offer(node, self.store(node).await?).await
    }

    /// Stores the segment, unless no section has a batch, and gives the command that commits it.
    pub(crate) async fn store(self, node: &Node) -> Result<Replace, WriteError> {
        if self.bytes() == 0 {
            return Ok(Replace { segment: None, replacements: self.replacements });
        }
        let name = node.new_segment_name(self.series);
        let local = self.local;
        let (object, replacements) =
            self.seal(node.bucket(), name).map_err(|refusal| WriteError::TooNew(refusal.message))?;
        let room = node.room().admit_segment(sakia_store::length(&object))?;
        put(node, name, &object).await?;
        drop(room);
        if let Some(local) = local {
            local.keep_segment(ObjectId::Segment(name), object).await;
        }
        Ok(Replace { segment: Some(name), replacements })
    }

    /// The object in pieces, and its sections. It is refused if it holds something newer than the cluster's format (R2).
    pub fn seal(self, bucket: &Bucket, name: ObjectName) -> Result<(Vec<Bytes>, Vec<Replacement>), Refusal> {
        let SegmentWriter { state, payload, checksum, indexes_need, mut replacements, imported, .. } = self;
        for output in replacements.iter_mut().filter_map(|replacement| replacement.output.as_mut()) {
            if let Some(
                extent_record::Source::Section(Section { segment, segment_length, .. })
                | extent_record::Source::Page(Page { segment, segment_length, .. }),
            ) = &mut output.source
            {
                *segment = Some(name);
                *segment_length = payload.length() as u64;
            }
        }
        let body = SegmentBody { name: Some(name), ..describe(state, &replacements, &imported) };
        let needs = body.needs().max(indexes_need);
        needs.check(state.format())?;
        let payload = Payload { bytes: payload, checksum };
        Ok((
            frame::seal_encoded(payload, Kind::Segment, bucket.cluster_id(), needs.format, body.encode_to_vec()),
            replacements,
        ))
    }

    pub fn bytes(&self) -> u64 {
        self.payload.length() as u64
    }
}

/// Stores a sealed segment.
pub async fn put(node: &Node, name: ObjectName, object: &[Bytes]) -> Result<(), WriteError> {
    let key = keys::object(ObjectId::Segment(name));
    if node.bucket().put_within(&key, object, PUT_TIMEOUT).await != Ok(PutOutcome::Ours) {
        return Err(WriteError::NotStored(key));
    }
    metrics::counter!("sakia_segments_written_total").increment(1);
    metrics::counter!("sakia_segment_bytes_written_total").increment(sakia_store::length(object));
    Ok(())
}

/// Offers a stored segment to the logs, and says for each replacement whether its log took it.
pub(crate) async fn offer(node: &Node, replace: Replace) -> Result<Vec<bool>, WriteError> {
    if replace.replacements.is_empty() {
        return Ok(Vec::new());
    }
    let command = tiering_command::Kind::Replace(replace).into();
    let outcome = timeout(COMMIT_TIMEOUT, node.submit_unhurried(command)).await;
    match outcome.ok().and_then(Result::ok).and_then(|outcome| outcome.kind) {
        Some(outcome::Kind::Tiering(outcome)) => Ok(outcome.accepted),
        _ => Err(WriteError::NotCommitted),
    }
}

/// What a segment says of itself, so that it can be read with no journal.
fn describe(state: &State, replacements: &[Replacement], imported: &BTreeMap<PartitionId, Offset>) -> SegmentBody {
    let mut topics = BTreeMap::new();
    let mut sections: Vec<SectionBody> = Vec::new();
    for replacement in replacements {
        let partition = replacement.partition.into();
        let Some((topic, log)) = state.topic_of(partition).zip(state.log(partition)) else { continue };
        topics.entry(topic.id).or_insert_with(|| topic.record());
        sections.push(SectionBody {
            partition: replacement.partition,
            extent: replacement.output,
            log_start: imported.get(&partition).map_or(log.start(), |start| *start).0,
            imported: imported.contains_key(&partition),
            stable_offset: log.last_stable_offset().0,
            replaces_base: replacement.base_offset,
            replaces_end: replacement.read.last().map_or(replacement.base_offset, |last| last.end_offset),
        });
    }
    let topics = topics.into_values().collect();
    let cluster_settings = state.cluster_overrides().clone();
    let is_page = |it: &SectionBody| matches!(it.extent.and_then(|it| it.source), Some(extent_record::Source::Page(_)));
    let (pages, sections) = sections.into_iter().partition(is_page);
    SegmentBody {
        name: None,
        slot: state.slot().0,
        time_ms: state.time_ms(),
        topics,
        sections,
        cluster_settings,
        pages,
    }
}

impl SectionWriter<'_, '_> {
    /// Adds a batch that has its offsets and whose checksum the caller has tested. One that is deleted is left out.
    pub fn push(&mut self, batch: &[u8]) -> Result<(), Misplaced> {
        self.push_patched(batch, None, |_| ())
    }

    /// As [`SectionWriter::push`], for a batch that `patch` gives its offsets once its `start` has been copied. The `rest`
    /// of it is shared.
    pub(crate) fn push_patched(
        &mut self,
        start: &[u8],
        rest: Option<Bytes>,
        patch: impl FnOnce(&mut [u8]),
    ) -> Result<(), Misplaced> {
        let replaced = self.offsets;
        let from = self.end_offset().unwrap_or(replaced.base);
        let SegmentWriter { payload, planned_bytes, .. } = &mut *self.segment;
        let position = payload.length();
        let length = start.len() + rest.as_ref().map_or(0, Bytes::len);
        let copied = &mut payload.copied;
        let at = copied.len();
        if copied.capacity() - at < start.len() {
            copied.reserve(planned_bytes.saturating_sub(position));
        }
        copied.extend_from_slice(start);
        patch(&mut copied[at..]);
        let header = Header::parse(&copied[at..]).ok().filter(|header| {
            let OffsetRange { base, end } = offsets_of(header);
            header.length == length && from <= base && base < end && end <= replaced.end
        });
        let Some(header) = header.filter(|header| offsets_of(header).end > self.log.start()) else {
            copied.truncate(at);
            return header.map(drop).ok_or(Misplaced);
        };
        if self.blocks.is_empty() || position + length - self.block_position > BLOCK_BYTES_MAX {
            self.block_position = position;
            self.blocks.push(Block { max_timestamp: i64::MIN, ..Block::default() });
        }
        if let Some(block) = self.blocks.last_mut() {
            block.end_offset = header.end_offset();
            block.end_position = (position + length - self.position) as u64;
            block.max_timestamp = block.max_timestamp.max(header.max_timestamp);
            block.checksum = [&copied[at..]].into_iter().chain(rest.as_deref()).fold(block.checksum, crc32c_continued);
        }
        rest.into_iter().for_each(|rest| payload.share(rest));
        self.first.get_or_insert(header);
        self.leader_epoch = LeaderEpoch(header.leader_epoch);
        self.lacks_a_timestamp |= header.max_timestamp < 0 && header.record_count > 0;
        if header.is_transactional() {
            self.transactional.insert((header.producer_id, header.base_offset));
        }
        Ok(())
    }

    /// Carries over the aborted transactions that the replaced sections list. The state's own are added unasked, and
    /// any that is left with neither a batch nor its marker here is dropped.
    pub fn keep_aborts(&mut self, aborts: &[Aborted]) {
        self.aborts.extend(aborts.iter().map(|aborted| (aborted.marker_offset, *aborted)));
    }

    /// Ends the section. `compacted` says that records were left out, even all of them.
    pub fn finish(mut self, level: u32, compacted: bool) {
        let output = self.write_index(level).map(|extent| (&extent).into());
        self.segment.replacements.push(Replacement {
            partition: Some(self.partition.into()),
            base_offset: self.offsets.base.0,
            read: std::mem::take(&mut self.replaced),
            output,
            compacted,
        });
        self.position = self.segment.payload.length();
    }

    /// It takes the place of only these extents, which are the first of those that it was begun for.
    pub(crate) fn shorten(&mut self, replaced: &[Arc<Extent>]) {
        self.replaced.truncate(replaced.len());
        if let Some(last) = replaced.last() {
            self.offsets.end = last.offsets.end;
            self.committed_ms.1 = last.committed_ms;
        }
    }

    /// For a section that is written as its records are read: it now stands for the offsets up to `end_offset`.
    pub fn reach(&mut self, end_offset: Offset, committed_ms: i64) {
        self.offsets.end = end_offset;
        self.committed_ms.1 = committed_ms;
        self.replaced = vec![ExtentName { end_offset: end_offset.0, segment: None }];
    }

    /// The end of its last batch.
    pub fn end_offset(&self) -> Option<Offset> {
        self.blocks.last().map(|block| Offset(block.end_offset))
    }

    /// Of the whole segment so far.
    pub fn segment_bytes(&self) -> u64 {
        self.segment.bytes()
    }

    fn write_index(&mut self, level: u32) -> Option<Extent> {
        let first = self.first?;
        let batches_end = self.segment.payload.length();
        let base = Offset(first.base_offset).min(self.offsets.base.max(self.log.start()));
        let offsets = OffsetRange { base, end: self.end_offset()? };
        let max_timestamp = self.blocks.iter().map(|block| block.max_timestamp).max()?;
        self.keep_aborts(&self.log.aborted_in(offsets));
        let is_here = |it: &Aborted| {
            let from = self.transactional.range((it.producer_id, it.first_offset)..).next();
            from.is_some_and(|&(producer_id, base_offset)| {
                abort_covers_batch((*it).into(), BatchOrigin { producer_id, base_offset, transactional: true })
            })
        };
        let aborts = self.aborts.values().copied().filter(is_here).collect();
        let blocks = std::mem::take(&mut self.blocks);
        let mut start = 0;
        for block in &blocks {
            self.segment.checksum = crc32c_joined(self.segment.checksum, block.checksum, block.end_position - start);
            start = block.end_position;
        }
        let index = SectionIndex { partition: Some(self.partition.into()), blocks, aborts };
        self.segment.indexes_need = self.segment.indexes_need.max(index.needs());
        let index = index.encode_to_vec();
        self.segment.payload.copied.extend_from_slice(&index);
        self.segment.checksum = crc32c_continued(self.segment.checksum, &index);
        let section = Section {
            segment: None,
            position: self.position as u64,
            batches_length: (batches_end - self.position) as u64,
            index_length: index.len() as u32,
            index_checksum: crc32c(&index),
            segment_length: 0,
            level,
            known_end: self.log.end().max(offsets.end).0,
            first_batch_end: first.end_offset(),
            first_timestamp: if self.lacks_a_timestamp { -1 } else { first.max_timestamp },
            first_committed_ms: self.committed_ms.0,
        };
        Some(Extent {
            offsets,
            leader_epoch: self.leader_epoch,
            max_timestamp,
            committed_ms: self.committed_ms.1,
            source: Source::Section(Box::new(section)),
        })
    }
}

impl Drop for SectionWriter<'_, '_> {
    fn drop(&mut self) {
        self.segment.payload.truncate(self.position);
    }
}
