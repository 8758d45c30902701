use std::time::Duration;

use super::*;
use crate::judge::{Expectation, Gate, Subject, Watchdog, overview, status, why};
use crate::report::Outcome;
use crate::report::documents::{Group, Latency, Standing, StoreHealth};

const BOTH: &[i32] = &[1, 2];

#[test]
fn silence_is_evidence_only_after_the_survey_with_nothing_dropped() {
    let missing = |script: Script| verdict(&script.doctor(), "broker-missing");
    assert_eq!(Script::heard(BOTH).doctor().outcome, Outcome::Clean);
    assert_eq!(missing(Script::heard(&[1])), "yes");
    assert_eq!(missing(Script::heard(&[1]).then([Seen::Dropped(1)])), "unobservable");
    assert_eq!(missing(Script::heard(&[1]).then([Seen::Dropped(1)]).lasting(11, &[1])), "yes");
    assert_eq!(missing(Script::heard(BOTH).then([Seen::Connected])), "unobservable");
    assert_eq!(missing(Script::heard(BOTH).then([Seen::Lost("gone".into())])), "unobservable");
    assert_eq!(missing(Script::heard(&[])), "unobservable");
    assert_eq!(missing(Script::heard(BOTH).then([token(1, false), token(2, false)]).lasting(60, &[])), "yes");

    let mut knows_a_newcomer = health(1);
    knows_a_newcomer.members[1].standing = Standing::New;
    assert_eq!(missing(Script::heard(&[1]).then([says(&knows_a_newcomer)])), "unobservable");
}

#[test]
fn what_an_unheard_broker_would_say_is_never_taken_as_fine() {
    let script = Script::heard(BOTH).lasting(5, &[2]);
    let diagnosis = script.doctor();
    assert_eq!(verdict(&diagnosis, "health-stale"), "yes");
    let fine: Vec<_> = diagnosis.checks.iter().filter(|it| it.verdict == Verdict::No).map(|it| it.id).collect();
    assert_eq!(
        fine,
        ["broker-missing", "registry-broken", "cardinality-exceeded", "health-forged", "traffic-synthetic"]
    );
    let page = overview(&script.model(), &Limits::default());
    assert_eq!((page.cost.requests_usd, page.inventory, &page.status.brokers[0].health), (None, None, &None));
}

#[test]
fn samples_taken_at_different_times_are_no_lag() {
    let at = |node_id, slot, slot_before| {
        says(&Health { journal: Journal { slot, slot_before, ..Journal::default() }, ..health(node_id) })
    };
    let lagging = |script: Script| verdict(&script.doctor(), "broker-lagging");
    assert_eq!(lagging(Script::heard(BOTH).then([at(2, 4000, 0), at(1, 5000, 1000)])), "no");
    assert_eq!(lagging(Script::heard(BOTH).then([at(2, 999, 999), at(1, 5000, 1000)])), "yes");
    assert_eq!(lagging(Script::heard(BOTH).then([at(2, 999, 0)]).lasting(4, &[]).then([at(1, 5000, 1000)])), "no");
}

#[test]
fn two_clusters_under_one_base_are_not_judged_as_one() {
    let stranger = Health { cluster: "another".into(), role: Role::Sequencer, ..health(2) };
    let script = Script::heard(&[1]).then([token(2, true), says(&stranger)]);
    assert_eq!(verdict(&script.doctor(), "two-sequencers"), "unobservable");
    assert!(status(&script.model()).unobservable.unwrap().contains("--zenoh-base"));
}

#[test]
fn a_cluster_and_a_copy_of_its_store_under_one_base_are_not_judged_as_one() {
    let sequencer = |node_id, epoch, slot| {
        let journal = Journal { epoch, slot, ..health(node_id).journal };
        says(&Health { role: Role::Sequencer, journal, ..health(node_id) })
    };
    let beside_epoch_10 = |slot| Script::heard(BOTH).then([sequencer(1, 1, slot), sequencer(2, 10, 11)]);
    assert_eq!(verdict(&beside_epoch_10(9).doctor(), "two-sequencers"), "yes");
    assert_eq!(verdict(&beside_epoch_10(10).doctor(), "two-sequencers"), "unobservable");
    assert!(status(&beside_epoch_10(10).model()).unobservable.unwrap().contains("a copy of its store"));
}

#[test]
fn a_subject_that_the_brokers_own_registry_lists_is_no_junk() {
    let unknown = Script::heard(BOTH).then([put(key("telemetry", 2, "quota/alice"), &0)]);
    assert_eq!(verdict(&unknown.doctor(), "registry-broken"), "yes");
    let bytes = b"[[subject]]\nclass = 'telemetry'\npath = 'quota/{user}'".to_vec();
    let reply = Sample { key: key("@rpc", 2, "introspect"), via: Via::Reply, bytes, ..Sample::default() };
    assert_eq!(verdict(&unknown.then([Seen::Sample(reply)]).doctor(), "registry-broken"), "no");
}

#[test]
fn a_put_is_no_token_and_no_broker_speaks_for_another() {
    for junk in [put(key("state", 2, "alive"), &0), put(key("state", 2, "health"), &health(1))] {
        let diagnosis = Script::heard(&[1]).then([junk]).doctor();
        assert_eq!((verdict(&diagnosis, "registry-broken"), verdict(&diagnosis, "broker-missing")), ("yes", "yes"));
    }
}

#[test]
fn a_name_is_unknown_only_if_every_name_was_heard() {
    let unknown = |groups| {
        let listed = put(key("telemetry", 1, "group/a"), &Group { name: "a".into(), ..Group::default() });
        let catalog = [listed, inventory(&Inventory { groups, groups_listed: 1, ..Inventory::default() })];
        let walk = why(&Script::heard(BOTH).then(catalog).model(), Subject::Group, "b", &Limits::default());
        (verdict(&walk, "group-unknown"), verdict(&walk, "no-members"))
    };
    assert_eq!(unknown(1), ("yes", "not asked"));
    assert_eq!(unknown(501), ("unobservable", "unobservable"));
}

