//! A first pass over .proto source, which refuses what would cost the parser too much stack or memory.

use super::limits::{DECLARATIONS_MAX, NAME_BYTES_MAX, NESTING_MAX, at_most, too_deep};

pub(super) const NO_EDITIONS: &str = "Protobuf editions are not supported; use the syntax proto2 or proto3";

#[derive(Default)]
struct Scan {
    closers: Vec<char>,
    declarations: usize,
    /// The bytes of the words since the last punctuation. A dotted name may have spaces in it.
    words_bytes: usize,
    /// The ranges so far of an `extensions` statement.
    ranges: usize,
}

/// The source with its comments blanked, so that the parser meets exactly the brackets that were counted here.
pub(super) fn scan(source: &str) -> Result<String, String> {
    let mut scan = Scan::default();
    let mut code = String::with_capacity(source.len());
    let mut rest = source.trim_start_matches('\u{feff}');
    while !rest.is_empty() {
        let at_line = |reason| format!("line {}: {reason}", code.matches('\n').count() + 1);
        let (token, after) = rest.split_at(token_bytes(rest).map_err(at_line)?);
        if token.starts_with("//") || token.starts_with("/*") {
            code.extend(token.chars().map(|it| if it == '\n' { it } else { ' ' }));
        } else if token == "edition" && scan.declarations == 0 && scan.words_bytes == 0 {
            return Err(NO_EDITIONS.into());
        } else {
            scan.take(token).map_err(at_line)?;
            code.push_str(token);
        }
        rest = after;
    }
    Ok(code)
}

pub(super) fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn token_bytes(rest: &str) -> Result<usize, String> {
    match rest.as_bytes() {
        [b'/', b'/', ..] => Ok(rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'*', ..] => rest[2..].find("*/").map(|end| end + 4).ok_or_else(|| "a comment has no end".into()),
        [quote @ (b'"' | b'\''), inside @ ..] => {
            let mut is_escaped = false;
            let end = inside.iter().take_while(|byte| **byte != b'\n').position(|byte| {
                let is_end = byte == quote && !is_escaped;
                is_escaped = *byte == b'\\' && !is_escaped;
                is_end
            });
            end.map(|end| end + 2).ok_or_else(|| "a string has no end".into())
        }
        [first, ..] if is_word(char::from(*first)) => Ok(rest.find(|it| !is_word(it)).unwrap_or(rest.len())),
        _ => Ok(rest.ceil_char_boundary(1)),
    }
}

impl Scan {
    fn take(&mut self, token: &str) -> Result<(), String> {
        let first = token.chars().next().unwrap_or(' ');
        match first {
            ' ' | '\t'..='\r' => return Ok(()),
            _ if is_word(first) || first == '.' => {
                self.ranges = self.ranges.max(usize::from(token == "extensions"));
                self.words_bytes += token.len();
                // A label, a type and a name can follow each other.
                return at_most(self.words_bytes / 3, NAME_BYTES_MAX, "bytes in a name");
            }
            // The parser would copy the options for each range.
            '[' if self.ranges > 1 => return Err("an extensions statement with options has a limit of 1 range".into()),
            '{' => self.closers.push('}'),
            '[' => self.closers.push(']'),
            '<' => self.closers.push('>'),
            '(' => self.closers.push(')'),
            '}' | ']' | '>' | ')' if self.closers.pop() == Some(first) => {}
            ',' | ';' | '=' | ':' | '-' | '+' | '/' | '"' | '\'' => {}
            _ => return Err(format!("{first:?} is not expected here")),
        }
        self.words_bytes = 0;
        self.ranges = if matches!(first, ',' | '-') && self.ranges > 0 { self.ranges + 1 } else { 0 };
        self.declarations += usize::from(matches!(first, '{' | ',' | ';'));
        if self.closers.len() > NESTING_MAX {
            return Err(too_deep(NESTING_MAX));
        }
        at_most(self.declarations, DECLARATIONS_MAX, "declarations")
    }
}
