//! The cluster's settings, as a broker's file gives them. They found a new cluster, and change no existing one.

use sakia_state::settings::{Overrides, Scope};

/// The shell command that would give a cluster with the settings `present` those that are `wanted`, if it lacks any.
pub fn command_to_apply(wanted: &Overrides, present: &Overrides) -> Option<String> {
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
    (!words.is_empty()).then(|| format!("sakia cluster config set {}", words.join(" ")))
}
