//! A schema with all that it refers to, and its parsing.

use std::collections::BTreeSet;
use std::sync::Arc;

use sakia_state::proto::{SchemaReference, StoredSchema};
use sakia_state::schemas::Schemas;

use crate::{Kind, REFERENCES_MAX, Referenced, Schema, check_size, flattened_avro};

/// All that it takes to parse a schema.
pub struct Definition {
    kind: Kind,
    text: String,
    pub references: Vec<Referenced>,
}

impl Definition {
    pub fn in_state(schema: &StoredSchema, schemas: &Schemas) -> Result<Definition, String> {
        Definition::gather(schema, &|reference| schemas.at(reference).map(Arc::as_ref))
    }

    pub fn gather<'a>(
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
            let missing =
                || format!("it refers to version {version} of subject '{subject:.200}', which does not exist");
            let found = find(reference).ok_or_else(missing)?;
            if !names.insert(name) {
                continue;
            }
            if names.len() > REFERENCES_MAX {
                return Err(format!("it refers to more than the limit of {REFERENCES_MAX} schemas"));
            }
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
    pub fn flattened(&self) -> Result<Option<String>, String> {
        (self.kind == Kind::Avro).then(|| flattened_avro(&self.text, &self.references)).transpose()
    }

    /// Parses another text of the same schema.
    pub fn parse_text(&self, text: &str) -> Result<Schema, String> {
        Schema::parse(self.kind, text, &self.references)
    }
}
