//! One reading of the logs, as one state has them, into files.

use std::pin::{Pin, pin};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{BoxStream, Peekable};
use sakia_archive::{ArchiveError, Part, Progress, Span};
use sakia_state::{Log, Offset, OffsetRange, PartitionId};
use sakia_tiering::aborts::Aborts;
use sakia_wal::bucket::BucketError;
use tokio_util::sync::CancellationToken;

use super::chains::Chains;
use super::folder::Place;
use super::footer::{Chain, Footer};
use crate::columns::Typist;
use crate::exported::Added;
use crate::parquet::{Draft, is_outsize};
use crate::source::{Source, records_of};
use crate::target::{Target, json};
use crate::uploads::Uploads;

/// Where a chain is to be exported to. A pass has one goal for each partition, at most.
#[derive(Debug, Clone, Copy)]
pub(super) struct Goal {
    /// An index into the export's topics.
    pub topic: usize,
    pub chain: Chain,
    pub end: Offset,
}

/// A file that is being filled.
struct File {
    draft: Draft,
    footer: Footer,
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

pub(super) struct Pass<'job> {
    source: &'job mut Source,
    target: &'job Arc<Target>,
    topics: &'job mut [Chains],
    progress: &'job dyn Progress,
    stop: &'job CancellationToken,
    /// Of different partitions. Each gives the footers that its chain then has.
    uploads: Uploads<(Goal, Vec<Footer>)>,
    /// That of the newest upload.
    uploading: Option<PartitionId>,
}

impl<'job> Pass<'job> {
    pub(super) fn new(
        source: &'job mut Source,
        target: &'job Arc<Target>,
        topics: &'job mut [Chains],
        progress: &'job dyn Progress,
        stop: &'job CancellationToken,
    ) -> Self {
        Pass { source, target, topics, progress, stop, uploads: Uploads::new(), uploading: None }
    }

    /// It may return short of the goals, with no error.
    pub(super) async fn run(mut self, goals: &[Goal]) -> Result<(), ArchiveError> {
        let mut result = match self.read(goals).await {
            Ok(()) | Err(Halt::Quit) => Ok(()),
            Err(Halt::Failed(error)) => Err(error),
        };
        while !self.uploads.is_empty() {
            result = result.and(self.wait_for_oldest().await);
        }
        result
    }

    async fn read(&mut self, goals: &[Goal]) -> Result<(), Halt> {
        let state = self.source.state();
        let mut plans = Vec::new();
        let mut spans = Vec::new();
        for goal in goals {
            let exported = &self.source.topics[goal.topic];
            let log = exported.log(&state, goal.chain.partition)?;
            let base = self.topics[goal.topic].next(goal.chain);
            // Retention may have passed a goal that was set by an earlier state.
            let is_fixed = exported.bounds.is_some() || goal.chain.deferred.is_some();
            let goal = if is_fixed { *goal } else { Goal { end: goal.end.max(log.start()), ..*goal } };
            spans.extend(Span::of(self.partition(goal), log, OffsetRange { base, end: goal.end }));
            plans.push((goal, log, base));
        }
        self.progress.begin("exporting", spans.iter().map(Span::bytes).sum());
        // One scan for all, as partitions share objects.
        let mut parts = pin!(self.source.archive.scan(spans).peekable());
        for plans in plans.chunk_by(|one, next| one.0.topic == next.0.topic) {
            let columns = self.topics[plans[0].0.topic].columns.clone();
            let mut typist = Typist::new(self.target.formats, columns, state.schemas());
            for &(goal, log, start) in plans {
                self.read_partition(goal, log, start, &mut typist, parts.as_mut()).await?;
            }
        }
        Ok(())
    }

    fn partition(&self, goal: Goal) -> PartitionId {
        self.source.topics[goal.topic].partition(goal.chain.partition)
    }

    async fn read_partition(
        &mut self,
        goal: Goal,
        log: &Log,
        start: Offset,
        typist: &mut Typist<'_>,
        mut parts: Parts<'_>,
    ) -> Result<(), Halt> {
        let partition = self.partition(goal);
        let mut reached = start.max(log.start()).min(goal.end);
        let mut file = self.file(goal, typist, start, reached);
        let is_next = |read: &Result<Part, _>| !matches!(read, Ok(part) if part.span.partition != partition);
        while let Some(read) = self.stop.run_until_cancelled(parts.as_mut().next_if(is_next)).await.ok_or(Halt::Quit)? {
            let part = match read.and_then(|part| Ok(part.whole()?)) {
                Ok(part) => part,
                // What was read may be gone by the next pass, and without it a run could be overtaken for ever.
                Err(error @ (ArchiveError::Overtaken { .. } | ArchiveError::Bucket(BucketError::Damaged { .. })))
                    if !file.draft.is_empty() =>
                {
                    self.upload(goal, file, reached).await?;
                    return Err(error.into());
                }
                Err(error) => return Err(error.into()),
            };
            self.read_part(goal, log, &part, reached, typist, &mut file).await?;
            reached = part.span.offsets.end;
            self.progress.advance(part.span.bytes());
        }
        // Even with no record in it: only a file can say, against every other export, that these offsets are done.
        self.upload(goal, file, goal.end).await
    }

