//! Taking the cuts that are due, and showing cuts to clients.

use std::sync::Arc;
use std::time::Duration;

use sakia_kernels::cut::CutReach;
use sakia_protocol::rewind::{self, Reach};
use sakia_state::proto::{Cut, CutDefinition, CutTopic, TakeDueCuts, cut_command};
use sakia_state::{Now, PartitionId, Slot, State, TopicId};
use tokio::time::{Instant, sleep};

use crate::rewinder::{Rewinder, Task};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// To see that nothing has moved takes a look at every partition.
const PAUSE_FACTOR: u32 = 20;

pub(crate) async fn take_when_due(rewinder: Arc<Rewinder>) {
    let node = &rewinder.node;
    let command = cut_command::Kind::TakeDue(TakeDueCuts {}).into();
    loop {
        node.when(|state| (state.is_sequencer(node.nonce()) && state.cut_definitions().next().is_some()).then_some(()))
            .await;
        // With nothing due, or nothing moved, it costs no request.
        let began = Instant::now();
        let rehearsed = node.rehearse(&node.state(), &command);
        let pause = CHECK_INTERVAL.max(began.elapsed() * PAUSE_FACTOR);
        let attempt = match rehearsed.map(|(outcome, changes)| (outcome.into_result(), changes)) {
            Ok((Ok(_), false)) => Ok(()),
            _ => rewinder.execute(command.clone()).await.map(drop),
        };
        rewinder.note(Task::Cuts, attempt).await;
        sleep(pause).await;
    }
}

/// Until when the history keeps a state that was the newest until `ended_ms`, at least. Both are wall times.
pub(crate) fn kept_until_ms(state: &State, now: Now, ended_ms: i64) -> i64 {
    let hold = state.history_hold(now.cluster_ms).filter(|_| state.history_start_wall_ms(now) <= ended_ms);
    let held_ms = hold.map_or(now.wall_ms, |hold| now.to_wall_ms(hold.until_ms));
    ended_ms.saturating_add(state.history_ms()).max(held_ms)
}

/// `has_offsets` says of each topic whether it is to be shown.
pub(crate) fn shown(
    cut: &Cut,
    state: &State,
    now: Now,
    floor: Slot,
    has_offsets: impl Fn(&str) -> bool,
) -> rewind::Cut {
    // No floor passes a cut that waits for its pin.
    let reach = match cut.reach(floor, cut.pin) {
        CutReach::Pinned => Reach::Pinned,
        CutReach::InHistory => Reach::InHistory,
        CutReach::OffsetsOnly => Reach::OffsetsOnly,
    };
    let time_ms = state.moment(cut.time_ms).wall_ms;
    let topic = |topic: &CutTopic| rewind::CutTopic {
        name: topic.name.clone(),
        is_deleted: state.topic(TopicId(topic.topic)).is_none(),
        is_compacted: (0..)
            .zip(&topic.ends)
            .any(|(index, end)| state.compacted(PartitionId::new(topic.topic, index)).clean_end > *end),
        starts: topic.starts.clone(),
        ends: topic.ends.clone(),
        open: (topic.open.iter())
            .map(|it| rewind::OpenTransaction {
                partition: it.partition,
                producer_id: it.producer_id,
                first_offset: it.first_offset,
            })
            .collect(),
    };
    rewind::Cut {
        name: cut.name.clone(),
        epoch: cut.epoch,
        entry: cut.slot,
        time_ms,
        reach: reach.into(),
        until_ms: (reach == Reach::InHistory).then(|| kept_until_ms(state, now, time_ms)),
        is_periodic: cut.is_periodic,
        has_all_topics: cut.has_all_topics,
        topic_count: cut.topics.len() as u64,
        partition_count: cut.partitions() as u64,
        topics: cut.topics.iter().filter(|topic| has_offsets(&topic.name)).map(topic).collect(),
    }
}

pub(crate) fn shown_definition(definition: &CutDefinition) -> rewind::Definition {
    let CutDefinition { name, every_ms, keep, topics, pin } = definition.clone();
    rewind::Definition { name, every_ms, keep, topics, pin }
}
