//! A message as fields, and a body as a datum of those fields. The library decodes, once the cost of that is known.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};
use serde_json::value::RawValue;

use super::mapping;
use super::table::{Layout, Table};
use super::wire::{Walk, Work};
use crate::fault::{Outcome, fault};
use crate::limits::BODY_DEPTH_MAX;
use crate::typed::{Budget, Builder, Datum, Field, TYPED_BYTES_MAX, Type, Typed};

/// The roots are kept, and a schema can have thousands of messages.
const ROOTS_BYTES_MAX: usize = 16 << 20;
const WRAPPED: [&str; 9] = ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"];
const AS_JSON: [&str; 3] = ["google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue"];

type Fields = Builder<MessageDescriptor>;

pub(super) fn typed<'a>(table: &'a Table, layout: &'a Layout, body: &[u8]) -> Result<Typed<'a>, String> {
    let root = layout.root.get_or_init(|| root(table, layout)).as_ref().map_err(String::clone)?;
    // The library's message is alive beside the datum, so it gets half of the memory.
    let mut walk = Walk::new(table, BODY_DEPTH_MAX, Work::up_to(TYPED_BYTES_MAX as u64 / 2));
    let message = mapping::decode(&mut walk, layout, body, 1)?;
    let mut converter = Converter { budget: Budget::new(), walk };
    converter.budget.spend(body.len() + converter.walk.work.spent())?;
    let datum = converter.message(&message, root, 1)?;
    let unlisted = converter.walk.unlisted.map(|(layout, number)| {
        format!("field {number} of {} is an extension or is not in the schema", layout.descriptor.full_name())
    });
    let message = table.index(layout.descriptor.full_name()).unwrap_or_default();
    Ok(Typed { message, root, datum, lacks: unlisted.or(converter.budget.lacks) })
}

fn root(table: &Table, layout: &Layout) -> Result<Box<Field>, String> {
    let mut builder = Fields::new();
    let root = message(&mut builder, &layout.descriptor)?;
    if table.roots_bytes.fetch_add(builder.bytes, Ordering::Relaxed) > ROOTS_BYTES_MAX {
        return Err(format!("the fields of the schema's messages take more than the limit of {ROOTS_BYTES_MAX} bytes"));
    }
    Ok(root.into())
}

fn message(builder: &mut Fields, descriptor: &MessageDescriptor) -> Outcome<Field> {
    if let Some(value) = wrapped(descriptor) {
        return single(builder, &value);
    }
    match descriptor.full_name() {
        "google.protobuf.Timestamp" if descriptor.fields().len() == 2 => Ok(Field::of(Type::Timestamp)),
        name if AS_JSON.contains(&name) => Ok(Field::of(Type::String)),
        name => builder.nested(Type::Struct, Some(descriptor.clone()), |builder| {
            let named = |it: FieldDescriptor| {
                let field = Field { identity: Some(format!("{name}#{}", it.number())), ..member(builder, &it)? };
                builder.named(it.name(), field)
            };
            descriptor.fields().map(named).collect()
        }),
    }
}

fn member(builder: &mut Fields, descriptor: &FieldDescriptor) -> Outcome<Field> {
    let child = |builder: &mut Fields, name, descriptor: &FieldDescriptor| {
        let field = single(builder, descriptor)?;
        builder.named(name, field)
    };
    match descriptor.kind() {
        Kind::Message(entry) if descriptor.is_map() => builder.nested(Type::Map, None, |builder| {
            let key = child(builder, "key", &entry.map_entry_key_field())?;
            Ok(vec![key, child(builder, "value", &entry.map_entry_value_field())?])
        }),
        _ if descriptor.is_list() => {
            builder.nested(Type::List, None, |builder| Ok(vec![child(builder, "element", descriptor)?]))
        }
        _ => single(builder, descriptor),
    }
}

/// For one value of a field, even of a repeated one.
fn single(builder: &mut Fields, descriptor: &FieldDescriptor) -> Outcome<Field> {
    Ok(Field::of(match descriptor.kind() {
        Kind::Bool => Type::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::Long,
        Kind::Uint64 | Kind::Fixed64 => Type::Decimal { precision: 20, scale: 0 },
        Kind::Float => Type::Float,
        Kind::Double => Type::Double,
        Kind::String | Kind::Enum(_) => Type::String,
        Kind::Bytes => Type::Binary,
        Kind::Message(inner) => return message(builder, &inner),
    }))
}

/// The one field of a wrapper such as `Int32Value`. A schema can give that name to any message of its own.
fn wrapped(descriptor: &MessageDescriptor) -> Option<FieldDescriptor> {
    let name = descriptor.full_name().strip_prefix("google.protobuf.")?.strip_suffix("Value")?;
    let value = descriptor.get_field(1).filter(|it| !it.is_list() && it.kind().as_message().is_none());
    value.filter(|_| WRAPPED.contains(&name) && descriptor.fields().len() == 1)
}

struct Converter<'a> {
    walk: Walk<'a>,
    budget: Budget,
}

