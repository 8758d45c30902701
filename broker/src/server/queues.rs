//! What the sequencer does for share groups whose members do not: it ends locks, and writes dead letters.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_records::{BatchBuilder, Codec, NewRecord, RecordHeader, Rules, records, validate};
use sakia_state::proto::share_run::Kind;
use sakia_state::proto::{Acknowledgements, DeadLetters, Exchange, ShareCommand, ShareRun, share_command};
use sakia_state::shares::Lending;
use sakia_state::{Offset, OffsetRange, PartitionId, State};
use sakia_tiering::{Cover, ReadRequest};
use sakia_wal::{Finding, NewBatch};
use tokio::time::{Instant, timeout};

use crate::call::Services;

const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// A member that waits ends a lock in the command that lends the record again, which saves an entry.
const EXPIRY_DELAY_MS: i64 = 500;
const QUEUES_AT_ONCE: usize = 64;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// One queue's step reads about this much, and writes about this much.
const STEP_BYTES: usize = 512 << 10;

pub(super) async fn tend(services: Arc<Services>) {
    let node = &services.node;
    let has_chores =
        |state: &State, by_ms| state.is_sequencer(node.nonce()) && state.queues_with_chores(by_ms).next().is_some();
    loop {
        node.when(|state| has_chores(state, i64::MAX).then_some(())).await;
        let state = node.state();
        let mut is_stuck = false;
        let due = state.queues_with_chores(node.now().cluster_ms - EXPIRY_DELAY_MS);
        for queues in due.collect::<Vec<_>>().chunks(QUEUES_AT_ONCE) {
            tokio::task::yield_now().await;
            for step in join_all(queues.iter().map(|(group, partition)| step(&services, group, *partition))).await {
                is_stuck |= step.map_err(|reason| node.findings().raise(Finding::DeadLettersWaiting, reason)).is_err();
            }
        }
        // A dead letter holds its queue's start offset back, so it does not wait for the next round.
        let seen = state.slot();
        drop(state);
        let has_letters =
            |state: &State| (!is_stuck && state.slot() > seen && has_chores(state, i64::MIN)).then_some(());
        let _ = timeout(ROUND_INTERVAL, node.when(has_letters)).await;
    }
}

/// An error says why dead letters wait. A command that fails is made again in the next round.
async fn step(services: &Services, group: &str, partition: PartitionId) -> Result<(), String> {
    let node = &services.node;
    let state = node.state();
    let settings = state.share_settings(group);
    let Some(queue) = state.lending(group, &settings, partition, node.now(), &node.host().caps()) else {
        return Ok(());
    };
    if queue.has_changed() {
        let acknowledged = vec![Acknowledgements { partition: Some(partition.into()), ranges: Vec::new() }];
        let exchange = share_command::Kind::Exchange(Exchange { acknowledged, ..Exchange::default() });
        let _ = node.submit_unhurried(ShareCommand::of(group, exchange)).await;
        return Ok(());
    }
    let mut runs: Vec<ShareRun> = queue.queue.dying().collect();
    let Some(name) = settings.dead_letter_topic.as_deref().filter(|_| !runs.is_empty()) else { return Ok(()) };
    if state.topic_named(name).is_none() && create(services, &state, group, name).await {
        return Ok(());
    }
    let topic =
        state.dead_letter_topic(&settings).map_err(|reason| format!("a share group's dead-letter topic {reason}"))?;

    runs.sort_by_key(|run| run.base);
    let limits = ReadRequest {
        offsets: OffsetRange::new(0, queue.log.end().0),
        bytes_max: STEP_BYTES as u64,
        must_progress: true,
    };
    let wanted = runs.iter().map(ShareRun::offsets).collect();
    let cover = services.tiers.cover(&state, queue.log, wanted, limits, Instant::now() + READ_TIMEOUT).await;
    let source = state.topic_of(partition).map_or("", |topic| &topic.name);
    let letters =
        Letters { group, source, queue: &queue, copies: settings.copies_dead_records, now_ms: node.now().wall_ms };
    let (builder, end) = letters.write(&runs, &cover);
    runs.retain(|run| run.base < end.0);
    let last = runs.last_mut().ok_or("the records of some dead letters cannot be read")?;
    last.end = last.end.min(end.0);

    let count = builder.record_count() as u64;
    let rules = Rules { batch_bytes_max: usize::MAX, decompressed_bytes_max: usize::MAX, ..Rules::default() };
    let batch = (count > 0).then(|| builder.finish().ok().and_then(|bytes| validate(bytes, &rules).ok()));
    let batch = batch.map(|batch| batch.ok_or("a dead letter makes no valid batch")).transpose()?;
    let target = PartitionId { topic: topic.id, index: partition.index % topic.partitions };
    let batch = batch.map(|batch| NewBatch { partition: target, batch, joins_transaction: false });
    services.room_for_records().await;
    let letters = DeadLetters { group_id: group.into(), partition: Some(partition.into()), runs };
    let is_written = node.append_dead_letters(batch, letters).await.is_ok_and(|it| it.into_result().is_ok());
    metrics::counter!("sakia_dead_letters_total").increment(count * u64::from(is_written));
    Ok(())
}

