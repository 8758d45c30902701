//! What the sequencer takes from a job, and what it refuses.

use sakia_state::proto::{Fence, Replace, Submission, TieringOutcome, tiering_command};
use sakia_state::{Extent, OffsetRange};

use super::*;
use crate::segment::{Misplaced, SegmentWriter};

/// Stores a section for some extents of `state`, with those of their batches that `keeps` picks by offset.
async fn prepare(
    broker: &Broker,
    state: &State,
    partition: PartitionId,
    extents: std::ops::Range<usize>,
    keeps: Option<fn(i64) -> bool>,
) -> Replace {
    let log = state.log(partition).unwrap();
    let replaced: Vec<Arc<Extent>> = extents.map(|at| log.extents()[at].clone()).collect();
    let offsets = OffsetRange { base: replaced[0].offsets.base, end: replaced.last().unwrap().offsets.end };
    let request = ReadRequest { offsets, bytes_max: 1 << 20, must_progress: true };
    let read = broker.tiers.read(state, log, request, Instant::now() + HOUR).await.unwrap();
    let mut segment = SegmentWriter::new(state, read.records.len(), 1);
    let mut section = segment.section(partition, &replaced).unwrap();
    for (header, batch) in batches(&read.records.to_vec()).map(Result::unwrap) {
        if keeps.is_none_or(|keeps| keeps(header.base_offset)) {
            section.push(batch).unwrap();
            assert!(header.base_offset < log.start().0 || section.push(batch) == Err(Misplaced));
        }
    }
    section.finish(0, keeps.is_some());
    segment.store(&broker.node).await.unwrap()
}

/// Whether the replacement is taken. The state after it must also survive a checkpoint.
async fn offer(broker: &Broker, replace: Replace) -> bool {
    let outcome = broker.node.submit(tiering_command::Kind::Replace(replace).into()).await.unwrap();
    let state = broker.node.state();
    let mut restored = State::default();
    state.records().for_each(|record| restored.restore(record).unwrap());
    assert_eq!(restored, *state);
    outcome.kind == Some(outcome::Kind::Tiering(TieringOutcome { accepted: vec![true] }))
}

/// Four extents of three batches each, too young for the broker to compact by itself.
async fn twelve(world: &Arc<World>, policy: &str) -> (Broker, PartitionId) {
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let partition = broker.topic("t", 1, &[("cleanup.policy", policy), ("min.compaction.lag.ms", "86400000")]).await[0];
    for _ in 0..4 {
        broker.fill(&[partition], 3, 10).await;
    }
    (broker, partition)
}

#[tokio::test(start_paused = true)]
async fn compaction_may_leave_holes_or_nothing_and_a_slower_job_cannot_undo_it() {
    let world = World::new();
    let (broker, partition) = twelve(&world, "compact").await;
    let state = broker.node.state();
    let stale =
        [prepare(&broker, &state, partition, 0..4, None).await, prepare(&broker, &state, partition, 2..3, None).await];
    assert!(offer(&broker, prepare(&broker, &state, partition, 0..2, Some(|offset| offset % 3 == 1)).await).await);
    let nothing = prepare(&broker, &state, partition, 2..3, Some(|_| false)).await;
    assert!(nothing.segment.is_none() && offer(&broker, nothing).await);
    let state = broker.node.state();
    let same_offsets = prepare(&broker, &state, partition, 0..1, None).await;
    assert!(offer(&broker, prepare(&broker, &state, partition, 0..1, Some(|offset| offset == 4)).await).await);
    for stale in stale.into_iter().chain([same_offsets]) {
        assert!(!offer(&broker, stale).await);
    }

    let left = [numbered(partition, 4..5), numbered(partition, 9..12)].concat();
    assert_eq!(values(&broker.consume(partition, 1).await.unwrap()), left);
    broker.jobs.start();
    world.rest(&[]).await;
    assert!(offer(&broker, prepare(&broker, &broker.node.state(), partition, 0..2, None).await).await);
    assert_eq!(values(&broker.consume(partition, 1).await.unwrap()), left);
}

#[tokio::test(start_paused = true)]
async fn only_a_compacted_topic_may_lose_records() {
    let (broker, partition) = twelve(&World::new(), "delete").await;
    let state = broker.node.state();
    for keeps in [|_| false, |offset| offset != 1, |offset| offset != 11] {
        assert!(!offer(&broker, prepare(&broker, &state, partition, 0..4, Some(keeps)).await).await);
    }
    for keeps in [|_| false, |offset| offset != 11] {
        let mut short = prepare(&broker, &state, partition, 0..4, Some(keeps)).await;
        short.replacements[0].compacted = false;
        assert!(!offer(&broker, short).await);
    }
    broker.assert_holds(&[partition], 0..12).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_survives_a_trim_of_its_extents_but_not_their_end() {
    let (broker, partition) = twelve(&World::new(), "delete").await;
    let state = broker.node.state();
    let first = prepare(&broker, &state, partition, 0..1, None).await;
    let all = prepare(&broker, &state, partition, 0..4, None).await;
    broker.delete_records(partition, 4).await;
    assert!(!offer(&broker, first).await);
    assert!(offer(&broker, all).await);
    broker.assert_holds(&[partition], 4..12).await;

    let late = prepare(&broker, &broker.node.state(), partition, 0..1, None).await;
    broker.delete_topic(partition).await;
    assert!(!offer(&broker, late).await);
    assert_eq!(broker.node.state().objects().live().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn nothing_born_before_the_fence_is_accepted_and_a_late_upload_ends_its_membership() {
    let (broker, partition) = twelve(&World::new(), "delete").await;
    let late = prepare(&broker, &broker.node.state(), partition, 0..4, None).await;
    let upload = broker.node.new_object_name();
    let fence = |born_before| broker.node.submit(tiering_command::Kind::Fence(Fence { born_before }).into());
    assert!(
        fence(upload.birth + 1).await.unwrap().into_result().is_err(),
        "an idle broker's next upload would be refused"
    );
    fence(upload.birth + 1).await.unwrap().into_result().unwrap();
    assert!(!offer(&broker, late).await);
    broker.fill(&[partition], 1, 1_100_000).await;

    let state = broker.node.state();
    let mut draft = sakia_state::Draft::new(&state, 0);
    let append = sakia_state::proto::Append { upload: Some(upload), ..Default::default() };
    let nonce = broker.node.nonce();
    let session = state.member(broker.node.nonce()).unwrap().session.0;
    let command = Some(command::Kind::Append(append).into());
    let next = (1..100).map(|number| Submission { nonce, session, number, confirmed: 0, command: command.clone() });
    assert_eq!(next.filter(|submission| draft.submit(submission, 0) == Ok(sakia_state::Turn::Next)).count(), 1);
    let (after, facts) = draft.finish();
    assert_eq!((facts.len(), after.members().count(), after.missing_members(after.time_ms()).count()), (1, 0, 1));
}
