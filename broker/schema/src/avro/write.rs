//! From a record in JSON to its payload.

use std::collections::HashMap;
use std::ptr;

use serde_json::{Map, Value};
use uuid::fmt::Hyphenated;

use super::digits::{Digits, digits};
use super::logical::{Logical, twos_complement};
use super::scalar::{Fit, bytes, double, float, not_finite};
use super::types::{Field, Id, Members, Type, Types};
use crate::decimal::{Decimal, NO_NUMBER, UNSCALED};
use crate::fault::{Outcome, deeper, fault};
use crate::limits::BODY_BYTES_MAX;
use crate::text::parse_json;

/// A step is one try at writing a value, or so many bytes of text.
const STEPS_MAX: usize = 20_000_000;
const BYTES_PER_STEP: usize = 8;
/// So many choices of a branch are remembered at a time.
const CHOICES_MAX: usize = 100_000;
const NO_BRANCH: &str = "it fits no branch of the union";

#[derive(Clone, Copy)]
struct Choice<'a> {
    index: usize,
    branch: Id,
    json: &'a Value,
    fit: Fit,
}

struct Writer<'a> {
    types: &'a Types,
    digits: Digits,
    /// A default has a decimal as its bytes.
    is_in_default: bool,
    payload: Vec<u8>,
    steps: usize,
    /// The branch that fitted a union's value, or else the one to blame. Without this, nested unions would be tried
    /// again for each branch of every union around them.
    choices: HashMap<(Id, *const Value, Fit), Option<Choice<'a>>>,
}

pub(super) fn encode(types: &Types, text: &str) -> Result<Vec<u8>, String> {
    let json = &parse_json(text)?;
    let has_decimals = types.logical.values().any(|it| matches!(it, Logical::Decimal(_)));
    let digits = if has_decimals { digits(text, json)? } else { Digits::new() };
    let mut writer =
        Writer { types, digits, is_in_default: false, payload: Vec::new(), steps: 0, choices: HashMap::new() };
    if types.is_raw() {
        return Ok(types
            .decimal(types.root)
            .map_or_else(|| bytes(json), |it| writer.decimal(it, None, json, Fit::Loose))?);
    }
    writer.value(types.root, json, Fit::Loose, 0)?;
    writer.check_limits()?;
    Ok(writer.payload)
}

impl<'a> Writer<'a> {
    fn value(&mut self, id: Id, json: &'a Value, fit: Fit, depth: usize) -> Outcome {
        self.steps += 1;
        self.check_limits()?;
        match (&self.types[id], json) {
            (Type::Union(branches), _) => self.union(id, branches, json, fit, depth),
            (Type::Record(_, fields), Value::Object(object)) => self.record(fields, object, fit, deeper(depth)?),
            (Type::Array(id), Value::Array(items)) => {
                self.block(*id, items.iter().map(|item| (None, item)), fit, deeper(depth)?)
            }
            (Type::Map(id), Value::Object(entries)) => {
                self.block(*id, entries.iter().map(|(key, value)| (Some(key), value)), fit, deeper(depth)?)
            }
            _ => self.scalar(id, json, fit),
        }
    }

