//! The settings that exist, with Kafka's names and defaults. A test holds `docs/settings.md` to these tables.

use std::sync::LazyLock;

use super::setting::SettingKind::{self, Boolean, Int, List, Long, Ratio, Word};
use super::setting::{Setting, unit_ms};

const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
const STRATEGIES: &[&str] = &[
    "TopicNameStrategy",
    "RecordNameStrategy",
    "TopicRecordNameStrategy",
    TOPIC_NAME_STRATEGY,
    "io.confluent.kafka.serializers.subject.RecordNameStrategy",
    "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy",
];
const TOPIC_NAME_STRATEGY: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";

const REPLICATED: &str = "No effect: the store does the replicating";
const DURABLE: &str = "No effect: every write is durable before it is acknowledged";
const NO_FILES: &str = "No effect: there are no log files";
const TIERED: &str = "No effect: every topic is tiered as soon as it can be";
const DROPPED: &str = "No effect: Kafka 4 dropped it, and older tools still send it";
const BY_ACL: &str = "No effect: whoever names a dead-letter topic must be allowed to write to it";
const NO_STREAMS: &str = "No effect: streams groups are not served";
const AT_ONCE: &str = "No effect: partitions are assigned at once";

const fn int(min: i32) -> SettingKind {
    Int(min, i32::MAX)
}

const fn setting(
    format: u32,
    name: &'static str,
    kind: SettingKind,
    default: &'static str,
    inherits: &'static [&'static str],
    effect: &'static str,
) -> Setting {
    Setting { name, kind, default: Some(default), inherits, effect, format, is_listed: true }
}

/// Kafka 4.1 does not have it, and would refuse it from a tool that copies all of a topic's settings.
const fn unlisted(setting: Setting) -> Setting {
    Setting { is_listed: false, ..setting }
}

