//! A mock fleet, as the observations that a watch of it would make. The same seed gives the same samples.

mod scenarios;

use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;

pub use self::scenarios::fault_names;
use crate::keys::{self, Class, Source};
use crate::observation::{Marks, Observation, Sample, Seen, Via};
use crate::registry::{self, Subject};
use crate::report::documents::*;
use crate::report::explored::Plan;
use crate::served::{DESCRIBE, INTROSPECT};

pub const BASE: &str = "synthetic";
pub const BROKERS_MAX: usize = 2000;
const ENTRIES_PER_S: u64 = 10;
const TOPIC_NAME: &str = "orders";

/// What a user asks for.
pub struct Wanted {
    pub base: String,
    pub brokers: usize,
    pub zones: Vec<String>,
    pub fault: Option<String>,
    pub seed: u64,
    pub seconds: u64,
    /// The fleet's wall time at its start.
    pub start_ms: i64,
    /// It goes on a bus, where no observer can prove its samples.
    pub is_live: bool,
}

/// The fleet at its start. A scenario changes it, and each second's samples follow from it.
pub struct Mock {
    pub plan: Plan,
    /// The sequencer is the first. Each is without its list of members.
    healths: Vec<Health>,
    members: Vec<Member>,
    inventory: Inventory,
    group: Group,
    /// The broker that has the fault. It is not the sequencer, unless that is alone.
    victim: usize,
    /// The victim holds its token, and says nothing.
    is_frozen: bool,
    /// Brokers that have neither a token nor samples.
    is_down: Vec<bool>,
    schemas: String,
    victim_schemas: Value,
    tamper: Option<Tamper>,
}

/// Turns the victim's `sensor` into what it sends in its place, every second.
type Tamper = fn(Sample) -> Vec<Sample>;

impl Mock {
    pub fn new(wanted: &Wanted) -> Result<Mock, String> {
        let Wanted { base, brokers, zones, seed, seconds, .. } = wanted;
        if !(1..=BROKERS_MAX).contains(brokers) {
            return Err(format!("a generated fleet has from 1 to {BROKERS_MAX} brokers"));
        }
        let plan = Plan {
            base: base.clone(),
            brokers: *brokers,
            zones: zones.iter().take(*brokers).cloned().collect(),
            seed: *seed,
            seconds: *seconds,
            fault: None,
            node_id: None,
            check: None,
        };
        let member = |node_id: usize| {
            let host = format!("broker-{node_id}.synthetic.invalid");
            Member {
                node_id: node_id as i32,
                zone: zones.iter().cycle().nth(node_id - 1).cloned(),
                address: format!("{host}:9092"),
                // Observers fall back on the members' endpoints, and there is nothing at these.
                endpoint: None,
                standing: Standing::Member,
            }
        };
        let members: Vec<_> = (1..=*brokers).map(member).collect();
        let mut mock = Mock {
            healths: members.iter().map(|member| first_health(wanted, member)).collect(),
            members,
            inventory: Inventory {
                topics: 1,
                topics_listed: 1,
                partitions: 12,
                groups: 1,
                groups_listed: 1,
                lag_growing_for_ms: Some(0),
                wal_bytes: 40 << 20,
                remote_bytes: 90 << 30,
                wal_oldest_ms: Some(20_000),
                ..Inventory::default()
            },
            group: Group {
                name: "billing".into(),
                members: 3,
                coordinator: Some(1),
                topics: vec![TopicLag { topic: TOPIC_NAME.into(), ..TopicLag::default() }],
                ..Group::default()
            },
            victim: (brokers - 1).checked_sub(1).map_or(0, |last| 1 + noise(*seed, "victim", last as u64 + 1) as usize),
            is_frozen: false,
            is_down: vec![false; *brokers],
            schemas: registry::describe().to_string(),
            victim_schemas: registry::describe(),
            tamper: None,
            plan,
        };
        if let Some(name) = &wanted.fault {
            scenarios::apply(&mut mock, name, wanted.is_live)?;
        }
        Ok(mock)
    }

