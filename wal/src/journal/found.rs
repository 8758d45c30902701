//! Beginning a journal from a given state, as a restore does.

use std::sync::Arc;

use bytes::Bytes;
use sakia_state::State;

use super::checkpoint::{Parts, part_names};
use super::{Floor, Journal, View};
use crate::bucket::frame::Kind;
use crate::bucket::{BucketError, keys};
use crate::proto::EntryBody;

impl Journal {
    /// Stores a takeover entry with no facts in the slot of `state`, a floor there, and last the checkpoint.
    ///
    /// Entry and floor have the same bytes on every attempt, so only the checkpoint can meet another's.
    pub async fn found(&self, state: State, previous_hash: Bytes, nonce: u64) -> Result<(), BucketError> {
        let slot = state.slot();
        let key = keys::entry(slot);
        let body = EntryBody {
            slot: slot.0,
            epoch: slot.0,
            writer: 0,
            time_ms: state.time_ms(),
            previous_hash,
            facts: vec![],
        };
        let object = self.bucket.seal_state(&state, Vec::new(), Kind::Entry, &body).map_err(|flaw| flaw.at(&key))?;
        let hash = self.bucket.unseal(&object, Kind::Entry).map_err(|flaw| flaw.at(&key))?.hash();
        self.put_new(&key, object).await?;
        if !self.publish_floor(Floor { number: 1, checkpoint: slot, pins: 0 }).await? {
            return Err(BucketError::damaged(&keys::floor(1), "it exists already, with other bytes"));
        }
        let view = View { state: Arc::new(state), writer: body.writer, hash };
        self.write_checkpoint(&view, &Parts::default(), part_names(slot, nonce)).await.map(drop)
    }
}
