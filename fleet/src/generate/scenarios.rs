//! The faults that a mock fleet can have: one for each of the doctor's checks, and six ways to spoil a sample.

use serde_json::{Value, json};

use super::{Mock, Tamper};
use crate::judge::finding_ids;
use crate::observation::{Marks, Sample};
use crate::registry;
use crate::report::documents::*;

const HOUR_MS: u64 = 3_600_000;
const FORGED: &str = "health-forged";
/// These set one broker against the others.
const NEED_TWO: [&str; 7] = [
    "two-sequencers",
    "broker-missing",
    "health-stale",
    "broker-lagging",
    "version-skew",
    "settings-skew",
    "schema-drift",
];

type Scenario = fn(&mut Mock);

/// Each is named after the check that it fires. One that a broker finds by itself needs no row.
const FLEET_FAULTS: [(&str, Scenario); 25] = [
    ("no-sequencer", |mock| {
        for health in &mut mock.healths {
            health.role = Role::Follower;
            health.journal.lag_ms = 30_000;
        }
    }),
    ("two-sequencers", |mock| mock.victim().role = Role::Sequencer),
    ("broker-missing", |mock| mock.is_down[mock.victim] = true),
    ("health-stale", |mock| mock.is_frozen = true),
    ("broker-not-ready", |mock| mock.victim().not_ready = Some("cannot reach the sequencer".into())),
    ("broker-lagging", |mock| {
        mock.victim().journal = Journal { slot: 5000, slot_before: 4900, ..mock.victim().journal }
    }),
    ("store-failing", |mock| mock.victim().store.failures = 150),
    ("store-slow", |mock| mock.victim().store.put = Some(Latency { count: 20, p50_ms: 4000.0, p99_ms: 9000.0 })),
    ("object-damaged", |mock| {
        let damage =
            Damage { key: "segments/synthetic".into(), reason: "its checksum is wrong".into(), topics: vec![] };
        mock.victim().damaged.push(damage);
    }),
    ("writes-throttled", |mock| mock.victim().memory.buffer_bytes = mock.victim().memory.buffer_bytes_max),
    ("wal-growing", |mock| mock.of_sequencer().inventory.wal_oldest_ms = Some(HOUR_MS)),
    ("gc-stalled", |mock| mock.of_sequencer().victim().gc.unfinished_for_ms = Some(HOUR_MS)),
    ("version-skew", |mock| mock.victim().version = "0.0.1".into()),
    ("settings-skew", |mock| mock.victim().settings.values_mut().for_each(|value| value.push('6'))),
    ("zone-empty", |mock| {
        mock.victim().zone = Some("lost".into());
        mock.victim().not_ready = Some("cannot use the store".into());
        mock.members[mock.victim].zone = Some("lost".into());
    }),
    ("transaction-old", |mock| {
        let inventory = &mut mock.of_sequencer().inventory;
        inventory.transactions_open = 1;
        inventory.transactions.push(Transaction { id: "checkout".into(), age_ms: HOUR_MS / 2, timeout_ms: HOUR_MS });
    }),
    ("group-behind", |mock| {
        mock.lag().growing_for_ms = Some(HOUR_MS);
        mock.inventory.lag_growing_for_ms = Some(HOUR_MS);
    }),
    ("queue-stalled", |mock| {
        mock.queue(0, 0);
        mock.lag().still_for_ms = Some(HOUR_MS);
    }),
    ("queue-redelivering", |mock| mock.queue(900, 0)),
    ("queue-giving-up", |mock| mock.queue(0, 7)),
    ("registry-broken", |mock| mock.tamper = Some(|sensor| edited(sensor, |it| *it = json!([])))),
    ("cardinality-exceeded", |mock| {
        mock.tamper = Some(|sensor| {
            let alert = Alert { rule: "synthetic".into(), message: "one of too many".into(), ..Alert::default() };
            let alert = Sample { bytes: json!(alert).to_string().into(), ..sensor.clone() };
            let one = |number: usize| beside(alert.clone(), &registry::ALERT.path_for(&number.to_string()));
            (0..=registry::ALERT.cardinality).map(one).chain([sensor]).collect()
        });
    }),
    (FORGED, |mock| mock.tamper = Some(|sensor| vec![Sample { is_unproven: true, ..sensor }])),
    ("schema-drift", |mock| {
        mock.victim_schemas["types"]["Traffic"]["schema"]["properties"]["retries"] = json!({"type": "integer"})
    }),
    ("describe-totality", |mock| _ = mock.victim_schemas["types"].as_object_mut().map(|types| types.remove("Traffic"))),
];

