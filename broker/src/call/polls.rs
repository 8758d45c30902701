//! The fetches that wait for records. A commit wakes only those whose partitions it touched.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_state::{PartitionId, State};
use sakia_wal::Node;
use tokio::sync::Notify;
use tokio::time::Instant;

const WAIT_MAX: Duration = Duration::from_secs(300);
/// A read that takes longer goes on in the background, and the next one finds its bytes.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// A fetch that waits for a time looks this often, as wall time can step and a topic's mode can change.
pub(crate) const SCHEDULE_INTERVAL_MS: u64 = 500;

/// Until when a fetch that begins now may wait.
pub(crate) fn wait_deadline(max_wait_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(max_wait_ms.max(0) as u64).min(WAIT_MAX)
}

#[derive(Default)]
pub(crate) struct Polls(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    last_id: u64,
    by_partition: BTreeMap<(PartitionId, u64), Arc<Notify>>,
}

/// One fetch's place among them.
pub(crate) struct Poll<'polls> {
    polls: &'polls Polls,
    id: u64,
    partitions: Vec<PartitionId>,
    touched: Arc<Notify>,
}

impl Poll<'_> {
    /// Waits until one of its partitions has been touched since the last call.
    pub(crate) async fn touched(&self) {
        self.touched.notified().await;
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let mut waiting = self.polls.0.lock();
        self.partitions.iter().for_each(|partition| _ = waiting.by_partition.remove(&(*partition, self.id)));
    }
}

impl Polls {
    /// Calls `awaited` now, and after each commit that touches the partitions that it gives, until it gives none.
    pub(crate) async fn wait_while(&self, awaited: impl Fn() -> Option<Vec<PartitionId>>) {
        let mut poll: Option<Poll<'_>> = None;
        while let Some(partitions) = awaited() {
            match poll.as_ref().filter(|poll| poll.partitions == partitions) {
                Some(poll) => poll.touched().await,
                // It then looks once more, as a commit may just have passed.
                None => poll = Some(self.join(partitions)),
            }
        }
    }

    pub(crate) fn join(&self, partitions: Vec<PartitionId>) -> Poll<'_> {
        let touched = Arc::<Notify>::default();
        let mut waiting = self.0.lock();
        waiting.last_id += 1;
        let id = waiting.last_id;
        waiting.by_partition.extend(partitions.iter().map(|partition| ((*partition, id), Arc::clone(&touched))));
        Poll { polls: self, id, partitions, touched }
    }

    pub(crate) fn wake_all(&self) {
        self.0.lock().by_partition.values().for_each(|touched| touched.notify_one());
    }

    pub(crate) async fn follow(&self, node: &Node) {
        let mut seen = node.state();
        loop {
            node.when(|state| (state.slot() > seen.slot()).then_some(())).await;
            let state = node.state();
            self.wake(&seen, &state);
            seen = state;
        }
    }

    fn wake(&self, before: &State, state: &State) {
        // The leader epoch rises when a topic is deleted, and when a consumer may have another broker to go to.
        if state.leader_epoch() != before.leader_epoch() || !state.acls().is_clone_of(before.acls()) {
            return self.wake_all();
        }
        self.touch(state.logs_changed_since(before).chain(state.queues_changed_since(before)));
    }

    pub(super) fn touch(&self, partitions: impl IntoIterator<Item = PartitionId>) {
        let waiting = self.0.lock();
        if !waiting.by_partition.is_empty() {
            for partition in partitions {
                waiting.by_partition.range((partition, 0)..=(partition, u64::MAX)).for_each(|(_, it)| it.notify_one());
            }
        }
    }
}
