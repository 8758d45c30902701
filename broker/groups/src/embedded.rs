//! The subscriptions and assignments that classic consumers embed as bytes. They are untrusted.

use std::collections::BTreeMap;

use bytes::Bytes;
use sakia_protocol::messages::consumer_protocol_assignment::TopicPartition;
use sakia_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use sakia_protocol::protocol::{Decodable, Encodable, Message};
use sakia_protocol::{guard, text};
use sakia_state::proto::{ClassicPart, TopicAssignment};
use sakia_state::{State, TopicId};

/// Some clients state a version whose fields they leave out. Their topics can still be read, as version 0.
pub(super) fn subscription(metadata: &[u8]) -> Option<ConsumerProtocolSubscription> {
    let read = |bytes: &[u8]| decode(bytes, guard::check_subscription(bytes).ok()?);
    read(metadata).or_else(|| read(&[&[0, 0], metadata.get(2..)?].concat()))
}

/// A member that was given nothing may have no bytes at all.
pub(super) fn assignment(bytes: &[u8]) -> Option<ConsumerProtocolAssignment> {
    match bytes {
        [] => Some(ConsumerProtocolAssignment::default()),
        _ => decode(bytes, guard::check_assignment(bytes).ok()?),
    }
}

fn decode<M: Decodable>(bytes: &[u8], version: i16) -> Option<M> {
    M::decode(&mut Bytes::copy_from_slice(bytes.get(2..)?), version).ok()
}

/// An assignment in the version of the member's own subscription.
pub(super) fn encode_assignment(state: &State, member: &ClassicPart, packed: &[TopicAssignment]) -> Vec<u8> {
    let stated = member.protocols.first().and_then(|protocol| protocol.metadata.first_chunk().copied());
    let version = stated.map_or(0, i16::from_be_bytes).clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let named: BTreeMap<&str, &TopicAssignment> =
        packed.iter().filter_map(|entry| Some((&*state.topic(TopicId(entry.topic))?.name, entry))).collect();
    let topics = named.into_iter().map(|(name, entry)| {
        TopicPartition::default().with_topic(text(name).into()).with_partitions(entry.indexes.clone())
    });
    let mut bytes = version.to_be_bytes().to_vec();
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    assignment.encode(&mut bytes, version).map(|()| bytes).unwrap_or_default()
}
