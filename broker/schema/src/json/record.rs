//! A payload as JSON, within limits on its depth and on the memory that it takes once parsed.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::limits::BODY_DEPTH_MAX;
use crate::plain::plain_json;

/// A value takes up to 64 bytes.
const VALUES_MAX: usize = 1_000_000;
/// Even the smallest object takes a node of a B-tree.
const VALUES_FOR_AN_OBJECT: usize = 10;

/// Builds no value and does not recurse, so it needs no limits.
pub(super) fn text(payload: &[u8]) -> Result<&str, String> {
    let text = str::from_utf8(payload).map_err(|error| format!("it is not JSON: {error}"))?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| format!("it is not JSON: {error}"))?;
    Ok(text)
}

pub(super) fn parse(payload: &[u8]) -> Result<Value, String> {
    let mut depth = 0usize;
    let mut values = 0;
    let mut bytes = payload.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|it| matches!(it, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'{' | b'[' if depth == BODY_DEPTH_MAX => {
                return Err(format!("it nests deeper than the limit of {BODY_DEPTH_MAX}"));
            }
            b'{' | b'[' => {
                depth += 1;
                values += if *byte == b'{' { VALUES_FOR_AN_OBJECT } else { 2 };
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    if values > VALUES_MAX {
        return Err(format!(
            "it has more than the limit of {VALUES_MAX} values, where an object counts as {VALUES_FOR_AN_OBJECT}"
        ));
    }
    plain_json(payload)
}
