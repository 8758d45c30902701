//! Copying a topic back from its pin. An object that has died in a cluster never lives there again (R8), so its
//! records go into new segments. Each broker copies the partitions that it leads, from where their logs end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sakia_archive::{ArchiveError, Part, Span};
use sakia_records::empty_batch;
use sakia_state::proto::{
    FinishUndelete, ImportSections, ImportedPart, Undelete, import_command, outcome, undelete_command,
};
use sakia_state::{Log, Offset, OffsetRange, PartitionId, State, TopicId};
use sakia_tiering::segment::{self, Misplaced, SegmentWriter};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::rewinder::{Rewinder, Task};

/// Each reads ahead, beyond the memory that it borrows for its segment.
const TOPICS_AT_ONCE: usize = 2;
const SEGMENT_BYTES_MAX: u64 = 32 << 20;
const SECTIONS_PER_SEGMENT_MAX: usize = 2048;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The topic as it was, with its open transactions aborted. Many may wait at once, so it is not a whole state.
struct Source {
    /// By the partitions of the new topic.
    logs: Vec<(PartitionId, Log)>,
    finish: FinishUndelete,
}

/// A partition of the new topic that is not whole yet.
struct Wanted<'source> {
    partition: PartitionId,
    /// What it is to become.
    log: &'source Log,
    /// Where this broker goes on. It must be the partition's end still when the section is offered.
    from: Offset,
}

/// The source's parts in the order of their partitions.
struct Parts {
    rest: BoxStream<'static, Result<Part, ArchiveError>>,
    next: Option<Part>,
}

pub(crate) async fn run(rewinder: Arc<Rewinder>) {
    let turns = Arc::new(Semaphore::new(TOPICS_AT_ONCE));
    let mut begun = TopicId(0);
    loop {
        let undelete = rewinder.node.when(|state| state.undeletes().find(|it| it.topic_id() > begun).cloned()).await;
        begun = undelete.topic_id();
        rewinder.node.spawn_until_stopped(Arc::clone(&rewinder).bring_back(undelete, Arc::clone(&turns)));
    }
}

fn failed(error: impl ToString) -> ArchiveError {
    ArchiveError::Refused(error.to_string())
}

