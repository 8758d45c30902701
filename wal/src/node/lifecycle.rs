//! Starting, joining, being ready, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sakia_state::State;
use sakia_state::proto::{Depart, Drain, Process, command};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::checkpointer::Written;
use super::takeover::PATIENCE;
use super::{COMMANDS_MAX, Node, NodeConfig, PeerLink, Tail};
use crate::Host;
use crate::bucket::{Bucket, BucketError, keys, retry_at_start};
use crate::journal::Journal;
use crate::write::outbox::Outbox;

/// A follower that has heard no sequencer for this long cannot commit.
const CUT_OFF_AFTER: Duration = Duration::from_secs(3);
/// Long enough for a quiet sequencer to notice that it was deposed and to take over again.
const CHALLENGE: Duration = Duration::from_secs(7);

/// Why a node did not start, or had to stop.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error("the cluster refuses this broker: {0}")]
    Refused(String),
    #[error(
        "a live broker on another host uses this store with the peer address {theirs}, and ours is {ours}; brokers on \
         different hosts cannot meet over loopback, so give each a --peer-listen address that the others can reach"
    )]
    LoopbackAcrossHosts { ours: String, theirs: String },
    #[error("a newer broker advertises the same peer address, {0}; give each its own --peer-advertise")]
    PeerAddressTaken(String),
}

