//! A schema that a request brings: which stored one it is, if any, and what it is compatible with.

use std::collections::BTreeSet;
use std::sync::Arc;

use ring::digest::{Context, SHA256};
use sakia_auth::Operation;
use sakia_schema::{Definition, Kind, REFERENCES_MAX, Schema, plain_json};
use sakia_state::proto::{SchemaReference, SchemaVersion, StoredSchema};
use serde_json::Value;
use serde_json::value::RawValue;

use super::asked::{Asked, Stop};
use crate::documents::SchemaDocument;
use crate::error::ApiError;
use crate::turns::Turn;

/// Of a schema's metadata, and of its rules.
const CONTRACT_BYTES_MAX: usize = 64 << 10;
const REFERENCE_NAME_BYTES_MAX: usize = 1024;

pub(super) struct Candidate {
    /// With no id and no guid.
    pub stored: StoredSchema,
    /// A text that does not parse may still be that of a schema that was imported.
    pub parsed: Result<Arc<Schema>, String>,
    finds_by_normal_form: bool,
    _turn: Turn,
}

/// Parses a stored schema, and gives what `read` makes of it. The caller has a turn.
pub(super) async fn parse_stored<T: Send + 'static>(
    asked: &Asked<'_>,
    schema: &StoredSchema,
    read: impl FnOnce(Schema) -> T + Send + 'static,
) -> Result<T, String> {
    let definition = Definition::in_state(schema, asked.schemas())?;
    asked.worker.run(asked.caller.holder, move || definition.parse().map(read)).await
}

/// SHA-256 of parts that cannot run into each other.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().into()
}

/// Metadata or rules with their keys in order, so that equal ones have equal texts.
fn contract(name: &str, given: Option<&RawValue>) -> Result<String, ApiError> {
    let Some(text) = given.map(RawValue::get) else { return Ok(String::new()) };
    let object = Some(text).filter(|it| it.len() <= CONTRACT_BYTES_MAX).and_then(|it| plain_json(it.as_bytes()).ok());
    let refusal =
        || ApiError::bad_schema(format_args!("{name} must be an object of at most {CONTRACT_BYTES_MAX} bytes"));
    object.filter(Value::is_object).map(|object| object.to_string()).ok_or_else(refusal)
}

/// Gives `latest` its number, and drops repeats.
fn pin(asked: &Asked<'_>, given: Vec<SchemaReference>) -> Result<Vec<SchemaReference>, Stop> {
    let refuse = |reason: String| Err(ApiError::bad_schema(reason).into());
    if given.len() > REFERENCES_MAX {
        return refuse(format!("it has more than the limit of {REFERENCES_MAX} references"));
    }
    if asked.caller.principal.inquiry.is_some() {
        // So that the Open Policy Agent is asked about all in one round.
        given.iter().for_each(|reference| _ = asked.may_read(&reference.subject));
    }
    let mut pinned: Vec<SchemaReference> = Vec::new();
    for mut reference in given {
        asked.authorize(Operation::Describe, &reference.subject)?;
        if reference.name.len() > REFERENCE_NAME_BYTES_MAX {
            return refuse(format!("a reference's name has more than the limit of {REFERENCE_NAME_BYTES_MAX} bytes"));
        }
        if reference.version == -1 {
            let Some(latest) = asked.live(&reference.subject).next_back() else {
                return refuse(format!("it refers to subject '{:.200}', which does not exist", reference.subject));
            };
            reference.version = latest.version;
        }
        match pinned.iter().find(|earlier| earlier.name == reference.name) {
            Some(earlier) if *earlier == reference => {}
            Some(_) => return refuse(format!("two references are named '{}'", reference.name)),
            None => pinned.push(reference),
        }
    }
    Ok(pinned)
}

/// Of where the references point and of what each name comes to mean, in any order.
fn digest_of_references(given: &[SchemaReference], definition: &Definition) -> Vec<u8> {
    let places = given.iter().map(|it| digest([it.name.as_bytes(), it.subject.as_bytes(), &it.version.to_be_bytes()]));
    let meanings = definition.references.iter().map(|it| digest([it.name.as_bytes(), it.text.as_bytes()]));
    digest(places.chain(meanings).collect::<BTreeSet<_>>().iter().map(Vec::as_slice))
}

