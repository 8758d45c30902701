//! Avro, with the rules of its Java library, which Confluent's registry uses.
//!
//! | module | holds |
//! |---|---|
//! | `name`, `types` | a parsed schema |
//! | `parse` | from a text to its types and its canonical form |
//! | `resolve` | whether one schema reads what another wrote |
//! | `read`, `write`, `scalar` | from a payload to JSON, and back |
//! | `logical`, `digits` | decimals, UUIDs and times, and numbers as they were written |
//! | `typed` | records as typed columns |

mod digits;
mod logical;
mod name;
mod parse;
mod read;
mod resolve;
mod scalar;
#[cfg(test)]
mod tests;
mod typed;
mod types;
mod write;

use std::sync::OnceLock;

pub use self::logical::twos_complement;
pub(crate) use self::parse::flatten;
use self::types::Types;
use crate::format::{Format, Referenced};
use crate::text::compact;
use crate::typed::{Field, Typed};

pub(crate) struct Avro {
    text: String,
    canonical: String,
    types: Types,
    root: OnceLock<Result<Field, String>>,
}

impl Format for Avro {
    fn parse(text: &str, references: &[Referenced]) -> Result<Self, String> {
        let (types, canonical) = parse::parse(text, references)?;
        Ok(Avro { text: compact(text), canonical, types, root: OnceLock::new() })
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn canonical(&self) -> String {
        self.canonical.clone()
    }

    fn normalized(&self) -> String {
        self.canonical()
    }

    fn weight(&self) -> usize {
        self.text.len() + self.canonical.len() + self.types.weight()
    }

    fn breaks(&self, writer: &Self) -> Vec<String> {
        resolve::breaks(&self.types, &writer.types)
    }

    fn record_name(&self, _: &[u8]) -> Result<String, String> {
        let root = &self.types[self.types.root];
        let name = root.name().ok_or_else(|| format!("the schema's type is {}, which has no name", root.label()))?;
        Ok(name.full().into())
    }

    fn validate(&self, payload: &[u8]) -> Result<(), String> {
        read::validate(&self.types, payload)
    }

    fn decode(&self, payload: &[u8]) -> Result<String, String> {
        read::decode(&self.types, payload)
    }

    fn typed<'a>(&'a self, payload: &'a [u8]) -> Result<Typed<'a>, String> {
        let root = self.root.get_or_init(|| typed::root(&self.types)).as_ref().map_err(String::clone)?;
        Ok(typed::typed(&self.types, root, payload)?)
    }

    fn encode(&self, json: &str, _: Option<&str>) -> Result<Vec<u8>, String> {
        let payload = write::encode(&self.types, json)?;
        // A payload that is past the limits for reading would be refused by a topic that validates.
        self.validate(&payload)?;
        Ok(payload)
    }
}
