//! Reading many spans in order. They are used by partition but fetched by object, a few windows at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use sakia_state::ObjectId;
use sakia_tiering::ranges::{self, Gaps, Wanted, plan_gets};
use sakia_tiering::segment::{Index, index_range};
use sakia_wal::bucket::keys::Key;

use super::{ANY_BIRTH, Archive, PIECE_BYTES, Part, Piece, Span, Unpaged};
use crate::error::{ArchiveError, MISSING};

/// A window ends with the piece that fills it, so these bound the memory of a scan at about 40 MiB, or 100 with the
/// largest WAL extents.
const WINDOW_BYTES: u64 = PIECE_BYTES;
const WINDOWS_AT_ONCE: usize = 4;
const GETS_PER_WINDOW: usize = 8;
const SHARED_GET_BYTES_MAX: u64 = 1 << 20;
/// What a piece costs beyond its bytes.
const PIECE_OVERHEAD_BYTES: u64 = 512;
const INDEXES_AHEAD: usize = 2;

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
        let planner = Arc::clone(self);
        let loader = Arc::clone(self);
        let steps =
            self.unpage(spans, ANY_BIRTH).map(move |span| Arc::clone(&planner).plan(span)).buffered(INDEXES_AHEAD);
        let windows = stream::unfold(steps.flat_map(stream::iter).boxed().fuse(), |mut steps| async {
            let mut window = Vec::new();
            let mut bytes = 0;
            while bytes < WINDOW_BYTES
                && let Some(step) = steps.next().await
            {
                let location = if let Step::Fetch(piece) = &step { piece.location() } else { None };
                bytes += PIECE_OVERHEAD_BYTES + location.map_or(0, |(_, range)| range.end - range.start);
                window.push(step);
            }
            (!window.is_empty()).then_some((window, steps))
        });
        let loads = windows.map(move |window| loader.spawn(Arc::clone(&loader).load(window)));
        loads.buffered(WINDOWS_AT_ONCE).flat_map(stream::iter).boxed()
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

    async fn load(self: Arc<Self>, window: Vec<Step>) -> Vec<Read> {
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
            stream::iter(gets).buffer_unordered(GETS_PER_WINDOW).flat_map(stream::iter).collect().await;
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
