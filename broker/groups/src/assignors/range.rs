//! Each topic is cut into ranges, so a member gets the same indexes of topics that are equally large.

use sakia_state::PartitionId;

use super::{Partitions, Problem, quotas};

pub(super) fn assign(problem: &Problem) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); problem.previous.len()];
    for (&topic, demand) in &problem.topics {
        let quotas = quotas(demand.partitions as usize, demand.subscribers.len());
        for (&member, quota) in demand.subscribers.iter().zip(quotas) {
            let range = quota.first..quota.first + quota.count;
            targets[member].extend(range.map(|index| PartitionId { topic, index: index.cast_signed() }));
        }
    }
    targets
}
