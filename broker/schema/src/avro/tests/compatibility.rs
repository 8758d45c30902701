use serde_json::{Value, json};

use super::helpers::{array, fixed, holding, record, schema, symbols, with};

/// `words` are in the first reason, or `None` if the reader reads all that the writer writes.
#[track_caller]
fn assert_verdict(reader: &Value, writer: &Value, words: Option<&str>) {
    let reasons = schema(reader).breaks(&schema(writer));
    let is_right = words.map_or(reasons.is_empty(), |words| reasons.first().is_some_and(|it| it.contains(words)));
    assert!(is_right, "{reader} reading {writer}: {reasons:?}");
}

#[test]
fn a_change_of_a_fields_type_has_a_verdict_in_each_direction() {
    let map = |values| json!({"type": "map", "values": values});
    let small = symbols("Size", &["S", "M"]);
    let large = symbols("Size", &["L", "M", "S"]);
    // The old type, the new one, whether the new reads the old, and whether the old reads the new.
    for (old, new, is_backward, is_forward) in [
        (json!("int"), json!("long"), true, false),
        (json!("long"), json!("float"), true, false),
        (json!("float"), json!("double"), true, false),
        (json!("string"), json!("bytes"), true, true),
        (json!("int"), json!("string"), false, false),
        (json!("int"), json!({"type": "int", "logicalType": "date"}), true, true),
        (json!("int"), json!(["null", "long"]), true, false),
        (json!("int"), json!(["int"]), true, true),
        (json!(["null", "int"]), json!(["int", "null"]), true, true),
        (json!(["int", "long"]), json!("double"), true, false),
        (json!(["null", "int"]), json!(["null", "string"]), false, false),
        (array(json!("int")), array(json!("long")), true, false),
        (map(json!("int")), map(json!("double")), true, false),
        (array(json!("int")), map(json!("int")), false, false),
        (small.clone(), large.clone(), true, false),
        (with(small.clone(), "default", json!("M")), large, true, true),
        (small, json!("string"), false, false),
        (fixed("Hash", 16), fixed("Hash", 32), false, false),
        (fixed("Hash", 16), json!("bytes"), false, false),
        (fixed("x.Hash", 16), fixed("y.Hash", 16), true, true),
        (fixed("Hash", 16), fixed("Digest", 16), false, false),
        (fixed("x.Hash", 16), with(fixed("x.Digest", 16), "aliases", json!(["Hash"])), true, false),
        (fixed("x.Hash", 16), with(fixed("y.Digest", 16), "aliases", json!(["x.Hash"])), true, false),
        (fixed("x.Hash", 16), with(fixed("y.Digest", 16), "aliases", json!(["Hash"])), false, false),
        (fixed("y.Hash", 2), json!([fixed("x.Hash", 1), fixed("y.Hash", 2)]), true, false),
    ] {
        let [old, new] = [old, new].map(|it| holding("Order", it));
        assert_verdict(&new, &old, (!is_backward).then_some("field \"it\""));
        assert_verdict(&old, &new, (!is_forward).then_some("field \"it\""));
    }
}

#[test]
fn a_change_of_a_records_fields_has_a_verdict_in_each_direction() {
    let id = json!({"name": "id", "type": "long"});
    let note = json!({"name": "note", "type": "string"});
    let key = json!({"name": "key", "type": "long"});
    let renamed = with(key.clone(), "aliases", json!(["id"]));
    for (old, new, backward, forward) in [
        (json!([id, note]), json!([note, id]), None, None),
        (json!([id]), json!([id, note]), Some("\"it.note\""), None),
        (json!([id]), json!([id, with(note.clone(), "default", json!(""))]), None, None),
        (json!([id]), json!([with(id.clone(), "doc", json!("The id."))]), None, None),
        (json!([id]), json!([key]), Some("\"it.key\""), Some("\"it.id\"")),
        (json!([id]), json!([renamed]), None, Some("\"it.id\"")),
        (json!([id, key]), json!([renamed]), Some("matches both"), Some("\"it.id\"")),
    ] {
        let [old, new] = [old, new].map(|it| holding("Order", json!(["null", record("Line", it)])));
        assert_verdict(&new, &old, backward);
        assert_verdict(&old, &new, forward);
    }
}

#[test]
fn recursive_types_are_compared() {
    let tree =
        |leaf| record("Tree", json!([{"name": "below", "type": array(json!("Tree"))}, {"name": "leaf", "type": leaf}]));
    assert_verdict(&tree("long"), &tree("int"), None);
    assert_verdict(&tree("int"), &tree("long"), Some("field \"leaf\": the writer's long cannot be read as int"));
}

#[test]
fn what_counted_on_a_branch_that_failed_is_compared_again() {
    let node = |name, link, size| record(name, json!([{"name": "link", "type": link}, {"name": "size", "type": size}]));
    let link = |to| holding("x.Link", array(json!(to)));
    let top = |first| record("Top", json!([{"name": "first", "type": first}, {"name": "second", "type": "x.Link"}]));
    let reader = top(json!([node("x.Node", link("x.Node"), "int"), record("y.Node", json!([]))]));
    assert_verdict(&reader, &top(node("x.Node", link("x.Node"), "long")), Some("field \"second.it\""));
}

#[test]
fn each_broken_field_has_a_reason() {
    let pair = |kind| schema(&record("A", json!([{"name": "a", "type": kind}, {"name": "b", "type": kind}])));
    assert_eq!(pair("int").breaks(&pair("long")).len(), 2);
}

#[test]
fn a_new_field_needs_a_default_that_fits_its_type() {
    let inner = record("B", json!([{"name": "a", "type": "int"}, {"name": "b", "type": "int", "default": 0}]));
    // The type, a default that fits, and one that does not.
    for (kind, good, bad) in [
        (json!("long"), json!(1), json!("abc")),
        (json!("int"), json!(-1), json!(1u64 << 31)),
        (json!("string"), json!(""), json!(null)),
        (json!("boolean"), json!(true), json!("true")),
        (json!("float"), json!(1), json!(null)),
        (json!("double"), json!("1.5"), json!("abc")),
        (json!(["null", "string"]), json!("a"), json!(1)),
        (symbols("E", &["X"]), json!("X"), json!("Y")),
        (array(json!("int")), json!([1]), json!([1, "a"])),
        (json!({"type": "map", "values": "int"}), json!({}), json!({"a": null})),
        (inner, json!({"a": 1, "odd": 1}), json!({"b": 1})),
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 4}), json!("\0"), json!(0)),
        (json!({"type": "string", "logicalType": "uuid"}), json!(""), json!(0)),
    ] {
        let [good, bad] = [good, bad].map(|it| record("A", json!([{"name": "it", "type": kind, "default": it}])));
        let old = record("A", json!([]));
        assert_verdict(&good, &old, None);
        assert_verdict(&bad, &old, Some("\"it\": the writer does not have it, and the reader's default does not fit"));
        assert_verdict(&old, &bad, None);
        assert_verdict(&bad, &good, None);
    }
}
