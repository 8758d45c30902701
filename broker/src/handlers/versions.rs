//! ApiVersions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::Request;

use super::text;
use crate::api::{Call, Close, apis};

/// KIP-890's second part: implicit partition adds, an epoch for each transaction, and a repeatable EndTxn.
const TRANSACTION_VERSION: (&str, i16) = ("transaction.version", 2);

pub(super) async fn api_versions(call: Call, _: ApiVersionsRequest) -> Result<ApiVersionsResponse, Close> {
    let response = ApiVersionsResponse::default().with_api_keys(ranges());
    if call.version < 3 {
        return Ok(response);
    }
    let (name, level) = TRANSACTION_VERSION;
    let supported =
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(level).with_max_version(level);
    let finalized = FinalizedFeatureKey::default()
        .with_name(text(name))
        .with_min_version_level(level)
        .with_max_version_level(level);
    Ok(response
        .with_supported_features(vec![supported])
        .with_finalized_features_epoch(1)
        .with_finalized_features(vec![finalized]))
}

/// The answer, in version 0, to a version of ApiVersions that is too new.
pub(crate) fn unsupported_api_version() -> ApiVersionsResponse {
    ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code()).with_api_keys(ranges())
}

fn ranges() -> Vec<ApiVersion> {
    let mut ranges: Vec<_> = apis()
        .map(|api| {
            // Some librdkafka releases stop compressing unless Produce is advertised from 0, so Kafka 4 does this too.
            let min = if api.key == ProduceRequest::KEY { 0 } else { *api.versions.start() };
            ApiVersion::default().with_api_key(api.key).with_min_version(min).with_max_version(*api.versions.end())
        })
        .collect();
    ranges.sort_by_key(|range| range.api_key);
    ranges
}
