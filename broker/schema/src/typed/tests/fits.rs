//! What a writer of Parquet relies on. The fuzz target checks it too.

use super::{Datum, Field, Type};

pub(super) fn fits(datum: &Datum, field: &Field) -> bool {
    match (datum, field.kind, &field.children[..]) {
        (Datum::Null, ..) => true,
        (Datum::Integer(it), Type::Boolean, []) => (0..2).contains(it),
        (Datum::Integer(it), Type::Int | Type::Date, []) => i32::try_from(*it).is_ok(),
        (Datum::Integer(it), Type::Time, []) => (0..86_400_000_000).contains(it),
        (Datum::Integer(_), Type::Long | Type::Timestamp | Type::LocalTimestamp, []) => true,
        (Datum::Float(_), Type::Float | Type::Double, []) => true,
        (Datum::Decimal(it), Type::Decimal { precision, .. }, []) => it.unsigned_abs() < 10u128.pow(precision.into()),
        (Datum::Bytes(it), Type::String, []) => str::from_utf8(it).is_ok(),
        (Datum::Bytes(_), Type::Binary, []) => true,
        (Datum::Group(members), Type::Struct, children @ [_, ..]) => {
            members.len() <= children.len() && members.iter().zip(children).all(|(it, child)| fits(it, child))
        }
        (Datum::Group(items), Type::List, [element]) => items.iter().all(|it| fits(it, element)),
        (Datum::Group(group), Type::Map, [key, value]) => {
            let (entries, odd) = group.as_chunks::<2>();
            let is_entry = |[k, v]: &[Datum; 2]| *k != Datum::Null && fits(k, key) && fits(v, value);
            let is_new = |(index, [k, _]): (usize, &[Datum; 2])| entries[..index].iter().all(|it| it[0] != *k);
            odd.is_empty() && entries.iter().all(is_entry) && entries.iter().enumerate().all(is_new)
        }
        _ => false,
    }
}
