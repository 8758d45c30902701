//! A client's JSON as a `Value`.
//!
//! `Value`'s own deserializer takes the key `$serde_json::private::RawValue` for an order to parse its string as JSON.
//! That would hide any depth from the limits, and validate another record than the one that is stored.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub fn plain_json(json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json).map(|Plain(value)| value).map_err(|error| format!("it is not JSON: {error}"))
}

struct Plain(Value);

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Plain, D::Error> {
        deserializer.deserialize_any(Builder).map(Plain)
    }
}

struct Builder;

macro_rules! scalars {
    ($($visit:ident($scalar:ty))*) => {$(
        fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Plain(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Plain(value))) = entries.next_entry()? {
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use crate::{Kind, Schema};

    #[test]
    fn a_string_is_never_parsed_again() {
        let hidden = r#"{"$serde_json::private::Raw\u0056alue":"1"}"#;
        let number = Schema::parse(Kind::Json, r#"{"type":"integer"}"#, &[]).unwrap();
        assert!(number.validate(hidden.as_bytes()).unwrap_err().contains("not object"));
        assert!(Schema::parse(Kind::Avro, r#"{"$serde_json::private::RawValue":"\"int\""}"#, &[]).is_err());
    }
}
