use std::collections::BTreeSet;

use super::*;
use crate::generate::{Mock, Wanted, fault_names};
use crate::judge::status;
use crate::report::Outcome;

pub(super) fn wanted(brokers: usize, fault: Option<&str>, seed: u64) -> Wanted {
    let zones = vec!["a".into(), "b".into()];
    let fault = fault.map(String::from);
    Wanted { base: String::new(), brokers, zones, fault, seed, seconds: 6, start_ms: 0, is_live: false }
}

pub(super) fn generated(wanted: &Wanted) -> Script {
    Script { observations: Mock::new(wanted).unwrap().observations().collect(), t_us: wanted.seconds * 1_000_000 }
}

fn findings(diagnosis: &Diagnosis) -> BTreeSet<&'static str> {
    diagnosis.checks.iter().filter(|check| check.verdict == Verdict::Yes).map(|check| check.id).collect()
}

#[test]
fn every_check_of_the_doctor_has_a_scenario_that_fires_it_and_no_other() {
    let sound = generated(&wanted(4, None, 0)).doctor();
    assert_eq!(sound.outcome, Outcome::Clean);
    for check in sound.checks.iter().filter(|check| check.id != "traffic-synthetic") {
        for seed in 0..3 {
            let diagnosis = generated(&wanted(4, Some(check.id), seed)).doctor();
            let shown = diagnosis.checks.iter().find(|it| it.id == check.id).unwrap();
            let is_note = include_str!("../../../docs/fleet.md").lines().any(|line| {
                line.starts_with(&format!("| `{}` |", check.id))
                    && (line.contains("| never.") || line.contains("It is a note"))
            });
            let expected = match check.id {
                _ if is_note => BTreeSet::new(),
                "zone-empty" => ["zone-empty", "broker-not-ready"].into(),
                id => [id].into(),
            };
            assert_eq!(findings(&diagnosis), expected, "{}", check.id);
            assert!(!shown.evidence.is_empty() && shown.evidence != check.evidence, "{}", check.id);
        }
    }
}

#[test]
fn a_lone_broker_has_each_fault_or_is_refused() {
    for name in fault_names() {
        match Mock::new(&wanted(1, Some(name), 0)) {
            Ok(mock) => assert_eq!(mock.plan.node_id, Some(1)),
            Err(error) => assert!(error.contains("at least 2"), "{error}"),
        }
    }
    assert!(Mock::new(&wanted(0, None, 0)).is_err() && Mock::new(&wanted(2001, None, 0)).is_err());
}

#[test]
fn a_seed_decides_every_sample_and_each_is_marked() {
    let of_seed = |seed| generated(&wanted(3, Some("truncate"), seed)).observations;
    assert_eq!(of_seed(1), of_seed(1));
    assert_ne!(of_seed(1), of_seed(2));
    assert!(of_seed(1).is_sorted_by_key(|it| it.t_us));
    assert!(of_seed(1).iter().all(|it| !matches!(&it.seen, Seen::Sample(sample) if !sample.marks.is_synthetic)));
}

#[test]
fn in_a_large_fleet_few_list_the_members_and_a_missing_one_is_still_found() {
    let script = generated(&Wanted { seconds: 1, ..wanted(200, Some("broker-missing"), 0) });
    let brokers = status(&script.model()).brokers;
    let listers: Vec<_> =
        brokers.iter().filter(|it| it.health.as_ref().is_some_and(|it| !it.members.is_empty())).collect();
    assert!((2..=9).contains(&listers.len()), "{}", listers.len());
    assert_eq!((brokers.len(), verdict(&script.doctor(), "broker-missing")), (200, "yes"));

    let is_of_lister = |key: &str| listers.iter().any(|it| key.contains(&format!("/sakia-{}/", it.node_id)));
    let mut without = script.clone();
    without.observations.retain(|it| !matches!(&it.seen, Seen::Sample(sample) if is_of_lister(&sample.key)));
    assert_eq!(verdict(&without.doctor(), "broker-missing"), "unobservable");
}

#[test]
fn drift_is_expected_only_between_releases() {
    let script = generated(&wanted(3, Some("schema-drift"), 0));
    let drifted = Mock::new(&wanted(3, Some("schema-drift"), 0)).unwrap().plan.node_id.unwrap();
    let with_old = |node_id: i32| {
        let health = status(&script.model()).brokers.remove(node_id as usize - 1).health.unwrap();
        let key = format!("v1/{}/state/sakia-{node_id}/health", health.host_id);
        script.clone().then([put(key, &Health { version: "0.0.1".into(), ..health })]).doctor()
    };
    assert_eq!(verdict(&with_old(drifted), "schema-drift"), "not asked");
    assert_eq!(findings(&with_old(1)), ["schema-drift", "version-skew"].into());
}

#[test]
fn a_broker_that_has_restarted_is_not_judged_by_its_old_schemas() {
    let script = generated(&wanted(2, Some("schema-drift"), 0));
    let is_token = |it: &&Observation| matches!(&it.seen, Seen::Sample(sample) if sample.via == Via::Token);
    let Seen::Sample(token) = script.observations.iter().rfind(is_token).unwrap().seen.clone() else { panic!() };
    let again = [Sample { delete: true, ..token.clone() }, token].map(Seen::Sample);
    assert_eq!(verdict(&script.then(again).doctor(), "schema-drift"), "unobservable");
}