/// Why a broker cannot do its job at present.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("stopping")]
    Stopping,
    #[error("cannot use the store: {0}")]
    Store(String),
    #[error("not a member of the cluster; trying to join")]
    NotMember,
    #[error("cannot reach the sequencer")]
    CutOff,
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
        let journal = Journal::new(bucket);
        let checkpoint = retry_at_start(|| journal.newest_checkpoint()).await?;
        let written = Written { slot: checkpoint.state.slot(), ..Written::default() };
        let view = Mutex::new(checkpoint);
        retry_at_start(|| async {
            // A failure keeps what was replayed before it.
            let from = view.lock().clone();
            let end = journal.catch_up(from, |seen| *view.lock() = seen.clone()).await?;
            *view.lock() = journal.catch_up_cold(end).await?;
            Ok(())
        })
        .await?;
        let process = config.member.process.clone().unwrap_or_default();
        let node = Arc::new(Node {
            outbox: Outbox::new(process.nonce),
            heard: Mutex::new((Default::default(), Instant::now())),
            commands: Arc::new(Semaphore::new(COMMANDS_MAX)),
            checkpoints: written.into(),
            config,
            process,
            host,
            journal,
            link,
            tail,
            view,
            advanced: Default::default(),
            barriers: Default::default(),
            buffer: Default::default(),
            outgoing: Default::default(),
            objects_named: Default::default(),
            inbox: Default::default(),
            sharer: Default::default(),
            leaving: Default::default(),
            has_joined: Default::default(),
            failure: Default::default(),
            stopped: Default::default(),
        });
        if let Ok((outcome, _)) = node.rehearse(&node.state(), &command::Kind::Join(node.config.member.clone())) {
            outcome.into_result().map_err(|refusal| NodeError::Refused(refusal.message))?;
        }
        node.bucket().publish_member(&node.process, &node.config.public_key).await?;
        metrics::gauge!("sakia_sequencer").set(0);
        node.spawn(|node| Box::pin(node.run_barriers()));
        node.refuse_loopback_across_hosts().await.inspect_err(|_| node.stopped.cancel())?;
        node.spawn(|node| Box::pin(async { node.run_roles().await.unwrap_or_else(|error| node.fail(error)) }));
        node.spawn(|node| Box::pin(node.run_follower()));
        node.spawn(|node| Box::pin(node.run_republisher()));
        node.spawn(|node| Box::pin(node.run_write_probe()));
        node.spawn(|node| Box::pin(node.run_rival_watch()));
        node.spawn(|node| Box::pin(node.run_roll_call()));
        node.spawn(|node| Box::pin(node.run_courier()));
        node.spawn(|node| Box::pin(node.run_flusher()));
        node.spawn(|node| Box::pin(node.run_checkpointer()));
        Ok(node)
    }

    fn spawn(self: &Arc<Self>, task: fn(&Node) -> BoxFuture<'_, ()>) {
        let node = Arc::clone(self);
        self.spawn_until_stopped(async move { task(&node).await });
    }

    /// Runs a task in the background until it ends or the node stops.
    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stopped.clone().run_until_cancelled_owned(task);
        self.host.spawn(Box::pin(async { task.await.unwrap_or_default() }));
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
        self.advanced.until(|| self.failure.lock().clone()).await
    }

    pub(super) fn fail(&self, error: NodeError) {
        self.failure.lock().get_or_insert(error);
        self.stopped.cancel();
        self.advanced.raise();
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        let state = self.state();
        if self.leaving.load(Ordering::SeqCst) || self.stopped.is_cancelled() {
            Err(NotReady::Stopping)
        } else if let Some(trouble) = self.store_trouble() {
            Err(NotReady::Store(trouble))
        } else if state.member(self.nonce()).is_none() {
            Err(NotReady::NotMember)
        } else if self.leads(&state) {
            if self.is_stalled() {
                Err(NotReady::Store("a journal entry is not getting stored".into()))
            } else {
                Ok(())
            }
        } else if self.heard.lock().1.elapsed() > CUT_OFF_AFTER {
            Err(NotReady::CutOff)
        } else {
            Ok(())
        }
    }

    /// Has clients steered to the other brokers. This one goes on committing until [`Node::leave`].
    pub async fn drain(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        // If the membership has ended instead, clients have been steered away all the same.
        let _ = self.submit(command::Kind::Drain(Drain { nonce: self.nonce() })).await;
    }

    /// Commits what is buffered, leaves the cluster, which frees the sequencer's place if it held it, and stops.
    ///
    /// It waits for as long as the store is away, so callers set a time-out. Nothing acknowledged depends on it.
    pub async fn leave(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        self.buffer.drained().await;
        // Leaving ends the membership that would hold the outcome, so there is none to look at.
        let _ = self.submit(command::Kind::Depart(Depart { nonce: self.nonce(), evicted: false })).await;
        self.stopped.cancel();
        // Garbage collection clears the key if this fails.
        let _ = self.bucket().store().delete(&[keys::member(self.nonce())]).await;
    }

    /// Two hosts on loopback addresses would depose each other for ever. The journal alone cannot say whether the
    /// other host's broker still runs, so this one takes over and sees whether it comes back.
    async fn refuse_loopback_across_hosts(&self) -> Result<(), NodeError> {
        let apart = |other: &&Process| other.is_cut_off_from(&self.process);
        let before = self.state();
        let Some(sequencer) = before.sequencer() else { return Ok(()) };
        let mut processes = before.members().filter_map(|member| member.member.process.as_ref()).chain([sequencer]);
        let Some(other) = processes.find(apart) else { return Ok(()) };
        if self.answers(sequencer).await {
            return self.refuse_if_cut_off(Some(other));
        }
        tracing::info!(host = other.host, "checking whether a broker on another host is still running");
        let mut state = self.fresh_state_after(PATIENCE).await;
        if state.slot() == before.slot() {
            self.take_over().await?;
            state = self.fresh_state_after(CHALLENGE).await;
        }
        self.refuse_if_cut_off(state.sequencer())
    }

    pub(super) fn refuse_if_cut_off(&self, other: Option<&Process>) -> Result<(), NodeError> {
        other.filter(|other| other.is_cut_off_from(&self.process)).map_or(Ok(()), |other| {
            let (ours, theirs) = (self.process.peer_address.clone(), other.peer_address.clone());
            Err(NodeError::LoopbackAcrossHosts { ours, theirs })
        })
    }

    async fn fresh_state_after(&self, pause: Duration) -> Arc<State> {
        sleep(pause).await;
        loop {
            if let Ok(state) = self.barrier().await {
                return state;
            }
        }
    }
}
