//! Gathers a running broker's health as plain values, and hands it to the fleet's exporter.
//!
//! It only reads: the replica, which takes no lock, the metrics that the broker records anyway, and each member's key
//! once. It needs a runtime with several threads, as Zenoh does.

mod catalog;
mod document;
mod meters;
mod queues;
mod totals;
mod vouch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_fleet::bus::{BusError, Endpoint};
use sakia_fleet::clip;
use sakia_fleet::export::{Exporter, Listener};
use sakia_state::State;
use sakia_state::proto::Member;
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::catalog::{Catalog, Surveyor};
use self::document::Examiner;
use self::meters::Meters;
pub use self::totals::{SECONDS_BUCKETS, Totals};
use super::Broker;

const INTERVAL: Duration = Duration::from_secs(1);
/// A change of membership is published at once, but a storm of them no more often than this.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const CATALOG_INTERVAL: Duration = Duration::from_secs(2);
/// A survey that is slow, because the cluster is large, pauses for this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

pub struct HealthConfig {
    pub bus: Listener,
    pub totals: Totals,
    pub host_name: String,
    /// Tells this host from others, across restarts. Only a digest of it is published.
    pub machine_id: String,
    /// The settings on which brokers should agree, by name. They are published, so none may be a secret.
    pub settings: BTreeMap<String, String>,
    /// All settings, as a bundle may show them.
    pub shareable_settings: BTreeMap<String, String>,
    /// Gives Prometheus text that names nothing, for a bundle.
    pub shareable_metrics: Box<dyn Fn() -> String + Send + Sync>,
}

pub struct Reporting {
    stop: CancellationToken,
    finished: oneshot::Receiver<()>,
}

struct Reporter {
    broker: Arc<Broker>,
    exporter: Exporter,
    examiner: Examiner,
    meters: Meters,
    /// The newest survey, while this broker is the sequencer.
    catalog: Arc<Mutex<Option<Arc<Catalog>>>>,
    catalog_sent_at: Option<Instant>,
}

/// Starts reporting, once the broker is a member and so has a node id.
pub async fn start(broker: &Arc<Broker>, config: HealthConfig) -> Result<Reporting, BusError> {
    let node = broker.node();
    let node_id = node.when(|state| state.member(node.nonce()).map(|member| member.node_id())).await;
    let mut examiner = Examiner::new(node_id, config.host_name, config.settings);
    let meters = Meters::new(config.totals);
    let (first, _) = examiner.examine(broker, &node.state(), &meters);
    let asked = Arc::clone(node);
    let gather = move || {
        metrics::counter!("sakia_fleet_bundles_total").increment(1);
        let state = asked.state();
        let of_cluster = state.cluster_overrides().iter().map(|(name, value)| (format!("cluster.{name}"), clip(value)));
        (config.shareable_settings.clone().into_iter().chain(of_cluster).collect(), (config.shareable_metrics)())
    };
    metrics::counter!("sakia_fleet_bundles_total").increment(0);
    let exporter = Exporter::start(&config.bus, &config.machine_id, first, Box::new(gather))?;
    node.spawn_until_stopped(vouch::vouch_for_members(Arc::clone(node), Arc::clone(config.bus.identity())));
    let catalog = Arc::default();
    node.spawn_until_stopped(survey(Arc::clone(broker), Arc::clone(&catalog)));
    let reporter = Reporter { broker: Arc::clone(broker), exporter, examiner, meters, catalog, catalog_sent_at: None };
    let stop = CancellationToken::new();
    let (finish, finished) = oneshot::channel();
    let reporting = reporter.run(stop.clone());
    // It outlives the node, to say that the broker has left.
    node.host().spawn(Box::pin(async move {
        reporting.await;
        let _ = finish.send(());
    }));
    Ok(Reporting { stop, finished })
}

impl Reporting {
    /// Waits until a health document that was made after this call has had time to reach the observers.
    pub async fn next_report(&self) {
        sleep(INTERVAL + INTERVAL / 2).await;
    }

    /// Tells the bus that this broker has left.
    pub async fn finish(self) {
        self.stop.cancel();
        let _ = self.finished.await;
    }
}

impl Reporter {
    /// It takes its turns on the broker's own runtime, so health goes stale if that stands still.
    async fn run(mut self, stop: CancellationToken) {
        let node = Arc::clone(self.broker.node());
        let epochs = |state: &State| (state.leader_epoch(), state.epoch());
        let mut due = Instant::now() + INTERVAL;
        while !stop.is_cancelled() {
            let state = node.state();
            let is_due = Instant::now() >= due;
            if is_due {
                due = (due + INTERVAL).max(Instant::now() + INTERVAL / 2);
            }
            block_in_place(|| self.report(&state, is_due));
            let reported = epochs(&state);
            drop(state);
            let changed = async {
                sleep(PAUSE_MIN).await;
                node.when(|state| (epochs(state) != reported).then_some(())).await;
            };
            stop.run_until_cancelled(timeout(due.saturating_duration_since(Instant::now()), changed)).await;
        }
        block_in_place(|| self.exporter.close());
    }

    fn report(&mut self, state: &State, is_due: bool) {
        let node = self.broker.node();
        if is_due {
            self.meters.read();
            self.exporter.telemetry(self.meters.traffic(node.now().wall_ms), &self.meters.store_use());
        }
        let (health, events) = self.examiner.examine(&self.broker, state, &self.meters);
        self.exporter.health(health);
        events.iter().for_each(|event| self.exporter.event(event));
        self.exporter.mirror_to(&other_listeners(self.examiner.dialled(state, node.now().cluster_ms), node.member()));

        let catalog = self.catalog.lock().clone().filter(|_| node.is_sequencer());
        match (catalog, self.catalog_sent_at) {
            (Some(catalog), sent_at) if sent_at.is_none_or(|at| at.elapsed() + INTERVAL / 2 >= CATALOG_INTERVAL) => {
                self.catalog_sent_at = Some(Instant::now());
                self.exporter.catalog(&catalog.inventory, &catalog.topics, &catalog.groups);
            }
            (None, Some(_)) => {
                self.catalog_sent_at = None;
                self.exporter.retire_catalog();
            }
            _ => {}
        }
        metrics::counter!("sakia_fleet_dropped_batches_total").increment(self.exporter.take_dropped());
    }
}

fn other_listeners<'state>(others: impl Iterator<Item = &'state Member>, own: &Member) -> BTreeSet<Endpoint> {
    let reachable = |member: &Member| {
        let endpoint: Endpoint = member.fleet_endpoint.parse().ok()?;
        // Another host's loopback address would lead to this host.
        (!endpoint.is_loopback() || member.process.as_ref()?.host == own.process.as_ref()?.host).then_some(endpoint)
    };
    others.filter(|member| member.fleet_endpoint != own.fleet_endpoint).filter_map(reachable).collect()
}

async fn survey(broker: Arc<Broker>, latest: Arc<Mutex<Option<Arc<Catalog>>>>) {
    let node = broker.node();
    loop {
        node.when(|state| state.is_sequencer(node.nonce()).then_some(())).await;
        let mut surveyor = Surveyor::default();
        while node.is_sequencer() {
            let began = Instant::now();
            let mut catalog = block_in_place(|| surveyor.survey(&node.state(), node.now(), began));
            catalog.list_imports(&broker.services.importer.statuses());
            *latest.lock() = Some(Arc::new(catalog));
            sleep(INTERVAL.max(began.elapsed() * PAUSE_FACTOR)).await;
        }
        *latest.lock() = None;
    }
}
