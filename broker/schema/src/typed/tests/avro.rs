use serde_json::{Value, json};

use super::{assert_lacks, assert_refused, assert_whole, shape, show, typed};
use crate::{Kind, Schema};

fn avro(schema: &Value) -> Schema {
    Schema::parse(Kind::Avro, &schema.to_string(), &[]).unwrap()
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<Value> = fields.iter().map(|(name, it)| json!({"name": name, "type": it})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn logical(base: &str, name: &str) -> Value {
    json!({"type": base, "logicalType": name})
}

fn decimal(precision: u8) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2})
}

fn long(number: i64) -> Vec<u8> {
    avro(&json!("long")).encode(&number.to_string(), None).unwrap()
}

#[track_caller]
fn check(schema: Value, record: Value, shape: &str, datum: &str) {
    let schema = avro(&schema);
    assert_whole(&schema, &schema.encode(&record.to_string(), None).unwrap(), shape, datum);
}

#[test]
fn plain_types_have_their_columns() {
    check(json!("boolean"), json!(true), "Boolean", "1");
    check(json!("int"), json!(i32::MIN), "Int", "-2147483648");
    check(json!("long"), json!(i64::MAX), "Long", "9223372036854775807");
    check(json!("float"), json!(1.5), "Float", "1.5");
    check(json!("double"), json!(0.1), "Double", "0.1");
    check(json!("string"), json!("é"), "String", "'é'");
    check(json!("null"), json!(null), "String", "null");
    check(array(json!("bytes")), json!(["ab", ""]), "List<element: Binary>", "['ab', '']");
    check(json!({"type": "fixed", "name": "F", "size": 2}), json!("ab"), "Binary", "'ab'");
    check(json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), json!("B"), "String", "'B'");
    check(record("R", &[]), json!({}), "Struct<_empty: Boolean>", "[]");
    assert_whole(&avro(&json!("bytes")), b"no length", "Binary", "'no length'");
}

#[test]
fn logical_types_have_their_columns() {
    check(logical("int", "date"), json!(-3), "Date", "-3");
    check(logical("int", "time-millis"), json!(86_399_999), "Time", "86399999000");
    check(logical("long", "time-micros"), json!(7), "Time", "7");
    check(logical("long", "timestamp-millis"), json!(-7), "Timestamp", "-7000");
    check(logical("long", "timestamp-micros"), json!(7), "Timestamp", "7");
    check(logical("long", "local-timestamp-millis"), json!(7), "LocalTimestamp", "7000");
    check(logical("long", "local-timestamp-micros"), json!(7), "LocalTimestamp", "7");
    check(logical("long", "timestamp-nanos"), json!(7), "Long", "7");
    check(logical("long", "date"), json!(7), "Long", "7");
    check(decimal(4), json!(-19.99), "Decimal(4,2)", "-1999d");
    check(array(decimal(38)), json!([1]), "List<element: Decimal(38,2)>", "[100d]");
    check(decimal(39), json!(0.65), "Binary", "'A'");
    let id = "41414141-4141-4141-4141-414141414141";
    check(logical("string", "uuid"), json!(id), "String", &format!("'{id}'"));
    let fixed = json!({"type": "fixed", "name": "F", "size": 16, "logicalType": "uuid"});
    check(fixed, json!("A".repeat(16)), "String", &format!("'{id}'"));
    let times = [("a", logical("int", "time-millis")), ("b", json!("int")), ("c", logical("int", "time-millis"))];
    check(record("R", &times), json!({"a": 1, "b": 2, "c": 3}), "Struct<a: Time, b: Int, c: Time>", "[1000, 2, 3000]");
}

#[test]
fn a_value_that_its_column_cannot_hold_is_refused() {
    let holding = |it| avro(&record("R", &[("it", it)]));
    assert_refused(&holding(logical("int", "time-millis")), &long(86_400_000), "field \"it\": a time is not within");
    assert_refused(&holding(logical("long", "time-micros")), &long(-1), "a time is not within a day");
    assert_refused(&holding(decimal(2)), &[2, 100], "beyond its precision");
    assert_refused(&holding(json!("string")), &[2, 0xff], "not UTF-8");
    assert_refused(&holding(json!("int")), &[2, 2], "ends before its payload");
}

#[test]
fn a_moment_outside_the_years_1_to_9999_is_left_out() {
    let holding = |kind, name| avro(&record("R", &[("it", logical(kind, name))]));
    let reason = "field \"it\": it lies outside the years 1 to 9999";
    assert_lacks(&holding("long", "timestamp-millis"), &long(i64::MAX), "[null]", reason);
    assert_lacks(&holding("long", "timestamp-millis"), &long(253_402_300_800_000), "[null]", reason);
    assert_lacks(&holding("int", "date"), &long(-719_163), "[null]", reason);
    assert_whole(&holding("int", "date"), &long(-719_162), "Struct<it: Date>", "[-719162]");
    assert_whole(&holding("int", "date"), &long(2_932_896), "Struct<it: Date>", "[2932896]");
}

