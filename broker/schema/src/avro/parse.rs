//! From a schema's text to its types. The JSON is rewritten into its canonical form as it is read.

use std::collections::{BTreeMap, HashMap, HashSet};

use sakia_records::crc32c;
use serde_json::{Map, Value};

use super::logical::Logical;
use super::name::{Name, check_length, check_simple};
use super::types::{Field, Id, Members, Named, PRIMITIVES, Type, Types, check_finite};
use crate::fault::{Outcome, fault};
use crate::format::Referenced;
use crate::text::parse_json;

/// Java drops these from a primitive type.
const RESERVED: [&str; 9] = ["aliases", "doc", "fields", "items", "name", "namespace", "size", "symbols", "values"];

type Object = Map<String, Value>;

#[derive(Default)]
struct Parser {
    table: Vec<Type>,
    named: HashMap<Name, Id>,
    /// Equal arrays, maps and unions share an id, so two definitions of a name can be compared without following ids.
    unnamed: HashMap<Type, Id>,
    /// The names that the current text defines.
    defined: HashSet<Id>,
    /// If it is there, each named type's definition is moved into it, and a short mark stands wherever the type does.
    taken_out: Option<HashMap<Id, Value>>,
    logical: BTreeMap<Id, Logical>,
    /// The ids of dates and times. Equal ones share an id, so that they add no pairs to a comparison.
    times: Vec<Id>,
    /// Gives a primitive with a logical type an id of its own. Two definitions of a name may differ in their logical
    /// types, so only a pass without this can compare them.
    is_second_pass: bool,
}

/// The types and the canonical text.
pub(super) fn parse(text: &str, references: &[Referenced]) -> Result<(Types, String), String> {
    let mut parser = Parser::default();
    let (mut root, mut json) = parser.texts(text, references)?;
    check_finite(&parser.table)?;
    json.sort_all_objects();
    if !parser.logical.is_empty() {
        parser = Parser { is_second_pass: true, ..Parser::default() };
        root = parser.texts(text, references)?.0;
    }
    Ok((Types { table: parser.table, root, logical: parser.logical }, json.to_string()))
}

/// A form that is the same whether a type is defined in the text or in a reference: the root, and each type that it needs.
pub(crate) fn flatten(text: &str, references: &[Referenced]) -> Result<String, String> {
    let mut parser = Parser { taken_out: Some(HashMap::new()), ..Parser::default() };
    let (root, json) = parser.texts(text, references)?;
    let mut taken_out = parser.taken_out.unwrap_or_default();
    let mut needed = Object::from_iter([(String::new(), json)]);
    let mut seen = HashSet::new();
    let mut next = vec![root];
    while let Some(id) = next.pop() {
        match &parser.table[id] {
            _ if !seen.insert(id) => continue,
            Type::Array(item) | Type::Map(item) => next.push(*item),
            Type::Union(branches) => next.extend(branches),
            Type::Record(_, fields) => next.extend(fields.list.iter().map(|(_, field)| field.id)),
            _ => {}
        }
        needed.extend(parser.table[id].name().map(|name| name.full().into()).zip(taken_out.remove(&id)));
    }
    Ok(Value::Object(needed).to_string())
}

impl Parser {
    fn texts(&mut self, text: &str, references: &[Referenced]) -> Result<(Id, Value), String> {
        self.table = PRIMITIVES.into();
        for reference in references {
            self.text(&reference.text).map_err(|error| format!("in the reference {:?}: {error}", reference.name))?;
        }
        self.text(text)
    }

    fn text(&mut self, text: &str) -> Result<(Id, Value), String> {
        self.defined.clear();
        let mut json = parse_json(text)?;
        Ok((self.schema(&mut json, "")?, json))
    }

    fn schema(&mut self, json: &mut Value, space: &str) -> Outcome<Id> {
        let id = self.any_type(json, space)?;
        if let (Some(taken_out), Some(name)) = (&mut self.taken_out, self.table[id].name())
            && let Value::Object(mut definition) = std::mem::replace(json, crc32c(name.full().as_bytes()).into())
        {
            definition.remove("namespace");
            taken_out.insert(id, definition.into());
        }
        Ok(id)
    }

    fn any_type(&mut self, json: &mut Value, space: &str) -> Outcome<Id> {
        match json {
            Value::String(spelled) => self.look_up(spelled, space),
            Value::Array(branches) => self.union(branches, space),
            Value::Object(object) => {
                if let Some(id) = self.object(object, space)? {
                    return Ok(self.annotate(id, object));
                }
                *json = json["type"].take();
                self.any_type(json, space)
            }
            _ => Err(fault(format!("{json} is not a type: write a name, an object, or an array for a union"))),
        }
    }

