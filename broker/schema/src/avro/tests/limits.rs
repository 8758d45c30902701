use serde_json::{Value, json};

use super::helpers::{array, assert_refused, fixed, holding, parse_with, record, schema, symbols};
use crate::{BODY_DEPTH_MAX, Schema};

/// `T0` is `first`, and each type after it is made of the one before. The schema is the last of them.
fn chain(first: Value, length: usize, link: impl Fn(String) -> Value) -> Schema {
    let links = (1..=length).map(|at| record(&format!("T{at}"), link(format!("T{}", at - 1))));
    parse_with(&json!(format!("T{length}")), &[[first].into_iter().chain(links).collect()]).unwrap()
}

fn doubling(first: Value) -> Schema {
    chain(first, 60, |it| json!([{"name": "a", "type": it, "default": {}}, {"name": "b", "type": it, "default": {}}]))
}

#[test]
fn a_list_may_be_as_deep_as_the_limit() {
    let list = schema(&holding("List", json!(["null", "List"])));
    let payload = |depth| [vec![2; depth - 1], vec![0]].concat();
    let json = list.decode(&payload(BODY_DEPTH_MAX)).unwrap();
    assert_eq!(list.encode(&json, None).unwrap(), payload(BODY_DEPTH_MAX));
    assert_refused(list.validate(&payload(BODY_DEPTH_MAX + 1)), "deeper than the limit of 100");
}

#[test]
fn a_huge_count_of_empty_items_is_refused() {
    for items in [json!("null"), record("Empty", json!([])), fixed("Nothing", 0)] {
        let schema = schema(&array(items));
        assert_eq!(schema.validate(b"\x7e\x00"), Ok(()));
        assert_refused(schema.validate(b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00"), "more values than the limit");
        assert_refused(
            schema.decode(b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00\x00"),
            "more values than the limit",
        );
    }
}

#[test]
fn records_that_double_at_each_level_are_compared_but_not_expanded() {
    let empty = doubling(record("T0", json!([])));
    assert!(empty.breaks(&empty).is_empty());
    assert_refused(empty.validate(b""), "more values than the limit");
    let padded = doubling(record("T0", json!([{"name": "a", "type": "string", "default": "x".repeat(1000)}])));
    assert_refused(padded.encode("{}", None), "longer than the limit");
}

#[test]
fn a_default_that_needs_itself_is_refused() {
    let endless = schema(&record("A", json!([{"name": "a", "type": ["A", "null"], "default": {}}])));
    assert_refused(endless.encode("{}", None), "deeper than the limit");
}

#[test]
fn a_long_chain_of_types_is_parsed_but_not_followed() {
    for link in [|it| json!([{"name": "a", "type": it}]), |it| json!([{"name": "a", "type": ["null", it]}])] {
        let long = chain(record("T0", json!([])), 10_000, link);
        assert!(long.breaks(&long)[0].contains("deeper than the limit of 400"));
        assert_refused(long.validate(&[2; 200]), "deeper than the limit of 100");
    }
}

#[test]
fn a_comparison_of_huge_unions_is_refused() {
    let union = schema(&(0..3000).map(|at| fixed(&format!("F{at}"), 1)).collect());
    assert!(union.breaks(&union)[0].contains("limit of 2000000 steps"));
}

#[test]
fn branches_that_differ_only_at_their_ends_are_not_tried_in_every_combination() {
    let node = |name, next, tag| record(name, json!([{"name": "next", "type": next}, {"name": "tag", "type": tag}]));
    let schema = schema(&node("A", json!(["null", "A", node("B", json!(["null", "A", "B"]), "string")]), "int"));
    let json = |end| (0..90).fold(json!({"next": end, "tag": "b"}), |next, _| json!({"next": next, "tag": "b"}));
    let encode = |end| schema.encode(&json!({"next": json(end), "tag": 1}).to_string(), None);
    assert!(encode(json!(null)).is_ok());
    assert_refused(encode(json!(true)), "fits no branch");
}

#[test]
fn encoding_stops_at_its_limit_of_steps() {
    let union = schema(&array((0..5000).map(|at| fixed(&format!("F{at}"), 1)).collect()));
    assert_refused(union.encode(&json!(vec!["x"; 5000]).to_string(), None), "limit of 20000000 steps");
}

#[test]
fn long_names_are_refused() {
    assert_refused(parse_with(&fixed(&format!("{}.F", "x".repeat(511)), 1), &[]).map(drop), "the limit is 512");
}

#[test]
fn json_that_would_be_huge_is_not_printed() {
    let schema = schema(&array(symbols("E", &[&"X".repeat(512)])));
    let payload = [&b"\x80\x80\x20"[..], &vec![0; (1 << 18) + 1]].concat();
    assert_eq!(schema.validate(&payload), Ok(()));
    assert_refused(schema.decode(&payload), "longer than the limit");
}

#[test]
fn checking_a_default_stops_at_the_limits_of_a_comparison() {
    let endless = schema(&record("A", json!([{"name": "a", "type": ["A", "null"], "default": {}}])));
    assert!(endless.breaks(&schema(&record("A", json!([]))))[0].contains("deeper than the limit of 400"));
    let huge = doubling(record("T0", json!([])));
    assert!(huge.breaks(&schema(&record("T60", json!([]))))[0].contains("limit of 2000000 steps"));
}
