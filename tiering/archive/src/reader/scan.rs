//! Reading many spans in order. They are used by partition but fetched by object, a few windows at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use sakia_state::ObjectId;
use sakia_tiering::ranges::{self, Gaps, Wanted, plan_gets};
use sakia_tiering::segment::{Index, index_range};
use sakia_wal::bucket::keys::Key;
use tokio::sync::Semaphore;

use super::{ANY_BIRTH, Archive, PIECE_BYTES, Part, Piece, Span, Unpaged};
use crate::error::{ArchiveError, MISSING};

const WINDOWS_AT_ONCE: usize = 4;
/// A window ends with the piece that fills it, so large WAL extents make for fewer windows at once.
const BYTES_AHEAD_MAX: u32 = 48 << 20;
/// A window has one GET in flight for so many of its bytes.
const BYTES_PER_GET: u64 = 512 << 10;
const SHARED_GET_BYTES_MAX: u64 = 1 << 20;
/// What a piece costs beyond its bytes.
const PIECE_OVERHEAD_BYTES: u64 = 512;
const INDEXES_AHEAD: usize = 8;

type Read = Result<Part, ArchiveError>;

enum Step {
    Fetch(Piece),
    Done(Read),
}

/// Bytes, or `None` for an object that is missing and should not be.
type Fetched = Result<Option<Bytes>, ArchiveError>;

impl Archive {
    /// Gives each span as one or more parts, in order. Damage is in a part; an error leaves its span unread.
    pub fn scan(self: &Arc<Self>, spans: Vec<Span>) -> BoxStream<'static, Read> {
        self.scan_in_windows(spans, PIECE_BYTES)
    }

    /// As [`Archive::scan`]. Larger windows are faster, and take more memory.
    pub(crate) fn scan_in_windows(self: &Arc<Self>, spans: Vec<Span>, window_bytes: u64) -> BoxStream<'static, Read> {
        let planner = Arc::clone(self);
        let loader = Arc::clone(self);
        let steps =
            self.unpage(spans, ANY_BIRTH).map(move |span| Arc::clone(&planner).plan(span)).buffered(INDEXES_AHEAD);
        let windows = stream::unfold(steps.flat_map(stream::iter).boxed().fuse(), move |mut steps| async move {
            let mut window = Vec::new();
            let mut bytes = 0;
            while bytes < window_bytes
                && let Some(step) = steps.next().await
            {
                let location = if let Step::Fetch(piece) = &step { piece.location() } else { None };
                bytes += PIECE_OVERHEAD_BYTES + location.map_or(0, |(_, range)| range.end - range.start);
                window.push(step);
            }
            (!window.is_empty()).then_some(((window, bytes), steps))
        });
        let memory = Arc::new(Semaphore::new(BYTES_AHEAD_MAX as usize));
        let admitted = windows.then(move |(window, bytes)| {
            let room = Arc::clone(&memory).acquire_many_owned(bytes.min(BYTES_AHEAD_MAX.into()) as u32);
            room.map(|room| (window, room))
        });
        let gets_at_once = window_bytes.div_ceil(BYTES_PER_GET) as usize;
        let loads = admitted.map(move |(window, room)| {
            loader.spawn(Arc::clone(&loader).load(window, gets_at_once)).map(|reads| (reads, room))
        });
        loads.buffered(WINDOWS_AT_ONCE).flat_map(|(reads, _room)| stream::iter(reads)).boxed()
    }

    async fn plan(self: Arc<Self>, span: Unpaged) -> Vec<Step> {
        let span = match span {
            Unpaged::Span(span) if span.extent.page().is_some() => return Vec::new(),
            Unpaged::Span(span) => span,
            Unpaged::Unread(read) => return vec![Step::Done(read)],
        };
        let Some(section) = span.long_section() else { return vec![Step::Fetch(Piece { span, blocks: None })] };
        let index = match self.fetch(section.object(), index_range(section)).await {
            Ok(bytes) => bytes.ok_or(MISSING).and_then(|bytes| Index::read(span.extent.offsets, section, &bytes)),
            Err(error) => return vec![Step::Done(Err(error))],
        };
        match index {
            Ok(index) => span.pieces(&Arc::new(index)).into_iter().map(Step::Fetch).collect(),
            Err(reason) => vec![Step::Done(Ok(span.lost(reason)))],
        }
    }

    async fn load(self: Arc<Self>, window: Vec<Step>, gets_at_once: usize) -> Vec<Read> {
        let mut wanted: BTreeMap<ObjectId, Wanted<usize>> = BTreeMap::new();
        for (at, step) in window.iter().enumerate() {
            if let Step::Fetch(piece) = step
                && let Some((object, range)) = piece.location()
            {
                wanted.entry(object).or_default().push((range, at));
            }
        }
        let mut gets = Vec::new();
        for (object, wanted) in wanted {
            for (range, wanted) in plan_gets(wanted, SHARED_GET_BYTES_MAX, Gaps::Wide) {
                gets.push(self.fetch_shared(object, range, wanted));
            }
        }
        let mut fetched: BTreeMap<usize, Fetched> =
            stream::iter(gets).buffer_unordered(gets_at_once).flat_map(stream::iter).collect().await;
        let finish = |(at, step)| match step {
            Step::Done(read) => read,
            Step::Fetch(piece) => Ok(match fetched.remove(&at).unwrap_or(Ok(Some(Bytes::new())))? {
                Some(bytes) => piece.decode(&bytes),
                None => piece.span.lost(MISSING),
            }),
        };
        window.into_iter().enumerate().map(finish).collect()
    }

    async fn fetch_shared(&self, object: ObjectId, span: Range<u64>, wanted: Wanted<usize>) -> Vec<(usize, Fetched)> {
        let gapless = wanted.iter().map(|(range, _)| range.end - range.start).sum::<u64>() == span.end - span.start;
        let fetched = self.fetch(object, span.clone()).await;
        let cut = |bytes: Bytes, range: &Range<u64>| {
            let bytes = ranges::Piece { start: span.start, bytes }.slice_present(range);
            if gapless { bytes } else { Bytes::copy_from_slice(&bytes) }
        };
        wanted.iter().map(|(range, at)| (*at, fetched.clone().map(|it| it.map(|bytes| cut(bytes, range))))).collect()
    }

    /// Unchecked bytes of an object that some state refers to.
    pub(crate) async fn fetch(&self, object: ObjectId, range: Range<u64>) -> Fetched {
        self.fetch_key(Key::Object(object), range).await
    }

    pub(crate) async fn fetch_key(&self, key: Key, range: Range<u64>) -> Fetched {
        match self.bucket().get(&key.text(), sakia_store::Part::Range(range)).await? {
            None if self.was_collected(key).await? => Err(ArchiveError::Overtaken { key: key.text() }),
            found => Ok(found),
        }
    }
}
