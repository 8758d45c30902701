//! One setting: the values that it takes, and where its value comes from.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::proto::{Code, Refusal};

pub(super) const VALUE_BYTES_MAX: usize = 4096;

/// The settings that were set, as they were written.
pub type Overrides = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SettingKind {
    Boolean,
    /// A 32-bit integer, from a minimum to a maximum.
    Int(i32, i32),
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
    pub default: Option<&'static str>,
    /// The cluster's settings that give it its default. The first of them that is set counts.
    pub inherits: &'static [&'static str],
    pub effect: &'static str,
    /// The bucket format that brought it. An older broker would ignore it, so it cannot be set below that.
    pub format: u32,
    /// Whether it is described even when it is neither set nor asked for by name.
    pub is_listed: bool,
}

/// Where a value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Own,
    Cluster,
    Default,
}

/// By how much a spelling of a time is multiplied.
pub(super) fn unit_ms(spelling: &str) -> i64 {
    match spelling.rsplit_once('.') {
        Some((_, "hours")) => 3_600_000,
        Some((_, "minutes")) => 60_000,
        _ => 1,
    }
}

pub(super) fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|word| !word.is_empty())
}

pub(super) fn invalid(message: String) -> Refusal {
    Refusal::new(Code::InvalidConfig, message)
}

impl Setting {
    /// The value in force for something that has the settings `own`.
    pub fn value<'a>(&self, own: &'a Overrides, cluster: &'a Overrides) -> (Option<Cow<'a, str>>, Origin) {
        if let Some(value) = own.get(self.name) {
            return (Some(value.trim().into()), Origin::Own);
        }
        let Some((spelling, value)) = self.inherits.iter().find_map(|name| cluster.get_key_value(*name)) else {
            return (self.default.map(Cow::from), Origin::Default);
        };
        let value = match (unit_ms(spelling), value.trim().parse::<i64>()) {
            (unit @ 2.., Ok(count @ 0..)) => count.saturating_mul(unit).to_string().into(),
            _ => value.trim().into(),
        };
        (Some(value), Origin::Cluster)
    }

    /// A valid value, as Kafka shows it.
    pub fn shown(&self, value: &str) -> String {
        let parsed = match self.kind {
            SettingKind::Boolean => Some(value.to_ascii_lowercase()),
            SettingKind::Int(..) | SettingKind::Long(_) => value.parse::<i64>().ok().map(|number| number.to_string()),
            SettingKind::Ratio => value.parse::<f64>().ok().map(|ratio| format!("{ratio:?}")),
            SettingKind::List(_) => Some(words(value).collect::<Vec<_>>().join(",")),
            SettingKind::Word(_) => None,
        };
        parsed.unwrap_or_else(|| value.into())
    }

    /// Refuses a value that Kafka would refuse.
    pub(super) fn check(&self, written: &str) -> Result<(), Refusal> {
        let value = written.trim();
        let known = |choices: &[&str], word: &str| choices.is_empty() || choices.contains(&word);
        let (valid, expected) = match self.kind {
            _ if written.len() > VALUE_BYTES_MAX => (false, format!("at most {VALUE_BYTES_MAX} bytes")),
            SettingKind::Boolean => (value.to_ascii_lowercase().parse::<bool>().is_ok(), "true or false".into()),
            SettingKind::Int(min, max) => {
                (value.parse().is_ok_and(|it| (min..=max).contains(&it)), format!("an integer from {min} to {max}"))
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
        match valid {
            true => Ok(()),
            false => Err(invalid(format!("invalid value '{value:.100}' for {}: expected {expected}", self.name))),
        }
    }
}
