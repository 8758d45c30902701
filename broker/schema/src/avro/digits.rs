//! The digits of a record's numbers as they were written, since a `Value` keeps only the nearest double.

use std::collections::HashMap;
use std::ptr;

use serde_json::Value;

use crate::text::{self, parse_json};

/// For each number that is held as a double.
pub(super) type Digits = HashMap<*const Value, String>;

/// `json` is what `text` parses to. With its numbers in quotes, the text parses to a tree of the same shape.
pub(super) fn digits(text: &str, json: &Value) -> Result<Digits, String> {
    let mut quoted = String::new();
    let mut is_number = false;
    for (_, character, is_string) in text::quoted(text) {
        let was_number = is_number;
        is_number = !is_string && (matches!(character, '-' | '0'..='9') || was_number && "+.eE".contains(character));
        quoted.extend((is_number != was_number).then_some('"'));
        quoted.push(character);
    }
    quoted.extend(is_number.then_some('"'));
    let mut digits = Digits::new();
    pair(json, parse_json(&quoted)?, &mut digits);
    Ok(digits)
}

fn pair(json: &Value, quoted: Value, digits: &mut Digits) {
    match quoted {
        Value::String(text) if json.is_f64() => drop(digits.insert(ptr::from_ref(json), text)),
        Value::Array(items) => items.into_iter().enumerate().for_each(|(at, it)| pair(&json[at], it, digits)),
        Value::Object(entries) => entries.into_iter().for_each(|(key, it)| pair(&json[key], it, digits)),
        _ => {}
    }
}
