//! Patterns that clients send, which are in RE2/J's dialect and must match a whole name.

mod re2j;
#[cfg(test)]
mod tests;

use regex::{Regex, RegexBuilder};
use sakia_protocol::{Failure, ResponseError};

const PATTERN_BYTES_MAX: usize = 32 << 10;
const COMPILED_BYTES_MAX: usize = 2 << 20;

#[derive(Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// For topics' names. They are ASCII, and a pattern that knows it compiles to much less.
    pub fn of_topics(pattern: &str) -> Result<Pattern, Failure> {
        Pattern::compile(pattern, r"\x00-\x7f")
    }

    /// For names that may hold any character.
    pub fn of_ids(pattern: &str) -> Result<Pattern, Failure> {
        Pattern::compile(pattern, "")
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    fn compile(pattern: &str, alphabet: &str) -> Result<Pattern, Failure> {
        let invalid = |reason: &str| {
            let message = format_args!("the pattern `{pattern:.100}` is not a valid regular expression: {reason}");
            Failure::new(ResponseError::InvalidRegularExpression, message)
        };
        if pattern.len() > PATTERN_BYTES_MAX {
            return Err(invalid(&format!("it has more than {PATTERN_BYTES_MAX} bytes")));
        }
        let translated = re2j::translate(pattern, alphabet).map_err(invalid)?;
        let built = RegexBuilder::new(&format!(r"\A(?:{translated})\z")).size_limit(COMPILED_BYTES_MAX).build();
        // The last line is the reason; those above it repeat the translation.
        built.map(Pattern).map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))
    }
}
