//! The JSON of Confluent's REST API.

use sakia_schema::Kind;
use sakia_state::proto::{SchemaReference, SchemaVersion, StoredSchema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

/// A schema, or one version of a subject, in a request or in a reply. Each has the fields that it needs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaDocument {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
    /// Absent for Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub references: Option<Vec<Reference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_set: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    /// In a request, -1 is the latest.
    pub version: i32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Registered {
    pub id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
    /// Only an import is told whether the version is new, and why its schema does not parse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unparsed: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Compatibility {
    pub is_compatible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<String>>,
}

/// A config or a mode. A request calls the level `compatibility`, and the reply to a GET `compatibilityLevel`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility_level: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

impl SchemaDocument {
    /// Without its id, as the replies about one id have it.
    pub(crate) fn of(schema: &StoredSchema) -> SchemaDocument {
        let references = schema.references.iter().cloned();
        let references =
            references.map(|SchemaReference { name, subject, version }| Reference { name, subject, version });
        SchemaDocument {
            guid: guid_of(schema),
            schema_type: Some(schema.kind.clone()).filter(|kind| kind != Kind::Avro.name()),
            references: Some(references.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
            metadata: RawValue::from_string(schema.metadata.clone()).ok(),
            rule_set: RawValue::from_string(schema.rule_set.clone()).ok(),
            schema: Some(schema.text.clone()),
            ..SchemaDocument::default()
        }
    }

    pub(crate) fn at(self, version: &SchemaVersion) -> SchemaDocument {
        let subject = Some(version.subject.clone());
        let deleted = version.deleted.then_some(true);
        SchemaDocument { subject, version: Some(version.version), id: Some(version.id), deleted, ..self }
    }

    pub fn kind(&self) -> &str {
        self.schema_type.as_deref().unwrap_or(Kind::Avro.name())
    }

    /// Its kind, its text and its references.
    pub(crate) fn essence(&self) -> StoredSchema {
        let references = self.references.iter().flatten().cloned();
        StoredSchema {
            kind: self.kind().to_ascii_uppercase(),
            text: self.schema.clone().unwrap_or_default(),
            references: references
                .map(|Reference { name, subject, version }| SchemaReference { name, subject, version })
                .collect(),
            ..StoredSchema::default()
        }
    }
}

pub(crate) fn guid_of(schema: &StoredSchema) -> Option<String> {
    Uuid::from_slice(&schema.guid).ok().map(|guid| guid.to_string())
}

impl Rules {
    /// Whether a config's key, with this JSON as its value, asks for something that Sakia does not do.
    pub fn lacks(key: &str, value: &str) -> bool {
        !["compatibility", "compatibilityLevel", "normalize"].contains(&key)
            && !["null", "false", "{}", "\"\""].contains(&value)
    }
}
