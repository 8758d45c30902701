use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::members::ALIAS_STRIDE;
use crate::proto::Drain;
use crate::{NODE_IDS_MAX, NodeIds};

const PARTITIONS: usize = 6000;

impl Cluster {
    /// One broker for each of `zones`, numbered from 1.
    fn spread_over(zones: &[&str]) -> Cluster {
        let mut cluster = Cluster::default();
        for (nonce, zone) in (1..).zip(zones) {
            cluster.join(&member(nonce, nonce, zone));
        }
        cluster
    }

    /// The node of each partition, when topics have `width` partitions each.
    fn leaders(&self, zone: Option<&str>, width: usize) -> Vec<i32> {
        let steering = self.state.steering(zone);
        let partition = |number: usize| PartitionId::new((1 + number / width) as u64, (number % width) as i32);
        (0..PARTITIONS).map(|number| steering.leader(partition(number)).unwrap().node_id()).collect()
    }

    fn join_with_aliases(&mut self, nonce: u64, machine: u64, aliases: u32) {
        self.join(&Member { aliases, ..member(nonce, machine, "") });
    }

    /// The node of each partition of one topic, for a client that is shown aliases.
    fn aliased_leaders(&self) -> Vec<i32> {
        let steering = self.state.steering(None);
        let ids = self.state.node_ids();
        let partitions = (0..PARTITIONS).map(|index| PartitionId::new(1, index as i32));
        partitions.map(|partition| ids.leading(steering.leader(partition).unwrap(), partition)).collect()
    }

    fn listed(&self, ids: NodeIds) -> Vec<i32> {
        self.state.members().flat_map(|member| ids.of(member)).collect()
    }

    fn steered_to(&self, zone: Option<&str>) -> Vec<i32> {
        self.leaders(zone, 100).into_iter().collect::<BTreeSet<_>>().into_iter().collect()
    }
}

#[test]
fn partitions_are_spread_evenly_whatever_the_topics_width() {
    for (brokers, width) in [(2, 1), (3, 3), (6, 1), (6, 12), (6, PARTITIONS), (10, 100)] {
        let leaders = Cluster::spread_over(&vec![""; brokers]).leaders(None, width);
        for node in 1..=brokers as i32 {
            let led = leaders.iter().filter(|leader| **leader == node).count();
            let fair = PARTITIONS / brokers;
            assert!(led.abs_diff(fair) < fair * 15 / 100, "node {node} of {brokers} leads {led}");
        }
    }
}

#[test]
fn a_broker_that_joins_or_leaves_moves_only_its_own_partitions() {
    let mut cluster = Cluster::spread_over(&[""; 4]);
    let four = cluster.leaders(None, 10);
    cluster.join(&member(5, 5, ""));
    let five = cluster.leaders(None, 10);
    assert!(five.contains(&5) && four.iter().zip(&five).all(|(before, after)| before == after || *after == 5));
    cluster.depart(2, true);
    let after = cluster.leaders(None, 10);
    assert!(five.iter().zip(&after).all(|(before, after)| (before == after) != (*before == 2)));
    cluster.join(&member(6, 2, ""));
    assert_eq!(cluster.leaders(None, 10), five, "a restarted broker gets its partitions back");
}

#[test]
fn a_client_stays_in_its_zone_if_that_has_a_broker() {
    let cluster = Cluster::spread_over(&["a", "b", "a", ""]);
    assert_eq!((cluster.steered_to(Some("a")), cluster.steered_to(Some("b"))), (vec![1, 3], vec![2]));
    assert_eq!(cluster.steered_to(None), [1, 2, 3, 4]);
    assert_eq!(cluster.leaders(Some("c"), 10), cluster.leaders(None, 10));
}

#[test]
fn a_draining_broker_is_used_only_when_no_other_is_left() {
    let mut cluster = Cluster::spread_over(&["a", "b"]);
    cluster.run(Kind::Drain(Drain { nonce: 1 })).unwrap();
    assert_eq!(cluster.steered_to(Some("a")), [2]);
    cluster.depart(2, true);
    assert_eq!(cluster.steered_to(Some("b")), [1]);
    cluster.depart(1, false);
    assert_eq!(cluster.state.steering(None).leader(PartitionId::new(1, 0)), None);
}

