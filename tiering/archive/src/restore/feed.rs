//! The parts of a restore, in order. When garbage collection takes an object, the same offsets are read from where
//! a newer state has them.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use sakia_state::{Offset, OffsetRange, PartitionId, State};
use sakia_wal::bucket::keys;
use sakia_wal::journal::View;

use crate::error::ArchiveError;
use crate::reader::{Archive, Part, Span};

/// A scan then reads a whole segment ahead, and needs half the GETs for narrow sections.
const WINDOW_BYTES: u64 = 8 << 20;

/// A partition, and the offset in it below which all is done.
pub(super) type Cursor = (PartitionId, Offset);

/// What is left of spans that are in the order of their partitions and offsets.
pub(super) fn after(spans: &[Span], cursor: Option<Cursor>) -> impl Iterator<Item = Span> {
    let done = spans.partition_point(|span| Some((span.partition, span.offsets.end)) <= cursor);
    spans[done..].iter().filter_map(move |span| match cursor {
        Some((partition, base)) if partition == span.partition => span.within(OffsetRange { base, end: Offset::MAX }),
        _ => Some(span.clone()),
    })
}

pub(super) struct Feed<'job> {
    archive: &'job Arc<Archive>,
    state: &'job State,
    newest: View,
    spans: Vec<Span>,
    parts: BoxStream<'static, Result<Part, ArchiveError>>,
    cursor: Option<Cursor>,
    /// The last object that was found collected, and how far the feed had come.
    overtaken_at: Option<(String, Option<Cursor>)>,
}

impl<'job> Feed<'job> {
    /// `state` has the spans' topics, and `view` is where they were taken from.
    pub(super) fn new(archive: &'job Arc<Archive>, state: &'job State, view: View, spans: Vec<Span>) -> Self {
        Feed {
            archive,
            state,
            newest: view,
            parts: archive.scan_in_windows(spans.clone(), WINDOW_BYTES),
            spans,
            cursor: None,
            overtaken_at: None,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Part>, ArchiveError> {
        loop {
            match self.parts.next().await.transpose() {
                Ok(part) => {
                    self.cursor =
                        part.as_ref().map(|part| (part.span.partition, part.span.offsets.end)).or(self.cursor);
                    return Ok(part);
                }
                Err(ArchiveError::Overtaken { key }) => self.move_on(key).await?,
                Err(error) => return Err(error),
            }
        }
    }

    async fn move_on(&mut self, key: String) -> Result<(), ArchiveError> {
        self.newest = self.archive.head_after(self.newest.clone()).await?;
        // A page does not show which objects it refers to, so only a second attempt tells that nothing has moved.
        if self.overtaken_at.replace((key.clone(), self.cursor)) == Some((key.clone(), self.cursor)) {
            return Err(ArchiveError::Overtaken { key });
        }
        let mut spans: Vec<Span> = Vec::new();
        for span in after(&self.spans, self.cursor) {
            for moved in self.moved(&span).unwrap_or_else(|| vec![span]) {
                moved.push_onto(&mut spans);
            }
        }
        if spans.iter().filter_map(Span::object).any(|object| keys::object(object) == key) {
            return Err(ArchiveError::Overtaken { key });
        }
        self.parts = self.archive.scan_in_windows(spans.clone(), WINDOW_BYTES);
        self.spans = spans;
        Ok(())
    }

    /// Where the newest state has the very records of a span. Retention or compaction may have left it no such place.
    fn moved(&self, span: &Span) -> Option<Vec<Span>> {
        let newest = &self.newest.state;
        let partition = span.partition;
        let is_compacted = |state: &State| state.topic_of(partition).is_none_or(|topic| topic.settings.compact);
        if (span.extent.page().is_none() && span.object().is_none_or(|object| newest.live_bytes(object) > 0))
            || is_compacted(self.state)
            || is_compacted(newest)
            || newest.compacted(partition) != self.state.compacted(partition)
        {
            return None;
        }
        let log =
            newest.log(partition).filter(|log| log.start() <= span.offsets.base && span.offsets.end <= log.end())?;
        Some(Span::of(partition, log, span.offsets).collect())
    }
}
