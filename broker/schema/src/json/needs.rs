//! What a reader's subschema needs of a writer's, and the ways to say so that all types share.

use serde_json::Value;

use super::graph::{ANY, Id, Keyword, Node};
use super::value::{EVERY_TYPE, Types};

/// What must hold for the reader to read the writer. `at` continues the path in the record.
pub(super) enum Need {
    /// It does not hold.
    Unmet { at: String, why: String },
    /// The reader's subschema reads one of the writer's, which all apply. `why` replaces the reasons if it does not.
    Reads { at: String, reader: Id, writers: Vec<Id>, types: Types, why: Option<&'static str> },
    /// The writer's `not` excludes all that the reader's does.
    Excludes { reader: Id, writer: Id },
    /// For a keyword whose changes cannot be judged: the two subschemas are the same.
    Same { keyword: Keyword, reader: Id, writer: Id },
}

pub(super) struct Rules<'a> {
    pub reader: &'a Node,
    pub writer: &'a Node,
    /// Those of the writer's types that are in question.
    pub types: Types,
    /// False under `not`, where a default makes up for nothing.
    pub has_defaults: bool,
    pub needs: Vec<Need>,
}

impl Rules<'_> {
    pub fn counts(&mut self, least: &str, most: &str) {
        let count = |node: &Node, keyword| node.rules.get(keyword).and_then(Value::as_u64);
        if count(self.reader, least).unwrap_or(0) > count(self.writer, least).unwrap_or(0) {
            self.stricter(least);
        }
        if count(self.reader, most).unwrap_or(u64::MAX) < count(self.writer, most).unwrap_or(u64::MAX) {
            self.stricter(most);
        }
    }

    pub fn unchanged(&mut self, keyword: &str) {
        if self.reader.rules.get(keyword).is_some_and(|read| self.writer.rules.get(keyword) != Some(read)) {
            self.stricter(keyword);
        }
    }

    /// Whether both have the keyword.
    pub fn same(&mut self, keyword: Keyword) -> bool {
        let (Some(reader), writer) = self.both(keyword) else { return false };
        match writer {
            Some(writer) => self.needs.push(Need::Same { keyword, reader, writer }),
            None => self.added(keyword.name()),
        }
        writer.is_some()
    }

    pub fn both(&self, keyword: Keyword) -> (Option<Id>, Option<Id>) {
        (self.reader.one(keyword), self.writer.one(keyword))
    }

    pub fn reads_under(&mut self, keyword: Keyword, at: &str, types: Types) {
        if let (Some(reader), writer) = self.both(keyword) {
            self.needs.push(Need::Reads {
                at: at.into(),
                reader,
                writers: vec![writer.unwrap_or(ANY)],
                types,
                why: None,
            });
        }
    }

    pub fn reads(&mut self, at: String, reader: Id, writers: Vec<Id>, why: Option<&'static str>) {
        self.needs.push(Need::Reads { at, reader, writers, types: EVERY_TYPE, why });
    }

    pub fn stricter(&mut self, keyword: &str) {
        let [read, written] =
            [self.reader, self.writer].map(|it| it.rules.get(keyword).map_or("none".into(), Value::to_string));
        self.unmet(format!("the reader has {keyword} {read}, and the writer {written}"));
    }

    pub fn added(&mut self, keyword: &str) {
        self.unmet(format!("the reader has {keyword}, and the writer does not"));
    }

    pub fn unmet(&mut self, why: String) {
        self.needs.push(Need::Unmet { at: String::new(), why });
    }
}
