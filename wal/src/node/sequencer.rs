//! The sequencer: it decides all waiting commands into the next entry, stores it, and only then lets anyone see it.
//!
//! One entry is in flight at a time, so its next slot is always its successor's takeover entry (R4).

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use sakia_kernels::offset_allocator::{EpochFacts, EpochReadiness, wal_reservation_epoch_ready};
use sakia_state::proto::{Depart, Member, command};
use sakia_state::{ApplyError, Draft, ObjectId, Slot, State, Turn};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::roster::{Roster, Verdict};
use super::{Node, NodeError};
use crate::bucket::{Settled, keys};
use crate::journal::View;
use crate::proto::Parcel;
use crate::write::budget::Budget;
use crate::write::outbox::Place;

/// An entry takes no more commands beyond this, so the journal never waits behind a large upload.
const ENTRY_BYTES_MAX: usize = 3 << 20;
const TICK: Duration = Duration::from_millis(100);

/// Commands that are not known to be stored: each process's, in its order.
#[derive(Default)]
struct Backlog {
    parcels: BTreeMap<u64, BTreeMap<Place, Parcel>>,
    joins: BTreeMap<u64, Member>,
}

/// An entry that has been decided.
struct Decided {
    draft: Draft,
    payload: Vec<u8>,
    /// It was too full for everything.
    more: bool,
}

impl Backlog {
    fn add(&mut self, parcels: Vec<Parcel>, state: &State) {
        for parcel in parcels {
            let nonce = parcel.submission.as_ref().map_or(0, |submission| submission.nonce);
            self.parcels.entry(nonce).or_default().insert(parcel.place(), parcel);
        }
        self.parcels.retain(|_, queue| {
            queue.retain(|_, parcel| {
                parcel.submission.as_ref().is_some_and(|waiting| state.turn(waiting) != Turn::Past)
            });
            !queue.is_empty()
        });
    }

    /// Adds the waiting commands to a draft. After an error, the command at fault will be refused in the next draft.
    fn decide(&mut self, mut draft: Draft, slot: Slot) -> Result<Decided, ApplyError> {
        while let Some((_, member)) = self.joins.pop_first() {
            draft.decide(&command::Kind::Join(member).into())?;
        }
        let (mut payload, mut bytes) = (Vec::new(), 0);
        // Each process goes first in turn, so a full entry starves none.
        let mut queues: Vec<_> = self.parcels.values_mut().collect();
        let first = slot.0 as usize % queues.len().max(1);
        queues.rotate_left(first);
        for parcel in queues.into_iter().flat_map(BTreeMap::values_mut) {
            if bytes >= ENTRY_BYTES_MAX {
                return Ok(Decided { draft, payload, more: true });
            }
            let size = parcel.encoded_len();
            let Some(submission) = &mut parcel.submission else { continue };
            if draft.submit(submission, payload.len() as u64).inspect_err(|_| submission.command = None)? == Turn::Next
            {
                payload.extend_from_slice(&parcel.payload);
                bytes += size;
            }
        }
        Ok(Decided { draft, payload, more: false })
    }
}

impl Node {
    /// Sequences until this process is deposed or has left. `deposed` is the sequencer that it replaced.
    pub(super) async fn lead(&self, epoch: Slot, deposed: Option<u64>) -> Result<(), NodeError> {
        let mut allowance = Budget::new(self.config.put_budget.map(|budget| budget * 2.0));
        let mut roster = Roster::new(deposed);
        let mut backlog = Backlog::default();
        let mut reviewed = Instant::now();
        let mut more = true;
        loop {
            if !std::mem::take(&mut more) {
                let _ = timeout(TICK, self.inbox.work_arrived()).await;
            }
            if allowance.ready_at() > Instant::now() {
                sleep_until(allowance.ready_at()).await;
            }
            let view = self.view();
            let facts =
                EpochFacts { own_epoch: epoch.0, state_epoch: view.state.epoch().0, next_slot: view.next_slot().0 };
            if wal_reservation_epoch_ready(facts) != EpochReadiness::Ready || !self.leads(&view.state) {
                return Ok(());
            }
            let arrivals = self.inbox.take();
            backlog.add(arrivals.parcels, &view.state);
            backlog.joins.extend(arrivals.joins);
            backlog.joins.extend(self.wanted_join(&view.state).map(|member| (self.nonce(), member)));

            let others = view.state.members().map(|other| other.member.nonce()).filter(|nonce| *nonce != self.nonce());
            let elapsed = std::mem::replace(&mut reviewed, Instant::now()).elapsed();
            arrivals.gone.iter().for_each(|&nonce| roster.give_up_on(nonce));
            let Verdict::Evict(silent) = roster.review(others, &arrivals.heard, elapsed) else {
                sleep(TICK).await;
                continue;
            };
            let decided =
                self.evictions(&view.state, &silent).and_then(|draft| backlog.decide(draft, view.next_slot()));
            match decided {
                Ok(decided) if decided.draft.is_empty() => {}
                Ok(decided) => {
                    more = decided.more;
                    allowance.spend();
                    self.commit(&view, decided).await?;
                }
                Err(error) => tracing::error!(%error, "a command led to a fact that does not apply, and is refused"),
            }
        }
    }

    fn evictions(&self, state: &State, silent: &[u64]) -> Result<Draft, ApplyError> {
        let mut draft = Draft::new(state, self.host.now_ms());
        for &nonce in silent {
            tracing::warn!(node = state.member(nonce).map(|member| member.node_id()), "evicting a silent broker");
            draft.decide(&command::Kind::Depart(Depart { nonce, evicted: true }).into())?;
        }
        Ok(draft)
    }

    /// Returns only when the replica holds the slot, whoever won it, so no slot is ever offered different bytes (R3).
    async fn commit(&self, view: &View, Decided { draft, payload, .. }: Decided) -> Result<(), NodeError> {
        let slot = view.next_slot();
        let key = keys::entry(slot);
        let proposal = view.propose(self.bucket(), self.nonce(), draft, payload).map_err(|flaw| flaw.at(&key))?;
        let started = Instant::now();
        // Whoever asked for a barrier before this entry was first sent has passed one when it is applied (R6).
        let ticket = self.barriers.ticket();
        self.inbox.begin_commit();
        let settled = tokio::select! {
            biased;
            settled = self.bucket().put(&key, proposal.object) => settled,
            () = self.when(|state| (state.epoch() >= slot).then_some(())) => Settled::Foreign,
        };
        if settled == Settled::Foreign {
            // The state says what became of the commands; nothing is concluded from losing the slot.
            while self.state().slot() < slot {
                let _ = self.barrier().await;
            }
            return Ok(());
        }
        if !proposal.payload.is_empty() {
            self.tail.written(ObjectId::Entry(slot), 0, proposal.payload);
        }
        self.advance(&proposal.view);
        self.barriers.pass(ticket);
        self.inbox.end_commit(slot, proposal.metadata);
        metrics::histogram!("sakia_commit_seconds").record(started.elapsed());
        Ok(())
    }
}
