//! A running member of a cluster. It only puts the parts together and passes calls on to them.

mod audit;
mod tasks;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::format::Format;
use sakia_state::proto::{
    BatchOutcome, DeadLetters, Depart, Drain, Member, ObjectName, Outcome, Process, StoreWaits, command, outcome,
};
use sakia_state::{Draft, Now, Slot, State};

use self::tasks::Tasks;
use crate::bucket::{Bucket, BucketError, keys};
use crate::checkpointer::Checkpointer;
use crate::clock::Clock;
use crate::copy::report_if_copy;
use crate::election::ElectionDriver;
use crate::error::{NodeError, NotReady, OutcomeUnknown};
use crate::findings::Findings;
use crate::follower::Follower;
use crate::host::Host;
use crate::journal::Journal;
use crate::link::{DECLINED, PeerCache, PeerLink};
use crate::member::LocalMember;
use crate::outage::OutageWatch;
use crate::proto::{CacheRead, CachedBytes, PeerReply, PeerRequest, peer_reply, peer_request};
use crate::refusals::Refusals;
use crate::replica::Replica;
use crate::room::Room;
use crate::sequencer::SequencerDriver;
use crate::tail::Tail;
use crate::waits::{Waiting, Waits};
use crate::writer::{BatchOrder, Flusher, NewBatch, Outbox, Sender, Uploader, Writer};

/// How long a background command waits for a flush. It is longer than the gap between a busy broker's flushes.
const BACKGROUND_LINGER: Duration = Duration::from_millis(250);
/// A follower that has heard no sequencer for this long cannot commit.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct NodeConfig {
    /// Who this process is. Its nonce must never have been used before.
    pub member: Member,
    pub public_key: Bytes,
    /// PUTs a second for objects that are not full; `None` for no limit.
    pub put_budget: Option<f64>,
    /// How many record bytes may ride in each entry of a sequencer in another zone.
    pub cross_zone_bytes: usize,
    /// How many bytes of produce requests the caller lets wait for their outcomes.
    pub buffer_bytes: usize,
    pub checkpoint_interval: Duration,
}

/// One process's part in the cluster: a replica of the state, a way to change it, and at times the sequencer.
pub struct Node {
    tasks: Arc<Tasks>,
    replica: Arc<Replica>,
    member: Arc<LocalMember>,
    clock: Arc<Clock>,
    outage: Arc<OutageWatch>,
    follower: Arc<Follower>,
    sequencer: Arc<SequencerDriver>,
    checkpointer: Arc<Checkpointer>,
    writer: Writer,
    waits: Arc<Waits>,
    room: Arc<Room>,
    refusals: Mutex<Refusals>,
    background_linger: Option<Duration>,
    link: Arc<dyn PeerLink>,
    peer_cache: OnceLock<Weak<dyn PeerCache>>,
}

impl Node {
    /// Reads the journal and starts taking part. Serve [`Node::answer_peer`] next, then await [`Node::joined`].
    pub async fn start(
        config: NodeConfig,
        host: Arc<dyn Host>,
        bucket: Arc<Bucket>,
        link: Arc<dyn PeerLink>,
        tail: Arc<dyn Tail>,
    ) -> Result<Arc<Node>, NodeError> {
        let NodeConfig { member, public_key, put_budget, cross_zone_bytes, buffer_bytes, checkpoint_interval } = config;
        let nonce = member.nonce();
        let journal = Journal::new(bucket);
        let (checkpoint, view) = journal.read_at_start().await?;
        let outbox = Arc::new(Outbox::new(nonce));
        let replica = Arc::new(Replica::new(nonce, journal, view, outbox.clone()));
        let member = Arc::new(LocalMember::new(replica.clone(), member, public_key));
        let clock = Arc::new(Clock::new(replica.clone(), host.clone(), member.process()));
        let outage = Arc::new(OutageWatch::new(nonce, replica.clone(), link.clone()));
        let sequencer = SequencerDriver::new(
            replica.clone(),
            member.clone(),
            clock.clone(),
            outage.clone(),
            link.clone(),
            tail.clone(),
            host.caps(),
        );
        let uploader = Uploader { replica: replica.clone(), member: member.clone(), cross_zone_bytes };
        let node = Arc::new(Node {
            tasks: Tasks::new(host),
            follower: Arc::new(Follower::new(replica.clone(), member.clone(), clock.clone(), link.clone())),
            sequencer: Arc::new(sequencer),
            checkpointer: Arc::new(Checkpointer::new(replica.clone(), member.clone(), checkpoint_interval, checkpoint)),
            writer: Writer::new(outbox.clone(), uploader.clone()),
            waits: Arc::default(),
            room: Arc::new(Room::new(replica.clone())),
            refusals: Mutex::new(Refusals::new()),
            background_linger: put_budget.map(|_| BACKGROUND_LINGER),
            peer_cache: OnceLock::new(),
            replica,
            member,
            clock,
            outage,
            link,
        });
        // A journal with no entry has no format yet, and no member.
        if node.state().slot() > Slot(0)
            && let Ok((outcome, _)) = node.rehearse(&node.state(), &command::Kind::Join(node.member().clone()))
        {
            outcome.into_result().map_err(|refusal| NodeError::Refused(refusal.message))?;
        }
        let can_fill_up = node.room.measure().await;
        node.member.publish_key().await?;
        node.start_roles(put_budget).await?;
        node.start_writing(Flusher {
            buffer: node.writer.buffer.clone(),
            outbox,
            uploader,
            tail,
            put_budget,
            buffer_bytes,
        });
        if can_fill_up {
            let room = node.room.clone();
            node.tasks.spawn(async move { room.keep_measuring().await });
        }
        Ok(node)
    }

