//! What can have settings, and how a request changes them.

use super::catalog;
use super::setting::{Overrides, Setting, SettingKind, VALUE_BYTES_MAX, invalid, words};
use crate::format::Needs;
use crate::proto::setting_change::Operation;
use crate::proto::{Refusal, SettingChange};

/// Kafka's settings that are flags here.
const FLAGS: [(&str, &str); 3] = [
    ("connections.max.idle.ms", "--idle-timeout"),
    ("max.connections", "--max-connections"),
    ("max.connections.per.ip", "--max-connections-per-address"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Topic,
    Group,
}

impl Scope {
    /// By name.
    pub fn settings(self) -> &'static [Setting] {
        match self {
            Scope::Cluster => &catalog::CLUSTER,
            Scope::Topic => catalog::TOPIC,
            Scope::Group => catalog::GROUP,
        }
    }

    pub fn find(self, name: &str) -> Option<&'static Setting> {
        let all = self.settings();
        all.get(all.binary_search_by_key(&name, |setting| setting.name).ok()?)
    }

    fn require(self, name: &str) -> Result<&'static Setting, Refusal> {
        self.find(name).ok_or_else(|| {
            let (scope, meant) = match self {
                Scope::Cluster => {
                    let narrower = Scope::Topic.find(name).or(Scope::Group.find(name));
                    ("cluster", narrower.and_then(|setting| setting.inherits.first().copied()))
                }
                Scope::Topic => ("topic", self.inheriting(name).map(|setting| setting.name)),
                Scope::Group => ("group", self.inheriting(name).map(|setting| setting.name)),
            };
            let hint = match (meant, FLAGS.iter().find(|(kafkas, _)| *kafkas == name)) {
                (Some(meant), _) => format!("for a {scope} it is called {meant}"),
                (None, Some((_, flag))) => format!("each broker has {flag} for it"),
                (None, None) => format!("`sakia {scope} config show` lists them with --all"),
            };
            invalid(format!("unknown {scope} setting: {name:.100}; {hint}"))
        })
    }

    /// The setting that takes its default from this one of the cluster's.
    pub fn inheriting(self, spelling: &str) -> Option<&'static Setting> {
        self.settings().iter().find(|setting| setting.inherits.contains(&spelling))
    }

    /// Refuses unknown names and invalid values.
    pub fn check(self, settings: &Overrides) -> Result<(), Refusal> {
        settings.iter().try_for_each(|(name, value)| self.require(name)?.check(value))
    }

    /// The format in which these settings may be recorded.
    pub(crate) fn need(self, settings: &Overrides) -> Needs {
        let known = settings.keys().filter_map(|name| self.find(name));
        known.map(|setting| Needs { format: setting.format, what: setting.name }).fold(Needs::FIRST, Needs::max)
    }

    /// The settings `present` after a request. Only new values are checked: an earlier release may have taken others.
    pub(crate) fn changed(
        self,
        present: &Overrides,
        cluster: &Overrides,
        replace: bool,
        changes: &[SettingChange],
    ) -> Result<Overrides, Refusal> {
        let mut settings = if replace { Overrides::new() } else { present.clone() };
        for change in changes {
            if change.operation() == Operation::Delete {
                settings.remove(&change.name);
                continue;
            }
            let setting = self.require(&change.name)?;
            let value = edited(setting, &setting.value(&settings, cluster).0.unwrap_or_default(), change)?;
            if present.get(setting.name) != Some(&value) {
                setting.check(&value)?;
            }
            settings.insert(change.name.clone(), value);
        }
        Ok(settings)
    }
}

fn edited(setting: &Setting, present: &str, change: &SettingChange) -> Result<String, Refusal> {
    let lacks = |list: &str, word: &str| !words(list).any(|other| other == word);
    let list: Vec<&str> = match (change.operation(), setting.kind) {
        (Operation::Set, _) => return Ok(change.value.clone()),
        _ if change.value.len() > VALUE_BYTES_MAX => return Ok(change.value.clone()),
        (Operation::Append, SettingKind::List(_)) => {
            words(present).chain(words(&change.value).filter(|word| lacks(present, word))).collect()
        }
        (Operation::Subtract, SettingKind::List(_)) => {
            words(present).filter(|word| lacks(&change.value, word)).collect()
        }
        _ => return Err(invalid(format!("{} is not a list, so it can only be set or deleted", setting.name))),
    };
    Ok(list.join(","))
}
