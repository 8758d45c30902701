//! The sequencer's face to its followers: their commands and heartbeats come in, its entries go out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use sakia_state::Slot;
use sakia_state::proto::Member;
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use super::link::DECLINED;
use crate::proto::{Entries, Follow, Parcel, Queued, Submit, peer_reply};
use crate::signal::Signal;

/// A follower with nothing to learn gets an empty answer this often.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(250);
/// A commit that takes this long, and far longer than usual, silences the heartbeats so that another takes over.
const STALL_MIN: Duration = Duration::from_millis(1500);
/// A follower that is further behind reads the bucket.
const RECENT_ENTRIES_MAX: usize = 256;
const RECENT_BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Inbox {
    arrivals: Mutex<Arrivals>,
    arrived: Signal,
    /// Members that have spoken since the last roll call.
    present: Mutex<BTreeSet<u64>>,
    stream: Mutex<Stream>,
    streamed: Signal,
}

/// What has come in since the sequencer last looked.
#[derive(Default)]
pub(super) struct Arrivals {
    pub parcels: Vec<Parcel>,
    pub joins: BTreeMap<u64, Member>,
    pub heard: BTreeSet<u64>,
    /// Members at whose address nothing listens.
    pub gone: BTreeSet<u64>,
}

#[derive(Default)]
struct Stream {
    recent: VecDeque<(Slot, Bytes)>,
    bytes: usize,
    committing_since: Option<Instant>,
}

impl Inbox {
    pub(super) async fn work_arrived(&self) {
        let work = |arrivals: &Arrivals| !arrivals.parcels.is_empty() || !arrivals.joins.is_empty();
        self.arrived.until(|| work(&self.arrivals.lock()).then_some(())).await;
    }

    pub(super) fn take(&self) -> Arrivals {
        std::mem::take(&mut self.arrivals.lock())
    }

    pub(super) fn begin_commit(&self) {
        self.stream.lock().committing_since = Some(Instant::now());
    }

    /// Streams an entry that is stored.
    pub(super) fn end_commit(&self, slot: Slot, metadata: Bytes) {
        let mut stream = self.stream.lock();
        stream.committing_since = None;
        while (stream.recent.len() >= RECENT_ENTRIES_MAX || stream.bytes + metadata.len() > RECENT_BYTES_MAX)
            && let Some((_, oldest)) = stream.recent.pop_front()
        {
            stream.bytes -= oldest.len();
        }
        stream.bytes += metadata.len();
        stream.recent.push_back((slot, metadata));
        drop(stream);
        self.streamed.raise();
    }

    /// Forgets an epoch's work. Its last entries stay, so that followers still learn how it ended.
    pub(super) fn close(&self) {
        self.take();
        self.stream.lock().committing_since = None;
    }

    fn entries_from(&self, next_slot: Slot) -> Option<Vec<Bytes>> {
        let stream = self.stream.lock();
        let first = stream.recent.partition_point(|(slot, _)| *slot < next_slot);
        (first < stream.recent.len()).then(|| stream.recent.range(first..).map(|(_, entry)| entry.clone()).collect())
    }
}

impl Node {
    pub(crate) fn answer_submit(&self, submit: Submit) -> peer_reply::Kind {
        let state = self.state();
        if !self.leads(&state) || state.epoch().0 != submit.epoch {
            return DECLINED;
        }
        self.inbox.arrivals.lock().parcels.extend(submit.parcels);
        self.inbox.arrived.raise();
        peer_reply::Kind::Queued(Queued {})
    }

    pub(super) async fn answer_follow(&self, from: u64, follow: Follow) -> peer_reply::Kind {
        let news = || self.inbox.entries_from(Slot(follow.next_slot));
        if !self.is_sequencer() || self.is_stalled() {
            return news().map_or(DECLINED, |metadata| peer_reply::Kind::Entries(Entries { metadata }));
        }
        if follow.healthy {
            let mut arrivals = self.inbox.arrivals.lock();
            arrivals.heard.insert(from);
            self.inbox.present.lock().insert(from);
            if let Some(member) = follow.join.clone().filter(|member| member.nonce() == from) {
                arrivals.joins.insert(from, member);
                self.inbox.arrived.raise();
            }
        }
        let metadata = timeout(HEARTBEAT, self.inbox.streamed.until(news)).await.unwrap_or_default();
        peer_reply::Kind::Entries(Entries { metadata })
    }

    /// Knocks at the port of each member that has missed a heartbeat, so that a killed one is not waited for.
    pub(super) async fn run_roll_call(&self) {
        loop {
            self.when(|state| (self.leads(state) && state.members().nth(1).is_some()).then_some(())).await;
            sleep(HEARTBEAT * 3 / 2).await;
            let (state, present) = (self.state(), std::mem::take(&mut *self.inbox.present.lock()));
            let others = state.members().filter_map(|member| member.member.process.as_ref());
            let absent = others.filter(|other| other.nonce != self.nonce() && !present.contains(&other.nonce));
            let knocks: Vec<_> =
                absent.map(|other| async { self.is_gone(other).await.then_some(other.nonce) }).collect();
            let gone = join_all(knocks).await;
            self.inbox.arrivals.lock().gone.extend(gone.into_iter().flatten());
        }
    }

    /// This process cannot commit, whatever its title.
    pub(super) fn is_stalled(&self) -> bool {
        let patience = STALL_MIN.max(self.bucket().put_latency() * 5);
        let committing_since = self.inbox.stream.lock().committing_since;
        committing_since.is_some_and(|since| since.elapsed() > patience) || self.store_trouble().is_some()
    }
}
