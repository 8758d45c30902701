//! Keys and values as JSON, for `sakia consume --decode` and `sakia produce --schema`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow};
use sakia_records::Record;
use sakia_registry::documents::SchemaDocument;
use sakia_registry::error::{DENIED, NO_SUBJECT, NO_VERSION};
use sakia_registry::{Client, ClientError, segment};
use sakia_schema::{Frame, Schema, SchemaName, Side, framed};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::output::note;

/// Past this weight, the schemas that have been fetched are forgotten.
const REMEMBERED_BYTES_MAX: usize = 256 << 20;
const ENTRY_BYTES: usize = 256;
const WARNINGS_MAX: usize = 20;

pub(in crate::commands) struct Decoder {
    registry: Client,
    /// The error says why there is no such schema.
    schemas: BTreeMap<SchemaName, Result<Schema, String>>,
    remembered_bytes: usize,
    warned: BTreeSet<(Side, SchemaName)>,
}

impl Decoder {
    pub(in crate::commands) fn new(registry: Client) -> Decoder {
        Decoder { registry, schemas: BTreeMap::new(), remembered_bytes: 0, warned: BTreeSet::new() }
    }

    /// `None` for what is no record of a schema. It blocks for a schema, so that no record is passed before it is printed.
    pub(in crate::commands) fn decode(&mut self, record: &Record<'_>, side: Side) -> anyhow::Result<Option<String>> {
        let Frame::Of(name, payload) = Frame::of(record, side) else { return Ok(None) };
        if !self.schemas.contains_key(&name) {
            let fetched = block_in_place(|| Handle::current().block_on(self.fetch(name)));
            let fetched = match fetched {
                // Any producer can write bytes that name such a schema, and must not stop its readers by that.
                Err(ClientError::Answered(error)) if [DENIED, NO_SUBJECT, NO_VERSION].contains(&error.error_code) => {
                    Err(error.message)
                }
                other => other.with_context(|| format!("cannot get {name}"))?,
            };
            if self.remembered_bytes > REMEMBERED_BYTES_MAX {
                self.schemas.clear();
                self.remembered_bytes = 0;
            }
            self.remembered_bytes += ENTRY_BYTES + fetched.as_ref().map_or(0, Schema::weight);
            self.schemas.insert(name, fetched);
        }
        let decoded = self.schemas[&name].as_ref().map_err(Clone::clone).and_then(|schema| schema.decode(&payload));
        if let Err(reason) = &decoded
            && self.warned.len() < WARNINGS_MAX
            && self.warned.insert((side, name))
        {
            let side = side.name();
            let offset = record.offset;
            note(&format!(
                "warning: the {side} at offset {offset} names {name}, and is printed as it is, as any like it will be: {reason}"
            ));
        }
        Ok(decoded.ok())
    }

    async fn fetch(&self, name: SchemaName) -> Result<Result<Schema, String>, ClientError> {
        Ok(match self.registry.schema(name).await? {
            Some(document) => self.registry.define(&document).await?.and_then(|definition| definition.parse()),
            None => Err("the registry does not know it".into()),
        })
    }
}

/// A subject's latest version.
pub(in crate::commands) struct Encoder {
    id: i32,
    schema: Schema,
    message: Option<String>,
}

impl Encoder {
    pub(in crate::commands) async fn new(
        registry: &Client,
        subject: &str,
        message: Option<String>,
    ) -> anyhow::Result<Encoder> {
        let fetching = async {
            let latest: SchemaDocument =
                registry.get(&format!("/subjects/{}/versions/latest", segment(subject))).await?;
            let schema = registry.define(&latest).await?.and_then(|it| it.parse()).map_err(|reason| anyhow!(reason))?;
            anyhow::Ok(Encoder { id: latest.id.context("the registry gives no id")?, schema, message })
        };
        fetching.await.with_context(|| match subject.contains('-') {
            true => format!("cannot get the schema of subject {subject:?}"),
            false => format!("cannot get the schema of subject {subject:?} (a topic's is usually {subject}-value)"),
        })
    }

    pub(in crate::commands) fn encode(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let json = str::from_utf8(json).map_err(|_| "it is not UTF-8")?;
        Ok(framed(self.id, &self.schema.encode(json.trim(), self.message.as_deref())?))
    }
}
