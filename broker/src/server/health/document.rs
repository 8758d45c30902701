//! The health document, and the events between one and the next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use sakia_fleet::clip;
use sakia_fleet::report::documents::*;
use sakia_state::{Epoch, Now, State, proto};
use sakia_wal::NotReady;
use tokio::time::Instant;

use super::meters::{Meters, STORE_WINDOW};
use crate::server::Broker;

/// Two brokers hear each other on the bus within this time of knowing of each other.
const NEW_FOR: Duration = Duration::from_secs(3);

pub(super) struct Examiner {
    node_id: i32,
    host_name: String,
    settings: BTreeMap<String, String>,
    began: Instant,
    slots: VecDeque<(Instant, u64)>,
    /// Each member's node id and since when it has been known, by nonce.
    known: BTreeMap<u64, (i32, Instant)>,
    /// The nonces of the members, and of the missing brokers that were members beside this one.
    met: BTreeSet<u64>,
    led_epoch: Option<Epoch>,
    /// When the store last counted as lost, and why.
    trouble: Option<(Instant, String)>,
    stopping_since: Option<Instant>,
}

impl Examiner {
    pub fn new(node_id: i32, host_name: String, settings: BTreeMap<String, String>) -> Examiner {
        Examiner {
            node_id,
            host_name,
            settings,
            began: Instant::now(),
            slots: VecDeque::new(),
            known: BTreeMap::new(),
            met: BTreeSet::new(),
            led_epoch: None,
            trouble: None,
            stopping_since: None,
        }
    }

    pub fn examine(&mut self, broker: &Broker, state: &State, meters: &Meters) -> (Health, Vec<Event>) {
        let node = broker.node();
        let vitals = broker.vitals();
        let now = node.now();
        let slot = state.slot().0;
        let floor = node.journal().known_floor().checkpoint.0;
        let role = match state.sequencer() {
            Some(sequencer) if sequencer.nonce == node.nonce() => Role::Sequencer,
            _ if state.member(node.nonce()).is_some() => Role::Follower,
            _ => Role::Outsider,
        };
        let events = self.events(state, role, now);
        self.met = self.dialled(state, now.cluster_ms).map(proto::Member::nonce).collect();
        let not_ready = node.readiness().err();
        match &not_ready {
            Some(NotReady::Store(trouble)) => self.trouble = Some((Instant::now(), clip(trouble))),
            Some(NotReady::Stopping) => _ = self.stopping_since.get_or_insert_with(Instant::now),
            _ => {}
        }
        // It counts for as long as failed requests do, or a store that stalls each PUT would come and go with them.
        self.trouble.take_if(|(at, _)| at.elapsed().as_secs() >= STORE_WINDOW as u64);
        let collection = vitals.collection.filter(|_| role == Role::Sequencer);
        let own = member(node.member(), self.node_id, Standing::Member);
        let health = Health {
            host_id: String::new(),
            source: self.host_name.clone(),
            node_id: self.node_id,
            cluster: uuid::Uuid::from_u128(node.bucket().cluster_id()).to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            role,
            zone: own.zone,
            address: own.address,
            time_ms: now.wall_ms,
            uptime_ms: millis(self.began.elapsed()),
            journal: Journal {
                slot,
                slot_before: self.slot_before(slot),
                epoch: state.epoch().0,
                sequencer: state.sequencer().and_then(|it| state.member(it.nonce)).map(|it| it.node_id()),
                format: Some(Format { level: state.format(), supported: state.format_supported() }),
                lag_ms: millis(node.sequencer_silence()),
            },
            store: meters.store_health(self.trouble.as_ref().map(|(at, trouble)| match at.elapsed().as_secs() {
                0 => trouble.clone(),
                seconds => format!("{seconds} s ago, {trouble}"),
            })),
            stopping_for_ms: self.stopping_since.map(|since| millis(since.elapsed())),
            not_ready: not_ready.map(|reason| clip(&reason.to_string())),
            memory: Memory {
                buffer_bytes: vitals.buffer_bytes as u64,
                buffer_bytes_max: vitals.buffer_bytes_max as u64,
                cache_bytes: meters.latest().local_tier_bytes,
                cache_bytes_max: vitals.cache_bytes_max as u64,
                disk_bytes: meters.latest().disk_tier_bytes,
            },
            tiering: Tiering {
                backlog_bytes: state.untiered().bytes,
                backlog_extents: state.untiered().extents,
                interval_ms: millis(vitals.tier_interval),
                throttling: vitals.throttling,
            },
            gc: Collection {
                floor,
                backlog_entries: slot.saturating_sub(floor),
                unfinished_for_ms: collection.as_ref().map(|it| millis(it.finished_at.elapsed())),
                error: collection.and_then(|it| it.error).map(|error| clip(&error)),
            },
            damaged: (vitals.damaged.into_iter())
                .map(|it| Damage { key: it.key, reason: clip(&it.reason), topics: it.topics })
                .collect(),
            settings: self.settings.clone(),
            members: self.members(state, now.cluster_ms),
            findings: node.findings().standing().into_iter().map(|(it, evidence)| (it.id().into(), evidence)).collect(),
            links: None,
        };
        (health, events)
    }

