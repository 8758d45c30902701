use super::*;
use crate::Traffic;
use crate::proto::{AlterQuota, QuotaEntity, QuotaName};

/// `*` is the default, and `-` leaves the part out.
fn alter(user: &str, client_id: &str, produce_rate: Option<u64>, fetch_rate: Option<u64>) -> Kind {
    let part = |name: &str| (name != "-").then(|| QuotaName { name: (name != "*").then(|| name.into()) });
    let entity = Some(QuotaEntity { user: part(user), client_id: part(client_id) });
    Kind::AlterQuota(AlterQuota { entity, produce_rate, fetch_rate })
}

#[test]
fn the_eight_levels_apply_in_kafkas_order_and_each_rate_by_itself() {
    let levels = [("u", "c"), ("u", "*"), ("u", "-"), ("*", "c"), ("*", "*"), ("*", "-"), ("-", "c"), ("-", "*")];
    let mut cluster = Cluster::default();
    for (rate, (user, client_id)) in (1..).zip(levels) {
        cluster.run(alter(user, client_id, Some(rate), (rate == 7).then_some(70))).unwrap();
    }
    assert_eq!(cluster.state.allowance(Traffic::Produce, "other", "other").unwrap().bytes_per_second, 5);
    for (rate, (user, client_id)) in (1..).zip(levels) {
        let allowance = cluster.state.allowance(Traffic::Produce, "u", "c").unwrap();
        assert_eq!(allowance.bytes_per_second, rate);
        assert_eq!((allowance.user.is_some(), allowance.client_id.is_some()), (user != "-", client_id != "-"));
        assert_eq!(cluster.state.allowance(Traffic::Fetch, "u", "c").unwrap().bytes_per_second, 70);
        cluster.run(alter(user, client_id, Some(0), None)).unwrap();
    }
    assert_eq!(cluster.state.allowance(Traffic::Produce, "u", "c"), None);
    assert_eq!(cluster.state.quotas().len(), 1);
}

#[test]
fn a_quota_needs_an_entity_with_fitting_names_and_room() {
    let mut cluster = Cluster::default();
    for (user, client_id) in [("-", "-"), ("", "-"), ("u", &"c".repeat(1025))] {
        assert_eq!(cluster.run(alter(user, client_id, Some(1), None)), Err(Code::InvalidRequest));
    }
    cluster.entry(|draft| {
        (0..10_000).for_each(|user| drop(decide_unaudited(draft, alter(&user.to_string(), "-", Some(1), None))))
    });
    assert_eq!(cluster.run(alter("u", "-", Some(1), None)), Err(Code::PolicyViolation));
    cluster.run(alter("0", "-", Some(2), None)).unwrap();
    cluster.run(alter("0", "-", Some(2), Some(0))).unwrap();
    assert!(cluster.facts.is_empty());
}
