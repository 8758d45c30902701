//! The syntax of `java.util.Properties`. An error never quotes the text.
//!
//! The crate `java-properties` differs from Java: it refuses surrogate pairs and a comment such as `# C:\users`, and
//! drops a last line that ends in a backslash.

use anyhow::Context;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Debug)]
pub(super) struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
}

pub(super) fn parse(text: &str) -> anyhow::Result<Vec<Property>> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\r', '\n']).map(|line| line.trim_start_matches(BLANKS)));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.find(|(_, text)| !text.is_empty() && !text.starts_with(['#', '!'])) {
        let mut whole = first.to_owned();
        while whole.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            whole.pop();
            whole.extend(lines.next().map(|(_, text)| text));
        }
        let (key, value) = split(&whole);
        let (key, value) = unescape(key).zip(unescape(value)).with_context(|| {
            format!(r"line {line}: \u is not followed by a character's four hex digits; write a backslash as \\")
        })?;
        properties.push(Property { line, key, value });
    }
    Ok(properties)
}

/// A key ends at the first blank, `=` or `:` that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c| {
        let ends = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match (c == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                let unit = (0..4).try_fold(0_u32, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                units.push(unit as u16);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            escaped => escaped.unwrap_or(c),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
