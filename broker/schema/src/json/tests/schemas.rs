use serde_json::json;

use super::{DRAFT_4, DRAFT_2019, DRAFT_2020, assert_refused, parse, schema, validate};
use crate::{Kind, Schema};

#[test]
fn the_text_keeps_its_order_and_the_normalized_text_sorts_keys() {
    let text = r#"{ "title": "\u0041 ,}", "enum": [ {"b": [], "a": {}}, 0.10000000000000000001, [[1], null] ] }"#;
    let parsed = Schema::parse(Kind::Json, text, &[]).unwrap();
    assert_eq!(parsed.text(), r#"{"title":"\u0041 ,}","enum":[{"b":[],"a":{}},0.10000000000000000001,[[1],null]]}"#);
    assert_eq!(parsed.canonical(), parsed.text());
    assert_eq!(parsed.normalized(), r#"{"enum":[{"a":{},"b":[]},0.10000000000000000001,[[1],null]],"title":"A ,}"}"#);
}

#[test]
fn the_title_names_the_record() {
    assert_eq!(schema(&json!({"title": "Order"})).record_name(b"").unwrap(), "Order");
    assert_refused(schema(&json!(true)).record_name(b""), "title");
}

#[test]
fn a_malformed_keyword_is_refused_with_its_place() {
    for (bad, words) in [
        (json!("string"), "# is not a schema"),
        (json!({"properties": {"id": {"type": "long"}}}), "#/properties/id: type must be"),
        (json!({"items": {"required": true}}), "#/items: required must be"),
        (json!({"minLength": -1}), "minLength"),
        (json!({"multipleOf": 0}), "multipleOf"),
        (json!({"anyOf": []}), "anyOf"),
        (json!({"exclusiveMinimum": true}), "exclusiveMinimum"),
        (json!({"pattern": "(a"}), "the pattern (a is not valid"),
    ] {
        assert_refused(parse(&bad, &[]), words);
    }
}

#[test]
fn the_draft_decides_what_a_keyword_means() {
    let beside =
        |draft| schema(&json!({"$schema": draft, "$ref": "#/$defs/any", "type": "null", "$defs": {"any": {}}}));
    assert!(validate(&beside("http://example.com/unknown"), &json!(1)).is_ok());
    assert!(validate(&beside(DRAFT_2019), &json!(1)).is_err());
    assert!(validate(&schema(&json!({"$schema": DRAFT_4, "const": 2})), &json!(1)).is_ok());
    assert!(validate(&schema(&json!({"$schema": DRAFT_2020, "format": "date"})), &json!("soon")).is_ok());
}

#[test]
fn a_reference_is_found_by_its_name_or_against_the_id() {
    let customer = json!({"definitions": {"a b": {"$ref": "money.json"}}});
    for (id, reference, name) in [
        ("", "customer.json", "customer.json"),
        ("urn:shop:order", "customer.json", "customer.json"),
        ("https://shop.example/order.json", "customer.json", "customer.json"),
        ("https://shop.example/order.json", "customer.json", "https://shop.example/customer.json"),
        ("https://shop.example/order.json", "https://shop.example/customer.json", "customer.json"),
    ] {
        let root = json!({"$id": id, "items": {"$ref": format!("{reference}#/definitions/a%20b")}});
        let parsed = parse(&root, &[("money.json", json!({"type": "number"})), (name, customer.clone())]).unwrap();
        assert!(validate(&parsed, &json!([1])).is_ok());
        assert_refused(validate(&parsed, &json!(["1"])), "/0 must be of type");
    }
}

#[test]
fn anchors_and_nested_ids_are_resolved() {
    let inner = json!({"$id": "inner", "$ref": "#it", "$defs": {"it": {"$anchor": "it", "type": "null"}}});
    let root = json!({"$schema": DRAFT_2020, "$ref": "inner", "$defs": {"inner": inner, "it": {"$anchor": "it"}}});
    assert_refused(validate(&schema(&root), &json!(1)), "type null");
}

#[test]
fn a_dynamic_reference_goes_to_the_outermost_anchor() {
    for (draft, anchor, name, keyword, reference) in [
        (DRAFT_2019, "$recursiveAnchor", json!(true), "$recursiveRef", "#"),
        (DRAFT_2020, "$dynamicAnchor", json!("node"), "$dynamicRef", "#node"),
    ] {
        let tree = ("tree", json!({anchor: name, "items": {keyword: reference}}));
        let narrow = json!({"$schema": draft, anchor: name, "$ref": "tree", "maxItems": 1});
        assert_refused(validate(&parse(&narrow, std::slice::from_ref(&tree)).unwrap(), &json!([[1, 2]])), "/0 breaks");
        let outer = json!({"$schema": draft, "$ref": "narrow"});
        assert_refused(parse(&outer, &[tree, ("narrow", narrow)]), "several possible targets");
    }
}

#[test]
fn a_reference_that_was_not_given_is_refused_even_if_the_file_exists() {
    let file = std::env::temp_dir().join(format!("sakia-schema-{}.json", std::process::id()));
    std::fs::write(&file, "{}").unwrap();
    let result = parse(&json!({"$ref": format!("file://{}", file.display())}), &[]);
    std::fs::remove_file(file).unwrap();
    assert_refused(result, "neither in the schema nor among its references");
}
