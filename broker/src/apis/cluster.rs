//! The cluster as one client is shown it; DescribeCluster and DescribeTopicPartitions.

use std::collections::{BTreeMap, BTreeSet};

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use sakia_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use sakia_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{ResponseError, text};
use sakia_state::{Membership, PartitionId, Placement, State, Topic, check_topic_name, is_internal_topic};
use uuid::Uuid;

use crate::call::{Call, Close};

/// Kafka's `max.request.partition.size.limit`.
pub(super) const PAGE_PARTITIONS_MAX: i32 = 2000;
const BROKER_ENDPOINTS: i8 = 1;

pub(super) fn cluster_id(call: &Call) -> StrBytes {
    text(Uuid::from_u128(call.services.node.bucket().cluster_id()))
}

pub(super) fn rack_of(member: &Membership) -> Option<StrBytes> {
    (!member.member.zone.is_empty()).then(|| text(&member.member.zone))
}

/// Where a client is steered (R11).
pub(super) struct Layout<'state> {
    state: &'state State,
    /// By node id: processes that share an address are one broker to clients.
    brokers: BTreeMap<i32, (&'state Membership, (StrBytes, i32))>,
    controller: BrokerId,
    placement: Placement<'state>,
}

impl<'state> Layout<'state> {
    pub(super) fn new(call: &Call, state: &'state State) -> Result<Self, Close> {
        let ids = call.node_ids(state);
        let mut brokers = BTreeMap::new();
        for (member, address) in state.members().filter_map(|it| Some((it, call.address_of(it)?))) {
            brokers.extend(ids.of(member).map(|node_id| (node_id, (member, address.clone()))));
        }
        // A leader of -1 strands librdkafka, whereas a closed connection makes it look elsewhere.
        brokers.first_key_value().ok_or_else(|| Close::because("the cluster has no member to steer to"))?;
        let controller = call.steering(state, call.zone()).owner(0).map_or(-1, Membership::node_id).into();
        Ok(Layout { state, brokers, controller, placement: call.placement(state) })
    }

    /// Each node id of those that have the client's listener, with its broker, and the host and port there.
    pub(super) fn brokers(&self) -> impl Iterator<Item = (i32, &'state Membership, (StrBytes, i32))> {
        self.brokers.iter().map(|(node_id, (member, address))| (*node_id, *member, address.clone()))
    }

    /// Any broker serves administrative requests, but clients want to be told one.
    pub(super) fn controller(&self) -> BrokerId {
        self.controller
    }

    /// A partition's leader, and its replicas. They are all in sync, and the leader is the first.
    pub(super) fn place(&self, topic: &Topic, index: i32) -> (BrokerId, Vec<BrokerId>) {
        let factor = self.state.replication_factor(topic, index);
        let replicas = self.placement.replicas(PartitionId { topic: topic.id, index }, factor);
        let replicas: Vec<BrokerId> = replicas.into_iter().map(BrokerId).collect();
        (replicas.first().copied().unwrap_or(self.controller), replicas)
    }
}

pub(super) async fn describe_cluster(
    call: Call,
    request: DescribeClusterRequest,
) -> Result<DescribeClusterResponse, Close> {
    if request.endpoint_type != BROKER_ENDPOINTS {
        return Ok(DescribeClusterResponse::default()
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some(text("Sakia has brokers only, and no controllers"))));
    }
    let state = call.services.node.state();
    let layout = Layout::new(&call, &state)?;
    let brokers = layout.brokers().map(|(node_id, member, (host, port))| {
        DescribeClusterBroker::default()
            .with_broker_id(node_id.into())
            .with_host(host)
            .with_port(port)
            .with_rack(rack_of(member))
    });
    Ok(DescribeClusterResponse::default()
        .with_cluster_id(cluster_id(&call))
        .with_controller_id(layout.controller())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(
            call.authorized_operations(request.include_cluster_authorized_operations, Resource::Cluster),
        ))
}

pub(super) async fn describe_topic_partitions(
    call: Call,
    request: DescribeTopicPartitionsRequest,
) -> Result<DescribeTopicPartitionsResponse, Close> {
    let state = call.services.node.barrier().await?;
    let visible =
        || state.topics().map(|topic| &*topic.name).filter(|name| call.may(Operation::Describe, Resource::Topic(name)));
    if request.topics.is_empty() {
        call.ask_ahead(|| visible().for_each(drop)).await;
    }
    let layout = Layout::new(&call, &state)?;
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => visible().collect(),
        false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let (from_name, from_index) =
        request.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index.max(0)));
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX);
    let mut response = DescribeTopicPartitionsResponse::default();
    for &name in names.range(from_name..) {
        let answer = DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name).into()));
        let answer = answer.with_is_internal(is_internal_topic(name));
        if let Err(denied) = call.authorize(Operation::Describe, Resource::Topic(name)) {
            response.topics.push(answer.with_error_code(denied.code));
            continue;
        }
        let Some(topic) = state.topic_named(name) else {
            let error = check_topic_name(name)
                .map_or(ResponseError::InvalidTopicException, |()| ResponseError::UnknownTopicOrPartition);
            response.topics.push(answer.with_error_code(error.code()));
            continue;
        };
        let first = if name == from_name { from_index.min(topic.partitions) } else { 0 };
        let end = topic.partitions.min(first + room);
        if room > 0 {
            let partitions = (first..end).map(|index| describe_partition(&layout, topic, index)).collect();
            let operations = call.authorized_operations(true, Resource::Topic(name));
            let answer = answer.with_topic_id(Uuid::from_u128(topic.uuid)).with_topic_authorized_operations(operations);
            response.topics.push(answer.with_partitions(partitions));
        }
        room -= end - first;
        if end < topic.partitions {
            response.next_cursor = Some(Cursor::default().with_topic_name(text(name).into()).with_partition_index(end));
            break;
        }
    }
    Ok(response)
}

fn describe_partition(layout: &Layout<'_>, topic: &Topic, index: i32) -> DescribeTopicPartitionsResponsePartition {
    let (leader, replicas) = layout.place(topic, index);
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(leader)
        .with_leader_epoch(layout.state.leader_epoch().0)
        .with_isr_nodes(replicas.clone())
        .with_replica_nodes(replicas)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
