//! The settings of topics, groups and the cluster. Kafka's tools know the cluster as the broker with no name.

mod alter;
mod describe;
mod loggers;

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::list_config_resources_response::ConfigResource;
use sakia_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::{State, Topic, check_topic_name};

pub(super) use self::alter::{alter_configs, incremental_alter_configs};
pub(super) use self::describe::{describe_configs, topic_settings};
use crate::call::{Call, Close};

// Kafka's numbers for the kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

/// A topic's setting that only shows the scope of its freeze.
const FREEZE: &str = "write.freeze";

fn topic<'state>(state: &'state State, name: &str) -> Result<&'state Topic, Failure> {
    check_topic_name(name)?;
    let unknown = || Failure::new(ResponseError::UnknownTopicOrPartition, format_args!("topic {name} does not exist"));
    state.topic_named(name).ok_or_else(unknown)
}

/// What must be authorized for the settings of a resource of this kind.
fn guarded(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => Resource::Cluster,
    }
}

fn invalid_request(message: impl ToString) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

fn without_settings(kind: i8) -> Failure {
    invalid_request(match kind {
        CLIENT_METRICS => "client metrics are not served",
        _ => "only topics, groups, brokers and brokers' loggers have settings",
    })
}

fn check_node_id(state: &State, name: &str) -> Result<(), Failure> {
    match state.members().flat_map(|it| state.node_ids().of(it)).any(|id| name.parse() == Ok(id)) {
        true => Ok(()),
        false => Err(invalid_request(format_args!("no broker has the node id {name:.100}"))),
    }
}

/// Version 0 lists only subscriptions to client metrics, of which there are none.
pub(super) async fn list_config_resources(
    call: Call,
    request: ListConfigResourcesRequest,
) -> Result<ListConfigResourcesResponse, Close> {
    let response = ListConfigResourcesResponse::default();
    if let Err(Failure { code, .. }) = call.authorize(Operation::DescribeConfigs, Resource::Cluster) {
        return Ok(response.with_error_code(code));
    }
    let known: &[i8] = if call.version == 0 { &[] } else { &[GROUP, CLIENT_METRICS, BROKER_LOGGER, BROKER, TOPIC] };
    let asked = &request.resource_types;
    if !asked.iter().all(|kind| known.contains(kind)) {
        return Ok(response.with_error_code(ResponseError::UnsupportedVersion.code()));
    }
    let state = call.services.node.barrier().await?;
    let resources = known.iter().filter(|kind| asked.is_empty() || asked.contains(kind)).flat_map(|&kind| {
        let names = match kind {
            GROUP => state.configured_groups().map(text).collect(),
            TOPIC => state.topics().map(|topic| text(&topic.name)).collect(),
            BROKER | BROKER_LOGGER => {
                let reachable = state.members().filter(|member| call.address_of(member).is_some());
                reachable.map(|member| text(member.node_id())).collect()
            }
            _ => Vec::new(),
        };
        names.into_iter().map(move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(name))
    });
    Ok(response.with_config_resources(resources.collect()))
}
