use serde_json::json;

use super::{DRAFT_2020, assert_refused, schema, validate};

#[test]
fn a_record_keeps_its_keys_and_digits_both_ways() {
    let any = schema(&json!({"type": "object"}));
    let payload = any.encode("{ \"z\": 1.50,\n \"a\": \"b c\" }", None).unwrap();
    assert_eq!(payload, br#"{"z":1.50,"a":"b c"}"#);
    assert_eq!(any.decode(&payload).unwrap().as_bytes(), payload);
}

#[test]
fn encoding_validates_and_decoding_needs_only_json() {
    let order = schema(&json!({"required": ["id"]}));
    assert_refused(order.encode("{}", None), "/id is required");
    assert_eq!(order.decode(b"{ }").unwrap(), "{}");
    for bad in [&b""[..], b"{", b"1 2", b"\"\xff\"", b"\"\\"] {
        assert_refused(order.decode(bad), "not JSON");
        assert_refused(order.validate(bad), "not JSON");
    }
}

#[test]
fn a_reason_gives_the_pointer_and_the_rule_but_not_the_value() {
    let nullable = json!({"oneOf": [{"type": "null"}, {"properties": {"b": {"maxLength": 2}}}]});
    for (rule, value, reason) in [
        (json!({"type": "integer"}), json!("secret"), "/a must be of type integer, not string"),
        (json!({"enum": ["x"]}), json!("secret"), "/a is not a value that enum or const allows"),
        (json!({"pattern": "^\\d+$"}), json!("secret"), "/a does not match the pattern ^\\d+$"),
        (json!({"format": "email"}), json!("secret"), "/a does not have the format email"),
        (json!({"maximum": 5}), json!(77), "/a breaks maximum 5"),
        (json!({"multipleOf": 0.01}), json!(19.999), "/a breaks multipleOf 0.01"),
        (json!({"uniqueItems": true}), json!([[1], 2, [1.0]]), "/a has equal items, against uniqueItems"),
        (json!({"items": [{}], "additionalItems": false}), json!([1, 2]), "/a/1 is not allowed by the schema"),
        (json!({"additionalProperties": false}), json!({"b": 1}), "/a/b is not allowed: additionalProperties is false"),
        (json!({"anyOf": [{"minimum": 5}, {"maximum": 1}]}), json!(3), "/a matches no option of anyOf"),
        (nullable, json!({"b": "secret"}), "/a/b breaks maxLength 2"),
    ] {
        assert_eq!(validate(&schema(&json!({"properties": {"a": rule}})), &json!({"a": value})).unwrap_err(), reason);
    }
}

#[test]
fn a_price_is_a_multiple_exactly_when_its_cents_are() {
    let price = |cents: i32| f64::from(cents) / 100.0;
    let steps: Vec<_> = (1..=120).map(|step| json!({"multipleOf": price(step)})).collect();
    let all = schema(&json!({"$schema": DRAFT_2020, "prefixItems": steps}));
    for step in [1, 2, 5, 7, 11, 15, 25, 100, 101, 120] {
        for cents in -130..130 {
            let mut record = vec![0.0; step as usize];
            record[step as usize - 1] = price(cents);
            let reason = format!("/{} breaks multipleOf {}", step - 1, json!(price(step)));
            assert_eq!(validate(&all, &json!(record)).err(), (cents % step != 0).then_some(reason), "{cents}");
        }
    }
}

#[test]
fn multiples_are_exact_at_any_size_and_only_numbers_are_divided() {
    for (value, divisor, is_multiple) in [
        (json!(9_007_199_254_740_993_u64), json!(2), false),
        (json!(u64::MAX), json!(0.15), true),
        (json!(1500), json!(300), true),
        (json!(1e308), json!(0.123_456_789), false),
        (json!(1e308), json!(5e-324), true),
        (json!(5e-324), json!(1e308), false),
        (json!("0.1"), json!(3), true),
    ] {
        let verdict = validate(&schema(&json!({"multipleOf": divisor})), &value);
        assert_eq!(verdict.is_ok(), is_multiple, "{value} of {divisor}");
    }
}

#[test]
fn unevaluated_properties_see_through_references() {
    let base = json!({"properties": {"id": {}}});
    let closed = schema(
        &json!({"$schema": DRAFT_2020, "$ref": "#/$defs/base", "unevaluatedProperties": false, "$defs": {"base": base}}),
    );
    validate(&closed, &json!({"id": 1})).unwrap();
    assert_refused(validate(&closed, &json!({"id": 1, "more": 2})), "/more");
}

#[test]
fn patterns_mean_what_they_do_in_ecma() {
    for (pattern, good, bad) in [
        (r"^[\w.-]{1,255}$", "a.b-c", "é"),
        (r"^[\w-.+]+@([\w-]+\.)+[a-zA-Z]{2,63}$", "a+b@c.example", "a@b"),
        (r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "01234567-89ab-cdef-0123-456789abcdef", "0"),
        (r"^.{1,1000}$", "é", "a\rb"),
        (r"^\p{Lu}\d\s\S$", "É1\u{a0}x", "É٣ x"),
        (r"^{(?<name>[[&~])}\/\<$", "{[}/<", "{a}/<"),
        (r"^\cJ\x41\uD83D\uDE00[^]$", "\nA😀\n", "\nA😀"),
        (r"\ba\Bb", "éab", "cab"),
        (r"(?i)^[a-c]\w$", "Bx", "Dx"),
    ] {
        let parsed = schema(&json!({"pattern": pattern}));
        assert_eq!(validate(&parsed, &json!(good)), Ok(()), "{pattern}");
        assert_refused(validate(&parsed, &json!(bad)), "does not match");
    }
}

#[test]
fn a_pattern_that_cannot_be_run_refuses_the_records_that_meet_it() {
    for pattern in [r"^(?=.*\d).+$", r"(?<!a)b", r"(a)\1"] {
        let values = schema(&json!({"properties": {"code": {"not": {"pattern": pattern}}}}));
        validate(&values, &json!({"other": "aa"})).unwrap();
        assert_refused(validate(&values, &json!({"code": "aa"})), pattern);
        assert_refused(validate(&schema(&json!({"patternProperties": {pattern: false}})), &json!({"aa": 1})), pattern);
    }
}
