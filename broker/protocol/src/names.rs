//! What messages and logs call an API or an error code, in place of its number.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

use crate::governance::GovernanceRequest;
use crate::import::ImportRequest;
use crate::registry::RegistryRequest;
use crate::rewind::RewindRequest;

/// Kafka's name for an API, whether or not it is served.
pub fn api_name(key: i16) -> String {
    let name = match key {
        // The library lacks those that Kafka 4 dropped, and the newest.
        4 => "LeaderAndIsr",
        5 => "StopReplica",
        6 => "UpdateMetadata",
        7 => "ControlledShutdown",
        88 => "StreamsGroupHeartbeat",
        89 => "StreamsGroupDescribe",
        93 => "StreamsGroupTopologyDescriptionUpdate",
        94 => "UnregisterController",
        ImportRequest::KEY => "Import",
        RegistryRequest::KEY => "Registry",
        RewindRequest::KEY => "Rewind",
        GovernanceRequest::KEY => "Governance",
        _ => {
            return ApiKey::try_from(key)
                .map_or_else(|_| format!("an unknown API (key {key})"), |it| format!("{it:?}"));
        }
    };
    name.into()
}

/// Kafka's name for an error code.
pub fn error_name(code: i16) -> String {
    ResponseError::try_from_code(code).map_or_else(|| "no error".into(), |error| error.to_string())
}