impl Rewinder {
    async fn bring_back(self: Arc<Self>, undelete: Undelete, turns: Arc<Semaphore>) {
        let topic = undelete.topic_id();
        let work = async {
            let mut source = None;
            loop {
                let attempt = self.attempt(&undelete, &mut source, &turns).await;
                self.note(Task::Undelete(topic), attempt).await;
                sleep(CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = self.node.when(|state| (!state.is_undeleting(topic)).then_some(())) => {}
            () = work => {}
        }
        self.note(Task::Undelete(topic), Ok(())).await;
    }

    async fn attempt(
        &self,
        undelete: &Undelete,
        source: &mut Option<Source>,
        turns: &Semaphore,
    ) -> Result<(), ArchiveError> {
        if source.is_none() {
            *source = self.read_source(undelete).await?;
        }
        let Some(source) = source else { return Ok(()) };
        let state = self.node.state();
        state.check_unfrozen(undelete.topic_id()).map_err(|refusal| failed(refusal.message))?;
        let left = source.logs.iter().filter_map(|&(partition, ref log)| {
            let end = state.log(partition)?.end();
            (end < log.end()).then(|| Wanted { partition, log, from: end.max(log.start()) })
        });
        let mut left: VecDeque<Wanted<'_>> = left.collect();
        if left.is_empty() && state.is_sequencer(self.node.nonce()) {
            let finish = undelete_command::Kind::Finish(source.finish.clone());
            return self.execute(finish.into()).await.map(drop);
        }
        let steering = state.steering(None);
        left.retain(|wanted| {
            steering.leader(wanted.partition).is_some_and(|it| it.member.nonce() == self.node.nonce())
        });
        let spans =
            left.iter().flat_map(|it| Span::of(it.partition, it.log, OffsetRange { base: it.from, end: it.log.end() }));
        let spans: Vec<Span> = spans.collect();
        drop(state);
        if left.is_empty() {
            return Ok(());
        }
        let _turn = turns.acquire().await;
        let mut rest = self.archive.scan(spans).fuse().boxed();
        let mut parts = Parts { next: rest.try_next().await?, rest };
        // Where another broker has come first, the next attempt begins from what that one has added.
        while !left.is_empty() && self.copy_segment(&mut left, &mut parts).await? {}
        Ok(())
    }

    /// `None` until the sequencer has made the pin.
    async fn read_source(&self, undelete: &Undelete) -> Result<Option<Source>, ArchiveError> {
        let pins = self.node.journal().read_pins().await?;
        let Some(pin) = pins.named(&undelete.pin_name()) else { return Ok(None) };
        let _turn = self.looking_back.lock().await;
        let state = self.archive.pinned_view(pin).await?.state.without_open_work(|_| true).map_err(failed)?;
        let source = state.topic_named(&undelete.source_name).ok_or_else(|| failed("its pin lacks the topic"))?.id;
        let topic = undelete.topic_id();
        let logs = state.logs().filter(|(partition, _)| partition.topic == source);
        let logs = logs.map(|(partition, log)| (PartitionId { topic, ..partition }, log.clone())).collect();
        Ok(Some(Source { logs, finish: state.progress_as(source, topic) }))
    }

    /// Says whether the logs took all of it.
    async fn copy_segment(&self, left: &mut VecDeque<Wanted<'_>>, parts: &mut Parts) -> Result<bool, ArchiveError> {
        let bytes_max = SEGMENT_BYTES_MAX.min(self.jobs.job_bytes() / 2);
        let _memory = self.jobs.borrow(2 * bytes_max).await;
        let state = self.node.state();
        let mut segment = SegmentWriter::new(&state, bytes_max as usize, left.len().min(SECTIONS_PER_SEGMENT_MAX));
        let mut offered = Vec::new();
        while let Some(wanted) =
            left.front_mut().filter(|_| segment.bytes() < bytes_max && offered.len() < SECTIONS_PER_SEGMENT_MAX)
        {
            offered.push(ImportedPart {
                partition: Some(wanted.partition.into()),
                base_offset: wanted.from.0,
                log_start: wanted.log.start().0,
                ..ImportedPart::default()
            });
            if write_section(&mut segment, &state, wanted, bytes_max, parts).await? {
                left.pop_front();
            }
        }
        let mut name = None;
        if segment.bytes() > 0 {
            let bytes = segment.bytes();
            let name = *name.insert(self.node.new_segment_name(0));
            let (object, sections) =
                segment.seal(self.node.bucket(), name).map_err(|refusal| failed(refusal.message))?;
            offered.iter_mut().zip(sections).for_each(|(part, section)| part.extent = section.output);
            let _room = self.node.room().admit_segment(bytes).map_err(failed)?;
            segment::put(&self.node, name, &object).await.map_err(failed)?;
            metrics::counter!("sakia_undelete_bytes_total").increment(bytes);
        }
        let append = import_command::Kind::Append(ImportSections { segment: name, parts: offered });
        let outcome = self.execute(append.into()).await?;
        Ok(matches!(outcome, outcome::Kind::Tiering(outcome) if !outcome.accepted.contains(&false)))
    }
}

/// Goes on with a log until the segment is full. Says whether it has come to the log's end.
async fn write_section(
    segment: &mut SegmentWriter<'_>,
    state: &State,
    wanted: &mut Wanted<'_>,
    bytes_max: u64,
    parts: &mut Parts,
) -> Result<bool, ArchiveError> {
    let Wanted { partition, log, from } = *wanted;
    let is_own = |part: &Part| part.span.partition == partition;
    // A log's first batch may begin below its start.
    let first = parts.next.as_ref().filter(|part| is_own(part)).and_then(|part| part.batches().next());
    let offsets =
        OffsetRange { base: first.map_or(from, |(header, _)| Offset(header.base_offset).min(from)), end: log.end() };
    let section = segment.imported_section(partition, offsets, log.start(), state.time_ms());
    let mut section = section.ok_or_else(|| failed(Misplaced))?;
    while section.segment_bytes() < bytes_max
        && let Some(part) = parts.next.take_if(|part| is_own(part))
    {
        let part = part.whole()?;
        section.keep_aborts(&part.aborted(log));
        part.batches().try_for_each(|(_, batch)| section.push(&batch)).map_err(failed)?;
        parts.next = parts.rest.try_next().await?;
    }
    let is_done = !parts.next.as_ref().is_some_and(is_own);
    if is_done && section.end_offset().unwrap_or(from) < log.end() {
        // Only a batch moves a consumer to the log's end.
        section.push(&empty_batch((log.end() - 1).0, 0, state.leader_epoch().0)).map_err(failed)?;
    }
    wanted.from = section.end_offset().unwrap_or(from);
    section.reach(wanted.from, state.time_ms());
    section.finish(0, false);
    Ok(is_done)
}
