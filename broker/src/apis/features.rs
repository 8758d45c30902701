//! UpdateFeatures. ApiVersions shows the levels.

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::update_features_request::FeatureUpdateKey;
use sakia_protocol::messages::update_features_response::UpdatableFeatureResult;
use sakia_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::{LevelUpdate, UpdateFeatures, command};

use super::items::within_admin_limit;
use crate::call::{Call, Close};

const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;

pub(super) async fn update_features(
    call: Call,
    request: UpdateFeaturesRequest,
) -> Result<UpdateFeaturesResponse, Close> {
    within_admin_limit(request.feature_updates.len())?;
    let mut result =
        call.authorize(Operation::Alter, Resource::Cluster).inspect_err(call.refused("feature.upgrade", "cluster"));
    if result.is_ok() {
        let updates = request.feature_updates.iter().map(|row| level_update(row, call.version)).collect();
        let command = command::Kind::UpdateFeatures(UpdateFeatures { updates });
        let state = call.services.node.barrier().await?;
        result = call.execute_unless(request.validate_only, &state, command).await.map(drop);
    }
    let mut failure = Failure::of(result);
    // Kafka's own code for a refused row is not one that format 1 can record as an outcome.
    if failure.is(ResponseError::InvalidRequest) {
        failure.code = ResponseError::InvalidUpdateVersion.code();
    }
    // As in Kafka, a failure is the whole request's, and only the older versions list the rows that succeeded.
    let listed = request.feature_updates.into_iter().filter(|_| failure.code == 0 && call.version < 2);
    let results =
        listed.map(|row| UpdatableFeatureResult::default().with_feature(row.feature).with_error_message(None));
    Ok(UpdateFeaturesResponse::default()
        .with_results(results.collect())
        .with_error_code(failure.code)
        .with_error_message(failure.message))
}

fn level_update(row: &FeatureUpdateKey, version: i16) -> LevelUpdate {
    let update_type = match version {
        0 if row.allow_downgrade => SAFE_DOWNGRADE,
        0 => UPGRADE,
        _ => row.upgrade_type,
    };
    LevelUpdate { name: row.feature.to_string(), level: row.max_version_level.into(), update_type: update_type.into() }
}
