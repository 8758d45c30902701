//! Sets of partitions, to and from the compact form in which a roster holds them.

use std::collections::BTreeMap;

use sakia_protocol::protocol::StrBytes;
use sakia_state::proto::TopicAssignment;
use sakia_state::{PartitionId, State};

use crate::assignors::Partitions;

/// Partitions, each with the epoch since which it has been held.
pub(super) type Holdings = BTreeMap<PartitionId, i32>;

pub(super) fn partitions(packed: &[TopicAssignment]) -> impl Iterator<Item = PartitionId> {
    packed.iter().flat_map(|entry| entry.indexes.iter().map(|&index| PartitionId::new(entry.topic, index)))
}

pub(super) fn holdings(packed: &[TopicAssignment]) -> Holdings {
    partitions(packed).zip(packed.iter().flat_map(|entry| entry.epochs.iter().copied())).collect()
}

pub(super) fn from_holdings(holdings: &Holdings) -> Vec<TopicAssignment> {
    pack(holdings.iter().map(|(partition, epoch)| (*partition, Some(*epoch))))
}

pub(super) fn from_target(target: &Partitions) -> Vec<TopicAssignment> {
    pack(target.iter().map(|partition| (*partition, None)))
}

fn pack(sorted: impl Iterator<Item = (PartitionId, Option<i32>)>) -> Vec<TopicAssignment> {
    let mut packed: Vec<TopicAssignment> = Vec::new();
    for (PartitionId { topic, index }, epoch) in sorted {
        match packed.last_mut().filter(|entry| entry.topic == topic.0) {
            Some(entry) => {
                entry.indexes.push(index);
                entry.epochs.extend(epoch);
            }
            None => {
                packed.push(TopicAssignment { topic: topic.0, indexes: vec![index], epochs: Vec::from_iter(epoch) })
            }
        }
    }
    packed
}

/// Those of the named partitions that exist.
pub(super) fn named<'a>(state: &State, topics: impl Iterator<Item = (&'a StrBytes, &'a Vec<i32>)>) -> Partitions {
    let known = topics.filter_map(|(name, indexes)| Some((state.topic_named(name)?, indexes)));
    known.flat_map(|(topic, indexes)| indexes.iter().filter_map(|&index| topic.partition(index))).collect()
}
