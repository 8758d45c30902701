use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::support::{assert_refused, delimited, first, numbered, parse, parse_with, proto3};
use crate::BODY_DEPTH_MAX;

const OPTION: &str = "import 'google/protobuf/descriptor.proto';
    message O { optional O o = 1; } extend google.protobuf.FileOptions { optional O o = 5000; }";

fn nested(levels: usize, number: u64) -> Vec<u8> {
    (0..levels).fold(Vec::new(), |inner, _| delimited(number, &inner))
}

#[test]
fn source_that_nests_too_deep_is_refused() {
    for text in [
        "message M {".repeat(50_000),
        format!("message M {{ {}", "optional group G = 1 { /* } */".repeat(20_000)),
        format!("{OPTION} option (o) = {{ {} }};", "o <".repeat(100_000)),
    ] {
        assert_refused(parse_with(&text, &[]), "deeper than the limit of 32");
    }
    assert_refused(parse_with(&format!("{OPTION} option (o){} = {{}};", ".o".repeat(500)), &[]), "limit of 16 parts");
}

#[test]
fn source_at_the_limit_of_depth_works() {
    let groups = format!("message M {{ {} {}", "optional group G = 1 {".repeat(30), "}".repeat(31));
    let option = format!("{OPTION} option (o) = {{ {} {};", "o {".repeat(31), "}".repeat(32));
    for text in [groups, option] {
        let schema = parse(&text);
        assert_eq!(parse(&schema.serialized()).normalized(), schema.normalized());
    }
}

#[test]
fn source_that_would_cost_too_much_is_refused() {
    let message = |body: String| format!("syntax = 'proto3'; message M {{ {body} }}");
    let fields = |count| numbered(count, |n| format!("bool f{n} = {n};"));
    for (text, reason) in [
        (numbered(50_001, |n| format!("message M{n}{{}}")), "50000 declarations"),
        (message(fields(10_001)), "10000 fields in M"),
        (message(format!("oneof o {{ {} }}", fields(1001))), "1000 fields in a oneof"),
        (message(numbered(1001, |n| format!("reserved {n};"))), "1000 ranges"),
        (format!("message {} {{}}", "M".repeat(500_000)), "1024 bytes in a name"),
        (format!("extend {} M {{}}", "a . ".repeat(100_000)), "1024 bytes in a name"),
        (format!("package {}; {}", "p".repeat(1000), numbered(5000, |n| format!("message M{n}{{}}"))), "full names"),
        ("message M { extensions 1, 2 [a = 1]; }".into(), "limit of 1 range"),
        (format!("option java_package = '{}';", "a".repeat(300_000)), "bytes of options"),
        (format!("message M {{ optional string s = 1 [default = '{}']; }}", "a".repeat(2000)), "default of M.s"),
    ] {
        assert_refused(parse_with(&text, &[]), reason);
    }
}

#[test]
fn what_the_library_would_panic_on_is_refused() {
    for (text, reason) in [
        ("message M { option map_entry = true; } message N { repeated M m = 1; }".into(), "map entry M"),
        (format!("{OPTION} extend google.protobuf.FileOptions {{ optional bool b = 5000; }}"), "two extensions"),
        ("package google.protobuf; message FileOptions { optional bool java_package = 1; }".into(), "may define"),
    ] {
        assert_refused(parse_with(&text, &[]), reason);
    }
}

#[test]
fn a_hostile_descriptor_is_refused() {
    let with_field = |rest: &[u8]| {
        let field = [&delimited(1, b"f"), &[0x18, 1][..], rest].concat();
        delimited(4, &[delimited(1, b"M"), delimited(2, &field)].concat())
    };
    for (bytes, reason) in [
        (delimited(4, &nested(2000, 3)), "deeper than the limit"),
        (delimited(4, &[]).repeat(300_000), "limit of 256 MiB"),
        (delimited(4, &delimited(1, b"M {} message N")), "not a valid name"),
        (delimited(12, b"editions"), "editions are not supported"),
        (with_field(&[&[0x28, 12][..], &delimited(7, br"\777")].concat()), "default of M.f"),
        (with_field(&[&[0x20, 3, 0x28, 5][..], &delimited(7, b"1")].concat()), "default of M.f"),
    ] {
        assert_refused(parse_with(&BASE64_STANDARD.encode(bytes), &[]), reason);
    }
}

#[test]
fn a_web_of_public_imports_is_linked() {
    let files = (1..=100).map(|n| (format!("f{n}"), numbered(n - 1, |it| format!("import public 'f{it}';")) + ";"));
    let files: Vec<(String, String)> = files.collect();
    let references: Vec<(&str, &str)> = files.iter().map(|(name, text)| (&**name, &**text)).collect();
    assert!(parse_with("import 'f100';", &references).is_ok());
}

#[test]
fn a_record_nests_up_to_the_limit() {
    let schema = proto3("message Node { Node next = 1; }");
    let deepest = first(&nested(BODY_DEPTH_MAX - 1, 1));
    assert_eq!(schema.encode(&schema.decode(&deepest).unwrap(), None).unwrap(), deepest);
    assert_refused(schema.validate(&first(&nested(BODY_DEPTH_MAX, 1))), "deeper than the limit of 100");
    assert_refused(schema.validate(&first(&[0x13; 100_000])), "deeper than the limit of 100");
    assert_refused(schema.encode(&r#"{"next":"#.repeat(1000), None), "recursion limit");
}

#[test]
fn any_inside_any_counts_as_depth() {
    let schema = proto3("import 'google/protobuf/any.proto'; message M { google.protobuf.Any any = 1; }");
    let payload = |levels| {
        let wrap = |inner: Vec<u8>, _| [delimited(1, b"x/google.protobuf.Any"), delimited(2, &inner)].concat();
        first(&delimited(1, &(0..levels).fold(delimited(1, b"x/M"), wrap)))
    };
    assert_eq!(schema.encode(&schema.decode(&payload(97)).unwrap(), None).unwrap(), payload(97));
    assert_refused(schema.decode(&payload(2000)), "deeper than the limit of 100");
}

#[test]
fn many_tiny_messages_are_valid_but_not_converted() {
    let wide = numbered(5000, |n| format!("bool f{n} = {n};"));
    let schema = proto3(&format!("message M {{ repeated Wide all = 1; }} message Wide {{ {wide} }}"));
    let payload = first(&[10, 0].repeat(100_000));
    assert_eq!(schema.validate(&payload), Ok(()));
    assert_refused(schema.decode(&payload), "limit of 256 MiB");
    assert_refused(schema.encode(&format!(r#"{{"all":[{}{{}}]}}"#, "{},".repeat(500_000)), None), "limit of 256 MiB");
}