impl Converter<'_> {
    fn message(&mut self, message: &DynamicMessage, field: &Field, depth: usize) -> Outcome<Datum<'static>> {
        let descriptor = message.descriptor();
        if field.kind == Type::Timestamp {
            return self.timestamp(message, field);
        }
        if let Some(value) = wrapped(&descriptor) {
            return self.value(&message.get_field(&value), &value, field, depth);
        }
        if field.kind == Type::String {
            return self.json(message, depth);
        }
        let mut members = Vec::with_capacity(field.children.len());
        for (member, child) in descriptor.fields().zip(&field.children) {
            let datum = if member.supports_presence() && !message.has_field(&member) {
                Ok(Datum::Null)
            } else {
                self.value(&message.get_field(&member), &member, child, depth)
            };
            members.push(datum.map_err(|fault| fault.within(&child.name))?);
        }
        Ok(Datum::Group(members))
    }

    fn value(&mut self, value: &Value, of: &FieldDescriptor, field: &Field, depth: usize) -> Outcome<Datum<'static>> {
        Ok(match (value, &field.children[..]) {
            (Value::Bool(it), _) => Datum::Integer((*it).into()),
            (Value::I32(it), _) => Datum::Integer((*it).into()),
            (Value::U32(it), _) => Datum::Integer((*it).into()),
            (Value::I64(it), _) => Datum::Integer(*it),
            (Value::U64(it), _) => Datum::Decimal((*it).into()),
            (Value::F32(it), _) => Datum::Float((*it).into()),
            (Value::F64(it), _) => Datum::Float(*it),
            (Value::String(it), _) => self.budget.owned(it.as_str())?,
            (Value::Bytes(it), _) => self.budget.owned(&it[..])?,
            (Value::EnumNumber(number), _) => {
                let named = of.kind().as_enum().and_then(|it| it.get_value(*number));
                self.budget.owned(named.map_or_else(|| number.to_string(), |it| it.name().into()))?
            }
            (Value::Message(inner), _) => self.message(inner, field, depth + 1)?,
            (Value::List(items), [element]) => {
                self.budget.spend(items.len().saturating_mul(Budget::item_bytes(field)))?;
                Datum::Group(items.iter().map(|it| self.value(it, of, element, depth)).collect::<Outcome<_>>()?)
            }
            (Value::Map(entries), [key_field, value_field]) => {
                self.budget.spend(entries.len().saturating_mul(Budget::item_bytes(field)))?;
                let values = of.kind().as_message().map_or_else(|| of.clone(), |it| it.map_entry_value_field());
                // The order decides which reason is given, so it must not be that of a hash table.
                let mut sorted = Vec::from_iter(entries);
                sorted.sort_unstable_by_key(|it| it.0);
                let mut group = Vec::with_capacity(2 * sorted.len());
                for (key, value) in sorted {
                    group.push(self.value(&key.clone().into(), of, key_field, depth)?);
                    group.push(self.value(value, &values, value_field, depth)?);
                }
                Datum::Group(group)
            }
            (Value::List(_) | Value::Map(_), _) => self.collection_json(value, of, depth)?,
        })
    }

    fn timestamp(&mut self, message: &DynamicMessage, field: &Field) -> Outcome<Datum<'static>> {
        let seconds = message.get_field_by_number(1).and_then(|it| it.as_i64());
        let nanos = message.get_field_by_number(2).and_then(|it| it.as_i32());
        let nanos = nanos.filter(|it| (0..1_000_000_000).contains(it)).map(i64::from);
        let nanos = nanos.ok_or_else(|| fault("a timestamp's nanos are out of range"))?;
        if nanos % 1000 != 0 {
            self.budget.lack(field, "a timestamp has digits below a microsecond");
        }
        Ok(self.budget.moment(field, seconds.and_then(|it| it.checked_mul(1_000_000)?.checked_add(nanos / 1000))))
    }

    fn json(&mut self, message: &DynamicMessage, depth: usize) -> Outcome<Datum<'static>> {
        let json = self.print(message, depth)?;
        self.budget.owned(json)
    }

    /// The library prints only messages, so this is cut out of a message that has no other field.
    fn collection_json(&mut self, value: &Value, of: &FieldDescriptor, depth: usize) -> Outcome<Datum<'static>> {
        let mut holder = DynamicMessage::new(of.parent_message().clone());
        holder.try_set_field(of, value.clone()).map_err(|_| fault("a value is not of its field's type"))?;
        let json = self.print(&holder, depth)?;
        // The other fields are printed too, with their defaults.
        self.budget.spend(json.len())?;
        let members = serde_json::from_slice::<BTreeMap<&str, &RawValue>>(&json);
        let printed = members.ok().and_then(|it| it.get(of.name()).copied());
        self.budget.owned(printed.ok_or_else(|| fault("it has no form in JSON"))?.get())
    }

    fn print(&mut self, message: &DynamicMessage, depth: usize) -> Outcome<Vec<u8>> {
        mapping::check_anys(&mut self.walk, message, depth).map_err(fault)?;
        mapping::print(message, self.budget.json_bytes_max()).map_err(fault)
    }
}
