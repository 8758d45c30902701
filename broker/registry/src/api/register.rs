//! The routes that bring a schema: to register it, to look it up, or to check it.

use sakia_auth::Operation;
use sakia_state::proto::{RegisterSchema, SchemaOutcome, StoredSchema, schema_command};
use uuid::Uuid;

use super::asked::{Answer, Asked, IMPORT, Stop, fail, json};
use super::candidate::{Candidate, digest};
use super::read;
use crate::documents::{Compatibility, Registered, SchemaDocument, guid_of};
use crate::error::{ApiError, BAD_SUBJECT, INCOMPATIBLE, NO_SCHEMA, NO_VERSION, NOT_PERMITTED};

async fn candidate(asked: &Asked<'_>, subject: &str, document: &SchemaDocument) -> Result<Candidate, Stop> {
    Candidate::read(asked, document, asked.flag("normalize") || asked.rules_in_force(subject).normalize()).await
}

pub(super) async fn look_up(asked: &Asked<'_>, subject: &str) -> Answer {
    asked.authorize(Operation::Describe, subject)?;
    let versions = asked.versions(subject, asked.lists())?;
    let candidate = candidate(asked, subject, &asked.read_body()?).await?;
    let Some(found) = candidate.find(asked, versions.into_iter()) else {
        candidate.valid()?;
        return fail(NO_SCHEMA, "Schema not found");
    };
    drop(candidate);
    read::version(asked, found).await
}

/// With no version, it checks as a registration would.
pub(super) async fn check(asked: &Asked<'_>, subject: &str, version: Option<&str>) -> Answer {
    asked.authorize(Operation::Describe, subject)?;
    let live: Vec<_> = asked.live(subject).collect();
    let against = match version {
        None => live,
        Some("latest" | "-1") if live.is_empty() => live,
        Some(version) if live.is_empty() => return fail(NO_VERSION, format_args!("Version {version:.40} not found.")),
        Some(version) => vec![asked.version(subject, version, false)?],
    };
    let candidate = candidate(asked, subject, &asked.read_body()?).await?;
    let reasons = match candidate.find(asked, against.iter().copied()) {
        Some(_) => Vec::new(),
        None if asked.flag("verbose") && candidate.parsed.is_err() => {
            candidate.valid().err().into_iter().map(|it| it.message).collect()
        }
        None => candidate.breaks(asked, asked.rules_in_force(subject).compatibility(), against).await?,
    };
    json(&Compatibility { is_compatible: reasons.is_empty(), messages: asked.flag("verbose").then_some(reasons) })
}