#[test]
fn the_leader_epoch_rises_with_each_change_of_steering_and_not_otherwise() {
    let mut cluster = Cluster::spread_over(&[""]);
    let drain = Kind::Drain(Drain { nonce: 2 });
    let depart = Kind::Depart(Depart { nonce: 2, evicted: true });
    for command in [Kind::Join(member(2, 2, "")), drain, depart] {
        let before = cluster.state.leader_epoch();
        cluster.run(command.clone()).unwrap();
        let after = cluster.state.leader_epoch();
        cluster.run(command).unwrap();
        cluster.take_over(&member(1, 1, ""));
        assert!(before < after && after == cluster.state.leader_epoch());
    }
}

#[test]
fn aliases_share_out_their_own_brokers_partitions() {
    let mut cluster = Cluster::default();
    cluster.join_with_aliases(1, 1, 3);
    let mut led = BTreeMap::<i32, usize>::new();
    cluster.aliased_leaders().into_iter().for_each(|node| *led.entry(node).or_default() += 1);
    assert_eq!(led, [1, 1_000_001, 2_000_001, 3_000_001].map(|node| (node, PARTITIONS / 4)).into());

    cluster.join_with_aliases(2, 2, 0);
    cluster.join_with_aliases(3, 3, 7);
    let aliased = cluster.aliased_leaders();
    let listed = cluster.listed(cluster.state.node_ids());
    assert_eq!((listed.len(), cluster.listed(NodeIds::OWN)), (13, vec![1, 2, 3]));
    assert_eq!(BTreeSet::from_iter(&aliased), BTreeSet::from_iter(&listed));
    assert_eq!(Vec::from_iter(aliased.iter().map(|node| node % ALIAS_STRIDE)), cluster.leaders(None, PARTITIONS));
}

#[test]
fn the_aliases_of_other_brokers_keep_their_partitions_and_a_restarted_broker_gets_its_own_back() {
    let mut cluster = Cluster::default();
    (1..=3).for_each(|nonce| cluster.join_with_aliases(nonce, nonce, 15));
    let three = cluster.aliased_leaders();
    cluster.depart(2, false);
    let two = cluster.aliased_leaders();
    assert!(three.iter().zip(&two).all(|(before, after)| (before == after) != (before % ALIAS_STRIDE == 2)));
    cluster.join_with_aliases(4, 2, 15);
    assert_eq!(cluster.aliased_leaders(), three);
}

#[test]
fn a_growing_cluster_shows_fewer_aliases_of_each_broker() {
    let mut cluster = Cluster::default();
    for nonce in 1..=9 {
        cluster.join_with_aliases(nonce, nonce, u32::MAX);
        let listed = BTreeSet::from_iter(cluster.listed(cluster.state.node_ids()));
        assert!((NODE_IDS_MAX / 2 + 1..=NODE_IDS_MAX).contains(&(listed.len() as u32)), "{nonce} brokers");
        assert!(cluster.aliased_leaders().iter().all(|node| listed.contains(node)));
    }
}

#[test]
fn no_broker_gets_a_node_id_that_could_be_an_alias() {
    let mut cluster = Cluster::default();
    cluster.state.members.last_node_id = ALIAS_STRIDE - 2;
    assert_eq!(cluster.join(&member(1, 1, "")), ALIAS_STRIDE - 1);
    assert_eq!(cluster.run(Kind::Join(member(2, 2, ""))), Err(Code::InvalidRequest));
}

#[test]
fn replicas_are_the_leader_then_other_zones_then_other_brokers_then_reserved_ids() {
    let cluster = Cluster::spread_over(&["a", "a", "a", "b", "c"]);
    let placement = cluster.state.placement("", Some("a"), NodeIds::OWN);
    let mut seconds = BTreeSet::new();
    for partition in (0..50).map(|index| PartitionId::new(1, index)) {
        let all = placement.replicas(partition, 7);
        let sorted = |ids: &[i32]| Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
        assert_eq!(all[0], cluster.state.steering(Some("a")).leader(partition).unwrap().node_id());
        assert_eq!(sorted(&all[1..3]), [4, 5]);
        assert_eq!(sorted(&all[..5]), [1, 2, 3, 4, 5]);
        assert_eq!(all[5..], [1_000_000_001, 1_000_000_002]);
        for factor in 1..7 {
            assert_eq!(placement.replicas(partition, factor), all[..factor as usize]);
        }
        seconds.insert(all[1]);
    }
    assert_eq!(seconds, BTreeSet::from([4, 5]));
}