    /// The brokers that may be dialled. An evicted one is among them: if it still runs, its observers should hear what
    /// the others know. But one that was evicted before this broker joined may run on another copy of the store (R15).
    pub fn dialled<'state>(&self, state: &'state State, now_ms: i64) -> impl Iterator<Item = &'state proto::Member> {
        let evicted = state.missing_members(now_ms).filter_map(|gone| gone.member.as_ref());
        state.members().map(|it| &*it.member).chain(evicted.filter(|member| self.met.contains(&member.nonce())))
    }

    fn slot_before(&mut self, slot: u64) -> u64 {
        let is_old = |(at, _): &(Instant, u64)| millis(at.elapsed()) >= SLOT_BEFORE_MS;
        self.slots.push_back((Instant::now(), slot));
        while self.slots.get(1).is_some_and(is_old) {
            self.slots.pop_front();
        }
        self.slots.front().filter(|it| is_old(it)).map_or(0, |(_, slot)| *slot)
    }

    /// Only the sequencer reports them, so each is reported once.
    fn events(&mut self, state: &State, role: Role, now: Now) -> Vec<Event> {
        let time_ms = now.wall_ms;
        let event = |kind: &str, node_id| Event { kind: kind.into(), node_id, slot: state.slot().0, time_ms };
        let mut events = Vec::new();
        if role == Role::Sequencer && self.led_epoch.replace(state.epoch()) != Some(state.epoch()) {
            events.push(event("takeover", self.node_id));
        }
        let is_first = self.slots.is_empty();
        let mut before = std::mem::take(&mut self.known);
        for member in state.members() {
            let known = before.remove(&member.member.nonce());
            events.extend((known.is_none() && !is_first).then(|| event("joined", member.node_id())));
            self.known.insert(member.member.nonce(), known.unwrap_or((member.node_id(), Instant::now())));
        }
        for (node_id, _) in before.into_values() {
            let was_evicted = state.missing_members(now.cluster_ms).any(|gone| gone.node_id == node_id);
            events.push(event(if was_evicted { "evicted" } else { "left" }, node_id));
        }
        if role == Role::Sequencer { events } else { Vec::new() }
    }

    fn members(&self, state: &State, now_ms: i64) -> Vec<Member> {
        let live = state.members().map(|it| {
            let is_new = self.known.get(&it.member.nonce()).is_none_or(|(_, since)| since.elapsed() < NEW_FOR);
            let standing = match (it.draining, is_new) {
                (true, _) => Standing::Draining,
                (false, true) => Standing::New,
                (false, false) => Standing::Member,
            };
            member(&it.member, it.node_id(), standing)
        });
        let evicted = state.missing_members(now_ms).filter_map(|it| {
            let gone = it.member.as_ref()?;
            let mut listed = member(gone, it.node_id, Standing::Evicted);
            // Observers fall back on these endpoints.
            listed.endpoint.take_if(|_| !self.met.contains(&gone.nonce()));
            Some(listed)
        });
        live.chain(evicted).collect()
    }
}

fn member(member: &proto::Member, node_id: i32, standing: Standing) -> Member {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| clip(text));
    let address = member.endpoints.first().map(|proto::Endpoint { host, port, .. }| {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    });
    Member {
        node_id,
        zone: unless_empty(&member.zone),
        address: address.unwrap_or_default(),
        endpoint: unless_empty(&member.fleet_endpoint),
        standing,
    }
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sakia_wal::Finding;

    #[test]
    fn the_doctor_has_a_check_for_each_finding_of_a_broker() {
        let reported: BTreeSet<&str> = Finding::ALL.iter().map(|finding| finding.id()).collect();
        assert_eq!(reported, sakia_fleet::judge::finding_ids().collect());
    }
}
