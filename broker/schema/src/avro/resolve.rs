//! Whether a reader's schema resolves all that a writer's can write, as Java's `SchemaCompatibility` decides it.

use std::collections::HashMap;
use std::iter::once;
use std::mem::discriminant;

use serde_json::Value;

use super::scalar::not_finite;
use super::types::{Field, Id, Members, Type, Types};
use crate::fault::{Outcome, fault};
use crate::limits::BREAKS_MAX;

/// A step compares two types, checks a value of a default, or looks up a field, an alias or a symbol.
const STEPS_MAX: usize = 2_000_000;
/// Names chain types much deeper than a text nests.
const DEPTH_MAX: usize = 400;

struct Resolver<'a> {
    readers: &'a Types,
    writers: &'a Types,
    /// For pairs of named types. A pair that is still being compared counts as compatible, which ends recursion.
    verdicts: HashMap<(Id, Id), bool>,
    /// The pairs in `verdicts`, oldest first.
    compared: Vec<(Id, Id)>,
    path: Vec<&'a str>,
    reasons: Vec<String>,
    steps: usize,
}

pub(super) fn breaks(readers: &Types, writers: &Types) -> Vec<String> {
    let mut resolver = Resolver {
        readers,
        writers,
        verdicts: HashMap::new(),
        compared: Vec::new(),
        path: Vec::new(),
        reasons: Vec::new(),
        steps: 0,
    };
    match resolver.reads(readers.root, writers.root, 0) {
        Ok(_) => resolver.reasons,
        Err(limit) => vec![limit.into()],
    }
}

/// A method that gives `false` has added a reason. An error is a limit that was reached.
impl<'a> Resolver<'a> {
    fn reads(&mut self, reader: Id, writer: Id, depth: usize) -> Outcome<bool> {
        let depth = self.descend(depth)?;
        match (&self.readers[reader], &self.writers[writer]) {
            (_, Type::Union(branches)) => {
                branches.iter().try_fold(true, |all, &branch| Ok(all & self.reads(reader, branch, depth)?))
            }
            (Type::Union(branches), _) => self.any_reads(branches, writer, depth),
            (Type::Array(reader), Type::Array(writer)) | (Type::Map(reader), Type::Map(writer)) => {
                self.reads(*reader, *writer, depth)
            }
            (reader, writer) if !may_read(reader, writer) => Ok(self.refuse(|| {
                let hint = if reader.kind() == writer.kind() { ", which has no alias for it" } else { "" };
                format!("the writer's {} cannot be read as {}{hint}", writer.describe(), reader.describe())
            })),
            (Type::Fixed(_, reader), Type::Fixed(_, writer)) if reader != writer => {
                Ok(self.refuse(|| format!("the writer's fixed has {writer} bytes, and the reader's {reader}")))
            }
            (Type::Record(..) | Type::Enum(..), _) => self.named(reader, writer, depth),
            _ => Ok(true),
        }
    }

    fn any_reads(&mut self, branches: &[Id], writer: Id, depth: usize) -> Outcome<bool> {
        let written = &self.writers[writer];
        let reasons = self.reasons.len();
        let compared = self.compared.len();
        let mut is_tried = false;
        for &branch in branches {
            self.spend(1)?;
            if !may_read(&self.readers[branch], written) {
                continue;
            }
            // What passed inside a branch that failed may have counted on that branch being compatible.
            for pair in self.compared.drain(compared..) {
                if self.verdicts.get(&pair) == Some(&true) {
                    self.verdicts.remove(&pair);
                }
            }
            is_tried = true;
            if self.reads(branch, writer, depth)? {
                self.reasons.truncate(reasons);
                return Ok(true);
            }
        }
        Ok(!is_tried && self.refuse(|| format!("the reader's union has no branch for {}", written.describe())))
    }

    fn named(&mut self, reader: Id, writer: Id, depth: usize) -> Outcome<bool> {
        let pair = (reader, writer);
        let written = &self.writers[writer];
        if let Some(&verdict) = self.verdicts.get(&pair) {
            return Ok(verdict || self.refuse(|| format!("the reader cannot read {} here either", written.describe())));
        }
        self.verdicts.insert(pair, true);
        self.compared.push(pair);
        let mut verdict = true;
        match (&self.readers[reader], written) {
            (Type::Record(_, fields), Type::Record(_, written)) => {
                for (name, field) in &fields.list {
                    self.path.push(name);
                    verdict &= self.field(name, field, written, depth)?;
                    self.path.pop();
                }
            }
            (Type::Enum(_, symbols, None), Type::Enum(_, written, _)) => {
                self.spend(written.list.len())?;
                for (symbol, ()) in written.list.iter().filter(|(symbol, ())| symbols.position(symbol).is_none()) {
                    verdict =
                        self.refuse(|| format!("the reader's enum lacks the symbol {symbol}, and has no default"));
                }
            }
            _ => {}
        }
        self.verdicts.insert(pair, verdict);
        Ok(verdict)
    }