    fn scalar(&mut self, id: Id, json: &Value, fit: Fit) -> Outcome {
        let expected = &self.types[id];
        let decimal = self.types.decimal(id).filter(|_| !self.is_in_default);
        self.steps += json.as_str().map_or(0, |text| text.len() / BYTES_PER_STEP);
        match (expected, json) {
            (Type::Null, Value::Null) => {}
            (Type::Boolean, Value::Bool(it)) => self.payload.push(u8::from(*it)),
            (Type::Int, Value::Number(number)) => {
                let int = number.as_i64().filter(|&it| i32::try_from(it).is_ok());
                self.varint(int.ok_or_else(|| fault("an int must be a whole number of 32 bits"))?);
            }
            (Type::Long, Value::Number(number)) => {
                self.varint(number.as_i64().ok_or_else(|| fault("a long must be a whole number of 64 bits"))?);
            }
            (Type::Float, Value::Number(_) | Value::String(_)) => self.payload.extend(float(json, fit)?.to_le_bytes()),
            (Type::Double, Value::Number(_) | Value::String(_)) => {
                self.payload.extend(double(json, fit)?.to_le_bytes())
            }
            (Type::String, Value::String(text)) => {
                if matches!(self.types.logical.get(&id), Some(Logical::Uuid)) && text.parse::<Hyphenated>().is_err() {
                    return Err(fault("it must be a UUID, such as \"123e4567-e89b-12d3-a456-426614174000\""));
                }
                self.sized(text.as_bytes());
            }
            (Type::Bytes, _) if json.is_string() || decimal.is_some() => {
                let bytes = decimal.map_or_else(|| bytes(json), |it| self.decimal(it, None, json, fit))?;
                self.sized(&bytes);
            }
            (Type::Fixed(_, size), _) if json.is_string() || decimal.is_some() => {
                match decimal.map_or_else(|| bytes(json), |it| self.decimal(it, Some(*size), json, fit))? {
                    bytes if bytes.len() == *size => self.payload.extend(bytes),
                    bytes => return Err(fault(format!("it has {} bytes, and must have {size}", bytes.len()))),
                }
            }
            (Type::Enum(_, symbols, _), Value::String(symbol)) => match symbols.position(symbol) {
                Some(index) => self.varint(index as i64),
                None => return Err(fault(format!("{} has no such symbol", expected.describe()))),
            },
            _ => return Err(fault(format!("it must be of the type {}", expected.describe()))),
        }
        Ok(())
    }

    fn decimal(&mut self, decimal: Decimal, size: Option<usize>, json: &Value, fit: Fit) -> Outcome<Vec<u8>> {
        let text = match json {
            Value::Object(object) if object.len() == 1 && object.contains_key(UNSCALED) => {
                self.steps += json[UNSCALED].as_str().map_or(0, |text| text.len() / BYTES_PER_STEP);
                return bytes(&json[UNSCALED]);
            }
            Value::Number(number) => {
                self.digits.get(&ptr::from_ref(json)).cloned().unwrap_or_else(|| number.to_string())
            }
            Value::String(text) if fit == Fit::Loose => text.clone(),
            _ => return Err(fault(NO_NUMBER)),
        };
        self.steps += (text.len() + size.unwrap_or(0)) / BYTES_PER_STEP;
        if size > Some(BODY_BYTES_MAX) {
            return Err(fault(format!("its size is more than the limit of {BODY_BYTES_MAX} bytes")));
        }
        Ok(twos_complement(decimal.parse(&text)?, size))
    }

    fn record(
        &mut self,
        fields: &'a Members<Field>,
        object: &'a Map<String, Value>,
        fit: Fit,
        depth: usize,
    ) -> Outcome {
        for key in object.keys() {
            self.steps += 1 + key.len() / BYTES_PER_STEP;
            if fields.position(key).is_none() {
                return Err(fault("the schema has no such field").within(key));
            }
        }
        for (name, field) in &fields.list {
            match (object.get(name), &field.default) {
                (Some(json), _) => self.value(field.id, json, fit, depth),
                (None, Some(default)) if fit == Fit::Loose => {
                    let was_in_default = std::mem::replace(&mut self.is_in_default, true);
                    let outcome = self.value(field.id, default, fit, depth);
                    self.is_in_default = was_in_default;
                    outcome.map_err(|fault| fault.within("(default)"))
                }
                (None, _) => Err(fault("it is missing, and has no default")),
            }
            .map_err(|fault| fault.within(name))?;
        }
        Ok(())
    }

    fn block(
        &mut self,
        id: Id,
        items: impl ExactSizeIterator<Item = (Option<&'a String>, &'a Value)>,
        fit: Fit,
        depth: usize,
    ) -> Outcome {
        if items.len() > 0 {
            self.varint(items.len() as i64);
        }
        for (key, item) in items {
            if let Some(key) = key {
                self.steps += key.len() / BYTES_PER_STEP;
                self.sized(key.as_bytes());
            }
            self.value(id, item, fit, depth)?;
        }
        self.varint(0);
        Ok(())
    }

