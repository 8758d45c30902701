//! CreateTopics, DeleteTopics and CreatePartitions. A request's topics are decided together, in few journal entries.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use sakia_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use sakia_protocol::messages::create_topics_request::CreatableTopic;
use sakia_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use sakia_protocol::messages::delete_topics_response::DeletableTopicResult;
use sakia_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse, TopicName,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::State;
use sakia_state::TOPIC_DELETE_ACTION;
use sakia_state::proto::{DeleteTopic, GrowTopic, Refusal, TopicRecord, command, outcome};
use uuid::Uuid;

use super::configs::topic_settings;
use super::items::{once, repeated, within_admin_limit};
use super::replicas::{checked_factor, common_factor, misplaced};
use crate::call::{Call, Close, find_topic};

/// Kafka's name for its metadata log, which no topic can have.
pub(super) const METADATA_TOPIC: &str = "__cluster_metadata";

const DEFAULT: i32 = -1;
const DELETION_DISABLED_VERSION: i16 = 3;
const SETTINGS_VERSION: i16 = 5;

pub(super) async fn create_topics(call: Call, request: CreateTopicsRequest) -> Result<CreateTopicsResponse, Close> {
    within_admin_limit(request.topics.len())?;
    let state = call.services.node.barrier().await?;
    let repeats = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    let call = &call;
    let state = &state;
    let repeats = &repeats;
    let results = request.topics.into_iter().map(|topic| async move {
        let result = CreatableTopicResult::default().with_name(topic.name.clone());
        let created = async {
            once(repeats.contains(&topic.name))?;
            if topic.name.as_str() == METADATA_TOPIC {
                return Err(Failure::new(
                    ResponseError::InvalidRequest,
                    "Kafka reserves this name for its metadata log",
                ));
            }
            call.authorize_on_cluster_or(Operation::Create, &topic.name)?;
            let shows_settings = call.may(Operation::DescribeConfigs, Resource::Topic(&topic.name));
            Ok((create(call, state, &topic, request.validate_only).await?, shows_settings))
        };
        match created.await {
            Ok((record, false)) => {
                let hidden =
                    if call.version >= SETTINGS_VERSION { ResponseError::TopicAuthorizationFailed.code() } else { 0 };
                let result = result.with_topic_id(Uuid::from_slice(&record.uuid).unwrap_or_default());
                result.with_error_message(None).with_topic_config_error_code(hidden)
            }
            Ok((record, true)) => {
                let settings = topic_settings(state, &record.settings).map(|entry| {
                    let config = CreatableTopicConfigs::default().with_name(entry.name).with_value(entry.value);
                    config.with_config_source(entry.config_source)
                });
                let factor =
                    record.replication_factors.first().copied().unwrap_or(state.default_replication_factor()) as i16;
                if topic.replication_factor > 0 && topic.replication_factor != factor {
                    let remedy = "to keep those of new topics, run: sakia feature upgrade";
                    tracing::warn!(topic = record.name, "format 1 does not keep a replication factor; {remedy}");
                }
                (result.with_topic_id(Uuid::from_slice(&record.uuid).unwrap_or_default()).with_error_message(None))
                    .with_num_partitions(record.partitions)
                    .with_replication_factor(factor)
                    .with_configs(Some(settings.collect()))
            }
            Err(Failure { code, message }) => result.with_error_code(code).with_error_message(message),
        }
    });
    Ok(CreateTopicsResponse::default().with_topics(join_all(results).await))
}

