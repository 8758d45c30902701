use serde_json::json;

use super::helpers::{array, assert_refused, fixed, holding, record, schema, symbols};

#[test]
fn each_type_has_its_bytes_and_its_json() {
    let pair = record("A", json!([{"name": "z", "type": "int"}, {"name": "a", "type": ["null", "string"]}]));
    for (json, payload, text) in [
        (json!("null"), &b""[..], "null"),
        (json!("boolean"), b"\x01", "true"),
        (json!("int"), b"\xff\xff\xff\xff\x0f", "-2147483648"),
        (json!("long"), b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", "9223372036854775807"),
        (json!({"type": "int", "logicalType": "date"}), b"\x80\x01", "64"),
        (json!("float"), &0.1f32.to_le_bytes(), "0.1"),
        (json!("float"), &f32::NAN.to_le_bytes(), r#""NaN""#),
        (json!("double"), &f64::NEG_INFINITY.to_le_bytes(), r#""-Infinity""#),
        (json!("string"), b"\x08\"\n\xc3\xa9", r#""\"\né""#),
        (json!("bytes"), b"\x00\xff", r#""\u0000ÿ""#),
        (json!({"type": "bytes", "logicalType": "decimal"}), b"raw", r#""raw""#),
        (json!(["bytes"]), b"\x00\x02\xff", r#""ÿ""#),
        (fixed("F", 2), b"ab", r#""ab""#),
        (symbols("E", &["Y", "X"]), b"\x02", r#""X""#),
        (array(array(json!("int"))), b"\x04\x00\x02\x06\x00\x00", "[[],[3]]"),
        (json!({"type": "map", "values": "int"}), b"\x04\x02a\x02\x02b\x04\x00", r#"{"a":1,"b":2}"#),
        (pair, b"\x01\x02\x02x", r#"{"z":-1,"a":"x"}"#),
    ] {
        let schema = schema(&json);
        assert_eq!(schema.validate(payload), Ok(()), "{json}");
        assert_eq!(schema.decode(payload).unwrap(), text);
        assert_eq!(schema.encode(text, None).unwrap(), payload, "{json}");
    }
}

#[test]
fn an_array_may_come_in_blocks_with_sizes() {
    assert_eq!(schema(&array(json!("int"))).decode(b"\x03\x04\x02\x04\x02\x06\x00").unwrap(), "[1,2,3]");
}

#[test]
fn a_bad_payload_is_refused_with_its_field() {
    for (json, payload, words) in [
        (json!("boolean"), &b"\x02"[..], "a boolean is neither"),
        (json!("int"), b"\x80\x80\x80\x80\x10", "a number has more than 32 bits"),
        (json!("long"), b"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x02", "a number has more than 64 bits"),
        (json!("long"), &[0x80; 20], "a number has more than 64 bits"),
        (json!("double"), b"1234567", "the payload ends too soon"),
        (json!("string"), b"\x02\xff", "a string is not UTF-8"),
        (json!("string"), b"\x01", "a length is negative"),
        (json!("bytes"), b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", "the payload ends too soon"),
        (fixed("F", i32::MAX.into()), b"short", "the payload ends too soon"),
        (symbols("E", &["X"]), b"\x02", "the enum has no symbol"),
        (json!(["null", "int"]), b"\x01", "the union has no branch"),
        (json!(["null", "int"]), b"\x04", "the union has no branch"),
        (array(json!("int")), b"\xfe\xff\xff\xff\x0f\x00", "the payload ends too soon"),
        (array(json!("int")), b"\x01\x04\x02\x00", "a block's size"),
        (json!({"type": "map", "values": "null"}), b"\x02\x02\xff\x00", "a string is not UTF-8"),
    ] {
        let schema = schema(&holding("A", json));
        assert_refused(schema.validate(payload), &format!("field \"it\": {words}"));
        assert_refused(schema.decode(payload), words);
    }
    assert_refused(schema(&json!("int")).validate(b"\0\0"), "1 of 2 bytes left");
}

#[test]
fn a_union_takes_the_branch_that_fits_best() {
    let padded =
        record("Padded", json!([{"name": "it", "type": "int"}, {"name": "more", "type": "int", "default": 0}]));
    let map = json!({"type": "map", "values": "string"});
    for (branches, text, index) in [
        (json!(["int", "long"]), "4294967296", 1),
        (json!(["double", "int"]), "1", 1),
        (json!(["null", "double"]), "1", 1),
        (json!(["float", "double"]), "0.5", 0),
        (json!(["float", "double"]), "0.123456789012", 1),
        (json!([symbols("E", &["X"]), "string"]), r#""Y""#, 1),
        (json!([padded, holding("Plain", json!("int"))]), r#"{"it":1}"#, 1),
        (json!(["null", padded]), r#"{"it":1}"#, 1),
        (json!(["int", "long"]), r#"{"long":1}"#, 1),
        (json!([fixed("x.F", 1), fixed("y.F", 1)]), r#"{"y.F":"a"}"#, 1),
        (json!(["string", map]), r#"{"string":"a"}"#, 1),
        (json!(["string", map]), r#"{"map":{}}"#, 1),
    ] {
        assert_eq!(schema(&branches).encode(text, None).unwrap()[0], index * 2, "{text} in {branches}");
    }
}

#[test]
fn a_missing_field_takes_its_default() {
    let field = |kind, default| schema(&record("A", json!([{"name": "a", "type": kind, "default": default}])));
    assert_eq!(field(json!(["null", "int"]), json!(null)).encode("{}", None).unwrap(), [0]);
    assert_eq!(field(holding("B", json!("bytes")), json!({"it": "ÿ"})).encode("{}", None).unwrap(), [2, 255]);
    assert_refused(field(json!("string"), json!(null)).encode("{}", None), "field \"a.(default)\"");
}

#[test]
fn json_that_does_not_fit_is_refused_with_its_field() {
    let two = |name, last| record(name, json!([{"name": "a", "type": last}, {"name": "b", "type": last}]));
    for (json, text, words) in [
        (json!("int"), "2147483648", "\"it\": an int must"),
        (json!("int"), "1.5", "\"it\": an int must"),
        (json!("long"), "9223372036854775808", "\"it\": a long must"),
        (json!("float"), "1e39", "\"it\": the number is out of"),
        (json!("string"), "1", "\"it\": it must be of the type string"),
        (json!("bytes"), r#""€""#, "\"it\": bytes must"),
        (fixed("F", 2), r#""a""#, "\"it\": it has 1 bytes"),
        (symbols("E", &["X"]), r#""Y""#, "\"it\": enum E has no such symbol"),
        (json!(["null", "int"]), "true", "\"it\": it fits no branch"),
        (json!(["null", holding("B", json!("int"))]), "{}", "\"it.it\": it is missing"),
        (holding("B", json!("int")), r#"{"it":1,"odd":1}"#, "\"it.odd\": the schema has no such field"),
        (json!([two("B", "int"), two("C", "string")]), r#"{"a":1,"b":true}"#, "\"it.b\": it must be of the type int"),
    ] {
        assert_refused(schema(&holding("A", json)).encode(&format!(r#"{{"it":{text}}}"#), None), words);
    }
}
