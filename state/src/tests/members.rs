use super::*;
use crate::{Epoch, Slot};

impl Cluster {
    fn nonces(&self) -> Vec<u64> {
        self.state.members().map(|member| member.member.nonce()).collect()
    }

    fn missing(&self) -> Vec<u64> {
        self.state.missing_members(self.now_ms).map(|gone| gone.member.as_ref().unwrap().nonce()).collect()
    }
}

#[test]
fn a_node_id_stays_with_its_address_and_goes_to_no_other() {
    let mut cluster = Cluster::default();
    assert_eq!([cluster.join(&member(1, 1, "")), cluster.join(&member(2, 2, ""))], [1, 2]);
    cluster.depart(1, false);
    assert_eq!([cluster.join(&member(3, 3, "")), cluster.join(&member(4, 1, ""))], [3, 1]);
}

#[test]
fn joining_or_leaving_twice_changes_nothing() {
    let mut cluster = Cluster::default();
    assert_eq!([cluster.join(&member(1, 1, "")), cluster.join(&member(1, 1, ""))], [1, 1]);
    assert_eq!(cluster.facts, []);
    cluster.depart(1, false);
    cluster.depart(1, true);
    assert_eq!((cluster.facts.len(), cluster.missing()), (0, vec![]));
}

#[test]
fn a_restarted_broker_displaces_its_predecessor_at_once() {
    let mut cluster = Cluster::default();
    assert_eq!([cluster.join(&member(1, 1, "")), cluster.join(&member(2, 1, ""))], [1, 1]);
    assert_eq!((cluster.nonces(), cluster.missing()), (vec![2], vec![]));
}

#[test]
fn a_predecessors_late_join_does_not_displace_the_sequencer() {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(2, 1, ""));
    cluster.join(&member(2, 1, ""));
    cluster.join(&member(1, 1, ""));
    assert_eq!(cluster.state.sequencer().map(|sequencer| sequencer.nonce), Some(2));
    assert!(cluster.state.member(2).is_some());
}

#[test]
fn the_sequencers_place_is_free_when_it_leaves_and_its_takeover_is_remembered() {
    let mut cluster = Cluster::default();
    for nonce in [1, 2] {
        cluster.take_over(&member(nonce, nonce, ""));
        cluster.join(&member(nonce, nonce, ""));
    }
    cluster.depart(1, true);
    assert_eq!(cluster.state.sequencer(), member(2, 2, "").process.as_ref());
    cluster.depart(2, false);
    assert_eq!((cluster.state.sequencer(), cluster.state.epoch()), (None, Epoch(3)));
    assert_eq!(cluster.state.takeovers().collect::<Vec<_>>(), [Slot(1), Slot(3)]);
}

#[test]
fn an_evicted_broker_is_missing_until_its_zone_gets_another_or_ten_minutes_pass() {
    let mut cluster = Cluster::default();
    for nonce in [1, 2, 3] {
        cluster.join(&member(nonce, nonce, "a"));
    }
    [(1, true), (2, true), (3, false)].into_iter().for_each(|(nonce, evicted)| cluster.depart(nonce, evicted));
    cluster.join(&member(4, 4, "b"));
    assert_eq!(cluster.missing(), [1, 2]);
    cluster.join(&member(5, 5, "a"));
    cluster.now_ms = 10 * MINUTE_MS - 1;
    assert_eq!(cluster.missing(), [2]);
    cluster.now_ms += 1;
    assert!(cluster.missing().is_empty());
}

#[test]
fn only_the_latest_departures_are_remembered() {
    let mut cluster = Cluster::default();
    cluster.entry(|draft| {
        for nonce in 1..=300 {
            draft.decide(&Kind::Join(member(nonce, nonce, "")).into()).unwrap();
            draft.decide(&Kind::Depart(Depart { nonce, evicted: false }).into()).unwrap();
        }
    });
    assert_eq!([cluster.join(&member(301, 45, "")), cluster.join(&member(302, 44, ""))], [45, 301]);
}

#[test]
fn a_member_with_no_address_or_too_old_a_format_is_refused() {
    let sound = member(1, 1, "");
    for flawed in [
        Member { process: None, ..sound.clone() },
        Member { endpoints: Vec::new(), ..sound.clone() },
        Member { reader_version: 0, ..sound.clone() },
    ] {
        assert_eq!(Cluster::default().run(Kind::Join(flawed)), Err(Code::InvalidRequest));
    }
}

#[test]
fn a_loopback_address_means_the_same_port_only_on_the_same_host() {
    let process = |host: &str, address: &str| Process { nonce: 0, peer_address: address.into(), host: host.into() };
    for loopback in ["127.0.0.1:9093", "127.1.2.3:1", "[::1]:9093", "LocalHost:9093"] {
        let here = process("a", loopback);
        let there = process("b", loopback);
        assert!(here.shares_port_with(&here) && !here.is_cut_off_from(&here), "{loopback}");
        assert!(!here.shares_port_with(&there) && here.is_cut_off_from(&there), "{loopback}");
        assert!(process("b", "broker:9093").is_cut_off_from(&here), "{loopback}");
    }
    let before = process("a", "broker:9093");
    let moved = process("b", "broker:9093");
    assert!(before.shares_port_with(&moved) && !before.is_cut_off_from(&moved));
}
