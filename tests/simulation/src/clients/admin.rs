//! Creating, describing, reassigning and deleting topics, and deleting records.

use std::collections::BTreeSet;

use sakia_protocol::ResponseError::*;
use sakia_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use sakia_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use sakia_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use sakia_protocol::messages::delete_topics_request::DeleteTopicState;
use sakia_protocol::messages::describe_topic_partitions_request::TopicRequest;
use sakia_protocol::messages::metadata_request::MetadataRequestTopic;
use sakia_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    DescribeTopicPartitionsRequest, MetadataRequest, TopicName,
};
use uuid::Uuid;

use super::Client;
use crate::judge::{Place, Policy, Topic};
use crate::run::Check;

/// The topic that validates its values.
pub(super) const CHECKED: &str = "checked";
const FIRST_FACTOR: i16 = 2;
/// Every reassignment asks for the same, so that one which is held up cannot undo a later one.
const REASSIGNED_FACTOR: i32 = 7;

/// Makes sure that a topic exists, and then asks another broker for it.
pub(crate) async fn create(client: &mut Client, name: &'static str, policy: Policy, partitions: i32) -> Vec<Place> {
    let plan = &client.world.plan;
    let mut settings = match policy {
        Policy::Keep => vec![],
        Policy::Scheduled => vec![("delivery.mode", "scheduled".into())],
        Policy::Expire(retention_ms) => vec![("retention.ms", retention_ms.to_string())],
        Policy::Compact => vec![
            ("cleanup.policy", "compact".into()),
            ("delete.retention.ms", "3000".into()),
            ("min.cleanable.dirty.ratio", "0.01".into()),
            plan.segment_ms.map_or(("max.compaction.lag.ms", "2000".into()), |ms| ("segment.ms", ms.to_string())),
        ],
    };
    settings.push(("compression.type", plan.compression.into()));
    if name == CHECKED {
        settings.push(("confluent.value.schema.validation", "true".into()));
        settings.push(("schema.validation.mode", plan.validation_mode.into()));
    }
    let configs = (settings.into_iter())
        .map(|(name, value)| CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into())));
    let topic = (CreatableTopic::default().with_name(TopicName(name.into())).with_num_partitions(partitions))
        .with_replication_factor(FIRST_FACTOR)
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    loop {
        let code = client.call(7, &request).await.and_then(|response| Some(response.topics.first()?.error_code));
        match code.map(|code| client.error("create topic", code, &[RequestTimedOut, TopicAlreadyExists])) {
            Some(None | Some(TopicAlreadyExists)) => break,
            _ => client.back_off().await,
        }
    }
    loop {
        client.hang_up();
        if let Some(id) = describe(client, name).await {
            return (0..partitions).map(|index| Place { topic: Topic { name, id, policy }, index }).collect();
        }
        client.back_off().await;
    }
}

/// The id of a topic that is known to exist. Its leaders must be listed, and be the only ones of their epoch (R11).
pub(crate) async fn describe(client: &mut Client, name: &'static str) -> Option<Uuid> {
    let asked = MetadataRequestTopic::default().with_name(Some(TopicName(name.into())));
    let response = client.call(12, &MetadataRequest::default().with_topics(Some(vec![asked]))).await?;
    let topic = response.topics.first()?;
    if client.error("metadata", topic.error_code, &[LeaderNotAvailable]).is_some() {
        return None;
    }
    for partition in &topic.partitions {
        let leader = *partition.leader_id;
        let epoch = partition.leader_epoch;
        let is_listed = response.brokers.iter().any(|broker| *broker.node_id == leader);
        client.demand(is_listed, Check::Steering, format_args!("{name} is led by {leader}, which is not listed"));
        let replicas = &partition.replica_nodes;
        let is_sound = replicas.first() == Some(&partition.leader_id)
            && replicas.iter().collect::<BTreeSet<_>>().len() == replicas.len()
            && *replicas == partition.isr_nodes;
        client.demand(is_sound, Check::Steering, format_args!("{name} is led by {leader} among {replicas:?}"));
        let place = (topic.topic_id, partition.partition_index, epoch);
        let first = *client.world.leaders.lock().entry(place).or_insert(leader);
        client.demand(first == leader, Check::Steering, format_args!("{first} and {leader} lead in epoch {epoch}"));
    }
    Some(topic.topic_id)
}

