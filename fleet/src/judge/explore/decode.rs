//! Reads payloads by the schemas that their producers serve: each as it comes, or the last of each key.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{explored_fully, nothing_heard, unknown_registry};
use crate::judge::{EVIDENCE_MAX, Fault, Findings};
use crate::keys::{self, Class, clip};
use crate::model::changes::{is_whole, value_of};
use crate::model::{Arrival, Model};
use crate::observation::{Sample, Seen, Via};
use crate::report::Verdict;
use crate::report::explored::{Changes, Decoded, Explored, Values};
use crate::served::{DESCRIBE, INTROSPECT, Registry, Schemas};

const VALIDATOR_BYTES_MAX: usize = 64 << 20;
/// So many keys are remembered for each kind of trouble.
const TROUBLES_MAX: usize = 256;

const INVALID: Fault =
    Fault { id: "payload-invalid", remedy: "The producer sends what its own schema forbids. Mend one of the two." };
const REFUSED: Fault = Fault { id: "query-refused", remedy: "The error is the producer's own. Read its log." };

/// Makes a validator of a JSON schema, and says how much memory that holds. Both must be bounded for any input.
pub type Compile = fn(&str) -> Result<(Validator, usize), String>;
type Validator = Box<dyn Fn(&[u8]) -> Result<(), String>>;

pub struct Decoder {
    compile: Compile,
    /// By the digest of the schema.
    validators: BTreeMap<String, Result<Validator, String>>,
    validator_bytes: usize,
    has_heard: bool,
    /// These two have a reason for each key.
    invalid: BTreeMap<String, String>,
    unchecked: BTreeMap<String, String>,
}

fn note(troubles: &mut BTreeMap<String, String>, key: &str, reason: &str) {
    if troubles.len() < TROUBLES_MAX {
        troubles.insert(clip(key), clip(reason));
    }
}

fn lines(troubles: &BTreeMap<String, String>) -> Vec<String> {
    troubles.iter().map(|(key, reason)| format!("{key}: {reason}")).collect()
}

impl Decoder {
    pub fn new(compile: Compile) -> Decoder {
        Decoder {
            compile,
            validators: BTreeMap::new(),
            validator_bytes: 0,
            has_heard: false,
            invalid: BTreeMap::new(),
            unchecked: BTreeMap::new(),
        }
    }

    /// `with_changes`, a payload that follows another is given as its differences, and not at all if it has none.
    pub fn echo(&mut self, model: &Model, arrival: &Arrival, with_changes: bool) -> Option<Decoded> {
        let Seen::Sample(sample) = &arrival.seen else { return None };
        if sample.via == Via::Token && arrival.was_alive != sample.delete {
            return None;
        }
        let decoded = self.decode(model, sample, arrival.at.as_millis() as u64);
        let Some(before) = arrival
            .before
            .as_ref()
            .filter(|it| with_changes && !sample.delete && is_whole(it) && is_whole(&sample.bytes))
        else {
            return Some(decoded);
        };
        let mut changes = Changes::default();
        changes.compare(&decoded.key, "", Some(&value_of(before)), Some(&value_of(&sample.bytes)));
        (!changes.changes.is_empty()).then_some(Decoded { value: None, text: None, changes: Some(changes), ..decoded })
    }

    /// What `echo` comes to.
    pub fn echoed(&self, model: &Model) -> Explored<()> {
        explored_fully(model, [(INVALID, self.validity(model))], ())
    }

