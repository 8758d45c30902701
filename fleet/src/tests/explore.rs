use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::generate::{generated, wanted};
use super::*;
use crate::Selector;
use crate::bundle::Bundler;
use crate::judge::explore::{self, Decoder, FieldWatch, TopicCutover};
use crate::judge::{Expectation, Gate};
use crate::model::Arrival;
use crate::registry::PAYLOAD_BYTES_MAX;
use crate::report::Outcome;
use crate::report::documents::{Alert, Topic};
use crate::report::explored::{ChangeKind, Changes, Explored, FieldTable};
use crate::served::Registry;

const REGISTRY: &str = "[registry]\napp = 'mill'
[[subject]]\nclass = 'state'\npath = 'wheel'\ntype = 'Wheel'\nttl_s = 1
[[procedure]]\npath = 'look/{what}'\nkind = 'read'
[[procedure]]\npath = 'look/and-stop'\nkind = 'write'
[[procedure]]\npath = '*'\nkind = 'read'
[[procedure]]\npath = 'speed'\nkind = 'read'
[[procedure]]\npath = 'stop'";

fn of_mill(class: &str, subject: &str) -> String {
    format!("v1/{ORIGIN}/{class}/mill/{subject}")
}

fn reply(path: &str, text: String) -> Seen {
    Seen::Sample(Sample { key: of_mill("@rpc", path), via: Via::Reply, bytes: text.into(), ..Sample::default() })
}

fn describe(schema: Value) -> Seen {
    reply("describe", json!({"types": {"Wheel": {"kind": "json-schema", "schema": schema}}}).to_string())
}

/// A producer that has this schema, and sends one payload a second.
fn mill(schema: Value, payloads: impl IntoIterator<Item = Value>) -> Script {
    let survey = [Seen::Connected, reply("introspect", REGISTRY.into()), describe(schema), Seen::Surveyed];
    let send = |script: Script, payload| script.then([put(of_mill("state", "wheel"), &payload)]).lasting(1, &[]);
    payloads.into_iter().fold(Script::default().then(survey), send)
}

fn read(script: &Script, mut each: impl FnMut(&Model, &Arrival)) -> Model {
    let mut model = Model::for_exploring("", Selector::under(&[""]).with_replies(""));
    model.read();
    for (index, observation) in script.observations.iter().enumerate() {
        model.observe(observation);
        while let Some(arrival) = model.take(index + 1 == script.observations.len()) {
            each(&model, &arrival);
        }
    }
    model
}

fn fields(script: &Script) -> Explored<FieldTable> {
    let mut watch = FieldWatch::default();
    let model = read(script, |model, arrival| watch.hear(model, arrival));
    watch.report(&model)
}

fn marked(report: &Explored<FieldTable>) -> Vec<String> {
    report.found.fields.iter().flat_map(|it| it.marks.iter().map(|mark| format!("{} {mark}", it.path))).collect()
}

#[test]
fn a_selector_is_read_in_each_of_its_forms() {
    let health = format!("acme/{}", key("state", 2, "health"));
    for text in
        ["health", " health/ ", "state/sakia-2/*", "v1/**", "acme/v1/*/state/**", "**/**/health", "acme/**", &health]
    {
        assert!(Selector::new("acme", text).unwrap().matches(&health), "{text}");
    }
    assert!(!Selector::new("acme", "state/sakia-1/*").unwrap().matches(&health));
    for text in ["", "a//b", "health?x=1", "heal*", "other/v1/**"] {
        assert!(Selector::new("acme", text).is_err(), "{text}");
    }
}

