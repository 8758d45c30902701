use super::support::{numbered, parse, parse_with, proto3};
use crate::Schema;

/// An empty `expected` means compatible.
#[track_caller]
fn assert_verdict(reader: &Schema, writer: &Schema, expected: &str) {
    let reasons = reader.breaks(writer).join("; ");
    let agrees = reasons.contains(expected) && reasons.is_empty() == expected.is_empty();
    assert!(agrees, "{reasons:?} for {expected:?}\nreader: {}\nwriter: {}", reader.text(), writer.text());
}

/// Each change is the old and the new body, and what the reason names when the new one reads and when the old one does.
fn assert_changes(syntax: &str, changes: &[(&str, &str, &str, &str)]) {
    let schema = |body| parse(&format!("syntax = '{syntax}'; message M {{ {body} }} message A {{}} message B {{}}"));
    for (old, new, backward, forward) in changes {
        assert_verdict(&schema(new), &schema(old), backward);
        assert_verdict(&schema(old), &schema(new), forward);
    }
}

#[test]
fn a_field_keeps_its_family_of_types() {
    assert_changes(
        "proto3",
        &[
            ("int32 a = 1;", "int32 a = 1; string b = 2;", "", ""),
            ("int32 a = 1;", "int32 b = 1;", "", ""),
            ("int32 a = 1;", "int32 a = 2;", "", ""),
            ("int32 a = 1;", "uint64 a = 1;", "", ""),
            ("bool a = 1;", "enum E { Z = 0; } E a = 1;", "", ""),
            ("string a = 1;", "bytes a = 1;", "", ""),
            ("fixed32 a = 1;", "sfixed32 a = 1;", "", ""),
            ("int32 a = 1;", "sint32 a = 1;", "M.a", "M.a"),
            ("fixed32 a = 1;", "float a = 1;", "M.a", "M.a"),
            ("float a = 1;", "double a = 1;", "M.a", "M.a"),
            ("bytes a = 1;", "A a = 1;", "M.a", "M.a"),
            ("A a = 1;", "B a = 1;", "M.a", "M.a"),
            ("A a = 1;", ".A a = 1;", "", ""),
            ("map<int32, A> a = 1;", "map<int64, A> b = 1;", "", ""),
            ("map<int32, A> a = 1;", "", "", ""),
            ("map<int32, A> a = 1;", "map<string, A> a = 1;", "M.a", "M.a"),
            ("map<int32, A> a = 1;", "map<int32, B> a = 1;", "M.a", "M.a"),
            ("map<int32, A> a = 1;", "repeated A a = 1;", "M.a", "M.a"),
        ],
    );
}

#[test]
fn labels_matter_for_numbers_and_for_required_fields() {
    assert_changes(
        "proto3",
        &[
            ("int32 a = 1;", "optional int32 a = 1;", "", ""),
            ("string a = 1;", "repeated string a = 1;", "", ""),
            ("A a = 1;", "repeated A a = 1;", "", ""),
            ("int32 a = 1;", "repeated int32 a = 1;", "M.a", "M.a"),
        ],
    );
    assert_changes(
        "proto2",
        &[
            ("", "required string a = 1;", "M.a", "M.a"),
            ("optional string a = 1;", "required string a = 1;", "M.a", "M.a"),
            ("", "optional group G = 1 {}", "", ""),
            ("optional group G = 1 {}", "optional group G = 1 { required bool b = 2; }", "M.G.b", "M.G.b"),
            ("optional group G = 1 {}", "message G {} optional G g = 1;", "M.g", "M.g"),
        ],
    );
}

#[test]
fn a_oneof_neither_loses_fields_nor_gathers_them() {
    assert_changes(
        "proto3",
        &[
            ("int32 a = 1;", "oneof o { int32 a = 1; int32 b = 2; }", "", ""),
            ("oneof o { int32 a = 1; }", "oneof o { int32 a = 1; int32 b = 2; }", "", "M.b"),
            ("int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "M.b", ""),
            ("int32 a = 1; oneof o { int32 b = 2; }", "oneof o { int32 a = 1; int32 b = 2; }", "M.a", "M.a"),
            ("oneof o { int32 a = 1; int32 b = 2; }", "oneof p { int32 a = 1; int32 b = 2; }", "", ""),
            ("oneof o { int32 a = 1; }", "oneof o { string a = 1; }", "M.a", "M.a"),
        ],
    );
}

#[test]
fn messages_may_come_but_not_go_and_enums_change_freely() {
    assert_changes(
        "proto3",
        &[
            ("", "message N {}", "", "M.N"),
            ("message N {} message O {}", "message O {} message N {}", "", ""),
            ("message N { N n = 1; bool b = 2; }", "message N { N n = 1; string b = 2; }", "M.N.b", "M.N.b"),
            ("enum E { X = 0; Y = 1; }", "enum E { Z = 0; }", "", ""),
            ("enum E { X = 0; }", "", "", ""),
        ],
    );
    assert_verdict(&proto3("package a; message M {}"), &proto3("package b; message M {}"), "package");
}

#[test]
fn the_referenced_messages_that_fields_use_are_compared() {
    let schema = |part| parse_with("import 'p'; message M { optional P p = 1; }", &[("p", part)]).unwrap();
    let old = schema("message P { optional int32 a = 1; } message Unused {}");
    assert_verdict(&schema("message P { optional int64 a = 1; }"), &old, "");
    assert_verdict(&schema("message P { optional string a = 1; }"), &old, "P.a");
}

#[test]
fn a_long_chain_of_messages_is_followed_to_its_end() {
    let chain = numbered(5000, |n| format!("message M{n} {{ M{0} a = 1; M{0} b = 2; }}", n + 1));
    let schema = |last| {
        let part = format!("syntax = 'proto3'; {chain} message M5001 {{ {last} z = 1; }}");
        parse_with("import 'p'; message M { optional M1 m = 1; }", &[("p", &part)]).unwrap()
    };
    assert_verdict(&schema("bool"), &schema("string"), "M5001.z");
}