/// Tries once to change a partition's replication factor. If that is acknowledged, any broker must show it.
pub(crate) async fn reassign(client: &mut Client, place: Place) -> Option<()> {
    let name = TopicName(place.topic.name.into());
    let replicas = (1..=REASSIGNED_FACTOR).map(BrokerId).collect();
    let part = ReassignablePartition::default().with_partition_index(place.index).with_replicas(Some(replicas));
    let topic = ReassignableTopic::default().with_name(name.clone()).with_partitions(vec![part]);
    let response = client.call(1, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).await?;
    let code = response.responses.first()?.partitions.first()?.error_code;
    if client.error("reassign", code, &[RequestTimedOut, UnsupportedVersion]).is_some() {
        return None;
    }
    client.world.run.count("reassignments");
    client.hang_up();
    let request = DescribeTopicPartitionsRequest::default().with_topics(vec![TopicRequest::default().with_name(name)]);
    let response = client.call(0, &request).await?;
    let listed = response.topics.first()?.partitions.get(place.index as usize)?.replica_nodes.len();
    client.demand(listed == REASSIGNED_FACTOR as usize, Check::Lost, format_args!("{place} lists {listed} replicas"));
    Some(())
}

/// By id, so that a request which is held up cannot delete a later topic of the same name.
pub(crate) async fn delete(client: &mut Client, id: Uuid) {
    let state = client.world.witness.lock().state();
    let name = state.topic_with_uuid(id.as_u128()).map_or("", |topic| &topic.name);
    let request = DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(id)]);
    loop {
        let code = client.call(6, &request).await.and_then(|response| Some(response.responses.first()?.error_code));
        let handled = [RequestTimedOut, UnknownTopicId, UnknownTopicOrPartition];
        let is_kept = || client.was_frozen(name) || client.was_guarded(name);
        match code.map(|code| client.error_under("delete topic", code, &handled, is_kept)) {
            Some(Some(PolicyViolation)) => {
                client.world.run.count("deletions refused");
                client.back_off().await;
            }
            None | Some(Some(RequestTimedOut)) => client.back_off().await,
            _ => return client.world.run.count("topics deleted"),
        }
    }
}

pub(crate) fn trim_request(topic: &'static str, index: i32, offset: i64) -> DeleteRecordsRequest {
    let part = DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(TopicName(topic.into()));
    DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(vec![part])])
}

pub(crate) async fn trim(mut client: Client, place: Place) {
    while client.rest().await && client.rest().await {
        let (start, end) = {
            let ledger = client.world.ledger.lock();
            (ledger.start(place), ledger.end(place))
        };
        let offset = client.dice().within(start.min(end) as u64..end as u64 + 1) as i64;
        client.world.ledger.lock().trim_asked(place, offset);
        let name = place.topic.name;
        let Some(response) = client.call(2, &trim_request(name, place.index, offset)).await else { continue };
        let Some(answer) = response.topics.first().and_then(|topic| topic.partitions.first()) else { continue };
        let is_kept = || client.was_frozen(name) || client.was_guarded(name);
        match client.error_under("delete records", answer.error_code, &[RequestTimedOut, NotLeaderOrFollower], is_kept)
        {
            None => {
                client.trace(format_args!("{place} is trimmed to {offset}"));
                client.world.run.count("trims");
                client.world.ledger.lock().trim_acknowledged(place, offset);
            }
            Some(PolicyViolation) => client.world.run.count("trims refused"),
            Some(_) => {}
        }
    }
}