    fn union(&mut self, id: Id, branches: &'a [Id], json: &'a Value, fit: Fit, depth: usize) -> Outcome {
        let key = (id, ptr::from_ref(json), fit);
        if let Some(&choice) = self.choices.get(&key) {
            return self.branch(choice.ok_or_else(|| fault(NO_BRANCH))?, depth);
        }
        let start = self.payload.len();
        let mut best = (false, 0);
        let mut chosen = None;
        let mut outcome = Err(fault(NO_BRANCH));
        self.steps += branches.len();
        for choice in candidates(self.types, branches, json, fit) {
            self.payload.truncate(start);
            let tried = self.branch(choice, depth);
            self.check_limits()?;
            // Of the branches that fail, the one that got furthest is most likely the one that was meant.
            let progress = (choice.fit == Fit::Loose, self.payload.len());
            if tried.is_ok() || progress >= best {
                best = progress;
                chosen = Some(choice);
                outcome = tried;
            }
            if outcome.is_ok() {
                break;
            }
        }
        if json.is_object() || json.is_array() {
            if self.choices.len() == CHOICES_MAX {
                self.choices.clear();
            }
            self.choices.insert(key, chosen);
        }
        outcome
    }

    fn branch(&mut self, choice: Choice<'a>, depth: usize) -> Outcome {
        self.varint(choice.index as i64);
        self.value(choice.branch, choice.json, choice.fit, depth)
    }

    fn check_limits(&self) -> Outcome {
        if self.steps > STEPS_MAX {
            return Err(fault(format!("encoding it takes more than the limit of {STEPS_MAX} steps")));
        }
        if self.payload.len() > BODY_BYTES_MAX {
            return Err(fault(format!("its payload is longer than the limit of {BODY_BYTES_MAX} bytes")));
        }
        Ok(())
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as i64);
        self.payload.extend_from_slice(bytes);
    }

    fn varint(&mut self, number: i64) {
        prost::encoding::encode_varint(((number << 1) ^ (number >> 63)).cast_unsigned(), &mut self.payload);
    }
}

/// The branches that take this kind of JSON, in the order to try them.
fn candidates<'a>(types: &'a Types, branches: &'a [Id], json: &'a Value, fit: Fit) -> impl Iterator<Item = Choice<'a>> {
    let all =
        move |json, fit| branches.iter().enumerate().map(move |(index, &branch)| Choice { index, branch, json, fit });
    let is_decimal = move |it: &Choice| types.decimal(it.branch).is_some();
    let may_be_decimal = json.is_number() || json.get(UNSCALED).is_some();
    let plain =
        move |fit| all(json, fit).filter(move |it| takes(&types[it.branch], json) || may_be_decimal && is_decimal(it));
    // A double would take any such number, and round it.
    let first = plain(Fit::Exact).filter(move |it| json.is_f64() && is_decimal(it));
    let wrapper = json.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
    let wrapped = wrapper
        .into_iter()
        .flat_map(move |(label, inner)| all(inner, Fit::Loose).filter(move |it| types[it.branch].label() == label));
    first
        .chain(plain(Fit::Exact))
        .chain((fit == Fit::Loose).then(|| plain(Fit::Loose).chain(wrapped)).into_iter().flatten())
}

fn takes(branch: &Type, json: &Value) -> bool {
    match branch {
        Type::Null => json.is_null(),
        Type::Boolean => json.is_boolean(),
        Type::Int | Type::Long => json.is_number(),
        Type::Float | Type::Double => json.is_number() || not_finite(json).is_some(),
        Type::Bytes | Type::String | Type::Enum(..) | Type::Fixed(..) => json.is_string(),
        Type::Array(_) => json.is_array(),
        Type::Map(_) | Type::Record(..) => json.is_object(),
        Type::Union(_) => false,
    }
}
