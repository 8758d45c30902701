//! A broker from start to stop.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sakia_auth::sasl::scram;
use sakia_auth::{Auth, Listener};
use sakia_state::proto::{SetHistory, SetUpCluster, UserChange, command, security_command};
use sakia_state::settings::SETTINGS_FORMAT;
use sakia_tiering::{AuditCopier, JobLimits, Jobs, LocalTier, Tiers};
use sakia_wal::bucket::Bucket;
use sakia_wal::{Host, Node, NodeConfig, NodeError, PeerLink};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::admission::Admission;
use super::arrivals::Arrivals;
use super::connection::Connection;
use super::{background, registry};
use crate::BrokerConfig;
use crate::call::{Memory, Services};
use crate::shedding::{has_peers, must_shed};

const HISTORY_DEFAULT: Duration = Duration::from_secs(3600);
/// For this long a stopping broker answers "not the leader", which moves clients with no request left in doubt.
const HAND_OVER: Duration = Duration::from_millis(400);
/// Each step of stopping waits this long for a store that is away, so that all three fit Kubernetes' 30 seconds.
const STOP_STEP_TIMEOUT: Duration = Duration::from_secs(8);
/// Lets the entry that frees the sequencer's place reach the followers, who would otherwise wait for a heartbeat.
const LEAVE_PAUSE: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// So many connections that are over their address's quota wait to be closed. Any more close at once (R12).
const HELD_CONNECTIONS_MAX: usize = 256;

/// What a port speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Kafka,
    /// The schema registry's REST API.
    Registry,
}

pub struct Broker {
    audit_copier: AuditCopier,
    pub(super) services: Arc<Services>,
    admission: Admission,
    arrivals: Arc<Arrivals>,
    connections: TaskTracker,
    held_connections: Arc<Semaphore>,
    /// Cancelled, and replaced, to close every connection at once.
    shedding: Mutex<CancellationToken>,
}

fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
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
            cross_zone_bytes: config.cross_zone_bytes,
            buffer_bytes: memory.request_bytes(),
            checkpoint_interval: config.tier_interval,
        };
        let node = Node::start(node_config, host, bucket, link, Arc::clone(&local) as _).await?;
        let tiers = Tiers::new(Arc::clone(&node), local, memory.loading_bytes());
        let jobs = Jobs::new(&tiers, config.tier_interval, JobLimits::new(memory.job_bytes()));
        let broker = Arc::new(Broker {
            audit_copier: jobs.start_signing(config.audit_signer.clone()),
            admission: Admission::new(config.limits),
            arrivals: Arc::new(Arrivals::new(memory.request_bytes() / 4)),
            services: Arc::new(Services::new(config, node, tiers, jobs, memory)),
            connections: TaskTracker::new(),
            held_connections: Arc::new(Semaphore::new(HELD_CONNECTIONS_MAX)),
            shedding: Mutex::default(),
        });
        background::start(&broker.services, &broker.admission);
        broker.node().spawn_until_stopped(Arc::clone(&broker).watch());
        Ok(broker)
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.services.node
    }

    /// Extends the local tier to a directory.
    pub fn keep_on_disk(&self, directory: &std::path::Path, bytes_max: u64) -> std::io::Result<()> {
        self.services.tiers.keep_on_disk(directory, bytes_max)
    }

    /// Waits until this broker is a member, and the cluster has its settings and its history window.
    pub async fn joined(&self) -> Result<(), NodeError> {
        // A node that has failed answers no command, so this must not wait for one then.
        tokio::select! {
            biased;
            error = self.node().failed() => Err(error),
            joined = async { self.set_up().await?; self.lengthen_history().await } => joined,
        }
    }

    async fn lengthen_history(&self) -> Result<(), NodeError> {
        loop {
            self.node().joined().await?;
            let present_ms = self.node().state().history_ms();
            let wanted =
                self.services.config.history.unwrap_or(if present_ms == 0 { HISTORY_DEFAULT } else { Duration::ZERO });
            let window_ms = milliseconds(wanted);
            let set = command::Kind::SetHistory(SetHistory { window_ms, may_shorten: false });
            if window_ms <= present_ms || self.services.send_as_process(set).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Offers a new cluster its settings. Of several brokers that do, the first decides.
    async fn set_up(&self) -> Result<(), NodeError> {
        let BrokerConfig { founding_settings, history, .. } = &self.services.config;
        let history_ms = milliseconds(history.unwrap_or(HISTORY_DEFAULT));
        let set_up = command::Kind::SetUpCluster(SetUpCluster { settings: founding_settings.clone(), history_ms });
        loop {
            self.node().joined().await?;
            let state = self.node().state();
            let is_due = !founding_settings.is_empty() && !state.is_set_up() && state.format() >= SETTINGS_FORMAT;
            if !is_due || self.services.send_as_process(set_up.clone()).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Makes a user unless there is one of that name. Says whether the user now has this password.
    pub async fn ensure_user(&self, name: &str, password: &str) -> Result<bool, String> {
        let stored = scram::MECHANISMS.map(|it| scram::new_verifier(it, password, self.node().host().random_u128()));
        let change = UserChange { name: name.into(), stored: stored.into(), deleted: Vec::new() };
        let create = command::Kind::from(security_command::Kind::CreateUser(change));
        loop {
            // It is safe to repeat, and fails only while the cluster changes hands.
            if let Ok(outcome) = self.services.send_as_process(create.clone()).await {
                outcome.into_result().map_err(|refusal| refusal.message)?;
                let state = self.node().state();
                return Ok(state.verifiers(name).iter().all(|verifier| scram::accepts(verifier, password)));
            }
            self.node().joined().await.map_err(|error| error.to_string())?;
        }
    }

    /// Accepts clients until the broker stops.
    pub async fn serve(self: Arc<Self>, socket: TcpListener, listener: Arc<Listener>, protocol: Protocol) {
        while let Some(accepted) = self.services.closing.run_until_cancelled(socket.accept()).await {
            match accepted.and_then(|(socket, address)| socket.set_nodelay(true).map(|()| (socket, address))) {
                Ok((socket, address)) => {
                    self.accept(socket, address.ip().to_canonical().to_string(), &listener, protocol)
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(WATCH_INTERVAL).await;
                }
            }
        }
    }

    /// Serves one client as the first listener would, with no TLS and no login.
    pub fn connect(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Send + 'static, client_host: String) {
        self.connect_with(stream, client_host, Auth::None);
    }

    /// As [`Broker::connect`], for a client that must say who it is.
    pub fn connect_with(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        client_host: String,
        auth: Auth,
    ) {
        let name =
            self.services.config.member.endpoints.first().map(|first| first.listener.clone()).unwrap_or_default();
        self.accept(stream, client_host, &Listener::new(name, auth, None), Protocol::Kafka);
    }

    /// Serves one client in the background, or closes the stream if this broker cannot.
    fn accept(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        client_host: String,
        listener: &Arc<Listener>,
        protocol: Protocol,
    ) {
        if must_shed(self.node()) {
            return metrics::counter!("sakia_connections_refused_total", "reason" => "not-ready").increment(1);
        }
        if let Err(delay) = self.services.admit_connection(&client_host) {
            return self.close_after(stream, delay);
        }
        let Some(ticket) = self.admission.admit(&client_host) else { return };
        let displaced = ticket.displaced.clone();
        let connection = Connection {
            services: Arc::clone(&self.services),
            arrivals: Arc::clone(&self.arrivals),
            ticket,
            listener: Arc::clone(listener),
            host: client_host,
        };
        // Boxed, since each wrapper would otherwise hold room for a copy of it.
        let served: BoxFuture<'static, ()> = match protocol {
            Protocol::Kafka => Box::pin(connection.serve(stream)),
            Protocol::Registry => Box::pin(registry::serve(connection, stream)),
        };
        let served = displaced.run_until_cancelled_owned(served);
        let served = self.connections.track_future(self.shedding.lock().clone().run_until_cancelled_owned(served));
        self.node().spawn_until_stopped(async { _ = served.await });
    }

    /// Holds a connection unread before it closes, as Kafka does, so that its client does not come straight back.
    fn close_after(&self, stream: impl Send + 'static, delay: Duration) {
        metrics::counter!("sakia_connections_refused_total", "reason" => "quota").increment(1);
        if let Ok(place) = Arc::clone(&self.held_connections).try_acquire_owned() {
            self.node().spawn_until_stopped(async move {
                sleep(delay).await;
                drop((stream, place));
            });
        }
    }

    /// Steers clients away, answers what was received, and leaves the cluster.
    pub async fn stop(&self) {
        let alone = !has_peers(self.node());
        if !alone && timeout(STOP_STEP_TIMEOUT, self.node().drain()).await.is_ok() && !self.connections.is_empty() {
            self.services.hand_over();
            sleep(HAND_OVER).await;
        }
        self.services.closing.cancel();
        self.connections.close();
        let answered = timeout(STOP_STEP_TIMEOUT, self.connections.wait()).await.is_ok();
        let leave = async {
            self.node().note_refusal_counts().await;
            let _ = timeout(STOP_STEP_TIMEOUT / 2, self.audit_copier.finish()).await;
            self.node().leave().await;
        };
        if timeout(STOP_STEP_TIMEOUT, leave).await.is_err() || !answered {
            tracing::warn!("stopping with work unfinished; none of it was acknowledged");
        }
        if !alone {
            sleep(LEAVE_PAUSE).await;
        }
    }

    /// Sets the gauges that are labelled by names. Call it for each scrape, with a recorder of its own.
    pub fn record_named_metrics(&self) {
        self.services.held_producers.record();
        self.services.importer.record_named_metrics();
        self.services.validator.record_named_metrics();
        let series = self.services.groups.lags.lock().clone();
        series.record();
    }

    async fn watch(self: Arc<Self>) {
        let mut was_shedding = false;
        loop {
            self.services.groups.outage.observe(self.node());
            let is_shedding = must_shed(self.node());
            if is_shedding && !was_shedding && !self.connections.is_empty() {
                tracing::warn!("closing clients' connections, since the other brokers go on without this one");
            }
            was_shedding = is_shedding;
            if is_shedding {
                std::mem::take(&mut *self.shedding.lock()).cancel();
            }
            metrics::gauge!("sakia_ready").set(u8::from(self.node().readiness().is_ok()));
            metrics::gauge!("sakia_request_buffer_bytes").set(self.services.memory.requests.lent() as f64);
            sleep(WATCH_INTERVAL).await;
        }
    }
}
