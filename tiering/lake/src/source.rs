//! The cluster that is exported: its state, its topics, and their committed records.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use sakia_archive::{Archive, ArchiveError, Part, Progress, Span};
use sakia_kernels::restore::restore_record_coordinates;
use sakia_records::{Header, Record, Rules, records};
use sakia_state::proto::Cut;
use sakia_state::{Now, Offset, OffsetRange, State, Topic};
use sakia_tiering::segment::offsets_of;
use sakia_tiering::{HeldBy, WatermarkSearch};
use sakia_wal::bucket::{BucketError, keys};
use sakia_wal::journal::View;

use crate::cut::Bounds;
use crate::exported::{Exported, Report};
use crate::request::Request;
use crate::status::Status;

const TOPICS_NAMED_MAX: usize = 20;

pub(crate) struct Source {
    pub archive: Arc<Archive>,
    pub cut: Option<Cut>,
    pub topics: Vec<Exported>,
    pub status: Arc<Status>,
    view: View,
    /// Otherwise the view is the state at a cut, and stays so.
    is_live: bool,
}

impl Source {
    pub(crate) async fn open(
        archive: Archive,
        request: &Request,
        status: Arc<Status>,
        progress: &dyn Progress,
    ) -> Result<Source, ArchiveError> {
        let (cut, view_at_cut) = match &request.cut {
            Some(reference) => find_cut(&archive, reference, progress).await.map(|(cut, view)| (Some(cut), view))?,
            None => (None, None),
        };
        let head = archive.head().await?;
        let is_live = view_at_cut.is_none();
        let view = view_at_cut.unwrap_or_else(|| head.clone());
        let mut topics = Vec::new();
        for name in &request.topics {
            let (topic, bounds) = match &cut {
                Some(cut) => {
                    Bounds::find(cut, name, &view.state, &head.state).map(|(it, bounds)| (it, Some(bounds)))?
                }
                None => (find(&view.state, name)?, None),
            };
            let report = Report { name: Arc::clone(&topic.name), ..Report::default() };
            topics.push(Exported { report, id: topic.id, bounds, watermarks: Default::default() });
        }
        Ok(Source { archive: Arc::new(archive), cut, topics, status, view, is_live })
    }

    pub(crate) fn state(&self) -> Arc<State> {
        Arc::clone(&self.view.state)
    }

    pub(crate) fn now(&self) -> Now {
        self.view.state.now_by(self.archive.host().now_ms())
    }

    pub(crate) async fn refresh(&mut self) -> Result<(), ArchiveError> {
        if self.is_live {
            self.view = self.archive.head_after(self.view.clone()).await?;
        }
        self.topics.iter().try_for_each(|exported| exported.topic(&self.view.state).map(drop))
    }

    /// Gives the error back if there is no newer state.
    pub(crate) async fn recover(&mut self, overtaken: ArchiveError) -> Result<(), ArchiveError> {
        tracing::debug!("garbage collection overtook the export, which goes on from newer state");
        let slot = self.view.state.slot();
        self.refresh().await?;
        if self.view.state.slot() == slot { Err(overtaken) } else { Ok(()) }
    }

    /// Shows how far behind the target is. `oldest` gives the first offset that it lacks, by topic and partition.
    pub(crate) fn measure(&mut self, oldest: impl Fn(usize, i32) -> Offset) {
        let now = self.now();
        for (topic, exported) in self.topics.iter_mut().enumerate() {
            exported.measure(&self.view.state, now, |index| oldest(topic, index));
        }
        self.publish();
    }

    pub(crate) fn publish(&self) {
        *self.status.reports.lock() = self.topics.iter().map(|exported| exported.report.clone()).collect();
    }

    /// Where the due records of a log end. Those below `next` have been exported, and so count as due.
    pub(crate) async fn due_end(&mut self, topic: usize, index: i32, next: Offset) -> Result<Offset, ArchiveError> {
        let now = self.now();
        let exported = &mut self.topics[topic];
        let partition = exported.partition(index);
        let log = exported.log(&self.view.state, index)?;
        if !self.view.state.is_scheduled(partition) {
            return Ok(log.end());
        }
        let search = exported.watermarks.entry(index).or_insert(WatermarkSearch::at(next));
        let known = search.advance(log, now);
        if known.held_by == Some(HeldBy::Unread) {
            let unread = OffsetRange { base: known.offset, end: log.end() };
            let mut parts = self.archive.scan(Span::of(partition, log, unread).collect());
            while let Some(part) = parts.try_next().await?
                && part.whole()?.batches().all(|(header, _)| search.take(&header, now))
            {}
        }
        Ok(search.advance(log, now).offset.max(next))
    }
}

/// The records of one of a part's batches, with their offsets checked.
pub(crate) fn records_of<'batch>(
    part: &'batch Part,
    header: &Header,
    batch: &'batch Bytes,
) -> impl Iterator<Item = Result<Record<'batch>, BucketError>> + use<'batch> {
    let damaged = |reason: &dyn std::fmt::Display| {
        BucketError::damaged(&part.span.object().map(keys::object).unwrap_or_default(), reason)
    };
    let mut left = offsets_of(header).into();
    records(batch, Rules::default().decompressed_bytes_max).map(move |record| {
        let record = record.map_err(|error| damaged(&error))?;
        left = restore_record_coordinates(left, record.offset)
            .ok_or_else(|| damaged(&"a batch's records are out of order"))?;
        Ok(record)
    })
}

/// A cut, and the state at it if that can still be had.
async fn find_cut(
    archive: &Archive,
    reference: &str,
    progress: &dyn Progress,
) -> Result<(Cut, Option<View>), ArchiveError> {
    match archive.at_cut(reference).await {
        Err(ArchiveError::Refused(_)) => {
            let cut = archive.cut(reference).await?;
            progress.warn("the cut has left the history, so what compaction has removed since is not exported");
            Ok((cut, None))
        }
        found => found.map(|at| (at.cut, Some(at.view))),
    }
}

fn find<'state>(state: &'state State, name: &str) -> Result<&'state Topic, ArchiveError> {
    state.topic_named(name).ok_or_else(|| {
        let names: Vec<_> = state.topics().take(TOPICS_NAMED_MAX + 1).map(|topic| &*topic.name).collect();
        ArchiveError::Refused(match names.len() {
            0 => format!("there is no topic {name:?}, nor any other"),
            1..=TOPICS_NAMED_MAX => format!("there is no topic {name:?}; the topics are {}", names.join(", ")),
            _ => format!("there is no topic {name:?}; `sakia inspect` lists the topics"),
        })
    })
}
