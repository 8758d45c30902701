//! What the registry holds, with its indexes.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use prost::Message;

use crate::limits::Tally;
use crate::proto::schema_fact::Kind;
use crate::proto::{SchemaReference, SchemaVersion, StoredSchema, SubjectRules};
use crate::{ApplyError, mix};

/// A subject and a version's number.
type Place = (String, i32);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schemas {
    by_id: OrdMap<i32, Arc<StoredSchema>>,
    subjects: OrdMap<String, OrdMap<i32, SchemaVersion>>,
    rules: OrdMap<String, SubjectRules>,
    pub(super) last_id: i32,
    /// Each schema's id, by its digest and by its guid.
    names: OrdSet<(Vec<u8>, i32)>,
    /// Each version, by its schema's id.
    uses: OrdSet<(i32, Place)>,
    /// The ids of the schemas that refer to each version.
    referrers: OrdSet<(Place, i32)>,
    /// Versions, and subjects with rules.
    pub(crate) entries: Tally,
    pub(crate) bytes: Tally,
}

impl Schemas {
    pub fn by_id(&self, id: i32) -> Option<&Arc<StoredSchema>> {
        self.by_id.get(&id)
    }

    /// The schemas that have this digest, or this guid, by id.
    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = &Arc<StoredSchema>> {
        self.names.range((name.to_vec(), i32::MIN)..=(name.to_vec(), i32::MAX)).filter_map(|(_, id)| self.by_id(*id))
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// By name, soft-deleted ones too.
    pub fn subjects(&self) -> impl ExactSizeIterator<Item = &str> {
        self.subjects.keys().map(String::as_str)
    }

    /// Oldest first, soft-deleted ones too.
    pub fn versions(&self, subject: &str) -> impl DoubleEndedIterator<Item = &SchemaVersion> + use<'_> {
        self.subjects.get(subject).into_iter().flat_map(OrdMap::values)
    }

    pub fn version(&self, subject: &str, version: i32) -> Option<&SchemaVersion> {
        self.subjects.get(subject)?.get(&version)
    }

    pub fn at(&self, reference: &SchemaReference) -> Option<&Arc<StoredSchema>> {
        self.by_id(self.version(&reference.subject, reference.version)?.id)
    }

    /// The versions that are this schema, by subject.
    pub fn uses(&self, id: i32) -> impl Iterator<Item = &SchemaVersion> {
        let uses = self.uses.range((id, Place::default())..).take_while(move |(of, _)| *of == id);
        uses.filter_map(|(_, (subject, version))| self.version(subject, *version))
    }

    /// Whether the schema is a version of the subject, soft-deleted or not.
    pub fn is_under(&self, id: i32, subject: &str) -> bool {
        self.uses.get_next(&(id, (subject.into(), 0))).is_some_and(|(of, (under, _))| *of == id && under == subject)
    }