    fn field(&mut self, name: &str, field: &Field, written: &Members<Field>, depth: usize) -> Outcome<bool> {
        self.spend(1 + field.aliases.len())?;
        let aliases = field.aliases.iter().map(String::as_str).filter(|&alias| alias != name);
        let mut found = once(name).chain(aliases).filter_map(|it| written.position(it)).map(|at| &written.list[at]);
        match (found.next(), found.next()) {
            (Some((_, writer)), None) => self.reads(field.id, writer.id, depth),
            (Some((first, _)), Some((second, _))) => {
                Ok(self.refuse(|| format!("with its aliases it matches both {first} and {second} of the writer")))
            }
            (None, _) => Ok(match &field.default {
                Some(default) if self.fits(field.id, default, depth)? => true,
                Some(_) => {
                    self.refuse(|| "the writer does not have it, and the reader's default does not fit its type".into())
                }
                None => self.refuse(|| "the writer does not have it, and the reader has no default for it".into()),
            }),
        }
    }

    /// Whether a reader can use this default. It adds no reason. Like Java, it ignores the length of a fixed and keys
    /// that a record lacks, and takes a number in a string for a float.
    fn fits(&mut self, id: Id, json: &Value, depth: usize) -> Outcome<bool> {
        let depth = self.descend(depth)?;
        Ok(match (&self.readers[id], json) {
            (Type::Null, Value::Null)
            | (Type::Boolean, Value::Bool(_))
            | (Type::Float | Type::Double, Value::Number(_))
            | (Type::String | Type::Bytes | Type::Fixed(..), Value::String(_)) => true,
            (Type::Int, _) => json.as_i64().is_some_and(|it| i32::try_from(it).is_ok()),
            (Type::Long, _) => json.is_i64(),
            (Type::Float | Type::Double, Value::String(text)) => {
                self.spend(text.len())?;
                not_finite(json).is_some() || text.parse().is_ok_and(f64::is_finite)
            }
            (Type::Enum(_, symbols, _), Value::String(symbol)) => symbols.position(symbol).is_some(),
            (Type::Array(id), Value::Array(items)) => all(items, |it| self.fits(*id, it, depth))?,
            (Type::Map(id), Value::Object(entries)) => all(entries.values(), |it| self.fits(*id, it, depth))?,
            (Type::Union(branches), _) => !all(branches, |&id| Ok(!self.fits(id, json, depth)?))?,
            (Type::Record(_, fields), Value::Object(object)) => all(&fields.list, |(name, field)| {
                object.get(name).or(field.default.as_ref()).map_or(Ok(false), |it| self.fits(field.id, it, depth))
            })?,
            _ => false,
        })
    }

    fn descend(&mut self, depth: usize) -> Outcome<usize> {
        self.spend(1)?;
        if depth == DEPTH_MAX {
            return Err(fault(format!("the types nest deeper than the limit of {DEPTH_MAX} for a comparison")));
        }
        Ok(depth + 1)
    }

    fn refuse(&mut self, reason: impl FnOnce() -> String) -> bool {
        if self.reasons.len() < BREAKS_MAX {
            // A union can take a reason back, so making one has to count.
            self.steps += self.path.len();
            self.reasons.push(self.path.iter().rev().fold(fault(reason()), |fault, field| fault.within(field)).into());
        }
        false
    }

    fn spend(&mut self, steps: usize) -> Outcome {
        self.steps += steps;
        match self.steps {
            ..=STEPS_MAX => Ok(()),
            _ => Err(fault(format!("comparing the schemas takes more than the limit of {STEPS_MAX} steps"))),
        }
    }
}

fn all<T>(items: impl IntoIterator<Item = T>, mut holds: impl FnMut(T) -> Outcome<bool>) -> Outcome<bool> {
    for item in items {
        if !holds(item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the kinds and the names agree. What the types contain is not looked at.
fn may_read(reader: &Type, writer: &Type) -> bool {
    match (reader, writer) {
        (Type::Long, Type::Int)
        | (Type::Float, Type::Int | Type::Long)
        | (Type::Double, Type::Int | Type::Long | Type::Float)
        | (Type::Bytes, Type::String)
        | (Type::String, Type::Bytes) => true,
        _ if discriminant(reader) != discriminant(writer) => false,
        _ => reader.named().zip(writer.name()).is_none_or(|(reader, writer)| {
            let is_alias = || reader.aliases.binary_search(&writer.spelled_in(reader.name.space())).is_ok();
            reader.name.simple() == writer.simple() || (!reader.aliases.is_empty() && is_alias())
        }),
    }
}
