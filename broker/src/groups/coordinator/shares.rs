//! Sets of partitions, to and from the compact form in which a roster holds them.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;
use sakia_state::proto::TopicShare;
use sakia_state::{PartitionId, State};

use crate::groups::assignors::Partitions;

/// Partitions, each with the epoch since which it has been held.
pub(super) type Holdings = BTreeMap<PartitionId, i32>;

pub(super) fn partitions(shares: &[TopicShare]) -> impl Iterator<Item = PartitionId> {
    shares.iter().flat_map(|share| share.indexes.iter().map(|&index| PartitionId::new(share.topic, index)))
}

pub(super) fn holdings(shares: &[TopicShare]) -> Holdings {
    partitions(shares).zip(shares.iter().flat_map(|share| share.epochs.iter().copied())).collect()
}

pub(super) fn from_holdings(holdings: &Holdings) -> Vec<TopicShare> {
    pack(holdings.iter().map(|(partition, epoch)| (*partition, Some(*epoch))))
}

pub(super) fn from_target(target: &Partitions) -> Vec<TopicShare> {
    pack(target.iter().map(|partition| (*partition, None)))
}

fn pack(sorted: impl Iterator<Item = (PartitionId, Option<i32>)>) -> Vec<TopicShare> {
    let mut shares: Vec<TopicShare> = Vec::new();
    for (PartitionId { topic, index }, epoch) in sorted {
        match shares.last_mut().filter(|share| share.topic == topic.0) {
            Some(share) => {
                share.indexes.push(index);
                share.epochs.extend(epoch);
            }
            None => shares.push(TopicShare { topic: topic.0, indexes: vec![index], epochs: Vec::from_iter(epoch) }),
        }
    }
    shares
}

/// Those of the named partitions that exist.
pub(super) fn named<'a>(state: &State, topics: impl Iterator<Item = (&'a StrBytes, &'a Vec<i32>)>) -> Partitions {
    let known = topics.filter_map(|(name, indexes)| Some((state.topic_named(name)?, indexes)));
    known.flat_map(|(topic, indexes)| indexes.iter().filter_map(|&index| topic.partition(index))).collect()
}
