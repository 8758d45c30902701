//! The schema registry: schemas by id, subjects with their versions, and the rules of each.

mod decide;
mod table;

pub use self::table::Schemas;
use crate::audit::{change, details, step};
use crate::proto::schema_fact::Kind;
use crate::proto::{AuditEvent, SchemaFact, SchemaVersion, SubjectRules, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, State, TopicId};

/// A client may remember ids that the source gave after the copy's moment. They must not come to mean other schemas.
const IDS_SKIPPED_IN_COPY: i32 = 100_000;

impl State {
    pub fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    /// For a new copy. At format 1 its source has no registry.
    pub(crate) fn skip_schema_ids(&mut self) {
        if self.format() > 1 {
            self.schemas.last_id = self.schemas.last_id.saturating_add(IDS_SKIPPED_IN_COPY);
        }
    }
}

impl Apply for SchemaFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| describe(fact, &before.schemas));

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        self.clone().restore(state)
    }
}

fn describe(fact: &SchemaFact, before: &Schemas) -> Vec<AuditEvent> {
    let of_version = |action, SchemaVersion { subject, version, id, .. }: &SchemaVersion| {
        let kind = before.by_id(*id).map(|schema| schema.kind.clone()).unwrap_or_default();
        change(action, subject, details([("version", version), ("id", id), ("type", &kind)]))
    };
    let values = |rules: &SubjectRules| {
        let normalize = rules.normalize.map(|it| it.to_string());
        [rules.compatibility.clone(), normalize, rules.mode.clone()].map(|it| it.unwrap_or("(unset)".into()))
    };
    match &fact.kind {
        Some(Kind::VersionSet(set)) => of_version(if set.deleted { "schema.delete" } else { "schema.register" }, set),
        Some(Kind::VersionRemoved(removed)) => of_version("schema.purge", removed),
        Some(Kind::RulesSet(rules)) => {
            let pairs = values(&before.rules(&rules.subject)).into_iter().zip(values(rules));
            let changed = ["compatibility", "normalize", "mode"].into_iter().zip(pairs).filter(|(_, it)| it.0 != it.1);
            let steps = changed.map(|(name, (from, to))| (name.into(), step(from, to)));
            change("schema.configure", &rules.subject, steps.collect())
        }
        Some(Kind::Stored(_) | Kind::LastId(_)) | None => Vec::new(),
    }
}

impl Subject for Schemas {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.schemas.facts().map(|kind| record::Kind::Schema(SchemaFact { kind: Some(kind) }))
    }

    /// Subjects go by name, and outlive a topic.
    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for SchemaFact {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        state.schemas.record(self.kind.ok_or_else(ApplyError::unknown_kind)?)
    }
}
