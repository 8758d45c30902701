//! The routes that only read.

use std::collections::BTreeSet;

use sakia_auth::Operation;
use sakia_schema::{Kind, plain_json};
use sakia_state::proto::{SchemaVersion, StoredSchema};
use serde_json::json;

use super::asked::{Answer, Asked, Stop, fail, json};
use super::candidate::parse_stored;
use crate::documents::SchemaDocument;
use crate::error::{ApiError, NO_SCHEMA, UNPROCESSABLE};

const LISTED_MAX: usize = 1000;
const LISTED_BYTES_MAX: usize = 8 << 20;

pub(super) async fn document(asked: &Asked<'_>, schema: &StoredSchema) -> Result<SchemaDocument, Stop> {
    let mut document = SchemaDocument::of(schema);
    if schema.kind == Kind::Protobuf.name() && asked.parameter("format") == "serialized" {
        let _turn = asked.parsing.take(asked.caller.holder).await;
        let serialized = parse_stored(asked, schema, |parsed| parsed.serialized()).await;
        document.schema = Some(serialized.map_err(ApiError::bad_schema)?);
    }
    Ok(document)
}

pub(super) async fn text(asked: &Asked<'_>, schema: &StoredSchema) -> Answer {
    Ok(document(asked, schema).await?.schema.unwrap_or_default().into_bytes())
}

pub(super) async fn version(asked: &Asked<'_>, version: &SchemaVersion) -> Answer {
    json(&document(asked, asked.schema_of(version)?).await?.at(version))
}

/// The newest version whose metadata has each `key` with its `value`.
pub(super) async fn latest_with_metadata(asked: &Asked<'_>, subject: &str) -> Answer {
    asked.authorize(Operation::Describe, subject)?;
    let wanted: Vec<_> = asked.parameters("key").zip(asked.parameters("value")).collect();
    for found in asked.versions(subject, asked.lists())?.into_iter().rev() {
        let metadata = plain_json(asked.schema_of(found)?.metadata.as_bytes()).unwrap_or_default();
        if wanted.iter().all(|(key, value)| metadata["properties"][key] == *value) {
            return version(asked, found).await;
        }
        tokio::task::consume_budget().await;
    }
    fail(NO_SCHEMA, "Schema not found")
}

fn uses<'a>(asked: &'a Asked<'_>, schema: &StoredSchema) -> impl Iterator<Item = &'a SchemaVersion> {
    asked.schemas().uses(schema.id).filter(asked.lists()).filter(|version| asked.may_read(&version.subject))
}

pub(super) fn subjects_of(asked: &Asked<'_>, schema: &StoredSchema) -> Answer {
    let subjects: BTreeSet<_> = uses(asked, schema).map(|version| &version.subject).collect();
    json(&asked.page(subjects.into_iter()).collect::<Vec<_>>())
}

pub(super) fn versions_of(asked: &Asked<'_>, schema: &StoredSchema) -> Answer {
    let place = |it: &SchemaVersion| SchemaDocument {
        subject: Some(it.subject.clone()),
        version: Some(it.version),
        ..<_>::default()
    };
    json(&asked.page(uses(asked, schema)).map(place).collect::<Vec<_>>())
}

pub(super) fn ids_of(schemas: &[&StoredSchema]) -> Answer {
    json(&schemas.iter().map(|schema| json!({ "context": ".", "id": schema.id })).collect::<Vec<_>>())
}

fn listed_subjects<'a>(asked: &'a Asked<'_>) -> impl Iterator<Item = &'a str> {
    // Clients ask for every context with `:*:`, and for the default one with `:.:`.
    let prefix = asked.parameter("subjectPrefix").trim_start_matches(":*:").trim_start_matches(":.:").to_owned();
    asked.schemas().subjects().filter(move |subject| subject.starts_with(&prefix) && asked.may_read(subject))
}

pub(super) fn subjects(asked: &Asked<'_>) -> Answer {
    let deleted_only = asked.wants_only_deleted();
    let deleted_too = asked.flag("deleted");
    let is_listed = |subject: &&str| match asked.live(subject).next() {
        Some(_) => !deleted_only,
        None => deleted_only || deleted_too,
    };
    json(&asked.page(listed_subjects(asked).filter(is_listed)).collect::<Vec<_>>())
}

pub(super) fn versions(asked: &Asked<'_>, subject: &str) -> Answer {
    asked.authorize(Operation::Describe, subject)?;
    let versions = asked.versions(subject, asked.lists())?;
    json(&asked.page(versions.into_iter()).map(|it| it.version).collect::<Vec<_>>())
}

pub(super) fn referrers(asked: &Asked<'_>, version: &SchemaVersion) -> Answer {
    let referrers = asked.schemas().referrers(&version.subject, version.version);
    let ids: BTreeSet<i32> =
        referrers.filter(|it| !it.deleted && asked.may_read(&it.subject)).map(|it| it.id).collect();
    json(&asked.page(ids.into_iter()).collect::<Vec<_>>())
}

/// With `brief`, which `sakia schema list` sends, the schemas themselves are left out.
pub(super) fn schemas(asked: &Asked<'_>) -> Answer {
    let per_subject = if asked.flag("latestOnly") { 1 } else { usize::MAX };
    let is_brief = asked.flag("brief");
    let lists = asked.lists();
    let versions = listed_subjects(asked).flat_map(|subject| {
        let newest: Vec<_> = asked.schemas().versions(subject).rev().filter(&lists).take(per_subject).collect();
        newest.into_iter().rev()
    });
    let mut documents = Vec::new();
    let mut bytes = 0;
    for version in asked.page(versions).take(LISTED_MAX) {
        let schema = asked.schema_of(version)?;
        let brief = StoredSchema { kind: schema.kind.clone(), ..StoredSchema::default() };
        let shown = if is_brief { &brief } else { schema };
        bytes += shown.text.len() + shown.metadata.len() + shown.rule_set.len();
        bytes += shown.references.iter().map(|it| it.name.len() + it.subject.len()).sum::<usize>();
        if bytes > LISTED_BYTES_MAX {
            return fail(
                UNPROCESSABLE,
                format_args!("The list has over {LISTED_BYTES_MAX} bytes; give a smaller limit"),
            );
        }
        let document = SchemaDocument::of(shown).at(version);
        documents.push(SchemaDocument { schema: document.schema.filter(|_| !is_brief), ..document });
    }
    json(&documents)
}