    /// A survey, and then each broker's samples of each second, spread over that second.
    pub fn observations(self) -> impl Iterator<Item = Observation> {
        let mock = Rc::new(self);
        let count = mock.healths.len();
        let introspect = registry::introspect();
        let at = |t_us, seen| Observation { t_us, seen };
        let surveyed = Rc::clone(&mock);
        let survey =
            (0..count).flat_map(move |index| [surveyed.greeting(index, &introspect), surveyed.round(index, 0)]);
        let survey = survey.flatten().map(Seen::Sample);
        let end_us = mock.plan.seconds.saturating_mul(1_000_000);
        let turns = (1..=mock.plan.seconds).flat_map(move |second| (0..count).map(move |index| (second, index)));
        let rounds = turns.flat_map(move |(second, index)| {
            let t_us = (second - 1) * 1_000_000 + (index as u64 + 1) * 1_000_000 / count as u64;
            mock.round(index, second).into_iter().map(move |sample| at(t_us, Seen::Sample(sample)))
        });
        let survey = [Seen::Connected].into_iter().chain(survey).chain([Seen::Surveyed]);
        survey.map(move |seen| at(0, seen)).chain(rounds).chain([at(end_us, Seen::Tick)])
    }

    fn sample(&self, index: usize, class: Class, path: &str, via: Via, bytes: Vec<u8>) -> Sample {
        let Health { host_id, node_id, .. } = &self.healths[index];
        let key = Source { origin: host_id.clone(), node_id: *node_id }.key(&self.plan.base, class, path);
        Sample { key, via, bytes, marks: Marks { is_synthetic: true, ..Marks::default() }, ..Sample::default() }
    }

    fn put(&self, index: usize, subject: &Subject, name: &str, document: &impl Serialize) -> Sample {
        let bytes = serde_json::to_vec(document).unwrap_or_default();
        self.sample(index, subject.class, &subject.path_for(name), Via::Publication, bytes)
    }

    /// A broker's answers, and then its token.
    fn greeting(&self, index: usize, introspect: &str) -> Vec<Sample> {
        let schemas = if index == self.victim { self.victim_schemas.to_string() } else { self.schemas.clone() };
        let history = serde_json::to_string(&History { points: vec![self.traffic(index, 0)] }).unwrap_or_default();
        let replies = [(INTROSPECT, introspect.into()), (DESCRIBE, schemas), (registry::HISTORY, history)];
        let took_us = Some(300 + noise(self.plan.seed, ("latency", index), 700));
        let reply = |(path, text): (_, String)| Sample {
            took_us,
            ..self.sample(index, Class::Rpc, path, Via::Reply, text.into())
        };
        let token = self.sample(index, Class::State, registry::ALIVE, Via::Token, Vec::new());
        replies.map(reply).into_iter().chain([token]).filter(|_| !self.is_down[index]).collect()
    }

    fn traffic(&self, index: usize, second: u64) -> Traffic {
        let load = 1.0 + noise(self.plan.seed, (index, second), 1000) as f64 / 4000.0;
        Traffic {
            time_ms: self.healths[index].time_ms.saturating_add_unsigned(second * 1000),
            produced_bytes_per_s: (4e6 * load).round(),
            fetched_bytes_per_s: (8e6 * load).round(),
            requests_per_s: (400.0 * load).round(),
            connections: 40,
            ack: Some(Latency { count: 200, p50_ms: (90.0 * load).round(), p99_ms: (220.0 * load).round() }),
        }
    }

