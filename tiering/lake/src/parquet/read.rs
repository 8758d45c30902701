//! Reading what an export wrote: a plain file's note, and a table's file for a merge.

use bytes::Bytes;
use parquet::basic::ConvertedType;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::schema::{NOTE_KEY, unscaled};
use crate::columns::{Leaf, Rows};

const MAGIC: &[u8] = b"PAR1";
/// The length of the metadata, and the magic.
const TRAILER_BYTES: usize = 8;
const RECORDS_AT_ONCE: usize = 1024;

/// How many bytes from a file's end hold its footer, going by the last few.
pub(crate) fn footer_length(tail: &[u8]) -> Option<usize> {
    let (_, length) = tail.strip_suffix(MAGIC)?.split_last_chunk()?;
    Some(u32::from_le_bytes(*length) as usize + TRAILER_BYTES)
}

pub(crate) fn read_note(tail: &[u8]) -> Option<String> {
    let metadata = &tail[tail.len().checked_sub(footer_length(tail)?)?..tail.len() - TRAILER_BYTES];
    let metadata = ParquetMetaDataReader::decode_metadata(metadata).ok()?;
    metadata.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == NOTE_KEY)?.value.clone()
}

pub(crate) struct RowGroups(SerializedFileReader<Bytes>);

impl RowGroups {
    pub(crate) fn open(file: Bytes) -> Option<RowGroups> {
        SerializedFileReader::new(file).ok().map(RowGroups)
    }

    pub(crate) fn count(&self) -> usize {
        self.0.num_row_groups()
    }

    /// Adds a row group to rows of the same columns, which may have been widened or renamed since. Counts its rows.
    pub(crate) fn read(&self, group: usize, rows: &mut Rows) -> Option<u64> {
        let group = self.0.get_row_group(group).ok().filter(|it| it.num_columns() == rows.leaves.len())?;
        let before = rows.leaves[0].definitions.len();
        for ((at, leaf), column) in rows.leaves.iter_mut().enumerate().zip(group.metadata().columns()) {
            let is_decimal = column.column_descr().converted_type() == ConvertedType::DECIMAL;
            read_column(group.get_column_reader(at).ok()?, is_decimal, leaf).ok()?;
        }
        let records = (rows.leaves[0].definitions.len() - before) as u64;
        rows.added.records += records;
        Some(records)
    }
}

fn read_column(reader: ColumnReader, is_decimal: bool, leaf: &mut Leaf) -> Result<()> {
    let integer = |leaf: &mut Leaf, number: i64| match is_decimal {
        true => leaf.decimals.push(number.into()),
        false => leaf.integers.push(number),
    };
    match reader {
        ColumnReader::BoolColumnReader(it) => read(it, leaf, |leaf, it| integer(leaf, it.into())),
        ColumnReader::Int32ColumnReader(it) => read(it, leaf, |leaf, it| integer(leaf, it.into())),
        ColumnReader::Int64ColumnReader(it) => read(it, leaf, integer),
        ColumnReader::FloatColumnReader(it) => read(it, leaf, |leaf, it| leaf.floats.push(it.into())),
        ColumnReader::DoubleColumnReader(it) => read(it, leaf, |leaf, it| leaf.floats.push(it)),
        ColumnReader::ByteArrayColumnReader(it) => read(it, leaf, |leaf, it| leaf.push_bytes(it.data())),
        ColumnReader::FixedLenByteArrayColumnReader(it) => {
            read(it, leaf, |leaf, it| leaf.decimals.push(unscaled(it.data())))
        }
        ColumnReader::Int96ColumnReader(_) => Err(ParquetError::General("no export writes INT96".into())),
    }
}

fn read<T: DataType>(mut reader: ColumnReaderImpl<T>, leaf: &mut Leaf, push: impl Fn(&mut Leaf, T::T)) -> Result<()> {
    let mut values = Vec::new();
    loop {
        let before = leaf.definitions.len();
        let (_, _, cells) = reader.read_records(
            RECORDS_AT_ONCE,
            Some(&mut leaf.definitions),
            Some(&mut leaf.repetitions),
            &mut values,
        )?;
        if cells == 0 {
            return Ok(());
        }
        // Levels that are always 0 are not stored.
        leaf.definitions.resize(before + cells, 0);
        leaf.repetitions.resize(before + cells, 0);
        values.drain(..).for_each(|value| push(leaf, value));
    }
}
