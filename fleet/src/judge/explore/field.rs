//! Fields that vanish, stand still or are in no schema.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{explored_fully, nothing_heard};
use crate::judge::{Fault, Findings, some_of, span};
use crate::keys::{self, Class, clip};
use crate::model::fields::{Course, Declared, Fields, PATHS_MAX, declared};
use crate::model::{Arrival, Model};
use crate::observation::{Sample, Seen, Via};
use crate::report::explored::{Explored, Field, FieldTable};

const ABSENCES: u32 = 3;
const FLAT_TTLS: u32 = 3;

const VANISHED: Fault =
    Fault { id: "field-vanished", remedy: "Its producer has stopped sending it. See what was deployed there." };
const STUCK: Fault =
    Fault { id: "field-stuck", remedy: "Its producer sends, but what feeds the field stands still. Read its log." };
const NEW: Fault =
    Fault { id: "field-new", remedy: "Add it to the schema that its producer serves, or stop sending it." };
const MARKS: [(&str, Fault); 3] = [("vanished", VANISHED), ("stuck", STUCK), ("new", NEW)];

#[derive(Default)]
pub struct FieldWatch {
    fields: Fields,
    /// Paths that are to move, besides those that a schema says so of.
    moves: Vec<String>,
    /// For a subject whose registry gives none.
    ttl: Option<Duration>,
    unreadable: u64,
}

/// What one check has to say of one path: the keys for each verdict and reason.
#[derive(Default)]
struct Tally<'key>(BTreeMap<Result<String, String>, Vec<&'key str>>);

impl FieldWatch {
    pub fn new(moves: Vec<String>, ttl: Option<Duration>) -> FieldWatch {
        FieldWatch { moves, ttl, ..FieldWatch::default() }
    }

    pub fn hear(&mut self, model: &Model, arrival: &Arrival) {
        let Seen::Sample(Sample { key, via: Via::Publication | Via::Reply, delete: false, bytes, .. }) = &arrival.seen
        else {
            return;
        };
        let parts = keys::split(key).ok();
        if parts.is_some_and(|parts| parts.class == Class::Rpc) {
            return;
        }
        let untyped = || clip(parts.map_or(key, |parts| parts.subject));
        let type_name = model.table.type_of(key).map_or_else(untyped, str::to_owned);
        match serde_json::from_slice(bytes) {
            Ok(payload) => self.fields.read(key, &type_name, &payload, arrival.at),
            Err(_) => self.unreadable += 1,
        }
    }

