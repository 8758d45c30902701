use super::*;
use crate::REPLICATION_FACTOR_MAX;
use crate::proto::{Actor, GrowTopic, ReassignTopic};

fn reassign(changes: &[(i32, i32)]) -> Kind {
    Kind::ReassignTopic(ReassignTopic { topic: 1, replication_factors: changes.iter().copied().collect() })
}

fn create(replication_factor: i32) -> Kind {
    Kind::CreateTopic(CreateTopic { replication_factor, ..new_topic("t", 9, 3, &[]) })
}

impl Cluster {
    fn at_format(reader_version: u32) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.take_over(&Member { reader_version, ..member(1, 1, "") });
        cluster
    }

    fn factors(&self) -> Vec<i32> {
        self.state.replication_factors(self.state.topic_named("t").unwrap()).collect()
    }
}

#[test]
fn partitions_are_reassigned_one_at_a_time_and_new_ones_follow_the_first() {
    let mut cluster = Cluster::at_format(2);
    cluster.run(create(2)).unwrap();
    cluster.run(reassign(&[(0, 3)])).unwrap();
    assert_eq!(cluster.factors(), [3, 2, 2]);
    cluster.run(Kind::GrowTopic(GrowTopic { topic: 1, partitions: 4 })).unwrap();
    assert_eq!(cluster.factors(), [3, 2, 2, 3]);

    cluster.run(reassign(&[(1, 3), (2, 3), (3, 3)]).by(Actor::default())).unwrap();
    assert_eq!(cluster.state.topic_named("t").unwrap().record().replication_factors, [3]);
    let event = cluster.state.audit().waiting().last().unwrap();
    assert_eq!((&*event.details["partitions"], &*event.details["replication_factor"]), ("2 of 4", "2 -> 3"));

    cluster.run(reassign(&[(1, 3)])).unwrap();
    assert_eq!(cluster.facts, []);
}

#[test]
fn a_factor_is_bounded_and_needs_its_partition() {
    let mut cluster = Cluster::at_format(2);
    assert_eq!(cluster.run(create(REPLICATION_FACTOR_MAX + 1)), Err(Code::InvalidRequest));
    cluster.run(create(0)).unwrap();
    for factor in [-1, 0, REPLICATION_FACTOR_MAX + 1] {
        assert_eq!(cluster.run(reassign(&[(0, 2), (1, factor)])), Err(Code::InvalidRequest));
    }
    for index in [-1, 3] {
        assert_eq!(cluster.run(reassign(&[(index, 2)])), Err(Code::UnknownTopicOrPartition));
    }
    assert_eq!(cluster.factors(), [1, 1, 1]);
}

#[test]
fn format_1_creates_a_topic_without_its_factor_and_cannot_change_one() {
    let mut cluster = Cluster::at_format(1);
    cluster.run(create(3)).unwrap();
    assert_eq!(cluster.run(reassign(&[(0, 3)])), Err(Code::UnsupportedVersion));
    assert_eq!(cluster.factors(), [1, 1, 1]);
}
