//! A schema as fields, and a payload as a datum of those fields.

use uuid::Uuid;

use super::logical::Logical;
use super::name::Name;
use super::read::Reader;
use super::types::{Id, NULL, Type, Types};
use crate::fault::{Outcome, fault};
use crate::typed::{Budget, Builder, DAY_MICROS, Datum, Field, Type as Column, Typed};

pub(super) fn root(types: &Types) -> Result<Field, String> {
    Ok(field(types, &mut Builder::new(), types.root)?)
}

fn field(types: &Types, builder: &mut Builder<Id>, id: Id) -> Outcome<Field> {
    let child = |builder: &mut Builder<Id>, name: &str, id, aliases: &[String]| {
        let field = field(types, builder, id)?;
        builder.named(name, Field { aliases: aliases.into(), ..field })
    };
    let plain = match &types[id] {
        Type::Boolean => Column::Boolean,
        Type::Int => Column::Int,
        Type::Long => Column::Long,
        Type::Float => Column::Float,
        Type::Double => Column::Double,
        Type::Bytes | Type::Fixed(..) => Column::Binary,
        Type::Null | Type::String | Type::Enum(..) => Column::String,
        Type::Array(items) => {
            return builder.nested(Column::List, None, |builder| Ok(vec![child(builder, "element", *items, &[])?]));
        }
        Type::Map(values) => {
            return builder.nested(Column::Map, None, |builder| {
                Ok(vec![builder.named("key", Field::of(Column::String))?, child(builder, "value", *values, &[])?])
            });
        }
        Type::Record(_, fields) => {
            return builder.nested(Column::Struct, Some(id), |builder| {
                fields.list.iter().map(|(name, it)| child(builder, name, it.id, &it.aliases)).collect()
            });
        }
        Type::Union(branches) => {
            if let Some(only) = only(branches) {
                return field(types, builder, only);
            }
            let simple = |id: Id| types[id].name().map_or(types[id].kind(), Name::simple);
            let name = |id: Id| {
                let is_shared = branches.iter().any(|it| *it != id && simple(*it) == simple(id));
                if is_shared { types[id].label() } else { simple(id) }
            };
            return builder.nested(Column::Struct, None, |builder| {
                branches.iter().filter(|it| **it != NULL).map(|it| child(builder, name(*it), *it, &[])).collect()
            });
        }
    };
    Ok(Field::of(types.logical.get(&id).and_then(|it| it.column()).unwrap_or(plain)))
}

/// The type of a union that has no two branches beside null.
fn only(branches: &[Id]) -> Option<Id> {
    match *branches {
        [] => Some(NULL),
        [only] | [NULL, only] | [only, NULL] => Some(only),
        _ => None,
    }
}

pub(super) fn typed<'a>(types: &'a Types, root: &'a Field, payload: &'a [u8]) -> Outcome<Typed<'a>> {
    let mut walk = Walk { types, reader: Reader::new(types, payload), budget: Budget::new() };
    let datum =
        if types.is_raw() { walk.bytes(types.root, root, payload.len()) } else { walk.value(types.root, root, 0) }?;
    walk.reader.end(payload)?;
    Ok(Typed { message: 0, root, datum, lacks: walk.budget.lacks })
}

struct Walk<'a> {
    types: &'a Types,
    reader: Reader<'a, true>,
    budget: Budget,
}

