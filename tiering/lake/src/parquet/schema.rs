//! Columns as Parquet's types, by the mapping in Iceberg's specification.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type as Node, TypePtr};
use sakia_schema::{Type, twos_complement};

use crate::columns::{Column, Layout, TIMESTAMP_ID};
use crate::format::Format;

/// The key of the note that a plain file has in its metadata.
pub(super) const NOTE_KEY: &str = "sakia.export";

pub(super) fn schema(layout: &Layout) -> Result<TypePtr> {
    let is_iceberg = layout.formats.is_iceberg();
    // Iceberg has neither of these types.
    let plain_type = |column: &Column| match column.id {
        TIMESTAMP_ID => Some(LogicalType::timestamp(true, TimeUnit::MILLIS)),
        _ => json_columns(layout).any(|name| name == column.name).then_some(LogicalType::Json),
    };
    let fields = layout.columns.iter().map(|it| node(it, is_iceberg, plain_type(it).filter(|_| !is_iceberg)));
    Node::group_type_builder("record").with_fields(fields.collect::<Result<_>>()?).build().map(Arc::new)
}

pub(super) fn json_columns(layout: &Layout) -> impl Iterator<Item = &'static str> {
    ["key", "value"].into_iter().zip(layout.formats.sides()).filter(|it| it.1 == Format::Json).map(|it| it.0)
}

fn node(column: &Column, is_iceberg: bool, instead: Option<LogicalType>) -> Result<TypePtr> {
    let repetition = if column.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let id = is_iceberg.then_some(column.id);
    let group = |logical, repeated: Option<&str>| {
        let mut fields = column.children.iter().map(|it| node(it, is_iceberg, None)).collect::<Result<_>>()?;
        if let Some(name) = repeated {
            let inner = Node::group_type_builder(name).with_repetition(Repetition::REPEATED).with_fields(fields);
            fields = vec![Arc::new(inner.build()?)];
        }
        let outer = Node::group_type_builder(&column.name).with_repetition(repetition).with_logical_type(logical);
        outer.with_fields(fields).with_id(id).build()
    };
    let leaf = |physical, logical: Option<LogicalType>| {
        let leaf = Node::primitive_type_builder(&column.name, physical).with_repetition(repetition).with_id(id);
        leaf.with_logical_type(instead.clone().or(logical))
    };
    let timestamp = |is_utc| Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS));
    let built = match column.kind {
        Type::Struct => group(None, None),
        Type::List => group(Some(LogicalType::List), Some("list")),
        Type::Map => group(Some(LogicalType::Map), Some("key_value")),
        Type::Boolean => leaf(Physical::BOOLEAN, None).build(),
        Type::Int => leaf(Physical::INT32, None).build(),
        Type::Long => leaf(Physical::INT64, None).build(),
        Type::Float => leaf(Physical::FLOAT, None).build(),
        Type::Double => leaf(Physical::DOUBLE, None).build(),
        Type::Date => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
        Type::Time => leaf(Physical::INT64, (!is_iceberg).then(|| LogicalType::time(false, TimeUnit::MICROS))).build(),
        Type::Timestamp => leaf(Physical::INT64, timestamp(true)).build(),
        Type::LocalTimestamp => leaf(Physical::INT64, timestamp(false)).build(),
        Type::String => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build(),
        Type::Binary => leaf(Physical::BYTE_ARRAY, None).build(),
        Type::Decimal { precision, scale } => {
            let (physical, length) = match precision {
                ..=9 => (Physical::INT32, -1),
                10..=18 => (Physical::INT64, -1),
                _ => (
                    Physical::FIXED_LEN_BYTE_ARRAY,
                    twos_complement(10i128.pow(precision.into()) - 1, None).len() as i32,
                ),
            };
            let decimal = leaf(physical, Some(LogicalType::decimal(scale.into(), precision.into())));
            decimal.with_length(length).with_precision(precision.into()).with_scale(scale.into()).build()
        }
    };
    built.map(Arc::new)
}

/// The inverse of [`twos_complement`], for any number of bytes up to 16.
pub(super) fn unscaled(bytes: &[u8]) -> i128 {
    let sign = bytes.first().map_or(0, |first| i128::from(first.cast_signed() >> 7));
    bytes.iter().fold(sign, |high, byte| high << 8 | i128::from(*byte))
}
