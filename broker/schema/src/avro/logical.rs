//! The logical types that matter in JSON or in columns. They change neither which payloads are valid nor what is compatible.

use std::f64::consts::LOG10_2;

use serde_json::{Map, Value};

use crate::decimal::{DIGITS_MAX, Decimal};
use crate::typed::Type as Column;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logical {
    Decimal(Decimal),
    Uuid,
    Date,
    /// A time or a timestamp, and how many microseconds its unit has.
    Time {
        column: Column,
        micros: i64,
    },
}

impl Logical {
    /// `None` for an invalid annotation too, which the specification says to ignore.
    pub(super) fn of(object: &Map<String, Value>) -> Option<Logical> {
        let whole = |key| u32::try_from(object.get(key)?.as_u64()?).ok();
        let time = |column, micros| Some(Logical::Time { column, micros });
        let precision_max = match (object.get("logicalType")?.as_str()?, object.get("type")?.as_str()?) {
            ("uuid", "string") => return Some(Logical::Uuid),
            ("uuid", "fixed") if whole("size") == Some(16) => return Some(Logical::Uuid),
            ("date", "int") => return Some(Logical::Date),
            ("time-millis", "int") => return time(Column::Time, 1000),
            ("time-micros", "long") => return time(Column::Time, 1),
            ("timestamp-millis", "long") => return time(Column::Timestamp, 1000),
            ("timestamp-micros", "long") => return time(Column::Timestamp, 1),
            ("local-timestamp-millis", "long") => return time(Column::LocalTimestamp, 1000),
            ("local-timestamp-micros", "long") => return time(Column::LocalTimestamp, 1),
            ("decimal", "bytes") => u32::MAX,
            ("decimal", "fixed") => ((8.0 * f64::from(whole("size")?) - 1.0) * LOG10_2) as u32,
            _ => return None,
        };
        let precision = whole("precision").filter(|it| (1..=precision_max).contains(it))?;
        let scale = if object.contains_key("scale") { whole("scale")? } else { 0 };
        (scale <= precision).then_some(Logical::Decimal(Decimal { precision, scale }))
    }

    /// `None` for a decimal with more digits than a column has.
    pub(super) fn column(self) -> Option<Column> {
        match self {
            Logical::Decimal(Decimal { precision, scale }) => {
                (precision <= DIGITS_MAX).then_some(Column::Decimal { precision: precision as u8, scale: scale as u8 })
            }
            Logical::Uuid => Some(Column::String),
            Logical::Date => Some(Column::Date),
            Logical::Time { column, .. } => Some(column),
        }
    }
}

/// Big-endian, in `size` bytes, or else in as few as hold it.
pub fn twos_complement(number: i128, size: Option<usize>) -> Vec<u8> {
    let bits = 129 - (number ^ (number >> 127)).leading_zeros() as usize;
    let mut bytes = number.to_le_bytes().to_vec();
    bytes.resize(size.unwrap_or(bits.div_ceil(8)), (number >> 127) as u8);
    bytes.reverse();
    bytes
}
