//! Testing one object: its frame, every byte of its payload, and the extents that lie in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sakia_kernels::restore::{ArchiveFacts, Reconciled, restore_archive_reconcile};
use sakia_records::{crc32c, crc32c_joined};
use sakia_state::proto::ExtentRecord;
use sakia_state::{ObjectId, PartitionId};
use sakia_tiering::ranges;
use sakia_tiering::segment::{Index, index_range};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::frame::{Flaw, Kind, Opened};
use sakia_wal::bucket::keys::Key;
use sakia_wal::proto::SegmentBody;
use tokio::sync::Semaphore;

use super::chunk::{Chunk, chunks};
use super::outcome::Outcome;
use crate::error::{ArchiveError, MISSING};
use crate::progress::{Progress, Unwatched};
use crate::reader::{Archive, CUT_SHORT, PIECE_BYTES, Piece, Span};

/// A chunk counts as a piece, so up to 16 are read at once.
const BYTES_IN_FLIGHT_MAX: u32 = 64 << 20;
const CHUNKS_AT_ONCE: usize = 8;

pub(super) struct Frame {
    pub opened: Result<Opened, Flaw>,
    pub whole: Option<Bytes>,
}

/// An object's metadata, or with `whole` all of it. `None` means that it is absent.
pub(super) async fn read_frame(archive: &Archive, key: Key, whole: bool) -> Result<Option<Frame>, BucketError> {
    let bucket = archive.bucket();
    let text = key.text();
    let kind = key.kind().unwrap_or(Kind::Cluster);
    let found = if whole {
        bucket.get(&text, sakia_store::Part::Whole).await?.map(|object| (bucket.unseal(&object, kind), Some(object)))
    } else {
        match bucket.read_metadata(&text, kind).await {
            Err(BucketError::Damaged { reason, .. }) => Some((Err(Flaw::Damaged(reason)), None)),
            read => read?.map(|opened| (Ok(opened), None)),
        }
    };
    match found {
        Some((Err(newer @ Flaw::TooNew(_)), _)) => Err(newer.at(&text)),
        found => Ok(found
            .map(|(opened, whole)| Frame { opened: opened.and_then(|it| key.check_name(&it).map(|()| it)), whole })),
    }
}

/// An object to test.
pub(super) struct Subject {
    pub key: Key,
    /// As it was listed, if it was.
    pub size: Option<u64>,
    /// The whole extents that the newest state has in it.
    pub spans: Vec<Span>,
}

pub(crate) struct Tester {
    archive: Arc<Archive>,
    quick: bool,
    /// Segments whose payload and sections have been tested already. Their metadata ties those to the journal.
    read_back: BTreeSet<ObjectId>,
    progress: Arc<dyn Progress>,
    memory: Semaphore,
}

impl Tester {
    pub(super) fn new(
        archive: &Arc<Archive>,
        quick: bool,
        read_back: BTreeSet<ObjectId>,
        progress: &Arc<dyn Progress>,
    ) -> Arc<Tester> {
        let archive = Arc::clone(archive);
        let progress = Arc::clone(progress);
        let memory = Semaphore::new(BYTES_IN_FLIGHT_MAX as usize);
        Arc::new(Tester { archive, quick, read_back, progress, memory })
    }

    pub(crate) fn unwatched(archive: &Arc<Archive>) -> Arc<Tester> {
        Tester::new(archive, false, BTreeSet::new(), &(Arc::new(Unwatched) as _))
    }

    /// Tests every byte of a segment that no journal refers to yet. `spans` must be all its sections.
    pub(crate) async fn flaw_of(
        self: Arc<Self>,
        segment: ObjectId,
        size: u64,
        spans: Vec<Span>,
    ) -> Result<Option<String>, ArchiveError> {
        Ok(self.test(Subject { key: Key::Object(segment), size: Some(size), spans }).await?.flaw)
    }

    pub(super) async fn test(self: Arc<Self>, subject: Subject) -> Result<Outcome, ArchiveError> {
        let Subject { key, size, spans } = subject;
        let was_read = matches!(key, Key::Object(object) if self.read_back.contains(&object));
        let quick = self.quick || was_read;
        let small = size.filter(|size| *size <= PIECE_BYTES && !quick);
        let _memory = self.memory.acquire_many(small.unwrap_or(0) as u32).await;
        let mut outcome = Outcome::default();
        let Some(Frame { opened, whole }) = read_frame(&self.archive, key, small.is_some()).await? else {
            if self.archive.was_collected(key).await? {
                return Err(ArchiveError::Overtaken { key: key.text() });
            }
            outcome.note(MISSING);
            spans.into_iter().for_each(|span| outcome.add_part(&span.lost(MISSING)));
            return Ok(outcome);
        };
        if let Err(Flaw::Damaged(reason)) = &opened {
            outcome.note(reason);
        }
        let opened = opened.ok();
        let size = size.or(opened.as_ref().map(Opened::size));
        if let Some(Err(reason)) = opened.as_ref().map(|opened| check_metadata(key, opened, size, &spans)) {
            outcome.note(reason);
        }
        let pieces = self.pieces(spans, size, quick, &mut outcome).await?;
        let payload_length = opened.as_ref().map_or(0, |opened| opened.envelope.payload_length.min(size.unwrap_or(0)));
        outcome.bytes = opened.as_ref().map_or(0, |opened| opened.metadata.len() as u64);
        let checksum = match (whole, key) {
            (Some(whole), _) => {
                let payload = whole.slice(..whole.len().min(payload_length as usize));
                outcome.add(Outcome { bytes: payload_length, ..test_pieces(pieces, 0, &whole) });
                self.progress.advance(whole.len() as u64);
                Some(crc32c(&payload))
            }
            (None, _) if quick => {
                self.progress.advance(if was_read { payload_length } else { 0 });
                None
            }
            (None, key) => Some(self.test_in_chunks(key, chunks(pieces, payload_length), &mut outcome).await?),
        };
        if opened.zip(checksum).is_some_and(|(opened, checksum)| opened.envelope.payload_checksum != checksum) {
            outcome.note("its payload fails its checksum");
        }
        Ok(outcome)
    }