    /// Adds the chain's committed records from `first` on.
    async fn read_part(
        &mut self,
        goal: Goal,
        log: &Log,
        part: &Part,
        first: Offset,
        typist: &mut Typist<'_>,
        file: &mut File,
    ) -> Result<(), Halt> {
        let aborts = Aborts::new(&part.aborted(log));
        for (header, batch) in part.batches().filter(|(header, _)| !header.is_control()) {
            if self.stop.is_cancelled() {
                return Err(Halt::Quit);
            }
            let producer_id = header.is_transactional().then_some(header.producer_id);
            if goal.chain.deferred.is_some_and(|deferred| Some(deferred.producer_id) != producer_id) {
                continue;
            }
            if let Some((bounds, producer_id)) = self.source.topics[goal.topic].bounds.as_ref().zip(producer_id)
                && bounds.was_open(goal.chain.partition, producer_id, Offset(header.end_offset()))
            {
                file.footer.deferred.entry(producer_id).or_insert(header.base_offset.max(first.0));
                continue;
            }
            if aborts.of(&header).is_some() {
                continue;
            }
            for record in records_of(part, &header, &batch) {
                let record = record?;
                let offset = Offset(record.offset);
                if offset < first {
                    continue;
                }
                let is_outsize = is_outsize(&record);
                if file.draft.is_full() || is_outsize {
                    self.cut_file(goal, typist, file, offset).await?;
                }
                while is_outsize && !self.uploads.is_empty() {
                    self.wait_for_oldest().await?;
                }
                while let Err(wanted) = typist.push(&mut file.draft.rows, goal.chain.partition, &record) {
                    let chains = &mut self.topics[goal.topic];
                    chains.evolve(self.target, &wanted).await?;
                    typist.adopt(chains.columns.clone());
                    self.cut_file(goal, typist, file, offset).await?;
                }
                drop(record);
                file.draft.take_rows(is_outsize)?;
            }
        }
        Ok(())
    }

    fn file(&self, goal: Goal, typist: &Typist, start: Offset, first: Offset) -> File {
        let writer = self.topics[goal.topic].writer.clone();
        let footer = Footer { start_offset: start.0, first_offset: first.0, writer, ..Footer::default() };
        File { draft: Draft::new(typist.layout(), self.target.compression), footer }
    }

    /// Leaves a file with no record in it, and with the typist's columns.
    async fn cut_file(&mut self, goal: Goal, typist: &Typist<'_>, file: &mut File, at: Offset) -> Result<(), Halt> {
        let next = self.file(goal, typist, at, at);
        if file.draft.is_empty() {
            file.draft = next.draft;
            return Ok(());
        }
        self.source.publish();
        self.upload(goal, std::mem::replace(file, next), at).await
    }

    /// Sends a file on its way, once the file before it is known to end where this one starts.
    async fn upload(&mut self, goal: Goal, file: File, Offset(end_offset): Offset) -> Result<(), Halt> {
        let Added { records, invalid_keys, invalid_values, .. } = file.draft.rows.added;
        let footer = Footer { end_offset, records, invalid_keys, invalid_values, ..file.footer };
        let bytes = file.draft.finish(Some(json(&footer)?))?.bytes;
        let follows_own = self.uploading.replace(self.partition(goal)) == Some(self.partition(goal));
        while follows_own && !self.uploads.is_empty() || !self.uploads.has_room(bytes.len()) {
            self.wait_for_oldest().await?;
        }
        let chains = &self.topics[goal.topic];
        if chains.next(goal.chain) != Offset(footer.start_offset) {
            return Err(Halt::Quit);
        }
        let place = Place { topic: Arc::clone(&chains.topic), chain: goal.chain };
        let target = Arc::clone(self.target);
        let size = bytes.len();
        let commit = async move { Ok((goal, target.commit(&place, footer, bytes).await?)) };
        self.uploads.start(&self.source.archive, size, commit);
        Ok(())
    }

    async fn wait_for_oldest(&mut self) -> Result<(), ArchiveError> {
        let Some((goal, footers)) = self.uploads.oldest().await? else { return Ok(()) };
        for footer in footers {
            self.topics[goal.topic].take(goal.chain, &footer, &mut self.source.topics[goal.topic], self.progress);
        }
        Ok(())
    }
}
