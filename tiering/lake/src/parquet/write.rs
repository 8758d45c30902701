//! One Parquet file, built in memory.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{self, Encoding, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use sakia_archive::ArchiveError;
use sakia_records::Record;
use sakia_schema::twos_complement;

use super::bounds::{BOUND_BYTES_MAX, Summary, summaries};
use super::schema::{NOTE_KEY, json_columns, schema};
use crate::columns::{Layout, Leaf, Rows};
use crate::request::Compression;
use crate::target::cannot_encode;

/// A file ends with the row group that fills it.
pub(crate) const FILE_BYTES: usize = 32 << 20;
/// Before compression.
const ROW_GROUP_BYTES: usize = 8 << 20;
/// These bound the footer, where records compress to almost nothing.
const ROW_GROUPS_MAX: usize = 128;
const CHUNKS_MAX: usize = 8192;
const OUTSIZE_BYTES: usize = 12 << 20;
/// What a header costs beyond its bytes, while it is being written.
const HEADER_MEMORY_BYTES: usize = 50;
/// What a column costs in a file with no rows.
const COLUMN_MEMORY_BYTES: usize = 256;
const CELLS_AT_ONCE: usize = 1024;

type File = SerializedFileWriter<Vec<u8>>;

/// A file that is being filled.
pub(crate) struct Draft {
    /// [`Draft::take_rows`] must follow each addition.
    pub rows: Rows,
    rows_bytes: usize,
    /// It is opened for the first row group, as a table can have thousands of drafts with a few rows each.
    file: Option<Box<File>>,
    compression: Compression,
    is_outsize: bool,
}

pub(crate) struct Finished {
    pub bytes: Bytes,
    /// Only a table's file has them.
    pub columns: Vec<Summary>,
}

impl Draft {
    pub(crate) fn new(layout: Arc<Layout>, compression: Compression) -> Draft {
        Draft { rows: Rows::new(layout), rows_bytes: 0, file: None, compression, is_outsize: false }
    }

