//! One reading of the logs, as one state has them, into files.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{BoxStream, Peekable};
use futures::{FutureExt, StreamExt};
use sakia_archive::{Archive, ArchiveError, Part, Progress, Span};
use sakia_kernels::restore::restore_record_coordinates;
use sakia_records::{Rules, records};
use sakia_state::{Log, Offset, OffsetRange, PartitionId, State};
use sakia_tiering::aborts::Aborts;
use sakia_tiering::segment::offsets_of;
use sakia_wal::bucket::{BucketError, keys};
use tokio_util::sync::CancellationToken;

use crate::exported::Exported;
use crate::folder::{Folder, Place};
use crate::footer::{Chain, Footer};
use crate::format::Formats;
use crate::parquet::{Draft, FILE_BYTES, is_outsize};
use crate::request::Compression;

const UPLOADS_MAX: usize = 16;

/// Where files are written, and how.
pub(crate) struct Output {
    pub folder: Arc<Folder>,
    pub formats: Formats,
    pub compression: Compression,
    /// Tells this run's files from those of another.
    pub writer: String,
}

/// Where a chain is to be exported to. A pass has one goal for each partition, at most.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Goal {
    /// An index into the export's topics.
    pub topic: usize,
    pub chain: Chain,
    pub end: Offset,
}

struct Upload {
    goal: Goal,
    bytes: usize,
    footers: BoxFuture<'static, Result<Vec<Footer>, ArchiveError>>,
}

/// Why a pass ends early.
enum Halt {
    /// It was asked to, or another export has cut a partition at other offsets.
    Quit,
    Failed(ArchiveError),
}

impl<E: Into<ArchiveError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Halt::Failed(error.into())
    }
}

type Parts<'scan> = Pin<&'scan mut Peekable<BoxStream<'static, Result<Part, ArchiveError>>>>;

pub(crate) struct Pass<'job> {
    archive: &'job Arc<Archive>,
    output: &'job Output,
    topics: &'job mut [Exported],
    progress: &'job dyn Progress,
    stop: &'job CancellationToken,
    /// Of different partitions, oldest first.
    uploads: VecDeque<Upload>,
}

impl<'job> Pass<'job> {
    pub(crate) fn new(
        archive: &'job Arc<Archive>,
        output: &'job Output,
        topics: &'job mut [Exported],
        progress: &'job dyn Progress,
        stop: &'job CancellationToken,
    ) -> Self {
        Pass { archive, output, topics, progress, stop, uploads: VecDeque::new() }
    }

    /// It may return short of the goals, with no error.
    pub(crate) async fn run(mut self, state: &State, goals: &[Goal]) -> Result<(), ArchiveError> {
        let mut result = match self.read(state, goals).await {
            Ok(()) | Err(Halt::Quit) => Ok(()),
            Err(Halt::Failed(error)) => Err(error),
        };
        while !self.uploads.is_empty() {
            result = result.and(self.wait_for_oldest().await);
        }
        result
    }

    async fn read(&mut self, state: &State, goals: &[Goal]) -> Result<(), Halt> {
        let mut plans = Vec::new();
        let mut spans = Vec::new();
        for goal in goals {
            let exported = &self.topics[goal.topic];
            let log = exported.log(state, goal.chain.partition)?;
            let base = exported.next(goal.chain);
            // Retention may have passed a goal that was set by an earlier state.
            let is_fixed = exported.bounds.is_some() || goal.chain.deferred.is_some();
            let goal = if is_fixed { *goal } else { Goal { end: goal.end.max(log.start()), ..*goal } };
            spans.extend(Span::of(self.partition(goal), log, OffsetRange { base, end: goal.end }));
            plans.push((goal, log, base));
        }
        self.progress.begin("exporting", spans.iter().map(Span::bytes).sum());
        // One scan for all, as partitions share objects.
        let mut parts = pin!(self.archive.scan(spans).peekable());
        for (goal, log, start) in plans {
            self.read_partition(goal, log, start, parts.as_mut()).await?;
        }
        Ok(())
    }

    fn partition(&self, goal: Goal) -> PartitionId {
        PartitionId { topic: self.topics[goal.topic].id, index: goal.chain.partition }
    }

