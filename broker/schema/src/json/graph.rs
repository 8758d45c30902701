//! A schema with its references resolved and its annotations gone, in the keywords of draft 2020-12.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::pattern::{Pattern, Patterns};
use super::value::{EVERY_TYPE, Types, size, text_size};

/// An index into `Graph::nodes`.
pub(super) type Id = usize;
/// The schemas `true` and `false`, in every graph.
pub(super) const ANY: Id = 0;
pub(super) const NEVER: Id = 1;

pub(super) struct Graph {
    pub root: Id,
    pub nodes: Vec<Node>,
    pub patterns: Patterns,
    /// The sum of every node's `steps`.
    pub steps: usize,
}

#[derive(Default)]
pub(super) struct Node {
    /// What `type` allows.
    pub types: Types,
    /// What remains of `types` after `enum`, `allOf`, `anyOf` and `oneOf`.
    pub possible: Types,
    /// The keywords that hold no subschema. `const` is an `enum` of one, and lists are sorted.
    pub rules: Map<String, Value>,
    pub pattern: Option<Arc<Pattern>>,
    /// Sorted by keyword and name. A `$ref` among other keywords is one of `allOf`.
    pub edges: Vec<Edge>,
    /// The properties that have a default, sorted.
    pub defaults: Vec<String>,
    /// What it costs to check `rules`, apart from the size of the value.
    pub steps: usize,
    /// Whether boon reaches it through a `$ref`, which takes a level of its stack.
    pub is_apart: bool,
}

pub(super) struct Edge {
    pub keyword: Keyword,
    /// Empty, unless the keyword holds its subschemas by name.
    pub name: String,
    /// The name, for `patternProperties`.
    pub pattern: Option<Arc<Pattern>>,
    pub to: Id,
}

/// The keywords that hold subschemas. Those up to `DependentSchemas` apply in place: to the value itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Keyword {
    AllOf,
    AnyOf,
    OneOf,
    Not,
    If,
    Then,
    Else,
    DependentSchemas,
    Properties,
    PatternProperties,
    AdditionalProperties,
    UnevaluatedProperties,
    PropertyNames,
    PrefixItems,
    Items,
    UnevaluatedItems,
    Contains,
}

#[derive(Clone, Copy)]
pub(super) enum Holds {
    One,
    List,
    ByName,
}

/// In the order of `Keyword`, each with the first draft that has it.
pub(super) const KEYWORDS: [(Keyword, &str, Holds, u16); 17] = [
    (Keyword::AllOf, "allOf", Holds::List, 4),
    (Keyword::AnyOf, "anyOf", Holds::List, 4),
    (Keyword::OneOf, "oneOf", Holds::List, 4),
    (Keyword::Not, "not", Holds::One, 4),
    (Keyword::If, "if", Holds::One, 7),
    (Keyword::Then, "then", Holds::One, 7),
    (Keyword::Else, "else", Holds::One, 7),
    (Keyword::DependentSchemas, "dependentSchemas", Holds::ByName, 2019),
    (Keyword::Properties, "properties", Holds::ByName, 4),
    (Keyword::PatternProperties, "patternProperties", Holds::ByName, 4),
    (Keyword::AdditionalProperties, "additionalProperties", Holds::One, 4),
    (Keyword::UnevaluatedProperties, "unevaluatedProperties", Holds::One, 2019),
    (Keyword::PropertyNames, "propertyNames", Holds::One, 6),
    (Keyword::PrefixItems, "prefixItems", Holds::List, 2020),
    (Keyword::Items, "items", Holds::One, 4),
    (Keyword::UnevaluatedItems, "unevaluatedItems", Holds::One, 2019),
    (Keyword::Contains, "contains", Holds::One, 6),
];

impl Keyword {
    pub fn name(self) -> &'static str {
        KEYWORDS[self as usize].1
    }

    pub fn holds(self) -> Holds {
        KEYWORDS[self as usize].2
    }
}

impl Node {
    pub fn of_types(types: Types) -> Node {
        Node { types, ..Node::default() }
    }

    pub fn is_any(&self) -> bool {
        self.types == EVERY_TYPE && self.rules.is_empty() && self.pattern.is_none() && self.edges.is_empty()
    }

    pub fn all(&self, keyword: Keyword) -> &[Edge] {
        let rest = &self.edges[self.edges.partition_point(|it| it.keyword < keyword)..];
        &rest[..rest.partition_point(|it| it.keyword == keyword)]
    }

    pub fn one(&self, keyword: Keyword) -> Option<Id> {
        self.all(keyword).first().map(|it| it.to)
    }

    pub fn in_place(&self) -> &[Edge] {
        &self.edges[..self.edges.partition_point(|it| it.keyword <= Keyword::DependentSchemas)]
    }

    pub fn list(&self, rule: &str) -> Option<&[Value]> {
        self.rules.get(rule)?.as_array().map(Vec::as_slice)
    }

    /// How many steps it takes to look at all of it but `allOf`, `anyOf` and `oneOf`.
    pub fn size(&self) -> usize {
        let edges = &self.edges[self.edges.partition_point(|it| it.keyword <= Keyword::OneOf)..];
        let pattern = self.pattern.as_ref().map_or(0, |it| text_size(&it.source));
        self.steps + pattern + edges.iter().map(|it| text_size(&it.name)).sum::<usize>()
    }
}

/// Among the edges of one keyword.
pub(super) fn named(edges: &[Edge], name: &str) -> Option<Id> {
    edges.binary_search_by(|it| it.name.as_str().cmp(name)).ok().map(|index| edges[index].to)
}

impl Graph {
    /// Counts what boon compiles too, which is about 1.5 KiB for each subschema and a second copy of the rest.
    pub fn weight(&self) -> usize {
        let node = |node: &Node| {
            let edges = node.edges.iter().map(|it| 1500 + 4 * it.name.len()).sum::<usize>();
            1000 + edges + 128 * node.rules.values().map(size).sum::<usize>()
        };
        self.nodes.iter().map(node).sum::<usize>() + 2 * self.patterns.bytes
    }
}
