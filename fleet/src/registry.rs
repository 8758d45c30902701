//! Every key that a broker serves. The exporter, the model, `introspect` and `describe` all read this one table.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::keys::{self, Class};
use crate::report::documents::*;
use crate::served::{self, DESCRIBE, INTROSPECT, Registry, fits};

const APP: &str = "sakia";
const VERSION: &str = "1.1";
const FIRST_VERSION: &str = "1.0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Health,
    Sensor,
    Inventory,
    Alert,
    Traffic,
    Store,
    Topic,
    Group,
    Takeover,
    Membership,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Qos {
    Sampled,
    Refreshed,
    Transition,
    Alert,
}

impl Qos {
    pub fn name(self) -> &'static str {
        match self {
            Qos::Sampled => "sampled",
            Qos::Refreshed => "refreshed",
            Qos::Transition => "transition",
            Qos::Alert => "alert",
        }
    }

    /// Another sample follows soon, so this one may be lost.
    pub fn is_periodic(self) -> bool {
        matches!(self, Qos::Sampled | Qos::Refreshed)
    }
}

pub(crate) struct Subject {
    pub kind: Kind,
    pub class: Class,
    pub path: &'static str,
    pub qos: Qos,
    /// How long a sample counts.
    pub ttl: Duration,
    pub cardinality: usize,
    pub bytes_max: usize,
    shape: fn() -> (String, Schema),
    description: &'static str,
}

fn shape<T: JsonSchema>() -> (String, Schema) {
    (T::schema_name().into_owned(), SchemaGenerator::default().into_root_schema_for::<T>())
}

const fn subject<T: JsonSchema>(kind: Kind, class: Class, path: &'static str, description: &'static str) -> Subject {
    let qos = match class {
        Class::Telemetry => Qos::Sampled,
        Class::State | Class::Rpc => Qos::Refreshed,
        Class::Events => Qos::Transition,
    };
    let ttl = Duration::from_secs(6);
    Subject { kind, class, path, qos, ttl, cardinality: 1, bytes_max: 32 << 10, shape: shape::<T>, description }
}

pub(crate) const HEALTH: Subject = Subject {
    ttl: Duration::from_secs(5),
    bytes_max: PAYLOAD_BYTES_MAX,
    ..subject::<Health>(Kind::Health, Class::State, "health", "The broker's role, journal, store, memory and backlogs")
};
pub(crate) const SENSOR: Subject = Subject {
    ttl: Duration::from_secs(30),
    ..subject::<Sensor>(Kind::Sensor, Class::State, "sensor", "Versions and capabilities")
};
pub(crate) const INVENTORY: Subject = Subject {
    bytes_max: PAYLOAD_BYTES_MAX,
    ..subject::<Inventory>(Kind::Inventory, Class::State, "inventory", "The cluster's totals, from the sequencer")
};
pub(crate) const ALERT: Subject = Subject {
    qos: Qos::Alert,
    ttl: Duration::from_secs(30),
    cardinality: 64,
    ..subject::<Alert>(Kind::Alert, Class::State, "alert/{hash}", "An alert, for as long as it fires")
};
pub(crate) const TRAFFIC: Subject =
    subject::<Traffic>(Kind::Traffic, Class::Telemetry, "traffic", "Throughput and acknowledgement latency");
pub(crate) const STORE: Subject =
    subject::<StoreUse>(Kind::Store, Class::Telemetry, "store", "Store requests, and what they cost a month");
/// Which names are listed can change from round to round, and four rounds fit in the time for which a sample counts.
pub(crate) const TOPIC: Subject = Subject {
    cardinality: 4 * LISTED_MAX,
    ..subject::<Topic>(Kind::Topic, Class::Telemetry, "topic/{topic}", "A topic's size, from the sequencer")
};
pub(crate) const GROUP: Subject = Subject {
    cardinality: 4 * LISTED_MAX,
    ..subject::<Group>(Kind::Group, Class::Telemetry, "group/{group}", "A group's lag, from the sequencer")
};
pub(crate) const TAKEOVER: Subject = Subject {
    cardinality: 2048,
    ..subject::<Event>(Kind::Takeover, Class::Events, "takeover/{ulid}", "This broker became the sequencer")
};
pub(crate) const MEMBERSHIP: Subject = Subject {
    cardinality: 2048,
    ..subject::<Event>(Kind::Membership, Class::Events, "membership/{ulid}", "A broker joined, left or was evicted")
};

const SUBJECTS: [&Subject; 10] =
    [&HEALTH, &SENSOR, &INVENTORY, &ALERT, &TRAFFIC, &STORE, &TOPIC, &GROUP, &TAKEOVER, &MEMBERSHIP];

