//! The graph as one document of draft 2020-12 for boon, with formats in place of the keywords that boon gets wrong.

use std::error::Error;

use boon::Format;
use serde_json::{Map, Value, json};

use super::graph::{ANY, Graph, Holds, Id, Keyword, NEVER, Node};
use super::multiples;
use super::value::{EVERY_TYPE, order, type_names};

/// boon's hash of an array ignores its nesting, so a record can make `uniqueItems` quadratic.
pub(super) const UNIQUE: Format = Format { name: "uniqueItems", func: unique };

/// Under `$defs/reasons` is the schema. Under `$defs/verdict` it is negated twice, which makes boon stop early and keep
/// no locations. It comes with the divisors that its formats refer to.
pub(super) fn document(graph: &Graph) -> (Value, Vec<Value>) {
    let mut rewriting = Rewriting { graph, definitions: Map::new(), patterns: Vec::new(), divisors: Vec::new() };
    for (id, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.is_apart) {
        let definition = rewriting.node(node);
        rewriting.definitions.insert(id.to_string(), definition);
    }
    let root = rewriting.edge(graph.root);
    rewriting.definitions.insert("verdict".into(), json!({"not": {"not": root}}));
    rewriting.definitions.insert("reasons".into(), root);
    (Map::from_iter([("$defs".to_string(), rewriting.definitions.into())]).into(), rewriting.divisors)
}

struct Rewriting<'a> {
    graph: &'a Graph,
    definitions: Map<String, Value>,
    /// Each has a definition, so that boon compiles it once.
    patterns: Vec<&'a regex::Regex>,
    divisors: Vec<Value>,
}

impl<'a> Rewriting<'a> {
    fn edge(&mut self, to: Id) -> Value {
        match &self.graph.nodes[to] {
            _ if to == ANY || to == NEVER => (to == ANY).into(),
            node if node.is_apart => json!({"$ref": format!("#/$defs/{to}")}),
            node => self.node(node),
        }
    }

    fn node(&mut self, node: &'a Node) -> Value {
        let mut out = node.rules.clone();
        if node.types != EVERY_TYPE {
            out.insert("type".into(), type_names(node.types).into());
        }
        // `work` refuses a record that meets a pattern with no regex.
        if let Some(regex) = node.pattern.as_ref().and_then(|it| it.regex.as_ref()) {
            out.insert("$ref".into(), self.pattern(regex).into());
        }
        for (index, edge) in node.edges.iter().enumerate() {
            let name = match edge.pattern.as_ref().map(|it| &it.regex) {
                // The empty group keeps apart two spellings of one pattern.
                Some(Some(regex)) => format!("{regex}(?:){{{index}}}"),
                Some(None) => continue,
                None => edge.name.clone(),
            };
            let held = out.entry(spelling(node, edge.keyword)).or_insert(Value::Null);
            match edge.keyword.holds() {
                Holds::One => *held = self.edge(edge.to),
                Holds::List => push(held, self.edge(edge.to)),
                Holds::ByName => held[name] = self.edge(edge.to),
            }
        }
        let mut formats = Vec::from_iter(out.remove("uniqueItems").map(|_| json!({"format": UNIQUE.name})));
        if let Some(divisor) = out.remove("multipleOf") {
            formats.extend(multiples::subschemas(self.divisors.len()));
            self.divisors.push(divisor);
        }
        formats.into_iter().for_each(|format| push(out.entry("allOf").or_insert(Value::Null), format));
        out.into()
    }

    fn pattern(&mut self, regex: &'a regex::Regex) -> String {
        let index = self.patterns.iter().position(|it| std::ptr::eq(*it, regex)).unwrap_or(self.patterns.len());
        if index == self.patterns.len() {
            self.patterns.push(regex);
            self.definitions.insert(format!("p{index}"), json!({"pattern": regex.as_str()}));
        }
        format!("#/$defs/p{index}")
    }
}

/// In its errors boon counts `items` from the end of `prefixItems`. It numbers `unevaluatedItems` rightly, which means
/// the same where no other subschema evaluates an item.
fn spelling(node: &Node, keyword: Keyword) -> &'static str {
    let is_plain_tuple = keyword == Keyword::Items
        && node.one(Keyword::PrefixItems).is_some()
        && node.in_place().is_empty()
        && node.one(Keyword::Contains).is_none();
    if is_plain_tuple { Keyword::UnevaluatedItems.name() } else { keyword.name() }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = vec![item].into(),
    }
}

fn unique(value: &Value) -> Result<(), Box<dyn Error>> {
    let mut items: Vec<_> = value.as_array().into_iter().flatten().collect();
    items.sort_unstable_by(|left, right| order(left, right));
    if items.windows(2).any(|pair| order(pair[0], pair[1]).is_eq()) { Err("".into()) } else { Ok(()) }
}
