//! Protobuf, as .proto source or as a file descriptor in base64.
//!
//! | module | holds |
//! |---|---|
//! | `load`, `imports`, `builtin` | from text to linked descriptors |
//! | `limits`, `scan`, `check` | what is refused before the libraries see it |
//! | `print`, `field`, `options`, `source` | from descriptors to source |
//! | `compatibility` | which changes break a reader |
//! | `indexes`, `table`, `wire` | which message a payload is, and whether it is valid |
//! | `mapping` | records as JSON |
//! | `typed` | records as typed columns |

mod builtin;
mod check;
mod compatibility;
mod field;
mod imports;
mod indexes;
mod limits;
mod load;
mod mapping;
mod options;
mod print;
mod scan;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod typed;
mod wire;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use self::indexes::{Indexes, Meant};
use self::limits::at_most;
use self::load::{Loaded, is_descriptor, load, rewrite};
use self::print::{Order, print};
use self::table::{Layout, Table};
use self::wire::{Walk, Work};
use crate::format::{Format, Referenced};
use crate::limits::{BODY_DEPTH_MAX, SCHEMA_BYTES_MAX};
use crate::typed::Typed;

pub(crate) struct Protobuf {
    text: String,
    loaded: Loaded,
    table: Table,
    indexes: Indexes,
}

impl Protobuf {
    /// The file's descriptor in base64.
    pub(crate) fn serialized(&self) -> String {
        let Loaded { file, imports, .. } = &self.loaded;
        let linked = file.encode_to_vec();
        BASE64_STANDARD.encode(rewrite(&linked, file.name(), imports).unwrap_or(linked))
    }

    fn from_source(text: String, references: &[Referenced]) -> Result<Protobuf, String> {
        let loaded = load(&text, references)?;
        // The canonical and the normalised text must be within the limits too.
        scan::scan(&print(&loaded.file, &loaded.imports, Order::Declared)?)?;
        let table = Table::new(loaded.file.parent_pool());
        let indexes = Indexes::new(&table, &mut loaded.file.messages());
        Ok(Protobuf { text, loaded, table, indexes })
    }

    fn printed(&self, order: Order) -> String {
        print(&self.loaded.file, &self.loaded.imports, order).unwrap_or_else(|_| self.text.clone())
    }

    fn check(&self, layout: &Layout, body: &[u8]) -> Result<(), String> {
        Walk::new(&self.table, BODY_DEPTH_MAX, Work::unlimited()).check(layout, body, 1)
    }

    /// A payload's message and its body. Where the indexes can mean two messages, the body decides.
    fn open<'a>(&self, mut payload: &'a [u8]) -> Result<(&Layout, &'a [u8]), String> {
        let Meant { first, second } = self.indexes.read(&self.table, &mut payload)?;
        let second = second.filter(|it| self.check(first, payload).is_err() && self.check(it, payload).is_ok());
        Ok((second.unwrap_or(first), payload))
    }
}

impl Format for Protobuf {
    fn parse(text: &str, references: &[Referenced]) -> Result<Self, String> {
        if !is_descriptor(text) {
            return Protobuf::from_source(text.into(), references);
        }
        // The registry stores the source, so the schema is what that parses to.
        let source = load(text, references).and_then(|it| print(&it.file, &it.imports, Order::Declared))?;
        let bytes = source.len() + references.iter().map(|it| it.name.len() + it.text.len()).sum::<usize>();
        at_most(bytes, SCHEMA_BYTES_MAX, "bytes as source, with its references")?;
        Protobuf::from_source(source, references).map_err(|reason| format!("as source, {reason}"))
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn canonical(&self) -> String {
        self.printed(Order::Declared)
    }

    fn normalized(&self) -> String {
        self.printed(Order::Sorted)
    }

    fn weight(&self) -> usize {
        self.text.len() + self.loaded.weight
    }

    fn breaks(&self, writer: &Self) -> Vec<String> {
        compatibility::breaks(&self.loaded.file, &writer.loaded.file)
    }

    fn record_name(&self, payload: &[u8]) -> Result<String, String> {
        Ok(self.open(payload)?.0.descriptor.full_name().into())
    }

    fn validate(&self, payload: &[u8]) -> Result<(), String> {
        let (layout, body) = self.open(payload)?;
        self.check(layout, body)
    }

    fn decode(&self, payload: &[u8]) -> Result<String, String> {
        let (layout, body) = self.open(payload)?;
        mapping::to_json(&self.table, layout, body)
    }

    fn typed<'a>(&'a self, payload: &'a [u8]) -> Result<Typed<'a>, String> {
        let (layout, body) = self.open(payload)?;
        typed::typed(&self.table, layout, body)
    }

    fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>, String> {
        let message = indexes::choose(&self.loaded.file, message)?;
        let body = mapping::from_json(&self.table, &message, json)?;
        // The mapping does not know of required fields.
        self.table.named(message.full_name()).map_or(Ok(()), |layout| self.check(layout, &body))?;
        Ok([indexes::write(&message), body].concat())
    }
}