    /// Writes a row group if there are rows enough. An outsize record must be the only one.
    pub(crate) fn take_rows(&mut self, is_outsize: bool) -> Result<(), ArchiveError> {
        self.is_outsize |= is_outsize;
        self.rows_bytes = self.rows.memory_bytes();
        if self.rows_bytes >= ROW_GROUP_BYTES {
            self.file = Some(self.written().map_err(cannot_encode)?);
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.added.records == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_outsize
            || self.file.as_ref().is_some_and(|file| {
                let groups = file.flushed_row_groups().len();
                file.bytes_written() >= FILE_BYTES
                    || groups >= ROW_GROUPS_MAX
                    || groups * self.rows.leaves.len() >= CHUNKS_MAX
            })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let written = self.file.as_ref().map_or(0, |file| file.bytes_written());
        written + self.rows_bytes + self.rows.leaves.len() * COLUMN_MEMORY_BYTES
    }

    /// `note` goes into the file's metadata.
    pub(crate) fn finish(mut self, note: Option<String>) -> Result<Finished, ArchiveError> {
        let mut file = self.written().map_err(cannot_encode)?;
        if let Some(note) = note {
            file.append_key_value_metadata(KeyValue::new(NOTE_KEY.into(), note));
        }
        let is_iceberg = self.rows.layout.formats.is_iceberg();
        let columns = if is_iceberg { summaries(file.flushed_row_groups()) } else { Vec::new() };
        Ok(Finished { bytes: file.into_inner().map_err(cannot_encode)?.into(), columns })
    }

    /// Takes the file, with all the rows in it.
    fn written(&mut self) -> Result<Box<File>> {
        // Growing to its full size would leave as much memory again with the allocator.
        let room = if self.rows_bytes >= ROW_GROUP_BYTES { FILE_BYTES + ROW_GROUP_BYTES } else { 0 };
        let open =
            || open_file(Vec::with_capacity(room), &self.rows.layout, self.compression, self.is_outsize).map(Box::new);
        let mut file = self.file.take().map_or_else(open, Ok)?;
        if std::mem::take(&mut self.rows_bytes) > 0 {
            let mut group = file.next_row_group()?;
            for leaf in &mut self.rows.leaves {
                let column = group.next_column()?;
                let mut column = column.ok_or_else(|| ParquetError::General("the schema lacks a column".into()))?;
                write_leaf(column.untyped(), std::mem::take(leaf))?;
                column.close()?;
            }
            group.close()?;
        }
        Ok(file)
    }
}

/// Whether a record is too large to be in memory several times over, and beside other files.
pub(crate) fn is_outsize(record: &Record) -> bool {
    let length = |cell: Option<&[u8]>| cell.map_or(0, <[u8]>::len);
    let headers = record.headers().map(|header| HEADER_MEMORY_BYTES + header.key.len() + length(header.value));
    length(record.key()) + length(record.value()) + headers.sum::<usize>() > OUTSIZE_BYTES
}

fn open_file(bytes: Vec<u8>, layout: &Layout, compression: Compression, is_outsize: bool) -> Result<File> {
    let codec = match compression {
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
        Compression::Snappy => basic::Compression::SNAPPY,
    };
    let mut properties = WriterProperties::builder().set_compression(codec);
    for seldom_repeats in ["offset", "timestamp", "value", "value_raw"] {
        properties = properties.set_column_dictionary_enabled(seldom_repeats.into(), false);
    }
    if layout.formats.is_iceberg() {
        properties = properties.set_statistics_truncate_length(Some(BOUND_BYTES_MAX));
    } else {
        let by_offset = SortingColumn { column_idx: 1, descending: false, nulls_first: false };
        properties = properties.set_sorting_columns(Some(vec![by_offset]));
        // A bound must be a value of its column's type. The library cuts a long one short, which leaves no JSON, and in
        // such a column it may cut inside a character.
        for name in json_columns(layout) {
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
    SerializedFileWriter::new(bytes, schema(layout)?, Arc::new(properties.build()))
}

fn write_leaf(column: &mut ColumnWriter, leaf: Leaf) -> Result<()> {
    let Leaf { definitions, repetitions, integers, floats, decimals, bytes, lengths } = leaf;
    let levels = (&definitions[..], &repetitions[..]);
    // A column has only one kind, and its precision says that they fit.
    let numbers = integers.into_iter().chain(decimals.iter().map(|it| *it as i64));
    match column {
        ColumnWriter::BoolColumnWriter(column) => write(column, levels, numbers.map(|it| it != 0)),
        ColumnWriter::Int32ColumnWriter(column) => write(column, levels, numbers.map(|it| it as i32)),
        ColumnWriter::Int64ColumnWriter(column) => write(column, levels, numbers),
        ColumnWriter::FloatColumnWriter(column) => write(column, levels, floats.into_iter().map(|it| it as f32)),
        ColumnWriter::DoubleColumnWriter(column) => write(column, levels, floats.into_iter()),
        ColumnWriter::ByteArrayColumnWriter(column) => {
            let mut bytes = Bytes::from(bytes);
            write(column, levels, lengths.into_iter().map(move |length| bytes.split_to(length as usize).into()))
        }
        ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
            let size = Some(column.get_descriptor().type_length() as usize);
            write(column, levels, decimals.iter().map(|it| twos_complement(*it, size).into()))
        }
        ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::General("no column has the type INT96".into())),
    }
}

/// A few cells at a time, as the library's handle for a byte string is larger than most of them.
fn write<T: DataType>(
    column: &mut ColumnWriterImpl<T>,
    (definitions, repetitions): (&[i16], &[i16]),
    mut values: impl Iterator<Item = T::T>,
) -> Result<()> {
    let present = column.get_descriptor().max_def_level();
    let count = definitions.len();
    let mut start = 0;
    while start < count {
        let end = (start + CELLS_AT_ONCE..count).find(|at| repetitions[*at] == 0).unwrap_or(count);
        let definitions = &definitions[start..end];
        let values: Vec<_> = values.by_ref().take(definitions.iter().filter(|it| **it == present).count()).collect();
        column.write_batch(&values, Some(definitions), Some(&repetitions[start..end]))?;
        start = end;
    }
    Ok(())
}
