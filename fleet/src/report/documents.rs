//! The payloads on the bus. Their comments become the descriptions in `describe`.
//!
//! Ages are measured by the broker that reports them, so no verdict compares two machines' clocks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::keys;

/// At most this many topics, and as many groups, have keys of their own in one round.
pub const LISTED_MAX: usize = 500;
/// How many samples of [`Traffic`] are kept, one a second.
pub const HISTORY_POINTS: usize = 300;
/// How old [`Journal::slot_before`] is.
pub const SLOT_BEFORE_MS: u64 = 4000;
/// How far back [`Queue::recent`] goes.
pub const RECENT_MS: u64 = 300_000;
/// A broker publishes at this many other brokers at most. A larger fleet needs a router.
pub const MIRRORS_MAX: usize = 128;
/// In a larger fleet, so many brokers list the members beside the sequencer.
const LISTERS: usize = 8;
/// Fewer are one bad record on a quiet queue, or a worker's restart.
const REPEATED_MIN: u64 = 10;

macro_rules! documents {
    ($($item:item)*) => {
        $(#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)] $item)*
    };
}

documents! {
    /// One broker, as it sees itself and its cluster.
    pub struct Health {
        /// The origin in its keys.
        pub host_id: String,
        /// The host's name.
        pub source: String,
        pub node_id: i32,
        pub cluster: String,
        pub version: String,
        pub role: Role,
        pub zone: Option<String>,
        /// Where Kafka clients reach it.
        pub address: String,
        #[schemars(extend("x-moves" = true))]
        pub time_ms: i64,
        #[schemars(extend("x-moves" = true))]
        pub uptime_ms: u64,
        /// Why it cannot serve clients; null while it can.
        pub not_ready: Option<String>,
        /// How long ago it began to stop.
        pub stopping_for_ms: Option<u64>,
        pub journal: Journal,
        pub store: StoreHealth,
        pub memory: Memory,
        pub tiering: Tiering,
        pub gc: Collection,
        /// Objects that failed a read and have not passed one since.
        pub damaged: Vec<Damage>,
        /// The settings on which brokers should agree. None is secret.
        pub settings: BTreeMap<String, String>,
        /// The brokers that the cluster expects. Of more than 128, only the sequencer and eight others list them.
        pub members: Vec<Member>,
        /// What it has noticed itself: the evidence, by the id of the doctor's check.
        #[serde(default)]
        pub findings: BTreeMap<String, String>,
        /// Absent from an older release.
        pub links: Option<Links>,
    }

    /// Where a broker publishes, besides its own listener.
    pub struct Links {
        /// The node ids of the members at whose listeners it does.
        pub heard_by: Vec<i32>,
        /// Those whose listeners it cannot reach.
        pub unheard_by: Vec<i32>,
        pub router: Option<RouterLink>,
    }

    pub struct RouterLink {
        pub endpoint: String,
        /// Its Zenoh id; null while it cannot be reached.
        pub id: Option<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Role {
        Sequencer,
        #[default]
        Follower,
        /// Evicted, and trying to join again.
        Outsider,
    }

    pub struct Journal {
        /// The last entry applied.
        pub slot: u64,
        /// The last entry applied four seconds ago.
        pub slot_before: u64,
        /// The slot of the newest takeover entry.
        pub epoch: u64,
        /// The sequencer's node id.
        pub sequencer: Option<i32>,
        /// How long ago the sequencer last answered; 0 on the sequencer.
        pub lag_ms: u64,
        /// Absent from a release that has only format 1.
        pub format: Option<Format>,
    }

    /// The bucket's format.
    #[derive(Copy)]
    pub struct Format {
        pub level: u32,
        /// The newest that every member supports.
        pub supported: u32,
    }

    /// Requests of the last ten seconds.
    pub struct StoreHealth {
        pub requests: u64,
        pub failures: u64,
        pub put: Option<Latency>,
        pub get: Option<Latency>,
        /// Why the broker last counted the store as lost.
        pub trouble: Option<String>,
    }

    /// Quantiles, estimated from a histogram.
    #[derive(Copy)]
    pub struct Latency {
        pub count: u64,
        pub p50_ms: f64,
        pub p99_ms: f64,
    }

    pub struct Memory {
        /// Held by requests that have not been answered.
        pub buffer_bytes: u64,
        pub buffer_bytes_max: u64,
        /// The local tier in memory.
        pub cache_bytes: u64,
        pub cache_bytes_max: u64,
        /// The local tier on disk.
        pub disk_bytes: u64,
    }

    /// What the whole cluster has still to move to the remote tier.
    pub struct Tiering {
        pub backlog_bytes: u64,
        pub backlog_extents: u64,
        pub interval_ms: u64,
        /// Producers wait until the backlog shrinks.
        pub throttling: bool,
    }

    /// Garbage collection.
    pub struct Collection {
        /// Entries below this slot may be gone.
        pub floor: u64,
        /// Entries from the floor on, those inside the history window included.
        pub backlog_entries: u64,
        /// On the sequencer, how long ago a round last left no work undone.
        pub unfinished_for_ms: Option<u64>,
        pub error: Option<String>,
    }

    pub struct Damage {
        pub key: String,
        pub reason: String,
        /// The topics with records in it; empty while that is unknown, or if they are many.
        pub topics: Vec<String>,
    }

    pub struct Member {
        pub node_id: i32,
        pub zone: Option<String>,
        pub address: String,
        /// Its Zenoh endpoint.
        pub endpoint: Option<String>,
        pub standing: Standing,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Standing {
        /// Known to the reporter for so short a time that the bus may not hear it yet.
        New,
        #[default]
        Member,
        /// Stopping.
        Draining,
        /// It fell silent within the last ten minutes, and has not been replaced.
        Evicted,
    }

    pub struct Sensor {
        pub app: String,
        pub version: String,
        pub registry_version: String,
        pub capabilities: Vec<String>,
    }

    pub struct Alert {
        /// The id of the check that `sakia fleet doctor` has for it.
        pub rule: String,
        /// What tells several alerts of one rule apart, such as an object's key.
        pub subject: Option<String>,
        pub message: String,
        pub since_ms: i64,
    }

    pub struct Event {
        /// `takeover`, `joined`, `left` or `evicted`.
        pub kind: String,
        pub node_id: i32,
        /// The broker's journal position when it noticed.
        pub slot: u64,
        pub time_ms: i64,
    }

    /// The last second.
    pub struct Traffic {
        pub time_ms: i64,
        pub produced_bytes_per_s: f64,
        pub fetched_bytes_per_s: f64,
        pub requests_per_s: f64,
        pub connections: u64,
        /// From a produce request to its answer; null if there was none.
        pub ack: Option<Latency>,
    }

    pub struct Attestation {
        /// The Ed25519 keys, in hex, that the other members have published in the bucket.
        pub members: Vec<String>,
    }

    pub struct History {
        pub points: Vec<Traffic>,
    }

    /// What a broker tells whoever is to help with it.
    #[schemars(rename = "Bundle")]
    pub struct Bundle<Content> {
        /// Of `content`, exactly as it is written.
        pub sha256: String,
        pub content: Content,
    }

    pub struct BundleContent {
        pub health: Health,
        /// Its own, and the cluster's after `cluster.`. One that could hold a name or a secret is only `set`.
        pub settings: BTreeMap<String, String>,
        /// Lines of `/metrics`, with totals in the place of names.
        pub metrics: Vec<String>,
        /// How many lines there was no room for.
        pub metrics_dropped: u64,
        /// The alerts that fire, and the last that have ended.
        pub findings: Vec<PastAlert>,
    }

    pub struct PastAlert {
        pub alert: Alert,
        /// Null while it fires.
        pub until_ms: Option<i64>,
    }

    /// Averages over the last five minutes.
    pub struct StoreUse {
        pub puts_per_s: f64,
        pub gets_per_s: f64,
        pub lists_per_s: f64,
        pub deletes_per_s: f64,
        /// At each store's list prices, or 0 if none is billed.
        pub usd_per_month: f64,
        /// Whether a store is known to bill requests. Null from an older release, which prices every store as Amazon S3.
        pub billed: Option<bool>,
        /// The main store's price for storage. Null from an older release.
        pub usd_per_gib_month: Option<f64>,
        #[serde(default)]
        pub produced_bytes_per_s: f64,
    }

    /// The whole cluster, with the topics and groups that have no key of their own.
    pub struct Inventory {
        /// Topics and groups carry the number of the round in which they were listed.
        #[schemars(extend("x-moves" = true))]
        pub round: u64,
        pub topics: u64,
        pub topics_listed: u64,
        pub partitions: u64,
        pub groups: u64,
        pub groups_listed: u64,
        /// The largest lag of any group, in records.
        pub lag_max: u64,
        pub lag_max_group: Option<String>,
        /// The largest sum of any group's `lag` and `uncommitted`.
        #[serde(default)]
        pub lag_possible_max: u64,
        pub lag_possible_max_group: Option<String>,
        /// The longest `growing_for_ms` of any group, or 0. Absent from an older release.
        pub lag_growing_for_ms: Option<u64>,
        /// No topic or group has a key here, whatever was listed, and no name in this document is real.
        #[serde(default)]
        pub names_withheld: bool,
        pub wal_bytes: u64,
        pub remote_bytes: u64,
        /// The age of the oldest records that have not been tiered.
        pub wal_oldest_ms: Option<u64>,
        pub transactions_open: u64,
        /// The oldest of them.
        pub transactions: Vec<Transaction>,
        /// Imported topics that have not been promoted.
        #[serde(default)]
        pub topics_importing: u64,
        /// Those of them that have stopped, and then those that are furthest behind.
        #[serde(default)]
        pub imports: Vec<Import>,
        #[serde(default)]
        pub queues: Queues,
    }

    /// All share groups.
    pub struct Queues {
        pub groups: u64,
        /// The longest `still_for_ms` of any of them.
        pub still_for_ms: u64,
        /// How many have lately repeated most of their deliveries.
        pub redelivering: u64,
        /// How many have lately given a record up.
        pub giving_up: u64,
    }

    pub struct Import {
        pub topic: String,
        /// `following`, `stopped` or `abandoned`.
        pub state: String,
        /// In offsets. Absent while the source does not answer.
        pub lag: Option<u64>,
        pub reason: Option<String>,
    }

    pub struct Transaction {
        pub id: String,
        pub age_ms: u64,
        pub timeout_ms: u64,
    }

    pub struct Topic {
        pub name: String,
        pub round: u64,
        pub partitions: u64,
        /// Offsets between the start and the end of its logs.
        pub records: u64,
        /// The sum of its logs' ends, which only a write moves. Absent from an older release.
        pub appended: Option<u64>,
        pub wal_bytes: u64,
        pub remote_bytes: u64,
        /// How long ago its newest stored record was committed.
        pub written_ago_ms: Option<u64>,
        /// The oldest open transaction that has written to it.
        pub transaction: Option<Transaction>,
        /// The brokers to which clients with no zone are steered.
        pub leaders: Vec<i32>,
        /// Null unless it is frozen.
        pub freeze: Option<Freeze>,
    }

    pub struct Freeze {
        /// The topic's name, or a prefix and `*`.
        pub scope: String,
        /// The entry from which it holds.
        pub slot: u64,
        pub reason: String,
    }

    pub struct Group {
        pub name: String,
        pub round: u64,
        pub members: u64,
        pub coordinator: Option<i32>,
        /// Records beyond its committed offsets. In a share group, records that are due and not finished.
        pub lag: u64,
        /// Records in subscribed partitions that have no offset. It may be stuck before them, or have begun after them.
        #[serde(default)]
        pub uncommitted: u64,
        /// How long it has had a backlog that it has not worked off and that has grown.
        pub growing_for_ms: Option<u64>,
        /// How long it has had lag and committed no progress, or as a share group finished no record.
        pub still_for_ms: Option<u64>,
        pub rebalancing_for_ms: Option<u64>,
        /// Those on which it lags most.
        pub topics: Vec<TopicLag>,
        /// Null unless it is a share group.
        pub queue: Option<Queue>,
    }

    /// A share group's records, in all of its partitions.
    pub struct Queue {
        /// Held by members.
        pub lent: u64,
        /// Given up, and not yet written to the dead-letter topic.
        pub dead_letters_waiting: u64,
        /// Since the group began.
        pub total: Deliveries,
        /// In the last five minutes, or since a takeover within them.
        pub recent: Deliveries,
    }

    #[derive(Copy)]
    pub struct Deliveries {
        pub all: u64,
        /// Those that were not a record's first.
        pub repeated: u64,
        /// Records that were rejected, or delivered as often as they may be.
        pub given_up: u64,
    }

    pub struct TopicLag {
        pub topic: String,
        pub lag: u64,
        #[serde(default)]
        pub uncommitted: u64,
    }
}

impl Health {
    /// Whether this broker is to list the members. If all of a large fleet did, traffic would grow with its square.
    pub fn is_to_list(&self, members: &[Member]) -> bool {
        let mut listers = members.iter().step_by(members.len().div_ceil(LISTERS).max(1));
        members.len() <= MIRRORS_MAX || self.role == Role::Sequencer || listers.any(|it| it.node_id == self.node_id)
    }
}

impl RouterLink {
    /// Its id, or while that is not known, its endpoint.
    pub fn name(&self) -> &str {
        self.id.as_ref().unwrap_or(&self.endpoint)
    }
}

impl Alert {
    /// The end of its key.
    pub(crate) fn hash(&self) -> String {
        keys::hash(format!("{}\n{}", self.rule, self.subject.as_deref().unwrap_or_default()).as_bytes(), 16)
    }
}

impl Bundle<Box<RawValue>> {
    pub(crate) fn of(content: &BundleContent) -> serde_json::Result<Self> {
        let content = serde_json::value::to_raw_value(content)?;
        Ok(Bundle { sha256: keys::hash(content.get().as_bytes(), 64), content })
    }
}

impl Deliveries {
    pub fn are_mostly_repeated(&self) -> bool {
        self.repeated >= REPEATED_MIN && self.repeated > self.all / 2
    }
}

impl Queues {
    pub fn of(groups: &[Group]) -> Queues {
        let mut queues = Queues::default();
        for (group, queue) in groups.iter().filter_map(|group| Some((group, group.queue.as_ref()?))) {
            queues.groups += 1;
            queues.still_for_ms = queues.still_for_ms.max(group.still_for_ms.unwrap_or_default());
            queues.redelivering += u64::from(queue.recent.are_mostly_repeated());
            queues.giving_up += u64::from(queue.recent.given_up > 0);
        }
        queues
    }
}

impl Group {
    /// Its lag if it has read nothing where it has committed nothing.
    pub fn lag_possible(&self) -> u64 {
        self.lag.saturating_add(self.uncommitted)
    }
}
