//! Schemas that are written in JSON.

use serde_json::Value;

use crate::format::SCHEMA_DEPTH_MAX;
use crate::plain::plain_json;

pub(crate) fn parse_json(text: &str) -> Result<Value, String> {
    let too_deep = || format!("it nests deeper than the limit of {SCHEMA_DEPTH_MAX}");
    let mut depth = 0usize;
    for (character, _) in quoted(text).filter(|(_, is_quoted)| !is_quoted) {
        depth = match character {
            '{' | '[' if depth == SCHEMA_DEPTH_MAX => return Err(too_deep()),
            '{' | '[' => depth + 1,
            '}' | ']' => depth.saturating_sub(1),
            _ => depth,
        };
    }
    plain_json(text.as_bytes())
}

/// Valid JSON without its white space. Keys keep their order, and numbers their digits.
pub(crate) fn compact(json: &str) -> String {
    quoted(json).filter(|(character, is_quoted)| *is_quoted || !character.is_whitespace()).map(|(it, _)| it).collect()
}

/// Each character, and whether it is inside a string.
fn quoted(json: &str) -> impl Iterator<Item = (char, bool)> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    json.chars().map(move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        (character, is_quoted)
    })
}
