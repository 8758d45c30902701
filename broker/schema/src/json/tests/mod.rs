mod compatibility;
mod limits;
mod records;
mod schemas;

use serde_json::Value;

use crate::{Kind, Referenced, Schema};

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_2019: &str = "https://json-schema.org/draft/2019-09/schema";
const DRAFT_2020: &str = "https://json-schema.org/draft/2020-12/schema";

fn parse(schema: &Value, references: &[(&str, Value)]) -> Result<Schema, String> {
    let referenced = |(name, schema): &(&str, Value)| Referenced { name: name.to_string(), text: schema.to_string() };
    Schema::parse(Kind::Json, &schema.to_string(), &references.iter().map(referenced).collect::<Vec<_>>())
}

#[track_caller]
fn schema(schema: &Value) -> Schema {
    parse(schema, &[]).unwrap()
}

fn validate(schema: &Schema, record: &Value) -> Result<(), String> {
    schema.validate(record.to_string().as_bytes())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, words: &str) {
    let reason = result.err().unwrap_or_else(|| panic!("not refused, where the reason should say: {words}"));
    assert!(reason.contains(words), "{reason:?} does not say {words:?}");
}