#[rustfmt::skip]
pub const TOPIC: &[Setting] = &[
    setting(1, "cleanup.policy", List(&["compact", "delete"]), "delete", &["log.cleanup.policy"],
        "`delete`, `compact` or both. A compacted topic refuses records with no key"),
    setting(1, "compression.gzip.level", Int(-1, 9), "-1", &["compression.gzip.level"],
        "The level for `compression.type=gzip`"),
    setting(1, "compression.lz4.level", Int(1, 17), "9", &["compression.lz4.level"],
        "The level for `compression.type=lz4`"),
    setting(1, "compression.type", Word(CODECS), "producer", &["compression.type"],
        "The codec that batches get when they are tiered; `producer` keeps theirs"),
    setting(1, "compression.zstd.level", Int(-131_072, 22), "3", &["compression.zstd.level"],
        "The level for `compression.type=zstd`"),
    unlisted(setting(2, "confluent.key.schema.validation", Boolean, "false", &[],
        "Whether keys must have a registered schema")),
    unlisted(setting(2, "confluent.key.subject.name.strategy", Word(STRATEGIES), TOPIC_NAME_STRATEGY, &[],
        "Under which subject a key's schema must be")),
    unlisted(setting(2, "confluent.value.schema.validation", Boolean, "false", &[],
        "Whether values must have a registered schema")),
    unlisted(setting(2, "confluent.value.subject.name.strategy", Word(STRATEGIES), TOPIC_NAME_STRATEGY, &[],
        "Under which subject a value's schema must be")),
    setting(1, "delete.retention.ms", Long(0), "86400000", &["log.cleaner.delete.retention.ms"],
        "How long compaction keeps a tombstone"),
    unlisted(setting(2, "delivery.max.delay.ms", Long(-1), "604800000", &[],
        "How far ahead a record of a scheduled topic may be; -1 is no limit")),
    unlisted(setting(2, "delivery.mode", Word(&["immediate", "scheduled"]), "immediate", &[],
        "With `scheduled`, a record becomes visible at its timestamp")),
    unlisted(setting(2, "delivery.schedule.monotonic", Boolean, "false", &[],
        "Whether a scheduled topic refuses a batch that is due before an earlier one")),
    unlisted(setting(2, "errors.deadletterqueue.group.enable", Boolean, "false", &[], BY_ACL)),
    setting(1, "file.delete.delay.ms", Long(0), "60000", &["log.segment.delete.delay.ms"], NO_FILES),
    setting(1, "flush.messages", Long(1), NEVER, &["log.flush.interval.messages"], DURABLE),
    setting(1, "flush.ms", Long(0), NEVER, &["log.flush.interval.ms", "log.flush.scheduler.interval.ms"], DURABLE),
    setting(1, "follower.replication.throttled.replicas", List(&[]), "", &[], REPLICATED),
    setting(1, "index.interval.bytes", int(0), "4096", &["log.index.interval.bytes"], NO_FILES),
    setting(1, "leader.replication.throttled.replicas", List(&[]), "", &[], REPLICATED),
    setting(1, "local.retention.bytes", Long(-2), "-2", &["log.local.retention.bytes"],
        "How much of a partition may stay in a broker's cache; -2 follows `retention.bytes`"),
    setting(1, "local.retention.ms", Long(-2), "-2", &["log.local.retention.ms"],
        "How long records may stay in a broker's cache; -2 follows `retention.ms`"),
    setting(1, "max.compaction.lag.ms", Long(1), NEVER, &["log.cleaner.max.compaction.lag.ms"],
        "How long a record may wait for compaction, even among the newest"),
    setting(1, "max.message.bytes", int(0), "1048588", &["message.max.bytes"], "The largest batch"),
    unlisted(setting(1, "message.downconversion.enable", Boolean, "true",
        &["log.message.downconversion.enable"], DROPPED)),
    unlisted(setting(1, "message.format.version", Word(&[]), "3.0-IV1", &["log.message.format.version"], DROPPED)),
    setting(1, "message.timestamp.after.max.ms", Long(0), "3600000", &["log.message.timestamp.after.max.ms"],
        "How far ahead a new record's timestamp may be"),
    setting(1, "message.timestamp.before.max.ms", Long(0), NEVER, &["log.message.timestamp.before.max.ms"],
        "How old a new record's timestamp may be"),
    unlisted(setting(1, "message.timestamp.difference.max.ms", Long(0), NEVER,
        &["log.message.timestamp.difference.max.ms"], DROPPED)),
    setting(1, "message.timestamp.type", Word(&["CreateTime", "LogAppendTime"]), "CreateTime",
        &["log.message.timestamp.type"], "With `LogAppendTime`, records get the time of their commit"),
    setting(1, "min.cleanable.dirty.ratio", Ratio, "0.5", &["log.cleaner.min.cleanable.ratio"],
        "How much of a partition must be new before it is compacted"),
    setting(1, "min.compaction.lag.ms", Long(0), "0", &["log.cleaner.min.compaction.lag.ms"],
        "How long a record is safe from compaction"),
    setting(1, "min.insync.replicas", int(1), "1", &["min.insync.replicas"], REPLICATED),
    setting(1, "preallocate", Boolean, "false", &["log.preallocate"], NO_FILES),
    unlisted(setting(2, "remote.copy.lag.bytes", Long(-1), "-1", &["log.remote.copy.lag.bytes"], TIERED)),
    unlisted(setting(2, "remote.copy.lag.ms", Long(-1), "0", &["log.remote.copy.lag.ms"], TIERED)),
    setting(1, "remote.log.copy.disable", Boolean, "false", &[], TIERED),
    setting(1, "remote.log.delete.on.disable", Boolean, "false", &[], TIERED),
    setting(1, "remote.storage.enable", Boolean, "false", &[], TIERED),
    setting(1, "retention.bytes", Long(i64::MIN), "-1", &["log.retention.bytes"],
        "How much of each partition is kept; -1 is no limit"),
    setting(1, "retention.ms", Long(-1), "604800000",
        &["log.retention.ms", "log.retention.minutes", "log.retention.hours"],
        "How long records are kept; -1 is for ever"),
    unlisted(setting(2, "schema.validation.mode", Word(&["id", "full", "warn"]), "id", &[],
        "Where one of the `confluent.` validations is on: `id` checks the frame, `full` the body too, and `warn` only reports")),
    setting(1, "segment.bytes", int(14), "1073741824", &["log.segment.bytes"],
        "How much of a partition's newest records compaction leaves alone"),
    setting(1, "segment.index.bytes", int(4), "10485760", &["log.index.size.max.bytes"], NO_FILES),
    setting(1, "segment.jitter.ms", Long(0), "0", &["log.roll.jitter.ms", "log.roll.jitter.hours"], NO_FILES),
    setting(1, "segment.ms", Long(1), "604800000", &["log.roll.ms", "log.roll.hours"],
        "How long compaction leaves a partition's newest records alone"),
    setting(1, "unclean.leader.election.enable", Boolean, "false", &["unclean.leader.election.enable"], REPLICATED),
];

