//! Compares the keywords of one subschema of a reader with those of a writer's, by Confluent's rules: the reader must
//! allow all that the writer does, except that it may require a property that has a default.

use serde_json::Value;

use super::graph::{ANY, Id, Keyword, NEVER, Node};
use super::multiples::is_multiple;
use super::needs::{Need, Rules};
use super::objects;
use super::value::{ARRAY, EVERY_TYPE, FRACTION, NUMBER, OBJECT, STRING, brief, has, order, type_names, type_of};

impl Rules<'_> {
    /// At most how many steps `gather` takes.
    pub fn steps(&self) -> usize {
        let nodes = [self.reader, self.writer];
        let names = nodes.iter().flat_map(|it| it.all(Keyword::Properties)).map(|it| 16 + it.name.len());
        let patterns = || nodes.iter().flat_map(|it| it.all(Keyword::PatternProperties));
        let widths = patterns().filter_map(|it| it.pattern.as_ref()).map(|it| 1 + it.width).sum::<usize>();
        let matching = names.sum::<usize>().saturating_mul(widths) / 16 + patterns().count().pow(2);
        self.reader.size() + self.writer.size() + matching
    }

    /// Leaves out `allOf`, `anyOf` and `oneOf`. `ids` are those of the reader and the writer.
    pub fn gather(mut self, ids: (Id, Id)) -> Vec<Need> {
        if self.reader.types == 0 {
            self.unmet("the reader allows no value here".into());
        } else if self.types & !self.reader.types != 0 {
            let [read, written] = [self.reader.types, self.types].map(|it| type_names(it).join(" or "));
            let written = if self.types == EVERY_TYPE { "any type" } else { &written };
            self.unmet(format!("the reader's type is {read}, and the writer allows {written}"));
        }
        self.types &= self.reader.types;
        if self.types == 0 {
            return self.needs;
        }
        self.values();
        self.conditions();
        if self.types & NUMBER != 0 {
            self.numbers();
        }
        if self.types & STRING != 0 {
            self.strings();
        }
        if self.types & ARRAY != 0 {
            self.arrays();
        }
        if self.types & OBJECT != 0 {
            objects::gather(&mut self);
        }
        for (keyword, types) in [(Keyword::UnevaluatedProperties, OBJECT), (Keyword::UnevaluatedItems, ARRAY)] {
            if self.types & types != 0 && self.reader.one(keyword).is_some_and(|it| it != ANY) {
                self.needs.push(Need::Same { keyword, reader: ids.0, writer: ids.1 });
            }
        }
        self.needs
    }

    fn values(&mut self) {
        let Some(read) = self.reader.list("enum") else { return };
        let Some(written) = self.writer.list("enum") else { return self.added("enum or const") };
        if let Some(value) = written.iter().find(|it| type_of(it) & self.types != 0 && !has(read, it)) {
            self.unmet(format!("the reader's enum or const lacks {}", brief(&value.to_string())));
        }
    }

    fn conditions(&mut self) {
        match self.both(Keyword::Not) {
            (None | Some(NEVER), _) => {}
            (Some(reader), Some(writer)) => self.needs.push(Need::Excludes { reader, writer }),
            (Some(_), None) => self.added("not"),
        }
        if self.same(Keyword::If) {
            self.reads_under(Keyword::Then, "", self.types);
            self.reads_under(Keyword::Else, "", self.types);
        }
    }

    fn numbers(&mut self) {
        for (inclusive, exclusive, looser) in [
            ("minimum", "exclusiveMinimum", std::cmp::Ordering::Less),
            ("maximum", "exclusiveMaximum", std::cmp::Ordering::Greater),
        ] {
            for keyword in [inclusive, exclusive] {
                let Some(read) = self.reader.rules.get(keyword) else { continue };
                let is_within = |written_as| {
                    let order = self.writer.rules.get(written_as).map(|written| order(read, written));
                    order.is_some_and(|it| {
                        it == looser || it.is_eq() && (keyword == inclusive || written_as == exclusive)
                    })
                };
                if !is_within(inclusive) && !is_within(exclusive) {
                    self.stricter(keyword);
                }
            }
        }
        if let Some(read) = self.reader.rules.get("multipleOf") {
            let whole = (self.types & FRACTION == 0).then_some(Value::from(1));
            if !self.writer.rules.get("multipleOf").into_iter().chain(&whole).any(|it| is_multiple(it, read)) {
                self.stricter("multipleOf");
            }
        }
    }

    fn strings(&mut self) {
        self.counts("minLength", "maxLength");
        self.unchanged("format");
        if let Some(read) = &self.reader.pattern
            && self.writer.pattern.as_ref().is_none_or(|it| it.source != read.source)
        {
            self.unmet(format!("the reader has the pattern {}, and the writer does not", brief(&read.source)));
        }
    }

    fn arrays(&mut self) {
        self.counts("minItems", "maxItems");
        self.unchanged("uniqueItems");
        let item = |node: &Node, index: usize| {
            node.all(Keyword::PrefixItems).get(index).map(|it| it.to).or(node.one(Keyword::Items)).unwrap_or(ANY)
        };
        for index in 0..self.reader.all(Keyword::PrefixItems).len().max(self.writer.all(Keyword::PrefixItems).len()) {
            self.reads(format!("/{index}"), item(self.reader, index), vec![item(self.writer, index)], None);
        }
        self.reads_under(Keyword::Items, "/*", EVERY_TYPE);
        if self.same(Keyword::Contains) {
            self.counts("minContains", "maxContains");
            if self.writer.rules.get("minContains").is_some_and(|it| it == 0)
                && !self.reader.rules.contains_key("minContains")
            {
                self.unmet("the reader needs an item that matches contains, and the writer does not".into());
            }
        }
    }
}
