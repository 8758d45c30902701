//! Reads the keywords of any draft into a graph. Only subschemas that the root leads to are read.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::graph::{ANY, Edge, Graph, Holds, Id, KEYWORDS, Keyword, NEVER, Node};
use super::pattern::Patterns;
use super::scope::{Place, Scopes};
use super::value::{EVERY_TYPE, TYPE_NAMES, Types, brief, order, size};

/// The time that boon takes to compile grows with the square of this.
const SUBSCHEMAS_MAX: usize = 10_000;
/// A `$ref` may point into an `enum`, so the text's size alone does not bound the copies of its values.
const VALUES_MAX: usize = 250_000;
const ALIASES_MAX: usize = 32;
const COUNTS: [&str; 6] = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
/// The formats that boon checks in linear time. Any other is an annotation, as all are from draft 2019-09 on.
const FORMATS: &str = "date date-time duration email hostname ipv4 ipv6 json-pointer relative-json-pointer time uri \
                       uri-reference uuid";

type Members = Map<String, Value>;

struct Reader<'a> {
    scopes: Scopes<'a>,
    patterns: Patterns,
    ids: HashMap<*const Value, Id>,
    /// By id after `NEVER`, each with the name that an error gives it.
    places: Vec<(Place<'a>, String)>,
    subschemas: usize,
}

pub(super) fn graph(root: &Value, references: &[(&str, Value)]) -> Result<Graph, String> {
    let scopes = Scopes::new(root, references)?;
    let mut reader =
        Reader { scopes, patterns: Patterns::default(), ids: HashMap::new(), places: vec![], subschemas: 0 };
    let root = reader.id(reader.scopes.root(), "#")?;
    let mut nodes = vec![Node::of_types(EVERY_TYPE), Node::of_types(0)];
    let mut steps = 0;
    while let Some((place, name)) = reader.places.get(nodes.len() - 2).cloned() {
        let node = reader.node(place, &name).map_err(|why| format!("at {name}: {why}"))?;
        steps += node.steps;
        if steps > VALUES_MAX {
            return Err(format!("its enums and other keywords hold more than the limit of {VALUES_MAX} values"));
        }
        nodes.push(node);
    }
    Ok(Graph { root, nodes, patterns: reader.patterns, steps })
}

impl<'a> Reader<'a> {
    /// Up to draft 7, whatever stands beside a `$ref` is ignored. Such a subschema is the one that it refers to.
    fn id(&mut self, mut place: Place<'a>, name: &str) -> Result<Id, String> {
        self.subschemas += 1;
        if self.subschemas > SUBSCHEMAS_MAX {
            return Err(format!("it has more than the limit of {SUBSCHEMAS_MAX} subschemas"));
        }
        let mut name = name;
        let mut passed = Vec::new();
        let id = loop {
            let members = match place.value {
                Value::Bool(allows) => break if *allows { ANY } else { NEVER },
                Value::Object(members) => members,
                _ => return Err(format!("{name} is not a schema, which is an object or a boolean")),
            };
            if let Some(id) = self.ids.get(&std::ptr::from_ref(place.value)) {
                break *id;
            }
            passed.push(std::ptr::from_ref(place.value));
            let is_note =
                |key: &String| ["$ref", "$comment", "default", "description", "title"].contains(&key.as_str());
            let is_alias = self.scopes.draft(place) < 2019 || members.keys().all(is_note);
            let Some(reference) = get(members, "$ref", "a string", Value::as_str)?.filter(|_| is_alias) else {
                self.places.push((place, name[name.ceil_char_boundary(name.len().saturating_sub(150))..].into()));
                break self.places.len() + NEVER;
            };
            if passed.len() > ALIASES_MAX {
                let reference = brief(reference);
                return Err(format!(
                    "the $ref {reference} refers to itself, or through more than the limit of {ALIASES_MAX}"
                ));
            }
            place = self.scopes.resolve(place, reference)?;
            name = reference;
        };
        self.ids.extend(passed.into_iter().map(|it| (it, id)));
        Ok(id)
    }