    /// The last value of each key.
    pub fn get(&mut self, model: &Model) -> Explored<Values> {
        let table = &model.table;
        let values = table.rows.iter().filter_map(|(key, row)| {
            let bytes = row.value.as_deref()?.to_vec();
            let sample = Sample { key: key.clone(), via: row.via, bytes, marks: row.marks, ..Sample::default() };
            Some(self.decode(model, &sample, row.at.as_millis() as u64))
        });
        let values = values.collect();
        let unanswered = table.unanswered.iter().map(|(key, error)| match error {
            Some(error) => Findings::fault(format!("{}: {error}", clip(key))),
            None if table.rows.contains_key(key) => Findings::default(),
            None => Findings::gap(format!("{}: not everyone answered in time", clip(key))),
        });
        let mut refused: Findings = unanswered.collect();
        let is_calling = !self.has_heard || table.conventional().any(|(parts, _)| parts.class == Class::Rpc);
        for (id, producer) in table.present(model.base()) {
            let registry = match producer.registry.last() {
                Ok(registry) => registry,
                Err(lack) => {
                    let is_meant = is_calling && table.selector.matches(&id.key(Class::Rpc, "**"));
                    refused.gaps.extend(is_meant.then(|| unknown_registry(id, lack)));
                    continue;
                }
            };
            // It is no fault: of a fleet, only the sequencer has an inventory.
            let state =
                registry.subject.iter().filter(|it| it.class == Class::State.chunk() && keys::is_path(&it.path));
            let unset = state.map(|it| id.key(Class::State, &it.path)).filter(|key| !table.rows.contains_key(key));
            refused.notes.extend(
                unset
                    .filter(|key| table.selector.matches(key))
                    .take(EVIDENCE_MAX)
                    .map(|key| format!("{key} has no value")),
            );
            for (key, _) in registry.calls(id, &table.selector).into_iter().filter(|(_, is_read_only)| !is_read_only) {
                let note = format!("{} is not called, as its registry does not say that it is read-only", clip(&key));
                if self.has_heard { refused.notes.push(note) } else { refused.gaps.push(note) }
            }
        }
        let mut validity = self.validity(model);
        validity
            .gaps
            .extend((!self.has_heard).then(|| "telemetry and events answer no question, and need --for".into()));
        explored_fully(model, [(INVALID, validity), (REFUSED, refused)], Values { values })
    }

    fn validity(&self, model: &Model) -> Findings {
        match self.has_heard {
            true => Findings { faults: lines(&self.invalid), gaps: lines(&self.unchecked), ..Findings::default() },
            false => nothing_heard(model),
        }
    }

    fn decode(&mut self, model: &Model, sample: &Sample, t_ms: u64) -> Decoded {
        let Sample { key, via, delete, bytes, .. } = sample;
        self.has_heard = true;
        let has_payload = !delete && *via != Via::Token;
        let value = serde_json::from_slice::<Value>(bytes).ok().filter(|_| has_payload);
        let text = || match str::from_utf8(bytes) {
            _ if !is_whole(bytes) => clip(&bytes.escape_ascii().to_string()),
            Ok(text) => text.to_owned(),
            Err(_) => bytes.escape_ascii().to_string(),
        };
        let mut flaw = None;
        let invalid = match has_payload {
            false => Verdict::NotAsked { reason: "it has no payload".into() },
            true => match self.validate(model, key, bytes) {
                Ok(Ok(())) => Verdict::No,
                Ok(Err(reason)) => {
                    note(&mut self.invalid, key, &reason);
                    flaw = Some(clip(&reason));
                    Verdict::Yes
                }
                Err(reason) => {
                    note(&mut self.unchecked, key, &reason);
                    Verdict::Unobservable { reason: clip(&reason) }
                }
            },
        };
        Decoded {
            t_ms,
            key: key.clone(),
            kind: match (via, delete) {
                (Via::Token, false) => "alive",
                (Via::Token, true) => "gone",
                (_, true) => "delete",
                (Via::Reply, false) => "reply",
                (Via::Publication, false) => "put",
            },
            type_name: model.table.type_of(key).map(str::to_owned),
            text: (has_payload && value.is_none()).then(text),
            value: value.and_then(|value| to_raw_value(&value).ok()),
            invalid,
            flaw,
            synthetic: sample.marks.is_synthetic,
            changes: None,
        }
    }

    /// The outer error says why it could not be checked.
    fn validate(&mut self, model: &Model, key: &str, payload: &[u8]) -> Result<Result<(), String>, String> {
        if !is_whole(payload) {
            return Err("its payload is over 512 KiB, and was not kept".into());
        }
        match keys::split(key).map(|parts| (parts.class, parts.subject)) {
            Ok((Class::Rpc, INTROSPECT)) => return Ok(Registry::parse(payload).map(drop)),
            Ok((Class::Rpc, DESCRIBE)) => return Ok(Schemas::parse(payload).map(drop)),
            _ => {}
        }
        let shape = model.table.shape_of(key)?;
        if self.validator_bytes > VALIDATOR_BYTES_MAX {
            self.validators.clear();
            self.validator_bytes = 0;
        }
        let validator = self.validators.entry(shape.digest.clone()).or_insert_with(|| {
            let compiled = (self.compile)(&shape.text);
            self.validator_bytes += compiled.as_ref().map_or(shape.text.len(), |(_, bytes)| *bytes);
            compiled.map(|(validator, _)| validator).map_err(|reason| format!("its schema cannot be used: {reason}"))
        });
        Ok(validator.as_ref().map_err(String::clone)?(payload))
    }
}
