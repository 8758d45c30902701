//! Metadata, with the creation of topics on first use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use sakia_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::{State, Topic, check_topic_name, is_internal_topic};
use sakia_wal::OutcomeUnknown;
use tokio::time::timeout;
use uuid::Uuid;

use super::cluster::{Layout, cluster_id, rack_of};
use super::topics::METADATA_TOPIC;
use crate::call::{Call, Close, find_topic};

/// Known topics are worth describing even from a state that may trail, so they do not wait long for a slow store.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(1);
const CREATION_TIMEOUT: Duration = Duration::from_secs(5);
/// The client is told to ask again for the rest.
const CREATIONS_MAX: usize = 1000;

type Asked = (Option<TopicName>, Uuid);

pub(super) async fn metadata(call: Call, request: MetadataRequest) -> Result<MetadataResponse, Close> {
    let node = &call.services.node;
    // Version 0 has no null, and says "all topics" with an empty list.
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty()).map(|topics| {
        let mut seen = BTreeSet::new();
        topics
            .into_iter()
            .map(|topic| (topic.name, topic.topic_id))
            .filter(|it| seen.insert(it.clone()))
            .collect::<Vec<Asked>>()
    });
    let is_known = |asked: &Asked| lookup(&node.state(), asked).is_ok();
    let fresh = match &asked {
        Some(asked) if asked.is_empty() => Err(OutcomeUnknown),
        Some(asked) if asked.iter().all(is_known) => {
            timeout(BARRIER_TIMEOUT, node.barrier()).await.unwrap_or(Err(OutcomeUnknown))
        }
        Some(_) => node.barrier().await,
        // A list of all topics says "no" to every other name.
        None => Ok(node.barrier().await?),
    };
    let operations_on =
        |name: &str| call.authorized_operations(request.include_topic_authorized_operations, Resource::Topic(name));
    let cluster_operations =
        call.authorized_operations(request.include_cluster_authorized_operations, Resource::Cluster);
    let ask_about = |name: &str| {
        if call.may(Operation::Describe, Resource::Topic(name)) {
            operations_on(name);
        }
    };
    let mut refused = BTreeMap::new();
    let may_create = request.allow_auto_topic_creation && call.services.auto_creates_topics(&node.state());
    if let (Ok(state), Some(asked), true) = (&fresh, &asked, may_create) {
        call.ask_ahead(|| {
            let names = asked.iter().filter_map(|it| match it.1.is_nil() {
                true => Some(name_in(it)),
                false => lookup(state, it).ok().map(|topic| &*topic.name),
            });
            names.for_each(ask_about);
        })
        .await;
        refused = create_missing(&call, state, asked).await;
    }

    let state = node.state();
    if asked.is_none() {
        call.ask_ahead(|| state.topics().for_each(|topic| ask_about(&topic.name))).await;
    }
    let layout = Layout::new(&call, &state)?;
    let describe =
        |topic: &Topic| describe(&state, &layout, topic).with_topic_authorized_operations(operations_on(&topic.name));
    let unknown = |(name, id): &Asked, failure: Failure| {
        let code = match name.as_ref().filter(|_| id.is_nil()) {
            _ if failure.is(ResponseError::TopicAuthorizationFailed) => failure.code,
            Some(name) if check_topic_name(name).is_err() => ResponseError::InvalidTopicException.code(),
            Some(name) if refused.contains_key(name) => refused[name],
            Some(name) if may_create && !is_kafkas_own(name) => ResponseError::LeaderNotAvailable.code(),
            _ if fresh.is_err() => ResponseError::LeaderNotAvailable.code(),
            _ => failure.code,
        };
        let name = name.clone().or_else(|| (call.version < 12).then(TopicName::default));
        MetadataResponseTopic::default().with_name(name).with_topic_id(*id).with_error_code(code)
    };
    let topics = match &asked {
        None => state
            .topics()
            .filter(|topic| call.may(Operation::Describe, Resource::Topic(&topic.name)))
            .map(describe)
            .collect(),
        Some(asked) => {
            // A topic may be named twice, once by id, and the first answer may be a large one.
            let mut seen = BTreeSet::new();
            let found = asked
                .iter()
                .map(|asked| (asked, call.authorized_topic(Operation::Describe, &state, name_in(asked), asked.1)));
            let found = found.filter(|(_, topic)| topic.as_ref().map_or(true, |topic| seen.insert(topic.id)));
            found.map(|(asked, topic)| topic.map_or_else(|failure| unknown(asked, failure), describe)).collect()
        }
    };
    let brokers = layout.brokers().map(|(node_id, member, (host, port))| {
        MetadataResponseBroker::default()
            .with_node_id(node_id.into())
            .with_host(host)
            .with_port(port)
            .with_rack(rack_of(member))
    });
    Ok(MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(cluster_id(&call)))
        .with_controller_id(layout.controller())
        .with_topics(topics)
        .with_cluster_authorized_operations(cluster_operations))
}

fn lookup<'state>(state: &'state State, asked: &Asked) -> Result<&'state Topic, Failure> {
    find_topic(state, name_in(asked), asked.1)
}

fn name_in((name, _): &Asked) -> &str {
    name.as_ref().map_or("", |name| name)
}

/// Whoever reads such a topic expects Kafka's records in it, and an empty one would pass for a cluster with no groups.
fn is_kafkas_own(name: &str) -> bool {
    is_internal_topic(name) || name == METADATA_TOPIC
}

/// Gives the error code of each topic that a limit or a denial kept from being created.
async fn create_missing(call: &Call, state: &Arc<State>, asked: &[Asked]) -> BTreeMap<TopicName, i16> {
    let names = asked.iter().filter(|(_, id)| id.is_nil()).filter_map(|(name, _)| name.clone());
    let missing = names.filter(|name| state.topic_named(name).is_none() && check_topic_name(name).is_ok());
    let missing = missing.filter(|name| !is_kafkas_own(name) && call.may(Operation::Describe, Resource::Topic(name)));
    let creations: Vec<_> = (missing.take(CREATIONS_MAX))
        .map(|name| async move {
            if let Err(denied) = call.authorize_on_cluster_or(Operation::Create, &name) {
                return Some((name, denied.code));
            }
            let created = call
                .execute(call.services.creation(&name, call.services.default_partitions(state), None, BTreeMap::new()))
                .await;
            created
                .err()
                .filter(|failure| failure.is(ResponseError::PolicyViolation))
                .map(|failure| (name, failure.code))
        })
        .collect();
    timeout(CREATION_TIMEOUT, join_all(creations)).await.unwrap_or_default().into_iter().flatten().collect()
}

fn describe(state: &State, layout: &Layout<'_>, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions).map(|index| {
        let (leader, replicas) = layout.place(topic, index);
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(state.leader_epoch().0)
            .with_isr_nodes(replicas.clone())
            .with_replica_nodes(replicas)
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(Uuid::from_u128(topic.uuid))
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}
