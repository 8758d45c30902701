//! JSON values as JSON Schema sees them: their types, their order and their size.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::{Number, Value};

/// A set of the types below.
pub(super) type Types = u8;
pub(super) const NULL: Types = 1;
pub(super) const BOOLEAN: Types = 2;
pub(super) const INTEGER: Types = 4;
pub(super) const FRACTION: Types = 8;
pub(super) const STRING: Types = 16;
pub(super) const ARRAY: Types = 32;
pub(super) const OBJECT: Types = 64;
pub(super) const NUMBER: Types = INTEGER | FRACTION;
pub(super) const EVERY_TYPE: Types = 127;

pub(super) const TYPE_NAMES: [(&str, Types); 7] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("integer", INTEGER),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];

pub(super) fn type_names(types: Types) -> Vec<&'static str> {
    let types = if types & FRACTION == 0 { types } else { types & !INTEGER };
    let named = TYPE_NAMES.iter().filter(|(_, it)| types & if *it == NUMBER { FRACTION } else { *it } != 0);
    named.map(|(name, _)| *name).collect()
}

pub(super) fn type_of(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() != 0.0) => FRACTION,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

/// A total order, in which 1 equals 1.0.
pub(super) fn order(left: &Value, right: &Value) -> Ordering {
    // The integer tells apart those that round to one float. Adding zero turns -0.0 into 0.0.
    let exact = |number: &Number| {
        let float = number.as_f64().unwrap_or_default() + 0.0;
        (float, number.as_i128().unwrap_or(float as i128))
    };
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Number(left), Value::Number(right)) => {
            exact(left).partial_cmp(&exact(right)).unwrap_or(Ordering::Equal)
        }
        (Value::Array(left), Value::Array(right)) => {
            let mut items = left.iter().zip(right).map(|(left, right)| order(left, right));
            items.find(|it| it.is_ne()).unwrap_or(left.len().cmp(&right.len()))
        }
        (Value::Object(left), Value::Object(right)) => {
            let mut members = left.iter().zip(right).map(|(l, r)| l.0.cmp(r.0).then_with(|| order(l.1, r.1)));
            members.find(|it| it.is_ne()).unwrap_or(left.len().cmp(&right.len()))
        }
        _ => type_of(left).cmp(&type_of(right)),
    }
}

pub(super) fn has(sorted: &[Value], value: &Value) -> bool {
    sorted.binary_search_by(|it| order(it, value)).is_ok()
}

/// How many steps it takes to look at all of a value.
pub(super) fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text_size(text),
        Value::Array(items) => 1 + items.iter().map(size).sum::<usize>(),
        Value::Object(members) => 10 + members.iter().map(|(key, it)| text_size(key) + size(it)).sum::<usize>(),
        _ => 1,
    }
}

pub(super) fn text_size(text: &str) -> usize {
    1 + text.len() / 32
}

/// The start of a name or a pattern, which can be as long as a schema.
pub(super) fn brief(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(100)];
    if start.len() < text.len() { format!("{start}...") } else { text.into() }
}

/// A key as part of a JSON pointer.
pub(super) fn token(key: &str) -> String {
    brief(key).replace('~', "~0").replace('/', "~1")
}

/// Of valid, compact JSON. Numbers keep their digits, which a parsed value would round.
pub(super) fn with_sorted_keys(mut json: &str) -> String {
    take_sorted(&mut json)
}

fn take_sorted(json: &mut &str) -> String {
    if json.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(json).into_iter::<Value>();
        let string = strings.next().and_then(Result::ok).unwrap_or_default();
        *json = &json[strings.byte_offset()..];
        return string.to_string();
    }
    if !json.starts_with(['{', '[']) {
        let (scalar, rest) = json.split_at(json.find([',', '}', ']']).unwrap_or(json.len()));
        *json = rest;
        return scalar.into();
    }
    let is_object = json.starts_with('{');
    let mut members = BTreeMap::new();
    let mut items = Vec::new();
    while let Some(rest) = json.strip_prefix(['{', '[', ',']) {
        *json = rest;
        let first = take_sorted(json);
        if let Some(rest) = json.strip_prefix(':') {
            *json = rest;
            members.insert(first, take_sorted(json));
        } else {
            items.push(first);
        }
    }
    *json = json.get(1..).unwrap_or_default();
    items.extend(members.iter().map(|(key, value)| format!("{key}:{value}")));
    if is_object { format!("{{{}}}", items.join(",")) } else { format!("[{}]", items.join(",")) }
}
