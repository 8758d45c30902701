//! The cells of a row group, with the levels by which Parquet spells nulls and lists.

use std::sync::Arc;

use sakia_records::Record;
use sakia_schema::Datum;

use super::evolve::Binding;
use super::layout::{Layout, NO_TIMESTAMP, table_timestamp};
use crate::exported::Added;
use crate::format::Format;

/// A column that has no children. Its values are in the widest form of their type, so widening it changes nothing here.
#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct Leaf {
    /// For each cell, how much of the path to it is there.
    pub definitions: Vec<i16>,
    /// For each cell, which list on that path goes on with it. 0 starts a record.
    pub repetitions: Vec<i16>,
    pub integers: Vec<i64>,
    pub floats: Vec<f64>,
    pub decimals: Vec<i128>,
    /// Byte strings, end to end.
    pub bytes: Vec<u8>,
    pub lengths: Vec<u32>,
}

/// A key or a value, as its columns hold it.
pub(super) struct Cell<'a> {
    /// `None` if `datum` is no group.
    pub binding: Option<Arc<Binding>>,
    pub datum: Datum<'a>,
    pub raw: Option<&'a [u8]>,
    pub error: Option<String>,
    pub schema_id: Option<i32>,
}

/// The records of a file that are not yet in a row group.
#[derive(Debug)]
pub(crate) struct Rows {
    pub layout: Arc<Layout>,
    pub leaves: Vec<Leaf>,
    /// All that the file has been given.
    pub added: Added,
}

/// How far a path is there, which list goes on, and how many lists are on the path.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    lists: i16,
}

impl Leaf {
    #[inline]
    fn push(&mut self, definition: i16, repetition: i16, datum: &Datum) {
        self.definitions.push(definition);
        self.repetitions.push(repetition);
        match datum {
            Datum::Null | Datum::Group(_) => {}
            Datum::Integer(number) => self.integers.push(*number),
            Datum::Float(number) => self.floats.push(*number),
            Datum::Decimal(number) => self.decimals.push(*number),
            Datum::Bytes(bytes) => self.push_bytes(bytes),
        }
    }

    #[inline]
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.lengths.push(bytes.len() as u32);
    }

    fn memory_bytes(&self) -> usize {
        let numbers = size_of_val(&self.integers[..]) + size_of_val(&self.floats[..]) + size_of_val(&self.decimals[..]);
        2 * size_of_val(&self.definitions[..]) + numbers + self.bytes.len() + size_of_val(&self.lengths[..])
    }
}

pub(super) fn bytes(cell: Option<&[u8]>) -> Datum<'_> {
    cell.map_or(Datum::Null, |bytes| Datum::Bytes(bytes.into()))
}

fn integer(cell: Option<i64>) -> Datum<'static> {
    cell.map_or(Datum::Null, Datum::Integer)
}

fn next<'a>(leaves: &mut &'a mut [Leaf], width: usize) -> &'a mut [Leaf] {
    leaves.split_off_mut(..width).unwrap_or_default()
}

/// Of a column at the top that may be null.
#[inline]
fn push_plain(leaves: &mut [Leaf], datum: &Datum) {
    leaves.iter_mut().for_each(|leaf| leaf.push((!matches!(datum, Datum::Null)).into(), 0, datum));
}

fn push_nested(binding: &Binding, datum: &Datum, mut levels: Levels, leaves: &mut [Leaf]) {
    levels.definition += i16::from(!binding.is_required && !matches!(datum, Datum::Null));
    let step = i16::from(binding.is_repeated);
    let mut inner = Levels { definition: levels.definition + step, lists: levels.lists + step, ..levels };
    let mut has_groups = false;
    for group in binding.groups(datum) {
        let mut rest = &mut *leaves;
        for child in &binding.children {
            push_nested(child, child.in_group(group), inner, next(&mut rest, child.width));
        }
        inner.repetition = inner.lists;
        has_groups = true;
    }
    if !has_groups {
        leaves.iter_mut().for_each(|leaf| leaf.push(levels.definition, levels.repetition, datum));
    }
}

impl Rows {
    pub(crate) fn new(layout: Arc<Layout>) -> Rows {
        Rows { leaves: vec![Leaf::default(); layout.width()], layout, added: Added { files: 1, ..Added::default() } }
    }

    /// In the order of [`Layout::new`].
    pub(super) fn push(&mut self, partition: i32, record: &Record, cells: &[Cell; 2]) {
        let Layout { formats, widths, .. } = *self.layout;
        let leaves = &mut &mut self.leaves[..];
        let stated = Some(record.timestamp).filter(|timestamp| *timestamp != NO_TIMESTAMP);
        let timestamp =
            if formats.is_iceberg() { table_timestamp(record.timestamp).map(|ms| ms * 1000) } else { stated };
        for (leaf, number) in next(leaves, 2).iter_mut().zip([partition.into(), record.offset]) {
            leaf.push(0, 0, &Datum::Integer(number));
        }
        push_plain(next(leaves, 1), &integer(timestamp));
        for (cell, width) in cells.iter().zip(widths) {
            match &cell.binding {
                Some(binding) => push_nested(binding, &cell.datum, Levels::default(), next(leaves, width)),
                None => push_plain(next(leaves, width), &cell.datum),
            }
        }
        if let [keys, values] = next(leaves, 2) {
            let mut repetition = 0;
            for header in record.headers() {
                keys.push(1, repetition, &bytes(Some(header.key)));
                values.push(1 + i16::from(header.value.is_some()), repetition, &bytes(header.value));
                repetition = 1;
            }
            if repetition == 0 {
                keys.push(0, 0, &Datum::Null);
                values.push(0, 0, &Datum::Null);
            }
        }
        for (cell, format) in cells.iter().zip(formats.sides()).filter(|(_, format)| *format != Format::Binary) {
            push_plain(next(leaves, 1), &bytes(cell.raw));
            if format == Format::Schema {
                push_plain(next(leaves, 1), &bytes(cell.error.as_ref().map(String::as_bytes)));
                push_plain(next(leaves, 1), &integer(cell.schema_id.map(i64::from)));
            }
        }
        // What is left is a table's `timestamp_raw`.
        push_plain(leaves, &integer(stated.filter(|_| timestamp.is_none())));
        let [invalid_keys, invalid_values] = cells.each_ref().map(|cell| cell.raw.is_some().into());
        self.added += Added { files: 0, records: 1, invalid_keys, invalid_values };
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.leaves.iter().map(Leaf::memory_bytes).sum()
    }
}
