//! The sequencer's I/O: commands and heartbeats come in, and entries go to the store and then to the followers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::{OptionFuture, join_all};
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use sakia_state::limits::Caps;
use sakia_state::proto::{AuditEvent, Process};
use sakia_state::{Audit, Epoch, ObjectId, Slot};
use tokio::time::{Instant, sleep_until, timeout};

use super::backlog::Decided;
use super::feed::Feed;
use super::machine::{Action, Arrivals, Now, Sequencer};
use super::timeouts::TimeoutLog;
use crate::bucket::{BucketError, PutOutcome, keys};
use crate::clock::Clock;
use crate::journal::View;
use crate::link::{DECLINED, HEARTBEAT_INTERVAL, PeerLink};
use crate::member::LocalMember;
use crate::outage::OutageWatch;
use crate::proto::{Entries, Follow, Queued, Submit, peer_reply};
use crate::replica::Replica;
use crate::signal::Signal;
use crate::tail::Tail;

/// Every process has one, and it declines all requests while that process is not the sequencer.
pub(crate) struct SequencerDriver {
    replica: Arc<Replica>,
    member: Arc<LocalMember>,
    clock: Arc<Clock>,
    outage: Arc<OutageWatch>,
    link: Arc<dyn PeerLink>,
    tail: Arc<dyn Tail>,
    caps: Caps,
    /// Requests wait here and not in the state machine, so that no answer waits while an entry is decided.
    arrivals: Mutex<Arrivals>,
    work_arrived: Signal,
    forecast: Mutex<Instant>,
    feed: Mutex<Feed>,
    feed_grew: Signal,
    timeouts: Mutex<TimeoutLog>,
    /// The audit events that this process has decided, by number, until the chain holds them.
    own_events: Mutex<BTreeMap<u64, Arc<AuditEvent>>>,
}

impl SequencerDriver {
    pub(crate) fn new(
        replica: Arc<Replica>,
        member: Arc<LocalMember>,
        clock: Arc<Clock>,
        outage: Arc<OutageWatch>,
        link: Arc<dyn PeerLink>,
        tail: Arc<dyn Tail>,
        caps: Caps,
    ) -> Self {
        SequencerDriver {
            replica,
            member,
            clock,
            outage,
            link,
            tail,
            caps,
            arrivals: Mutex::default(),
            work_arrived: Signal::default(),
            forecast: Mutex::new(Instant::now()),
            feed: Mutex::default(),
            feed_grew: Signal::default(),
            timeouts: Mutex::default(),
            own_events: Mutex::default(),
        }
    }

    pub(crate) fn answer_submit(&self, submit: Submit) -> peer_reply::Kind {
        let state = self.replica.state();
        if !state.is_sequencer(self.member.nonce()) || state.epoch().0 != submit.epoch {
            return DECLINED;
        }
        self.arrivals.lock().commands.extend(submit.commands);
        self.work_arrived.raise();
        let next_entry_in = self.forecast.lock().duration_since(Instant::now());
        peer_reply::Kind::Queued(Queued { next_entry_in_us: next_entry_in.as_micros() as u64 })
    }

    pub(crate) async fn answer_follow(&self, from: u64, follow: Follow) -> peer_reply::Kind {
        let new_entries = || self.feed.lock().entries_from(Slot(follow.next_slot));
        let reply = |metadata| peer_reply::Kind::Entries(Entries { metadata, clock: Some(self.clock.reading()) });
        let state = self.replica.state();
        let leads = state.is_sequencer(self.member.nonce());
        let is_stalled = self.is_stalled();
        // Also in a stall, or its end would evict everyone.
        if leads && (follow.healthy || is_stalled || (state.member(from).is_some() && !self.outage.is_better_off())) {
            self.arrivals.lock().heartbeats.insert(from);
        }
        if !leads || is_stalled {
            return new_entries().map_or(DECLINED, reply);
        }
        self.hear_clock(from, &follow);
        if let Some(member) = follow.join.filter(|member| follow.healthy && member.nonce() == from) {
            self.arrivals.lock().joins.insert(from, member);
            self.work_arrived.raise();
        }
        reply(timeout(HEARTBEAT_INTERVAL, self.feed_grew.until(new_entries)).await.unwrap_or_default())
    }

    fn hear_clock(&self, from: u64, follow: &Follow) {
        let state = self.replica.state();
        let member = state.member(from).map(|it| &*it.member).or(follow.join.as_ref());
        if let Some((process, reading)) = member.and_then(|member| member.process.as_ref()).zip(follow.clock) {
            self.clock.hear_follower(process, reading);
        }
    }

    /// This process cannot commit, even if it is the sequencer.
    pub(crate) fn is_stalled(&self) -> bool {
        let put_latency = self.replica.bucket().put_latency();
        let is_commit_stalled = self.feed.lock().is_stalled(Instant::now(), put_latency);
        is_commit_stalled || self.replica.store_trouble().is_some()
    }

