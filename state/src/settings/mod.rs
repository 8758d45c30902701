//! Kafka's settings. The cluster's and the groups' are kept here, and each topic keeps its own.
//!
//! A setting of a topic or a group that is not set takes the cluster's default for it, or failing that Kafka's.

mod catalog;
mod effective;
mod group;
mod scope;
mod setting;

use std::sync::Arc;

use imbl::OrdMap;

pub use self::catalog::CLUSTER_ONLY;
pub use self::effective::{ClusterSettings, SubjectStrategy, TopicCodec, TopicSettings, ValidationMode};
pub use self::group::{DEAD_LETTER_TOPIC, FirstOffset, GroupSettings, ShareSettings};
pub use self::scope::Scope;
use self::setting::invalid;
pub use self::setting::{Origin, Overrides, Setting, SettingKind};
use crate::audit::{Details, change, step};
use crate::draft::{DONE, Decide, Decision};
use crate::limits::{Caps, GROUP_ID_BYTES_MAX, Growth, Holder, Tally, Usage};
use crate::loss::Loss;
use crate::proto::setting_change::Operation;
use crate::proto::{
    ClusterConfigured, Code, ConfigureCluster, ConfigureGroup, GroupConfigured, Refusal, SetHistory, SetUpCluster,
    SettingChange, fact, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, State, TopicId};

/// The first bucket format in which the cluster and groups have settings.
pub const SETTINGS_FORMAT: u32 = 2;

const GROUP_OVERHEAD_BYTES: usize = 1024;

/// The settings of a topic by which records are deleted.
pub const DESTRUCTIVE: [&str; 8] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
];

static NONE: Overrides = Overrides::new();

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) cluster: Arc<ClusterConfigured>,
    effective: ClusterSettings,
    groups: OrdMap<Arc<str>, Arc<GroupConfigured>>,
    group_bytes: Tally,
}

impl Settings {
    pub(crate) fn usage(&self, caps: &Caps) -> Usage {
        caps.group_setting_bytes.usage(&self.group_bytes)
    }
}

/// Refuses what cannot be a cluster's settings.
pub fn check_cluster(settings: &Overrides) -> Result<(), Refusal> {
    Scope::Cluster.check(settings)?;
    ClusterSettings::check(settings)?;
    GroupSettings::check_defaults(settings)
}

pub fn cluster_names() -> impl Iterator<Item = &'static str> {
    Scope::Cluster.settings().iter().map(|setting| setting.name)
}

impl State {
    pub fn settings(&self) -> &ClusterSettings {
        &self.settings.effective
    }

    pub fn cluster_overrides(&self) -> &Overrides {
        &self.settings.cluster.settings
    }

    /// For members of the consumer protocol.
    pub fn group_settings(&self, group: &str) -> GroupSettings {
        GroupSettings::read("consumer", self.group_overrides(group), self.cluster_overrides())
    }

    pub fn share_settings(&self, group: &str) -> ShareSettings {
        ShareSettings::read(self.group_overrides(group), self.cluster_overrides())
    }

    pub fn group_overrides(&self, group: &str) -> &Overrides {
        self.settings.groups.get(group).map_or(&NONE, |group| &group.settings)
    }

    /// The groups that have settings, whether or not they exist.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.settings.groups.keys().map(|name| &**name)
    }
}

/// For the audit trail.
pub(crate) fn differences(old: &Overrides, new: &Overrides) -> Details {
    let value = |settings: &Overrides, name| settings.get(name).cloned().unwrap_or_else(|| "default".into());
    let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    changed.map(|name| (name.clone(), step(value(old, name), value(new, name)))).collect()
}

impl ConfigureCluster {
    /// The cluster's settings afterwards.
    pub fn applied_to(&self, present: &Overrides) -> Result<Overrides, Refusal> {
        let mut settings = Scope::Cluster.changed(present, &NONE, self.replace, &self.changes)?;
        // On Kafka these can only come from server.properties, so no tool that replaces all settings names them.
        for Setting { name, .. } in CLUSTER_ONLY.iter().filter(|_| self.replace) {
            if let Some(value) = present.get(*name) {
                settings.entry((*name).into()).or_insert_with(|| value.clone());
            }
        }
        ClusterSettings::check(&settings)?;
        GroupSettings::check_defaults(&settings)?;
        let is_named = |name: &str| self.changes.iter().any(|change| change.name == name);
        for setting in Scope::Topic.settings() {
            let set = || setting.inherits.iter().copied().filter(|name| settings.contains_key(*name));
            // Whoever asks for a year in hours must not be left with a day in milliseconds.
            if let Some(first) = set().next().filter(|first| !is_named(first))
                && let Some(outranked) = set().find(|name| settings.get(*name) != present.get(*name))
            {
                return Err(invalid(format!("{first} is set, and outranks {outranked}; change or delete {first}")));
            }
            // On Kafka these come from server.properties, which outlasts a tool that replaces all settings (R17).
            if let Some(dropped) = setting.inherits.iter().find(|name| present.contains_key(**name))
                && self.replace
                && DESTRUCTIVE.contains(&setting.name)
                && set().next().is_none()
            {
                let remedy = "name it too, or delete it with IncrementalAlterConfigs";
                return Err(invalid(format!("AlterConfigs would drop {dropped}, which can delete records; {remedy}")));
            }
        }
        Ok(settings)
    }
}

