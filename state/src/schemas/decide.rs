//! What only the sequencer can decide: that a change was checked against the subject as it is, which id a schema gets,
//! and whether a version is still needed.

use prost::Message;

use crate::Draft;
use crate::draft::{Decide, Decision, Halt};
use crate::limits::{Growth, Holder};
use crate::loss::Loss;
use crate::proto::{
    Code, DeleteVersions, Refusal, RegisterSchema, SchemaCommand, SchemaFact, SchemaOutcome, SchemaReference,
    SchemaVersion, StoredSchema, SubjectRules, fact, outcome, schema_command, schema_fact,
};

const SUBJECT_BYTES_MAX: usize = 512;
const SUBJECT_VERSIONS_MAX: usize = 10_000;

type Decided = Result<SchemaOutcome, Halt>;

impl Decide for SchemaCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        use schema_command::Kind;
        let kind = self.kind.as_ref().ok_or_else(Refusal::unsupported)?;
        let outcome = match kind {
            _ if draft.state.schemas.basis(&self.subject, kind.references()) != self.basis => {
                SchemaOutcome { stale: true, ..SchemaOutcome::default() }
            }
            Kind::Register(register) => draft.register_schema(self, register)?,
            Kind::Delete(delete) => draft.delete_versions(&self.subject, delete)?,
            Kind::Configure(rules) => draft.configure_subject(self, rules)?,
        };
        Ok(outcome::Kind::Schema(outcome))
    }
}

impl schema_command::Kind {
    /// The versions of other subjects that the change rests on.
    pub fn references(&self) -> &[SchemaReference] {
        match self {
            Self::Register(RegisterSchema { schema: Some(schema), .. }) => &schema.references,
            _ => &[],
        }
    }
}

impl StoredSchema {
    /// It is the same schema, with the same metadata and rules.
    fn is_same_as(&self, other: &StoredSchema) -> bool {
        self.digest == other.digest && self.metadata == other.metadata && self.rule_set == other.rule_set
    }
}

fn taken(reason: String) -> Halt {
    Refusal::new(Code::DuplicateResource, reason).into()
}

fn over_limit(reason: impl Into<String>) -> Halt {
    Refusal::new(Code::PolicyViolation, reason).into()
}

