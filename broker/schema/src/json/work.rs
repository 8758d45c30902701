//! Counts the work that boon may do on a record, before it starts, since boon has no limits of its own.
//!
//! The walk applies every subschema that boon could apply: all options of a union, and both `then` and `else`.

use serde_json::{Map, Value};

use super::graph::{Graph, Id, Keyword, Node, named};
use super::pattern::Pattern;
use super::value::{brief, size, text_size, type_of};

/// A step is about one comparison. Applying a subschema to a value is a check.
const STEPS_FOR_A_CHECK: usize = 16;
const STEPS_FOR_A_BYTE: usize = 512;
const STEPS_FOR_A_SUBSCHEMA: usize = 64;
const STEPS_MIN: usize = 16_384;
const STEPS_MAX: usize = 100_000_000;
/// Each check can leave an error in memory, and one more for each of its rules. All of them count.
const CHECKS_MAX: usize = 1_000_000;
/// Of boon's recursion. The walk recurses as deep, in far smaller frames.
pub(super) const STACK_MAX: usize = 600;

#[derive(Clone, Copy)]
pub(super) struct Work {
    /// About how much memory boon's errors would take if every check failed.
    pub error_bytes: usize,
    /// How deep boon may recurse.
    pub stack: usize,
}

struct Walk<'a> {
    graph: &'a Graph,
    steps: usize,
    steps_max: usize,
    checks: usize,
    work: Work,
}

/// How far down the walk is, in boon's stack and in the record.
#[derive(Clone, Copy)]
struct Depth {
    stack: usize,
    record: usize,
}

pub(super) fn count(graph: &Graph, record: &Value, bytes: usize) -> Result<Work, String> {
    let for_schema = STEPS_FOR_A_SUBSCHEMA * graph.nodes.len() + 4 * graph.steps;
    let steps_max = (STEPS_MIN + for_schema + STEPS_FOR_A_BYTE * bytes).min(STEPS_MAX);
    let mut walk = Walk { graph, steps: 0, steps_max, checks: 0, work: Work { error_bytes: 0, stack: 0 } };
    walk.check(graph.root, record, Depth { stack: 0, record: 0 })?;
    Ok(walk.work)
}

impl Walk<'_> {
    fn check(&mut self, id: Id, value: &Value, depth: Depth) -> Result<(), String> {
        let node = &self.graph.nodes[id];
        let depth = Depth { stack: depth.stack + 1 + usize::from(node.is_apart), ..depth };
        self.enter(node, value, depth)?;
        if node.types & type_of(value) == 0 {
            return Ok(());
        }
        self.spend(node.steps)?;
        let inside = Depth { record: depth.record + 1, ..depth };
        match value {
            Value::Object(members) => self.object(node, members, inside)?,
            Value::Array(items) => self.array(node, items, inside)?,
            Value::String(text) if !node.rules.is_empty() || node.pattern.is_some() => {
                self.spend(text.len())?;
                node.pattern.iter().try_for_each(|it| self.search(it, text))?;
            }
            _ => {}
        }
        for edge in node.in_place() {
            self.spend(text_size(&edge.name))?;
            if edge.keyword != Keyword::DependentSchemas || value.get(&edge.name).is_some() {
                self.check(edge.to, value, depth)?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, node: &Node, value: &Value, depth: Depth) -> Result<(), String> {
        let errors = 1 + node.rules.len() + usize::from(node.pattern.is_some());
        self.checks += errors;
        if self.checks > CHECKS_MAX {
            return Err(format!("validating it takes more than the limit of {CHECKS_MAX} checks of a value"));
        }
        if depth.stack > STACK_MAX {
            return Err(format!("validating it nests subschemas deeper than the limit of {STACK_MAX}"));
        }
        // boon may put all keys or indexes in a set before it looks at the type. An error can list the keys too, and
        // the names that are required.
        let (steps, listed) = match value {
            Value::Object(members) => (members.keys().map(|it| 8 * text_size(it)).sum(), members.len() + node.steps),
            Value::Array(items) => (STEPS_FOR_A_CHECK * items.len(), 0),
            _ => (0, 0),
        };
        self.work.stack = self.work.stack.max(depth.stack);
        self.work.error_bytes += (errors + usize::from(node.is_apart)) * (150 + 24 * depth.record) + 24 * listed;
        self.spend(STEPS_FOR_A_CHECK + steps)
    }

    fn object(&mut self, node: &Node, members: &Map<String, Value>, inside: Depth) -> Result<(), String> {
        let properties = node.all(Keyword::Properties);
        let patterns = node.all(Keyword::PatternProperties);
        let others = node.one(Keyword::AdditionalProperties).or(node.one(Keyword::UnevaluatedProperties));
        let names = node.one(Keyword::PropertyNames);
        for (key, value) in members {
            let declared = named(properties, key);
            let mut is_matched = false;
            for (edge, pattern) in patterns.iter().filter_map(|it| Some((it, it.pattern.as_ref()?))) {
                self.search(pattern, key)?;
                if pattern.regex.as_ref().is_some_and(|it| it.is_match(key)) {
                    is_matched = true;
                    self.check(edge.to, value, inside)?;
                }
            }
            if let Some(id) = declared.or(others.filter(|_| !is_matched)) {
                self.check(id, value, inside)?;
            }
            if let Some(id) = names {
                // boon copies the key, and copies it again into each error, even when no reasons are asked for.
                let before = self.checks;
                self.check(id, &key.as_str().into(), inside)?;
                self.spend((self.checks - before).saturating_mul(3 * key.len()))?;
            }
        }
        Ok(())
    }

    fn array(&mut self, node: &Node, items: &[Value], inside: Depth) -> Result<(), String> {
        if node.rules.contains_key("uniqueItems") && items.len() > 1 {
            self.spend(items.iter().map(size).sum::<usize>() * 2 * (1 + items.len().ilog2() as usize))?;
        }
        let prefix = node.all(Keyword::PrefixItems);
        let others = node.one(Keyword::Items).or(node.one(Keyword::UnevaluatedItems));
        let contains = node.one(Keyword::Contains);
        for (index, item) in items.iter().enumerate() {
            for id in [prefix.get(index).map(|it| it.to).or(others), contains].into_iter().flatten() {
                self.check(id, item, inside)?;
            }
        }
        Ok(())
    }

    fn search(&mut self, pattern: &Pattern, text: &str) -> Result<(), String> {
        if pattern.regex.is_none() {
            return Err(format!(
                "it cannot be validated against the pattern {}: look-around, back-references and the syntax of other \
                 dialects than ECMA are not supported",
                brief(&pattern.source)
            ));
        }
        self.spend(pattern.width.saturating_mul(text.len()).saturating_add(STEPS_FOR_A_CHECK))
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > self.steps_max {
            return Err(format!("validating it takes more than the limit of {} steps for its size", self.steps_max));
        }
        Ok(())
    }
}