    async fn start_roles(&self, put_budget: Option<f64>) -> Result<(), NodeError> {
        metrics::gauge!("sakia_sequencer").set(0);
        let replica = self.replica.clone();
        self.tasks.spawn_fallible(async move { Ok(replica.run().await?) });
        let bucket = self.bucket().clone();
        self.tasks.spawn(async move { bucket.findings().run().await });
        let clock = self.clock.clone();
        self.tasks.spawn(async move { clock.run().await });
        self.tasks.spawn(report_if_copy(self.replica.clone(), self.link.clone(), self.nonce()));
        let election = ElectionDriver {
            replica: self.replica.clone(),
            member: self.member.clone(),
            follower: self.follower.clone(),
            sequencer: self.sequencer.clone(),
            clock: self.clock.clone(),
            link: self.link.clone(),
            put_budget,
        };
        election.refuse_loopback_across_hosts().await.inspect_err(|_| self.tasks.stop())?;
        self.tasks.spawn_fallible(async move { election.run().await });
        let follower = self.follower.clone();
        self.tasks.spawn(async move { follower.run().await });
        let member = self.member.clone();
        self.tasks.spawn_fallible(async move { member.run().await });
        let checkpointer = self.checkpointer.clone();
        self.tasks.spawn(async move { checkpointer.run().await });
        Ok(())
    }

    fn start_writing(&self, flusher: Flusher) {
        let sender = Sender {
            nonce: self.nonce(),
            replica: self.replica.clone(),
            buffer: flusher.buffer.clone(),
            outbox: flusher.outbox.clone(),
            uploader: flusher.uploader.clone(),
            link: self.link.clone(),
            own_sequencer: self.sequencer.clone(),
        };
        self.tasks.spawn(async move { sender.run().await });
        self.tasks.spawn(async move { flusher.run().await });
        let waits = self.waits.clone();
        let replica = self.replica.clone();
        let clock = self.clock.clone();
        self.tasks.spawn(async move { waits.keep_forgetting(&replica, &clock).await });
        let outage = self.outage.clone();
        let host = self.host().clone();
        let sequencer = self.sequencer.clone();
        self.tasks.spawn(async move { outage.run(&*host, || sequencer.is_stalled()).await });
    }

