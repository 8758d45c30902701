//! A broker from start to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_state::proto::{Actor, ExpireProducers, ExpireTransactions, Member, SetHistory, command};
use sakia_tiering::{LocalTier, Tiers};
use sakia_wal::bucket::Bucket;
use sakia_wal::{Host, Node, NodeConfig, NodeError, NotReady, PeerLink};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::groups::Groups;
use crate::limits::{ConnectionLimits, Door, Throttle, Usage};
use crate::memory::Memory;
use crate::security::{Auth, Listener, Security, SecurityConfig};
use crate::{connection, data};

const HISTORY_DEFAULT: Duration = Duration::from_secs(3600);
/// For this long a stopping broker answers "not the leader", which moves clients with no request left in doubt.
const HAND_OVER: Duration = Duration::from_millis(400);
/// Each step of stopping waits this long for a store that is away, so that all three fit Kubernetes' 30 seconds.
const STOP_STEP_PATIENCE: Duration = Duration::from_secs(8);
/// Lets the entry that frees the sequencer's place reach the followers, who would otherwise wait for a heartbeat.
const LAST_WORD: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
const CHORE_INTERVAL: Duration = Duration::from_secs(1);
const CHORES_PER_SWEEP: u64 = 60;

#[derive(Debug, Clone)]
pub struct BrokerConfig {
    /// Who this process is, and where clients and peers reach it.
    pub member: Member,
    pub public_key: Bytes,
    /// PUTs a second for objects that are not full; `None` for no limit.
    pub put_budget: Option<f64>,
    pub memory_bytes: usize,
    pub tier_interval: Duration,
    /// Sets a new cluster's history window, and can lengthen an existing one's.
    pub history: Option<Duration>,
    pub default_partitions: i32,
    pub auto_create_topics: bool,
    pub security: SecurityConfig,
    pub limits: ConnectionLimits,
}

pub struct Broker {
    pub(crate) config: BrokerConfig,
    pub(crate) node: Arc<Node>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) memory: Memory,
    pub(crate) security: Security,
    pub(crate) throttle: Throttle,
    door: Door,
    connections: TaskTracker,
    /// Cancelled when connections are to finish what they have read, and close.
    pub(crate) closing: CancellationToken,
    /// Cancelled, and replaced, to close every connection at once.
    shedding: Mutex<CancellationToken>,
    handing_over: AtomicBool,
}

