use std::fmt::Debug;

use serde_json::{Value, json};

use crate::{Kind, Referenced, Schema};

pub(super) fn parse_with(json: &Value, references: &[Value]) -> Result<Schema, String> {
    let references: Vec<Referenced> =
        references.iter().map(|it| Referenced { name: "other".into(), text: it.to_string() }).collect();
    Schema::parse(Kind::Avro, &json.to_string(), &references)
}

pub(super) fn schema(json: &Value) -> Schema {
    parse_with(json, &[]).unwrap()
}

pub(super) fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// A record whose only field is `it`.
pub(super) fn holding(name: &str, held: Value) -> Value {
    record(name, json!([{"name": "it", "type": held}]))
}

pub(super) fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub(super) fn symbols(name: &str, symbols: &[&str]) -> Value {
    json!({"type": "enum", "name": name, "symbols": symbols})
}

pub(super) fn fixed(name: &str, size: i64) -> Value {
    json!({"type": "fixed", "name": name, "size": size})
}

pub(super) fn with(mut json: Value, key: &str, value: Value) -> Value {
    json[key] = value;
    json
}

#[track_caller]
pub(super) fn assert_refused<T: Debug>(outcome: Result<T, String>, words: &str) {
    let reason = outcome.expect_err(words);
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}