#[rustfmt::skip]
pub const GROUP: &[Setting] = &[
    setting(2, "consumer.assignment.interval.ms", int(0), "1000", &[], AT_ONCE),
    setting(2, "consumer.assignor.offload.enable", Boolean, "true", &[], AT_ONCE),
    setting(2, "consumer.heartbeat.interval.ms", int(1), "5000", &["group.consumer.heartbeat.interval.ms"],
        "How often a KIP-848 member sends a heartbeat, outside rebalances"),
    setting(2, "consumer.session.timeout.ms", int(1), "45000", &["group.consumer.session.timeout.ms"],
        "How long a KIP-848 member may be silent"),
    unlisted(setting(2, "errors.deadletterqueue.copy.record.enable", Boolean, "false", &[],
        "Whether a dead letter has the key and the value of its record")),
    unlisted(setting(2, "errors.deadletterqueue.topic.name", Word(&[]), "", &[],
        "The topic to which a share group's rejected and exhausted records are written")),
    setting(2, "share.assignment.interval.ms", int(0), "1000", &[], AT_ONCE),
    setting(2, "share.assignor.offload.enable", Boolean, "true", &[], AT_ONCE),
    setting(2, "share.auto.offset.reset", Word(&[]), "latest", &[],
        "Where a share group begins a partition: `latest`, `earliest`, or as in `by_duration:PT1H`"),
    setting(2, "share.delivery.count.limit", Int(2, 25), "5", &["group.share.delivery.count.limit"],
        "How often a record is delivered before it is given up"),
    setting(2, "share.heartbeat.interval.ms", int(1), "5000", &["group.share.heartbeat.interval.ms"],
        "How often a share group's member sends a heartbeat"),
    setting(2, "share.isolation.level", Word(&["read_committed", "read_uncommitted"]), "read_uncommitted", &[],
        "Whether a share group gets the records of open and aborted transactions"),
    setting(2, "share.partition.max.record.locks", Int(100, 10_000), "2000",
        &["group.share.partition.max.record.locks"], "How many records of a partition may be in flight"),
    setting(2, "share.record.lock.duration.ms", Int(1000, 3_600_000), "30000", &["group.share.record.lock.duration.ms"],
        "How long a member may hold a record"),
    setting(2, "share.renew.acknowledge.enable", Boolean, "true", &[], "Whether a member may renew its locks"),
    setting(2, "share.session.timeout.ms", int(1), "45000", &["group.share.session.timeout.ms"],
        "How long a share group's member may be silent"),
    setting(2, "streams.assignment.interval.ms", int(0), "1000", &[], NO_STREAMS),
    setting(2, "streams.assignor.offload.enable", Boolean, "true", &[], NO_STREAMS),
    setting(2, "streams.heartbeat.interval.ms", int(1), "5000", &[], NO_STREAMS),
    setting(2, "streams.initial.rebalance.delay.ms", int(0), "3000", &[], NO_STREAMS),
    setting(2, "streams.num.standby.replicas", int(0), "0", &[], NO_STREAMS),
    setting(2, "streams.session.timeout.ms", int(1), "45000", &[], NO_STREAMS),
];