impl Draft {
    fn record_schema(&mut self, kind: schema_fact::Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Schema(SchemaFact { kind: Some(kind) }))
    }

    /// Refuses one more version or set of rules, with so many bytes of a schema, if there is no room for it (R16).
    fn admit_entry(&self, command: &SchemaCommand, schema_bytes: usize) -> Result<(), Halt> {
        if command.subject.len() > SUBJECT_BYTES_MAX {
            return Err(over_limit(format!("a subject's name has at most {SUBJECT_BYTES_MAX} bytes")));
        }
        let schemas = &self.state.schemas;
        let wanted = [
            (self.caps.schema_versions, &schemas.entries, 1),
            (self.caps.schema_bytes, &schemas.bytes, schema_bytes + command.subject.len()),
        ];
        let holder = Holder::from(command.holder);
        let full = wanted.into_iter().find(|(cap, tally, more)| !cap.admits(tally, holder, *more, Growth::Newcomer));
        full.map_or(Ok(()), |(cap, ..)| Err(cap.refusal(Code::PolicyViolation).into()))
    }

    fn id_for(&self, schema: &StoredSchema) -> Result<i32, Halt> {
        let schemas = &self.state.schemas;
        if schema.id == 0 {
            let known = schemas
                .named(&schema.digest)
                .find(|it| it.is_same_as(schema) && it.text == schema.text)
                .map(|it| it.id);
            return known
                .or(schemas.last_id.checked_add(1))
                .ok_or_else(|| over_limit("every schema id has been given"));
        }
        match schemas.by_id(schema.id) {
            Some(other) if !other.is_same_as(schema) => Err(taken(format!("id {} is another schema's", schema.id))),
            _ => Ok(schema.id),
        }
    }

    fn register_schema(&mut self, command: &SchemaCommand, register: &RegisterSchema) -> Decided {
        let SchemaCommand { subject, holder, .. } = command;
        let schema = register.schema.as_ref().ok_or_else(Refusal::unsupported)?;
        let id = self.id_for(schema)?;
        let schemas = &self.state.schemas;
        let next = schemas.versions(subject).next_back().map_or(Some(1), |last| last.version.checked_add(1));
        let version = Some(register.version).filter(|it| *it > 0).or(next);
        let version = version.ok_or_else(|| over_limit("the subject has had its last version"))?;
        let set = SchemaVersion { subject: subject.clone(), version, id, deleted: false, holder: *holder };
        match schemas.version(subject, version) {
            Some(other) if other.id != id => return Err(taken(format!("version {version} is another schema here"))),
            Some(_) => {}
            None if schemas.versions(subject).count() >= SUBJECT_VERSIONS_MAX => {
                return Err(over_limit(format!("a subject has at most {SUBJECT_VERSIONS_MAX} versions")));
            }
            None => {
                let new = schemas.by_id(id).is_none().then(|| StoredSchema { id, holder: *holder, ..schema.clone() });
                self.admit_entry(command, new.as_ref().map_or(0, Message::encoded_len))?;
                new.into_iter().try_for_each(|new| self.record_schema(schema_fact::Kind::Stored(new)))?;
                self.record_schema(schema_fact::Kind::VersionSet(set))?;
            }
        }
        if register.deleted {
            self.delete_version(subject, version, false)?;
        }
        Ok(SchemaOutcome { stale: false, id, version })
    }

    fn delete_versions(&mut self, subject: &str, delete: &DeleteVersions) -> Decided {
        if delete.permanently && delete.versions.iter().any(|it| self.state.schemas.version(subject, *it).is_some()) {
            // By default a subject's name is its topic's and a suffix. Frozen records must stay readable.
            subject.rsplit_once('-').map_or(Ok(()), |(topic, _)| self.state.check_name_unfrozen(topic))?;
            self.spend_permit(Loss::Subject(subject))?;
        }
        // A later version may refer to an earlier one.
        for version in delete.versions.iter().rev() {
            let needs_it = |referrer: &&SchemaVersion| delete.permanently || !referrer.deleted;
            if let Some(referrer) = self.state.schemas.referrers(subject, *version).find(needs_it) {
                let how = if delete.permanently { " permanently" } else { "" };
                let reason = format!("schema {} refers to version {version}; delete that{how} first", referrer.id);
                return Err(Refusal::new(Code::InvalidRequest, reason).into());
            }
            self.delete_version(subject, *version, delete.permanently)?;
        }
        // A subject that is made again under this name starts afresh.
        let schemas = &self.state.schemas;
        if schemas.versions(subject).next().is_none() && !schemas.rules(subject).is_empty() {
            self.record_schema(schema_fact::Kind::RulesSet(SubjectRules {
                subject: subject.into(),
                ..<_>::default()
            }))?;
        }
        Ok(SchemaOutcome::default())
    }

    fn delete_version(&mut self, subject: &str, version: i32, permanently: bool) -> Result<(), Halt> {
        match self.state.schemas.version(subject, version).cloned() {
            Some(found) if permanently => self.record_schema(schema_fact::Kind::VersionRemoved(found)),
            Some(found) if !found.deleted => {
                self.record_schema(schema_fact::Kind::VersionSet(SchemaVersion { deleted: true, ..found }))
            }
            _ => Ok(()),
        }
    }

    fn configure_subject(&mut self, command: &SchemaCommand, rules: &SubjectRules) -> Decided {
        let present = self.state.schemas.rules(&command.subject);
        let mut rules = SubjectRules { subject: command.subject.clone(), holder: present.holder, ..rules.clone() };
        if rules == present {
            return Ok(SchemaOutcome::default());
        }
        // A full registry can still be made read-only.
        if present.is_empty() && !command.subject.is_empty() {
            self.admit_entry(command, 0)?;
            rules.holder = command.holder;
        }
        self.record_schema(schema_fact::Kind::RulesSet(rules))?;
        Ok(SchemaOutcome::default())
    }
}
