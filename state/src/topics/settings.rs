//! Kafka's topic settings: which exist, which values they take, and the ones that take effect here.

use std::collections::BTreeMap;

use crate::format::Needs;
use crate::proto::setting_change::Operation;
use crate::proto::{Code, Refusal, SettingChange};

const VALUE_BYTES_MAX: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SettingKind {
    Boolean,
    /// A 32-bit integer, from this minimum.
    Int(i32),
    /// A 64-bit integer, from this minimum.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    /// One of these words; any text if there are none.
    Word(&'static [&'static str]),
    /// Comma-separated words from these; any if there are none.
    List(&'static [&'static str]),
}

#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub kind: SettingKind,
    pub default: &'static str,
    /// The bucket format that brought it. An older broker would ignore it, so it cannot be set below that.
    pub format: u32,
}

const fn setting(format: u32, name: &'static str, kind: SettingKind, default: &'static str) -> Setting {
    Setting { name, kind, default, format }
}

const NEVER: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

/// Every setting that is accepted, with Kafka's default. Those that [`TopicSettings`] lacks have no effect.
pub const SETTINGS: &[Setting] = {
    use SettingKind::{Boolean, Int, List, Long, Ratio, Word};
    &[
        setting(1, "cleanup.policy", List(&["compact", "delete"]), "delete"),
        setting(1, "compression.gzip.level", Int(-1), "-1"),
        setting(1, "compression.lz4.level", Int(1), "9"),
        setting(1, "compression.type", Word(CODECS), "producer"),
        setting(1, "compression.zstd.level", Int(-131_072), "3"),
        setting(1, "delete.retention.ms", Long(0), "86400000"),
        setting(1, "file.delete.delay.ms", Long(0), "60000"),
        setting(1, "flush.messages", Long(1), NEVER),
        setting(1, "flush.ms", Long(0), NEVER),
        setting(1, "follower.replication.throttled.replicas", List(&[]), ""),
        setting(1, "index.interval.bytes", Int(0), "4096"),
        setting(1, "leader.replication.throttled.replicas", List(&[]), ""),
        setting(1, "local.retention.bytes", Long(-2), "-2"),
        setting(1, "local.retention.ms", Long(-2), "-2"),
        setting(1, "max.compaction.lag.ms", Long(1), NEVER),
        setting(1, "max.message.bytes", Int(0), "1048588"),
        setting(1, "message.downconversion.enable", Boolean, "true"),
        setting(1, "message.format.version", Word(&[]), "3.0-IV1"),
        setting(1, "message.timestamp.after.max.ms", Long(0), "3600000"),
        setting(1, "message.timestamp.before.max.ms", Long(0), NEVER),
        setting(1, "message.timestamp.difference.max.ms", Long(0), NEVER),
        setting(1, "message.timestamp.type", Word(&["CreateTime", "LogAppendTime"]), "CreateTime"),
        setting(1, "min.cleanable.dirty.ratio", Ratio, "0.5"),
        setting(1, "min.compaction.lag.ms", Long(0), "0"),
        setting(1, "min.insync.replicas", Int(1), "1"),
        setting(1, "preallocate", Boolean, "false"),
        setting(1, "remote.log.copy.disable", Boolean, "false"),
        setting(1, "remote.log.delete.on.disable", Boolean, "false"),
        setting(1, "remote.storage.enable", Boolean, "false"),
        setting(1, "retention.bytes", Long(i64::MIN), "-1"),
        setting(1, "retention.ms", Long(-1), "604800000"),
        setting(1, "segment.bytes", Int(14), "1073741824"),
        setting(1, "segment.index.bytes", Int(4), "10485760"),
        setting(1, "segment.jitter.ms", Long(0), "0"),
        setting(1, "segment.ms", Long(1), "604800000"),
        setting(1, "unclean.leader.election.enable", Boolean, "false"),
        #[cfg(test)]
        setting(2, "known.to.tests.only", Boolean, "false"),
    ]
};

/// The settings that take effect. `None` is "no limit".
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TopicSettings {
    pub compact: bool,
    pub delete: bool,
    pub max_message_bytes: i64,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<i64>,
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<i64>,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
}

