use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::judge::{Subject, overview, why};
use crate::report::documents::*;
use crate::tape::{Header, Writer, parse};

fn header() -> Header {
    Header::new(vec!["v1/**".into()], "", "2026-01-31T12:00:00Z".into())
}

fn recorded(script: &Script) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    script.observations.iter().for_each(|observation| writer.write(observation).unwrap());
    bytes
}

fn eventful() -> Script {
    let trouble = [Seen::Dropped(3), token(2, false), put("v1/junk".into(), &"\n"), Seen::Lost("gone".into())];
    let forged = trust::unproven(says(&health(1)));
    Script::heard(&[1, 2]).lasting(1, &[1, 2]).then([forged]).then(trouble)
}

fn judge_all(model: &Model) {
    serde_json::to_vec(&overview(model, &Limits::default())).unwrap();
    for (subject, name) in [(Subject::Topic, "a"), (Subject::Group, "a"), (Subject::Broker, "1")] {
        why(model, subject, name, &Limits::default());
    }
}

#[test]
fn a_recording_reads_back_as_it_was_seen_however_it_is_saved() {
    let text = String::from_utf8(recorded(&eventful())).unwrap();
    for saved in [text.clone(), format!("{}\r\n", text.replace('\n', "\r\n")), text.trim_end().into()] {
        assert_eq!(parse(saved.as_bytes()).unwrap(), (header(), eventful().observations));
    }
}

#[test]
fn a_bad_recording_names_its_line_and_the_cause() {
    let head = String::from_utf8(recorded(&Script::default())).unwrap();
    for (text, expected) in [
        (String::new(), "empty"),
        ("{\"zrec\":2}".into(), "line 1: it is version 2"),
        (format!("{head}\n{{\"key\":\"v1"), "line 3: it is cut short"),
        (format!("{head}{{\"key\":\"v1\",\"bytes\":\"!\"}}"), "line 2: its bytes are not base64"),
        (format!("{head}{{\"t\":1}}"), "line 2: a row has one of"),
        (format!("{head}{}", "[".repeat(3 << 20)), "line 2: it is longer than 2 MiB"),
    ] {
        let error = parse(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_leap_in_time_costs_few_steps() {
    let script = Script { t_us: u64::MAX, ..Script::heard(&[1]) }.then([Seen::Tick]);
    let mut steps = 0;
    judge_all(&script.follow(|_| steps += 1));
    assert!(steps < 200, "{steps}");
}

/// Puts the next of `extremes` in the place of every number but those that name the publisher.
fn distort(value: &mut Value, extremes: &mut impl Iterator<Item = Option<u64>>) {
    match value {
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| *name != "node_id").for_each(|(_, value)| distort(value, extremes));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| distort(item, extremes)),
        Value::Number(_) => extremes.next().flatten().into_iter().for_each(|extreme| *value = extreme.into()),
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_damage_to_a_recording_causes_a_panic(
        edits in proptest::collection::vec((any::<Index>(), 0..20_usize, "[0-9a-z{}\\[\\]\":,\n\\\\é]{0,20}"), 1..4),
    ) {
        let mut bytes = recorded(&eventful());
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), inserted.bytes());
        }
        match parse(&bytes) {
            Ok((_, observations)) => {
                prop_assert!(observations.is_sorted_by_key(|it| it.t_us));
                judge_all(&Script { observations, t_us: 0 }.model());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("line ")),
        }
    }

    #[test]
    fn no_number_in_a_payload_causes_a_panic(
        extremes in proptest::collection::vec(
            proptest::option::of(proptest::sample::select(vec![0, 1, i64::MAX as u64, u64::MAX])), 1..60),
    ) {
        let latency = Some(Latency::default());
        let mut full = health(1);
        full.store.put = latency;
        full.gc.unfinished_for_ms = Some(0);
        let transactions = vec![Transaction::default()];
        let name = "a".to_owned();
        let some = Some(0);
        let documents = [
            ("state", "health", serde_json::json!(full)),
            ("state", "inventory", serde_json::json!(Inventory { wal_oldest_ms: some, transactions, ..Default::default() })),
            ("telemetry", "traffic", serde_json::json!(Traffic { ack: latency, ..Default::default() })),
            ("telemetry", "topic/a", serde_json::json!(Topic { name: name.clone(), written_ago_ms: some, ..Default::default() })),
            ("telemetry", "group/a", serde_json::json!(Group { name, growing_for_ms: some, ..Default::default() })),
        ];
        let mut extremes = extremes.into_iter().cycle();
        let samples = documents.map(|(class, subject, mut document)| {
            distort(&mut document, &mut extremes);
            put(key(class, 1, subject), &document)
        });
        let model = Script::heard(&[1, 2]).then(samples).model();
        judge_all(&model);
        prop_assert!(model.fleet().is_ok());
    }
}
