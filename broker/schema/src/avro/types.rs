//! A schema as a flat table of types that refer to each other by index, so that a recursive type is finite.

use std::collections::BTreeMap;
use std::ops::Index;

use serde_json::Value;

use super::logical::Logical;
use super::name::Name;
use crate::decimal::Decimal;
use crate::fault::{Outcome, fault};

pub(super) type Id = usize;

pub(super) const NULL: Id = 0;
/// Every table starts with these.
pub(super) const PRIMITIVES: [Type; 8] =
    [Type::Null, Type::Boolean, Type::Int, Type::Long, Type::Float, Type::Double, Type::Bytes, Type::String];

pub(super) struct Types {
    pub(super) table: Vec<Type>,
    pub(super) root: Id,
    pub(super) logical: BTreeMap<Id, Logical>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Box<Named>, Members<Field>),
    Enum(Box<Named>, Members<()>, Option<String>),
    Fixed(Box<Named>, usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Named {
    pub(super) name: Name,
    /// Sorted, and spelled as inside the namespace of `name`.
    pub(super) aliases: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Field {
    pub(super) id: Id,
    pub(super) aliases: Vec<String>,
    /// Not checked against the type until it is used, since Confluent's registry takes a default that does not fit.
    pub(super) default: Option<Value>,
}

/// A record's fields or an enum's symbols.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Members<T> {
    pub(super) list: Vec<(String, T)>,
    by_name: Vec<usize>,
}

impl Types {
    /// Confluent's serializers write the payload of the schema `"bytes"` with no length before it.
    pub(super) fn is_raw(&self) -> bool {
        matches!(self[self.root], Type::Bytes)
    }

    pub(super) fn decimal(&self, id: Id) -> Option<Decimal> {
        if let Logical::Decimal(decimal) = self.logical.get(&id)? { Some(*decimal) } else { None }
    }

    pub(super) fn weight(&self) -> usize {
        self.table.capacity() * size_of::<Type>()
            + self.logical.len() * size_of::<(Id, Logical)>()
            + self.table.iter().map(Type::weight).sum::<usize>()
    }
}

impl Index<Id> for Types {
    type Output = Type;

    fn index(&self, id: Id) -> &Type {
        &self.table[id]
    }
}

impl Type {
    pub(super) fn named(&self) -> Option<&Named> {
        match self {
            Type::Record(named, _) | Type::Enum(named, ..) | Type::Fixed(named, _) => Some(named),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> Option<&Name> {
        self.named().map(|it| &it.name)
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Int => "int",
            Type::Long => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::Bytes => "bytes",
            Type::String => "string",
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(_) => "union",
            Type::Record(..) => "record",
            Type::Enum(..) => "enum",
            Type::Fixed(..) => "fixed",
        }
    }

    /// What tells a union's branches apart, and wraps a branch's value in Avro's JSON.
    pub(super) fn label(&self) -> &str {
        self.name().map_or(self.kind(), Name::full)
    }

    /// For a message: `int`, or `record shop.Order`.
    pub(super) fn describe(&self) -> String {
        self.name().map_or(self.kind().into(), |name| format!("{} {}", self.kind(), name.full()))
    }

    fn weight(&self) -> usize {
        let names = |names: &[String]| names.iter().map(|it| size_of::<String>() + it.len()).sum::<usize>();
        let named = self.named().map_or(0, |it| size_of::<Named>() + it.name.full().len() + names(&it.aliases));
        let members = match self {
            Type::Union(branches) => size_of_val(&branches[..]),
            Type::Record(_, fields) => {
                fields.weight(|it| names(&it.aliases) + it.default.as_ref().map_or(0, json_weight))
            }
            Type::Enum(_, symbols, _) => symbols.weight(|()| 0),
            _ => 0,
        };
        named + members
    }
}

impl<T> Members<T> {
    /// Fails with a name that is there twice.
    pub(super) fn new(list: Vec<(String, T)>) -> Result<Self, String> {
        let mut by_name: Vec<usize> = (0..list.len()).collect();
        by_name.sort_unstable_by_key(|&index| &list[index].0);
        match by_name.windows(2).find(|pair| list[pair[0]].0 == list[pair[1]].0) {
            Some(pair) => Err(list[pair[0]].0.clone()),
            None => Ok(Members { list, by_name }),
        }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let found = self.by_name.binary_search_by_key(&name, |&index| &self.list[index].0);
        found.ok().map(|at| self.by_name[at])
    }

    fn weight(&self, held: impl Fn(&T) -> usize) -> usize {
        let slots = self.list.capacity() * size_of::<(String, T, usize)>();
        slots + self.list.iter().map(|(name, member)| name.len() + held(member)).sum::<usize>()
    }
}

fn json_weight(json: &Value) -> usize {
    /// A map allocates room for several entries at once.
    const MAP_BYTES: usize = 640;
    let held = match json {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(json_weight).sum(),
        Value::Object(entries) => {
            entries.iter().map(|(key, it)| key.len() + json_weight(it)).sum::<usize>() + MAP_BYTES
        }
        _ => 0,
    };
    size_of::<Value>() + held
}

/// Refuses a record that contains itself with no union, array or map between, since none of its values ends.
pub(super) fn check_finite(table: &[Type]) -> Outcome {
    let mut is_seen = vec![false; table.len()];
    let mut is_open = vec![false; table.len()];
    for start in 0..table.len() {
        // Each record on the path, and its next field. A chain of records can be too long for recursion.
        let mut path = vec![(start, 0)];
        while let Some((id, next)) = path.pop() {
            let Type::Record(_, fields) = &table[id] else { continue };
            is_seen[id] = true;
            is_open[id] = next < fields.list.len();
            let Some((name, field)) = fields.list.get(next) else { continue };
            if is_open[field.id] {
                let record = table[field.id].describe();
                return Err(fault(format!("{record} contains itself with no union, array or map between")).within(name));
            }
            path.push((id, next + 1));
            if !is_seen[field.id] {
                path.push((field.id, 0));
            }
        }
    }
    Ok(())
}