    async fn read_partition(&mut self, goal: Goal, log: &Log, start: Offset, mut parts: Parts<'_>) -> Result<(), Halt> {
        let partition = self.partition(goal);
        let mut reached = start.max(log.start()).min(goal.end);
        let mut draft = self.draft(goal, start, reached)?;
        let is_next = |read: &Result<Part, _>| !matches!(read, Ok(part) if part.span.partition != partition);
        while let Some(read) = self.stop.run_until_cancelled(parts.as_mut().next_if(is_next)).await.ok_or(Halt::Quit)? {
            let part = match read.and_then(|part| Ok(part.whole()?)) {
                Ok(part) => part,
                // What was read may be gone by the next pass, and without it a run could be overtaken for ever.
                Err(error @ (ArchiveError::Overtaken { .. } | ArchiveError::Bucket(BucketError::Damaged { .. })))
                    if !draft.is_empty() =>
                {
                    self.upload(goal, draft, reached).await?;
                    return Err(error.into());
                }
                Err(error) => return Err(error.into()),
            };
            self.read_part(goal, log, &part, reached, &mut draft).await?;
            reached = part.span.offsets.end;
            self.progress.advance(part.span.bytes());
        }
        // Even with no record in it: only a file can say, against every other export, that these offsets are done.
        self.upload(goal, draft, goal.end).await
    }

    /// Adds the chain's committed records from `first` on.
    async fn read_part(
        &mut self,
        goal: Goal,
        log: &Log,
        part: &Part,
        first: Offset,
        draft: &mut Draft,
    ) -> Result<(), Halt> {
        let aborts = Aborts::new(&part.aborted(log));
        let damaged = |reason: &dyn std::fmt::Display| {
            BucketError::damaged(&part.span.object().map(keys::object).unwrap_or_default(), reason)
        };
        for (header, batch) in part.batches().filter(|(header, _)| !header.is_control()) {
            if self.stop.is_cancelled() {
                return Err(Halt::Quit);
            }
            let producer_id = header.is_transactional().then_some(header.producer_id);
            if goal.chain.deferred.is_some_and(|deferred| Some(deferred.producer_id) != producer_id) {
                continue;
            }
            if let Some((bounds, producer_id)) = self.topics[goal.topic].bounds.as_ref().zip(producer_id)
                && bounds.was_open(goal.chain.partition, producer_id, Offset(header.end_offset()))
            {
                draft.defer(producer_id, header.base_offset.max(first.0));
                continue;
            }
            if aborts.of(&header).is_some() {
                continue;
            }
            let mut left = offsets_of(&header).into();
            for record in records(&batch, Rules::default().decompressed_bytes_max) {
                let record = record.map_err(|error| damaged(&error))?;
                left = restore_record_coordinates(left, record.offset)
                    .ok_or_else(|| damaged(&"a batch's records are out of order"))?;
                let offset = Offset(record.offset);
                if offset < first {
                    continue;
                }
                let is_outsize = is_outsize(&record);
                if draft.is_full() || is_outsize && !draft.is_empty() {
                    let full = std::mem::replace(draft, self.draft(goal, offset, offset)?);
                    self.upload(goal, full, offset).await?;
                }
                while is_outsize && !self.uploads.is_empty() {
                    self.wait_for_oldest().await?;
                }
                draft.push(record, is_outsize)?;
            }
        }
        Ok(())
    }

    fn draft(
        &self,
        goal: Goal,
        Offset(start_offset): Offset,
        Offset(first_offset): Offset,
    ) -> Result<Draft, ArchiveError> {
        let footer = Footer { start_offset, first_offset, writer: self.output.writer.clone(), ..Footer::default() };
        Draft::new(self.output.formats, self.output.compression, goal.chain.partition, footer)
    }

    /// Sends a file on its way, once the file before it is known to end where this one starts.
    async fn upload(&mut self, goal: Goal, draft: Draft, end_offset: Offset) -> Result<(), Halt> {
        let (footer, file) = draft.finish(end_offset.0)?;
        let bytes = file.len();
        while let Some(newest) = self.uploads.back()
            && (self.partition(newest.goal) == self.partition(goal)
                || self.uploads.len() >= UPLOADS_MAX
                || self.uploads.iter().map(|upload| upload.bytes).sum::<usize>() + bytes > FILE_BYTES)
        {
            self.wait_for_oldest().await?;
        }
        let exported = &self.topics[goal.topic];
        if exported.next(goal.chain) != Offset(footer.start_offset) {
            return Err(Halt::Quit);
        }
        let place = Place { topic: Arc::clone(&exported.name), chain: goal.chain };
        let folder = Arc::clone(&self.output.folder);
        let footers = self.archive.spawn(async move { folder.commit(&place, footer, file).await }).boxed();
        self.uploads.push_back(Upload { goal, bytes, footers });
        Ok(())
    }

    async fn wait_for_oldest(&mut self) -> Result<(), ArchiveError> {
        let Some(Upload { goal, footers, .. }) = self.uploads.pop_front() else { return Ok(()) };
        for footer in footers.await? {
            self.topics[goal.topic].take(goal.chain, &footer, &self.output.writer, self.progress);
        }
        Ok(())
    }
}
