//! The settings that take effect, as values.

use std::borrow::Cow;

use super::scope::Scope;
use super::setting::{Overrides, SettingKind, invalid, unit_ms, words};
use crate::proto::Refusal;

/// Reads values that have been checked.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub scope: Scope,
    pub own: &'a Overrides,
    pub cluster: &'a Overrides,
}

impl<'a> Reader<'a> {
    pub(super) fn of_cluster(cluster: &'a Overrides) -> Self {
        Reader { scope: Scope::Cluster, own: cluster, cluster }
    }

    pub(super) fn text(self, name: &str) -> Cow<'a, str> {
        self.scope.find(name).and_then(|setting| setting.value(self.own, self.cluster).0).unwrap_or_default()
    }

    pub(super) fn is_on(self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    fn long(self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or(i64::MAX)
    }

    /// Release 0.1.0 took compression levels above their maximum.
    pub(super) fn int(self, name: &str) -> i32 {
        match self.scope.find(name).map(|setting| setting.kind) {
            Some(SettingKind::Int(_, max)) => self.text(name).parse().unwrap_or(max).min(max),
            _ => i32::MAX,
        }
    }

    fn limit(self, name: &str) -> Option<i64> {
        Some(self.long(name)).filter(|limit| *limit >= 0)
    }

    fn strategy(self, switch: &str, name: &str) -> Option<SubjectStrategy> {
        self.is_on(switch).then(|| match self.text(name).rsplit('.').next() {
            Some("RecordNameStrategy") => SubjectStrategy::Record,
            Some("TopicRecordNameStrategy") => SubjectStrategy::TopicRecord,
            _ => SubjectStrategy::Topic,
        })
    }

    pub(super) fn check_order(self, lower: &str, upper: &str) -> Result<(), Refusal> {
        match (self.long(lower), self.long(upper)) {
            (low, high) if low > high => Err(invalid(format!("{lower} ({low}) is above {upper} ({high})"))),
            _ => Ok(()),
        }
    }
}

