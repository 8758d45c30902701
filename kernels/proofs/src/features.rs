use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::features::FeatureUpdate::*;
use sakia_kernels::features::*;

proofs!(
    feature_update_decision_names_the_first_rule_that_is_broken,
    feature_update_decision_then_its_retry_changes_nothing,
    feature_update_decision_never_takes_back_a_level_that_metadata_needs,
);

fn any_update() -> FeatureUpdateFacts {
    FeatureUpdateFacts {
        update_type: any(),
        current_level: any(),
        requested_level: any(),
        supported_level_min: any(),
        supported_level_max: any(),
        lossless_level_min: any(),
        dependencies_met: any(),
    }
}

fn feature_update_decision_names_the_first_rule_that_is_broken() {
    let facts = any_update();
    let step = wide(facts.requested_level) - wide(facts.current_level);
    let supported = facts.supported_level_min..=facts.supported_level_max;
    let rules = [
        ((1..=3).contains(&facts.update_type), UnknownType),
        (!facts.requested_level.is_negative(), NegativeLevel),
        (supported.contains(&facts.requested_level), Unsupported),
        ((facts.update_type != 1) | (step >= 0), DowngradeNotAsked),
        ((facts.update_type == 1) | (step <= 0), UpgradeAskedAsDowngrade),
        (facts.requested_level >= facts.current_level.min(facts.lossless_level_min), LosesMetadata),
        (facts.dependencies_met, UnmetDependency),
    ];
    let refusal = rules.iter().find(|(kept, _)| !kept).map(|&(_, refusal)| refusal);
    let decision = feature_update_decision(facts);
    assert!(decision == refusal.unwrap_or(if step == 0 { Unchanged } else { Change }));
    cover((decision == Change) & (step < 0));
}

fn feature_update_decision_then_its_retry_changes_nothing() {
    let first = any_update();
    assume(feature_update_decision(first) == Change);
    let retry = FeatureUpdateFacts { current_level: first.requested_level, lossless_level_min: any(), ..first };
    assert!(feature_update_decision(retry) == Unchanged);
}

/// What is assumed of the level before an update holds after it, and so after any number of them.
fn feature_update_decision_never_takes_back_a_level_that_metadata_needs() {
    let facts = any_update();
    assume(facts.current_level >= facts.lossless_level_min);
    let level = if feature_update_decision(facts) == Change { facts.requested_level } else { facts.current_level };
    assert!(level >= facts.lossless_level_min);
    cover(level < facts.current_level);
}
