//! A broker's side of the bus: plain values in, keyed samples out. No method but `close` ever waits for the bus.
//!
//! Zenoh cannot add connections to an open session, and scouting is off. So each broker listens, and publishes as a
//! client at every other broker's listener. Listeners are not connected to each other, so an observer at any one of
//! them hears every broker exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ring::rand::{SystemRandom, generate};
use serde::Serialize;
use ulid::Ulid;

use crate::bundle::Bundler;
pub use crate::bundle::Gather;
use crate::bus::outlet::{Destination, Outlet, OutletContext, Publication};
use crate::bus::seal::{Body, Exposure};
use crate::bus::session::Session;
use crate::bus::{Bus, BusError, Endpoint, Identity, Watch};
use crate::keys::{self, Class, Source};
use crate::names;
use crate::registry::{self, Qos, Subject};
use crate::report::documents::*;
use crate::served;

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// A broker's listener outlives its membership, and an observer there must not take the others for gone.
const MIRROR_LINGER: Duration = Duration::from_secs(3);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A broker's own session, which observers and the other brokers connect to.
#[derive(Clone)]
pub struct Listener {
    bus: Bus,
    session: Session,
    identity: Arc<Identity>,
    exposure: Exposure,
}

impl Listener {
    /// With no endpoint, only this process hears it. `has_logins` says that Kafka clients must log in to learn names.
    pub fn open(
        bus: Bus,
        endpoint: Option<&Endpoint>,
        identity: Identity,
        has_logins: bool,
    ) -> Result<Listener, BusError> {
        let is_guarded = !bus.scouts() && endpoint.is_none_or(|endpoint| bus.is_guarded(endpoint));
        let exposure = match (has_logins, is_guarded) {
            (false, _) => Exposure::NoLogins,
            (true, true) => Exposure::Guarded,
            (true, false) => Exposure::Open,
        };
        let session = bus.listen(&identity.listener_id(exposure), endpoint)?;
        Ok(Listener { session, bus, identity: Arc::new(identity), exposure })
    }

    pub fn withholds_names(&self) -> bool {
        self.exposure == Exposure::Open
    }

    pub fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    pub fn base(&self) -> &str {
        self.bus.base()
    }

    /// Hears what an observer at this listener would.
    pub fn watch(&self) -> Watch {
        Watch::on(self.bus.clone(), self.session.clone())
    }
}

pub struct Exporter {
    context: Arc<OutletContext>,
    /// This broker's own listener, and its router if it has one.
    fixed: Vec<Outlet>,
    mirrors: BTreeMap<Endpoint, Outlet>,
    /// Since when each mirror that lingers has not been wanted.
    unwanted: BTreeMap<Endpoint, Instant>,
    alerts: BTreeMap<String, Alert>,
    bundler: Arc<Bundler>,
    refreshed_at: Option<Instant>,
    history: VecDeque<Traffic>,
    round: u64,
    dropped: u64,
}

impl Exporter {
    /// `machine_id` is anything that tells this host from others and survives a restart. Only a digest is published.
    pub fn start(listener: &Listener, machine_id: &str, first: Health, gather: Gather) -> Result<Exporter, BusError> {
        let bundler = Arc::new(Bundler::new(gather));
        let asked = Arc::clone(&bundler);
        let source = Source { origin: keys::origin(machine_id), node_id: first.node_id };
        let mut exporter = Exporter {
            context: Arc::new(OutletContext {
                bus: listener.bus.clone(),
                source,
                retained: Default::default(),
                identity: Arc::clone(&listener.identity),
                has_logins: listener.exposure != Exposure::NoLogins,
                bundle: Box::new(move || asked.bundle()),
            }),
            bundler,
            fixed: Vec::new(),
            mirrors: BTreeMap::new(),
            unwanted: BTreeMap::new(),
            alerts: BTreeMap::new(),
            refreshed_at: None,
            history: VecDeque::new(),
            round: 0,
            dropped: 0,
        };
        exporter.offer_procedure(served::INTROSPECT, registry::introspect().into_bytes());
        exporter.offer_procedure(served::DESCRIBE, registry::describe().to_string().into_bytes());
        exporter.offer_history();
        exporter.health(first);
        exporter.fixed.push(Outlet::start(&exporter.context, Destination::Own(listener.session.clone()))?);
        if let routers @ [_, ..] = listener.bus.endpoints() {
            exporter.fixed.push(Outlet::start(&exporter.context, Destination::Router(routers.to_vec()))?);
        }
        Ok(exporter)
    }

