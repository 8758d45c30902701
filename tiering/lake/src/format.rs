//! How keys and values are typed, and which bytes are of each type.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Binary,
    Text,
    Json,
}

/// They decide the columns, so all the files of a target share them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Formats {
    pub key_format: Format,
    pub value_format: Format,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Binary => "binary",
            Format::Text => "text",
            Format::Json => "json",
        }
    }

    /// Readers refuse a whole file for one cell that is not of its column's type.
    pub(crate) fn admits(self, bytes: &[u8]) -> bool {
        match self {
            Format::Binary => true,
            Format::Text => str::from_utf8(bytes).is_ok(),
            Format::Json => str::from_utf8(bytes)
                .is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok() && pairs_surrogates(text)),
        }
    }
}

/// JSON's grammar lets an escape name half a character, and DuckDB does not. `json` must follow the grammar.
fn pairs_surrogates(json: &str) -> bool {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix('u')?.get(..4)?, 16).ok();
    let mut rest = json;
    while let Some((_, escape)) = rest.split_once('\\') {
        let second = || unit(escape.get(5..)?.strip_prefix('\\')?);
        let length = match unit(escape) {
            Some(0xd800..0xdc00) if matches!(second(), Some(0xdc00..0xe000)) => 11,
            Some(0xd800..0xe000) => return false,
            _ => 1,
        };
        rest = escape.get(length..).unwrap_or_default();
    }
    true
}
