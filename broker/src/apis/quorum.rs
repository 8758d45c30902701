//! DescribeQuorum shows the journal as Kafka's metadata log. The sequencer leads it, and every broker is a voter, since
//! any of them can take over.

use std::collections::BTreeMap;

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use sakia_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::{Membership, State};

use super::topics::METADATA_TOPIC;
use crate::call::{Call, Close};

const NODES_VERSION: i16 = 2;

pub(super) async fn describe_quorum(
    call: Call,
    request: DescribeQuorumRequest,
) -> Result<DescribeQuorumResponse, Close> {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    if let Err(Failure { code, message }) = call.authorize(Operation::Describe, Resource::Cluster) {
        return Ok(response.with_error_code(code).with_error_message(message));
    }
    let state = call.services.node.barrier().await?;
    // Processes that share an address are one broker to clients.
    let brokers: BTreeMap<i32, &Membership> = state.members().map(|member| (member.node_id(), member)).collect();
    // As in Kafka, a request that names anything else as well is refused as a whole.
    let asks_for_journal = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let found = if asks_for_journal { journal(&state, &brokers) } else { Err(Failure::unknown_topic()) };
            let answer = found.unwrap_or_else(|Failure { code, message }| {
                PartitionData::default().with_error_code(code).with_error_message(message)
            });
            answer.with_partition_index(asked.partition_index)
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    let nodes = brokers.iter().filter(|_| call.version >= NODES_VERSION).map(|(node_id, member)| {
        let name = call.client.session.listener.label().to_uppercase();
        let listener = call
            .address_of(member)
            .map(|(host, port)| Listener::default().with_name(text(name)).with_host(host).with_port(port as u16));
        Node::default().with_node_id((*node_id).into()).with_listeners(listener.into_iter().collect())
    });
    Ok(response.with_topics(topics.collect()).with_nodes(nodes.collect()))
}

fn journal(state: &State, brokers: &BTreeMap<i32, &Membership>) -> Result<PartitionData, Failure> {
    let sequencer = state.sequencer().and_then(|process| state.member(process.nonce));
    let between = || Failure::new(ResponseError::NotLeaderOrFollower, "the sequencer is being replaced");
    let leader = sequencer.ok_or_else(between)?.node_id();
    // The journal is in the bucket, so no voter has less of it than another.
    let end = state.slot().next().0.cast_signed();
    let voters = [leader].into_iter().chain(brokers.keys().copied().filter(|id| *id != leader));
    let voters = voters.map(|id| ReplicaState::default().with_replica_id(id.into()).with_log_end_offset(end));
    Ok(PartitionData::default()
        .with_error_message(None)
        .with_leader_id(leader.into())
        .with_leader_epoch(state.takeovers().count().try_into().unwrap_or(i32::MAX))
        .with_high_watermark(end)
        .with_current_voters(voters.collect()))
}