/// `None` is "no limit".
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TopicSettings {
    pub compact: bool,
    pub delete: bool,
    pub max_message_bytes: i64,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    /// On a scheduled topic, `delivery.max.delay.ms`.
    pub timestamp_after_max_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<i64>,
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<i64>,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub segment_bytes: i64,
    pub segment_ms: i64,
    /// `None` keeps the producer's.
    pub compression: Option<TopicCodec>,
    /// Under which subject the schemas of keys must be; `None` if keys are not checked.
    pub key_subject: Option<SubjectStrategy>,
    pub value_subject: Option<SubjectStrategy>,
    pub validation_mode: ValidationMode,
    /// A batch becomes visible at its newest timestamp.
    pub scheduled: bool,
    /// It is scheduled, and refuses a batch that an earlier one would hold back.
    pub monotonic: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubjectStrategy {
    Topic,
    Record,
    TopicRecord,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValidationMode {
    Id,
    Full,
    Warn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TopicCodec {
    Uncompressed,
    Gzip { level: i32 },
    Snappy,
    Lz4 { level: i32 },
    Zstd { level: i32 },
}

impl TopicSettings {
    pub fn read(own: &Overrides, cluster: &Overrides) -> Self {
        let read = Reader { scope: Scope::Topic, own, cluster };
        let local = |name: &str, total: &str| read.limit(if read.long(name) == -2 { total } else { name });
        let scheduled = read.text("delivery.mode") == "scheduled";
        TopicSettings {
            compact: words(&read.text("cleanup.policy")).any(|word| word == "compact"),
            delete: words(&read.text("cleanup.policy")).any(|word| word == "delete"),
            max_message_bytes: read.long("max.message.bytes"),
            log_append_time: read.text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: read.long("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: match scheduled {
                true => read.limit("delivery.max.delay.ms").unwrap_or(i64::MAX),
                false => read.long("message.timestamp.after.max.ms"),
            },
            retention_ms: read.limit("retention.ms"),
            retention_bytes: read.limit("retention.bytes"),
            local_retention_ms: local("local.retention.ms", "retention.ms"),
            local_retention_bytes: local("local.retention.bytes", "retention.bytes"),
            delete_retention_ms: read.long("delete.retention.ms"),
            min_compaction_lag_ms: read.long("min.compaction.lag.ms"),
            max_compaction_lag_ms: read.long("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: read.text("min.cleanable.dirty.ratio").parse().unwrap_or(1.0),
            segment_bytes: read.long("segment.bytes"),
            segment_ms: read.long("segment.ms"),
            compression: match &*read.text("compression.type") {
                "uncompressed" => Some(TopicCodec::Uncompressed),
                "gzip" => Some(TopicCodec::Gzip { level: read.int("compression.gzip.level") }),
                "snappy" => Some(TopicCodec::Snappy),
                "lz4" => Some(TopicCodec::Lz4 { level: read.int("compression.lz4.level") }),
                "zstd" => Some(TopicCodec::Zstd { level: read.int("compression.zstd.level") }),
                _ => None,
            },
            key_subject: read.strategy("confluent.key.schema.validation", "confluent.key.subject.name.strategy"),
            value_subject: read.strategy("confluent.value.schema.validation", "confluent.value.subject.name.strategy"),
            validation_mode: match &*read.text("schema.validation.mode") {
                "full" => ValidationMode::Full,
                "warn" => ValidationMode::Warn,
                _ => ValidationMode::Id,
            },
            scheduled,
            monotonic: scheduled && read.is_on("delivery.schedule.monotonic"),
        }
    }

    /// Refuses values that contradict each other.
    pub(crate) fn check(own: &Overrides, cluster: &Overrides) -> Result<(), Refusal> {
        let read = Reader { scope: Scope::Topic, own, cluster };
        // Mode `warn` with nothing to check would look like a clean trial.
        let switches = ["confluent.value.schema.validation", "confluent.key.schema.validation"];
        if read.text("schema.validation.mode") != "id" && !switches.iter().any(|name| own.contains_key(*name)) {
            return Err(invalid(format!(
                "schema.validation.mode checks nothing by itself; set {} too",
                switches.join(" or ")
            )));
        }
        if let Some(excluded) = TopicSettings::read(own, cluster).excluded_by_schedule() {
            return Err(invalid(format!(
                "delivery.mode=scheduled excludes {excluded}, set here or as the cluster's default"
            )));
        }
        read.check_order("min.compaction.lag.ms", "max.compaction.lag.ms")
    }

    /// Compaction would let a pending record replace a visible one, and the append time would overwrite the schedule.
    pub(super) fn excluded_by_schedule(&self) -> Option<&'static str> {
        match self {
            TopicSettings { scheduled: true, compact: true, .. } => Some("cleanup.policy=compact"),
            TopicSettings { scheduled: true, log_append_time: true, .. } => {
                Some("message.timestamp.type=LogAppendTime")
            }
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClusterSettings {
    /// `None` leaves it to each broker's flag.
    pub auto_create_topics: Option<bool>,
    /// Likewise.
    pub partitions: Option<i32>,
    /// `None` leaves it to the number of zones.
    pub replication_factor: Option<i32>,
    pub may_delete_topics: bool,
    pub transaction_timeout_max_ms: i32,
    pub transactional_id_expiry_ms: i64,
    pub producer_expiry_ms: i64,
    pub offsets_retention_ms: i64,
    pub classic_session_timeout_min_ms: i32,
    pub classic_session_timeout_max_ms: i32,
    pub initial_rebalance_delay_ms: i32,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self::read(&Overrides::new())
    }
}

impl ClusterSettings {
    pub fn read(cluster: &Overrides) -> Self {
        let read = Reader::of_cluster(cluster);
        let if_set = |name: &'static str| cluster.contains_key(name).then_some(name);
        let milliseconds = |name: &str| read.long(name).saturating_mul(unit_ms(name));
        ClusterSettings {
            auto_create_topics: if_set("auto.create.topics.enable").map(|name| read.is_on(name)),
            partitions: if_set("num.partitions").map(|name| read.int(name)),
            replication_factor: if_set("default.replication.factor").map(|name| read.int(name)),
            may_delete_topics: read.is_on("delete.topic.enable"),
            transaction_timeout_max_ms: read.int("transaction.max.timeout.ms"),
            transactional_id_expiry_ms: milliseconds("transactional.id.expiration.ms"),
            producer_expiry_ms: milliseconds("producer.id.expiration.ms"),
            offsets_retention_ms: milliseconds("offsets.retention.minutes"),
            classic_session_timeout_min_ms: read.int("group.min.session.timeout.ms"),
            classic_session_timeout_max_ms: read.int("group.max.session.timeout.ms"),
            initial_rebalance_delay_ms: read.int("group.initial.rebalance.delay.ms"),
        }
    }

    /// Refuses values that contradict each other.
    pub(super) fn check(cluster: &Overrides) -> Result<(), Refusal> {
        let read = Reader::of_cluster(cluster);
        read.check_order("log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")?;
        read.check_order("group.min.session.timeout.ms", "group.max.session.timeout.ms")?;
        match TopicSettings::read(&Overrides::new(), cluster).retention_ms {
            Some(0) => Err(invalid("a log.retention time of 0 would delete every record; -1 keeps them all".into())),
            _ => Ok(()),
        }
    }
}