    fn annotate(&mut self, mut id: Id, object: &Object) -> Id {
        let Some(logical) = Logical::of(object) else { return id };
        if self.is_second_pass && id < PRIMITIVES.len() {
            let is_same = |it: &&Id| self.table[**it] == self.table[id] && self.logical.get(it) == Some(&logical);
            if let Some(same) = self.times.iter().find(is_same) {
                return *same;
            }
            self.table.push(self.table[id].clone());
            id = self.table.len() - 1;
            self.times.extend(matches!(logical, Logical::Date | Logical::Time { .. }).then_some(id));
        }
        self.logical.insert(id, logical);
        id
    }

    /// `None` if the object says no more than its `type`. Java ignores attributes beside the name of a defined type.
    fn object(&mut self, object: &mut Object, space: &str) -> Outcome<Option<Id>> {
        let unnamed = match string(required(object, "type")?, "the \"type\" of a schema")? {
            "array" => Type::Array(self.schema(required(object, "items")?, space)?),
            "map" => Type::Map(self.schema(required(object, "values")?, space)?),
            "record" | "error" => return self.define(object, space, Self::record).map(Some),
            "enum" => return self.define(object, space, |_, object, named| enumeration(object, named)).map(Some),
            "fixed" => return self.define(object, space, |_, object, named| fixed(object, named)).map(Some),
            other => {
                let id = primitive(other);
                object.retain(|key, _| !RESERVED.contains(&key.as_str()));
                return Ok(id.filter(|_| object.len() > 1));
            }
        };
        Ok(Some(self.intern(unnamed)))
    }

    fn look_up(&self, spelled: &mut String, space: &str) -> Outcome<Id> {
        let id = self.find(spelled, space).ok_or_else(|| {
            fault(format!("the type {spelled:?} is unknown: define it before its first use, or add a reference to it"))
        })?;
        if let Some(name) = self.table[id].name() {
            let is_plain = self.find(name.simple(), space) == Some(id);
            *spelled = if is_plain { name.simple().into() } else { [name.space(), name.simple()].join(".") };
        }
        Ok(id)
    }

    /// Like Java, this falls back on a type that has no namespace.
    fn find(&self, spelled: &str, space: &str) -> Option<Id> {
        let inside = |space| self.named.get(&Name::new(spelled, space).ok()?).copied();
        primitive(spelled).or_else(|| inside(space)).or_else(|| inside(""))
    }

    fn union(&mut self, branches: &mut [Value], space: &str) -> Outcome<Id> {
        let ids = branches.iter_mut().map(|branch| self.schema(branch, space)).collect::<Outcome<Vec<Id>>>()?;
        let mut labels = HashSet::new();
        for branch in ids.iter().map(|&id| &self.table[id]) {
            if matches!(branch, Type::Union(_)) {
                return Err(fault("a union cannot be a branch of a union"));
            }
            if !labels.insert(branch.label()) {
                return Err(fault(format!("a union has {} twice", branch.describe())));
            }
        }
        Ok(self.intern(Type::Union(ids)))
    }

    fn intern(&mut self, unnamed: Type) -> Id {
        *self.unnamed.entry(unnamed).or_insert_with_key(|unnamed| {
            self.table.push(unnamed.clone());
            self.table.len() - 1
        })
    }

    /// A text may define again what a reference defines, as generated code does, if the two agree.
    fn define(
        &mut self,
        object: &mut Object,
        space: &str,
        body: fn(&mut Self, &mut Object, Box<Named>) -> Outcome<Type>,
    ) -> Outcome<Id> {
        let named = Box::new(named(object, space)?);
        let name = named.name.clone();
        let id = *self.named.entry(name.clone()).or_insert(self.table.len());
        if !self.defined.insert(id) {
            return Err(fault(format!("{} is defined twice: write only its name the second time", name.full())));
        }
        let is_new = id == self.table.len();
        if is_new {
            // A record's fields may name the record, and need only its name until it is complete.
            self.table.push(Type::Fixed(named.clone(), 0));
        }
        let definition = body(self, object, named)?;
        if !is_new && !self.is_second_pass && self.table[id] != definition {
            return Err(fault(format!("{} differs from its definition in a reference", name.full())));
        }
        self.table[id] = definition;
        Ok(id)
    }

