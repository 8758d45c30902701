//! One Parquet file, built in memory, and the footer that says what it covers.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{self, Encoding, ZstdLevel};
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use sakia_archive::ArchiveError;
use sakia_records::Record;

use crate::footer::Footer;
use crate::format::{Format, Formats};
use crate::request::Compression;
use crate::rows::{Rows, Strings};

/// A file ends with the row group that fills it.
pub(crate) const FILE_BYTES: usize = 32 << 20;
/// Before compression.
const ROW_GROUP_BYTES: usize = 8 << 20;
/// This bounds the footer, where records compress to almost nothing.
const ROW_GROUPS_MAX: usize = 128;
const OUTSIZE_BYTES: usize = 12 << 20;
/// What a header costs beyond its bytes, while it is being written.
const HEADER_MEMORY_BYTES: usize = 50;
const CELLS_AT_ONCE: usize = 1024;
const FOOTER_KEY: &str = "sakia.export";
const MAGIC: &[u8] = b"PAR1";
/// The length of the metadata, and the magic.
const TRAILER_BYTES: usize = 8;

/// How many bytes from a file's end hold its footer, going by the last few.
pub(crate) fn footer_length(tail: &[u8]) -> Option<usize> {
    let (_, length) = tail.strip_suffix(MAGIC)?.split_last_chunk()?;
    Some(u32::from_le_bytes(*length) as usize + TRAILER_BYTES)
}

pub(crate) fn read_footer(tail: &[u8]) -> Option<Footer> {
    let metadata = &tail[tail.len().checked_sub(footer_length(tail)?)?..tail.len() - TRAILER_BYTES];
    let metadata = ParquetMetaDataReader::decode_metadata(metadata).ok()?;
    let pair = metadata.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == FOOTER_KEY)?;
    serde_json::from_str(pair.value.as_ref()?).ok()
}

/// A file that is being filled.
pub(crate) struct Draft {
    file: SerializedFileWriter<Vec<u8>>,
    rows: Rows,
    formats: Formats,
    compression: Compression,
    partition: i32,
    footer: Footer,
    is_outsize: bool,
}

fn cannot_encode(error: impl std::fmt::Display) -> ArchiveError {
    ArchiveError::Refused(format!("cannot encode a file: {error}"))
}

impl Draft {
    /// `footer` says where it starts, and who writes it.
    pub(crate) fn new(
        formats: Formats,
        compression: Compression,
        partition: i32,
        footer: Footer,
    ) -> Result<Draft, ArchiveError> {
        let file = open_file(formats, compression, false).map_err(cannot_encode)?;
        Ok(Draft { file, rows: Rows::new(formats), formats, compression, partition, footer, is_outsize: false })
    }

    /// An outsize record must be the only one.
    pub(crate) fn push(&mut self, record: Record, is_outsize: bool) -> Result<(), ArchiveError> {
        if is_outsize {
            self.file = open_file(self.formats, self.compression, true).map_err(cannot_encode)?;
            self.is_outsize = true;
        }
        self.rows.push(&record);
        self.footer.records += 1;
        drop(record);
        if self.rows.memory_bytes() >= ROW_GROUP_BYTES { self.write_rows().map_err(cannot_encode) } else { Ok(()) }
    }

    /// Notes that a batch of this producer's open transaction is left out.
    pub(crate) fn defer(&mut self, producer_id: i64, offset: i64) {
        self.footer.deferred.entry(producer_id).or_insert(offset);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.footer.records == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_outsize
            || self.file.bytes_written() >= FILE_BYTES
            || self.file.flushed_row_groups().len() >= ROW_GROUPS_MAX
    }

    pub(crate) fn finish(mut self, end_offset: i64) -> Result<(Footer, Bytes), ArchiveError> {
        if !self.rows.offsets.is_empty() {
            self.write_rows().map_err(cannot_encode)?;
        }
        let footer = Footer { end_offset, ..self.footer };
        let text = serde_json::to_string(&footer).map_err(cannot_encode)?;
        self.file.append_key_value_metadata(KeyValue::new(FOOTER_KEY.into(), text));
        Ok((footer, self.file.into_inner().map_err(cannot_encode)?.into()))
    }

    /// In the order of [`schema`].
    fn write_rows(&mut self) -> Result<()> {
        let rows = std::mem::replace(&mut self.rows, Rows::new(self.formats));
        self.footer.invalid_keys += rows.key.invalid();
        self.footer.invalid_values += rows.value.invalid();
        let mut group = self.file.next_row_group()?;
        write_numbers::<Int32Type>(&mut group, &vec![self.partition; rows.offsets.len()], None)?;
        write_numbers::<Int64Type>(&mut group, &rows.offsets, None)?;
        write_numbers::<Int64Type>(&mut group, &rows.timestamps, Some(&rows.timestamp_definitions))?;
        write_strings(&mut group, rows.key.typed, None)?;
        write_strings(&mut group, rows.value.typed, None)?;
        write_strings(&mut group, rows.header_keys, Some(&rows.header_repetitions))?;
        write_strings(&mut group, rows.header_values, Some(&rows.header_repetitions))?;
        for raw in [rows.key.raw, rows.value.raw].into_iter().flatten() {
            write_strings(&mut group, raw, None)?;
        }
        group.close().map(drop)
    }
}