    /// The versions whose schemas refer to this one, by id.
    pub fn referrers(&self, subject: &str, version: i32) -> impl Iterator<Item = &SchemaVersion> + use<'_> {
        let place = || (subject.to_owned(), version);
        self.referrers.range((place(), i32::MIN)..=(place(), i32::MAX)).flat_map(|(_, id)| self.uses(*id))
    }

    /// What is set for a subject itself; for the empty subject, what is set for the registry.
    pub fn rules(&self, subject: &str) -> SubjectRules {
        self.rules.get(subject).cloned().unwrap_or_else(|| SubjectRules { subject: subject.into(), ..<_>::default() })
    }

    /// A hash of all that a change of a subject is checked against. Brokers of different releases must agree on it.
    pub fn basis(&self, subject: &str, references: &[SchemaReference]) -> u64 {
        let referenced = references.iter().filter_map(|it| self.version(&it.subject, it.version));
        let versions = self.versions(subject).chain(referenced).flat_map(|version| {
            let digest = self.by_id(version.id).and_then(|schema| schema.digest.first_chunk().copied());
            [version.version as u64, version.id as u64, version.deleted.into(), digest.map_or(0, u64::from_le_bytes)]
        });
        let rules = [subject, ""].into_iter().flat_map(|subject| self.rules(subject).encode_to_vec()).map(u64::from);
        versions.chain(rules).fold(0, |hash, word| mix(hash.wrapping_add(1) ^ word))
    }

    /// Facts that make this table from an empty one.
    pub(super) fn facts(&self) -> impl Iterator<Item = Kind> + Send {
        let schemas = self.by_id.values().map(|schema| Kind::Stored(StoredSchema::clone(schema)));
        let versions = self.subjects.values().flat_map(OrdMap::values).cloned().map(Kind::VersionSet);
        let rules = self.rules.values().cloned().map(Kind::RulesSet);
        schemas.chain(versions).chain(rules).chain((self.last_id > 0).then_some(Kind::LastId(self.last_id)))
    }

    pub(super) fn record(&mut self, fact: Kind) -> Result<(), ApplyError> {
        match fact {
            Kind::Stored(schema) => return self.store(schema),
            Kind::VersionSet(version) => return self.set_version(version),
            Kind::VersionRemoved(version) => return self.remove_version(&version),
            Kind::RulesSet(rules) => self.set_rules(rules),
            Kind::LastId(id) => self.last_id = self.last_id.max(id),
        }
        Ok(())
    }

    fn store(&mut self, schema: StoredSchema) -> Result<(), ApplyError> {
        let id = schema.id;
        if self.by_id.contains_key(&id) {
            return Err(ApplyError(format!("schema id {id} is given twice")));
        }
        self.names.extend([(schema.digest.clone(), id), (schema.guid.clone(), id)]);
        self.referrers.extend(schema.references.iter().map(|it| ((it.subject.clone(), it.version), id)));
        self.bytes.change(schema.holder.into(), 0, schema.encoded_len());
        self.last_id = self.last_id.max(id);
        self.by_id.insert(id, Arc::new(schema));
        Ok(())
    }

    fn set_version(&mut self, set: SchemaVersion) -> Result<(), ApplyError> {
        self.by_id(set.id).ok_or_else(|| ApplyError::missing(&set))?;
        if self.version(&set.subject, set.version).is_none() {
            self.uses.insert((set.id, (set.subject.clone(), set.version)));
            self.count_entry(set.holder, &set.subject, 0, 1);
        }
        self.subjects.entry(set.subject.clone()).or_default().insert(set.version, set);
        Ok(())
    }

    fn remove_version(&mut self, named: &SchemaVersion) -> Result<(), ApplyError> {
        let removed = self.subjects.get_mut(&named.subject).and_then(|versions| versions.remove(&named.version));
        let SchemaVersion { subject, version, id, holder, .. } = removed.ok_or_else(|| ApplyError::missing(named))?;
        if self.versions(&subject).next().is_none() {
            self.subjects.remove(&subject);
        }
        self.count_entry(holder, &subject, 1, 0);
        self.uses.remove(&(id, (subject, version)));
        if self.uses(id).next().is_none()
            && let Some(schema) = self.by_id.remove(&id)
        {
            for name in [&schema.digest, &schema.guid] {
                self.names.remove(&(name.clone(), id));
            }
            for reference in &schema.references {
                self.referrers.remove(&((reference.subject.clone(), reference.version), id));
            }
            self.bytes.change(schema.holder.into(), schema.encoded_len(), 0);
        }
        Ok(())
    }

    fn set_rules(&mut self, rules: SubjectRules) {
        if let Some(earlier) = self.rules.remove(&rules.subject) {
            self.count_entry(earlier.holder, &earlier.subject, 1, 0);
        }
        if !rules.is_empty() {
            self.count_entry(rules.holder, &rules.subject, 0, 1);
            self.rules.insert(rules.subject.clone(), rules);
        }
    }

    fn count_entry(&mut self, holder: u32, subject: &str, before: usize, after: usize) {
        self.entries.change(holder.into(), before, after);
        self.bytes.change(holder.into(), before * subject.len(), after * subject.len());
    }
}

impl SubjectRules {
    /// Everything is inherited.
    pub fn is_empty(&self) -> bool {
        self.compatibility.is_none() && self.normalize.is_none() && self.mode.is_none()
    }
}