/// Each with the check that shows it.
const SAMPLE_FAULTS: [(&str, &str, Tamper); 6] = [
    ("truncate", "registry-broken", |it| vec![Sample { bytes: it.bytes[..it.bytes.len() / 2].into(), ..it }]),
    ("wrong-type", "registry-broken", |it| edited(it, |sensor| sensor["version"] = 2.into())),
    ("extra-field", "field-new", |it| edited(it, |sensor| sensor["surprise"] = true.into())),
    ("unregistered-key", "registry-broken", |it| vec![beside(it.clone(), "surprise"), it]),
    ("missing-encoding", "registry-broken", |it| {
        vec![Sample { marks: Marks { lacks_encoding: true, ..it.marks }, ..it }]
    }),
    ("unstamped", "registry-broken", |it| vec![Sample { marks: Marks { lacks_timestamp: true, ..it.marks }, ..it }]),
];

fn edited(sample: Sample, edit: fn(&mut Value)) -> Vec<Sample> {
    let mut payload = serde_json::from_slice(&sample.bytes).unwrap_or_default();
    edit(&mut payload);
    vec![Sample { bytes: payload.to_string().into(), ..sample }]
}

/// The same on another subject of that producer's state.
fn beside(sensor: Sample, subject: &str) -> Sample {
    Sample { key: format!("{}{subject}", sensor.key.trim_end_matches(registry::SENSOR.path)), ..sensor }
}

impl Mock {
    fn victim(&mut self) -> &mut Health {
        &mut self.healths[self.victim]
    }

    /// For a fault that only the sequencer reports.
    fn of_sequencer(&mut self) -> &mut Mock {
        self.victim = 0;
        self
    }

    fn lag(&mut self) -> &mut Group {
        let lag = 250_000;
        self.of_sequencer().inventory.lag_max = lag;
        self.inventory.lag_max_group = Some(self.group.name.clone());
        self.group.topics.iter_mut().for_each(|topic| topic.lag = lag);
        self.group.lag = lag;
        &mut self.group
    }

    fn queue(&mut self, repeated: u64, given_up: u64) {
        let recent = Deliveries { all: 1000, repeated, given_up };
        self.of_sequencer().group.queue = Some(Queue { total: recent, recent, ..Queue::default() });
    }
}

pub fn fault_names() -> impl Iterator<Item = &'static str> {
    FLEET_FAULTS.iter().map(|it| it.0).chain(finding_ids()).chain(SAMPLE_FAULTS.iter().map(|it| it.0))
}

pub(super) fn apply(mock: &mut Mock, name: &str, is_live: bool) -> Result<(), String> {
    let name = fault_names().find(|it| *it == name).ok_or_else(|| format!("there is no fault {name:?}"))?;
    if NEED_TWO.contains(&name) && mock.healths.len() < 2 {
        return Err(format!("{name} needs at least 2 brokers"));
    }
    if name == FORGED && is_live {
        return Err(format!("{name} needs --into, since on a bus only a real broker's health is proved"));
    }
    let mut check = name;
    if let Some((_, change)) = FLEET_FAULTS.iter().find(|it| it.0 == name) {
        change(mock);
    } else if let Some((_, shown_by, tamper)) = SAMPLE_FAULTS.iter().find(|it| it.0 == name) {
        mock.tamper = Some(*tamper);
        check = shown_by;
    } else {
        mock.victim().findings.insert(name.into(), "a synthetic broker says so, for a rehearsal".into());
    }
    mock.plan.fault = Some(name);
    mock.plan.node_id = Some(mock.victim().node_id);
    mock.plan.check = Some(check);
    Ok(())
}
