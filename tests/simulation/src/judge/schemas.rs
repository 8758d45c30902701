//! What the registry has told its clients, and what they have asked it to delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_state::State;

use crate::run::{Check, Run};

/// Every schema's records have so many bytes.
pub(crate) const BODY_BYTES: usize = 8;
/// Types of one optional field, which cannot read each other. A schema without the field is compatible with both.
const RIVALS: [&str; 2] = ["Left", "Right"];

/// A subject and a version's number.
pub(crate) type Version = (String, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deletion {
    Soft,
    Permanent,
}

/// Each number has an Avro schema of its own.
pub(crate) fn schema_text(number: u64) -> String {
    let optional = |name: &str, kind: &str| {
        format!(r#",{{"name":"{name}","type":{{"type":"record","name":"{kind}","fields":[]}},"default":{{}}}}"#)
    };
    let body = format!(r#"{{"name":"body","type":{{"type":"fixed","name":"Body","size":{BODY_BYTES}}}}}"#);
    let rival = RIVALS.get(number as usize % 3).map(|kind| optional("rival", kind)).unwrap_or_default();
    format!(r#"{{"type":"record","name":"R","fields":[{body}{}{rival}]}}"#, optional(&format!("f{number}"), "Own"))
}

/// The level is transitive, so no subject ever has live versions with both rivals.
pub(super) fn check_levels(run: &Run, state: &State) {
    let schemas = state.schemas();
    for subject in schemas.subjects() {
        let live = || schemas.versions(subject).filter(|it| !it.deleted).filter_map(|it| schemas.by_id(it.id));
        let has_both = RIVALS.iter().all(|rival| live().any(|schema| schema.text.contains(rival)));
        run.demand(!has_both, Check::Incompatible, format_args!("{subject} has both rivals at {}", state.slot()));
    }
}

pub(crate) struct Schemas {
    run: Arc<Run>,
    texts: BTreeMap<i64, String>,
    /// Each with its schema's id.
    pub acknowledged: Vec<(Version, i64)>,
    /// A request may be held up until its number is another version's, so none is ever forgotten.
    deletions: BTreeMap<Version, Deletion>,
}

impl Schemas {
    pub fn new(run: &Arc<Run>) -> Self {
        Schemas { run: Arc::clone(run), texts: BTreeMap::new(), acknowledged: Vec::new(), deletions: BTreeMap::new() }
    }

    /// A broker of the cluster, or of a restored copy, has said what an id means.
    pub fn found(&mut self, id: i64, text: &str) {
        let known = self.texts.entry(id).or_insert_with(|| text.into());
        self.run.demand(known == text, Check::TwoValues, format_args!("schema {id} is {known} and {text}"));
    }

    pub fn deletion_asked(&mut self, version: &Version, deletion: Deletion) {
        let known = self.deletions.entry(version.clone()).or_insert(deletion);
        *known = deletion.max(*known);
    }

    pub fn may_have_had(&self, version: &Version, deletion: Deletion) -> bool {
        self.deletions.get(version).is_some_and(|asked| *asked >= deletion)
    }
}
