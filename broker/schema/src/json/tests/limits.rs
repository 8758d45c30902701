//! Test threads have the 2 MiB stacks that the broker's have.

use serde_json::{Map, Value, json};

use super::{DRAFT_2020, assert_refused, parse, schema, validate};

/// Definitions that each refer to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let next = |index| json!({"$ref": format!("#/definitions/{index}")});
    let mut definitions: Map<_, _> = (0..length).map(|it| (it.to_string(), link(next(it + 1)))).collect();
    definitions.insert(length.to_string(), last);
    json!({"$ref": "#/definitions/0", "definitions": definitions})
}

fn nested(depth: usize, inner: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..depth).fold(inner, |it, _| wrap(it))
}

fn with_patterns(count: usize, pattern: impl Fn(usize) -> String) -> Value {
    json!({"items": (0..count).map(|it| json!({"pattern": pattern(it)})).collect::<Vec<_>>()})
}

#[test]
fn a_schema_that_refers_to_itself_in_place_is_refused() {
    for bad in [
        json!({"$ref": "#"}),
        json!({"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
        json!({"dependencies": {"a": {"not": {"$ref": "#"}}}}),
        json!({"$schema": DRAFT_2020, "$dynamicAnchor": "it", "$dynamicRef": "#it"}),
    ] {
        assert_refused(parse(&bad, &[]), "refers to itself");
    }
}

#[test]
fn a_schema_that_expands_or_chains_too_far_is_refused() {
    assert_refused(parse(&chain(30, |it| json!({"allOf": [it, it]}), json!({})), &[]), "subschemas to one value");
    assert_refused(parse(&chain(5000, |it| json!({"not": it}), json!({})), &[]), "deeper than the limit of 32");
    assert_refused(parse(&chain(5000, |it| it, json!({})), &[]), "limit of 32");
    assert_refused(parse(&json!({"items": vec![true; 10_000]}), &[]), "limit of 10000 subschemas");
    assert_refused(parse(&json!({"$id": "a".repeat(2000)}), &[]), "limit of 1024 bytes");
}

#[test]
fn references_into_an_enum_cannot_multiply_its_values() {
    let layers = nested(30, json!({"enum": [vec![0; 20_000]]}), |it| json!({"enum": [it]}));
    let references: Value = (0..30).map(|it| json!({"$ref": format!("#/not{}", "/enum/0".repeat(it))})).collect();
    assert_refused(parse(&json!({"not": layers, "items": references}), &[]), "limit of 250000 values");
}

#[test]
fn costly_patterns_are_refused() {
    assert_refused(parse(&json!({"pattern": "((a{100}){100}){100}"}), &[]), "compiles to more than the limit");
    assert_refused(parse(&json!({"pattern": r"\d".repeat(3000)}), &[]), "longer than the limit");
    assert_refused(parse(&json!({"pattern": "(".repeat(500) + &")".repeat(500)}), &[]), "nested");
    assert_refused(parse(&with_patterns(300, |it| format!("a{it}")), &[]), "limit of 256 patterns");
    assert_refused(parse(&with_patterns(20, |it| format!("{it}.{{900}}")), &[]), "bytes in all");
}

#[test]
fn one_pattern_may_be_used_many_times() {
    validate(&schema(&with_patterns(300, |_| "^.{1,255}$".into())), &json!(vec!["é".repeat(255); 300])).unwrap();
}

#[test]
fn a_list_as_deep_as_a_record_may_be_is_validated() {
    let node = json!({"type": "object", "properties": {"next": {"oneOf": [{"type": "null"}, {"$ref": "#"}]}}});
    let list = |depth, last| nested(depth, last, |it| json!({"next": it}));
    validate(&schema(&node), &list(100, json!(null))).unwrap();
    assert_refused(validate(&schema(&node), &list(100, json!(1))), "/next/next");
    assert_refused(validate(&schema(&node), &list(101, json!(null))), "deeper than the limit of 100");
}

#[test]
fn subschemas_nest_only_as_deep_as_the_stack_allows() {
    let wrapped = schema(&nested(20, json!({"type": "array", "items": {"$ref": "#"}}), |it| json!({"oneOf": [it]})));
    let results: Vec<_> =
        (1..100).map(|depth| validate(&wrapped, &nested(depth, json!(1), |it| json!([it])))).collect();
    assert_refused(results[0].clone(), "/0 must be");
    assert_refused(results[98].clone(), "nests subschemas deeper");
}

#[test]
fn work_that_doubles_at_each_level_of_a_record_is_refused() {
    let doubling = schema(&json!({"allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]}));
    validate(&doubling, &json!([[[]]])).unwrap();
    assert_refused(validate(&doubling, &nested(60, json!(1), |it| json!([it]))), "steps for its size");
}

#[test]
fn a_big_enum_or_a_wide_pattern_is_refused_only_for_much_data() {
    let listed = schema(&json!({"items": {"enum": (0..50_000).collect::<Vec<_>>()}}));
    validate(&listed, &json!([49_999])).unwrap();
    assert_refused(validate(&listed, &json!(vec![49_999; 1000])), "steps for its size");
    let wide = schema(&json!({"pattern": "a[ab]{2000}c|b"}));
    validate(&wide, &json!("b")).unwrap();
    assert_refused(validate(&wide, &json!("a".repeat(100_000))), "steps for its size");
}

#[test]
fn a_record_that_would_take_too_much_memory_is_refused() {
    let objects = format!("[{}0]", r#"{"":0},"#.repeat(100_000));
    assert_refused(schema(&json!({})).validate(objects.as_bytes()), "limit of 1000000 values");
    let strict = schema(&json!({"items": {"minimum": 5, "maximum": 1, "multipleOf": 2}}));
    assert_refused(validate(&strict, &json!(vec![3; 300_000])), "limit of 1000000 checks");
    let deep = nested(90, json!(vec![0; 100_000]), |it| json!([it]));
    let arrays = schema(&json!({"type": "array", "items": {"$ref": "#"}}));
    assert_refused(validate(&arrays, &deep), "limit on size for saying where");
}

#[test]
fn items_that_differ_only_in_their_nesting_are_unique() {
    let shape =
        |bits: u32| (0..13).map(|it| if bits >> it & 1 == 1 { json!([0]) } else { json!(0) }).collect::<Value>();
    validate(&schema(&json!({"uniqueItems": true})), &(0..8192).map(shape).collect()).unwrap();
}

#[test]
fn a_comparison_visits_shared_subschemas_once() {
    let with = |last| schema(&chain(100, |it| json!({"properties": {"a": it, "b": it}}), json!({"type": last})));
    assert!(with("number").breaks(&with("integer")).is_empty());
    assert_eq!(with("integer").breaks(&with("number")).len(), 10);
}

#[test]
fn a_comparison_past_its_limits_is_incompatible() {
    let deep = |last| schema(&chain(2000, |it| json!({"items": it}), json!({"type": last})));
    assert!(deep("number").breaks(&deep("integer"))[0].contains("deeper than the limit"));
    assert!(deep("number").breaks(&deep("number")).is_empty());
    let options =
        |values: Vec<u32>| schema(&json!({"anyOf": values.iter().map(|it| json!({"const": it})).collect::<Value>()}));
    assert!(options((0..3001).collect()).breaks(&options((0..3000).collect())).is_empty());
    assert!(options((0..3000).rev().collect()).breaks(&options((0..3000).collect()))[0].contains("steps"));
}