impl<'a> Walk<'a> {
    fn value(&mut self, id: Id, field: &Field, depth: usize) -> Outcome<Datum<'a>> {
        self.reader.count()?;
        Ok(match (&self.types[id], &field.children[..]) {
            (Type::Null, _) => Datum::Null,
            (Type::Boolean, _) => Datum::Integer(self.reader.boolean()?.into()),
            (Type::Int, _) => self.integer(id, field, 32)?,
            (Type::Long, _) => self.integer(id, field, 64)?,
            (Type::Float, _) => Datum::Float(f32::from_le_bytes(self.reader.array()?).into()),
            (Type::Double, _) => Datum::Float(f64::from_le_bytes(self.reader.array()?)),
            (Type::Bytes, _) => self.reader.length().and_then(|length| self.bytes(id, field, length))?,
            (Type::Fixed(_, size), _) => self.bytes(id, field, *size)?,
            (Type::String, _) => self.string()?,
            (Type::Enum(_, symbols, _), _) => {
                let symbol = self.reader.symbol(symbols)?;
                self.budget.spend(symbol.len())?;
                Datum::Bytes(symbol.as_bytes().into())
            }
            (Type::Union(branches), _) => self.union(branches, field, depth)?,
            (Type::Record(_, fields), children @ [_, ..]) => {
                let mut members = Vec::with_capacity(fields.list.len());
                for ((name, member), child) in fields.list.iter().zip(children) {
                    members.push(self.value(member.id, child, depth + 1).map_err(|fault| fault.within(name))?);
                }
                Datum::Group(members)
            }
            (Type::Array(items), [element]) => {
                Datum::Group(self.items(field, |walk| walk.value(*items, element, depth + 1))?)
            }
            (Type::Map(values), [_, value]) => {
                Datum::map(self.items(field, |walk| Ok([walk.string()?, walk.value(*values, value, depth + 1)?]))?)
            }
            (Type::Record(..) | Type::Array(_) | Type::Map(_), _) => self.json(id, depth)?,
        })
    }

    fn union(&mut self, branches: &'a [Id], field: &Field, depth: usize) -> Outcome<Datum<'a>> {
        let branch = self.reader.branch(branches)?;
        if branch == NULL || only(branches).is_some() {
            return self.value(branch, field, depth);
        }
        let mut members = branches.iter().filter(|it| **it != NULL).zip(&field.children).enumerate();
        let Some((index, (_, child))) = members.find(|(_, (it, _))| **it == branch) else {
            return self.json(branch, depth);
        };
        let mut group = vec![Datum::Null; index + 1];
        group[index] = self.value(branch, child, depth)?;
        Ok(Datum::Group(group))
    }

    fn items<T>(&mut self, field: &Field, item: impl Fn(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let item_bytes = Budget::item_bytes(field);
        let mut items = Vec::new();
        while let Some(block) = self.reader.block()? {
            for _ in 0..block.count {
                self.budget.spend(item_bytes)?;
                items.push(item(self)?);
            }
            self.reader.end_block(&block)?;
        }
        Ok(items)
    }

    fn integer(&mut self, id: Id, field: &Field, bits: u32) -> Outcome<Datum<'a>> {
        let number = self.reader.varint(bits)?;
        let scaled = match self.types.logical.get(&id) {
            Some(&Logical::Time { micros, .. }) => number.checked_mul(micros),
            _ => Some(number),
        };
        match field.kind {
            Column::Date | Column::Timestamp | Column::LocalTimestamp => Ok(self.budget.moment(field, scaled)),
            Column::Time => {
                let time = scaled.filter(|it| (0..DAY_MICROS).contains(it));
                time.map(Datum::Integer).ok_or_else(|| fault("a time is not within a day"))
            }
            _ => Ok(Datum::Integer(number)),
        }
    }

    fn bytes(&mut self, id: Id, field: &Field, length: usize) -> Outcome<Datum<'a>> {
        let bytes = self.reader.take(length)?;
        match (field.kind, Uuid::from_slice(bytes)) {
            (Column::Binary, _) => Ok(Datum::Bytes(bytes.into())),
            (Column::String, Ok(uuid)) => self.budget.owned(uuid.to_string()),
            _ => {
                let unscaled = self.types.decimal(id).and_then(|it| it.unscaled(bytes));
                unscaled.map(Datum::Decimal).ok_or_else(|| fault("a decimal is empty or beyond its precision"))
            }
        }
    }

    fn string(&mut self) -> Outcome<Datum<'a>> {
        Ok(Datum::Bytes(self.reader.text()?.as_bytes().into()))
    }

    fn json(&mut self, id: Id, depth: usize) -> Outcome<Datum<'a>> {
        let json = self.reader.json(id, depth, self.budget.json_bytes_max())?;
        self.budget.owned(json)
    }
}
