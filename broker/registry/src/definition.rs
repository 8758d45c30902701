//! A schema with all that it refers to, and its parsing.

use std::collections::BTreeSet;
use std::sync::Arc;

use sakia_schema::{Kind, REFERENCES_MAX, Referenced, Schema, check_size, flattened_avro};
use sakia_state::proto::{SchemaReference, StoredSchema};
use sakia_state::schemas::Schemas;
use sakia_wal::Host;
use tokio::sync::Semaphore;

/// All that it takes to parse a schema.
pub struct Definition {
    kind: Kind,
    text: String,
    references: Vec<Referenced>,
}

impl Definition {
    pub(crate) fn in_state(schema: &StoredSchema, schemas: &Schemas) -> Result<Definition, String> {
        Definition::gather(schema, &|reference| schemas.at(reference).map(Arc::as_ref))
    }

    pub(crate) fn gather<'a>(
        schema: &'a StoredSchema,
        find: &impl Fn(&SchemaReference) -> Option<&'a StoredSchema>,
    ) -> Result<Definition, String> {
        let unknown = || format!("its schemaType is {:.40}, and must be AVRO, PROTOBUF or JSON", schema.kind);
        let kind = Kind::named(&schema.kind).ok_or_else(unknown)?;
        check_size(&schema.text, &[])?;
        let mut definition = Definition { kind, text: schema.text.clone(), references: Vec::new() };
        definition.add(&schema.references, find, &mut BTreeSet::new())?;
        Ok(definition)
    }

    /// As in Confluent's registry, a name means what it means first.
    fn add<'a>(
        &mut self,
        references: &'a [SchemaReference],
        find: &impl Fn(&SchemaReference) -> Option<&'a StoredSchema>,
        names: &mut BTreeSet<&'a str>,
    ) -> Result<(), String> {
        for reference in references {
            let SchemaReference { name, subject, version } = reference;
            if !names.insert(name) {
                continue;
            }
            if names.len() > REFERENCES_MAX {
                return Err(format!("it refers to more than the limit of {REFERENCES_MAX} schemas"));
            }
            let missing =
                || format!("it refers to version {version} of subject '{subject:.200}', which does not exist");
            let found = find(reference).ok_or_else(missing)?;
            self.add(&found.references, find, names)?;
            self.references.push(Referenced { name: name.clone(), text: found.text.clone() });
            check_size(&self.text, &self.references)?;
        }
        Ok(())
    }

    pub fn parse(&self) -> Result<Schema, String> {
        self.parse_text(&self.text)
    }

    /// `None` unless it is Avro.
    pub(crate) fn flattened(&self) -> Result<Option<String>, String> {
        (self.kind == Kind::Avro).then(|| flattened_avro(&self.text, &self.references)).transpose()
    }

    /// Parses another text of the same schema.
    pub(crate) fn parse_text(&self, text: &str) -> Result<Schema, String> {
        Schema::parse(self.kind, text, &self.references)
    }
}

/// Runs work on schemas where it holds up no connection, a few pieces at a time, which bounds its memory (R12).
pub(crate) struct Worker {
    pub host: Arc<dyn Host>,
    turn: Arc<Semaphore>,
}

impl Worker {
    pub(crate) fn new(host: &Arc<dyn Host>, pieces_max: usize) -> Worker {
        Worker { host: Arc::clone(host), turn: Arc::new(Semaphore::new(pieces_max)) }
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        // The work keeps its turn even if whoever asked for it has gone.
        let turn = Arc::clone(&self.turn).acquire_owned().await;
        let done = self.host.compute(move || (work(), turn).0).await;
        done.unwrap_or_else(|| Err("the broker failed while it read the schema".into()))
    }
}
