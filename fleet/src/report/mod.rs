//! Every serialized shape: the [`documents`] that brokers publish, and the reports that tools print.

pub mod documents;
pub mod explored;

use serde::Serialize;

use self::documents::{Alert, Event, Group, Health, Inventory, StoreUse, Topic, Traffic};

/// The answer to "is this fault present?". Only [`Verdict::No`] is good news.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Yes,
    No,
    NotAsked { reason: String },
    Unobservable { reason: String },
}

/// What a whole report comes to, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Clean,
    CouldNotTell,
    Finding,
}

impl Outcome {
    pub fn of<'check>(checks: impl IntoIterator<Item = &'check Check>) -> Outcome {
        let outcomes = checks.into_iter().map(|check| match check.verdict {
            Verdict::Yes => Outcome::Finding,
            Verdict::Unobservable { .. } => Outcome::CouldNotTell,
            Verdict::No | Verdict::NotAsked { .. } => Outcome::Clean,
        });
        outcomes.max().unwrap_or(Outcome::CouldNotTell)
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Outcome::Clean => 0,
            Outcome::Finding => 1,
            Outcome::CouldNotTell => 2,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Check {
    /// Names the fault. It never changes.
    pub id: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub evidence: Vec<String>,
    /// Present with a finding.
    pub remedy: Option<&'static str>,
}

/// What `doctor`, `why` and `expect` say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub outcome: Outcome,
    pub checks: Vec<Check>,
}

impl From<Vec<Check>> for Diagnosis {
    fn from(checks: Vec<Check>) -> Self {
        Diagnosis { outcome: Outcome::of(&checks), checks }
    }
}

/// A check whose verdict has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Transition {
    /// Since the watch or the recording began.
    pub t_ms: u64,
    #[serde(flatten)]
    pub check: Check,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Status {
    pub outcome: Outcome,
    /// Why the brokers are not known.
    pub unobservable: Option<String>,
    pub cluster: Option<String>,
    pub brokers: Vec<BrokerStatus>,
    /// Samples that the observer had no room for.
    pub dropped: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ready,
    NotReady,
    /// Its token is there, and its health is not.
    Stale,
    /// The cluster expects it, and the bus does not hear it.
    Missing,
    /// Not heard, but too new for that to mean anything.
    Joining,
    /// Not heard, but the observer dropped samples or could not prove them.
    Unknown,
}

/// Whatever the broker has not said lately is null.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BrokerStatus {
    pub node_id: i32,
    pub zone: Option<String>,
    pub address: Option<String>,
    pub condition: Condition,
    /// Entries that another broker had applied four seconds ago, and this one has not.
    pub lag_entries: Option<u64>,
    pub health: Option<Health>,
    pub traffic: Option<Traffic>,
    pub store: Option<StoreUse>,
    pub alerts: Vec<Alert>,
}

/// All that the status page shows.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Overview {
    pub status: Status,
    pub doctor: Diagnosis,
    pub plot: Vec<Point>,
    /// Why the inventory, the topics and the groups are absent.
    pub unobservable: Option<String>,
    pub inventory: Option<Inventory>,
    pub topics: Vec<Topic>,
    pub groups: Vec<Group>,
    pub cost: Cost,
    pub events: Vec<Event>,
}

/// The brokers that were heard in one stretch of time. There is no point where none was.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Point {
    pub time_ms: i64,
    pub produced_bytes_per_s: f64,
    pub fetched_bytes_per_s: f64,
    /// Of the slowest broker.
    pub ack_p50_ms: Option<f64>,
    pub ack_p99_ms: Option<f64>,
}

/// US dollars a month. A part is null unless all of it was observed.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Cost {
    pub requests_usd: Option<f64>,
    pub storage_usd: Option<f64>,
    /// Whether the store is Amazon S3; null until a broker says. Any other store has no bill, so both parts are 0.
    pub billed: Option<bool>,
    /// Only for a store that has no bill.
    pub s3_estimate: Option<S3Estimate>,
}

/// What the same load would cost on Amazon S3, in US dollars a month. A part is null unless all of it was observed.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct S3Estimate {
    pub put_budget: u32,
    pub requests_usd: Option<f64>,
    pub storage_usd: Option<f64>,
}

/// What `record` wrote or `replay` sent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct TapeSummary {
    pub base: String,
    pub samples: u64,
    pub dropped: u64,
    /// How often the bus was out of reach.
    pub outages: u64,
}
