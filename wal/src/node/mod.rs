//! A running member of a cluster.

mod barrier;
mod checkpointer;
mod follower;
mod inbox;
mod lifecycle;
mod link;
mod roster;
mod sequencer;
mod takeover;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::proto::{Member, ObjectName, Outcome, Process, command};
use sakia_state::{Draft, ObjectId, Slot, State};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub use self::lifecycle::{NodeError, NotReady};
pub use self::link::{LinkError, PeerLink, Sharer};
use crate::bucket::Bucket;
use crate::journal::{Journal, View};
use crate::signal::Signal;
use crate::write::flusher::Buffer;
use crate::write::outbox::Outbox;
use crate::{Host, Unsettled};

/// Commands other than flushes that may await their outcomes at once.
const COMMANDS_MAX: usize = 4096;
/// Longer than the gap between a busy broker's flushes.
const COMPANY_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct NodeConfig {
    /// Who this process is. Its nonce must never have been used before.
    pub member: Member,
    pub public_key: Bytes,
    /// PUTs a second for objects that are not full; `None` for no limit.
    pub put_budget: Option<f64>,
    /// How many bytes of produce requests the caller lets wait for their outcomes.
    pub buffer_bytes: usize,
    pub checkpoint_interval: Duration,
}

/// Is told of record bytes that this process wrote, before their offsets can be seen, so that tail reads need no GET.
pub trait Tail: Send + Sync + 'static {
    fn written(&self, object: ObjectId, position: u64, bytes: Bytes);
}

/// One process's share of the cluster: a replica of the state, a way to change it, and at times the sequencer.
pub struct Node {
    pub(crate) config: NodeConfig,
    process: Process,
    host: Arc<dyn Host>,
    journal: Journal,
    link: Arc<dyn PeerLink>,
    pub(crate) tail: Arc<dyn Tail>,
    sharer: OnceLock<Weak<dyn Sharer>>,

    /// Always a view of stored entries, and only ever replaced by a later one.
    view: Mutex<View>,
    advanced: Signal,
    barriers: barrier::Barriers,

    pub(crate) buffer: Arc<Buffer>,
    pub(crate) outbox: Outbox,
    pub(crate) outgoing: Signal,
    commands: Arc<Semaphore>,
    objects_named: AtomicU64,

    inbox: inbox::Inbox,
    /// The epoch whose sequencer last answered a heartbeat, and when.
    heard: Mutex<(Slot, Instant)>,
    checkpoints: tokio::sync::Mutex<checkpointer::Written>,
    has_joined: AtomicBool,
    leaving: AtomicBool,
    failure: Mutex<Option<NodeError>>,
    stopped: CancellationToken,
}

impl Node {
    pub fn nonce(&self) -> u64 {
        self.process.nonce
    }

    /// Who this process is, whether or not it is a member at present.
    pub fn member(&self) -> &Member {
        &self.config.member
    }

    /// How long ago a sequencer last answered this process; nothing if it is the sequencer.
    pub fn sequencer_silence(&self) -> Duration {
        if self.is_sequencer() { Duration::ZERO } else { self.heard.lock().1.elapsed() }
    }

