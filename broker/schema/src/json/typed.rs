//! A schema as fields, and a payload as a datum of those fields. No `Value` is built, so numbers keep their digits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::graph::{Graph, Id, Keyword};
use super::record;
use super::value::{ARRAY, BOOLEAN, EVERY_TYPE, FRACTION, INTEGER, NULL, NUMBER, OBJECT, STRING, Types};
use crate::decimal::Decimal;
use crate::fault::{Fault, Outcome, fault};
use crate::text::compact;
use crate::typed::{Budget, Builder, Datum, Field, Type, Typed};

/// So many digits always fit a double.
const DOUBLE_DIGITS: usize = 15;

/// Goes with a field and has the same children, since a field does not tell a string from a text of JSON.
pub(super) struct Plan {
    is_json: bool,
    children: Vec<Plan>,
}

pub(super) fn root(graph: &Graph) -> Result<(Field, Plan), String> {
    Ok(field(graph, &mut Builder::new(), &[graph.root])?)
}

/// For a value that all of `ids` apply to.
fn field(graph: &Graph, builder: &mut Builder<Vec<Id>>, ids: &[Id]) -> Outcome<(Field, Plan)> {
    let applied = applied(graph, ids);
    let edges = |keyword| applied.iter().flat_map(move |it| graph.nodes[*it].all(keyword));
    let has = |keyword| edges(keyword).next().is_some();
    let targets = |keyword| edges(keyword).map(|it| it.to).collect::<Vec<Id>>();
    let mut plans = Vec::new();
    let mut nested = |kind, keyword, children: Vec<(&str, Option<Vec<Id>>)>| {
        // The subschemas that give the children are the same however a type is reached.
        let key = applied.iter().copied().filter(|it| graph.nodes[*it].one(keyword).is_some()).collect();
        builder.nested(kind, Some(key), |builder| {
            let child = |(name, ids): (&str, Option<Vec<Id>>)| {
                let map_key = || Ok((Field::of(Type::String), Plan { is_json: false, children: Vec::new() }));
                let (field, plan) = ids.map_or_else(map_key, |ids| field(graph, builder, &ids))?;
                plans.push(plan);
                builder.named(name, field)
            };
            children.into_iter().map(child).collect()
        })
    };
    let others = targets(Keyword::AdditionalProperties);
    let is_map = !has(Keyword::PatternProperties) && ![0, EVERY_TYPE & !NULL].contains(&types(graph, &others));
    let types = types(graph, ids);
    let field = match types {
        BOOLEAN => Field::of(Type::Boolean),
        INTEGER => Field::of(Type::Long),
        NUMBER | FRACTION => Field::of(Type::Double),
        ARRAY if has(Keyword::Items) && !has(Keyword::PrefixItems) => {
            nested(Type::List, Keyword::Items, vec![("element", Some(targets(Keyword::Items)))])?
        }
        OBJECT if has(Keyword::Properties) => {
            let mut properties = BTreeMap::<&str, Vec<Id>>::new();
            edges(Keyword::Properties).for_each(|it| properties.entry(&it.name).or_default().push(it.to));
            let properties = properties.into_iter().map(|(name, ids)| (name, Some(ids)));
            nested(Type::Struct, Keyword::Properties, properties.collect())?
        }
        OBJECT if is_map => {
            nested(Type::Map, Keyword::AdditionalProperties, vec![("key", None), ("value", Some(others))])?
        }
        _ => Field::of(Type::String),
    };
    let is_json = field.kind == Type::String && types != STRING;
    Ok((field, Plan { is_json, children: plans }))
}

/// What all of `ids` allow, beside null.
fn types(graph: &Graph, ids: &[Id]) -> Types {
    ids.iter().fold(EVERY_TYPE & !NULL, |all, it| all & graph.nodes[*it].possible)
}

/// `ids`, and every subschema that they apply to each value that is not null.
fn applied(graph: &Graph, ids: &[Id]) -> BTreeSet<Id> {
    let mut applied = BTreeSet::new();
    let mut next = ids.to_vec();
    while let Some(id) = next.pop() {
        if !applied.insert(id) {
            continue;
        }
        next.extend(graph.nodes[id].all(Keyword::AllOf).iter().map(|it| it.to));
        for keyword in [Keyword::AnyOf, Keyword::OneOf] {
            let mut branches = graph.nodes[id].all(keyword).iter().filter(|it| types(graph, &[it.to]) != 0);
            if let (Some(only), None) = (branches.next(), branches.next()) {
                next.push(only.to);
            }
        }
    }
    applied
}

