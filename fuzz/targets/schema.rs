//! Schemas and their records. An input is a byte for the format, and then five parts with a zero byte between them: a
//! schema, one that it may refer to, another version of it, a record in JSON, and a payload.
#![no_main]

#[path = "../../broker/schema/src/typed/tests/fits.rs"]
mod fits;

use sakia_schema::{Datum, Field, Kind, Referenced, Schema, Type, flattened_avro};
use serde::de::IgnoredAny;

/// Each with the name of the schema that may be referred to.
const KINDS: [(Kind, &str); 3] = [(Kind::Avro, "Part"), (Kind::Protobuf, "part.proto"), (Kind::Json, "part.json")];
/// Protobuf's JSON has no form for some valid records.
const NO_JSON: [&str; 2] = ["well-known type", "an Any"];

fn is_at_a_limit(reason: &str) -> bool {
    reason.contains("limit")
}

/// Every text that the registry serves must be the same schema when a client brings it back.
fn check_texts(schema: &Schema, parse: impl Fn(&str) -> Result<Schema, String>) {
    let normalized = schema.normalized();
    for text in [schema.text(), &schema.canonical(), &schema.serialized(), &normalized] {
        let again = parse(text).unwrap_or_else(|reason| panic!("{reason}: {text}"));
        assert_eq!(again.normalized(), normalized, "{text}");
        let reasons = [schema.breaks(&again), again.breaks(schema)].concat();
        assert!(reasons.iter().all(|reason| is_at_a_limit(reason)), "{reasons:?}: {text}");
    }
}

/// Gives a valid record as JSON.
fn read(schema: &Schema, payload: &[u8]) -> Option<String> {
    let _ = schema.record_name(payload);
    let is_valid = schema.validate(payload).is_ok();
    if let Ok(typed) = schema.typed(payload) {
        assert!(fits::fits(&typed.datum, typed.root), "{typed:?}");
    }
    match schema.decode(payload) {
        Ok(json) => {
            assert!(is_valid || schema.kind() == Kind::Json, "{json}");
            assert!(serde_json::from_str::<IgnoredAny>(&json).is_ok() && !json.contains('\n'), "{json}");
            is_valid.then_some(json)
        }
        Err(reason) => {
            assert!(!is_valid || is_at_a_limit(&reason) || NO_JSON.iter().any(|it| reason.contains(it)), "{reason}");
            None
        }
    }
}

fn write(schema: &Schema, json: &str, message: Option<&str>) -> Result<(), String> {
    let payload = schema.encode(json, message)?;
    assert_eq!(schema.validate(&payload), Ok(()), "{json}");
    read(schema, &payload);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((kind, data)) = data.split_first() else { return };
    let (kind, name) = KINDS[usize::from(*kind) % KINDS.len()];
    let mut parts = data.splitn(5, |byte| *byte == 0);
    let [text, part, other, json] = [(); 4].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let payload = parts.next().unwrap_or_default();
    let references = Vec::from_iter((!part.is_empty()).then(|| Referenced { name: name.into(), text: part.into() }));
    let parse = |text: &str| Schema::parse(kind, text, &references);

    let Ok(schema) = parse(&text) else { return };
    check_texts(&schema, parse);
    if kind == Kind::Avro {
        let flattened = |text: &str| flattened_avro(text, &references).unwrap();
        assert_eq!(flattened(&text), flattened(&schema.normalized()));
    }
    if let Ok(other) = parse(&other) {
        let _ = (schema.breaks(&other), other.breaks(&schema));
    }
    let _ = write(&schema, &json, None);
    // What `sakia consume --decode` prints, `sakia produce --schema` takes, but for a `uuid` that is none.
    if let Some(json) = read(&schema, payload)
        && let Err(reason) = write(&schema, &json, schema.record_name(payload).ok().as_deref())
    {
        assert!(is_at_a_limit(&reason) || reason.contains("must be a UUID"), "{reason}: {json}");
    }
});
