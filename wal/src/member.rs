//! This process as a member: who it is, whether it wants to join, and keeping its key and its peer address.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::State;
use sakia_state::proto::{Member, ObjectName, Process};
use tokio::time::{sleep, timeout};

use crate::bucket::BucketError;
use crate::error::NodeError;
use crate::replica::Replica;

/// Garbage collection clears an evicted process's key, so it puts it back this often until it has joined again.
const REPUBLISH_INTERVAL: Duration = Duration::from_secs(3);
/// By then a dead process that had this one's peer address has been evicted.
const ADDRESS_CONFLICT_TIMEOUT: Duration = Duration::from_secs(15);
const SEGMENTS_PER_SERIES: u64 = 1_000_000_000_000;

pub(crate) struct LocalMember {
    replica: Arc<Replica>,
    member: Member,
    process: Process,
    public_key: Bytes,
    leaving: AtomicBool,
    objects_named: AtomicU64,
    /// Each series' last counter.
    segments_named: Mutex<BTreeMap<u16, u64>>,
}

impl LocalMember {
    pub(crate) fn new(replica: Arc<Replica>, member: Member, public_key: Bytes) -> Self {
        let process = member.process.clone().unwrap_or_default();
        LocalMember {
            replica,
            member,
            process,
            public_key,
            leaving: false.into(),
            objects_named: 0.into(),
            segments_named: Mutex::default(),
        }
    }

    pub(crate) fn member(&self) -> &Member {
        &self.member
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn nonce(&self) -> u64 {
        self.process.nonce
    }

    /// From now on this process does not join again.
    pub(crate) fn begin_leaving(&self) {
        self.leaving.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    /// A name that no object has had, born at this process's position in the journal (R9).
    pub(crate) fn new_object_name(&self) -> ObjectName {
        let counter = self.objects_named.fetch_add(1, Ordering::Relaxed);
        ObjectName { birth: self.replica.state().slot().next().0, nonce: self.nonce(), counter }
    }

    /// Each series has counters of its own, with no gaps.
    pub(crate) fn new_segment_name(&self, series: u16) -> ObjectName {
        let first = u64::from(series) * SEGMENTS_PER_SERIES;
        let counter = *self.segments_named.lock().entry(series).and_modify(|last| *last += 1).or_insert(first);
        ObjectName { birth: self.replica.state().slot().next().0, nonce: self.nonce(), counter }
    }

    /// What to send the sequencer while this process should be a member and is none.
    pub(crate) fn wanted_join(&self, state: &State) -> Option<Member> {
        let is_wanted = state.member(self.nonce()).is_none() && !self.is_leaving();
        (is_wanted && self.displaced_by(state).is_none()).then(|| self.member.clone())
    }

    /// The nonce of the process that has put this one out of the cluster by claiming its peer address. Joining would
    /// do the same to that process.
    fn displaced_by(&self, state: &State) -> Option<u64> {
        if !self.replica.had_joined(state) || state.member(self.nonce()).is_some() {
            return None;
        }
        let members = state.members().filter_map(|it| it.member.process.as_ref());
        let mut others = state.sequencer().into_iter().chain(members).filter(|other| other.nonce != self.nonce());
        others.find(|other| other.shares_port_with(&self.process)).map(|other| other.nonce)
    }

    pub(crate) async fn publish_key(&self) -> Result<(), BucketError> {
        self.replica.bucket().publish_member(&self.process, &self.public_key).await
    }

    /// Keeps this process's key in the bucket. It ends only if a live process has taken the peer address, or the
    /// store is no longer the one that this process wrote.
    pub(crate) async fn run(&self) -> Result<(), NodeError> {
        tokio::select! {
            biased;
            () = self.republish_key() => Ok(()),
            () = self.address_taken() => Err(NodeError::PeerAddressTaken(self.process.peer_address.clone())),
            change = self.replica.store_changed() => Err(NodeError::StoreChanged(change)),
        }
    }

    async fn republish_key(&self) {
        let session = |state: &State| state.member(self.nonce()).map(|member| member.session);
        // The membership in which the key was last seen stored. The first began just after it was.
        let mut stored_in = timeout(REPUBLISH_INTERVAL, self.replica.when(session)).await.ok();
        loop {
            self.replica.when(|state| (stored_in.is_none() || session(state) != stored_in).then_some(())).await;
            // A delete that was on its way when this process joined has landed by the end of the pause.
            let member_in = session(&self.replica.state());
            sleep(REPUBLISH_INTERVAL).await;
            match self.publish_key().await {
                Ok(()) => stored_in = member_in,
                Err(error) => tracing::warn!(%error, "cannot publish this broker's peer key"),
            }
        }
    }

    async fn address_taken(&self) {
        loop {
            let other = self.replica.when(|state| self.displaced_by(state)).await;
            // A dead predecessor's late join looks the same, but it is soon evicted, and never becomes the sequencer.
            let leads = |state: &State| state.is_sequencer(other).then_some(());
            let _ = timeout(ADDRESS_CONFLICT_TIMEOUT, self.replica.when(leads)).await;
            if self.replica.barrier().await.is_ok_and(|state| self.displaced_by(&state) == Some(other)) {
                return;
            }
        }
    }
}