    /// Publishes at these brokers' listeners from now on, and soon at no others.
    pub fn mirror_to(&mut self, endpoints: &BTreeSet<Endpoint>) {
        self.mirrors.retain(|endpoint, _| {
            endpoints.contains(endpoint)
                || self.unwanted.entry(endpoint.clone()).or_insert_with(Instant::now).elapsed() < MIRROR_LINGER
        });
        self.unwanted.retain(|endpoint, _| self.mirrors.contains_key(endpoint) && !endpoints.contains(endpoint));
        for endpoint in endpoints.iter().filter(|it| !self.context.bus.endpoints().contains(it)) {
            if self.mirrors.len() < MIRRORS_MAX && !self.mirrors.contains_key(endpoint) {
                match Outlet::start(&self.context, Destination::Broker(endpoint.clone())) {
                    Ok(outlet) => _ = self.mirrors.insert(endpoint.clone(), outlet),
                    Err(error) => tracing::warn!(%error, %endpoint, "cannot publish health there"),
                }
            }
        }
    }

    /// Publishes the health document, and the alerts that follow from it. It is due every second.
    pub fn health(&mut self, mut health: Health) {
        health.host_id = self.context.source.origin.clone();
        health.node_id = self.context.source.node_id;
        health.links = Some(self.links(&health.members));
        if !health.is_to_list(&health.members) {
            health.members.clear();
        }
        let is_due = self.refreshed_at.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL);
        let mut batch = vec![self.put(&registry::HEALTH, "", &health)];
        if is_due {
            self.refreshed_at = Some(Instant::now());
            batch.push(self.put(&registry::SENSOR, "", &registry::sensor(&health.version)));
        }
        let mut resolved = std::mem::take(&mut self.alerts);
        for mut alert in crate::judge::alerts(&health).into_iter().take(registry::ALERT.cardinality / 2) {
            let hash = alert.hash();
            let before = resolved.remove(&hash);
            alert.since_ms = before.as_ref().map_or(health.time_ms, |before| before.since_ms);
            if is_due || before.is_none() {
                batch.push(self.put(&registry::ALERT, &hash, &alert));
            }
            self.alerts.insert(hash, alert);
        }
        batch.extend(resolved.keys().map(|hash| self.publication(&registry::ALERT, hash, None)));
        self.send(batch);
        self.bundler.note(health, self.alerts.values().cloned(), resolved.into_values());
    }

    fn links(&self, members: &[Member]) -> Links {
        let mut links = Links::default();
        for member in members {
            let endpoint = member.endpoint.as_ref().and_then(|text| text.parse().ok());
            match endpoint.and_then(|endpoint| self.mirrors.get(&endpoint)).map(Outlet::reached) {
                Some(Some(_)) => links.heard_by.push(member.node_id),
                Some(None) => links.unheard_by.push(member.node_id),
                None => {}
            }
        }
        let reached = self.fixed.iter().find_map(Outlet::reached);
        let router = reached.map(|(endpoint, id)| RouterLink { endpoint: endpoint.to_string(), id: Some(id) });
        let wanted = self.context.bus.endpoints().first().map(|it| RouterLink { endpoint: it.to_string(), id: None });
        Links { router: router.or(wanted), ..links }
    }

    /// It is due every second.
    pub fn telemetry(&mut self, traffic: Traffic, store: &StoreUse) {
        self.send(vec![self.put(&registry::TRAFFIC, "", &traffic), self.put(&registry::STORE, "", store)]);
        if self.history.len() == HISTORY_POINTS {
            self.history.pop_front();
        }
        self.history.push_back(traffic);
        self.offer_history();
    }

    /// Publishes one round, which is due every two seconds on the sequencer. The most telling come first in each list.
    pub fn catalog(&mut self, inventory: &Inventory, topics: &[Topic], groups: &[Group]) {
        self.round += 1;
        let round = self.round;
        let topics = &topics[..topics.len().min(LISTED_MAX)];
        let groups = &groups[..groups.len().min(LISTED_MAX)];
        let topics_listed = topics.len() as u64;
        let groups_listed = groups.len() as u64;
        let lag_growing_for_ms = Some(groups.iter().filter_map(|group| group.growing_for_ms).max().unwrap_or_default());
        let topics = topics.iter().map(|it| self.put(&registry::TOPIC, &it.name, &Topic { round, ..it.clone() }));
        let groups = groups.iter().map(|it| self.put(&registry::GROUP, &it.name, &Group { round, ..it.clone() }));
        let inventory = Inventory { round, topics_listed, groups_listed, lag_growing_for_ms, ..inventory.clone() };
        let batch = topics.chain(groups).chain([self.put(&registry::INVENTORY, "", &inventory)]).collect();
        self.send(batch);
    }

    /// This broker is no longer the sequencer.
    pub fn retire_catalog(&mut self) {
        self.send(vec![self.publication(&registry::INVENTORY, "", None)]);
    }

    pub fn event(&mut self, event: &Event) {
        let subject = if event.kind == "takeover" { &registry::TAKEOVER } else { &registry::MEMBERSHIP };
        let random = generate(&SystemRandom::new()).map_or(0, |random| u128::from_le_bytes(random.expose()));
        let id = Ulid::from_parts(event.time_ms.cast_unsigned(), random);
        self.send(vec![self.put(subject, &format!("{id}").to_ascii_lowercase(), event)]);
    }

    /// How many batches of samples found an outlet's queue full since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// Retires this broker's state, so that observers know that it left and did not die. It waits a second at most.
    pub fn close(mut self) {
        let state = self.context.retained.within(&self.context.source.key(self.context.bus.base(), Class::State, "**"));
        let retired = |Publication { key, .. }: Publication| {
            let named = self.context.identity.seal(&key, None);
            Publication { key, unnamed: Some(named.clone()), named, qos: Qos::Transition }
        };
        let retired = state.into_iter().map(retired).collect();
        self.send(retired);
        let threads: Vec<_> = self.fixed.into_iter().chain(self.mirrors.into_values()).map(Outlet::finish).collect();
        let began = Instant::now();
        while began.elapsed() < CLOSE_TIMEOUT && !threads.iter().all(|thread| thread.is_finished()) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn put(&self, subject: &Subject, name: &str, document: &impl Serialize) -> Publication {
        self.publication(subject, name, Some(serde_json::to_vec(document).unwrap_or_default().into()))
    }

    fn publication(&self, subject: &Subject, name: &str, payload: Option<Arc<[u8]>>) -> Publication {
        let key = self.context.source.key(self.context.bus.base(), subject.class, &subject.path_for(name));
        let seal = |payload| self.context.identity.seal(&key, payload);
        let unnamed = match &payload {
            Some(payload) => names::withhold(subject.kind, payload).map(|payload| seal(Some(payload.into()))),
            None => Some(seal(None)),
        };
        let publication = Publication { named: seal(payload), unnamed, key, qos: subject.qos };
        if subject.class == Class::State {
            self.context.retained.keep(&publication, Some(subject.ttl));
        }
        publication
    }

    fn offer_history(&mut self) {
        let history = History { points: self.history.iter().cloned().collect() };
        self.offer_procedure(registry::HISTORY, serde_json::to_vec(&history).unwrap_or_default());
    }

    fn offer_procedure(&self, path: &str, reply: Vec<u8>) {
        let key = self.context.source.key(self.context.bus.base(), Class::Rpc, path);
        let named = Body { payload: Some(reply.into()), ..Body::default() };
        self.context
            .retained
            .keep(&Publication { key, unnamed: Some(named.clone()), named, qos: Qos::Refreshed }, None);
    }

    fn send(&mut self, batch: Vec<Publication>) {
        let batch = batch.into();
        self.dropped += self.fixed.iter().chain(self.mirrors.values()).filter(|it| !it.offer(&batch)).count() as u64;
    }
}