    fn round(&self, index: usize, second: u64) -> Vec<Sample> {
        if self.is_down[index] || self.is_frozen && index == self.victim {
            return Vec::new();
        }
        let traffic = self.traffic(index, second);
        let mut health = self.healths[index].clone();
        let alerts = crate::judge::alerts(&health);
        health.time_ms = traffic.time_ms;
        health.uptime_ms += second * 1000;
        health.journal.slot += second * ENTRIES_PER_S;
        health.journal.slot_before += second * ENTRIES_PER_S;
        if health.is_to_list(&self.members) {
            health.members = self.members.clone();
        }
        let store =
            StoreUse { puts_per_s: 10.0, billed: Some(false), produced_bytes_per_s: 4.5e6, ..StoreUse::default() };
        let mut samples = vec![
            self.put(index, &registry::HEALTH, "", &health),
            self.put(index, &registry::TRAFFIC, "", &traffic),
            self.put(index, &registry::STORE, "", &store),
        ];
        let sensor = || self.put(index, &registry::SENSOR, "", &registry::sensor(&health.version));
        let tamper = self.tamper.filter(|_| index == self.victim);
        samples.extend(tamper.into_iter().flat_map(|tamper| tamper(sensor())));
        if second.is_multiple_of(10) {
            samples.extend(tamper.is_none().then(sensor));
            samples.extend(alerts.iter().map(|alert| self.put(index, &registry::ALERT, &alert.hash(), alert)));
        }
        if health.role == Role::Sequencer && second.is_multiple_of(2) {
            let round = second / 2 + 1;
            let records = 1_000_000 + second * 4000;
            let Inventory { partitions, wal_bytes, remote_bytes, .. } = self.inventory;
            let topic = Topic {
                name: TOPIC_NAME.into(),
                round,
                partitions,
                records,
                appended: Some(records),
                wal_bytes,
                remote_bytes,
                written_ago_ms: Some(100),
                leaders: self.members.iter().map(|member| member.node_id).take(partitions as usize).collect(),
                ..Topic::default()
            };
            let group = Group { round, ..self.group.clone() };
            let queues = Queues::of(std::slice::from_ref(&group));
            samples.push(self.put(index, &registry::TOPIC, &topic.name, &topic));
            samples.push(self.put(index, &registry::GROUP, &group.name, &group));
            samples.push(self.put(
                index,
                &registry::INVENTORY,
                "",
                &Inventory { round, queues, ..self.inventory.clone() },
            ));
        }
        samples
    }
}

/// A number below `bound` that the seed and `what` decide.
fn noise(seed: u64, what: impl std::fmt::Debug, bound: u64) -> u64 {
    u64::from_str_radix(&keys::hash(format!("{seed} {what:?}").as_bytes(), 16), 16).unwrap_or_default() % bound
}

fn first_health(wanted: &Wanted, member: &Member) -> Health {
    let latency = |p50_ms| Some(Latency { count: 100, p50_ms, p99_ms: 3.0 * p50_ms });
    let others = (1..=wanted.brokers as i32).filter(|node_id| *node_id != member.node_id);
    let links = match wanted.brokers {
        ..=MIRRORS_MAX => Links { heard_by: others.collect(), ..Links::default() },
        _ => Links {
            router: Some(RouterLink { endpoint: "tcp/router.synthetic.invalid:7447".into(), id: Some("1".into()) }),
            ..Links::default()
        },
    };
    Health {
        host_id: keys::origin(&format!("synthetic {} {}", wanted.seed, member.node_id)),
        source: format!("broker-{}", member.node_id),
        node_id: member.node_id,
        cluster: format!("synthetic-{}", wanted.seed),
        version: env!("CARGO_PKG_VERSION").into(),
        role: if member.node_id == 1 { Role::Sequencer } else { Role::Follower },
        zone: member.zone.clone(),
        address: member.address.clone(),
        time_ms: wanted.start_ms,
        uptime_ms: 86_400_000,
        journal: Journal {
            slot: 10_000,
            slot_before: 10_000 - 4 * ENTRIES_PER_S,
            epoch: 1,
            sequencer: Some(1),
            ..Journal::default()
        },
        store: StoreHealth { requests: 200, put: latency(60.0), get: latency(25.0), ..StoreHealth::default() },
        memory: Memory {
            buffer_bytes: 1 << 20,
            buffer_bytes_max: 128 << 20,
            cache_bytes_max: 256 << 20,
            ..Memory::default()
        },
        tiering: Tiering { interval_ms: 60_000, ..Tiering::default() },
        settings: [("default-partitions".into(), "1".into())].into(),
        links: Some(links),
        ..Health::default()
    }
}