    /// Runs a task in the background until it ends or the node stops.
    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Waits until this process is a member.
    pub async fn joined(&self) -> Result<(), NodeError> {
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            () = self.when(|state| state.member(self.nonce()).map(drop)) => Ok(()),
        }
    }

    /// Waits until the node has stopped by itself, because going on would be wrong.
    pub async fn failed(&self) -> NodeError {
        self.tasks.failed().await
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        let state = self.state();
        let is_sequencer = state.is_sequencer(self.nonce());
        if self.member.is_leaving() || self.tasks.is_stopped() {
            Err(NotReady::Stopping)
        } else if let Some(trouble) = self.replica.store_trouble() {
            Err(NotReady::Store(trouble))
        } else if state.member(self.nonce()).is_none() {
            Err(NotReady::NotMember)
        } else if is_sequencer && self.sequencer.is_stalled() {
            Err(NotReady::Store("a journal entry is not getting stored".into()))
        } else if !is_sequencer && self.sequencer_silence() > CUT_OFF_TIMEOUT {
            Err(NotReady::CutOff)
        } else {
            Ok(())
        }
    }

    /// Whether the cluster goes on without this process. A store that is away for everyone leaves nobody behind.
    pub fn is_left_behind(&self) -> bool {
        self.outage.is_left_behind()
    }

    /// Has clients steered to the other brokers. This one goes on committing until [`Node::leave`].
    pub async fn drain(&self) {
        self.member.begin_leaving();
        // If the membership has ended instead, clients have been steered away all the same.
        let _ = self.submit(command::Kind::Drain(Drain { nonce: self.nonce() })).await;
    }

    /// Commits what is buffered, leaves the cluster, which frees the sequencer's place if it held it, and stops.
    ///
    /// It waits for as long as the store is away, so callers set a time-out. Nothing acknowledged depends on it.
    pub async fn leave(&self) {
        self.member.begin_leaving();
        self.writer.buffer.drained().await;
        // Leaving ends the membership that would hold the outcome, so there is none to look at.
        let _ = self.submit(command::Kind::Depart(Depart { nonce: self.nonce(), evicted: false })).await;
        self.tasks.stop();
        // Garbage collection clears the key if this fails.
        let _ = self.bucket().store().delete(&[keys::member(self.nonce())]).await;
    }

    pub fn nonce(&self) -> u64 {
        self.member.nonce()
    }

    /// Who this process is, whether or not it is a member at present.
    pub fn member(&self) -> &Member {
        self.member.member()
    }

    pub fn host(&self) -> &Arc<dyn Host> {
        &self.tasks.host
    }

    /// The time, which no single clock can move (R14).
    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub fn findings(&self) -> &Findings {
        self.bucket().findings()
    }

    pub fn room(&self) -> &Room {
        &self.room
    }

    pub fn journal(&self) -> &Journal {
        self.replica.journal()
    }

    pub fn bucket(&self) -> &Arc<Bucket> {
        self.replica.bucket()
    }

    #[cfg(test)]
    pub(crate) fn replica(&self) -> &Replica {
        &self.replica
    }

    /// The replica. All that it holds is durable, but it may trail: pass a [`Node::barrier`] before saying "no".
    pub fn state(&self) -> Arc<State> {
        self.replica.state()
    }

    /// Calls `check` on the state, now and whenever it advances, until it gives a value.
    pub async fn when<T>(&self, check: impl FnMut(&State) -> Option<T>) -> T {
        self.replica.when(check).await
    }

    /// A state that holds everything that any broker acknowledged before this call.
    pub async fn barrier(&self) -> Result<Arc<State>, OutcomeUnknown> {
        self.replica.barrier().await
    }

    /// Whether this process is the sequencer, as far as it knows. Never a reason to believe the state is fresh.
    pub fn is_sequencer(&self) -> bool {
        self.state().is_sequencer(self.nonce())
    }

    /// How long ago a sequencer last answered this process; nothing if it is the sequencer.
    pub fn sequencer_silence(&self) -> Duration {
        if self.is_sequencer() { Duration::ZERO } else { self.follower.last_heartbeat().at.elapsed() }
    }

    /// A name that no object has had, born at this process's position in the journal (R9).
    pub fn new_object_name(&self) -> ObjectName {
        self.member.new_object_name()
    }

    pub fn new_segment_name(&self, series: u16) -> ObjectName {
        self.member.new_segment_name(series)
    }

    /// Stores a checkpoint of the present state, and gives its slot. Only the sequencer does, so others get `None`.
    pub async fn checkpoint(&self) -> Result<Option<Slot>, BucketError> {
        self.checkpointer.checkpoint().await
    }

    /// Buffers a request's batches, in call order, and gives an outcome for each once the journal holds it.
    ///
    /// The batches commit even if the future is dropped. `memory` is released when they have.
    pub fn append(
        &self,
        order: &BatchOrder,
        batches: Vec<NewBatch>,
        memory: Box<dyn Send + Sync>,
    ) -> impl Future<Output = Result<Vec<BatchOutcome>, OutcomeUnknown>> + use<> {
        self.writer.append(order, batches, memory)
    }

    /// Appends a batch in the entry that finishes the records that it is about, or does neither.
    pub async fn append_dead_letters(
        &self,
        batch: Option<NewBatch>,
        letters: DeadLetters,
    ) -> Result<Outcome, OutcomeUnknown> {
        self.writer.append_dead_letters(batch, letters).await
    }

    /// Notes that a request of a transactional producer waits for the store, until the result is dropped.
    pub fn begin_waiting(&self, producer_id: i64) -> Waiting {
        self.waits.begin(producer_id)
    }

    /// As [`Node::begin_waiting`], while a request that may be any producer's waits for what it `needs`.
    pub async fn waiting_for<T>(&self, needs: impl Future<Output = T>) -> T {
        self.waits.of_anyone(needs).await
    }

    /// Asks every member when transactions have waited for the store, for a review of their time-outs.
    pub async fn gather_waits(&self) -> StoreWaits {
        self.waits.gather(&self.state(), self.now().cluster_ms, self.nonce(), &*self.link).await
    }

    /// Decides a command against `state` and stores nothing. Gives the outcome, and whether it would change anything.
    pub fn rehearse(&self, state: &State, command: &command::Kind) -> Result<(Outcome, bool), OutcomeUnknown> {
        let mut draft = Draft::at(state, self.now()).within(self.host().caps());
        let outcome = draft.decide(&command.clone().into()).map_err(|_| OutcomeUnknown)?;
        Ok((outcome, !draft.is_empty()))
    }

    /// Has a command decided once, and gives its outcome when this process's state holds it.
    ///
    /// One that changes nothing costs a barrier and no PUT. So does a refusal, unless the audit trail is to have it. The
    /// call waits for as long as the store is away, so callers set a time-out; the command may still be applied after it.
    pub async fn execute(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        let attempt = command.attempt(&self.state());
        let outcome = self.decide(command).await?;
        self.note_outcome(attempt, &outcome).await;
        Ok(outcome)
    }

    async fn decide(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        if let (_, false) = self.rehearse(&self.state(), &command)?
            && let (outcome, false) = self.rehearse(&*self.barrier().await?, &command)?
        {
            return Ok(outcome);
        }
        self.submit(command).await
    }

    /// As [`Node::execute`], but always through the journal, and after all that this process submitted before.
    pub async fn submit(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        self.submit_lingering(command, None).await
    }

    /// As [`Node::submit`], for a command on which no client waits. Where PUTs are budgeted, it waits a moment for a
    /// flush in whose entry it can ride.
    pub async fn submit_unhurried(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        self.submit_lingering(command, self.background_linger).await
    }

    async fn submit_lingering(
        &self,
        command: command::Kind,
        linger: Option<Duration>,
    ) -> Result<Outcome, OutcomeUnknown> {
        // The outbox would drop a command that is newer than the format. This tells its caller why.
        let needs = command.needs();
        if needs.check(self.state().format()).is_err()
            && let Err(refusal) = needs.check(self.barrier().await?.format())
        {
            return Ok(Outcome { kind: Some(outcome::Kind::Refused(refusal)) });
        }
        self.writer.submit(command, Bytes::new(), linger).await
    }

    /// Answers a process that has proved to hold the key published under `members/<from>`.
    pub async fn answer_peer(&self, from: u64, request: PeerRequest) -> PeerReply {
        let mut is_member = None;
        let kind = match request.kind {
            Some(peer_request::Kind::Follow(follow)) => {
                let next_slot = Slot(follow.next_slot);
                let kind = self.sequencer.answer_follow(from, follow).await;
                let state = self.state();
                is_member = (state.slot() >= next_slot).then(|| state.member(from).is_some());
                kind
            }
            Some(peer_request::Kind::Submit(submit)) => self.sequencer.answer_submit(submit),
            Some(peer_request::Kind::CacheRead(wanted)) => match self.peer_cache.get().and_then(Weak::upgrade) {
                Some(cache) => cache.read(wanted).await.map_or(DECLINED, peer_reply::Kind::CachedBytes),
                None => DECLINED,
            },
            Some(peer_request::Kind::ListWaits(_)) => peer_reply::Kind::Waits(self.waits.list()),
            None => DECLINED,
        };
        PeerReply { kind: Some(kind), is_member }
    }

    /// Sets who answers the neighbours' requests for bytes of WAL objects.
    pub fn serve_cache_reads(&self, peer_cache: Weak<dyn PeerCache>) {
        self.peer_cache.get_or_init(|| peer_cache);
    }

    /// Asks a neighbour for bytes of a WAL object.
    pub async fn read_peer_cache(
        &self,
        neighbour: &Process,
        wanted: CacheRead,
        timeout: Duration,
    ) -> Option<CachedBytes> {
        match self.link.ask(neighbour, peer_request::Kind::CacheRead(wanted), timeout).await? {
            peer_reply::Kind::CachedBytes(cached) => Some(cached),
            _ => None,
        }
    }
}
