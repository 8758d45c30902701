use serde_json::{Map, Value, json};

use super::{assert_lacks, assert_refused, assert_whole, show, typed};
use crate::{Kind, Schema};

fn parse(schema: &Value) -> Schema {
    Schema::parse(Kind::Json, &schema.to_string(), &[]).unwrap()
}

fn of(kind: &str) -> Value {
    json!({"type": kind})
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

#[track_caller]
fn check(schema: Value, record: &str, shape: &str, datum: &str) {
    assert_whole(&parse(&schema), record.as_bytes(), shape, datum);
}

#[test]
fn scalars_have_their_columns() {
    check(of("boolean"), " true\n", "Boolean", "1");
    check(of("string"), r#""é""#, "String", "'é'");
    check(of("string"), r#""\u00e9\"""#, "String", "'é\"'");
    check(of("integer"), "-9223372036854775808", "Long", "-9223372036854775808");
    check(of("integer"), "9007199254740993.0", "Long", "9007199254740993");
    check(of("integer"), "1e+3", "Long", "1000");
    check(of("number"), "0.1", "Double", "0.1");
    check(of("number"), "9007199254740992", "Double", "9007199254740992.0");
    check(json!({"enum": ["a", "b"]}), r#""a""#, "String", "'a'");
    check(json!({"type": "integer", "minimum": 5}), "1", "Long", "1");
}

#[test]
fn objects_and_arrays_have_their_columns() {
    let schema = object(json!({"b": {"type": "array", "items": of("integer")}, "a": of("string")}));
    check(schema, r#"{ "b" : [ 1 , null ] }"#, "Struct<a: String, b: List<element: Long>>", "[null, [1, null]]");
    let map = json!({"type": "object", "additionalProperties": of("integer")});
    check(map, r#"{"b":1,"a":2,"\u0062":3}"#, "Map<key: String, value: Long>", "['a', 2, 'b', 3]");
    let merged = json!({
        "allOf": [{"$ref": "#/definitions/base"}, {"properties": {"a": of("integer"), "b": of("boolean")}}],
        "definitions": {"base": object(json!({"a": of("number")}))},
    });
    check(merged, r#"{"a":1,"b":false}"#, "Struct<a: Long, b: Boolean>", "[1, 0]");
}

#[test]
fn a_nullable_type_is_that_type() {
    check(json!({"type": ["string", "null"]}), "null", "String", "null");
    for keyword in ["oneOf", "anyOf"] {
        let nullable = json!({keyword: [of("null"), object(json!({"a": of("string")}))]});
        check(nullable, r#"{"a":"x"}"#, "Struct<a: String>", "['x']");
    }
}

#[test]
fn anything_else_is_json_with_all_its_digits() {
    check(json!({"type": ["string", "integer"]}), r#""x""#, "String", r#"'"x"'"#);
    check(json!({}), "[1.00000000000000000001, 1e999]", "String", "'[1.00000000000000000001,1e999]'");
    check(of("object"), r#"{"b": 1, "a": " "}"#, "String", r#"'{"b":1,"a":" "}'"#);
    check(json!({"type": "array", "items": [of("integer")]}), "[1]", "String", "'[1]'");
    let node = object(json!({"n": of("integer"), "next": {"oneOf": [of("null"), {"$ref": "#"}]}}));
    check(node, r#"{"n":1,"next":{"n":2}}"#, "Struct<n: Long, next: String>", r#"[1, '{"n":2}']"#);
}

#[test]
fn what_the_columns_do_not_hold_is_told() {
    let schema = parse(&object(json!({"a": object(json!({"n": of("number")}))})));
    let unlisted = "it has a property that the schema does not list";
    assert_lacks(&schema, br#"{"z":1}"#, "[null]", unlisted);
    assert_lacks(&schema, br#"{"a":{"z":1}}"#, "[[null]]", &format!("field \"a\": {unlisted}"));
    assert_lacks(&schema, br#"{"a":{"n":1,"n":2}}"#, "[[2.0]]", "field \"n\": the record has it twice");
    for odd in ["9007199254740993", "9007199254740993.0"] {
        let reason = "field \"n\": a double does not hold the integer exactly";
        assert_lacks(&schema, format!(r#"{{"a":{{"n":{odd}}}}}"#).as_bytes(), "[[9007199254740992.0]]", reason);
    }
    assert_refused(&schema, br#"{"a":{"n":"1"}}"#, "field \"a.n\": the value is not of the type");
    assert_refused(&schema, br#"{"a":{"n":1e999}}"#, "out of a double's range");
    assert_refused(&schema, br#"{"a":"#, "not JSON");
    assert_refused(&parse(&of("string")), br#""\ud800""#, "surrogate");
    for number in ["9223372036854775808", "1.5", "1e99999999999"] {
        assert_refused(&parse(&of("integer")), number.as_bytes(), "not an integer of at most 64 bits");
    }
}

#[test]
fn roots_and_records_have_limits() {
    let next = |level: usize| json!({"$ref": format!("#/definitions/{}", level + 1)});
    let mut levels: Map<String, Value> =
        (0..30).map(|it| (it.to_string(), object(json!({"a": next(it), "b": next(it)})))).collect();
    levels.insert("30".into(), of("integer"));
    assert_refused(&parse(&json!({"$ref": "#/definitions/0", "definitions": levels})), b"{}", "limit of 1000 fields");
    let numbers = parse(&json!({"type": "array", "items": of("integer")}));
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1)).into_bytes();
    assert_eq!(show(&typed(&numbers, &zeros(500_000)).datum).len(), 1_500_000);
    assert_refused(&numbers, &zeros(600_000), "limit of 524288 values");
}