#[test]
fn a_gate_needs_its_condition_throughout_the_window() {
    let outcome = |script: &Script, within| {
        let hold = Duration::from_secs(10);
        let within = Duration::from_secs(within);
        let mut gate = Gate::new(Expectation { brokers: Some(2), hold, within, ..Default::default() });
        let mut verdict = None;
        let model = script.follow(|model| verdict = verdict.take().or_else(|| gate.step(model)));
        verdict.unwrap_or_else(|| gate.cut_short(&model)).outcome
    };
    let begun = Script::heard(BOTH).lasting(7, BOTH);
    assert_eq!(outcome(&begun, 0), Outcome::CouldNotTell);
    assert_eq!(outcome(&begun.clone().lasting(4, BOTH), 0), Outcome::Clean);

    let restart = begun.clone().then([token(2, false)]).lasting(1, &[1]).then([token(2, true)]).round(BOTH);
    assert_eq!(outcome(&restart.clone().lasting(20, BOTH), 0), Outcome::Finding);
    assert_eq!(outcome(&restart.clone().lasting(20, BOTH), 9), Outcome::Clean);
    assert_eq!(outcome(&restart.lasting(5, BOTH), 9), Outcome::CouldNotTell);

    let back = [Seen::Connected, token(1, true), token(2, true), Seen::Surveyed];
    let blink = begun.then([Seen::Lost("gone".into())]).lasting(1, &[]).then(back).lasting(20, BOTH);
    assert_eq!(outcome(&blink, 0), Outcome::CouldNotTell);
}

#[test]
fn the_watchdog_tells_each_change_once() {
    let script = Script::heard(BOTH).lasting(20, BOTH).then([token(2, false)]).lasting(2, &[1]);
    let mut watchdog = Watchdog::new(Limits::default());
    let mut transitions = Vec::new();
    script
        .then([token(2, true)])
        .round(BOTH)
        .lasting(20, BOTH)
        .follow(|model| transitions.extend(watchdog.step(model)));
    let transitions: Vec<_> = transitions.into_iter().map(|it| (it.t_ms, it.check.id, it.check.verdict)).collect();
    assert_eq!(transitions, [(20_250, "broker-missing", Verdict::Yes), (22_250, "broker-missing", Verdict::No)]);
    assert_eq!(watchdog.outcome(), Outcome::Finding);
}

#[test]
fn a_watchdog_that_ends_blind_says_so() {
    let ending = |script: Script| {
        let mut watchdog = Watchdog::new(Limits::default());
        let model = script.follow(|model| assert!(watchdog.step(model).is_empty()));
        (watchdog.finish(&model).is_empty(), watchdog.outcome())
    };
    let begun = Script::heard(BOTH).lasting(3, BOTH);
    assert_eq!(ending(begun.clone()), (true, Outcome::Clean));
    assert_eq!(ending(begun.then([Seen::Lost("gone".into())]).lasting(2, &[])), (false, Outcome::CouldNotTell));
    assert_eq!(ending(Script::default().then([Seen::Lost("nobody".into())])), (false, Outcome::CouldNotTell));
}

#[test]
fn a_few_slow_requests_are_neither_a_finding_nor_fine() {
    let slow = |count, p50_ms| {
        let store = StoreHealth { put: Some(Latency { count, p50_ms, p99_ms: p50_ms }), ..StoreHealth::default() };
        let health = Health { store, ..health(2) };
        (
            verdict(&Script::heard(BOTH).then([says(&health)]).doctor(), "store-slow"),
            crate::judge::alerts(&health).len(),
        )
    };
    assert_eq!([slow(1, 900.0), slow(2, 1750.0), slow(3, 1750.0)], [("no", 0), ("unobservable", 0), ("yes", 1)]);
}

#[test]
fn two_clusters_on_one_key_break_the_registry_and_a_restart_in_another_does_not() {
    let begun = Script::heard(BOTH).lasting(1, BOTH);
    let stranger = Health { cluster: "another".into(), ..health(2) };
    assert_eq!(verdict(&begun.clone().then([says(&stranger)]).doctor(), "registry-broken"), "yes");
    let restarted = begun.then([token(2, false)]).lasting(1, &[1]).then([token(2, true), says(&stranger)]);
    assert_eq!(verdict(&restarted.doctor(), "registry-broken"), "no");
}

#[test]
fn a_planned_stop_is_a_finding_only_if_it_drags_on() {
    let stopping = |ms| {
        let not_ready = Some("stopping".into());
        let zone = Some("b".into());
        let health = Health { not_ready, zone, stopping_for_ms: Some(ms), ..health(2) };
        (Script::heard(BOTH).then([says(&health)]).doctor().outcome, crate::judge::alerts(&health).len())
    };
    assert_eq!([stopping(9000), stopping(11_000)], [(Outcome::Clean, 0), (Outcome::Finding, 1)]);
}

#[test]
fn the_manual_lists_every_check() {
    let manual = include_str!("../../../docs/fleet.md");
    let model = Model::for_window("");
    let walks = [Subject::Topic, Subject::Group, Subject::Broker].map(|it| why(&model, it, "", &Limits::default()));
    let others = [doctor(&model, &Limits::default()), Gate::new(Expectation::default()).cut_short(&model)];
    for check in walks.iter().chain(&others).flat_map(|diagnosis| &diagnosis.checks) {
        assert!(manual.contains(&format!("| `{}` |", check.id)), "{}", check.id);
    }
}