    fn record(&mut self, object: &mut Object, named: Box<Named>) -> Outcome<Type> {
        let mut fields = Vec::new();
        for field in list(object, "fields")? {
            let field = field.as_object_mut().ok_or_else(|| fault("each of \"fields\" must be an object"))?;
            let name = string(required(field, "name")?, "a field's name")?.to_owned();
            check_simple(&name)?;
            let field = self.field(field, named.name.space()).map_err(|fault| fault.within(&name))?;
            fields.push((name, field));
        }
        let twice = |name| fault(format!("{} has the field {name:?} twice", named.name.full()));
        let fields = Members::new(fields).map_err(twice)?;
        Ok(Type::Record(named, fields))
    }

    fn field(&mut self, field: &mut Object, space: &str) -> Outcome<Field> {
        if let Some(order) = field.get("order") {
            let order = string(order, "\"order\"")?;
            if !["ascending", "descending", "ignore"].iter().any(|it| it.eq_ignore_ascii_case(order)) {
                return Err(fault("\"order\" must be ascending, descending or ignore"));
            }
        }
        Ok(Field {
            id: self.schema(required(field, "type")?, space)?,
            aliases: aliases(field, |alias| check_length(alias).map(|()| alias.into()))?,
            default: field.get("default").cloned(),
        })
    }
}

fn primitive(name: &str) -> Option<Id> {
    PRIMITIVES.iter().position(|it| it.kind() == name)
}

/// The canonical form has a simple name, and a namespace only where it differs from the enclosing one. Full names
/// everywhere could make it many times as long as the text.
fn named(object: &mut Object, enclosing: &str) -> Outcome<Named> {
    let space = object.remove("namespace");
    let space = space.as_ref().and_then(Value::as_str).unwrap_or(enclosing);
    let name = Name::new(string(required(object, "name")?, "a type's name")?, space)?;
    check_simple(name.simple())?;
    if primitive(name.full()).is_some() {
        return Err(fault(format!("{} is a primitive type, and cannot be defined", name.full())));
    }
    object.insert("name".into(), name.simple().into());
    if name.space() != enclosing {
        object.insert("namespace".into(), name.space().into());
    }
    let aliases = aliases(object, |alias| Ok(Name::new(alias, name.space())?.spelled_in(name.space())))?;
    Ok(Named { name, aliases })
}

fn aliases(object: &mut Object, spell: impl Fn(&str) -> Outcome<String>) -> Outcome<Vec<String>> {
    if !object.contains_key("aliases") {
        return Ok(Vec::new());
    }
    let json = list(object, "aliases")?;
    let mut aliases = json.iter().map(|it| spell(string(it, "an alias")?)).collect::<Outcome<Vec<String>>>()?;
    aliases.sort_unstable();
    aliases.dedup();
    *json = aliases.iter().cloned().map(Value::String).collect();
    Ok(aliases)
}

fn enumeration(object: &mut Object, named: Box<Named>) -> Outcome<Type> {
    let mut symbols = Vec::new();
    for symbol in list(object, "symbols")? {
        let symbol = string(symbol, "a symbol")?;
        check_simple(symbol)?;
        symbols.push((symbol.to_owned(), ()));
    }
    let name = named.name.full();
    let symbols = Members::new(symbols).map_err(|symbol| fault(format!("{name} has the symbol {symbol} twice")))?;
    let default = object.get("default").and_then(Value::as_str);
    if default.is_some_and(|it| symbols.position(it).is_none()) {
        return Err(fault(format!("the default of {name} is not one of its symbols")));
    }
    Ok(Type::Enum(named, symbols, default.map(String::from)))
}

fn fixed(object: &mut Object, named: Box<Named>) -> Outcome<Type> {
    match required(object, "size")?.as_u64().filter(|&size| i32::try_from(size).is_ok()) {
        Some(size) => Ok(Type::Fixed(named, size as usize)),
        None => Err(fault(format!("the size of {} must be a whole number from 0 to {}", named.name.full(), i32::MAX))),
    }
}

fn required<'a>(object: &'a mut Object, key: &str) -> Outcome<&'a mut Value> {
    object.get_mut(key).ok_or_else(|| fault(format!("{key:?} is missing")))
}

fn list<'a>(object: &'a mut Object, key: &str) -> Outcome<&'a mut Vec<Value>> {
    required(object, key)?.as_array_mut().ok_or_else(|| fault(format!("{key:?} must be an array")))
}

fn string<'a>(json: &'a Value, what: &str) -> Outcome<&'a str> {
    json.as_str().ok_or_else(|| fault(format!("{what} must be a string")))
}
