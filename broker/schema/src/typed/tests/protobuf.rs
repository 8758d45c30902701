use serde_json::{Value, json};

use super::{assert_lacks, assert_refused, assert_whole, show, typed};
use crate::{Kind, Schema};

fn parse(text: &str) -> Schema {
    Schema::parse(Kind::Protobuf, text, &[]).unwrap()
}

fn proto3(body: &str) -> Schema {
    let imports = ["any", "duration", "struct", "timestamp", "wrappers"]
        .map(|it| format!("import 'google/protobuf/{it}.proto';"));
    parse(&format!("syntax = 'proto3'; package shop; {} {body}", imports.concat()))
}

#[track_caller]
fn check(fields: &str, record: Value, shape: &str, datum: &str) {
    let schema = proto3(&format!("message M {{ {fields} }} enum E {{ A = 0; B = 1; }} message Empty {{}}"));
    let payload = schema.encode(&record.to_string(), None).unwrap();
    assert_whole(&schema, &payload, &format!("Struct<{shape}>"), &format!("[{datum}]"));
}

#[test]
fn scalars_have_their_columns_and_their_defaults() {
    for (kinds, value, shape, datum, default) in [
        ("int32 sint32 sfixed32", json!(-1), "Int", "-1", "0"),
        ("int64 sint64 sfixed64", json!(i64::MIN), "Long", "-9223372036854775808", "0"),
        ("uint32 fixed32", json!(u32::MAX), "Long", "4294967295", "0"),
        ("uint64 fixed64", json!(u64::MAX), "Decimal(20,0)", "18446744073709551615d", "0d"),
        ("float", json!(1.5), "Float", "1.5", "0.0"),
        ("double", json!(0.1), "Double", "0.1", "0.0"),
        ("bool", json!(true), "Boolean", "1", "0"),
        ("string", json!("é"), "String", "'é'", "''"),
        ("bytes", json!("YWI="), "Binary", "'ab'", "''"),
        ("E", json!("B"), "String", "'B'", "'A'"),
        ("E", json!(7), "String", "'7'", "'A'"),
    ] {
        for kind in kinds.split(' ') {
            let fields = format!("{kind} a = 1; {kind} b = 2; optional {kind} c = 3;");
            let shape = format!("a: {shape}, b: {shape}, c: {shape}");
            check(&fields, json!({"a": value}), &shape, &format!("{datum}, {default}, null"));
        }
    }
}

#[test]
fn collections_oneofs_and_messages_have_their_columns() {
    let lists = "a: List<element: Int>, b: List<element: String>";
    check("repeated int32 a = 1; repeated E b = 2;", json!({"a": [1, 2]}), lists, "[1, 2], []");
    let map = json!({"a": {"10": "B", "9": "A", "-1": "B"}});
    check("map<int32, E> a = 1;", map, "a: Map<key: Int, value: String>", "[-1, 'B', 9, 'A', 10, 'B']");
    check("oneof o { int32 a = 1; string b = 2; }", json!({"a": 0}), "a: Int, b: String", "0, null");
    let empties = "a: Struct<_empty: Boolean>, b: Struct<_empty: Boolean>";
    check("Empty a = 1; Empty b = 2;", json!({"a": {}}), empties, "[], null");
}