    /// The pieces of the spans that the object is long enough to hold, in its order.
    async fn pieces(
        &self,
        spans: Vec<Span>,
        size: Option<u64>,
        quick: bool,
        outcome: &mut Outcome,
    ) -> Result<Vec<(Range<u64>, Piece)>, ArchiveError> {
        let mut pieces = Vec::new();
        for span in spans {
            let whole = Piece { span, blocks: None };
            let needed_bytes = whole.location().map(|(_, range)| range.end);
            let facts = ArchiveFacts { needed_bytes, stored_bytes: size.or(needed_bytes), reclaimable: false };
            match whole.span.long_section() {
                _ if restore_archive_reconcile(facts) != Reconciled::Keep => {
                    outcome.add_part(&whole.span.lost(CUT_SHORT))
                }
                _ if quick => {}
                Some(section) => {
                    let bytes = self.archive.fetch(section.object(), index_range(section)).await?.ok_or(MISSING);
                    match bytes.and_then(|bytes| Index::read(whole.span.offsets, section, &bytes)) {
                        Ok(index) => pieces.extend(whole.span.pieces(&Arc::new(index))),
                        Err(reason) => outcome.add_part(&whole.span.lost(reason)),
                    }
                }
                None => pieces.push(whole),
            }
        }
        let mut pieces: Vec<_> = pieces.into_iter().filter_map(|piece| Some((piece.location()?.1, piece))).collect();
        pieces.sort_by_key(|(range, _)| range.start);
        Ok(pieces)
    }

    /// Gives the checksum of all the chunks.
    async fn test_in_chunks(
        self: &Arc<Self>,
        key: Key,
        chunks: Vec<Chunk>,
        outcome: &mut Outcome,
    ) -> Result<u32, ArchiveError> {
        let tests = stream::iter(chunks).map(|chunk| self.archive.spawn(Arc::clone(self).test_chunk(key, chunk)));
        let mut tests = tests.buffered(CHUNKS_AT_ONCE);
        let mut checksum = crc32c(&[]);
        while let Some((of_chunk, found)) = tests.try_next().await? {
            checksum = crc32c_joined(checksum, of_chunk, found.bytes);
            outcome.add(found);
        }
        Ok(checksum)
    }

    async fn test_chunk(self: Arc<Self>, key: Key, chunk: Chunk) -> Result<(u32, Outcome), ArchiveError> {
        let _memory = self.memory.acquire_many(chunk.memory_bytes().min(BYTES_IN_FLIGHT_MAX.into()) as u32).await;
        chunk.test(&self.archive, key, self.progress.as_ref()).await
    }
}

fn test_pieces(pieces: Vec<(Range<u64>, Piece)>, start: u64, bytes: &Bytes) -> Outcome {
    let read = ranges::Piece { start, bytes: bytes.clone() };
    let mut outcome = Outcome::default();
    pieces.into_iter().for_each(|(range, piece)| outcome.add_part(&piece.decode(&read.slice_present(&range))));
    outcome
}

fn check_metadata(key: Key, opened: &Opened, size: Option<u64>, spans: &[Span]) -> Result<(), &'static str> {
    if size != Some(opened.size()) {
        return Err("its size is not that with which it was written");
    }
    if let Key::Object(ObjectId::Segment(_)) = key {
        let body = opened.body::<SegmentBody>().map_err(|_| "its body does not parse")?;
        let place = |partition: PartitionId, extent: &ExtentRecord| (partition, extent.base_offset);
        let described: BTreeMap<_, _> = (body.sections.iter().chain(&body.pages))
            .filter_map(|it| Some((place(it.partition.into(), it.extent.as_ref()?), it.extent?)))
            .collect();
        let is_described = |span: &Span| {
            let extent = ExtentRecord::from(span.extent.as_ref());
            described.get(&place(span.partition, &extent)) == Some(&extent)
        };
        if !spans.iter().all(is_described) {
            return Err("it does not describe its sections as the journal does");
        }
    }
    Ok(())
}
