//! What the tools that explore a bus print.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use super::documents::Role;
use super::{Condition, Diagnosis, Verdict};

macro_rules! reports {
    ($($item:item)*) => { $(#[derive(Debug, Clone, Serialize)] $item)* };
}

reports! {
    /// What a tool found, beside the checks that give its exit status.
    pub struct Explored<T> {
        #[serde(flatten)]
        pub diagnosis: Diagnosis,
        /// Samples that the observer or its table had no room for.
        pub dropped: u64,
        #[serde(flatten)]
        pub found: T,
    }

    pub struct Tree {
        /// Each comes after the one that it is under.
        pub nodes: Vec<TreeNode>,
        pub more_nodes: u64,
    }

    /// A key, or all keys that begin with some chunks.
    #[derive(Default)]
    pub struct TreeNode {
        pub key: String,
        pub depth: usize,
        pub chunk: String,
        pub keys: u64,
        pub samples: u64,
        /// Of publications, without the replies to the tool's own questions.
        pub per_s: f64,
        pub bytes: u64,
        pub age_ms: Option<u64>,
        pub marks: BTreeSet<&'static str>,
    }

    /// One sample, read by its producer's schema.
    pub struct Decoded {
        pub t_ms: u64,
        pub key: String,
        /// `put`, `delete`, `reply`, or for a token `alive` or `gone`.
        pub kind: &'static str,
        #[serde(rename = "type")]
        pub type_name: Option<String>,
        /// A payload that is JSON.
        pub value: Option<Box<RawValue>>,
        /// Any other, with its bytes escaped if it is not UTF-8.
        pub text: Option<String>,
        /// Whether it breaks the schema, and how.
        pub invalid: Verdict,
        pub flaw: Option<String>,
        pub synthetic: bool,
        /// Against the key's value before it, if that was asked for.
        #[serde(flatten)]
        pub changes: Option<Changes>,
    }

    pub struct Values {
        pub values: Vec<Decoded>,
    }

    #[derive(Default)]
    pub struct Changes {
        pub changes: Vec<Change>,
        pub more_changes: u64,
    }

    /// A value of over 256 bytes is given as the start of its text.
    pub struct Change {
        pub key: String,
        pub path: String,
        pub kind: ChangeKind,
        pub before: Option<Value>,
        pub after: Option<Value>,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ChangeKind {
        Added,
        Removed,
        Changed,
    }

    pub struct Types {
        pub types: Vec<ServedType>,
    }

    /// One schema of one type.
    pub struct ServedType {
        pub app: String,
        pub name: String,
        pub digest: String,
        /// The first 64.
        pub producers: Vec<String>,
        pub producer_count: usize,
        /// The subjects and procedures that have it.
        pub used_by: BTreeSet<String>,
        pub schema: Box<RawValue>,
    }

    pub struct FieldTable {
        pub fields: Vec<Field>,
        pub more_fields: u64,
    }

    pub struct Field {
        #[serde(rename = "type")]
        pub type_name: String,
        pub path: String,
        /// In so many of the type's `payloads`.
        pub present: u64,
        pub payloads: u64,
        pub kinds: BTreeSet<&'static str>,
        pub changes: u64,
        pub min: Option<Number>,
        pub max: Option<Number>,
        /// `vanished`, `stuck` and `new`.
        pub marks: BTreeSet<&'static str>,
    }

    pub struct Retirements {
        pub subjects: Vec<Retirement>,
    }

    pub struct Retirement {
        /// Without the number of an instance.
        pub producer: String,
        pub subject: String,
        pub replaced_by: Option<String>,
        pub still_sent: Verdict,
        pub still_declared: Verdict,
        pub replacement_active: Verdict,
    }

    pub struct Bases {
        pub bases: Vec<Base>,
    }

    #[derive(Default)]
    pub struct Base {
        pub base: String,
        pub producers: u64,
        /// How many of them are Sakia's.
        pub brokers: u64,
        pub apps: BTreeSet<String>,
        pub clusters: BTreeSet<String>,
        pub synthetic: bool,
    }

    pub struct Scouted {
        pub nodes: Vec<Hello>,
    }

    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Hello {
        pub id: String,
        /// `broker`, `router` or `peer`.
        pub role: String,
        pub endpoints: Vec<String>,
    }

    #[derive(Default)]
    pub struct Topology {
        pub brokers: Vec<MeshBroker>,
        pub routers: Vec<MeshRouter>,
    }

    /// What it has not said lately is null.
    pub struct MeshBroker {
        pub node_id: i32,
        pub zone: Option<String>,
        pub address: Option<String>,
        pub condition: Condition,
        pub role: Option<Role>,
        #[serde(flatten)]
        pub links: Option<super::documents::Links>,
    }

    #[derive(Default)]
    pub struct MeshRouter {
        /// Its Zenoh id, or if nobody has reached it, its endpoint.
        pub id: String,
        /// False if it was only heard of.
        pub answered: bool,
        pub endpoints: BTreeSet<String>,
        /// The other routers to which it is connected.
        pub routers: BTreeSet<String>,
    }

    pub struct Latencies {
        /// The worst first.
        pub origins: Vec<OriginLatency>,
    }

    pub struct OriginLatency {
        pub origin: String,
        pub producer: String,
        pub replies: u64,
        pub errors: u64,
        pub silent: u64,
        /// Null with no reply.
        pub p50_ms: Option<f64>,
        pub p99_ms: Option<f64>,
        pub max_ms: Option<f64>,
    }

    /// What a checked bundle holds.
    pub struct BundleSummary {
        pub node_id: i32,
        pub sha256: String,
        pub settings: usize,
        pub metrics: usize,
        pub metrics_dropped: u64,
        pub findings: usize,
    }

    /// What `generate` is about to send.
    pub struct Plan {
        pub base: String,
        pub brokers: usize,
        pub zones: Vec<String>,
        pub seed: u64,
        pub seconds: u64,
        pub fault: Option<&'static str>,
        /// The broker that has the fault.
        pub node_id: Option<i32>,
        /// The check that shows it.
        pub check: Option<&'static str>,
    }
}