impl Decide for ConfigureCluster {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let settings = self.applied_to(draft.state.cluster_overrides())?;
        for topic in draft.state.topics().filter(|topic| topic.settings.scheduled) {
            if let Some(excluded) = TopicSettings::read(&topic.overrides, &settings).excluded_by_schedule() {
                let rule = format!("topic {} is scheduled, and must not get {excluded}", topic.name);
                return Err(invalid(format!("{rule}; give it a value of its own first")).into());
            }
        }
        if settings != *draft.state.cluster_overrides() {
            draft.spend_permit(Loss::ClusterSettings(&settings))?;
            let is_same =
                ClusterSettings::read(&settings).offsets_retention_ms == draft.state.settings().offsets_retention_ms;
            let offsets_retention_changed_ms =
                if is_same { draft.state.settings.cluster.offsets_retention_changed_ms } else { draft.now.cluster_ms };
            draft
                .record(fact::Kind::ClusterConfigured(ClusterConfigured { settings, offsets_retention_changed_ms }))?;
        }
        DONE
    }
}

impl Decide for SetUpCluster {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if draft.state.is_set_up() {
            return DONE;
        }
        let changes = self.settings.iter().map(|(name, value)| SettingChange {
            name: name.clone(),
            value: value.clone(),
            operation: Operation::Set.into(),
        });
        ConfigureCluster { replace: false, changes: changes.collect() }.decide(draft)?;
        SetHistory { window_ms: self.history_ms, may_shorten: false }.decide(draft)
    }
}

impl Apply for ClusterConfigured {
    const AUDIT: Describe<Self> = Some(|configured, before, _| {
        change("cluster.configure", "cluster", differences(before.cluster_overrides(), &configured.settings))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.settings.effective = ClusterSettings::read(&self.settings);
        state.settings.cluster = Arc::new(self.clone());
        state.topics.inherit(&self.settings);
        Ok(())
    }
}

impl GroupConfigured {
    fn bytes(&self) -> usize {
        let settings: usize = self.settings.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.settings.is_empty() { 0 } else { GROUP_OVERHEAD_BYTES + 2 * self.group.len() + settings }
    }
}

impl Decide for ConfigureGroup {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if !(1..=GROUP_ID_BYTES_MAX).contains(&self.group.len()) {
            let rule = format!("a group id has 1 to {GROUP_ID_BYTES_MAX} bytes");
            return Err(Refusal::new(Code::InvalidRequest, rule).into());
        }
        let state = &draft.state;
        let (present, cluster) = (state.group_overrides(&self.group), state.cluster_overrides());
        let settings = Scope::Group.changed(present, cluster, self.replace, &self.changes)?;
        if settings == *present {
            return DONE;
        }
        GroupSettings::check(&settings, cluster)?;
        let before = state.settings.groups.get(self.group.as_str());
        let holder = before.map_or(self.holder, |before| before.holder);
        let configured = GroupConfigured { group: self.group.clone(), settings, holder };
        let more = configured.bytes().saturating_sub(before.map_or(0, |before| before.bytes()));
        let cap = draft.caps().group_setting_bytes;
        if !cap.admits(&state.settings.group_bytes, Holder::from(holder), more, Growth::Newcomer) {
            return Err(cap.refusal(Code::PolicyViolation).into());
        }
        draft.record(fact::Kind::GroupConfigured(configured))?;
        DONE
    }
}

impl Apply for GroupConfigured {
    const AUDIT: Describe<Self> = Some(|configured, before, _| {
        let GroupConfigured { group, settings, .. } = configured;
        change("group.configure", group, differences(before.group_overrides(group), settings))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let Settings { groups, group_bytes, .. } = &mut state.settings;
        let before = match self.settings.is_empty() {
            true => groups.remove(self.group.as_str()),
            false => groups.insert(self.group.as_str().into(), Arc::new(self.clone())),
        };
        group_bytes.change(self.holder.into(), before.map_or(0, |before| before.bytes()), self.bytes());
        Ok(())
    }
}

impl Subject for Settings {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let cluster = Some(&*state.settings.cluster).filter(|it| **it != ClusterConfigured::default());
        let groups = state.settings.groups.values().map(|group| record::Kind::GroupConfigured((**group).clone()));
        cluster.cloned().map(record::Kind::ClusterConfigured).into_iter().chain(groups)
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for ClusterConfigured {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}

impl Restore for GroupConfigured {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
