//! Entries, and the view of the cluster that a chain of them adds up to.

use std::sync::Arc;

use bytes::Bytes;
use sakia_kernels::journal::{ChainLink, ChainTip, chain_step};
use sakia_state::{Draft, Slot, State, signing};

use crate::bucket::Bucket;
use crate::bucket::frame::{Flaw, Kind, Opened};
use crate::proto::EntryBody;

/// An entry's metadata.
#[derive(Debug, Clone)]
pub struct Entry {
    pub body: EntryBody,
    pub hash: [u8; 32],
}

impl Entry {
    pub fn read(opened: &Opened) -> Result<Entry, Flaw> {
        Ok(Entry { body: opened.body()?, hash: opened.hash() })
    }

    pub fn is_takeover(&self) -> bool {
        self.body.epoch == self.body.slot
    }
}

/// The state after an entry, with what the next entry must link to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct View {
    pub state: Arc<State>,
    pub writer: u64,
    pub hash: [u8; 32],
}

/// An entry that is ready to be stored.
pub(crate) struct Proposal {
    pub object: Bytes,
    pub payload: Bytes,
    pub metadata: Bytes,
    /// What the cluster is if the object gets the slot.
    pub view: View,
}

impl View {
    pub fn next_slot(&self) -> Slot {
        self.state.slot().next()
    }

    /// The view after `entry`, which must be the next link of the chain.
    pub fn extend(&self, entry: &Entry) -> Result<View, Flaw> {
        self.check_link(entry)?;
        let state = self.state.apply(entry.body.time_ms, &entry.body.facts);
        let state = state.map_err(|error| Flaw::Damaged(format!("a fact does not apply: {error}")))?;
        if state.epoch().0 != entry.body.epoch {
            return Err("its epoch is not that of its facts".into());
        }
        Ok(View { state: Arc::new(state), writer: entry.body.writer, hash: entry.hash })
    }

    /// Turns a draft that began from this view into the next entry.
    pub(crate) fn propose(
        &self,
        bucket: &Bucket,
        writer: u64,
        draft: Draft,
        payload: Vec<u8>,
    ) -> Result<Proposal, Flaw> {
        let (state, facts) = draft.finish();
        let body = EntryBody {
            slot: state.slot().0,
            epoch: state.epoch().0,
            writer,
            time_ms: state.time_ms(),
            previous_hash: Bytes::copy_from_slice(&self.hash),
            facts,
        };
        let payload_length = payload.len();
        let object = bucket.seal_state(&state, payload, Kind::Entry, &body)?;
        let opened = bucket.unseal(&object, Kind::Entry)?;
        let entry = Entry { body, hash: opened.hash() };
        // An entry that readers would refuse must never be stored.
        self.check_link(&entry)?;
        Ok(Proposal {
            payload: object.slice(..payload_length),
            metadata: Bytes::copy_from_slice(&opened.metadata),
            view: View { state: Arc::new(state), writer, hash: entry.hash },
            object,
        })
    }

    fn check_link(&self, entry: &Entry) -> Result<(), Flaw> {
        let tip = ChainTip {
            next_slot: self.next_slot().0,
            epoch: self.state.epoch().0,
            writer: self.writer,
            time_ms: self.state.time_ms(),
            hash: halves(&self.hash)?,
        };
        let link = ChainLink {
            slot: entry.body.slot,
            epoch: entry.body.epoch,
            writer: entry.body.writer,
            time_ms: entry.body.time_ms,
            takeover: entry.is_takeover(),
            previous_hash: halves(&entry.body.previous_hash)?,
            hash: halves(&entry.hash)?,
        };
        match chain_step(tip, link) {
            Ok(_) => Ok(()),
            Err(reason) => Err(Flaw::Damaged(format!("it does not follow entry {} ({reason:?})", self.state.slot()))),
        }
    }
}

fn halves(hash: &[u8]) -> Result<(u128, u128), Flaw> {
    hash.try_into().map(signing::halves).map_err(|_| "a hash is not 32 bytes".into())
}
