//! When the sequencer writes a checkpoint. A cluster at rest writes none.

use std::time::Duration;

use sakia_state::Slot;
use tokio::time::{Instant, sleep};

use super::Node;
use crate::bucket::BucketError;
use crate::journal::checkpoint::Parts;

/// Fewer entries than this replay in a few round trips, and are not worth a checkpoint.
const ENTRIES_MIN: u64 = 64;
/// This many call for one before the interval is over.
const ENTRIES_MAX: u64 = 1024;
/// Checkpoints take at most about one part in this many of the sequencer's time.
const REST_FACTOR: u32 = 10;

#[derive(Default)]
pub(super) struct Written {
    pub slot: Slot,
    pub epoch: Slot,
    pub parts: Parts,
}

impl Node {
    /// Stores a checkpoint of the present state, and gives its slot. Only the sequencer does, so others get `None`.
    pub async fn checkpoint(&self) -> Result<Option<Slot>, BucketError> {
        let mut written = self.checkpoints.lock().await;
        let view = self.view();
        let (slot, epoch) = (view.state.slot(), view.state.epoch());
        if !self.leads(&view.state) {
            return Ok(None);
        }
        if slot > written.slot {
            if written.epoch != epoch {
                written.parts = Parts::default();
            }
            let parts = match self.journal.write_checkpoint(&view, &written.parts, || self.new_object_name()).await {
                // An attempt that was given up has landed after all, with parts of other names.
                Err(BucketError::Damaged { .. }) if self.journal.read_checkpoint(slot).await? == view => {
                    Parts::default()
                }
                result => result?,
            };
            *written = Written { slot, epoch, parts };
            tracing::debug!(slot = slot.0, "wrote a checkpoint");
        }
        Ok(Some(slot))
    }

    pub(super) async fn run_checkpointer(&self) {
        loop {
            let last = self.checkpoints.lock().await.slot;
            let behind = |entries: u64| {
                self.when(move |state| (state.slot().0 >= last.0 + entries && self.leads(state)).then_some(()))
            };
            let _ = tokio::time::timeout(self.config.checkpoint_interval, behind(ENTRIES_MAX)).await;
            if self.state().slot().0 < self.checkpoints.lock().await.slot.0 + ENTRIES_MIN {
                continue;
            }
            let started = Instant::now();
            if let Err(error) = self.checkpoint().await {
                tracing::warn!(%error, "could not write a checkpoint");
            }
            sleep(
                (started.elapsed() * REST_FACTOR).min(self.config.checkpoint_interval).max(Duration::from_millis(100)),
            )
            .await;
        }
    }
}
