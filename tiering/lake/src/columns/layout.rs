//! The columns of a file: those that every record has, and those that schemas have brought.

use sakia_schema::{DAY_MICROS, READABLE_DAYS, Side, Type};
use serde::{Deserialize, Serialize};

use crate::format::{Format, Formats, is_default};

pub(super) const SIDES: [Side; 2] = [Side::Key, Side::Value];
pub(super) const NO_TIMESTAMP: i64 = -1;
pub(crate) const TIMESTAMP_ID: i32 = 3;
/// The typed columns have the ids above it.
const FIXED_ID_MAX: i32 = 16;

/// A stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(default, rename = "required", skip_serializing_if = "is_default")]
    pub is_required: bool,
    /// The names, aliases and identities of the fields that it has held. Its own name may be spelled otherwise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_as: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Column>,
}

/// A stored format. Columns are only ever added, widened and renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TypedColumns {
    /// `key` and `value`, each from the first that was decoded on.
    pub sides: [Option<Column>; 2],
    pub last_id: i32,
    /// For each side, the greatest id of a schema that has changed it. An older schema takes back no new name.
    pub newest_schemas: [i32; 2],
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub formats: Formats,
    pub columns: Vec<Column>,
    /// Ids only rise, so this tells which columns it has.
    pub last_id: i32,
    /// Of `key` and `value`.
    pub(super) widths: [usize; 2],
}

/// A record's timestamp, if a table's `timestamp` column can hold it.
pub(crate) fn table_timestamp(timestamp_ms: i64) -> Option<i64> {
    Some(timestamp_ms).filter(|it| *it != NO_TIMESTAMP && READABLE_DAYS.contains(&it.div_euclid(DAY_MICROS / 1000)))
}

impl Default for TypedColumns {
    fn default() -> Self {
        TypedColumns { sides: [None, None], last_id: FIXED_ID_MAX, newest_schemas: [0; 2] }
    }
}

impl Column {
    pub(super) fn new(id: i32, name: impl Into<String>, kind: Type) -> Column {
        Column { id, name: name.into(), kind, is_required: false, known_as: Vec::new(), children: Vec::new() }
    }

    fn required(id: i32, name: &str, kind: Type, children: Vec<Column>) -> Column {
        Column { is_required: true, children, ..Column::new(id, name, kind) }
    }

    pub(crate) fn is_repeated(&self) -> bool {
        matches!(self.kind, Type::List | Type::Map)
    }

    /// How many leaves it has.
    pub(crate) fn width(&self) -> usize {
        self.children.iter().map(Column::width).sum::<usize>().max(1)
    }
}

impl Layout {
    /// [`super::Rows::push`] fills them in this order.
    pub(crate) fn new(formats: Formats, typed: &TypedColumns) -> Layout {
        let header = vec![Column::required(8, "key", Type::Binary, Vec::new()), Column::new(9, "value", Type::Binary)];
        let headers = vec![Column::required(7, "element", Type::Struct, header)];
        let mut columns = vec![
            Column::required(1, "partition", Type::Int, Vec::new()),
            Column::required(2, "offset", Type::Long, Vec::new()),
            Column::new(TIMESTAMP_ID, "timestamp", Type::Timestamp),
        ];
        let mut last = vec![Column::required(6, "headers", Type::List, headers)];
        let mut widths = [0; 2];
        for (at, format) in formats.sides().into_iter().enumerate() {
            let name = SIDES[at].name();
            let column = |id: i32, suffix: &str, kind| Column::new(id + at as i32, format!("{name}{suffix}"), kind);
            let own = match format {
                Format::Binary => Some(column(4, "", Type::Binary)),
                Format::Text | Format::Json => Some(column(4, "", Type::String)),
                Format::Schema => typed.sides[at].clone(),
            };
            widths[at] = own.as_ref().map_or(0, Column::width);
            columns.extend(own);
            last.extend((format != Format::Binary).then(|| column(10, "_raw", Type::Binary)));
            if format == Format::Schema {
                last.extend([column(12, "_error", Type::String), column(14, "_schema_id", Type::Int)]);
            }
        }
        last.extend(formats.is_iceberg().then(|| Column::new(FIXED_ID_MAX, "timestamp_raw", Type::Long)));
        columns.append(&mut last);
        Layout { formats, columns, last_id: typed.last_id, widths }
    }

    /// As it was before later columns were added, though with their present names and types. It takes no records.
    pub(crate) fn as_of(&self, last_id: i32) -> Layout {
        fn kept(columns: &[Column], last_id: i32) -> Vec<Column> {
            let columns = columns.iter().filter(|it| it.id <= last_id);
            columns.map(|it| Column { children: kept(&it.children, last_id), ..it.clone() }).collect()
        }
        Layout { columns: kept(&self.columns, last_id), last_id, ..*self }
    }

    pub(crate) fn width(&self) -> usize {
        self.columns.iter().map(Column::width).sum()
    }
}