impl TopicSettings {
    /// Reads values that [`check`] has accepted.
    pub(crate) fn read(overrides: &BTreeMap<String, String>) -> Self {
        let text = |name: &str| match overrides.get(name) {
            Some(value) => value.trim(),
            None => find(name).map_or("", |setting| setting.default),
        };
        let number = |name: &str| text(name).parse().unwrap_or(i64::MAX);
        let limit = |name: &str| Some(number(name)).filter(|limit| *limit >= 0);
        let local = |name: &str, total: &str| if number(name) == -2 { limit(total) } else { limit(name) };
        TopicSettings {
            compact: words(text("cleanup.policy")).any(|word| word == "compact"),
            delete: words(text("cleanup.policy")).any(|word| word == "delete"),
            max_message_bytes: number("max.message.bytes"),
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes"),
            local_retention_ms: local("local.retention.ms", "retention.ms"),
            local_retention_bytes: local("local.retention.bytes", "retention.bytes"),
            delete_retention_ms: number("delete.retention.ms"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: text("min.cleanable.dirty.ratio").parse().unwrap_or(1.0),
        }
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(Code::InvalidConfig, message)
}

fn find(name: &str) -> Result<&'static Setting, Refusal> {
    let found = SETTINGS.iter().find(|setting| setting.name == name);
    found.ok_or_else(|| invalid(format!("unknown topic setting: {name:.100}")))
}

/// The format in which these settings may be recorded.
pub(crate) fn need(overrides: &BTreeMap<String, String>) -> Needs {
    let known = overrides.keys().filter_map(|name| find(name).ok());
    known.map(|setting| Needs { format: setting.format, what: setting.name }).fold(Needs::FIRST, Needs::max)
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|word| !word.is_empty())
}

/// Refuses unknown names and values that Kafka would refuse.
pub(crate) fn check(overrides: &BTreeMap<String, String>) -> Result<(), Refusal> {
    for (name, written) in overrides {
        let value = written.trim();
        let known = |choices: &[&str], word: &str| choices.is_empty() || choices.contains(&word);
        let (valid, expected) = match find(name)?.kind {
            _ if written.len() > VALUE_BYTES_MAX => (false, format!("at most {VALUE_BYTES_MAX} bytes")),
            SettingKind::Boolean => (value.to_ascii_lowercase().parse::<bool>().is_ok(), "true or false".into()),
            SettingKind::Int(min) => {
                (value.parse().is_ok_and(|number: i32| number >= min), format!("a 32-bit integer from {min}"))
            }
            SettingKind::Long(min) => {
                (value.parse().is_ok_and(|number: i64| number >= min), format!("a 64-bit integer from {min}"))
            }
            SettingKind::Ratio => (value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)), "0 to 1".into()),
            SettingKind::Word(choices) => (known(choices, value), format!("one of {}", choices.join(", "))),
            SettingKind::List(choices) => {
                (words(value).all(|word| known(choices, word)), format!("a list of {}", choices.join(", ")))
            }
        };
        if !valid {
            return Err(invalid(format!("invalid value '{value:.100}' for {name}: expected {expected}")));
        }
    }
    let settings = TopicSettings::read(overrides);
    if settings.min_compaction_lag_ms > settings.max_compaction_lag_ms {
        return Err(invalid("min.compaction.lag.ms is above max.compaction.lag.ms".into()));
    }
    Ok(())
}

/// Makes one change of IncrementalAlterConfigs.
pub(crate) fn change(overrides: &mut BTreeMap<String, String>, change: &SettingChange) -> Result<(), Refusal> {
    let setting = find(&change.name)?;
    let present = overrides.remove(&change.name).unwrap_or_else(|| setting.default.into());
    let value = match (change.operation(), setting.kind) {
        (Operation::Delete, _) => return Ok(()),
        (Operation::Set, _) => change.value.clone(),
        _ if change.value.len() > VALUE_BYTES_MAX => change.value.clone(),
        (Operation::Append, SettingKind::List(_)) => {
            let added = words(&change.value).filter(|word| !words(&present).any(|other| other == *word));
            words(&present).chain(added).collect::<Vec<_>>().join(",")
        }
        (Operation::Subtract, SettingKind::List(_)) => words(&present)
            .filter(|word| !words(&change.value).any(|other| other == *word))
            .collect::<Vec<_>>()
            .join(","),
        _ => return Err(invalid(format!("{} is not a list, so it can only be set or deleted", setting.name))),
    };
    overrides.insert(change.name.clone(), value);
    Ok(())
}
