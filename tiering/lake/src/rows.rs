//! Records as columns, with the levels by which Parquet spells nulls and lists.

use sakia_records::Record;

use crate::format::{Format, Formats};

const NO_TIMESTAMP: i64 = -1;

/// A column of byte strings.
#[derive(Debug, Default)]
pub(crate) struct Strings {
    /// Those that are not null, end to end.
    pub bytes: Vec<u8>,
    pub lengths: Vec<u32>,
    /// For each cell, how much of the path to it is there.
    pub definitions: Vec<i16>,
}

/// A key or a value. Bytes that are not of its format are null in `typed`, and kept in `raw`.
#[derive(Debug)]
pub(crate) struct Field {
    pub typed: Strings,
    /// The binary format needs none.
    pub raw: Option<Strings>,
    format: Format,
}

/// The records of one row group.
#[derive(Debug)]
pub(crate) struct Rows {
    pub offsets: Vec<i64>,
    /// Those that are not null.
    pub timestamps: Vec<i64>,
    pub timestamp_definitions: Vec<i16>,
    pub key: Field,
    pub value: Field,
    pub header_keys: Strings,
    pub header_values: Strings,
    /// 0 starts a record's list, and 1 goes on with it.
    pub header_repetitions: Vec<i16>,
}

impl Strings {
    /// `depth` is the level of a null, one below that of a value.
    fn push(&mut self, depth: i16, cell: Option<&[u8]>) {
        self.definitions.push(depth + i16::from(cell.is_some()));
        if let Some(cell) = cell {
            self.bytes.extend_from_slice(cell);
            self.lengths.push(cell.len() as u32);
        }
    }

    fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.lengths[..]) + size_of_val(&self.definitions[..])
    }
}

impl Field {
    fn new(format: Format) -> Field {
        Field { typed: Strings::default(), raw: (format != Format::Binary).then(Strings::default), format }
    }

    fn push(&mut self, cell: Option<&[u8]>) {
        let is_valid = cell.is_none_or(|cell| self.format.admits(cell));
        self.typed.push(0, cell.filter(|_| is_valid));
        if let Some(raw) = &mut self.raw {
            raw.push(0, cell.filter(|_| !is_valid));
        }
    }

    pub(crate) fn invalid(&self) -> u64 {
        self.raw.as_ref().map_or(0, |raw| raw.lengths.len() as u64)
    }

    fn memory_bytes(&self) -> usize {
        self.typed.memory_bytes() + self.raw.as_ref().map_or(0, Strings::memory_bytes)
    }
}

impl Rows {
    pub(crate) fn new(formats: Formats) -> Rows {
        Rows {
            offsets: Vec::new(),
            timestamps: Vec::new(),
            timestamp_definitions: Vec::new(),
            key: Field::new(formats.key_format),
            value: Field::new(formats.value_format),
            header_keys: Strings::default(),
            header_values: Strings::default(),
            header_repetitions: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, record: &Record) {
        let timestamp = Some(record.timestamp).filter(|timestamp| *timestamp != NO_TIMESTAMP);
        self.offsets.push(record.offset);
        self.timestamps.extend(timestamp);
        self.timestamp_definitions.push(timestamp.is_some().into());
        self.key.push(record.key());
        self.value.push(record.value());
        let mut repetition = 0;
        for header in record.headers() {
            self.header_keys.push(0, Some(header.key));
            self.header_values.push(1, header.value);
            self.header_repetitions.push(std::mem::replace(&mut repetition, 1));
        }
        if repetition == 0 {
            self.header_keys.push(0, None);
            self.header_values.push(0, None);
            self.header_repetitions.push(0);
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let numbers = self.offsets.len() * (2 * size_of::<i64>() + size_of::<i16>());
        let headers = self.header_keys.memory_bytes() + self.header_values.memory_bytes();
        numbers + self.key.memory_bytes() + self.value.memory_bytes() + headers + 2 * self.header_repetitions.len()
    }
}