pub(super) async fn register(asked: &Asked<'_>, subject: &str) -> Answer {
    asked.authorize(Operation::Write, subject)?;
    if subject.is_empty() {
        return fail(BAD_SUBJECT, "The subject is empty");
    }
    let mut document: SchemaDocument = asked.read_body()?;
    // This is how metadata or rules are added to the schema that a subject has.
    if document.schema.is_none()
        && (document.metadata.is_some() || document.rule_set.is_some())
        && let Some(latest) = asked.live(subject).next_back()
    {
        let SchemaDocument { schema, schema_type, references, .. } = SchemaDocument::of(asked.schema_of(latest)?);
        document = SchemaDocument { schema, schema_type, references, ..document };
    }
    let id = document.id.filter(|id| *id > 0);
    let rules = asked.rules_in_force(subject);
    if id.is_none() && asked.flag("import") {
        return fail(NOT_PERMITTED, "An imported schema needs its id");
    }
    if id.is_some() && (asked.is_import()? || rules.mode() == IMPORT) {
        return register_as_given(asked, subject, &document).await;
    }
    let mut candidate = candidate(asked, subject, &document).await?;
    let live: Vec<_> = asked.live(subject).collect();
    if let Some(found) = candidate.find(asked, live.iter().copied().filter(|it| id.is_none_or(|id| it.id == id))) {
        return json(&registered(asked, SchemaOutcome { id: found.id, version: found.version, stale: false }));
    }
    candidate.valid()?;
    asked.check_writable(subject)?;
    if id.is_some() || rules.mode() == IMPORT {
        return fail(NOT_PERMITTED, "A registration brings its own id in mode IMPORT, and in no other");
    }
    let next = asked.schemas().versions(subject).next_back().map_or(1, |last| i64::from(last.version) + 1);
    if let Some(version) = document.version.filter(|version| *version > 0 && i64::from(*version) != next) {
        return Err(ApiError::bad_schema(format_args!("it asks for version {version}, and the next is {next}")).into());
    }
    for reference in &candidate.stored.references {
        if asked.schemas().version(&reference.subject, reference.version).is_some_and(|it| it.deleted) {
            let reason = format_args!("version {} of subject '{}' is deleted", reference.version, reference.subject);
            return Err(ApiError::bad_schema(reason).into());
        }
    }
    // A rule may be what encrypts a field, so a producer that knows only the schema must not drop it.
    if let Some(latest) = live.last() {
        let StoredSchema { metadata, rule_set, .. } = asked.schema_of(latest)?;
        for (own, inherited) in [(&mut candidate.stored.metadata, metadata), (&mut candidate.stored.rule_set, rule_set)]
        {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
    }
    let level = rules.compatibility();
    let reasons = candidate.breaks(asked, level, live).await?;
    if !reasons.is_empty() {
        // Programs look for these words.
        let head = "Schema being registered is incompatible with an earlier schema";
        return fail(
            INCOMPATIBLE,
            format_args!("{head} for subject \"{subject}\", at level {level}: {}", reasons.join("; ")),
        );
    }
    let mut schema = candidate.into_stored();
    // Only equal texts share an id, since another's may have comments that this user must not read.
    if let Some(known) = asked.schemas().named(&schema.digest).find(|known| asked.may_read_schema(known)) {
        schema.text.clone_from(&known.text);
    }
    let register = RegisterSchema { schema: Some(with_guid(schema, None)), version: 0, deleted: false };
    json(&registered(asked, asked.change(subject, schema_command::Kind::Register(register)).await?))
}

/// Records already carry this id, so nothing is normalised, inherited or compared.
async fn register_as_given(asked: &Asked<'_>, subject: &str, document: &SchemaDocument) -> Answer {
    asked.authorize_on_cluster(Operation::Alter)?;
    let is_import = asked.is_import()?;
    let candidate = Candidate::read(asked, document, false).await?;
    if !is_import {
        candidate.valid()?;
    }
    let id = document.id.unwrap_or_default();
    let present = || asked.live(subject).find(|it| it.id == id).map(|it| it.version);
    let version = document.version.filter(|version| *version > 0).or_else(present).unwrap_or_default();
    let unparsed = candidate.parsed.as_ref().err().cloned();
    let schema = with_guid(StoredSchema { id, ..candidate.into_stored() }, document.guid.as_deref());
    let register =
        RegisterSchema { schema: Some(schema), version, deleted: is_import && document.deleted == Some(true) };
    let outcome = asked.change(subject, schema_command::Kind::Register(register)).await?;
    let created = is_import.then(|| asked.schemas().version(subject, version).is_none());
    json(&Registered { created, unparsed, ..registered(asked, outcome) })
}

fn with_guid(schema: StoredSchema, given: Option<&str>) -> StoredSchema {
    let derived =
        digest([&schema.digest, schema.text.as_bytes(), schema.metadata.as_bytes(), schema.rule_set.as_bytes()]);
    let given = given.and_then(|guid| Uuid::try_parse(guid).ok());
    StoredSchema { guid: given.map_or(derived[..16].into(), |guid| guid.as_bytes().into()), ..schema }
}

fn registered(asked: &Asked<'_>, SchemaOutcome { id, version, .. }: SchemaOutcome) -> Registered {
    let guid = asked.node.state().schemas().by_id(id).and_then(|schema| guid_of(schema));
    Registered { id, version: Some(version), guid, created: None, unparsed: None }
}