#[test]
fn a_union_is_its_one_type_or_a_struct_of_its_branches() {
    check(array(json!(["null", "int"])), json!([1, null]), "List<element: Int>", "[1, null]");
    check(json!(["int"]), json!(1), "Int", "1");
    let union =
        array(json!(["int", "null", record("a.R", &[("x", json!("int"))]), record("b.R", &[]), record("c.S", &[])]));
    let empty = "Struct<_empty: Boolean>";
    let shape = format!("List<element: Struct<int: Int, a.R: Struct<x: Int>, b.R: {empty}, S: {empty}>>");
    check(union, json!([1, null, {"x": 2}]), &shape, "[[1], null, [null, [2]]]");
}

#[test]
fn a_map_keeps_the_last_of_a_key() {
    let schema = avro(&json!({"type": "map", "values": "int"}));
    // The second block gives its size.
    let payload = [4, 2, b'b', 2, 2, b'a', 4, 1, 6, 2, b'b', 6, 0];
    assert_whole(&schema, &payload, "Map<key: String, value: Int>", "['a', 2, 'b', 3]");
}

#[test]
fn a_field_keeps_its_aliases() {
    let schema =
        avro(&json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": "int", "aliases": ["b"]}]}));
    assert_eq!(typed(&schema, &[0]).root.children[0].aliases, ["b"]);
}

#[test]
fn a_type_inside_itself_or_too_deep_is_json() {
    let node = record("Node", &[("n", json!("int")), ("next", json!(["null", "Node"]))]);
    let list = json!({"n": 1, "next": {"n": 2, "next": null}});
    check(node, list, "Struct<n: Int, next: String>", r#"[1, '{"n":2,"next":null}']"#);
    for (innermost, value, json) in
        [(array(json!("int")), json!([1]), "'[1]'"), (json!(["int", "string"]), json!(1), "'1'")]
    {
        let (schema, value) = (0..16).fold((innermost, value), |(schema, value), _| (array(schema), json!([value])));
        let shape = format!("{}String{}", "List<element: ".repeat(16), ">".repeat(16));
        check(schema, value, &shape, &format!("{}{json}{}", "[".repeat(16), "]".repeat(16)));
    }
}

#[test]
fn a_root_has_a_limit_of_fields_and_of_their_names() {
    let names: Vec<String> = (0..1001).map(|it| format!("f{it}")).collect();
    let fields: Vec<_> = names.iter().map(|it| (it.as_str(), json!("int"))).collect();
    assert_eq!(typed(&avro(&record("R", &fields[..1000])), &[0; 1000]).root.children.len(), 1000);
    assert_refused(&avro(&record("R", &fields)), &[0; 1001], "limit of 1000 fields");
    let multiplied = |innermost| {
        (1..16).fold(innermost, |inner, level| {
            let again = names[..20].iter().map(|it| (it.as_str(), json!(format!("R{}", level - 1))));
            record(&format!("R{level}"), &[("first", inner)].into_iter().chain(again).collect::<Vec<_>>())
        })
    };
    assert_refused(&avro(&multiplied(record("R0", &[]))), &[], "limit of 1000 fields");
    let aliased = json!({"type": "record", "name": "R0", "fields": [{"name": "a", "type": "int", "aliases": names}]});
    assert_refused(&avro(&multiplied(aliased)), &[], "field names take more than the limit");
}

#[test]
fn a_record_has_a_limit_of_values_and_of_memory() {
    let zeros = |count: usize| [long(count as i64), vec![0; count + 1]].concat();
    let numbers = avro(&array(json!("int")));
    assert_eq!(show(&typed(&numbers, &zeros(500_000)).datum).len(), 1_500_000);
    assert_refused(&numbers, &zeros(600_000), "limit of 524288 values");
    let name = "S".repeat(400);
    let symbols = avro(&array(json!({"type": "enum", "name": "E", "symbols": [name]})));
    assert_refused(&symbols, &zeros(100_000), "32 MiB");
    let wide = record("R", &["a", "b", "c", "d", "e"].map(|it| (it, json!("int"))));
    assert_refused(&avro(&array(json!(["null", wide]))), &zeros(100_000), "limit of 524288 values");
    let tree = avro(&record("Tree", &[(&name[..100], array(json!("Tree")))]));
    assert!(shape(typed(&tree, &[0]).root).ends_with("List<element: String>>"));
    assert_refused(&tree, &[vec![2], zeros(200_000), vec![0]].concat(), "its JSON is longer than the limit");
}