#[test]
fn only_what_a_registry_calls_read_only_is_called() {
    let registry = Registry::parse(REGISTRY.as_bytes()).unwrap();
    let id = crate::keys::split(&of_mill("state", "wheel")).unwrap().id();
    let called = |text| {
        let calls = registry.calls(&id, &Selector::new("", text).unwrap()).into_iter().filter(|(_, is_read)| *is_read);
        calls.map(|(key, _)| key.split_once("mill/").unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(called("@rpc/**"), ["speed"]);
    assert_eq!(called("look/up"), ["look/up"]);
    assert!(["look/and-stop", "look/*", "stop", "unlisted", "**"].iter().all(|text| called(text).is_empty()));
    assert_eq!(Selector::new("", "stop").unwrap().of_data().collect::<Vec<_>>(), ["v1/*/*/*/stop"]);
}

#[test]
fn a_field_vanishes_after_three_absences_from_an_object_that_is_there() {
    let inner = json!({"properties": {"n": {}}});
    let schema = json!({"$defs": {"I": inner}, "properties": {
        "gone": {}, "maybe": {"anyOf": [{"$ref": "#/$defs/I"}, {"type": "null"}]},
        "list": {"items": {"$ref": "#/$defs/I"}}, "map": {"additionalProperties": {"type": "string"}},
    }});
    let first = json!({"gone": 1, "maybe": {"n": 1, "a.b": 1}, "list": [{"n": 3}, {"n": -2.5}], "map": {"k": "v"}});
    let after = |absences| {
        let later = std::iter::repeat_n(json!({"maybe": null, "list": [], "map": {}}), absences);
        fields(&mill(schema.clone(), [first.clone()].into_iter().chain(later)))
    };
    assert_eq!(marked(&after(2)), ["maybe[\"a.b\"] new"]);
    let report = after(3);
    assert_eq!(marked(&report), ["gone vanished", "maybe[\"a.b\"] new"]);
    let items = report.found.fields.iter().find(|it| it.path == "list[].n").unwrap();
    assert_eq!((items.present, items.payloads, json!([items.min, items.max])), (1, 4, json!([-2.5, 3])));
}

#[test]
fn only_a_field_that_is_to_move_is_stuck_and_only_after_three_ttls() {
    let schema = json!({"properties": {"turns": {"x-moves": true}, "name": {}}});
    let stuck = |schema: &Value, turns: &[u32]| {
        let report = fields(&mill(schema.clone(), turns.iter().map(|turns| json!({"turns": turns, "name": "a"}))));
        (verdict(&report.diagnosis, "field-stuck"), marked(&report).concat())
    };
    assert_eq!(stuck(&schema, &[1, 2, 2, 2, 3]), ("no", String::new()));
    assert_eq!(stuck(&schema, &[1, 1, 1]), ("unobservable", String::new()));
    assert_eq!(stuck(&schema, &[1, 1, 1, 1, 2]), ("yes", "turns stuck".into()));
    assert_eq!(stuck(&json!({}), &[1; 9]), ("not asked", String::new()));
}

#[test]
fn paths_beyond_the_limit_are_counted_and_leave_the_checks_open() {
    let wide: Value = (0..600).map(|number| (format!("f{number}"), json!(0))).collect();
    let report = fields(&mill(json!({"$ref": "#", "allOf": [{"$ref": "#"}, {"$ref": "#"}]}), [wide.clone(), wide]));
    assert_eq!(report.found.fields.len() as u64 + report.found.more_fields, 600);
    assert_eq!((report.found.fields.len(), report.diagnosis.outcome), (511, Outcome::CouldNotTell));
}

#[test]
fn changes_are_listed_by_path_and_capped_with_a_count() {
    let listed = |only, before: Option<Value>, after: Option<Value>| {
        let mut changes = Changes::default();
        changes.compare("", only, before.as_ref(), after.as_ref());
        (changes.changes.into_iter().map(|it| (it.path, it.kind)).collect::<Vec<_>>(), changes.more_changes)
    };
    let one = Some(json!({"a": {"b": [1, 2], "c": null}, "ab": 1, "same": {}}));
    let other = Some(json!({"a": {"b": [1], "d": null}, "ab": "1", "same": {}}));
    let of_a = [("a.b[1]", ChangeKind::Removed), ("a.c", ChangeKind::Removed), ("a.d", ChangeKind::Added)];
    let of_a = of_a.map(|(path, kind)| (path.to_owned(), kind)).to_vec();
    assert_eq!(
        listed("", one.clone(), other.clone()).0,
        [of_a.clone(), vec![("ab".into(), ChangeKind::Changed)]].concat()
    );
    assert_eq!(listed("a", one.clone(), other).0, of_a);
    assert_eq!(listed("a.b", one, None).0, [("a.b".into(), ChangeKind::Removed)]);
    let zones = |zone| Some(json!({"m": [{"id": zone, "z": "a"}, {"id": 2, "z": zone}]}));
    assert_eq!(listed("m[].z", zones("a"), zones("b")).0, [("m[1].z".into(), ChangeKind::Changed)]);
    let (changes, more) = listed("", Some(json!(vec![0; 250])), Some(json!(vec![1; 250])));
    assert_eq!((changes.len(), more), (200, 50));
}

#[test]
fn a_delete_is_no_value() {
    let delete = Seen::Sample(Sample { key: of_mill("state", "wheel"), delete: true, ..Sample::default() });
    let kept = mill(json!({}), [json!({"a": 1})]);
    let deleted = kept.clone().then([delete]);
    let report = explore::diff_recordings([&read(&kept, |_, _| ()), &read(&deleted, |_, _| ())], "");
    assert_eq!(
        report.found.changes.iter().map(|it| (&*it.path, it.kind)).collect::<Vec<_>>(),
        [("", ChangeKind::Removed)]
    );

    let mut decoder = Decoder::new(|_| Ok((Box::new(|_| Ok(())), 0)));
    let mut echoed = Vec::new();
    let again = deleted.then([1, 1, 2].map(|a| put(of_mill("state", "wheel"), &json!({"a": a}))));
    read(&again, |model, arrival| echoed.extend(decoder.echo(model, arrival, true).filter(|it| it.kind != "reply")));
    let forms: Vec<_> = echoed.iter().map(|it| (it.kind, it.value.is_some(), it.changes.is_some())).collect();
    assert_eq!(forms, [("put", true, false), ("delete", false, false), ("put", true, false), ("put", false, true)]);
}

#[test]
fn what_was_cut_short_or_never_asked_for_is_neither_equal_nor_different() {
    let outcome = |one: &Script, other: &Script| {
        explore::diff_recordings([&read(one, |_, _| ()), &read(other, |_, _| ())], "").diagnosis.outcome
    };
    let small = mill(json!({}), [json!(1)]);
    let large = mill(json!({}), [json!("a".repeat(PAYLOAD_BYTES_MAX))]);
    let mut unasked = small.clone();
    unasked.observations.retain(|it| it.seen != describe(json!({})));
    assert_eq!(outcome(&small, &small), Outcome::Clean);
    assert_eq!([outcome(&large, &large), outcome(&unasked, &small)], [Outcome::CouldNotTell; 2]);
}

#[test]
fn a_reply_that_cannot_be_used_is_never_fine_and_its_fault_is_named() {
    let registry = REGISTRY.replace("ttl_s = 1", "ttl_s = 1.5");
    let broken = [reply("introspect", registry), reply("describe", "{".into()), put(of_mill("state", "wheel"), &0)];
    let script = generated(&wanted(1, None, 0)).then(broken);
    let model = read(&script, |_, _| ());
    assert!(json!(explore::tree(&model, None)).to_string().contains("line 7: invalid type"));
    assert_eq!(explore::retired(&model).diagnosis.outcome, Outcome::CouldNotTell);
    assert_eq!(verdict(&script.doctor(), "describe-totality"), "unobservable");
    let values = Decoder::new(|_| Ok((Box::new(|_| Ok(())), 0))).get(&model).found.values;
    assert_eq!(values.iter().filter(|it| it.invalid == Verdict::Yes).count(), 2);
}

#[test]
fn no_other_applications_schemas_fail_the_gate_or_crowd_out_the_brokers() {
    let drifting = (0..12).map(|number| {
        let types = json!({"types": {"Wheel": {"kind": "json-schema", "schema": {"title": number.to_string().repeat(250_000)}}}});
        put(format!("v1/{ORIGIN}/@rpc/mill-{number}/describe"), &types)
    });
    let mut script =
        Script::default().then(drifting.chain((0..9000).map(|it| put(format!("v1/{ORIGIN}/state/m{it}/a"), &0))));
    script.observations.splice(..0, [Observation { t_us: 0, seen: Seen::Connected }]);
    script.observations.extend(generated(&wanted(2, None, 0)).observations.into_iter().skip(1));
    assert_eq!(verdict(&script.doctor(), "schema-drift"), "yes");
    let mut gate = Gate::new(Expectation { healthy: Some(Limits::default()), ..Expectation::default() });
    assert_eq!(gate.step(&script.model()).unwrap().outcome, Outcome::Clean);
}

#[test]
fn a_deprecated_subject_is_found_with_or_without_its_class() {
    for entry in
        ["class = 'state'\npath = 'wheel'", "path = 'wheel'", "path = 'state/wheel'", "class = 'State'\npath = 'wheel'"]
    {
        let script =
            mill(json!({}), [json!(1)]).then([reply("introspect", format!("{REGISTRY}\n[[deprecated]]\n{entry}"))]);
        let diagnosis = explore::retired(&read(&script, |_, _| ())).diagnosis;
        assert_eq!([verdict(&diagnosis, "still-sent"), verdict(&diagnosis, "still-declared")], ["yes"; 2], "{entry}");
    }
}

#[test]
fn a_write_before_a_topic_is_first_heard_of_counts_if_it_was_in_the_window() {
    let outcome = |written_ago_ms| {
        let topics = [("old", written_ago_ms), ("new", 0)].map(|(name, ago_ms)| {
            let topic =
                Topic { name: name.into(), appended: Some(7), written_ago_ms: Some(ago_ms), ..Topic::default() };
            put(key("telemetry", 1, &format!("topic/{name}")), &topic)
        });
        let model = Script::heard(&[1, 2]).lasting(2, &[1, 2]).then(topics).model();
        TopicCutover::new("old", "new").finish(&model).diagnosis.outcome
    };
    assert_eq!([outcome(1700), outcome(2300)], [Outcome::Finding, Outcome::Clean]);
}

#[test]
fn a_newcomers_first_sample_waits_for_its_schemas_but_not_for_ever() {
    let first = Script::default()
        .then([Seen::Connected, Seen::Surveyed])
        .lasting(1, &[])
        .then([put(of_mill("state", "wheel"), &0)]);
    let typed = |script: Script| {
        let mut taken = Vec::new();
        read(&script.lasting(9, &[]), |model, _| {
            taken.push((model.now(), model.table.shape_of(&of_mill("state", "wheel")).is_ok()))
        });
        taken[0]
    };
    let answered = first.clone().lasting(1, &[]).then([reply("introspect", REGISTRY.into()), describe(json!({}))]);
    assert_eq!([typed(answered), typed(first)], [(Duration::from_secs(2), true), (Duration::from_secs(4), false)]);
}

#[test]
fn the_table_says_what_it_had_no_room_for_and_then_calls_nothing_silent() {
    let silent = |script: &Script| {
        let report = explore::tree(&read(script, |_, _| ()), None);
        (report.dropped, report.found.nodes.iter().any(|node| node.marks.contains("silent")))
    };
    let quiet = mill(json!({}), []);
    assert_eq!(silent(&quiet), (0, true));
    let large =
        |number| Sample { key: of_mill("state", &format!("k{number}")), bytes: vec![0; 1 << 19], ..Sample::default() };
    assert_eq!(silent(&quiet.clone().then((0..130).map(large).map(Seen::Sample))), (3, false));
    assert_eq!(silent(&quiet.clone().then((0..200).map(|_| Seen::Sample(large(0))))), (0, true));
    assert_eq!(silent(&quiet.then([Seen::Lost("gone".into()), Seen::Connected, Seen::Surveyed])), (0, false));
}

#[test]
fn a_topic_has_cut_over_only_if_the_old_one_is_known_and_quiet_and_the_new_one_is_not() {
    let outcome = |old: &str, growth: [u64; 2], length: u64| {
        let round = |script: Script, round: u64| {
            let topics = ["old", "new"].iter().zip(growth).map(|(name, growth)| {
                let topic = Topic { name: (*name).into(), appended: Some(7 + round * growth), ..Topic::default() };
                put(key("telemetry", 1, &format!("topic/{name}")), &topic)
            });
            script.then(topics).lasting(1, &[1, 2])
        };
        let mut cutover = TopicCutover::new(old, "new");
        let model =
            (0..3).fold(Script::heard(&[1, 2]), round).lasting(length, &[1, 2]).follow(|model| cutover.step(model));
        cutover.finish(&model).diagnosis.outcome
    };
    assert_eq!(outcome("old", [0, 5], 0), Outcome::Clean);
    assert_eq!(outcome("old", [1, 5], 0), Outcome::Finding);
    for unsure in [outcome("old", [0, 0], 0), outcome("odl", [0, 5], 0), outcome("old", [0, 5], 9)] {
        assert_eq!(unsure, Outcome::CouldNotTell);
    }
}

#[test]
fn a_bundle_fits_a_reply_and_any_change_to_it_is_noticed() {
    let metrics =
        || (0..20_000).map(|number| format!("a_seconds_bucket{{le=\"{number}\"}} 1\n")).collect::<String>() + "z 1\n";
    let bundler = Bundler::new(Box::new(move || (Default::default(), metrics())));
    (0..100).for_each(|_| bundler.note(health(2), [Alert::default()].into_iter(), [Alert::default()].into_iter()));
    let bytes = bundler.bundle();
    let summary = explore::check_bundle(&bytes).unwrap();
    assert_eq!((summary.node_id, summary.findings, summary.metrics as u64 + summary.metrics_dropped), (2, 65, 20_001));
    let text = String::from_utf8(bytes.to_vec()).unwrap();
    assert!(summary.metrics_dropped > 0 && bytes.len() <= PAYLOAD_BYTES_MAX && text.contains("\"z 1\""));
    assert!(explore::check_bundle(text.replace("\"z 1\"", "\"z 2\"").as_bytes()).unwrap_err().contains("hash"));
    assert!(explore::check_bundle(&bytes[..bytes.len() - 1]).is_err());
}

fn any_json() -> impl Strategy<Value = Value> {
    let names = "(\\$ref|properties|items|anyOf|types|schema|kind|x-moves|sessions|locators|cluster|#|é|)";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        names.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        let object = proptest::collection::vec((names, inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![proptest::collection::vec(inner, 0..4).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_that_a_stranger_sends_causes_a_panic(
        schema in any_json(),
        payloads in proptest::collection::vec(any_json(), 0..5),
        keys in proptest::collection::vec("(v1/|h-0123456789ab/|@rpc/|state/|mill/|sakia-1/|\\*/|\\*\\*/|é|/|describe|@/a/router){0,7}", 5),
    ) {
        let junk: Vec<_> = keys.into_iter().zip(&payloads).map(|(key, payload)| put(key, payload)).collect();
        let script = generated(&crate::generate::Wanted { seconds: 0, ..wanted(1, None, 0) });
        let script = script.then(mill(schema, payloads).observations.into_iter().map(|it| it.seen)).then(junk);
        let mut decoder = Decoder::new(|_| Err("no".into()));
        let mut bench = explore::Bench::default();
        let model = read(&script, |model, arrival| {
            decoder.echo(model, arrival, true);
            bench.hear(model, arrival);
        });
        let reports = json!([
            fields(&script), decoder.get(&model), bench.report(&model, Duration::ZERO), explore::tree(&model, None),
            explore::types(&model, None), explore::retired(&model), explore::bases(&model), explore::topology(&model),
            explore::diff_producers(&model, ["1", "mill"], "").ok(), explore::base_cutover(&model, "v1", &[]),
        ]);
        prop_assert!(reports[3]["nodes"].as_array().is_some_and(|nodes| !nodes.is_empty()));
    }
}