    /// Sequences until this process is deposed or has left. `deposed` is the sequencer that it replaced.
    pub(crate) async fn lead(
        &self,
        epoch: Epoch,
        deposed: Option<u64>,
        put_budget: Option<f64>,
    ) -> Result<(), BucketError> {
        self.clock.review();
        metrics::counter!("sakia_transaction_timeouts_total").increment(0);
        metrics::counter!("sakia_window_full_entries_total").increment(0);
        // After an outage the old sequencer is most likely only a moment behind, and is given time to follow.
        let deposed = deposed.filter(|_| !self.outage.is_recovering());
        let mut sequencer =
            Sequencer::new(self.member.nonce(), epoch, deposed, put_budget, Instant::now()).within(self.caps);
        let mut commits = FuturesUnordered::new();
        let mut port_checks = FuturesUnordered::new();
        loop {
            sequencer.handle_arrivals(self.take_arrivals());
            let view = self.replica.view();
            let own_join = self.member.wanted_join(&view.state);
            let now = Now { at: Instant::now(), time: self.clock.now(), state: &view.state, own_join };
            let action = sequencer.poll_action(now);
            *self.forecast.lock() = sequencer.forecast();
            match action {
                Some(Action::Commit(decided)) => commits.push(self.commit(view, *decided)),
                Some(Action::CheckPorts(processes)) => port_checks.push(self.closed_ports(processes)),
                Some(Action::Stop) => break,
                None => tokio::select! {
                    biased;
                    Some(result) = commits.next() => {
                        result?;
                        sequencer.handle_slot_filled(Instant::now(), self.replica.bucket().put_latency());
                    }
                    Some(closed) = port_checks.next() => sequencer.handle_ports_checked(closed),
                    () = self.work_arrived.until(|| self.arrivals.lock().has_work().then_some(())) => {}
                    Some(()) = OptionFuture::from(sequencer.next_deadline().map(sleep_until)) => {}
                },
            }
        }
        // The senders give their commands to the next sequencer.
        self.take_arrivals();
        self.feed.lock().committing_since = None;
        Ok(())
    }

    pub(crate) fn has_decided(&self, event: &AuditEvent) -> bool {
        self.own_events.lock().get(&event.sequence).is_some_and(|own| **own == *event)
    }

    fn keep_own_events(&self, last_before: u64, audit: &Audit) {
        let mut own = self.own_events.lock();
        while own.first_key_value().is_some_and(|(sequence, _)| *sequence <= audit.tip().events) {
            own.pop_first();
        }
        own.extend(audit.waiting_after(last_before).map(|event| (event.sequence, Arc::clone(event))));
    }

    fn take_arrivals(&self) -> Arrivals {
        std::mem::take(&mut self.arrivals.lock())
    }

    async fn closed_ports(&self, processes: Vec<Process>) -> Vec<u64> {
        let check = async |process: Process| self.link.is_port_closed(&process).await.then_some(process.nonce);
        join_all(processes.into_iter().map(check)).await.into_iter().flatten().collect()
    }

    /// Returns only when the replica holds the slot, whoever won it, so no slot is ever offered different bytes (R3).
    async fn commit(&self, view: View, decided: Decided) -> Result<(), BucketError> {
        let slot = view.next_slot();
        let timed_out = decided.draft.timed_out().to_vec();
        let proposal = view.propose(self.replica.bucket(), self.member.nonce(), decided.draft, decided.payload);
        let proposal = proposal.map_err(|flaw| flaw.at(&keys::entry(slot)))?;
        self.keep_own_events(view.state.audit().last_sequence(), proposal.view.state.audit());
        let started = Instant::now();
        // Whoever asked for a barrier before this entry was first sent has passed one when it is applied (R6).
        let ticket = self.replica.barrier_ticket();
        self.feed.lock().committing_since = Some(started);
        let outcome = tokio::select! {
            biased;
            outcome = self.replica.store_entry(&proposal) => outcome,
            () = self.replica.when(|state| (state.epoch().slot() >= slot).then_some(())) => PutOutcome::Foreign,
        };
        if outcome == PutOutcome::Foreign {
            self.replica.catch_up_to(slot).await;
            return Ok(());
        }
        if !proposal.payload.is_empty() {
            self.tail.written(ObjectId::Entry(slot), 0, vec![proposal.payload]);
        }
        self.replica.advance(&proposal.view);
        self.replica.pass_barriers(ticket);
        self.feed.lock().push(slot, proposal.metadata);
        self.feed_grew.raise();
        metrics::histogram!("sakia_commit_seconds").record(started.elapsed());
        timed_out.into_iter().for_each(|it| self.timeouts.lock().report(it, self.replica.bucket().findings()));
        Ok(())
    }
}
