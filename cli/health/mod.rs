//! Gathers a running broker's health as plain values, and hands it to the fleet's exporter.
//!
//! It only reads: the replica, which takes no lock, and the metrics that the broker records anyway.

mod catalog;
mod document;
mod meters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusHandle;
use parking_lot::Mutex;
use sakia_broker::Broker;
use sakia_fleet::bus::Endpoint;
use sakia_fleet::export::{Exporter, Listener};
use sakia_state::State;
use sakia_state::proto::Member;
use tokio::task::{JoinHandle, block_in_place};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::catalog::{Catalog, Surveyor};
use self::document::Examiner;
use self::meters::Meters;
use crate::host;
use crate::settings::Settings;

const INTERVAL: Duration = Duration::from_secs(1);
/// A change of membership is published at once, but a storm of them no more often than this.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const CATALOG_INTERVAL: Duration = Duration::from_secs(2);
/// A survey that is slow, because the cluster is large, rests for this many times as long as it took.
const REST_FACTOR: u32 = 20;
const RECHECK_MAX: Duration = Duration::from_secs(30);

pub struct Reporting {
    stop: CancellationToken,
    task: JoinHandle<()>,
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

/// The settings on which brokers should agree. Only those named here reach the bus, so a secret cannot.
async fn shared_settings(settings: &Settings) -> BTreeMap<String, String> {
    let shared = [
        ("auth", format!("{:?}", settings.security.auth).to_lowercase()),
        ("auto-create-topics", settings.auto_create_topics.to_string()),
        ("default-partitions", settings.default_partitions.to_string()),
        ("put-budget", settings.puts_per_second().await.map_or("unlimited".into(), |puts| puts.to_string())),
        ("sse-kms-key", if settings.sse_kms_key.is_some() { "set" } else { "unset" }.into()),
        ("tier-interval", humantime::format_duration(settings.tier_interval).to_string()),
    ];
    shared.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Starts reporting, once the broker is a member and so has a node id.
pub async fn start(
    broker: &Arc<Broker>,
    settings: &Settings,
    listener: &Listener,
    metrics: PrometheusHandle,
) -> anyhow::Result<Reporting> {
    let node = broker.node();
    let shared = shared_settings(settings).await;
    let node_id = node.when(|state| state.member(node.nonce()).map(|member| member.node_id())).await;
    let mut examiner = Examiner::new(node_id, shared);
    let meters = Meters::new(metrics);
    let first = examiner.examine(broker, &broker.node().state(), &meters).0;
    let exporter = Exporter::start(listener, &host::machine_id(), first)?;
    let catalog = Arc::default();
    broker.node().spawn_until_stopped(survey(Arc::clone(broker), Arc::clone(&catalog)));
    broker.node().spawn_until_stopped(recheck_damage(Arc::clone(broker)));
    let reporter = Reporter { broker: Arc::clone(broker), exporter, examiner, meters, catalog, catalog_sent_at: None };
    let stop = CancellationToken::new();
    Ok(Reporting { task: tokio::spawn(reporter.run(stop.clone())), stop })
}

impl Reporting {
    /// Tells the bus that this broker has left.
    pub async fn finish(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

impl Reporter {
    /// It takes its turns on the broker's own runtime, so health goes stale if that stands still.
    async fn run(mut self, stop: CancellationToken) {
        let node = Arc::clone(self.broker.node());
        let standing = |state: &State| (state.leader_epoch(), state.epoch());
        let mut due = Instant::now() + INTERVAL;
        while !stop.is_cancelled() {
            let state = node.state();
            let is_due = Instant::now() >= due;
            if is_due {
                due = (due + INTERVAL).max(Instant::now() + INTERVAL / 2);
            }
            block_in_place(|| self.report(&state, is_due));
            let reported = standing(&state);
            drop(state);
            let changed = async {
                sleep(PAUSE_MIN).await;
                node.when(|state| (standing(state) != reported).then_some(())).await;
            };
            stop.run_until_cancelled(timeout(due.saturating_duration_since(Instant::now()), changed)).await;
        }
        block_in_place(|| self.exporter.close());
    }

    fn report(&mut self, state: &State, is_due: bool) {
        let node = self.broker.node();
        if is_due {
            self.meters.read();
            self.exporter.telemetry(self.meters.traffic(node.host().now_ms()), &self.meters.store_use());
        }
        let (health, events) = self.examiner.examine(&self.broker, state, &self.meters);
        self.exporter.health(health);
        events.iter().for_each(|event| self.exporter.event(event));
        self.exporter.mirror_to(&other_listeners(state, node.member(), node.host().now_ms()));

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

/// An evicted broker is among them: if it still runs, its observers should hear what the others know.
fn other_listeners(state: &State, own: &Member, now_ms: i64) -> BTreeSet<Endpoint> {
    let evicted = state.missing_members(now_ms).filter_map(|gone| gone.member.as_ref());
    let others = state.members().map(|it| &*it.member).chain(evicted);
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
            let catalog = block_in_place(|| surveyor.survey(&node.state(), node.host().now_ms(), began));
            *latest.lock() = Some(Arc::new(catalog));
            sleep(INTERVAL.max(began.elapsed() * REST_FACTOR)).await;
        }
        *latest.lock() = None;
    }
}

async fn recheck_damage(broker: Arc<Broker>) {
    let mut pause = INTERVAL;
    loop {
        sleep(pause).await;
        broker.recheck_damage().await;
        pause = if broker.vitals().damaged.is_empty() { INTERVAL } else { RECHECK_MAX.min(pause * 3 / 2) };
    }
}