#[test]
fn well_known_types_have_their_columns() {
    for (name, value, shape, datum) in [
        ("Timestamp", json!("1969-12-31T23:59:59.000001Z"), "Timestamp", "-999999"),
        ("Int32Value", json!(0), "Int", "0"),
        ("UInt64Value", json!("7"), "Decimal(20,0)", "7d"),
        ("StringValue", json!("x"), "String", "'x'"),
        ("Struct", json!({"k": [true]}), "String", r#"'{"k":[true]}'"#),
        ("Value", json!("x"), "String", r#"'"x"'"#),
        ("ListValue", json!([null]), "String", "'[null]'"),
        ("Duration", json!("1.5s"), "Struct<seconds: Long, nanos: Int>", "[1, 500000000]"),
    ] {
        let fields = format!("google.protobuf.{name} a = 1; google.protobuf.{name} b = 2;");
        check(&fields, json!({"a": value}), &format!("a: {shape}, b: {shape}"), &format!("{datum}, null"));
    }
    let any = proto3("message M { google.protobuf.Any a = 1; }");
    assert_whole(
        &any,
        b"\0\x0a\x06\x0a\x01?\x12\x01x",
        "Struct<a: Struct<type_url: String, value: Binary>>",
        "[['?', 'x']]",
    );
}

#[test]
fn what_the_columns_do_not_hold_is_told() {
    let schema = proto3("message M { google.protobuf.Timestamp at = 1; M next = 2; }");
    assert_lacks(&schema, &[0, 10, 2, 16, 1], "[0, null]", "field \"at\": a timestamp has digits below a microsecond");
    let unknown = "field 3 of shop.M is an extension or is not in the schema";
    assert_lacks(&schema, &[0, 24, 1], "[null, null]", unknown);
    assert_lacks(&schema, &[0, 18, 2, 24, 1], "[null, '{}']", unknown);
    let far = [&[0, 10, 10, 8][..], &[0xff; 8], &[0x7f]].concat();
    assert_lacks(&schema, &far, "[null, null]", "field \"at\": it lies outside the years 1 to 9999");
    let extended = parse(
        "package shop; message M { optional int32 a = 1 [default = 5]; extensions 3; } extend M { optional int32 e = 3; }",
    );
    assert_lacks(&extended, &[0, 24, 1], "[null]", unknown);
}

#[test]
fn each_message_is_a_root_whose_fields_are_known_by_number() {
    let schema = proto3("message M { int32 a = 1; } message Order { int32 id = 3; }");
    let order = typed(&schema, &[2, 2, 24, 7]);
    assert_eq!((show(&order.datum), order.root.children[0].identity.as_deref()), ("[7]".into(), Some("shop.Order#3")));
    assert_ne!(order.message, typed(&schema, &[0]).message);
}

#[test]
fn a_message_inside_itself_or_too_deep_is_json() {
    let tree = json!({"n": 1, "more": [{"n": 2}]});
    check(
        "int32 n = 1; repeated M more = 2;",
        tree,
        "n: Int, more: List<element: String>",
        r#"1, ['{"n":2,"more":[]}']"#,
    );
    let chain: String = (0..15).map(|it| format!("message M{it} {{ M{} a = 1; }}", it + 1)).collect();
    let schema = proto3(&format!("{chain} message M15 {{ repeated int32 a = 1; int32 b = 2; }}"));
    let record = (0..16).fold(json!([1, 2]), |inner, _| json!({"a": inner}));
    let shape = format!("{}String, b: Int{}", "Struct<a: ".repeat(16), ">".repeat(16));
    let datum = format!("{}'[1,2]', 0{}", "[".repeat(16), "]".repeat(16));
    assert_whole(&schema, &schema.encode(&record.to_string(), None).unwrap(), &shape, &datum);
}

#[test]
fn roots_and_records_have_limits() {
    let doubling: String = (0..30).map(|it| format!("message M{it} {{ M{0} a = 1; M{0} b = 2; }}", it + 1)).collect();
    assert_refused(&proto3(&format!("{doubling} message M30 {{}}")), &[0], "limit of 1000 fields");
    let numbers = proto3("message M { repeated int32 a = 1; }");
    let ones = |count| [vec![0], [8, 1].repeat(count)].concat();
    assert_eq!(show(&typed(&numbers, &ones(200_000)).datum).len(), 600_002);
    assert_refused(&numbers, &ones(220_000), "limit of 16 MiB");

    let fields: String = (1..999).map(|it| format!("int32 f{it} = {it};")).collect();
    let holders: String = (0..200).map(|it| format!("message M{it} {{ Wide a = 1; }}")).collect();
    let many = proto3(&format!("{holders} message Wide {{ {fields} }}"));
    let empty = |index: usize| many.encode("{}", Some(&format!("M{index}"))).unwrap();
    let refused = (0..200).find(|it| many.typed(&empty(*it)).is_err()).unwrap();
    assert!(refused > 50);
    assert_refused(&many, &empty(refused), "the schema's messages take more than the limit");
}