async fn create(
    call: &Call,
    state: &State,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<TopicRecord, Failure> {
    let placed: BTreeSet<i32> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    let partitions = match (topic.num_partitions, i32::from(topic.replication_factor), topic.assignments.len() as i32) {
        (DEFAULT, _, 0) => call.services.default_partitions(state),
        (count, _, 0) => count,
        (DEFAULT, DEFAULT, count) if placed.into_iter().eq(0..count) => count,
        (DEFAULT, DEFAULT, _) => return Err(misplaced("partitions must be numbered from 0, with no gap")),
        _ => return Err(Failure::new(ResponseError::InvalidRequest, "give either counts or a placement, not both")),
    };
    let factor = match i32::from(topic.replication_factor) {
        DEFAULT => common_factor(None, topic.assignments.iter().map(|it| &it.broker_ids[..]))?,
        factor => Some(checked_factor(factor)?),
    };
    let mut settings = BTreeMap::new();
    for config in &topic.configs {
        let null =
            || Failure::new(ResponseError::InvalidConfig, format_args!("{:.100} has no value", config.name.as_str()));
        settings.insert(config.name.to_string(), config.value.as_ref().ok_or_else(null)?.to_string());
    }
    match call
        .execute_unless(validate_only, state, call.services.creation(&topic.name, partitions, factor, settings))
        .await?
    {
        outcome::Kind::Topic(record) => Ok(record),
        _ => Err(Refusal::unsupported().into()),
    }
}

pub(super) async fn delete_topics(call: Call, request: DeleteTopicsRequest) -> Result<DeleteTopicsResponse, Close> {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let asked: Vec<(Option<TopicName>, Uuid)> =
        by_name.chain(request.topics.into_iter().map(|it| (it.name, it.topic_id))).collect();
    within_admin_limit(asked.len())?;
    let state = call.services.node.barrier().await?;
    let repeats = repeated(asked.iter().cloned());
    let call = &call;
    let state = &state;
    let repeats = &repeats;
    let results = asked.into_iter().map(|asked| async move {
        let mut result = DeletableTopicResult::default().with_name(asked.0.clone()).with_topic_id(asked.1);
        let deleted = async {
            once(repeats.contains(&asked))?;
            if asked.0.is_some() != asked.1.is_nil() {
                return Err(Failure::new(ResponseError::InvalidRequest, "give either a topic's name or its id"));
            }
            let name = asked.0.as_ref().map_or("", |name| name);
            let found = find_topic(state, name, asked.1);
            let refused = call.refused(TOPIC_DELETE_ACTION, found.clone().map_or(name, |topic| &topic.name));
            let topic = match found {
                found if call.may(Operation::Delete, Resource::Cluster) => found?,
                Ok(topic) if asked.0.is_none() && call.may(Operation::Delete, Resource::Topic(&topic.name)) => topic,
                _ => call.authorized_topic(Operation::Describe, state, name, asked.1).inspect_err(|failure| {
                    if failure.is(ResponseError::TopicAuthorizationFailed) {
                        refused(failure);
                    }
                })?,
            };
            result.name = Some(text(&topic.name).into());
            result.topic_id = Uuid::from_u128(topic.uuid);
            call.authorize_on_cluster_or(Operation::Delete, &topic.name).inspect_err(&refused)?;
            if !state.settings().may_delete_topics {
                let error = match call.version {
                    ..DELETION_DISABLED_VERSION => ResponseError::InvalidRequest,
                    _ => ResponseError::TopicDeletionDisabled,
                };
                return Err(Failure::new(error, "the cluster's setting delete.topic.enable is false"))
                    .inspect_err(refused);
            }
            call.execute(command::Kind::DeleteTopic(DeleteTopic { topic: topic.id.0 })).await
        };
        let Failure { code, message } = Failure::of(deleted.await);
        result.with_error_code(code).with_error_message(message)
    });
    Ok(DeleteTopicsResponse::default().with_responses(join_all(results).await))
}

pub(super) async fn create_partitions(
    call: Call,
    request: CreatePartitionsRequest,
) -> Result<CreatePartitionsResponse, Close> {
    within_admin_limit(request.topics.len())?;
    let state = call.services.node.barrier().await?;
    let repeats = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    let call = &call;
    let state = &state;
    let repeats = &repeats;
    let results = request.topics.into_iter().map(|CreatePartitionsTopic { name, count, assignments, .. }| async move {
        let grown = async {
            once(repeats.contains(&name))?;
            let topic = call.authorized_topic(Operation::Alter, state, &name, Uuid::nil())?;
            let added = i64::from(count) - i64::from(topic.partitions);
            if let Some(placed) = assignments.filter(|placed| added > 0 && !placed.is_empty()) {
                if placed.len() as i64 != added {
                    return Err(misplaced(format_args!("{added} partitions are added, and {} placed", placed.len())));
                }
                common_factor(topic.recorded_replication_factor(), placed.iter().map(|it| &it.broker_ids[..]))?;
            }
            let grow = command::Kind::GrowTopic(GrowTopic { topic: topic.id.0, partitions: count });
            call.execute_unless(request.validate_only, state, grow).await
        };
        let Failure { code, message } = Failure::of(grown.await);
        CreatePartitionsTopicResult::default().with_name(name).with_error_code(code).with_error_message(message)
    });
    Ok(CreatePartitionsResponse::default().with_results(join_all(results).await))
}
