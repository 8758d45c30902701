//! What one record may still take while it is decoded, and what its datum lacks.

use super::{DAY_MICROS, Datum, Field, READABLE_DAYS, Type};
use crate::fault::{Outcome, fault};

/// About how much memory one record may take while it is decoded.
pub const TYPED_BYTES_MAX: usize = 32 << 20;
/// Of the values in one record's lists and maps, nulls among them. `FIELDS_MAX` bounds the others.
pub const TYPED_VALUES_MAX: usize = TYPED_BYTES_MAX / VALUE_BYTES;
/// Twice the size of a datum, since a vector grows by doubling.
const VALUE_BYTES: usize = 64;

pub(crate) struct Budget {
    pub(crate) bytes_left: usize,
    pub(crate) lacks: Option<String>,
}

impl Budget {
    pub(crate) fn new() -> Budget {
        Budget { bytes_left: TYPED_BYTES_MAX, lacks: None }
    }

    /// What each item of a list or a map costs. All its fields count, since a null fills each of their columns too.
    pub(crate) fn item_bytes(collection: &Field) -> usize {
        collection.descendants() * VALUE_BYTES
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Outcome {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(|| {
            let mebibytes = TYPED_BYTES_MAX >> 20;
            fault(format!("as columns it takes more than the limit of {TYPED_VALUES_MAX} values or {mebibytes} MiB"))
        })?;
        Ok(())
    }

    /// How long a text of JSON may get. Its buffer grows by doubling.
    pub(crate) fn json_bytes_max(&self) -> usize {
        self.bytes_left / 2
    }

    /// Bytes that are not a part of the payload.
    pub(crate) fn owned(&mut self, bytes: impl Into<Vec<u8>>) -> Outcome<Datum<'static>> {
        let bytes = bytes.into();
        self.spend(bytes.capacity())?;
        Ok(Datum::Bytes(bytes.into()))
    }

    /// A date or a timestamp, which is `None` if it has overflowed.
    pub(crate) fn moment(&mut self, field: &Field, number: Option<i64>) -> Datum<'static> {
        let units_per_day = if field.kind == Type::Date { 1 } else { DAY_MICROS };
        number.filter(|it| READABLE_DAYS.contains(&it.div_euclid(units_per_day))).map(Datum::Integer).unwrap_or_else(
            || {
                self.lack(field, "it lies outside the years 1 to 9999");
                Datum::Null
            },
        )
    }

    /// Keeps the first reason.
    pub(crate) fn lack(&mut self, field: &Field, reason: &str) {
        self.lacks.get_or_insert_with(|| match field.name.as_str() {
            "" => reason.into(),
            name => format!("field \"{name:.200}\": {reason}"),
        });
    }
}