pub(super) fn typed<'a>((root, plan): &'a (Field, Plan), payload: &'a [u8]) -> Result<Typed<'a>, String> {
    let mut budget = Budget::new();
    let datum = value(record::text(payload)?.trim(), root, plan, &mut budget)?;
    Ok(Typed { message: 0, root, datum, lacks: budget.lacks })
}

/// `json` is valid, and has no white space around it.
fn value<'a>(json: &'a str, field: &Field, plan: &Plan, budget: &mut Budget) -> Outcome<Datum<'a>> {
    let child =
        |index: usize, json, budget: &mut Budget| value(json, &field.children[index], &plan.children[index], budget);
    match (field.kind, json.as_bytes()) {
        (_, b"null") => Ok(Datum::Null),
        _ if plan.is_json => budget.owned(compact(json)),
        (Type::Boolean, b"true" | b"false") => Ok(Datum::Integer((json == "true").into())),
        (Type::Long, [b'-' | b'0'..=b'9', ..]) => {
            let long = json.parse().ok().or_else(|| Decimal::LONG.parse(json).ok()?.try_into().ok());
            long.map(Datum::Integer).ok_or_else(|| fault("a number is not an integer of at most 64 bits"))
        }
        (Type::Double, [b'-' | b'0'..=b'9', ..]) => {
            let double = json.parse().ok().filter(|it: &f64| it.is_finite());
            let double = double.ok_or_else(|| fault("a number is out of a double's range"))?;
            let whole = json.trim_end_matches('0').strip_suffix('.').unwrap_or(json);
            if whole.len() > DOUBLE_DIGITS && !whole.contains(['.', 'e', 'E']) && format!("{double:.0}") != whole {
                budget.lack(field, "a double does not hold the integer exactly");
            }
            Ok(Datum::Float(double))
        }
        (Type::String, [b'"', text @ .., b'"']) if !text.contains(&b'\\') => Ok(Datum::Bytes(text.into())),
        (Type::String, [b'"', ..]) => budget.owned(serde_json::from_str::<String>(json).map_err(no_text)?),
        (Type::Struct, [b'{', ..]) => {
            let mut members = vec![Datum::Null; field.children.len()];
            each(json, |key, json| {
                let Ok(index) = field.children.binary_search_by(|it| it.name.cmp(&key)) else {
                    budget.lack(field, "it has a property that the schema does not list");
                    return Ok(());
                };
                if members[index] != Datum::Null {
                    budget.lack(&field.children[index], "the record has it twice");
                    budget.spend(Budget::item_bytes(&field.children[index]))?;
                }
                members[index] = child(index, json, budget).map_err(|fault| fault.within(&key))?;
                Ok(())
            })?;
            Ok(Datum::Group(members))
        }
        (Type::List, [b'[', ..]) => {
            let item_bytes = Budget::item_bytes(field);
            let mut items = Vec::new();
            each(json, |_, json| {
                budget.spend(item_bytes)?;
                items.push(child(0, json, budget)?);
                Ok(())
            })?;
            Ok(Datum::Group(items))
        }
        (Type::Map, [b'{', ..]) => {
            let item_bytes = Budget::item_bytes(field);
            let mut entries = Vec::new();
            each(json, |key, json| {
                budget.spend(item_bytes)?;
                entries.push([budget.owned(key)?, child(1, json, budget)?]);
                Ok(())
            })?;
            Ok(Datum::map(entries))
        }
        _ => Err(fault("the value is not of the type that the schema gives")),
    }
}

/// The only error that valid JSON can still have.
fn no_text(_: serde_json::Error) -> Box<Fault> {
    fault("a string has half of a surrogate pair")
}

/// Visits an object's members, or an array's items with empty keys. Collecting them first would have no bound.
fn each<'a>(json: &'a str, mut visit: impl FnMut(String, &'a str) -> Outcome) -> Outcome {
    let mut outcome = Ok(());
    let parsed = serde_json::Deserializer::from_str(json).deserialize_any(Each(|key, json| {
        outcome = visit(key, json);
        outcome.is_ok()
    }));
    outcome.and_then(|()| parsed.map_err(no_text))
}

/// Holds a function that says whether to go on.
struct Each<Visit>(Visit);

impl<'a, Visit: FnMut(String, &'a str) -> bool> Visitor<'a> for Each<Visit> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(String::new(), item.get()).then_some(()).ok_or_else(|| Error::custom("stopped"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, member)) = members.next_entry::<String, &RawValue>()? {
            self.0(key, member.get()).then_some(()).ok_or_else(|| Error::custom("stopped"))?;
        }
        Ok(())
    }
}