pub(crate) const PAYLOAD_BYTES_MAX: usize = 512 << 10;
/// The liveliness token, which has no payload and so is no subject.
pub(crate) const ALIVE: &str = "alive";
pub(crate) const HISTORY: &str = "history";
pub(crate) const BUNDLE: &str = "bundle";
pub(crate) const ATTEST: &str = "attest";
const CHALLENGE_BYTES_MAX: usize = 64;

/// The path, the reply's type, the registry's version that brought it, and what it gives.
const PROCEDURES: [(&str, &str, &str, &str); 5] = [
    (INTROSPECT, "RegistrySlice", FIRST_VERSION, "This registry, as TOML"),
    (DESCRIBE, "SchemaSet", FIRST_VERSION, "A JSON schema for each payload type"),
    (HISTORY, "History", FIRST_VERSION, "The last five minutes of traffic"),
    (
        "attest/{challenge}",
        "Attestation",
        FIRST_VERSION,
        "The members' keys, signed together with the asker's challenge",
    ),
    (BUNDLE, "Bundle", "1.1", "This broker's settings, metrics and recent findings. It answers no wildcard"),
];

/// The challenge at the end of a key, a selector or a subject that asks for an attestation.
pub(crate) fn challenge_in(path: &str) -> Option<&str> {
    let mut chunks = path.rsplit('/');
    let challenge = chunks.next().filter(|chunk| chunk.len() <= CHALLENGE_BYTES_MAX && !chunk.contains('*'))?;
    (chunks.next() == Some(ATTEST)).then_some(challenge)
}

impl Subject {
    /// The path, with `value` in the place of its variable.
    pub fn path_for(&self, value: &str) -> String {
        match self.path.split_once('{') {
            Some((fixed, _)) => format!("{fixed}{}", keys::escape(value)),
            None => self.path.to_owned(),
        }
    }
}

/// Every subject and procedure, as the end of a key expression.
pub(crate) fn selectors() -> impl Iterator<Item = (Class, String)> {
    let subjects = SUBJECTS.map(|subject| (subject.class, subject.path));
    let all = subjects.into_iter().chain(PROCEDURES.map(|(path, ..)| (Class::Rpc, path)));
    all.map(|(class, path)| (class, served::wildcards(path)))
}

pub(crate) fn find(class: Class, path: &str) -> Option<&'static Subject> {
    SUBJECTS.into_iter().find(|subject| subject.class == class && fits(subject.path, path))
}

pub(crate) fn introspect() -> String {
    let subjects = SUBJECTS.map(|subject| served::Subject {
        path: subject.path.into(),
        class: subject.class.chunk().into(),
        type_name: (subject.shape)().0,
        since: FIRST_VERSION.into(),
        description: subject.description.into(),
        qos: Some(subject.qos.name().into()),
        ttl_s: (subject.class == Class::State).then_some(subject.ttl.as_secs()),
        rate: (subject.class == Class::Events).then(|| "low".into()),
        cardinality: subject.path.contains('{').then_some(subject.cardinality),
    });
    let procedures = PROCEDURES.map(|(path, reply, since, description)| served::Procedure {
        path: path.into(),
        kind: served::READ.into(),
        request: None,
        reply: reply.into(),
        idempotent: true,
        since: since.into(),
        description: description.into(),
    });
    let registry = Registry {
        registry: served::About { version: VERSION.into(), app: APP.into(), convention: 1 },
        producer: served::Named { name: APP.into() },
        subject: subjects.into(),
        procedure: procedures.into(),
        deprecated: Vec::new(),
    };
    toml::to_string(&registry).unwrap_or_default()
}

pub(crate) fn describe() -> Value {
    let replies = [shape::<History>(), shape::<Attestation>(), shape::<Bundle<BundleContent>>()];
    let shapes = SUBJECTS.iter().map(|subject| (subject.shape)()).chain(replies);
    let described = |schema: Schema| {
        let hash = format!("sha256:{}", keys::hash(schema.as_value().to_string().as_bytes(), 64));
        json!({"kind": "json-schema", "hash": hash, "schema": schema})
    };
    let types: BTreeMap<_, _> = shapes.map(|(name, schema)| (name, described(schema))).collect();
    json!({"schema_version": 1, "app": APP, "types": types})
}

pub(crate) fn sensor(version: &str) -> Sensor {
    Sensor {
        app: APP.into(),
        version: version.into(),
        registry_version: VERSION.into(),
        capabilities: PROCEDURES.iter().map(|(path, ..)| (*path).into()).collect(),
    }
}
