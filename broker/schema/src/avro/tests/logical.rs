use serde_json::{Value, json};

use super::helpers::{array, assert_refused, fixed, holding, parse_with, record, schema, with};

fn decimal(precision: i64, scale: i64) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn sized(size: i64, precision: i64) -> Value {
    json!({"type": "fixed", "name": "F", "size": size, "logicalType": "decimal", "precision": precision, "scale": 2})
}

#[test]
fn a_decimal_is_an_exact_number() {
    let largest = 10i128.pow(38) - 1;
    for (json, payload, text) in [
        (decimal(4, 2), &b"\x07\xcf"[..], "19.99"),
        (decimal(4, 2), b"\x00", "0.00"),
        (decimal(4, 2), b"\xfb", "-0.05"),
        (decimal(4, 0), b"\x00\x80", "128"),
        (decimal(4, 0), b"\x80", "-128"),
        (decimal(38, 2), &largest.to_be_bytes(), "999999999999999999999999999999999999.99"),
        (decimal(38, 0), &(-largest).to_be_bytes(), "-99999999999999999999999999999999999999"),
        (decimal(2_000_000_000, 2_000_000_000), b"\x07", "7e-2000000000"),
        (sized(3, 6), b"\xff\xf8\x31", "-19.99"),
        (sized(20, 40), &[0xff; 20], "-0.01"),
        (json!(["null", decimal(4, 2)]), b"\x02\x04\x07\xcf", "19.99"),
        (json!(["double", decimal(4, 2)]), b"\x02\x04\x07\xcf", "19.99"),
        (json!([decimal(4, 2), "string"]), b"\x02\x021", r#""1""#),
        (decimal(2, 0), b"d", r#"{"unscaledBytes":"d"}"#),
        (decimal(50, 0), b"seventeen letters", r#"{"unscaledBytes":"seventeen letters"}"#),
        (json!(["null", decimal(4, 2)]), b"\x02\x00", r#"{"unscaledBytes":""}"#),
    ] {
        let schema = schema(&json);
        assert_eq!(schema.validate(payload), Ok(()), "{json}");
        assert_eq!(schema.decode(payload).unwrap(), text);
        assert_eq!(schema.encode(text, None).unwrap(), payload, "{json}");
    }
}

#[test]
fn a_decimal_may_be_spelled_in_any_exact_way() {
    let schema = schema(&json!({"type": "map", "values": array(json!(["null", decimal(4, 2)]))}));
    let text = r#"{"a":[1.5],"\"1\\":["19.99",19.990,1999e-2,0.1999E+2,{"bytes":19.99},null,-0,20],"a":[2.5]}"#;
    let printed = r#"{"\"1\\":[19.99,19.99,19.99,19.99,19.99,null,0.00,20.00],"a":[2.50]}"#;
    assert_eq!(schema.decode(&schema.encode(text, None).unwrap()).unwrap(), printed);
}

#[test]
fn a_decimal_is_never_rounded() {
    for (json, text, words) in [
        (decimal(4, 2), "19.999", "scale of 2"),
        (decimal(4, 2), "19.990000000000000000001", "scale of 2"),
        (json!(["null", decimal(4, 2)]), "1e-400", "scale of 2"),
        (decimal(4, 2), "100", "precision of 4"),
        (decimal(4, 2), r#""1e9223372036854775807""#, "precision of 4"),
        (decimal(50, 0), "1e38", "limit of 38"),
        (decimal(4, 2), r#""abc""#, "must be a number"),
        (decimal(4, 2), r#""""#, "must be a number"),
        (decimal(4, 2), "true", "must be a number"),
        (sized(3, 6), r#"{"unscaledBytes":"a"}"#, "must have 3"),
        (sized(i32::MAX.into(), 4), "1", "limit of 8388608"),
    ] {
        let outcome = schema(&holding("A", json)).encode(&format!(r#"{{"it":{text}}}"#), None);
        assert_refused(outcome.clone(), "field \"it\"");
        assert_refused(outcome, words);
    }
}

#[test]
fn a_decimals_default_is_its_bytes() {
    let fields = json!([{"name": "a", "type": sized(2, 4), "default": "12"}, {"name": "b", "type": "F"}]);
    assert_eq!(schema(&record("A", fields)).encode(r#"{"b":"12"}"#, None).unwrap(), b"12\x04\xb0");
}

#[test]
fn an_invalid_annotation_is_ignored() {
    for json in [decimal(0, 0), decimal(2, 3), decimal(4, -1), with(decimal(4, 2), "scale", json!("2")), sized(2, 5)] {
        assert_eq!(schema(&json).decode(b"12").unwrap(), r#""12""#);
        assert_eq!(schema(&json).encode(r#""12""#, None).unwrap(), b"12");
    }
}

#[test]
fn logical_types_do_not_tell_definitions_apart() {
    for (plain, annotated) in [(json!("bytes"), decimal(4, 2)), (fixed("F", 2), sized(2, 4))] {
        let [plain, annotated] = [plain, annotated].map(|it| holding("A", array(it)));
        let again = parse_with(&annotated, std::slice::from_ref(&plain)).unwrap();
        assert!(again.breaks(&schema(&plain)).is_empty() && schema(&plain).breaks(&again).is_empty());
    }
}

#[test]
fn a_uuid_is_checked_only_when_it_is_encoded() {
    let uuid = json!({"type": "string", "logicalType": "uuid"});
    let schema = schema(&record("A", json!([{"name": "id", "type": uuid}, {"name": "note", "type": "string"}])));
    let encode = |id| schema.encode(&json!({"id": id, "note": "a"}).to_string(), None);
    assert!(encode("123e4567-E89B-12d3-a456-426614174000").is_ok());
    for id in ["", "abc", "123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400é"] {
        assert_refused(encode(id), "field \"id\": it must be a UUID");
    }
    assert_eq!(schema.decode(b"\x02x\x00").unwrap(), r#"{"id":"x","note":""}"#);
}