    pub fn report(&self, model: &Model) -> Explored<FieldTable> {
        let Fields { paths, omitted, payloads, keys, unfollowed, .. } = &self.fields;
        let dotted: BTreeMap<_, _> = paths.iter().map(|(id, path)| (id, path.dotted())).collect();
        let mut by_shape = BTreeMap::new();
        for (key, courses) in keys {
            let shape = model.table.shape_of(key);
            by_shape
                .entry(shape.clone().map(|it| &it.digest))
                .or_insert_with(|| (shape, Vec::new()))
                .1
                .push((key, courses));
        }
        let mut found: [Findings; 3] = Default::default();
        let mut tallies = BTreeMap::<_, [Tally; 3]>::new();
        let mut is_any_moving = false;
        for (shape, keys) in by_shape.into_values() {
            let schema = shape.map(|shape| shape.value());
            if let Err(reason) = &schema {
                found[2].gaps.push(format!("{}: {reason}", some_of(keys.iter().map(|(key, _)| clip(key)))));
            }
            let declaration = |steps| schema.as_ref().ok().map(|schema| declared(schema, steps));
            let declarations: BTreeMap<_, _> = paths.iter().map(|(id, path)| (id, declaration(&path.steps))).collect();
            for (key, courses) in keys {
                let subject = keys::split(key).ok().and_then(|parts| model.table.subject(&parts));
                let ttl = subject.and_then(|it| it.ttl_s).map(Duration::from_secs).or(self.ttl);
                for (id, course) in courses {
                    let declared = declarations[id];
                    let is_moving = declared == Some(Declared::Moving) || self.moves.contains(&dotted[id]);
                    is_any_moving |= is_moving;
                    let has_vanished = course.most_absences >= ABSENCES && declared != Some(Declared::Free);
                    let verdicts = [
                        has_vanished.then(|| Ok(format!("was seen, and then absent {ABSENCES} times"))),
                        is_moving.then(|| stuck(course, ttl)).flatten(),
                        (declared == Some(Declared::Unlisted)).then(|| Ok("is not in the schema".into())),
                    ];
                    for (Tally(tally), verdict) in tallies.entry(id).or_default().iter_mut().zip(verdicts) {
                        verdict.into_iter().for_each(|verdict| tally.entry(verdict).or_default().push(key));
                    }
                }
            }
        }

        let mut fields = Vec::new();
        for (id, path) in paths.iter().filter(|(_, path)| !(path.steps.is_empty() && path.kinds.iter().eq(&["object"])))
        {
            let mut marks = BTreeSet::new();
            for ((Tally(tally), findings), (mark, _)) in
                tallies.remove(id).into_iter().flatten().zip(&mut found).zip(MARKS)
            {
                for (verdict, keys) in tally {
                    let (Ok(what) | Err(what)) = &verdict;
                    let keys = some_of(keys.iter().map(|key| clip(key)));
                    let line = format!("{} of {} {what}, on {keys}", clip(&dotted[id]), path.type_name);
                    marks.extend(verdict.is_ok().then_some(mark));
                    if verdict.is_ok() { findings.faults.push(line) } else { findings.gaps.push(line) }
                }
            }
            let (min, max) = path.range.clone().unzip();
            fields.push(Field {
                type_name: path.type_name.clone(),
                path: dotted[id].clone(),
                present: path.present,
                payloads: payloads[&path.type_name],
                kinds: path.kinds.clone(),
                changes: path.changes,
                min,
                max,
                marks,
            });
        }
        fields.sort_by(|one, other| (&one.type_name, &one.path).cmp(&(&other.type_name, &other.path)));
        found[1].not_asked = (!is_any_moving).then(|| "no field is declared to move".into());
        let unseen = self.moves.iter().filter(|path| !dotted.values().any(|seen| seen == *path));
        found[1].gaps.extend(unseen.map(|path| format!("no payload has the path {:?}", clip(path))));
        let gaps = [
            (!omitted.is_empty())
                .then(|| format!("{} paths beyond the first {PATHS_MAX} were left out", omitted.len())),
            (*unfollowed > 0).then(|| "there were too many keys to follow every path on each".into()),
            (self.unreadable > 0).then(|| format!("{} payloads were no JSON, or over 512 KiB", self.unreadable)),
            paths.is_empty().then(|| nothing_heard(model).gaps.concat()),
        ];
        for findings in &mut found {
            findings.faults.sort();
            findings.gaps.extend(gaps.iter().flatten().cloned());
        }
        let checks = MARKS.map(|(_, fault)| fault).into_iter().zip(found);
        explored_fully(model, checks, FieldTable { fields, more_fields: omitted.len() as u64 })
    }
}

/// The evidence of the fault, or why that cannot be told. `None` if the field moves.
fn stuck(course: &Course, ttl: Option<Duration>) -> Option<Result<String, String>> {
    let limit = ttl.map(|ttl| ttl.saturating_mul(FLAT_TTLS));
    let worded = |limit: Duration| span(limit.as_millis().try_into().unwrap_or(u64::MAX));
    match limit {
        Some(limit) if course.longest_flat >= limit && !course.longest_flat.is_zero() => {
            Some(Ok(format!("did not change for {}", worded(limit))))
        }
        Some(_) if course.has_changed => None,
        Some(limit) => Some(Err(format!("has not changed yet, and it takes {} to tell", worded(limit)))),
        None => Some(Err("has no TTL in its registry, so give --ttl".into())),
    }
}
