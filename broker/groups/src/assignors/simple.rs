//! For share groups. Each partition counts so many times that no member is idle, and those are spread evenly.

use std::collections::BTreeMap;

use sakia_state::PartitionId;

use super::{Demand, Partitions, Problem, uniform};

pub(super) fn assign(problem: &Problem) -> Vec<Partitions> {
    let mut shared = BTreeMap::<&[usize], usize>::new();
    for demand in problem.topics.values() {
        *shared.entry(&demand.subscribers).or_default() += demand.partitions as usize;
    }
    let topics = problem.topics.iter().map(|(&topic, Demand { partitions, subscribers })| {
        let times = subscribers.len().div_ceil(shared[subscribers.as_slice()].max(1));
        (topic, Demand { partitions: partitions * times as i32, subscribers: subscribers.clone() })
    });
    let count_of = |partition: PartitionId| problem.topics.get(&partition.topic).map_or(1, |it| it.partitions.max(1));
    // A partition's second holder has it as the number after the topic's last, and so on.
    let mut holders = BTreeMap::<PartitionId, i32>::new();
    let mut numbered = |partition: &PartitionId| {
        let earlier = holders.entry(*partition).and_modify(|count| *count += 1).or_default();
        PartitionId { index: partition.index + *earlier * count_of(*partition), ..*partition }
    };
    let previous = problem.previous.iter().map(|held| held.iter().map(&mut numbered).collect()).collect();
    let targets = uniform::assign(&Problem { topics: topics.collect(), previous });
    let real = |partition: PartitionId| PartitionId { index: partition.index % count_of(partition), ..partition };
    targets.into_iter().map(|target| target.into_iter().map(real).collect()).collect()
}