async fn create(services: &Services, state: &State, group: &str, name: &str) -> bool {
    let holder = || state.group(group).map(|it| it.holder(group)).unwrap_or_default();
    let command = services.creation(name, services.default_partitions(state), None, Default::default()).held_by(holder);
    // Another queue's step may have created it.
    services.auto_creates_topics(state)
        && services.send_as_process(command).await.is_ok()
        && services.node.state().topic_named(name).is_some()
}

struct Letters<'step> {
    group: &'step str,
    source: &'step str,
    queue: &'step Lending<'step>,
    copies: bool,
    now_ms: i64,
}

impl Letters<'_> {
    /// The letters for the runs' offsets below the one that is given with them.
    fn write(&self, runs: &[ShareRun], cover: &Cover) -> (BatchBuilder, Offset) {
        // A few compressed bytes can hold a very large record.
        let codecs = cover.pieces.iter().filter_map(|piece| Some(piece.batch.as_ref()?.0.codec()));
        let mut builder =
            BatchBuilder::new(codecs.filter(|_| self.copies).find(|it| *it != Codec::None).unwrap_or_default());
        let mut end = Offset::MIN;
        let mut offsets = runs.iter().flat_map(|run| (run.base..run.end).map(move |offset| (offset, run))).peekable();
        for piece in &cover.pieces {
            let stored =
                piece.batch.iter().flat_map(|(_, bytes)| records(bytes, Rules::default().decompressed_bytes_max));
            let mut stored = stored.flatten().peekable();
            while let Some((offset, run)) = offsets.next_if(|(offset, _)| *offset < piece.offsets.end.0) {
                while stored.next_if(|record| record.offset < offset).is_some() {}
                let record = stored.next_if(|record| record.offset == offset);
                // A member that never answers does not say which offsets compaction had emptied.
                if record.is_some() || run.kind() == Kind::Rejected || offset < self.queue.log.start().0 {
                    let record = record.filter(|_| self.copies);
                    let headers = self.headers(run, offset);
                    let headers = headers
                        .each_ref()
                        .map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) });
                    let key = record.as_ref().and_then(|record| record.key());
                    let value = record.as_ref().and_then(|record| record.value());
                    builder.push(NewRecord { timestamp: self.now_ms, key, value, headers: &headers });
                }
                end = Offset(offset + 1);
                if builder.uncompressed_bytes() >= STEP_BYTES {
                    return (builder, end);
                }
            }
        }
        (builder, end)
    }

    /// KIP-1191's, with the texts that its clients look for.
    fn headers(&self, run: &ShareRun, offset: i64) -> [(&'static str, String); 6] {
        let message = match run.kind() {
            Kind::Rejected => "Offset rejected by client.",
            _ => "Offset delivery count exceeded the threshold.",
        };
        [
            ("__dlq.errors.topic", self.source.into()),
            ("__dlq.errors.partition", self.queue.partition.index.to_string()),
            ("__dlq.errors.offset", offset.to_string()),
            ("__dlq.errors.group", self.group.into()),
            ("__dlq.errors.delivery.count", run.deliveries.to_string()),
            ("__dlq.errors.message", message.into()),
        ]
    }
}
