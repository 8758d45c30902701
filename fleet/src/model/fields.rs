//! The fields of payloads over a window, and what a schema says of each.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use serde_json::{Number, Value};

use super::changes::push_field;

pub(crate) const PATHS_MAX: usize = 512;
/// Paths beyond those are counted up to this many.
const PATHS_COUNTED_MAX: usize = 100_000;
/// Of pairs of a key and a path.
const COURSES_MAX: usize = 500_000;
const SUBSCHEMAS_MAX: usize = 256;

/// A field's name, or `None` for the items of an array.
type Step = Option<String>;
/// The hash of a type's name and the steps.
type PathId = u64;

#[derive(Debug, Default)]
pub(crate) struct Fields {
    pub paths: BTreeMap<PathId, Path>,
    pub omitted: BTreeSet<PathId>,
    /// How many payloads of each type were read.
    pub payloads: BTreeMap<String, u64>,
    pub keys: BTreeMap<String, BTreeMap<PathId, Course>>,
    courses: usize,
    /// How often there was no room to follow a path on a key.
    pub unfollowed: u64,
}

/// One path, over all keys of a type.
#[derive(Debug, Default)]
pub(crate) struct Path {
    pub type_name: String,
    pub steps: Vec<Step>,
    parent: PathId,
    pub present: u64,
    pub kinds: BTreeSet<&'static str>,
    pub changes: u64,
    pub range: Option<(Number, Number)>,
}

/// One path on one key.
#[derive(Debug, Default)]
pub(crate) struct Course {
    value: u64,
    changed_at: Duration,
    pub has_changed: bool,
    pub longest_flat: Duration,
    absences: u32,
    /// In a row, from an object that was there.
    pub most_absences: u32,
}

/// What one payload has at a path: a hash of the values, and whether one is an object.
type Sightings = BTreeMap<PathId, (u64, bool)>;

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Path {
    /// As in `members[].zone`.
    pub fn dotted(&self) -> String {
        let mut text = String::new();
        for step in &self.steps {
            match step {
                Some(name) => push_field(&mut text, name),
                None => text.push_str("[]"),
            }
        }
        text
    }

    fn note(&mut self, value: &Value) {
        self.kinds.insert(match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        });
        let Value::Number(number) = value else { return };
        let (least, most) = self.range.get_or_insert_with(|| (number.clone(), number.clone()));
        let order = |it: &Number| (it.as_f64(), it.as_i128());
        if order(number) < order(least) {
            *least = number.clone();
        } else if order(number) > order(most) {
            *most = number.clone();
        }
    }
}

impl Fields {
    pub fn read(&mut self, key: &str, type_name: &str, payload: &Value, now: Duration) {
        let mut seen = Sightings::new();
        self.walk(type_name, payload, [0, hash(type_name)], &mut Vec::new(), &mut seen);
        if seen.is_empty() {
            return;
        }
        *self.payloads.entry(type_name.into()).or_default() += 1;
        // A key takes about as much room as a course for every 32 bytes.
        let mut cost = if self.keys.contains_key(key) { 0 } else { 16 + key.len() / 32 };
        for (id, (value, _)) in &seen {
            let Some(path) = self.paths.get_mut(id) else { continue };
            path.present += 1;
            if !self.keys.get(key).is_some_and(|courses| courses.contains_key(id)) {
                if self.courses >= COURSES_MAX {
                    self.unfollowed += 1;
                    continue;
                }
                self.courses += 1 + std::mem::take(&mut cost);
                let course = Course { value: *value, changed_at: now, ..Course::default() };
                self.keys.entry(key.into()).or_default().insert(*id, course);
            }
        }
        for (id, course) in self.keys.get_mut(key).into_iter().flatten() {
            let Some(path) = self.paths.get_mut(id) else { continue };
            match seen.get(id) {
                Some((value, _)) => {
                    if std::mem::replace(&mut course.value, *value) != *value {
                        path.changes += 1;
                        course.has_changed = true;
                        course.changed_at = now;
                    }
                    course.longest_flat = course.longest_flat.max(now - course.changed_at);
                    course.absences = 0;
                }
                // An array may be empty, and what lies in a null is not missed.
                None if path.steps.last().is_some_and(Option::is_some)
                    && seen.get(&path.parent).is_some_and(|it| it.1) =>
                {
                    course.absences += 1;
                    course.most_absences = course.most_absences.max(course.absences);
                }
                None => {}
            }
        }
    }

    fn walk<'value>(
        &mut self,
        type_name: &str,
        value: &'value Value,
        [parent, id]: [PathId; 2],
        steps: &mut Vec<Option<&'value str>>,
        seen: &mut Sightings,
    ) {
        if self.paths.len() < PATHS_MAX || self.paths.contains_key(&id) {
            let steps = steps.iter().map(|step| step.map(crate::keys::clip));
            let new = || Path { type_name: type_name.into(), steps: steps.collect(), parent, ..Path::default() };
            self.paths.entry(id).or_insert_with(new).note(value);
            let (values, is_object) = seen.entry(id).or_default();
            *values = hash((*values, value));
            *is_object |= value.is_object();
        } else if self.omitted.len() < PATHS_COUNTED_MAX {
            self.omitted.insert(id);
        }
        let fields = value.as_object().into_iter().flatten().map(|(name, value)| (Some(name.as_str()), value));
        for (step, inner) in fields.chain(value.as_array().into_iter().flatten().map(|item| (None, item))) {
            steps.push(step);
            self.walk(type_name, inner, [id, hash((id, step))], steps, seen);
            steps.pop();
        }
    }
}

/// What a JSON schema says of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declared {
    /// It has `x-moves`: a value that keeps changing while all is well.
    Moving,
    Field,
    /// The schema takes any name there, as in a map.
    Free,
    /// The schema lists the object's fields, and this is none of them.
    Unlisted,
}

pub(crate) fn declared(schema: &Value, steps: &[Step]) -> Declared {
    let mut here = applying(schema, vec![schema]);
    let mut declared = Declared::Field;
    for step in steps {
        let has = |keyword| here.iter().any(|it| it[keyword].is_object());
        let named: Vec<_> = match step {
            Some(name) => here.iter().filter_map(|it| it["properties"].get(name)).collect(),
            None => here
                .iter()
                .flat_map(|it| it["prefixItems"].as_array().into_iter().flatten().chain(it.get("items")))
                .collect(),
        };
        let patterned = here.iter().filter_map(|it| it["patternProperties"].as_object()).flat_map(|it| it.values());
        let free =
            patterned.chain(here.iter().filter_map(|it| it.get("additionalProperties")).filter(|it| it.is_object()));
        let free: Vec<_> = free.collect();
        declared = match step {
            _ if !named.is_empty() => Declared::Field,
            Some(_) if free.is_empty() && has("properties") => Declared::Unlisted,
            _ => Declared::Free,
        };
        here = applying(schema, if named.is_empty() { free } else { named });
    }
    if here.iter().any(|it| it["x-moves"] == true) { Declared::Moving } else { declared }
}

/// These subschemas, and all that they bring in at the same place. A reference to another document is not followed.
fn applying<'schema>(root: &'schema Value, mut found: Vec<&'schema Value>) -> Vec<&'schema Value> {
    found.truncate(SUBSCHEMAS_MAX);
    let mut next = 0;
    while let Some(&schema) = found.get(next) {
        next += 1;
        let referred = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
        let options =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
        let branches = ["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
        found.extend(referred.into_iter().chain(options).chain(branches).take(SUBSCHEMAS_MAX - found.len()));
    }
    found
}
