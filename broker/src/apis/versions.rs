//! ApiVersions.

use sakia_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use sakia_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use sakia_protocol::{FIRST_OWN_KEY, ResponseError, text};
use sakia_state::Feature;

use super::row::Api;
use crate::call::{Answer, Call, Close, Software};

/// Before 2.10, librdkafka takes two node ids at one address for one broker whose id keeps changing, and stalls.
/// Before this release it lists a group once for each id of its coordinator.
const LIBRDKAFKA_FOR_ALIASES: [u32; 3] = [2, 14, 2];
/// The software whose version is librdkafka's own. Other bindings put that after `rdkafka-`.
const VERSIONED_AS_LIBRDKAFKA: [&str; 3] = ["librdkafka", "confluent-kafka-go", "confluent-kafka-dotnet"];
/// Parts of the names or versions of the software that follows a preferred read replica to any broker. Kafka names only
/// a listed replica, and the Java consumer and kafka-python, sent to another, come back and never read.
const FOLLOW_TO_ANY_BROKER: [&str; 4] = ["rdkafka", "confluent-kafka-", "sarama", "kgo"];
const SPLIT_BATCHES: [&str; 2] = ["apache-kafka-java", "kafka-python"];

pub(super) async fn api_versions(
    call: Call,
    request: ApiVersionsRequest,
    apis: &[Api],
) -> Result<ApiVersionsResponse, Close> {
    let response = ApiVersionsResponse::default().with_api_keys(ranges(apis));
    if call.version < 3 {
        return Ok(response);
    }
    *call.client.software.lock() = software(&request.client_software_name, &request.client_software_version);
    let state = call.services.node.state();
    let supported = state.features().map(|Feature { name, supported, .. }| {
        let key = SupportedFeatureKey::default().with_name(text(name));
        key.with_min_version(*supported.start()).with_max_version(*supported.end())
    });
    let finalized = state.features().map(|Feature { name, level, .. }| {
        FinalizedFeatureKey::default().with_name(text(name)).with_min_version_level(level).with_max_version_level(level)
    });
    Ok(response
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(state.feature_epoch().0.cast_signed())
        .with_finalized_features(finalized.collect()))
}

fn software(name: &str, version: &str) -> Software {
    Software {
        named: Some((format!("{name:.256}"), format!("{version:.256}"))),
        is_librdkafka: librdkafka_release(name, version).is_some(),
        sees_aliases: wants_aliases(name, version),
        reads_only_replicas: !FOLLOW_TO_ANY_BROKER.iter().any(|part| name.contains(part) || version.contains(part)),
        splits_batches: SPLIT_BATCHES.contains(&name),
    }
}

/// Only librdkafka gains from more connections: other producers put many partitions in one request.
fn wants_aliases(software: &str, version: &str) -> bool {
    let release = librdkafka_release(software, version).unwrap_or_default();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(LIBRDKAFKA_FOR_ALIASES)
}

fn librdkafka_release<'a>(software: &str, version: &'a str) -> Option<&'a str> {
    let inside = version.rsplit_once("rdkafka-").map(|(_, release)| release.trim_start_matches('v'));
    inside.or(VERSIONED_AS_LIBRDKAFKA.contains(&software).then_some(version))
}

/// The answer, in version 0, to a version of ApiVersions that is too new.
pub(super) fn refuse(call: &Call, apis: &[Api]) -> Answer {
    let response = ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    Call { version: 0, ..call.clone() }.encode(response.with_api_keys(ranges(apis)))
}

fn ranges(apis: &[Api]) -> Vec<ApiVersion> {
    let ranges = apis.iter().filter(|api| api.key < FIRST_OWN_KEY).map(|api| {
        let (min, max) = api.advertised_versions().into_inner();
        ApiVersion::default().with_api_key(api.key).with_min_version(min).with_max_version(max)
    });
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.api_key);
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_for_a_recent_librdkafka_in_any_binding_that_names_it() {
        for (software, version, expected) in [
            ("librdkafka", "2.14.2", true),
            ("librdkafka", "3.0.0-RC1", true),
            ("confluent-kafka-go", "2.16.0", true),
            ("confluent-kafka-python", "2.16.0-rdkafka-2.16.0", true),
            ("karafka", "v2.5.0-rdkafka-ruby-v0.22.0-librdkafka-v2.15.1", true),
            ("librdkafka", "2.14.1", false),
            ("librdkafka", "2.2.0", false),
            ("librdkafka", "", false),
            ("confluent-kafka-python", "2.16.0-rdkafka-2.8.0", false),
            ("confluent-kafka-python", "2.16.0", false),
            ("apache-kafka-java", "4.3.1", false),
        ] {
            assert_eq!(wants_aliases(software, version), expected, "{software} {version}");
        }
    }
}
