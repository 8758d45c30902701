//! Feature levels: when one may change.

/// One row of an UpdateFeatures request, and what the cluster knows of its feature.
#[derive(Debug, Clone, Copy)]
pub struct FeatureUpdateFacts {
    /// Kafka's: 1 is an upgrade, 2 a safe downgrade and 3 an unsafe downgrade.
    pub update_type: i8,
    pub current_level: i16,
    pub requested_level: i16,
    /// Every member supports the levels from this one to `supported_level_max`, both included.
    pub supported_level_min: i16,
    pub supported_level_max: i16,
    /// A downgrade below this level would lose metadata, and is refused for both downgrade types.
    pub lossless_level_min: i16,
    pub dependencies_met: bool,
}

/// The refusals are listed in the order in which they are tested.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FeatureUpdate {
    Unchanged,
    Change,
    UnknownType,
    NegativeLevel,
    /// Some member does not support the level.
    Unsupported,
    DowngradeNotAsked,
    UpgradeAskedAsDowngrade,
    LosesMetadata,
    UnmetDependency,
}

/// Decides whether a feature's level may change, as Kafka's UpdateFeatures does.
pub fn feature_update_decision(facts: FeatureUpdateFacts) -> FeatureUpdate {
    let asks_downgrade = match facts.update_type {
        1 => false,
        2 | 3 => true,
        _ => return FeatureUpdate::UnknownType,
    };
    let level = facts.requested_level;
    let lowers = level < facts.current_level;
    let raises = level > facts.current_level;
    if level < 0 {
        FeatureUpdate::NegativeLevel
    } else if level < facts.supported_level_min || level > facts.supported_level_max {
        FeatureUpdate::Unsupported
    } else if lowers && !asks_downgrade {
        FeatureUpdate::DowngradeNotAsked
    } else if raises && asks_downgrade {
        FeatureUpdate::UpgradeAskedAsDowngrade
    } else if lowers && level < facts.lossless_level_min {
        FeatureUpdate::LosesMetadata
    } else if !facts.dependencies_met {
        FeatureUpdate::UnmetDependency
    } else if lowers || raises {
        FeatureUpdate::Change
    } else {
        FeatureUpdate::Unchanged
    }
}
