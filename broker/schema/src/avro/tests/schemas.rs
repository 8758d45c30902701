use serde_json::json;

use super::helpers::{array, assert_refused, fixed, holding, parse_with, record, schema, symbols, with};
use crate::{Kind, Schema};

#[test]
fn what_real_schemas_contain_is_accepted() {
    for json in [
        json!({"type": "string", "connect.name": "io.debezium.data.Json", "avro.java.string": "String"}),
        json!({"type": "long", "logicalType": "fortnights"}),
        json!({"type": "bytes", "logicalType": "decimal", "precision": -1, "scale": "two"}),
        json!({"type": "error", "name": "Oops", "namespace": "", "fields": []}),
        json!({"type": "record", "name": "Größe", "namespace": "db-1.public", "doc": null, "fields": []}),
        record("A", json!([{"name": "a", "type": ["string", "null"], "default": null, "order": "IGNORE"}])),
        record("A", json!([{"name": "a", "type": "int", "default": "none", "aliases": ["old name"]}])),
        holding("A", json!(["null", {"type": "A"}])),
        json!([fixed("Bare", 1), holding("x.A", json!("Bare"))]),
        json!([]),
    ] {
        let normalized = schema(&json).normalized();
        assert_eq!(Schema::parse(Kind::Avro, &normalized, &[]).unwrap().normalized(), normalized);
    }
}

#[test]
fn an_invalid_schema_is_refused_with_its_fault() {
    for (json, words) in [
        (json!(7), "7 is not a type"),
        (json!({"type": {"type": "int"}}), "must be a string"),
        (json!({"type": "array"}), "\"items\" is missing"),
        (holding("A", holding("B", json!("C"))), "field \"it.it\": the type \"C\" is unknown"),
        (json!(["int", {"type": "int", "logicalType": "date"}]), "has int twice"),
        (json!([array(json!("int")), array(json!("long"))]), "has array twice"),
        (json!(["null", ["int"]]), "branch of a union"),
        (record("A", json!([{"name": "a", "type": "int"}, {"name": "a", "type": "int"}])), "\"a\" twice"),
        (record("A", json!([{"name": "a-b", "type": "int"}])), "not a name"),
        (record("A", json!([{"name": "a", "type": "int", "order": "up"}])), "ascending"),
        (record("1A", json!([])), "not a name"),
        (record("int", json!([])), "primitive"),
        (holding("A", fixed("A", 1)), "defined twice"),
        (symbols("E", &["X", "X"]), "X twice"),
        (with(symbols("E", &["X"]), "default", json!("Y")), "not one of its symbols"),
        (fixed("F", -1), "size of F"),
        (holding("A", json!("A")), "record A contains itself"),
        (
            record("A", json!([{"name": "a", "type": ["null", holding("B", json!("A"))]}, {"name": "b", "type": "B"}])),
            "contains itself",
        ),
    ] {
        assert_refused(parse_with(&json, &[]).map(drop), words);
    }
}

#[test]
fn the_text_keeps_its_order_and_the_canonical_form_ignores_spelling() {
    let parse = |text| Schema::parse(Kind::Avro, text, &[]).unwrap();
    let one = parse(r#"{ "type": "record", "name": "x.A", "fields": [{"name": "a", "type": ["int", "x.A"]}] }"#);
    let other =
        parse(r#"{"namespace":"x","name":"A","fields":[{"type":[{"type":"int"},"A"],"name":"a"}],"type":"record"}"#);
    assert_eq!(one.text(), r#"{"type":"record","name":"x.A","fields":[{"name":"a","type":["int","x.A"]}]}"#);
    assert_eq!(one.canonical(), other.canonical());
    assert_eq!(one.record_name(&[]).unwrap(), "x.A");
    assert_refused(parse(r#""int""#).record_name(&[]), "no name");
}

#[test]
fn the_canonical_form_keeps_attributes() {
    let plain = symbols("E", &["X"]);
    for (key, value) in [("doc", json!("d")), ("default", json!("X")), ("aliases", json!(["D"])), ("pii", json!(true))]
    {
        assert_ne!(schema(&with(plain.clone(), key, value)).canonical(), schema(&plain).canonical());
    }
}

#[test]
fn normalising_keeps_apart_types_with_one_simple_name() {
    let branches = json!([fixed(".F", 1), fixed("F", 2), fixed("y.F", 3), fixed("int", 4)]);
    let uses = json!([".F", "x.F", "y.F", "x.int", "int"]);
    let original = schema(&record("x.A", json!([{"name": "a", "type": branches}, {"name": "b", "type": uses}])));
    let normalized = Schema::parse(Kind::Avro, &original.normalized(), &[]).unwrap();
    for json in [r#"{"a":"1","b":"1"}"#, r#"{"a":"22","b":"333"}"#, r#"{"a":"4444","b":"4444"}"#] {
        assert_eq!(normalized.encode(json, None).unwrap(), original.encode(json, None).unwrap());
    }
}

#[test]
fn references_supply_names_and_stay_out_of_the_text() {
    let references = [fixed("x.Id", 1), holding("x.Paid", json!("Id")), holding("x.Sent", json!("long"))];
    let union = parse_with(&json!(["x.Paid", "x.Sent"]), &references).unwrap();
    assert_eq!(union.normalized(), r#"["x.Paid","x.Sent"]"#);
    assert_eq!(union.decode(b"\0k").unwrap(), r#"{"it":"k"}"#);
    assert_eq!(parse_with(&json!("x.Sent"), &references).unwrap().record_name(&[]).unwrap(), "x.Sent");
    assert_refused(parse_with(&json!("x.Paid"), &references[1..]).map(drop), "in the reference \"other\"");
}

#[test]
fn a_referenced_type_may_be_defined_again_if_the_two_agree() {
    let references = [fixed("x.Id", 1), holding("x.Paid", array(json!(["Id", "Paid"])))];
    let inline = |size| holding("x.Paid", array(json!([fixed("Id", size), "x.Paid"])));
    assert!(parse_with(&inline(1), &references).is_ok());
    assert_refused(parse_with(&inline(2), &references).map(drop), "x.Id differs");
}

#[test]
fn a_schema_with_its_references_written_in_flattens_to_the_same() {
    let money = r#"{"type":"fixed","name":"Money","namespace":"a","size":8}"#;
    let price = format!(r#"{{"type":"record","name":"a.Price","fields":[{{"name":"net","type":{money}}}]}}"#);
    let references = [crate::Referenced { name: "a.Price".into(), text: price }];
    let order = |fee: &str| {
        format!(r#"{{"type":"record","name":"b.Order","fields":[{{"name":"fee","type":["null",{fee}]}}]}}"#)
    };
    let referring = crate::flattened_avro(&order(r#""a.Money""#), &references);
    assert_eq!(crate::flattened_avro(&order(money), &[]).unwrap(), referring.clone().unwrap());
    for other in [money.replace('8', "9"), money.replace(r#""a""#, r#""c""#), money.replace('}', r#","doc":"x"}"#)] {
        assert_ne!(crate::flattened_avro(&order(&other), &[]).unwrap(), referring.clone().unwrap());
    }
}
