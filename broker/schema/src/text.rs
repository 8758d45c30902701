//! Texts of JSON: schemas that are written in it, and records that are printed in it.

use std::io;

use serde_json::Value;

use crate::limits::SCHEMA_DEPTH_MAX;
use crate::plain::plain_json;

/// A buffer for JSON with a limit, since escapes and names can make it many times as long as its record.
pub(crate) struct Capped {
    pub(crate) bytes: Vec<u8>,
    bytes_max: usize,
}

impl Capped {
    pub(crate) fn new(bytes_max: usize) -> Capped {
        Capped { bytes: Vec::new(), bytes_max }
    }
}

impl io::Write for Capped {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + more.len() > self.bytes_max {
            return Err(io::Error::other(format!("its JSON is longer than the limit of {} bytes", self.bytes_max)));
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn parse_json(text: &str) -> Result<Value, String> {
    if marks(text).any(|(_, depth, _)| depth > SCHEMA_DEPTH_MAX) {
        return Err(format!("it nests deeper than the limit of {SCHEMA_DEPTH_MAX}"));
    }
    plain_json(text.as_bytes())
}

/// Valid JSON without its white space. Keys keep their order, and numbers their digits.
pub(crate) fn compact(json: &str) -> String {
    quoted(json).filter(|(_, it, is_quoted)| *is_quoted || !it.is_whitespace()).map(|(_, it, _)| it).collect()
}

/// Each mark of punctuation outside the strings, with the depth after it and the text since the last one.
pub(crate) fn marks(json: &str) -> impl Iterator<Item = (char, usize, &str)> {
    let mut depth = 0usize;
    let mut start = 0;
    quoted(json).filter(|(_, _, is_quoted)| !is_quoted).filter_map(move |(index, mark, _)| {
        depth = match mark {
            '{' | '[' => depth + 1,
            '}' | ']' => depth.saturating_sub(1),
            ':' | ',' => depth,
            _ => return None,
        };
        Some((mark, depth, &json[std::mem::replace(&mut start, index + 1)..index]))
    })
}

/// Each character's place, the character, and whether it is inside a string.
pub(crate) fn quoted(json: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    json.char_indices().map(move |(index, character)| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        (index, character, is_quoted)
    })
}
