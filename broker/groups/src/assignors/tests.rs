use proptest::prelude::*;

use super::*;

/// Topic `n` has `sizes[n]` partitions, and a member reads it if bit `n` of its mask is set.
fn problem(sizes: &[i32], masks: &[u8], mut previous: Vec<Partitions>) -> Problem {
    previous.resize(masks.len(), Partitions::new());
    let topics = sizes.iter().enumerate().map(|(topic, &partitions)| {
        let subscribers = (0..masks.len()).filter(|&member| masks[member] >> topic & 1 == 1).collect();
        (TopicId(topic as u64), Demand { partitions, subscribers })
    });
    Problem { topics: topics.filter(|(_, demand)| !demand.subscribers.is_empty()).collect(), previous }
}

fn assert_each_partition_goes_to_one_subscriber(problem: &Problem, targets: &[Partitions]) {
    let total: i32 = problem.topics.values().map(|demand| demand.partitions).sum();
    assert_eq!(targets.iter().map(Partitions::len).sum::<usize>(), total as usize);
    for (&topic, demand) in &problem.topics {
        for index in 0..demand.partitions {
            assert!(demand.subscribers.iter().any(|&member| targets[member].contains(&PartitionId { topic, index })));
        }
    }
}

proptest! {
    #[test]
    fn uniform_leaves_no_move_that_would_help_and_then_moves_nothing(
        sizes in prop::collection::vec(1..20, 1..6),
        before in prop::collection::vec(any::<u8>(), 0..10),
        after in prop::collection::vec(any::<u8>(), 0..10),
    ) {
        let previous = Assignor::Uniform.assign(&problem(&sizes, &before, Vec::new()));
        let changed = problem(&sizes, &after, previous);
        let targets = Assignor::Uniform.assign(&changed);
        assert_each_partition_goes_to_one_subscriber(&changed, &targets);
        for target in &targets {
            for &other in target.iter().flat_map(|partition| &changed.topics[&partition.topic].subscribers) {
                prop_assert!(target.len() <= targets[other].len() + 1);
            }
        }
        prop_assert_eq!(Assignor::Uniform.assign(&problem(&sizes, &after, targets.clone())), targets);
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_takes_or_a_leaver_held(
        sizes in prop::collection::vec(1..40, 1..6),
        members in 1..20_usize,
    ) {
        let assign = |members, previous| Assignor::Uniform.assign(&problem(&sizes, &vec![u8::MAX; members], previous));
        let few = assign(members, Vec::new());
        let more = assign(members + 1, few.clone());
        prop_assert!(few.iter().zip(&more).all(|(before, after)| after.is_subset(before)));
        prop_assert_eq!(more[members].len(), sizes.iter().sum::<i32>() as usize / (members + 1));
        prop_assert!(more.iter().zip(assign(members, more.clone())).all(|(before, after)| before.is_subset(&after)));
    }

    #[test]
    fn range_assigns_every_partition(
        sizes in prop::collection::vec(1..20, 1..6),
        masks in prop::collection::vec(any::<u8>(), 0..10),
    ) {
        let problem = problem(&sizes, &masks, Vec::new());
        assert_each_partition_goes_to_one_subscriber(&problem, &Assignor::Range.assign(&problem));
    }
}

#[test]
fn range_gives_a_member_the_same_indexes_of_equal_topics() {
    let targets = Assignor::Range.assign(&problem(&[5, 5], &[3, 3], Vec::new()));
    let indexes = |member: usize| targets[member].iter().map(|partition| partition.index).collect::<Vec<_>>();
    assert_eq!([indexes(0), indexes(1)], [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
}

proptest! {
    #[test]
    fn simple_leaves_no_member_idle_and_no_partition_unread(
        sizes in prop::collection::vec(1..6, 1..4),
        before in prop::collection::vec(1..8_u8, 0..20),
        after in prop::collection::vec(1..8_u8, 0..20),
    ) {
        let previous = Assignor::Simple.assign(&problem(&sizes, &before, Vec::new()));
        let changed = problem(&sizes, &after, previous);
        let targets = Assignor::Simple.assign(&changed);
        for (&topic, demand) in &changed.topics {
            prop_assert!(demand.subscribers.iter().all(|&member| !targets[member].is_empty()));
            for partition in (0..demand.partitions).map(|index| PartitionId { topic, index }) {
                let holders: Vec<_> = (0..targets.len()).filter(|&member| targets[member].contains(&partition)).collect();
                prop_assert!(!holders.is_empty() && holders.iter().all(|member| demand.subscribers.contains(member)));
            }
        }
    }
}
