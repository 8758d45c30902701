//! When the sequencer writes a checkpoint. A cluster at rest writes none.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::{Epoch, Slot, State};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::bucket::BucketError;
use crate::journal::checkpoint::Parts;
use crate::member::LocalMember;
use crate::replica::Replica;

/// Fewer entries than this replay in a few round trips, and are not worth a checkpoint.
const ENTRIES_MIN: u64 = 64;
/// This many call for one before the interval is over.
const ENTRIES_MAX: u64 = 1024;
/// The pause after a checkpoint is this many times as long as writing it took.
const PAUSE_FACTOR: u32 = 10;
const PAUSE_MIN: Duration = Duration::from_millis(100);

pub(crate) struct Checkpointer {
    replica: Arc<Replica>,
    member: Arc<LocalMember>,
    interval: Duration,
    last: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    slot: Slot,
    epoch: Epoch,
    parts: Parts,
}

impl Checkpointer {
    /// `newest` is the slot of the checkpoint from which this process started.
    pub(crate) fn new(replica: Arc<Replica>, member: Arc<LocalMember>, interval: Duration, newest: Slot) -> Self {
        Checkpointer { replica, member, interval, last: Mutex::new(Written { slot: newest, ..Written::default() }) }
    }

    pub(crate) async fn checkpoint(&self) -> Result<Option<Slot>, BucketError> {
        let mut last = self.last.lock().await;
        let view = self.replica.view();
        if !view.state.is_sequencer(self.member.nonce()) {
            return Ok(None);
        }
        let slot = view.state.slot();
        let epoch = view.state.epoch();
        if slot > last.slot {
            if last.epoch != epoch {
                last.parts = Parts::default();
            }
            let journal = self.replica.journal();
            let parts = match journal.write_checkpoint(&view, &last.parts, || self.member.new_object_name()).await {
                // An attempt that was given up has landed after all, with parts of other names.
                Err(BucketError::Damaged { .. }) if journal.read_checkpoint(slot).await? == view => Parts::default(),
                result => result?,
            };
            *last = Written { slot, epoch, parts };
            tracing::debug!(slot = slot.0, "wrote a checkpoint");
        }
        Ok(Some(slot))
    }

    pub(crate) async fn run(&self) {
        loop {
            let last = self.last.lock().await.slot;
            let is_overdue = |state: &State| {
                (state.slot().0 >= last.0 + ENTRIES_MAX && state.is_sequencer(self.member.nonce())).then_some(())
            };
            let _ = timeout(self.interval, self.replica.when(is_overdue)).await;
            if self.replica.state().slot().0 < self.last.lock().await.slot.0 + ENTRIES_MIN {
                continue;
            }
            let started = Instant::now();
            if let Err(error) = self.checkpoint().await {
                tracing::warn!(%error, "could not write a checkpoint");
            }
            sleep((started.elapsed() * PAUSE_FACTOR).min(self.interval).max(PAUSE_MIN)).await;
        }
    }
}
