//! Feature levels, as Kafka's tools show and change them. The bucket's format is the one that can change (R2).

use std::ops::RangeInclusive;

use sakia_kernels::features::{FeatureUpdate, FeatureUpdateFacts, feature_update_decision};

use crate::audit::{change, details, step};
use crate::draft::{DONE, Decide, Decision};
use crate::proto::{Code, Endpoint, LevelUpdate, ReaderRaised, Refusal, UpdateFeatures, fact, record};
use crate::subject::{Apply, Describe, Subject};
use crate::{ApplyError, Draft, FORMAT_VERSION, Membership, Slot, State, TopicId};

pub const FORMAT_FEATURE: &str = "sakia.format";

/// How many brokers a refusal names.
const NAMED_MAX: usize = 8;

/// Kafka's features, each at the one level that Sakia has.
const FIXED: [(&str, i16); 4] = [
    // KIP-848's consumer groups.
    ("group.version", 1),
    // Kafka 4.1. Tools take a cluster without it for one that runs on ZooKeeper.
    ("metadata.version", 27),
    // KIP-932's share groups.
    ("share.version", 1),
    // KIP-890's second part: implicit partition adds, an epoch for each transaction, and a repeatable EndTxn.
    ("transaction.version", 2),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Features {
    /// 0 stands for 1.
    pub(crate) format: u32,
    /// The entry that raised the format; 0 at format 1.
    pub(crate) changed: Slot,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feature {
    pub name: &'static str,
    /// The cluster's.
    pub level: i16,
    /// By this release.
    pub supported: RangeInclusive<i16>,
}

fn level_of(format: u32) -> i16 {
    format.try_into().unwrap_or(i16::MAX)
}

impl State {
    /// The bucket's format. Nothing newer is recorded, and an older release cannot open the cluster.
    pub fn format(&self) -> u32 {
        self.features.format.max(1)
    }

    /// The newest format that every member, and this release, supports.
    pub fn format_supported(&self) -> u32 {
        self.members().map(|it| it.member.reader_version).fold(FORMAT_VERSION, u32::min)
    }

    pub fn features(&self) -> impl Iterator<Item = Feature> {
        let format =
            Feature { name: FORMAT_FEATURE, level: level_of(self.format()), supported: 1..=level_of(FORMAT_VERSION) };
        FIXED.into_iter().map(|(name, level)| Feature { name, level, supported: level..=level }).chain([format])
    }

    /// The slot of the last change of a level, or 1. Clients keep the levels of the highest that they have seen.
    pub fn feature_epoch(&self) -> Slot {
        self.features.changed.max(Slot(1))
    }

    /// Whether the update changes its level.
    fn check_update(&self, update: &LevelUpdate) -> Result<bool, Refusal> {
        let LevelUpdate { name, level, .. } = update;
        // As in Kafka, a feature that does not exist is one that is off.
        let Feature { level: present, supported, .. } =
            self.features().find(|it| it.name == name).unwrap_or(Feature { name: "", level: 0, supported: 0..=0 });
        let is_format = name == FORMAT_FEATURE;
        let reason = match feature_update_decision(FeatureUpdateFacts {
            update_type: update.update_type.try_into().unwrap_or(0),
            current_level: present,
            requested_level: (*level).try_into().unwrap_or(-1),
            supported_level_min: *supported.start(),
            supported_level_max: if is_format { level_of(self.format_supported()) } else { *supported.end() },
            // The journal may hold facts of the present format.
            lossless_level_min: present,
            // No feature of Sakia's depends on another.
            dependencies_met: true,
        }) {
            FeatureUpdate::Change => return Ok(true),
            FeatureUpdate::Unchanged => return Ok(false),
            FeatureUpdate::UnknownType => "the type of update is unknown".into(),
            FeatureUpdate::NegativeLevel => "a level is not negative".into(),
            FeatureUpdate::Unsupported if is_format && (1..=FORMAT_VERSION.cast_signed()).contains(level) => {
                self.members_below(level.cast_unsigned())
            }
            FeatureUpdate::Unsupported if present == 0 => "Sakia has no such feature".into(),
            FeatureUpdate::Unsupported => match supported.into_inner() {
                (min, max) if min == max => format!("this release has only level {min}"),
                (min, max) => format!("this release has levels {min} to {max}"),
            },
            FeatureUpdate::DowngradeNotAsked => format!("it is at {present}, and no downgrade was asked for"),
            FeatureUpdate::UpgradeAskedAsDowngrade => format!("it is at {present}, so that is no downgrade"),
            FeatureUpdate::LosesMetadata => format!("it is at {present}, and a downgrade would lose metadata"),
            FeatureUpdate::UnmetDependency => "it depends on another feature".into(),
        };
        Err(Refusal::new(Code::InvalidRequest, format!("cannot set {name:.100} to {level}: {reason}")))
    }

    fn members_below(&self, format: u32) -> String {
        let mut old: Vec<&Membership> = self.members().filter(|it| it.member.reader_version < format).collect();
        old.sort_by_key(|it| it.node_id());
        let name = |it: &&Membership| {
            let Endpoint { host, port, .. } = it.member.endpoints.first().cloned().unwrap_or_default();
            format!("broker {} at {host}:{port} runs {}", it.node_id(), it.member.software_version)
        };
        let named: Vec<String> = old.iter().take(NAMED_MAX).map(name).collect();
        format!("{}, which is too old; upgrade or stop every such broker first", named.join(", "))
    }
}

/// All updates are made, or none.
impl Decide for UpdateFeatures {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        for update in &self.updates {
            // Only the format has more than one level.
            if draft.state.check_update(update)? {
                draft
                    .record(fact::Kind::ReaderRaised(ReaderRaised { reader_version: update.level.cast_unsigned() }))?;
            }
        }
        DONE
    }
}

impl Apply for ReaderRaised {
    const AUDIT: Describe<Self> = Some(|raised, before, _| {
        change("feature.upgrade", FORMAT_FEATURE, details([("level", &step(before.format(), raised.reader_version))]))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        if self.reader_version > state.format() {
            state.features.changed = state.slot;
        }
        state.features.format = self.reader_version;
        Ok(())
    }
}

impl Subject for Features {
    /// The cluster's own record holds the format, since it must come first.
    fn records(_: &State) -> impl Iterator<Item = record::Kind> + Send {
        std::iter::empty()
    }

    fn forget_topic(&mut self, _: TopicId) {}
}
