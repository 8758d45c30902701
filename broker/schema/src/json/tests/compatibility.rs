use serde_json::{Value, json};

use super::{DRAFT_4, DRAFT_2020, parse, schema};

/// One change a line: the old schema, the new one, and what the reason says when the new reads the old and when the old
/// reads the new. A dash means compatible.
const VALUES: &str = r#"
{"type":"integer"} | {"type":"number"} | - | type is integer
{"type":"string"} | {"type":["null","string"]} | - | allows null or string
{"type":"string"} | {"type":"boolean"} | type is boolean | type is string
{"type":"string"} | {} | - | any type
false | {"type":"null"} | - | no value
{"type":"string","title":"A","x":1} | {"type":"string","description":"B","default":"c","examples":[]} | - | -
{"enum":["new","paid"]} | {"enum":["sent","paid","new"]} | - | lacks "sent"
{"const":1.0} | {"enum":[1,2]} | - | lacks 2
{"enum":["new"]} | {"type":"string"} | - | enum
{"maxLength":8} | {"maxLength":9,"minLength":0} | - | maxLength 8
{"minItems":2} | {"maxItems":5} | maxItems 5 | minItems 2
{"exclusiveMinimum":0} | {"minimum":0} | - | exclusiveMinimum 0
{"maximum":9007199254740992} | {"maximum":9007199254740993} | - | maximum
{"multipleOf":0.3} | {"multipleOf":0.1} | - | multipleOf 0.3
{"multipleOf":4} | {"multipleOf":6} | multipleOf 6 | multipleOf 4
{"pattern":"^a"} | {"pattern":"^b"} | pattern ^b | pattern ^a
{"pattern":"^(?!x)"} | {} | - | pattern ^(?!x)
{"format":"uuid"} | {"format":"our-own"} | - | format "uuid"
{"uniqueItems":true} | {"uniqueItems":false} | - | uniqueItems
{"items":{"type":"integer"}} | {"items":{"type":"number"}} | - | /*:
{"items":[{}],"additionalItems":false} | {"items":[{},{"type":"null"}],"additionalItems":false} | - | /1:
{"items":[{}]} | {"items":[{},{"type":"null"}]} | /1: | -
{"contains":{"const":1}} | {"contains":{"const":2}} | contains | contains
"#;

const OBJECTS: &str = r#"
{"type":"object"} | {"type":"object","properties":{"tip":{"type":"number"}}} | /tip: only the reader | -
{"type":"object"} | {"type":"object","properties":{"tip":{"title":"Anything"}}} | - | -
{"additionalProperties":false} | {"properties":{"tip":{}},"additionalProperties":false} | - | /tip: the reader lacks
{"additionalProperties":false} | {} | - | additionalProperties
{"additionalProperties":{"type":"integer"}} | {"properties":{"n":{"type":"number"}},"additionalProperties":{"type":"integer"}} | - | /n:
{"patternProperties":{"^x_":{"type":"string"}}} | {"properties":{"x_a":{"type":"string"}}} | - | /(^x_):
{"patternProperties":{"^x_":{"type":"string"}}} | {"properties":{"x_a":{"type":"null"}}} | /x_a: | /x_a:
{"patternProperties":{"^(?!a)":{"type":"null"}},"maxProperties":1} | {"patternProperties":{"^(?!a)":{"type":"null"}}} | - | maxProperties
{"properties":{"id":{}}} | {"properties":{"id":{}},"required":["id"]} | /id: the reader requires | -
{"properties":{"id":{}}} | {"properties":{"id":{"default":0}},"required":["id"]} | - | -
{"properties":{"a/b":{"properties":{"c":{"minimum":1}}}}} | {"properties":{"a/b":{"properties":{"c":{}}}}} | - | /a~1b/c:
{"dependencies":{"card":["cvv","name"]}} | {"dependencies":{"card":["name"]}} | - | /card:
{"dependencies":{"card":{"required":["cvv"]}}} | {} | - | /card:
{"propertyNames":{"maxLength":3}} | {"propertyNames":{"maxLength":4}} | - | propertyNames
"#;

const COMBINED: &str = r##"
{"type":"string"} | {"oneOf":[{"type":"null"},{"type":"string"}]} | - | allows null
{"type":["null","string"]} | {"anyOf":[{"type":"string"},{"type":"null"}]} | - | -
{"oneOf":[{"const":1},{"const":2}]} | {"oneOf":[{"const":3},{"const":2},{"const":1}]} | - | lacks 3
{"oneOf":[{"minimum":1},{"maximum":5}]} | {"anyOf":[{"minimum":1},{"maximum":5}]} | - | oneOf
{"allOf":[{"minimum":1},{"maximum":5}]} | {"allOf":[{"maximum":5}]} | - | minimum 1
{"allOf":[{"minimum":1},{"maximum":5}]} | {"minimum":1} | - | maximum 5
{"oneOf":[{"type":"null"},{"type":"object","required":["id"]}]} | {"oneOf":[{"type":"null"},{"type":"object"}]} | - | /id:
{"not":{"type":"number"}} | {"not":{"type":"integer"}} | - | not excludes
{"not":{"required":["a"]}} | {"not":{"required":["a","b"],"properties":{"b":{"default":0}}}} | - | not excludes
{"if":{"minimum":1},"then":{"maximum":5}} | {"if":{"minimum":1},"then":{"maximum":6}} | - | maximum 5
{"if":{"minimum":1},"then":{"maximum":5}} | {"if":{"minimum":2},"then":{"maximum":5}} | bears on if | bears on if
{"items":{"type":"null"}} | {"items":{"$ref":"#/definitions/it"},"definitions":{"it":{"type":"null"}}} | - | -
{"properties":{"next":{"$ref":"#"},"n":{"minimum":1}}} | {"properties":{"next":{"$ref":"#"},"n":{}}} | - | /n:
"##;

#[track_caller]
fn assert_change(old: &Value, new: &Value, backward: &str, forward: &str) {
    for (reader, writer, expected) in [(new, old, backward), (old, new, forward)] {
        let reasons = schema(reader).breaks(&schema(writer));
        let is_right =
            if expected == "-" { reasons.is_empty() } else { reasons.iter().any(|it| it.contains(expected)) };
        assert!(is_right, "{reader} reading {writer}: expected {expected}, got {reasons:?}");
    }
}

fn assert_table(table: &str) {
    for line in table.trim().lines() {
        let [old, new, backward, forward] = line.split(" | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        assert_change(&old.parse().unwrap(), &new.parse().unwrap(), backward, forward);
    }
}

#[test]
fn a_reader_may_allow_more_values_but_not_fewer() {
    assert_table(VALUES);
}

#[test]
fn properties_follow_the_content_model() {
    assert_table(OBJECTS);
}

#[test]
fn combined_and_recursive_schemas_are_compared_by_their_parts() {
    assert_table(COMBINED);
}

#[test]
fn adding_to_an_open_model_is_refused_with_the_remedy() {
    let reasons = schema(&json!({"properties": {"tip": {"type": "number"}}})).breaks(&schema(&json!({})));
    assert!(reasons[0].contains("is open") && reasons[0].contains("\"additionalProperties\": false"), "{reasons:?}");
}

#[test]
fn a_change_of_draft_alone_is_compatible() {
    let old =
        json!({"$schema": DRAFT_4, "items": [{"minimum": 0, "exclusiveMinimum": true}], "additionalItems": false});
    let new = json!({"$schema": DRAFT_2020, "prefixItems": [{"exclusiveMinimum": 0}], "unevaluatedItems": false});
    assert_change(&old, &new, "-", "-");
}

#[test]
fn a_change_under_unevaluated_properties_is_refused() {
    let with = |part| json!({"$schema": DRAFT_2020, "allOf": [part], "unevaluatedProperties": false});
    assert_change(&with(json!({"properties": {"a": {}}})), &with(json!({})), "unevaluated", "unevaluated");
}

#[test]
fn a_change_inside_a_reference_is_found() {
    let root = json!({"properties": {"buyer": {"$ref": "customer.json"}}});
    let with = |age| parse(&root, &[("customer.json", json!({"properties": {"age": {"type": age}}}))]).unwrap();
    assert!(with("number").breaks(&with("integer")).is_empty());
    assert!(with("integer").breaks(&with("number"))[0].starts_with("/buyer/age: "));
}

#[test]
fn what_held_only_by_a_wrong_assumption_is_judged_again() {
    let with = |size, first| {
        let node = json!({"properties": {"link": {"$ref": "#/definitions/link"}, "size": {"type": size}}});
        let link = json!({"properties": {"node": {"$ref": "#/definitions/node"}}});
        json!({"properties": {"a": first, "b": {"$ref": "#/definitions/link"}}, "definitions": {"node": node, "link": link}})
    };
    let node = json!({"$ref": "#/definitions/node"});
    assert_change(&with("number", node.clone()), &with("integer", json!({"anyOf": [node, {}]})), "/b/node/size", "/a");
}
