//! The rules of compatibility for objects: content models, required properties and dependencies.

use serde_json::Value;

use super::graph::{ANY, Edge, Id, Keyword, NEVER, Node, named};
use super::needs::{Need, Rules};
use super::value::{OBJECT, STRING, brief, has, token};
use crate::limits::BREAKS_MAX;

const ADDED_TO_OPEN: &str = "only the reader has this property, and the writer's content model is open, so its records \
    may already hold any value under this name. Properties can be added to a schema that has \"additionalProperties\": \
    false; to get there, register one version with the subject's compatibility at NONE";
const REMOVED_FROM_CLOSED: &str =
    "the reader lacks this property, and its content model is closed; keep it as optional";

pub(super) fn gather(rules: &mut Rules) {
    rules.properties();
    rules.required();
    rules.other_properties();
}

impl Rules<'_> {
    fn properties(&mut self) {
        let [read, written] = [self.reader, self.writer].map(|it| it.all(Keyword::Properties));
        let written_patterns = self.writer.all(Keyword::PatternProperties);
        for Edge { name, .. } in read.iter().chain(written.iter().filter(|it| named(read, &it.name).is_none())) {
            let (mut writers, _) = applying(self.writer, name);
            if writers.is_empty() {
                writers.push(ANY);
            }
            let (mut readers, unsure) = applying(self.reader, name);
            // A pattern that both have is compared by `other_properties`.
            readers.extend(unsure.iter().filter(|it| named(written_patterns, &it.name).is_none()).map(|it| it.to));
            if !unsure.is_empty() && named(read, name).is_none() {
                readers.extend(self.reader.one(Keyword::AdditionalProperties));
            }
            for reader in readers {
                let why = match (named(read, name), named(written, name)) {
                    (_, None) if writers == [ANY] => Some(ADDED_TO_OPEN),
                    (None, _) if reader == NEVER => Some(REMOVED_FROM_CLOSED),
                    _ => None,
                };
                self.reads(format!("/{}", token(name)), reader, writers.clone(), why);
            }
        }
    }

    fn other_properties(&mut self) {
        self.counts("minProperties", "maxProperties");
        let [read, written] = [self.reader, self.writer].map(|it| it.all(Keyword::PatternProperties));
        let (read_rest, written_rest) = self.both(Keyword::AdditionalProperties);
        let at = |edge: &Edge| format!("/({})", brief(&edge.name));
        for edge in read {
            // A name that matches a new pattern may have matched any of the writer's, or none.
            let writers = match named(written, &edge.name) {
                Some(same) => vec![same],
                None => written.iter().map(|it| it.to).chain([written_rest.unwrap_or(ANY)]).collect(),
            };
            writers.into_iter().for_each(|writer| self.reads(at(edge), edge.to, vec![writer], None));
        }
        let read_rest = read_rest.unwrap_or(ANY);
        for edge in written.iter().filter(|it| named(read, &it.name).is_none()) {
            self.reads(at(edge), read_rest, vec![edge.to], None);
        }
        let why =
            (read_rest == NEVER).then_some("the reader has \"additionalProperties\": false, and the writer does not");
        self.reads("/*".into(), read_rest, vec![written_rest.unwrap_or(ANY)], why);
        self.reads_under(Keyword::PropertyNames, "/(propertyNames)", STRING);
    }

    fn required(&mut self) {
        let written = self.writer.list("required").unwrap_or_default();
        let has_default = |name: &str| self.reader.defaults.binary_search_by(|it| it.as_str().cmp(name)).is_ok();
        let added = self.reader.list("required").unwrap_or_default().iter().filter(|it| !has(written, it));
        let added = added.filter_map(Value::as_str).filter(|it| !(self.has_defaults && has_default(it)));
        for name in added.take(BREAKS_MAX) {
            let why = "the reader requires it and has no default for it, and the writer does not require it".into();
            self.needs.push(Need::Unmet { at: format!("/{}", token(name)), why });
        }
        let [read, dependent] = [self.reader, self.writer].map(|it| it.rules.get("dependentRequired"));
        for (name, needed) in read.and_then(Value::as_object).into_iter().flatten() {
            let before = dependent.and_then(|it| it.get(name)?.as_array()).map_or(&[][..], Vec::as_slice);
            if let Some(new) = needed.as_array().into_iter().flatten().find(|it| !has(before, it) && !has(written, it))
            {
                let why = format!("only the reader has a dependency of this property on {}", brief(&new.to_string()));
                self.needs.push(Need::Unmet { at: format!("/{}", token(name)), why });
            }
        }
        for edge in self.reader.all(Keyword::DependentSchemas) {
            let writers = vec![named(self.writer.all(Keyword::DependentSchemas), &edge.name).unwrap_or(ANY)];
            let why = Some("the reader's dependency of this property is new or stricter");
            self.needs.push(Need::Reads {
                at: format!("/{}", token(&edge.name)),
                reader: edge.to,
                writers,
                types: OBJECT,
                why,
            });
        }
    }
}

/// The subschemas that surely apply to a property, and the patterns that cannot be run to tell.
fn applying<'a>(node: &'a Node, name: &str) -> (Vec<Id>, Vec<&'a Edge>) {
    let mut sure = Vec::from_iter(named(node.all(Keyword::Properties), name));
    let mut unsure = Vec::new();
    for edge in node.all(Keyword::PatternProperties) {
        match edge.pattern.as_ref().and_then(|it| it.regex.as_ref()) {
            Some(regex) => sure.extend(regex.is_match(name).then_some(edge.to)),
            None => unsure.push(edge),
        }
    }
    if sure.is_empty() && unsure.is_empty() {
        sure.extend(node.one(Keyword::AdditionalProperties));
    }
    (sure, unsure)
}
