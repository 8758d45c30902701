use super::support::{assert_refused, parse, parse_with, proto3};

const PROTO2: &str = r#"syntax = "proto2";
package shop;
import "google/protobuf/descriptor.proto";
option java_package = "é\"\001";

message Rule {
  reserved 20, 30 to 40;
  reserved "old";
  extensions 100 to max;
  optional float ratio = 1 [default = -inf, json_name = "r"];
  optional bytes raw = 2 [default = "\000\377"];
  optional .shop.Rule.Level level = 3 [default = SAME, (.shop.limit) = -1e999];
  message Before {
  }
  map<string, int32> sizes = 4;
  oneof choice {
    group Pick = 5 {
      required string name = 6 [(.shop.rule) = { sizes: [{ key: "a", value: 1 }, { key: "b", value: 0 }], [shop.more]: [1, 2] }];
    }
    bool none = 7;
  }
  extend .shop.Rule {
    repeated group Note = 101 {
    }
  }
  enum Level {
    option allow_alias = true;
    reserved -5 to -1;
    LOW = 1;
    SAME = 1 [deprecated = true];
  }
}

extend .shop.Rule {
  repeated int32 more = 100 [packed = true];
}

extend .google.protobuf.FieldOptions {
  optional .shop.Rule rule = 5000;
  optional double limit = 5001;
}

service Rules {
  rpc Watch(.shop.Rule) returns (stream .shop.Rule) {
    option deprecated = true;
  }
}
"#;

#[test]
fn a_descriptor_is_printed_with_all_that_its_source_had() {
    assert_eq!(parse(&parse(PROTO2).serialized()).text(), PROTO2);
}

#[test]
fn source_is_kept_as_it_came() {
    let source = "// An order {\nsyntax = 'proto3'; /* ' */ message   Order {}";
    assert_eq!(parse(source).text(), source);
}

#[test]
fn spelling_does_not_change_the_canonical_text_but_order_does() {
    let plain = proto3("package p; message M { M my_next = 1; optional int32 b = 2; }");
    let spelled =
        proto3("package p; /* x */ message M { p.M my_next = 0x1 [json_name = 'myNext']; optional int32 b = 2; }");
    let swapped = proto3("package p; message M { optional int32 b = 2; M my_next = 1; }");
    assert_eq!(plain.canonical(), spelled.canonical());
    assert_eq!(plain.canonical(), parse(&plain.serialized()).canonical());
    assert_ne!(plain.canonical(), swapped.canonical());
    assert_eq!(plain.normalized(), swapped.normalized());
}

#[test]
fn normalising_sorts_imports_and_values_but_keeps_the_default_value() {
    let schema =
        parse("import 'google/type/money.proto'; import 'google/type/date.proto'; enum E { C = 3; B = 2; A = 1; }");
    let sorted =
        parse("import 'google/type/date.proto'; import 'google/type/money.proto'; enum E { C = 3; A = 1; B = 2; }");
    assert_eq!(schema.normalized(), sorted.canonical());
}

#[test]
fn normalising_keeps_the_index_of_every_message() {
    let schema =
        proto3("message Z { map<bool, bool> b = 2; message Y {} map<bool, bool> a = 1; message X {} } message A {}");
    let normalized = parse(&schema.normalized());
    assert_eq!(normalized.normalized(), schema.normalized());
    for name in ["Z", "Z.Y", "Z.X", "A"] {
        assert_eq!(normalized.encode("{}", Some(name)), schema.encode("{}", Some(name)));
    }
}

#[test]
fn a_map_may_be_written_with_its_entry() {
    let entry = "message TagsEntry { option map_entry = true; string key = 1; bool value = 2; }";
    let written = proto3(&format!("message M {{ repeated TagsEntry tags = 1; {entry} }}"));
    assert_eq!(written.canonical(), proto3("message M { map<string, bool> tags = 1; }").canonical());
}

#[test]
fn confluents_options_resolve_inside_confluents_packages() {
    let option = r#"[(confluent.field_meta) = { params: [{ key: "scale", value: "2" }], tags: ["PII"] }]"#;
    let schema =
        proto3(&format!("package io.confluent.a; import 'confluent/meta.proto'; message M {{ bool b = 1 {option}; }}"));
    assert!(parse(&schema.serialized()).text().contains(option));
}

#[test]
fn common_files_need_no_reference_but_a_reference_wins() {
    let types = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text \
        money month phone_number postal_address quaternion timeofday";
    parse(&types.split(' ').map(|it| format!("import 'google/type/{it}.proto';")).collect::<String>());
    proto3("import 'confluent/type/decimal.proto'; message M { confluent.type.Decimal d = 1; }");
    let text = "import 'google/type/date.proto'; message M { optional Mine m = 1; }";
    assert!(parse_with(text, &[("google/type/date.proto", "message Mine {}")]).is_ok());
}

#[test]
fn a_reference_is_source_or_a_descriptor_and_public_imports_chain() {
    let leaf = proto3("message Leaf { int32 n = 1; }").serialized();
    let references = [("c", &*leaf), ("b", "import public 'c';"), ("a", "import public 'b';")];
    let schema = parse_with("import public 'a'; message M { optional Leaf leaf = 1; }", &references).unwrap();
    assert_eq!(schema.decode(&[0, 10, 2, 8, 7]).unwrap(), r#"{"leaf":{"n":7}}"#);
    assert_eq!(parse_with(&schema.serialized(), &references).unwrap().canonical(), schema.canonical());
    let private = [("c", &*leaf), ("a", "import 'c';")];
    assert_refused(parse_with("import 'a'; message M { optional Leaf leaf = 1; }", &private), "Leaf");
}

#[test]
fn an_invalid_schema_is_refused_with_the_reason() {
    for (text, reason) in [
        ("edition = '2023';", "editions are not supported"),
        ("message M {\n int32 = 1; }", "line 2"),
        ("message M {\n\n optional Missing m = 1; }", "line 3"),
        ("import 'etc/hosts';", "no reference of that name"),
        ("syntax = 'proto3'; enum E { A = 1; }", "must be 0"),
        ("message M { reserved 'a'; optional bool a = 1; }", "reserved name a"),
        ("message M { reserved 1 to 5, 5; }", "overlap"),
        ("nonsense", "neither .proto source nor"),
    ] {
        assert_refused(parse_with(text, &[]), reason);
    }
    assert_refused(parse_with("import 'a';", &[("a", "import 'b';"), ("b", "import 'a';")]), "imports itself");
}