    pub fn host(&self) -> &Arc<dyn Host> {
        &self.host
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn bucket(&self) -> &Arc<Bucket> {
        self.journal.bucket()
    }

    /// The replica. All that it holds is durable, but it may trail: pass a [`Node::barrier`] before saying "no".
    pub fn state(&self) -> Arc<State> {
        Arc::clone(&self.view.lock().state)
    }

    /// Calls `check` on the state, now and whenever it advances, until it gives a value.
    pub async fn when<T>(&self, mut check: impl FnMut(&State) -> Option<T>) -> T {
        self.advanced.until(|| check(&self.state())).await
    }

    /// Whether this process is the sequencer, as far as it knows. Never a reason to believe the state is fresh.
    pub fn is_sequencer(&self) -> bool {
        self.leads(&self.state())
    }

    /// A name that no object has had, born at this process's position in the journal (R9).
    pub fn new_object_name(&self) -> ObjectName {
        let counter = self.objects_named.fetch_add(1, Ordering::Relaxed);
        ObjectName { birth: self.state().slot().next().0, nonce: self.nonce(), counter }
    }

    /// Decides a command against `state` and stores nothing. Gives the outcome, and whether it would change anything.
    pub fn rehearse(&self, state: &State, command: &command::Kind) -> Result<(Outcome, bool), Unsettled> {
        let mut draft = Draft::new(state, self.host.now_ms());
        let outcome = draft.decide(&command.clone().into()).map_err(|_| Unsettled)?;
        Ok((outcome, !draft.is_empty()))
    }

    /// Has a command decided once, and gives its outcome when this process's state holds it.
    ///
    /// One that changes nothing, a refusal included, costs a barrier and no PUT. The call waits for as long as the
    /// store is away, so callers set a time-out; the command may still be applied after it.
    pub async fn execute(&self, command: command::Kind) -> Result<Outcome, Unsettled> {
        if let (_, false) = self.rehearse(&self.state(), &command)?
            && let (outcome, false) = self.rehearse(&*self.barrier().await?, &command)?
        {
            return Ok(outcome);
        }
        self.submit(command).await
    }

    /// As [`Node::execute`], but always through the journal, and after all that this process submitted before.
    pub async fn submit(&self, command: command::Kind) -> Result<Outcome, Unsettled> {
        self.submit_within(command, None).await
    }

    /// As [`Node::submit`], for a command on which no client waits. Where PUTs are budgeted, it waits a moment for a
    /// flush whose entry it can share.
    pub async fn submit_unhurried(&self, command: command::Kind) -> Result<Outcome, Unsettled> {
        self.submit_within(command, self.config.put_budget.map(|_| COMPANY_PATIENCE)).await
    }

    async fn submit_within(&self, command: command::Kind, patience: Option<Duration>) -> Result<Outcome, Unsettled> {
        let permit = Arc::clone(&self.commands).acquire_owned().await.map_err(|_| Unsettled)?;
        let (reply, mut answer) = oneshot::channel();
        self.outbox.push(|| {
            let delivery = move |settled: Option<(&Outcome, &State)>| {
                let _ = reply.send(settled.map(|(outcome, _)| outcome.clone()));
                drop(permit);
            };
            (command, Bytes::new(), Box::new(delivery))
        });
        // Whatever wakes the courier next takes the whole outbox along.
        if let Some(patience) = patience
            && let Ok(answered) = timeout(patience, &mut answer).await
        {
            return answered.ok().flatten().ok_or(Unsettled);
        }
        self.outgoing.raise();
        answer.await.ok().flatten().ok_or(Unsettled)
    }

    fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// Makes a view of stored entries the replica, unless that is further on already.
    fn advance(&self, view: &View) {
        let mut current = self.view.lock();
        if view.state.slot() <= current.state.slot() {
            return;
        }
        let previous = std::mem::replace(&mut *current, view.clone());
        // Under the lock, so that nobody sees an offset before the tail holds its bytes, nor an ack before its offset.
        self.outbox.settle(&view.state);
        self.has_joined.fetch_or(view.state.member(self.nonce()).is_some(), Ordering::SeqCst);
        drop(current);
        drop(previous);
        metrics::gauge!("sakia_journal_slot").set(view.state.slot().0 as f64);
        self.advanced.raise();
    }

    fn leads(&self, state: &State) -> bool {
        state.is_sequencer(self.nonce())
    }

    /// Record bytes may travel to the sequencer without leaving this zone.
    pub(crate) fn is_near_sequencer(&self, state: &State) -> bool {
        let sequencer = state.sequencer().and_then(|sequencer| state.member(sequencer.nonce));
        self.leads(state) || sequencer.is_some_and(|sequencer| sequencer.member.zone == self.config.member.zone)
    }

    /// Waits until the sequencer of `epoch` has been replaced or has left.
    pub(crate) async fn epoch_ended(&self, epoch: Slot) {
        self.when(|state| (state.epoch() != epoch || state.sequencer().is_none()).then_some(())).await;
    }

    /// What to send the sequencer while this process should be a member and is none.
    fn wanted_join(&self, state: &State) -> Option<Member> {
        let wanted = state.member(self.nonce()).is_none() && !self.leaving.load(Ordering::SeqCst);
        (wanted && self.rival(state).is_none()).then(|| self.config.member.clone())
    }

    /// The process that has put this one out of the cluster by claiming its peer address. Joining would do the same to it.
    fn rival<'state>(&self, state: &'state State) -> Option<&'state Process> {
        if !self.has_joined.load(Ordering::SeqCst) || state.member(self.nonce()).is_some() {
            return None;
        }
        let mut processes =
            state.sequencer().into_iter().chain(state.members().filter_map(|it| it.member.process.as_ref()));
        processes.find(|other| other.nonce != self.nonce() && other.shares_port_with(&self.process))
    }
}