impl Broker {
    /// Reads the cluster from its bucket. Serve the peer link next, then await [`Broker::joined`].
    pub async fn start(
        config: BrokerConfig,
        host: Arc<dyn Host>,
        bucket: Arc<Bucket>,
        link: Arc<dyn PeerLink>,
    ) -> Result<Arc<Broker>, NodeError> {
        let memory = Memory::new(config.memory_bytes);
        let local = Arc::new(LocalTier::new(memory.local_tier_bytes()));
        let node_config = NodeConfig {
            member: config.member.clone(),
            public_key: config.public_key.clone(),
            put_budget: config.put_budget,
            buffer_bytes: memory.request_bytes(),
            checkpoint_interval: config.tier_interval,
        };
        let node = Node::start(node_config, host, bucket, link, Arc::clone(&local) as _).await?;
        let broker = Arc::new(Broker {
            tiers: data::start(&node, local, &config, &memory),
            groups: Groups::start(&node),
            security: Security::start(&node, &config.security),
            throttle: Throttle::new(),
            door: Door::new(config.limits),
            config,
            node,
            memory,
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
            shedding: Mutex::default(),
            handing_over: AtomicBool::new(false),
        });
        broker.node.spawn_until_stopped(Arc::clone(&broker).watch());
        broker.node.spawn_until_stopped(Arc::clone(&broker).do_chores());
        Ok(broker)
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Extends the local tier to a directory.
    pub fn keep_on_disk(&self, directory: &std::path::Path, bytes_max: u64) -> std::io::Result<()> {
        self.tiers.keep_on_disk(directory, bytes_max)
    }

    /// Waits until this broker is a member, and the cluster has its history window.
    pub async fn joined(&self) -> Result<(), NodeError> {
        loop {
            self.node.joined().await?;
            let present_ms = self.node.state().history_ms();
            let wanted = self.config.history.unwrap_or(if present_ms == 0 { HISTORY_DEFAULT } else { Duration::ZERO });
            let window_ms = i64::try_from(wanted.as_millis()).unwrap_or(i64::MAX);
            let set = command::Kind::SetHistory(SetHistory { window_ms, may_shorten: false });
            let set = set.by(Actor::process("serve", &self.config.member));
            if window_ms <= present_ms || self.node.submit(set).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Accepts Kafka clients until the broker stops.
    pub async fn serve(self: Arc<Self>, socket: TcpListener, listener: Arc<Listener>) {
        while let Some(accepted) = self.closing.run_until_cancelled(socket.accept()).await {
            match accepted.and_then(|(socket, address)| socket.set_nodelay(true).map(|()| (socket, address))) {
                Ok((socket, address)) => self.accept(socket, address.ip().to_canonical().to_string(), &listener),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(WATCH_INTERVAL).await;
                }
            }
        }
    }

    /// Serves one client as the first listener would, with no TLS and no login.
    pub fn connect(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Send + 'static, client_host: String) {
        let name = self.config.member.endpoints.first().map(|first| first.listener.clone()).unwrap_or_default();
        self.accept(stream, client_host, &Listener::new(name, Auth::None, None));
    }

    /// Serves one client in the background, or closes the stream if this broker cannot.
    fn accept(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        client_host: String,
        listener: &Arc<Listener>,
    ) {
        if must_shed(&self.node) {
            return metrics::counter!("sakia_connections_refused_total", "reason" => "not-ready").increment(1);
        }
        let Some(ticket) = self.door.admit(&client_host) else { return };
        let displaced = ticket.displaced.clone();
        let served = connection::serve(Arc::clone(self), stream, client_host, Arc::clone(listener), Usage::new(ticket));
        // Boxed, since each wrapper would otherwise hold room for a copy of it.
        let served = displaced.run_until_cancelled_owned(Box::pin(served));
        let served = self.connections.track_future(self.shedding.lock().clone().run_until_cancelled_owned(served));
        self.node.spawn_until_stopped(async { _ = served.await });
    }

    /// Steers clients away, answers what was received, and leaves the cluster.
    pub async fn stop(&self) {
        let alone = !has_peers(&self.node);
        if !alone && timeout(STOP_STEP_PATIENCE, self.node.drain()).await.is_ok() && !self.connections.is_empty() {
            self.handing_over.store(true, Ordering::SeqCst);
            sleep(HAND_OVER).await;
        }
        self.closing.cancel();
        self.connections.close();
        let answered = timeout(STOP_STEP_PATIENCE, self.connections.wait()).await.is_ok();
        if timeout(STOP_STEP_PATIENCE, self.node.leave()).await.is_err() || !answered {
            tracing::warn!("stopping with work unfinished; none of it was acknowledged");
        }
        if !alone {
            sleep(LAST_WORD).await;
        }
    }

    /// Produce and Fetch must send their clients to another broker.
    pub(crate) fn is_handing_over(&self) -> bool {
        self.handing_over.load(Ordering::SeqCst)
    }

    async fn watch(self: Arc<Self>) {
        loop {
            if must_shed(&self.node) {
                std::mem::take(&mut *self.shedding.lock()).cancel();
            }
            metrics::gauge!("sakia_ready").set(u8::from(self.node.readiness().is_ok()));
            metrics::gauge!("sakia_request_buffer_bytes").set(self.memory.requests.lent() as f64);
            sleep(WATCH_INTERVAL).await;
        }
    }

    /// The sequencer aborts transactions that have timed out, and forgets idle producers. Mostly there are none.
    async fn do_chores(self: Arc<Self>) {
        for round in 0.. {
            sleep(CHORE_INTERVAL).await;
            let sweep = round % CHORES_PER_SWEEP == 0;
            let transactions = command::Kind::ExpireTransactions(ExpireTransactions { ids: sweep });
            for chore in
                [transactions].into_iter().chain(sweep.then_some(command::Kind::ExpireProducers(ExpireProducers {})))
            {
                if self.node.is_sequencer() && matches!(self.node.rehearse(&self.node.state(), &chore), Ok((_, true))) {
                    let _ = self.node.submit(chore).await;
                }
            }
        }
    }
}

fn has_peers(node: &Node) -> bool {
    node.state().members().any(|member| !member.draining && member.member.nonce() != node.nonce())
}

/// This broker cannot commit and another may, so its clients are better off looking for that one.
pub(crate) fn must_shed(node: &Node) -> bool {
    matches!(node.readiness(), Err(NotReady::CutOff | NotReady::NotMember | NotReady::Store(_))) && has_peers(node)
}
