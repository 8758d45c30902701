//! ECMA patterns as expressions of the regex crate, within limits.
//!
//! boon has a conversion of its own, which parses the whole pattern again for each `\d`, `\w` or `\s` and refuses much
//! that ECMA allows. What is converted here leaves it nothing to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look};

use super::value::brief;

const PATTERNS_MAX: usize = 256;
const SOURCE_BYTES_MAX: usize = 4096;
const NESTING_MAX: u32 = 50;
/// The regex crate does not tell how large an expression is, so each is tried under growing limits.
const COMPILED_BYTES: [usize; 5] = [8 << 10, 32 << 10, 128 << 10, 512 << 10, 2 << 20];
const TOTAL_BYTES_MAX: usize = 16 << 20;
/// A class such as `\p{L}` is expanded before any limit applies.
const UNICODE_CLASS_BYTES: usize = 16 << 10;
const SPACE: &str = r"\t-\r \xA0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000\uFEFF";

pub(super) struct Pattern {
    pub source: String,
    /// None if the pattern is legal but the regex crate cannot run it.
    pub regex: Option<Regex>,
    /// The most steps that matching takes for each byte.
    pub width: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Patterns {
    pub by_source: BTreeMap<String, Arc<Pattern>>,
    pub bytes: usize,
    count: usize,
}

impl Patterns {
    /// boon compiles a `pattern` once however often it is used, and one of `patternProperties` for each use.
    pub fn add(&mut self, source: &str, is_shared: bool) -> Result<Arc<Pattern>, String> {
        let pattern = match self.by_source.get(source) {
            Some(known) if is_shared => return Ok(known.clone()),
            Some(known) => known.clone(),
            None => Arc::new(compile(source).map_err(|why| format!("the pattern {} {why}", brief(source)))?),
        };
        self.count += 1;
        self.bytes += pattern.bytes;
        if self.count > PATTERNS_MAX {
            return Err(format!("it has more than the limit of {PATTERNS_MAX} patterns"));
        }
        if self.bytes > TOTAL_BYTES_MAX {
            return Err(format!("its patterns compile to more than the limit of {TOTAL_BYTES_MAX} bytes in all"));
        }
        self.by_source.insert(source.into(), pattern.clone());
        Ok(pattern)
    }
}

fn compile(source: &str) -> Result<Pattern, String> {
    if source.len() > SOURCE_BYTES_MAX {
        return Err(format!("is longer than the limit of {SOURCE_BYTES_MAX} bytes"));
    }
    let mut conversion = Conversion { rest: source, can_run: true };
    let converted = conversion.all();
    let classes = converted.matches(r"\p").count() + converted.matches(r"\P").count();
    let bytes = 16 * converted.len() + classes * UNICODE_CLASS_BYTES;
    let unable = Pattern { source: source.into(), regex: None, width: 0, bytes };
    if !conversion.can_run {
        return Ok(unable);
    }
    let hir = match regex_syntax::ParserBuilder::new().nest_limit(NESTING_MAX).build().parse(&converted) {
        Ok(hir) => hir,
        Err(regex_syntax::Error::Parse(error)) => return Err(format!("is not valid: {}", error.kind())),
        Err(_) => return Ok(unable),
    };
    for limit in COMPILED_BYTES {
        if let Ok(regex) = RegexBuilder::new(&converted).size_limit(limit).build() {
            let width = width(&hir, &mut hir.properties().look_set_prefix().contains(Look::Start));
            return Ok(Pattern { regex: Some(regex), width, bytes: bytes + limit, ..unable });
        }
    }
    let [.., limit] = COMPILED_BYTES;
    Err(format!("compiles to more than the limit of {limit} bytes; say how long a string may be with maxLength"))
}

/// How many states can be live at once. While the match is at one known distance from the start of the text, the copies
/// of a repeated part are live one at a time.
fn width(hir: &Hir, is_aligned: &mut bool) -> usize {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) if !*is_aligned => literal.0.len(),
        HirKind::Literal(_) => 1,
        HirKind::Capture(group) => width(&group.sub, is_aligned),
        HirKind::Concat(parts) => parts.iter().map(|it| width(it, is_aligned)).fold(0, usize::saturating_add),
        HirKind::Alternation(options) => {
            let was_aligned = std::mem::take(is_aligned);
            options.iter().map(|it| width(it, &mut { was_aligned })).fold(0, usize::saturating_add)
        }
        HirKind::Repetition(repeated) => {
            let is_simple = matches!(repeated.sub.kind(), HirKind::Class(_) | HirKind::Literal(_));
            let is_in_step = *is_aligned && is_simple;
            *is_aligned = is_in_step && repeated.max == Some(repeated.min);
            let copies = repeated.max.unwrap_or(repeated.min).max(1) as usize;
            if is_in_step { 1 } else { width(&repeated.sub, &mut false).saturating_mul(copies) }
        }
    }
}