/// Whether a record is too large to be in memory several times over, and beside other files.
pub(crate) fn is_outsize(record: &Record) -> bool {
    let length = |cell: Option<&[u8]>| cell.map_or(0, <[u8]>::len);
    let headers = record.headers().map(|header| HEADER_MEMORY_BYTES + header.key.len() + length(header.value));
    length(record.key()) + length(record.value()) + headers.sum::<usize>() > OUTSIZE_BYTES
}

fn open_file(formats: Formats, compression: Compression, is_outsize: bool) -> Result<SerializedFileWriter<Vec<u8>>> {
    let codec = match compression {
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
        Compression::Snappy => basic::Compression::SNAPPY,
    };
    let by_offset = SortingColumn { column_idx: 1, descending: false, nulls_first: false };
    let mut properties = WriterProperties::builder().set_compression(codec).set_sorting_columns(Some(vec![by_offset]));
    for seldom_repeats in ["offset", "timestamp", "value", "value_raw"] {
        properties = properties.set_column_dictionary_enabled(seldom_repeats.into(), false);
    }
    // A bound must be a value of its column's type. The library cuts a long one short, which leaves no JSON, and in such
    // a column it may cut inside a character.
    for (name, format) in [("key", formats.key_format), ("value", formats.value_format)] {
        if format == Format::Json {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
        }
    }
    if is_outsize {
        // Two copies at most: no statistic keeps ours, the page outlasts it, and such a page is compressed in place.
        properties = properties
            .set_statistics_enabled(EnabledStatistics::None)
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(i32::MAX as usize)
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_encoding(Encoding::PLAIN);
        for number in ["partition", "offset", "timestamp"] {
            properties = properties.set_column_statistics_enabled(number.into(), EnabledStatistics::Page);
        }
    }
    let schema = Arc::new(parse_message_type(&schema(formats))?);
    SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))
}

fn schema(formats: Formats) -> String {
    let columns = |name: &str, format: Format| match format {
        Format::Binary => (format!("optional binary {name};"), String::new()),
        Format::Text => (format!("optional binary {name} (STRING);"), format!("optional binary {name}_raw;")),
        Format::Json => (format!("optional binary {name} (JSON);"), format!("optional binary {name}_raw;")),
    };
    let (key, key_raw) = columns("key", formats.key_format);
    let (value, value_raw) = columns("value", formats.value_format);
    format!(
        "message record {{
            required int32 partition;
            required int64 offset;
            optional int64 timestamp (TIMESTAMP(MILLIS,true));
            {key}
            {value}
            required group headers (LIST) {{
                repeated group list {{ required group element {{ required binary key; optional binary value; }} }}
            }}
            {key_raw}
            {value_raw}
        }}"
    )
}

type Group<'file> = SerializedRowGroupWriter<'file, Vec<u8>>;

fn write_column<T: DataType>(
    group: &mut Group,
    write: impl FnOnce(&mut ColumnWriterImpl<T>) -> Result<()>,
) -> Result<()> {
    let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("the schema lacks a column".into()))?;
    write(column.typed())?;
    column.close()
}

fn write_numbers<T: DataType>(group: &mut Group, numbers: &[T::T], definitions: Option<&[i16]>) -> Result<()> {
    write_column::<T>(group, |column| column.write_batch(numbers, definitions, None).map(drop))
}

/// A few cells at a time, as the library's handle for each is larger than most of them.
fn write_strings(group: &mut Group, strings: Strings, repetitions: Option<&[i16]>) -> Result<()> {
    write_column::<ByteArrayType>(group, |column| {
        let mut bytes = Bytes::from(strings.bytes);
        let mut lengths = strings.lengths.into_iter();
        let present = column.get_descriptor().max_def_level();
        let count = strings.definitions.len();
        let mut start = 0;
        while start < count {
            let starts_record = |at: &usize| repetitions.is_none_or(|repetitions| repetitions[*at] == 0);
            let end = (start + CELLS_AT_ONCE..count).find(starts_record).unwrap_or(count);
            let definitions = &strings.definitions[start..end];
            let lengths = lengths.by_ref().take(definitions.iter().filter(|level| **level == present).count());
            let cells: Vec<ByteArray> = lengths.map(|length| bytes.split_to(length as usize).into()).collect();
            column.write_batch(&cells, Some(definitions), repetitions.map(|all| &all[start..end]))?;
            start = end;
        }
        Ok(())
    })
}
