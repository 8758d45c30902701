//! The cluster's settings, as a broker's file gives them. They found a new cluster, and change no existing one.

use sakia_state::State;
use sakia_state::settings::{ClusterSettings, Overrides, SETTINGS_FORMAT, Scope, TopicSettings};

/// One of the `wanted` settings that would keep records or offsets for longer than those that are `present` do.
pub fn keeps_less<'a>(present: &Overrides, wanted: &'a Overrides) -> Option<&'a str> {
    let kept = |settings: &Overrides| {
        let topic = TopicSettings::read(&Overrides::new(), settings);
        let [ms, bytes] = [topic.retention_ms, topic.retention_bytes].map(|limit| limit.unwrap_or(i64::MAX));
        [ms, bytes, ClusterSettings::read(settings).offsets_retention_ms]
    };
    let [had, asked] = [present, wanted].map(kept);
    let is_longer = |name: &&str| match *name {
        "log.retention.ms" | "log.retention.minutes" | "log.retention.hours" => asked[0] > had[0],
        "log.retention.bytes" => asked[1] > had[1],
        "offsets.retention.minutes" => asked[2] > had[2],
        _ => false,
    };
    wanted.keys().map(String::as_str).find(is_longer)
}

/// The shell command that would give a cluster the settings that are `wanted`, if it lacks any.
pub fn command_to_apply(wanted: &Overrides, state: &State) -> Option<String> {
    let upgrade = if state.format() < SETTINGS_FORMAT { "sakia feature upgrade && " } else { "" };
    differences(wanted, state.cluster_overrides()).map(|words| format!("{upgrade}sakia cluster config set {words}"))
}

pub(super) fn differences(wanted: &Overrides, present: &Overrides) -> Option<String> {
    let none = Overrides::new();
    // Quoting fails only for a NUL, which no shell could pass on.
    let pair = |name: &str, value: &str| Some(format!("{name}={}", shlex::try_quote(value).ok()?));
    let differences = wanted.iter().filter_map(|(name, value)| {
        let shown = |value: &str| Scope::Cluster.find(name).map(|setting| setting.shown(value));
        let Some(default_of) = Scope::Topic.inheriting(name).filter(|setting| setting.inherits.len() > 1) else {
            let is_same = present.get(name).is_some_and(|present| shown(present.trim()) == shown(value));
            return (!is_same).then(|| pair(name, value)).flatten();
        };
        // A time has several spellings, and the first that is set counts.
        let [old, new] = [present, wanted].map(|settings| default_of.value(&none, settings));
        let has_another = default_of.inherits.iter().any(|other| other != name && present.contains_key(*other));
        match has_another {
            _ if old == new => None,
            true => pair(default_of.inherits.first()?, &new.0?),
            false => pair(name, value),
        }
    });
    let mut words: Vec<_> = differences.collect();
    words.dedup();
    (!words.is_empty()).then(|| words.join(" "))
}