struct Conversion<'a> {
    rest: &'a str,
    can_run: bool,
}

impl<'a> Conversion<'a> {
    fn all(&mut self) -> String {
        let mut out = String::new();
        // This flag is Java's, and common. Folding the case of a large class takes milliseconds, so those are left out.
        if self.eat("(?i)") {
            let large = [r"\p", r"\P", r"\u", r"\D", r"\S", r"\W", "[]", "[^]"];
            self.can_run = self.rest.is_ascii() && !large.iter().any(|it| self.rest.contains(it));
            out += "(?i)";
        }
        while let Some(character) = self.next() {
            match character {
                '\\' if self.eat("b") => out += r"(?-u:\b)",
                '\\' if self.eat("B") => out += r"(?-u:\B)",
                '\\' if self.eat("A") => out += "^",
                '\\' if self.eat("z") => out += "$",
                '\\' => out += &self.escape(),
                '.' => out += r"[^\n\r\u2028\u2029]",
                '[' => out += &self.class(),
                '(' => out += self.group(),
                '{' if !self.is_at_count() => out += r"\{",
                other => out.push(other),
            }
        }
        out
    }

    /// No group captures, since captures only cost memory here.
    fn group(&mut self) -> &'static str {
        if self.rest.starts_with("?<") && !self.rest[2..].starts_with(['=', '!']) {
            self.through('>');
        } else if !self.eat("?:") && self.rest.starts_with('?') {
            self.can_run = false;
        }
        "(?:"
    }

    fn is_at_count(&self) -> bool {
        let is_digit = |it: char| it.is_ascii_digit();
        let after = self.rest.trim_start_matches(is_digit);
        after.len() < self.rest.len()
            && after.strip_prefix(',').unwrap_or(after).trim_start_matches(is_digit).starts_with('}')
    }

    fn class(&mut self) -> String {
        if self.eat("]") {
            return r"[^\x00-\x{10FFFF}]".into();
        } else if self.eat("^]") {
            return r"[\x00-\x{10FFFF}]".into();
        }
        let is_set = |member: &str| ["[", r"\p", r"\P"].iter().any(|it| member.starts_with(it));
        let mut out = String::from(if self.eat("^") { "[^" } else { "[" });
        while !self.eat("]") {
            let Some(first) = self.member() else { return out };
            out += &first;
            if !self.rest.starts_with("-]") && self.eat("-") {
                let last = self.member().unwrap_or_default();
                out += if is_set(&first) || is_set(&last) { r"\-" } else { "-" };
                out += &last;
            }
        }
        out + "]"
    }

    fn member(&mut self) -> Option<String> {
        Some(match self.next()? {
            '\\' if self.eat("b") => r"\x08".into(),
            '\\' => self.escape(),
            other => regex::escape(&other.to_string()),
        })
    }

    fn escape(&mut self) -> String {
        let Some(letter) = self.next() else { return r"\".into() };
        let code = match letter {
            'd' => return "[0-9]".into(),
            'D' => return "[^0-9]".into(),
            'w' => return "[0-9A-Za-z_]".into(),
            'W' => return "[^0-9A-Za-z_]".into(),
            's' => return format!("[{SPACE}]"),
            'S' => return format!("[^{SPACE}]"),
            'p' | 'P' | 'u' if self.rest.starts_with('{') => return format!(r"\{letter}{}", self.through('}')),
            'f' | 'n' | 'r' | 't' | 'v' => return format!(r"\{letter}"),
            '0' if !self.rest.starts_with(|it: char| it.is_ascii_digit()) => Some(0),
            'c' => self.next().filter(char::is_ascii_alphabetic).map(|it| it as u32 % 32),
            'x' => self.hex(2),
            'u' => match self.hex(4) {
                Some(high @ 0xD800..0xDC00) if self.eat(r"\u") => {
                    let low = self.hex(4).filter(|it| (0xDC00..0xE000).contains(it));
                    low.map(|low| 0x10000 + ((high - 0xD800) << 10) + low - 0xDC00)
                }
                code => code,
            },
            _ if letter.is_ascii_alphanumeric() => None,
            _ => Some(letter.into()),
        };
        let character = code.and_then(char::from_u32);
        self.can_run &= character.is_some();
        regex::escape(&character.unwrap_or_default().to_string())
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        (0..digits).try_fold(0, |code, _| Some(code * 16 + self.next()?.to_digit(16)?))
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn through(&mut self, end: char) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(end).map_or(self.rest.len(), |at| at + 1));
        self.rest = rest;
        taken
    }
}