impl Candidate {
    pub async fn read(asked: &Asked<'_>, document: &SchemaDocument, normalizes: bool) -> Result<Candidate, Stop> {
        let mut stored = document.essence();
        if stored.text.trim().is_empty() {
            return Err(ApiError::bad_schema("it is empty").into());
        }
        stored.metadata = contract("metadata", document.metadata.as_deref())?;
        stored.rule_set = contract("ruleSet", document.rule_set.as_deref())?;
        stored.references = pin(asked, stored.references)?;
        let _turn = asked.parsing.take(asked.caller.holder).await;
        let definition = Definition::in_state(&stored, asked.schemas()).map_err(ApiError::bad_schema)?;
        let referenced = digest_of_references(&stored.references, &definition);
        let kind = stored.kind.clone();
        let digest_of = move |form: &str, referenced: &[u8]| digest([kind.as_bytes(), form.as_bytes(), referenced]);
        stored.digest = digest_of(&stored.text, &referenced);
        stored.normal_digest = stored.digest.clone();
        let parsing = asked.worker.run(asked.caller.holder, move || {
            let parsed = definition.parse()?;
            let normalized = parsed.normalized();
            let parsed = if normalizes { definition.parse_text(&normalized)? } else { parsed };
            let normal_digest = match definition.flattened()? {
                Some(flattened) => digest_of(&flattened, &[]),
                None => digest_of(&normalized, &referenced),
            };
            Ok((digest_of(&parsed.canonical(), &referenced), normal_digest, Arc::new(parsed)))
        });
        let parsed = parsing.await.map(|(digest, normal_digest, parsed)| {
            stored.text = parsed.text().into();
            stored.digest = digest;
            stored.normal_digest = normal_digest;
            parsed
        });
        // Avro is always compared in its normal form. Java sends it with its references written in.
        let finds_by_normal_form =
            if stored.kind == Kind::Avro.name() { stored.references.is_empty() } else { normalizes };
        Ok(Candidate { stored, parsed, finds_by_normal_form, _turn })
    }

    /// The newest of these versions that is this schema. Metadata and rules count only if the request has them.
    pub fn find<'a>(
        &self,
        asked: &Asked<'_>,
        mut versions: impl DoubleEndedIterator<Item = &'a SchemaVersion>,
    ) -> Option<&'a SchemaVersion> {
        let ours = &self.stored;
        let fits = |given: &str, present: &str| given.is_empty() || given == present;
        versions.rfind(|version| {
            asked.schemas().by_id(version.id).is_some_and(|theirs| {
                (theirs.digest == ours.digest
                    || (self.finds_by_normal_form && theirs.normal_digest == ours.normal_digest))
                    && fits(&ours.metadata, &theirs.metadata)
                    && fits(&ours.rule_set, &theirs.rule_set)
            })
        })
    }

    /// Ends its turn, so that nobody waits while the journal is written.
    pub fn into_stored(self) -> StoredSchema {
        self.stored
    }

    pub fn valid(&self) -> Result<&Arc<Schema>, ApiError> {
        self.parsed.as_ref().map_err(ApiError::bad_schema)
    }

    /// What it breaks under `level`, of the newest of these versions of which it breaks anything.
    pub async fn breaks(
        &self,
        asked: &Asked<'_>,
        level: &str,
        versions: Vec<&SchemaVersion>,
    ) -> Result<Vec<String>, Stop> {
        let new = self.valid()?;
        let must_read = level.starts_with("BACKWARD") || level.starts_with("FULL");
        let must_be_read = level.starts_with("FORWARD") || level.starts_with("FULL");
        let count = if level.ends_with("TRANSITIVE") { usize::MAX } else { usize::from(must_read || must_be_read) };
        for earlier in versions.into_iter().rev().take(count) {
            let new = Arc::clone(new);
            let number = earlier.version;
            let compared = parse_stored(asked, asked.schema_of(earlier)?, move |old| {
                let backward = must_read.then(|| new.breaks(&old)).into_iter().flatten();
                let forward = must_be_read.then(|| old.breaks(&new)).into_iter().flatten();
                (backward.map(|reason| format!("the new schema cannot read what version {number} writes: {reason}")))
                    .chain(
                        forward
                            .map(|reason| format!("version {number} cannot read what the new schema writes: {reason}")),
                    )
                    .collect::<Vec<_>>()
            });
            let reasons =
                compared.await.unwrap_or_else(|reason| vec![format!("version {number} does not parse: {reason}")]);
            if !reasons.is_empty() {
                return Ok(reasons);
            }
        }
        Ok(Vec::new())
    }
}
