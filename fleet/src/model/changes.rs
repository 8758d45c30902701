//! How two JSON values differ, path by path.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::keys::clip;
use crate::registry::PAYLOAD_BYTES_MAX;
use crate::report::explored::{Change, ChangeKind, Changes};

const CHANGES_MAX: usize = 200;

/// Adds a field's name to a dotted path. One that could be taken for several is quoted.
pub(crate) fn push_field(path: &mut String, name: &str) {
    if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-$@/{}".contains(c)) {
        path.extend([if path.is_empty() { "" } else { "." }, &clip(name)]);
    } else {
        path.extend(["[", &Value::from(clip(name)).to_string(), "]"]);
    }
}

/// Whether `path` is `outer`, or lies inside it.
fn is_within(path: &str, outer: &str) -> bool {
    outer.is_empty() || path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// As `field` writes a path: `members[].zone`.
fn without_indexes(path: &str) -> String {
    let parts = path.split_inclusive('[').enumerate();
    parts.map(|(at, part)| if at == 0 { part } else { part.trim_start_matches(|c: char| c.is_ascii_digit()) }).collect()
}

/// An observer keeps only the start of a payload that is over the limit.
pub(crate) fn is_whole(payload: &[u8]) -> bool {
    payload.len() <= PAYLOAD_BYTES_MAX
}

/// A payload that is no JSON is compared as its text.
pub(crate) fn value_of(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| bytes.escape_ascii().to_string().into())
}

fn brief(value: &Value) -> Value {
    let text = value.to_string();
    Some(clip(&text)).filter(|clipped| *clipped != text).map_or_else(|| value.clone(), Value::from)
}

impl Changes {
    /// Adds the differences at or inside the path `only`. `None` is no value, as after a delete.
    pub(crate) fn compare(&mut self, key: &str, only: &str, before: Option<&Value>, after: Option<&Value>) {
        self.walk(key, only, &mut String::new(), before, after);
    }

    fn walk(&mut self, key: &str, only: &str, path: &mut String, before: Option<&Value>, after: Option<&Value>) {
        let length = path.len();
        let place = if only.contains("[]") { &without_indexes(path) } else { &*path };
        let is_shown = is_within(place, only);
        if !is_shown && !is_within(only, place) {
            return;
        }
        let sides = [before, after];
        let are_all = |is: fn(&Value) -> bool| sides.iter().all(|side| side.map_or(!is_shown, is));
        if are_all(Value::is_object) || !is_shown {
            let objects = sides.iter().filter_map(|side| side.and_then(Value::as_object));
            for name in objects.flat_map(|fields| fields.keys()).collect::<BTreeSet<_>>() {
                push_field(path, name);
                self.walk(key, only, path, before.and_then(|it| it.get(name)), after.and_then(|it| it.get(name)));
                path.truncate(length);
            }
        }
        if are_all(Value::is_array) || !is_shown {
            let lengths = sides.iter().filter_map(|side| side.and_then(Value::as_array)).map(Vec::len);
            for index in 0..lengths.max().unwrap_or_default() {
                path.push_str(&format!("[{index}]"));
                self.walk(key, only, path, before.and_then(|it| it.get(index)), after.and_then(|it| it.get(index)));
                path.truncate(length);
            }
        }
        if !is_shown || are_all(Value::is_object) || are_all(Value::is_array) || before == after {
            return;
        }
        if self.changes.len() == CHANGES_MAX {
            self.more_changes += 1;
            return;
        }
        let kind = match sides {
            [None, _] => ChangeKind::Added,
            [_, None] => ChangeKind::Removed,
            _ => ChangeKind::Changed,
        };
        let (before, after) = (before.map(brief), after.map(brief));
        self.changes.push(Change { key: key.into(), path: path.clone(), kind, before, after });
    }
}
