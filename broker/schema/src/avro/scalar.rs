//! Floats and bytes from JSON, and how closely a value must fit its type.

use serde_json::Value;

use crate::fault::{Outcome, fault};

/// A union takes the first branch that fits exactly, and only then one that fits loosely. All that `decode` prints
/// fits exactly, so it never gains a field or loses a digit on the way back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fit {
    Exact,
    /// Allows defaults, rounding, an integer for a float, a string for a decimal, and a value that is wrapped in its branch's name.
    Loose,
}

pub(super) fn not_finite(json: &Value) -> Option<f64> {
    match json.as_str()? {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

pub(super) fn double(json: &Value, fit: Fit) -> Outcome<f64> {
    let number = json.as_f64().filter(|_| fit == Fit::Loose || json.is_f64());
    number.or(not_finite(json)).ok_or_else(|| fault("it must be a number, \"NaN\", \"Infinity\" or \"-Infinity\""))
}

pub(super) fn float(json: &Value, fit: Fit) -> Outcome<f32> {
    let wide = double(json, fit)?;
    if !wide.is_finite() {
        return Ok(wide as f32);
    }
    // A cast would round a second time, and can miss the float that these digits were printed from.
    let narrow = format!("{wide:e}").parse().ok().filter(|it: &f32| it.is_finite());
    let narrow = narrow.filter(|it| fit == Fit::Loose || format!("{it:e}").parse() == Ok(wide));
    narrow.ok_or_else(|| fault("the number is out of a float's range"))
}

pub(super) fn bytes(json: &Value) -> Outcome<Vec<u8>> {
    let bytes = json.as_str().and_then(|text| text.chars().map(|it| u8::try_from(it).ok()).collect());
    bytes.ok_or_else(|| fault("bytes must be a string with one character, up to \\u00ff, for each byte"))
}
