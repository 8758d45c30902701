//! Following the sequencer: heartbeats go out, entries come back, and the bucket fills any gap.

use std::time::Duration;

use bytes::Bytes;
use sakia_kernels::journal::{StreamFacts, StreamMutation, replica_fetch_mutation};
use sakia_state::proto::Process;
use sakia_state::{Slot, State};
use tokio::time::{Instant, sleep};

use super::inbox::HEARTBEAT;
use super::{Node, NodeError};
use crate::bucket::frame::{Flaw, Kind};
use crate::journal::Entry;
use crate::proto::{Follow, peer_reply, peer_request};

const CALL_TIMEOUT: Duration = HEARTBEAT.saturating_mul(6);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Garbage collection clears an evicted process's key, so it puts it back this often until it has joined again.
const REPUBLISH_INTERVAL: Duration = Duration::from_secs(3);
const RIVAL_PATIENCE: Duration = Duration::from_secs(15);

impl Node {
    pub(super) async fn run_follower(&self) {
        loop {
            let foreign =
                |state: &_| (!self.leads(state)).then(|| Some((state.epoch(), state.sequencer()?.clone())))?;
            let (epoch, sequencer) = self.when(foreign).await;
            tokio::select! {
                biased;
                () = self.epoch_ended(epoch) => {}
                () = self.follow(epoch, &sequencer) => {}
            }
        }
    }

    pub(super) async fn run_republisher(&self) {
        let session = |state: &State| state.member(self.nonce()).map(|member| member.session);
        // The membership in which the key was last seen stored. The first began just after it was.
        let mut safe_in = tokio::time::timeout(REPUBLISH_INTERVAL, self.when(session)).await.ok();
        loop {
            self.when(|state| (safe_in.is_none() || session(state) != safe_in).then_some(())).await;
            // A delete that was on its way when this process joined has landed by the end of the pause.
            let member_in = session(&self.state());
            sleep(REPUBLISH_INTERVAL).await;
            match self.bucket().publish_member(&self.process, &self.config.public_key).await {
                Ok(()) => safe_in = member_in,
                Err(error) => tracing::warn!(%error, "cannot publish this broker's peer key"),
            }
        }
    }

    pub(super) async fn run_rival_watch(&self) {
        loop {
            let rival = self.when(|state| self.rival(state).map(|rival| rival.nonce)).await;
            // A dead predecessor's late join looks the same, but it is soon evicted, and never becomes the sequencer.
            let leads = |state: &State| state.is_sequencer(rival).then_some(());
            let _ = tokio::time::timeout(RIVAL_PATIENCE, self.when(leads)).await;
            if self.barrier().await.is_ok_and(|state| self.rival(&state).is_some_and(|other| other.nonce == rival)) {
                return self.fail(NodeError::PeerAddressTaken(self.process.peer_address.clone()));
            }
        }
    }

    async fn follow(&self, epoch: Slot, sequencer: &Process) {
        loop {
            let state = self.state();
            let healthy = self.store_trouble().is_none();
            let follow = Follow { next_slot: state.slot().next().0, healthy, join: self.wanted_join(&state) };
            let reply = self.ask(sequencer, peer_request::Kind::Follow(follow), CALL_TIMEOUT).await;
            let Some(peer_reply::Kind::Entries(entries)) = reply else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            *self.heard.lock() = (epoch, Instant::now());
            if !entries.metadata.iter().all(|metadata| self.apply_streamed(metadata).unwrap_or(false)) {
                // The bucket is the truth, and says what is wrong if anything is. Heartbeats go on meanwhile.
                let _ = tokio::time::timeout(HEARTBEAT, self.barrier()).await;
            }
        }
    }

    /// Says whether the replica holds the entry now.
    fn apply_streamed(&self, metadata: &Bytes) -> Result<bool, Flaw> {
        let entry = Entry::read(&self.bucket().unseal(metadata, Kind::Entry)?)?;
        let view = self.view();
        let facts = StreamFacts {
            next_slot: view.next_slot().0,
            known_epoch: view.state.epoch().0,
            entry_slot: entry.body.slot,
            entry_epoch: entry.body.epoch,
        };
        match replica_fetch_mutation(facts) {
            StreamMutation::Apply => self.advance(&view.extend(&entry)?),
            StreamMutation::Ignore => {}
            StreamMutation::CatchUp | StreamMutation::StaleEpoch => return Ok(false),
        }
        Ok(true)
    }

    /// Whether a process answers as the sequencer.
    pub(super) async fn answers(&self, sequencer: &Process) -> bool {
        let follow = Follow { next_slot: u64::MAX, healthy: false, join: None };
        self.ask(sequencer, peer_request::Kind::Follow(follow), CALL_TIMEOUT).await.is_some()
    }
}
