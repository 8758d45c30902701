//! A record as typed columns, in the types that Parquet and Iceberg share. Each format has its own `typed` module.
//!
//! | module | holds |
//! |---|---|
//! | `builder` | making a root's fields, within their limits |
//! | `budget` | what one record may still take, and what its datum lacks |

mod budget;
mod builder;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use self::budget::Budget;
pub use self::budget::{TYPED_BYTES_MAX, TYPED_VALUES_MAX};
pub(crate) use self::builder::Builder;
pub use self::builder::{FIELDS_DEPTH_MAX, FIELDS_MAX};

pub const DAY_MICROS: i64 = 86_400_000_000;
/// The years 1 to 9999, in days from 1970. Some readers fail a whole query for one value outside them.
pub const READABLE_DAYS: Range<i64> = -719_162..2_932_897;

/// A `Timestamp` is an instant in UTC, and a `LocalTimestamp` has no time zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp,
    LocalTimestamp,
    String,
    Binary,
    Struct,
    List,
    Map,
}

/// Every field may be null, but for a map's key.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    /// As the schema spells it. It is `element` under a list, `key` or `value` under a map, and empty for a root.
    pub name: String,
    /// What stays when the field is renamed. Only Protobuf has it: `shop.Order#3`.
    pub identity: Option<String>,
    /// Avro's other names for the field.
    pub aliases: Vec<String>,
    pub kind: Type,
    /// A struct's members, of which there is at least one; a list's element; or a map's key and value.
    pub children: Vec<Field>,
}

/// Always of its field's type, whatever the payload was.
#[derive(Debug, Clone, PartialEq)]
pub enum Datum<'a> {
    Null,
    /// A boolean as 0 or 1, an int, a long, a date in days, or a time or a timestamp in microseconds.
    Integer(i64),
    /// A float or a double.
    Float(f64),
    /// Unscaled, and within the precision.
    Decimal(i128),
    /// Binary, or a string in UTF-8.
    Bytes(Cow<'a, [u8]>),
    /// A struct's members, where those missing at the end are null; a list's items; or a map's key, value, key...
    Group(Vec<Datum<'a>>),
}

#[derive(Debug)]
pub struct Typed<'a> {
    /// Tells the roots of one schema apart. Only Protobuf has several, one for each message.
    pub message: usize,
    pub root: &'a Field,
    pub datum: Datum<'a>,
    /// Why `datum` does not hold all that the record does.
    pub lacks: Option<String>,
}

impl Field {
    /// It has no name until `Builder::named` gives it one.
    pub(crate) fn of(kind: Type) -> Field {
        Field { name: String::new(), identity: None, aliases: Vec::new(), kind, children: Vec::new() }
    }

    /// How many fields it has at all depths.
    fn descendants(&self) -> usize {
        self.children.iter().map(|it| 1 + it.descendants()).sum()
    }
}

impl<'a> Datum<'a> {
    /// In the order of the keys. Of entries with the same key the last wins.
    pub(crate) fn map(mut entries: Vec<[Datum<'a>; 2]>) -> Datum<'a> {
        entries.reverse();
        entries.sort_by(|[left, _], [right, _]| match (left, right) {
            (Datum::Bytes(left), Datum::Bytes(right)) => left.cmp(right),
            (Datum::Integer(left), Datum::Integer(right)) => left.cmp(right),
            (Datum::Decimal(left), Datum::Decimal(right)) => left.cmp(right),
            _ => Ordering::Equal,
        });
        entries.dedup_by(|[left, _], [right, _]| left == right);
        Datum::Group(entries.into_flattened())
    }
}
