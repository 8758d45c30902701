//! What the first run fixes for a target, and which bytes count as text and as JSON.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Binary,
    Text,
    Json,
    /// Typed by the schema that each one names.
    Schema,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    #[default]
    Parquet,
    Iceberg,
}

/// What a table is partitioned by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Day,
    Hour,
}

/// A stored format. All the files of a target share them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formats {
    #[serde(default, rename = "format", skip_serializing_if = "is_default")]
    pub output: Output,
    pub key_format: Format,
    pub value_format: Format,
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition_by: Period,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Formats {
    /// Of the key, and of the value.
    pub(crate) fn sides(self) -> [Format; 2] {
        [self.key_format, self.value_format]
    }

    pub(crate) fn is_iceberg(self) -> bool {
        self.output == Output::Iceberg
    }
}

impl Output {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Output::Parquet => "parquet",
            Output::Iceberg => "iceberg",
        }
    }
}

impl Period {
    /// As Iceberg calls the transform.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Period::Day => "day",
            Period::Hour => "hour",
        }
    }

    /// Counts from 1970.
    pub(crate) fn of(self, timestamp_ms: i64) -> i32 {
        const HOUR_MS: i64 = 3_600_000;
        timestamp_ms.div_euclid(if self == Period::Day { 24 * HOUR_MS } else { HOUR_MS }) as i32
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Binary => "binary",
            Format::Text => "text",
            Format::Json => "json",
            Format::Schema => "schema",
        }
    }

    /// Readers refuse a whole file for one cell that is not of its column's type.
    pub(crate) fn admits(self, bytes: &[u8]) -> bool {
        match self {
            Format::Binary | Format::Schema => true,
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
