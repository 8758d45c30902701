//! Partitions are spread as evenly as subscriptions allow, and as few as may be change hands.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use sakia_state::{PartitionId, TopicId};

use super::{Demand, Partitions, Problem, quotas};

/// Bounds the work on subscriptions that overlap in a long chain, where each pass moves the surplus one link on.
const PASSES_MAX: usize = 64;

pub(super) fn assign(problem: &Problem) -> Vec<Partitions> {
    let mut taken = Partitions::new();
    let mut targets: Vec<Partitions> = (problem.previous.iter().enumerate())
        .map(|(member, previous)| {
            let wanted = |partition: &PartitionId| {
                problem.topics.get(&partition.topic).is_some_and(|demand| {
                    (0..demand.partitions).contains(&partition.index)
                        && demand.subscribers.binary_search(&member).is_ok()
                })
            };
            previous.iter().copied().filter(|partition| wanted(partition) && taken.insert(*partition)).collect()
        })
        .collect();
    let free = |topic: TopicId, demand: &Demand| -> Vec<PartitionId> {
        (0..demand.partitions).map(|index| PartitionId { topic, index }).filter(|it| !taken.contains(it)).collect()
    };
    let mut topics: Vec<(&TopicId, &Demand)> = problem.topics.iter().collect();
    let Some(&(_, first)) = topics.first() else { return targets };
    if topics.iter().all(|(_, demand)| demand.subscribers == first.subscribers) {
        let free = topics.iter().flat_map(|&(&topic, demand)| free(topic, demand)).collect();
        fill_quotas(&mut targets, first.subscribers.clone(), free);
        return targets;
    }
    // The topics with the fewest takers choose first.
    topics.sort_by_key(|(_, demand)| demand.subscribers.len());
    for &(&topic, demand) in &topics {
        give_to_lightest(&mut targets, demand, free(topic, demand));
    }
    for _ in 0..PASSES_MAX {
        if topics.iter().map(|&(&topic, demand)| level(&mut targets, topic, demand)).sum::<usize>() == 0 {
            break;
        }
    }
    targets
}

/// For members that all read the same topics. Those that hold most get the larger quotas, so the fewest move.
fn fill_quotas(targets: &mut [Partitions], mut members: Vec<usize>, mut free: Vec<PartitionId>) {
    let total = free.len() + members.iter().map(|&member| targets[member].len()).sum::<usize>();
    members.sort_by_key(|&member| Reverse(targets[member].len()));
    let mut short = VecDeque::new();
    for (&member, quota) in members.iter().zip(quotas(total, members.len())) {
        let target = &mut targets[member];
        let quota = quota.count as usize;
        while target.len() > quota {
            free.extend(target.pop_last());
        }
        short.extend((target.len() < quota).then_some((member, quota)));
    }
    // In turns, so that each topic is spread too.
    for partition in free {
        if let Some((member, quota)) = short.pop_front() {
            targets[member].insert(partition);
            short.extend((targets[member].len() < quota).then_some((member, quota)));
        }
    }
}

fn loads(targets: &[Partitions], demand: &Demand) -> BTreeSet<(usize, usize)> {
    demand.subscribers.iter().map(|&member| (targets[member].len(), member)).collect()
}

fn give_to_lightest(targets: &mut [Partitions], demand: &Demand, free: Vec<PartitionId>) {
    let mut loads = loads(targets, demand);
    for partition in free {
        if let Some((load, member)) = loads.pop_first() {
            targets[member].insert(partition);
            loads.insert((load + 1, member));
        }
    }
}

/// Moves a topic's partitions from the heaviest holder to the lightest subscriber while that helps. Counts the moves.
fn level(targets: &mut [Partitions], topic: TopicId, demand: &Demand) -> usize {
    let whole = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
    let mut loads = loads(targets, demand);
    let mut moves = 0;
    while let (Some((heavy, giver)), Some(&(light, taker))) = (loads.pop_last(), loads.first())
        && heavy > light + 1
    {
        if let Some(&partition) = targets[giver].range(whole.clone()).next_back() {
            targets[giver].remove(&partition);
            targets[taker].insert(partition);
            loads.pop_first();
            loads.extend([(heavy - 1, giver), (light + 1, taker)]);
            moves += 1;
        }
    }
    moves
}
