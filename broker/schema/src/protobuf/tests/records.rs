use super::support::{assert_refused, first, parse, proto3};
use crate::Schema;

fn order() -> Schema {
    proto3(
        "package shop; import 'google/protobuf/any.proto'; import 'google/protobuf/timestamp.proto';
        message Order {
            int64 order_id = 1; string note = 2; repeated fixed32 codes = 3; repeated Line lines = 4;
            map<string, bytes> tags = 5; google.protobuf.Timestamp at = 6; google.protobuf.Any extra = 7;
        }
        message Line { enum Unit { PIECE = 0; BOX = 1; } Unit unit = 1; repeated sint32 sizes = 2; }",
    )
}

#[test]
fn a_record_survives_encoding_and_decoding() {
    let json = concat!(
        r#"{"order_id":"-7","note":"é","codes":[1,2],"lines":[{"unit":"BOX","sizes":[-1]}],"tags":{"a":"AAE="},"#,
        r#""at":"2024-01-02T03:04:05Z","extra":{"@type":"x/shop.Line","unit":"PIECE","sizes":[3]}}"#,
    );
    let schema = order();
    let payload = schema.encode(json, None).unwrap();
    assert_eq!(schema.validate(&payload), Ok(()));
    assert_eq!(schema.decode(&payload).unwrap(), json);
}

#[test]
fn defaults_are_shown() {
    assert_eq!(order().decode(&[0]).unwrap(), r#"{"order_id":"0","note":"","codes":[],"lines":[],"tags":{}}"#);
}

#[test]
fn unknown_fields_and_unpacked_lists_pass() {
    let unknown = [0x50, 1, 0x5a, 1, 0xff, 0x63, 0x08, 1, 0x64];
    assert_eq!(order().validate(&first(&unknown)), Ok(()));
    assert_eq!(order().validate(&first(&[0x1d, 1, 0, 0, 0])), Ok(()));
}

#[test]
fn a_bad_record_is_refused_with_its_field() {
    let cases: [(&[u8], &str); 9] = [
        (&[0x12, 1, 0xff], "not UTF-8, at Order.note"),
        (&[0x10, 1], "wire type is not that of the field's type, at Order.note"),
        (&[0x12, 0xff, 0xff, 0xff, 0xff, 0x7f], "ends inside a value, at Order.note"),
        (&[0x1a, 3, 0, 0, 0], "at Order.codes"),
        (&[0x22, 3, 0x12, 1, 0x80], "at Order.lines.sizes"),
        (&[0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2], "64 bits, at Order.order_id"),
        (&[0x00], "number is not valid"),
        (&[0x63, 0x6c], "wire type is not valid"),
        (&[0x63], "ends inside"),
    ];
    let schema = order();
    for (body, reason) in cases {
        assert_refused(schema.validate(&first(body)), reason);
        assert_refused(schema.decode(&first(body)), reason);
    }
}

#[test]
fn required_fields_must_be_there() {
    let schema = parse("message M { required bool a = 1; required bool b = 2; optional M m = 3; }");
    assert_eq!(schema.validate(&first(&[16, 1, 26, 4, 8, 1, 16, 1, 8, 1])), Ok(()));
    assert_refused(schema.validate(&first(&[8, 1, 8, 1])), "missing, at M.b");
    assert_refused(schema.validate(&first(&[8, 1, 16, 1, 26, 2, 16, 1])), "missing, at M.m.a");
    assert_refused(schema.encode(r#"{"a":true}"#, None), "missing, at M.b");
}

#[test]
fn an_encoding_error_names_the_field() {
    for (json, field) in [
        (r#"{"note":"a,b","order_id":"x"}"#, "at Order.order_id"),
        (r#"{"note":5,"codes":[]}"#, "at Order.note"),
        (r#"{"note":{"a":1}}"#, "at Order.note"),
        ("{\"lines\": [{},\n {\"unit\": \"BAG\"}]}", "at Order.lines.unit"),
        (r#"{"colour":1}"#, "colour"),
    ] {
        assert_refused(order().encode(json, None), field);
    }
}

#[test]
fn indexes_name_the_message() {
    let schema = proto3("package p; message A {} message B { message C {} message D {} }");
    for (indexes, name) in [(&[0][..], "p.A"), (&[2, 2], "p.B"), (&[4, 2, 2], "p.B.D")] {
        assert_eq!(schema.record_name(indexes).unwrap(), name);
        assert_eq!(schema.encode("{}", Some(name)).unwrap(), indexes);
    }
    assert_eq!(schema.record_name(&[2, 0]).unwrap(), "p.A");
    assert_eq!(schema.encode("{}", Some("B.C")).unwrap(), [4, 2, 0]);
    assert_refused(schema.encode("{}", Some("E")), "no message E");
    for indexes in [&[][..], &[1], &[2], &[2, 4], &[4, 0, 0], &[0xfe, 0xff, 0xff, 0x7f]] {
        assert_refused(schema.validate(indexes), "message indexes");
    }
}

#[test]
fn nested_messages_are_found_whether_or_not_map_entries_were_counted() {
    let schema = proto3("message M { map<bool, bool> m = 1; message A { bool a = 1; } message B { string b = 1; } }");
    assert_eq!(schema.record_name(&[4, 0, 0]).unwrap(), "M.A");
    assert_eq!(schema.record_name(&[4, 0, 4]).unwrap(), "M.B");
    assert_eq!(schema.record_name(&[4, 0, 2, 8, 1]).unwrap(), "M.A");
    assert_eq!(schema.record_name(&[4, 0, 2, 10, 0]).unwrap(), "M.B");
}