/// The cluster's settings that are no topic's or group's default.
#[rustfmt::skip]
pub const CLUSTER_ONLY: &[Setting] = &[
    setting(2, "auto.create.topics.enable", Boolean, "true", &[],
        "Whether a client that asks for an unknown topic creates it. If set, it outranks `--auto-create-topics`"),
    setting(2, "default.replication.factor", Int(1, crate::REPLICATION_FACTOR_MAX), "1", &[],
        "The replication factor of a topic that is created with none. Until it is set, it is the number of zones"),
    setting(2, "delete.topic.enable", Boolean, "true", &[], "Whether topics can be deleted"),
    setting(2, "group.consumer.max.heartbeat.interval.ms", int(1), "15000", &[],
        "The most that `consumer.heartbeat.interval.ms` may be"),
    setting(2, "group.consumer.max.session.timeout.ms", int(1), "60000", &[],
        "The most that `consumer.session.timeout.ms` may be"),
    setting(2, "group.consumer.min.heartbeat.interval.ms", int(1), "5000", &[],
        "The least that `consumer.heartbeat.interval.ms` may be"),
    setting(2, "group.consumer.min.session.timeout.ms", int(1), "45000", &[],
        "The least that `consumer.session.timeout.ms` may be"),
    setting(2, "group.initial.rebalance.delay.ms", int(0), "100", &[],
        "How long an empty classic group waits for each further member; in all, 30 times as long at most"),
    setting(2, "group.max.session.timeout.ms", int(1), "1800000", &[],
        "The longest session that a classic member may ask for"),
    setting(2, "group.min.session.timeout.ms", int(1), "1000", &[],
        "The shortest session that a classic member may ask for"),
    setting(2, "group.share.max.delivery.count.limit", Int(5, 25), "10", &[],
        "The most that `share.delivery.count.limit` may be"),
    setting(2, "group.share.max.heartbeat.interval.ms", int(1), "15000", &[],
        "The most that `share.heartbeat.interval.ms` may be"),
    setting(2, "group.share.max.partition.max.record.locks", Int(2000, 10_000), "4000", &[],
        "The most that `share.partition.max.record.locks` may be"),
    setting(2, "group.share.max.record.lock.duration.ms", Int(30_000, 3_600_000), "60000", &[],
        "The most that `share.record.lock.duration.ms` may be"),
    setting(2, "group.share.max.session.timeout.ms", int(1), "60000", &[],
        "The most that `share.session.timeout.ms` may be"),
    setting(2, "group.share.max.size", Int(1, 1000), "200", &[], "How many members a share group may have"),
    setting(2, "group.share.min.delivery.count.limit", Int(2, 5), "2", &[],
        "The least that `share.delivery.count.limit` may be"),
    setting(2, "group.share.min.heartbeat.interval.ms", int(1), "5000", &[],
        "The least that `share.heartbeat.interval.ms` may be"),
    setting(2, "group.share.min.partition.max.record.locks", Int(100, 2000), "100", &[],
        "The least that `share.partition.max.record.locks` may be"),
    setting(2, "group.share.min.record.lock.duration.ms", Int(1000, 30_000), "15000", &[],
        "The least that `share.record.lock.duration.ms` may be"),
    setting(2, "group.share.min.session.timeout.ms", int(1), "45000", &[],
        "The least that `share.session.timeout.ms` may be"),
    setting(2, "num.partitions", Int(1, 100_000), "1", &[],
        "Partitions of a topic that is created with no count. If set, it outranks `--default-partitions`"),
    setting(2, "offsets.retention.minutes", int(1), "10080", &[], "How long a group's unused offsets are kept"),
    setting(2, "producer.id.expiration.ms", int(1), "86400000", &[], "How long an idle producer is remembered"),
    setting(2, "transaction.max.timeout.ms", int(1), "3600000", &[], "The longest that a transaction may stay open"),
    setting(2, "transactional.id.expiration.ms", int(1), "604800000", &[],
        "How long an idle transactional id is remembered"),
];

/// All of the cluster's settings, by name.
pub static CLUSTER: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let mut all: Vec<Setting> = TOPIC.iter().chain(GROUP).flat_map(spellings).chain(CLUSTER_ONLY.to_vec()).collect();
    all.sort_by_key(|setting| setting.name);
    all
});

/// The cluster's settings that give this one its default. As in Kafka, only the last has a default of its own.
fn spellings(of: &'static Setting) -> impl Iterator<Item = Setting> {
    of.inherits.iter().map(move |&name| {
        let default = of.default.filter(|_| of.inherits.last() == Some(&name));
        let spelling = Setting { name, default, inherits: &[], format: 2, ..*of };
        match (of.kind, unit_ms(name)) {
            (Long(min), unit @ 2..) => {
                let default = default.and_then(|ms| ms.parse::<i64>().ok()).map(|ms| &*(ms / unit).to_string().leak());
                Setting { kind: int(min as i32), default, ..spelling }
            }
            _ => spelling,
        }
    })
}
