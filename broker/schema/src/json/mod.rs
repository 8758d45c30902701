//! JSON Schema, drafts 4 to 2020-12.
//!
//! A schema and its references are read into one graph, which means the same whatever draft it came from. Comparisons
//! work on that graph. boon validates against a rewriting of it, so the work that is counted on the graph beforehand is
//! the work that boon does.
//!
//! | module | holds |
//! |---|---|
//! | `graph`, `value`, `pattern`, `multiples` | subschemas, JSON values, regular expressions, and exact division |
//! | `scope`, `read`, `expansion` | from text to the graph: references, keywords, and the limits on its shape |
//! | `record`, `work`, `rewrite`, `validator` | validation: the record's limits, counting the work, and boon |
//! | `needs`, `rules`, `objects`, `compare` | compatibility: of one subschema's keywords, and of whole graphs |
//! | `typed` | records as typed columns |

mod compare;
mod expansion;
mod graph;
mod multiples;
mod needs;
mod objects;
mod pattern;
mod read;
mod record;
mod rewrite;
mod rules;
mod scope;
#[cfg(test)]
mod tests;
mod typed;
mod validator;
mod value;
mod work;

use std::sync::OnceLock;

use serde_json::Value;

use self::graph::Graph;
use self::validator::Validator;
use crate::format::{Format, Referenced};
use crate::text::{compact, parse_json};
use crate::typed::{Field, Typed};

pub(crate) struct Json {
    text: String,
    title: Option<String>,
    graph: Graph,
    /// Compiled for the first record, since most schemas are only ever served and compared.
    validator: OnceLock<Result<Validator, String>>,
    root: OnceLock<Result<(Field, typed::Plan), String>>,
}

impl Format for Json {
    fn parse(text: &str, references: &[Referenced]) -> Result<Self, String> {
        let root = parse_json(text)?;
        let mut documents = Vec::new();
        for Referenced { name, text } in references {
            documents.push((name.as_str(), parse_json(text).map_err(|why| format!("the reference {name}: {why}"))?));
        }
        let mut graph = read::graph(&root, &documents)?;
        expansion::check(&mut graph)?;
        let title = root.get("title").and_then(Value::as_str).map(String::from);
        Ok(Json { text: compact(text), title, graph, validator: OnceLock::new(), root: OnceLock::new() })
    }

    fn text(&self) -> &str {
        &self.text
    }

    fn canonical(&self) -> String {
        self.text.clone()
    }

    fn normalized(&self) -> String {
        value::with_sorted_keys(&self.text)
    }

    fn weight(&self) -> usize {
        self.text.len() + self.graph.weight()
    }

    fn breaks(&self, writer: &Self) -> Vec<String> {
        compare::breaks(&self.graph, &writer.graph)
    }

    fn record_name(&self, _: &[u8]) -> Result<String, String> {
        self.title.clone().ok_or_else(|| "the schema has no \"title\", which is what names its records".into())
    }

    fn validate(&self, payload: &[u8]) -> Result<(), String> {
        let record = record::parse(payload)?;
        let work = work::count(&self.graph, &record, payload.len())?;
        let validator = self.validator.get_or_init(|| Validator::compile(&self.graph));
        validator.as_ref().map_err(String::clone)?.validate(&self.graph, &record, work)
    }

    fn decode(&self, payload: &[u8]) -> Result<String, String> {
        record::text(payload).map(compact)
    }

    fn typed<'a>(&'a self, payload: &'a [u8]) -> Result<Typed<'a>, String> {
        typed::typed(self.root.get_or_init(|| typed::root(&self.graph)).as_ref().map_err(String::clone)?, payload)
    }

    fn encode(&self, json: &str, _: Option<&str>) -> Result<Vec<u8>, String> {
        let payload = self.decode(json.as_bytes())?.into_bytes();
        self.validate(&payload)?;
        Ok(payload)
    }
}