    fn node(&mut self, place: Place<'a>, name: &str) -> Result<Node, String> {
        let Value::Object(members) = place.value else { return Ok(Node::default()) };
        let draft = self.scopes.draft(place);
        let mut node = Node { types: types(members)?, rules: rules(members, draft)?, ..Node::default() };
        node.steps = 1 + node.rules.values().map(size).sum::<usize>();
        if let Some(source) = get(members, "pattern", "a string", Value::as_str)? {
            node.pattern = Some(self.patterns.add(source, true)?);
        }
        for (keyword, spelling, key, value) in subschemas(members, draft)? {
            let child = self.scopes.child(place, value);
            let to = self.id(child, format!("{name}/{spelling}/{}", brief(key)).trim_end_matches('/'))?;
            let is_pattern = keyword == Keyword::PatternProperties;
            let pattern = is_pattern.then(|| self.patterns.add(key, false)).transpose()?;
            let target = to.checked_sub(2).map(|it| self.places[it].0.value);
            if keyword == Keyword::Properties && target.into_iter().chain([value]).any(|it| it.get("default").is_some())
            {
                node.defaults.push(key.into());
            }
            node.edges.push(Edge { keyword, name: key.into(), pattern, to });
        }
        for (keyword, is_known) in [("$ref", true), ("$recursiveRef", draft == 2019), ("$dynamicRef", draft == 2020)] {
            if is_known && let Some(reference) = get(members, keyword, "a string", Value::as_str)? {
                let resolve = if keyword == "$ref" { Scopes::resolve } else { Scopes::resolve_dynamic };
                let to = self.id(resolve(&self.scopes, place, reference)?, reference)?;
                node.edges.push(Edge { keyword: Keyword::AllOf, name: String::new(), pattern: None, to });
            }
        }
        node.edges.sort_by(|left, right| (left.keyword, &left.name).cmp(&(right.keyword, &right.name)));
        simplify_unevaluated(&mut node);
        Ok(node)
    }
}

/// With no other subschema to evaluate anything, these keywords are their plain forms, which can be compared.
fn simplify_unevaluated(node: &mut Node) {
    let forms =
        [(Keyword::UnevaluatedProperties, Keyword::AdditionalProperties), (Keyword::UnevaluatedItems, Keyword::Items)];
    for (unevaluated, plain) in forms {
        if node.one(plain).is_some() {
            node.edges.retain(|it| it.keyword != unevaluated);
        } else if node.in_place().is_empty() && node.one(Keyword::Contains).is_none() {
            node.edges.iter_mut().filter(|it| it.keyword == unevaluated).for_each(|it| it.keyword = plain);
        }
    }
}

/// Each with its keyword, that keyword's spelling in this draft, and its name.
fn subschemas(members: &Members, draft: u16) -> Result<Vec<(Keyword, &str, &str, &Value)>, String> {
    let is_old_tuple = draft < 2020 && members.get("items").is_some_and(Value::is_array);
    let mut found = Vec::new();
    for (keyword, spelling, holds, since) in KEYWORDS {
        let spelling = match keyword {
            Keyword::PrefixItems if is_old_tuple => "items",
            Keyword::Items if is_old_tuple => "additionalItems",
            Keyword::Then | Keyword::Else if !members.contains_key("if") => continue,
            _ if draft < since => continue,
            _ => spelling,
        };
        match (holds, members.get(spelling)) {
            (_, None) => {}
            (Holds::One, Some(value)) => found.push((keyword, spelling, "", value)),
            (Holds::List, Some(Value::Array(items))) if !items.is_empty() || keyword == Keyword::PrefixItems => {
                found.extend(items.iter().map(|it| (keyword, spelling, "", it)));
            }
            (Holds::ByName, Some(Value::Object(by_name))) => {
                found.extend(by_name.iter().map(|(name, it)| (keyword, spelling, name.as_str(), it)));
            }
            (Holds::List, _) => return Err(format!("{spelling} must be an array of one schema or more")),
            (Holds::ByName, _) => return Err(format!("{spelling} must be an object")),
        }
    }
    for (name, value) in get(members, "dependencies", "an object", Value::as_object)?.into_iter().flatten() {
        if draft >= 2019 && members.get("dependentSchemas").is_some_and(|it| it.get(name).is_some()) {
            return Err(format!("{} is in both dependencies and dependentSchemas", brief(name)));
        } else if !value.is_array() {
            found.push((Keyword::DependentSchemas, "dependencies", name, value));
        }
    }
    Ok(found)
}

