use super::*;
use crate::Traffic;
use crate::proto::{AlterQuota, QuotaEntity, QuotaName};

/// `*` is the default, and `-` leaves the part out.
fn alter(user: &str, client_id: &str, produce_rate: Option<u64>, fetch_rate: Option<u64>) -> Kind {
    let part = |name: &str| (name != "-").then(|| QuotaName { name: (name != "*").then(|| name.into()) });
    let entity = Some(QuotaEntity { user: part(user), client_id: part(client_id), address: None });
    Kind::AlterQuota(AlterQuota { entity, produce_rate, fetch_rate, ..AlterQuota::default() })
}

#[test]
fn the_eight_levels_apply_in_kafkas_order_and_each_rate_by_itself() {
    let levels = [("u", "c"), ("u", "*"), ("u", "-"), ("*", "c"), ("*", "*"), ("*", "-"), ("-", "c"), ("-", "*")];
    let mut cluster = Cluster::default();
    for (rate, (user, client_id)) in (1..).zip(levels) {
        cluster.run(alter(user, client_id, Some(rate), (rate == 7).then_some(70))).unwrap();
    }
    assert_eq!(cluster.state.allowance(Traffic::Produce, "other", "other").unwrap().rate, 5.0);
    for (rate, (user, client_id)) in (1..).zip(levels) {
        let allowance = cluster.state.allowance(Traffic::Produce, "u", "c").unwrap();
        assert_eq!(allowance.rate, rate as f64);
        assert_eq!((allowance.user.is_some(), allowance.client_id.is_some()), (user != "-", client_id != "-"));
        assert_eq!(cluster.state.allowance(Traffic::Fetch, "u", "c").unwrap().rate, 70.0);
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

fn alter_address(address: Option<&str>, rate: u32) -> Kind {
    let entity = QuotaEntity { address: Some(QuotaName { name: address.map(Into::into) }), ..QuotaEntity::default() };
    Kind::AlterQuota(AlterQuota { entity: Some(entity), connection_creation_rate: Some(rate), ..AlterQuota::default() })
}

#[test]
fn an_address_in_any_spelling_has_its_own_quota_or_else_the_default() {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(1, 1, ""));
    let rates =
        |state: &State| ["192.0.2.1", "2001:db8::1", "::1"].map(|it| Some(state.connection_allowance(it)?.rate));
    cluster.run(alter_address(Some("::ffff:c000:201"), 1)).unwrap();
    cluster.run(alter_address(Some("[2001:DB8:0:0:0:0:0:1]"), 2)).unwrap();
    assert_eq!(rates(&cluster.state), [Some(1.0), Some(2.0), None]);
    cluster.run(alter_address(None, 3)).unwrap();
    cluster.run(alter_address(Some("192.0.2.1"), 0)).unwrap();
    assert_eq!(rates(&cluster.state), [Some(3.0), Some(2.0), Some(3.0)]);
    for wrong in ["", "localhost", "192.0.2.0/24", "192.0.2.1:9092", "[192.0.2.1]", "fe80::1%eth0"] {
        assert_eq!(cluster.run(alter_address(Some(wrong), 1)), Err(Code::InvalidRequest), "{wrong}");
    }
}