fn types(members: &Members) -> Result<Types, String> {
    let named = |name: &Value| TYPE_NAMES.iter().find(|(it, _)| name == it).map(|(_, types)| *types);
    let read = |value: &Value| match value {
        Value::Array(names) if !names.is_empty() => names.iter().try_fold(0, |all, it| Some(all | named(it)?)),
        name => named(name),
    };
    let wanted = "null, boolean, integer, number, string, array, object, or an array of these";
    Ok(get(members, "type", wanted, read)?.unwrap_or(EVERY_TYPE))
}

/// A rule that allows everything is left out.
fn rules(members: &Members, draft: u16) -> Result<Members, String> {
    let mut rules = Members::new();
    let mut set = |keyword: &str, value: Option<Value>| rules.extend(value.map(|it| (keyword.to_string(), it)));
    let number = |value: &Value| value.is_number().then(|| value.clone());
    let count = |keyword| {
        let read = |value: &Value| value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64);
        get(members, keyword, "a whole number that is not negative", read)
    };
    for keyword in COUNTS {
        set(keyword, count(keyword)?.filter(|it| *it > 0 || keyword.starts_with("max")).map(Value::from));
    }
    if draft >= 2019 && members.contains_key("contains") {
        set("minContains", count("minContains")?.map(Value::from));
        set("maxContains", count("maxContains")?.map(Value::from));
    }
    for (inclusive, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        let bound = get(members, inclusive, "a number", number)?;
        if let (4, Some(Value::Bool(is_exclusive))) = (draft, members.get(exclusive)) {
            set(if *is_exclusive { exclusive } else { inclusive }, bound);
        } else {
            set(inclusive, bound);
            set(exclusive, get(members, exclusive, "a number", number)?);
        }
    }
    set("multipleOf", get(members, "multipleOf", "above zero", |it| number(it).filter(|it| it.as_f64() > Some(0.0)))?);
    set("uniqueItems", get(members, "uniqueItems", "a boolean", Value::as_bool)?.filter(|it| *it).map(Value::from));
    let format = get(members, "format", "a string", Value::as_str)?;
    set("format", format.filter(|format| draft < 2019 && FORMATS.split(' ').any(|it| it == *format)).map(Value::from));
    set("required", get(members, "required", "an array of names", names)?.filter(|it| !it.is_empty()).map(Value::from));
    set("dependentRequired", dependent_required(members, draft)?);
    let mut values = get(members, "enum", "an array", Value::as_array)?.cloned();
    if let Some(constant) = members.get("const").filter(|_| draft >= 6) {
        values.get_or_insert_with(|| vec![constant.clone()]).retain(|it| order(it, constant).is_eq());
    }
    set("enum", values.map(sorted).map(Value::from));
    Ok(rules)
}

fn dependent_required(members: &Members, draft: u16) -> Result<Option<Value>, String> {
    let old = get(members, "dependencies", "an object", Value::as_object)?;
    let new = if draft < 2019 { None } else { get(members, "dependentRequired", "an object", Value::as_object)? };
    let mut all = Members::new();
    for (name, needed) in old.into_iter().flatten().filter(|(_, it)| it.is_array()).chain(new.into_iter().flatten()) {
        let mut needed = names(needed).ok_or_else(|| format!("{} must depend on an array of names", brief(name)))?;
        needed.extend(all.get(name).and_then(names).unwrap_or_default());
        all.insert(name.clone(), json!(sorted(needed)));
    }
    Ok((!all.is_empty()).then(|| all.into()))
}

fn names(value: &Value) -> Option<Vec<Value>> {
    value.as_array().filter(|names| names.iter().all(Value::is_string)).cloned().map(sorted)
}

fn sorted(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by(order);
    values.dedup_by(|left, right| order(left, right).is_eq());
    values
}

fn get<'a, T>(
    members: &'a Members,
    keyword: &str,
    wanted: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, String> {
    members.get(keyword).map(|value| read(value).ok_or_else(|| format!("{keyword} must be {wanted}"))).transpose()
}
