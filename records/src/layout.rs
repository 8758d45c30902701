//! The one parser of a record's bytes. It finds the fields and keeps none of them.

use std::ops::Range;

use crate::BatchError;
use crate::heads::{Notes, Part};
use crate::source::Source;

pub(crate) const BAD_VARINT: BatchError = BatchError::Invalid("a record holds a number that is too long");
pub(crate) const BAD_LENGTH: BatchError = BatchError::Invalid("a record holds a negative length");
pub(crate) const NULL_HEADER_KEY: BatchError = BatchError::Invalid("a record's header has a null key");
pub(crate) const WRONG_LENGTH: BatchError = BatchError::Invalid("a record's length does not match its fields");

/// Where a record's fields lie, as positions of the source that it was read from.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) timestamp_delta: i64,
    pub(crate) offset_delta: i32,
    pub(crate) key: Option<Range<usize>>,
    pub(crate) value: Option<Range<usize>>,
    pub(crate) headers_start: usize,
}

impl Layout {
    /// Reads a record and the length before it.
    #[inline(always)]
    pub(crate) fn read(source: &mut impl Source) -> Result<Layout, BatchError> {
        Layout::read_noting(source, &mut ())
    }

    #[inline(always)]
    pub(crate) fn read_noting(source: &mut impl Source, notes: &mut impl Notes) -> Result<Layout, BatchError> {
        let record_bytes = length(source)?;
        Layout::read_fields(source, record_bytes, notes)
    }

    /// Reads a record that claims to have `record_bytes` after its length.
    #[inline(always)]
    pub(crate) fn read_fields(
        source: &mut impl Source,
        record_bytes: usize,
        notes: &mut impl Notes,
    ) -> Result<Layout, BatchError> {
        let start = source.position();
        let (timestamp_delta, offset_delta) = deltas(source)?;
        let key = field(source, Part::Key, notes)?;
        let value = field(source, Part::Value, notes)?;
        let header_count = length(source)?;
        let headers_start = source.position();
        for _ in 0..header_count {
            header(source, notes)?;
        }
        if source.position() - start != record_bytes {
            return Err(WRONG_LENGTH);
        }
        Ok(Layout { timestamp_delta, offset_delta, key, value, headers_start })
    }
}

/// Reads what stands between a record's length and its key: the deltas of its timestamp and of its offset.
#[inline(always)]
pub(crate) fn deltas(source: &mut impl Source) -> Result<(i64, i32), BatchError> {
    let _unused_attributes = source.byte()?;
    Ok((varint::<64>(source)?, varint::<32>(source)? as i32))
}

/// How many bytes are left of the record that ends at the position `end`.
pub(crate) fn left_until(source: &impl Source, end: usize) -> Result<usize, BatchError> {
    end.checked_sub(source.position()).ok_or(WRONG_LENGTH)
}

/// Reads a record's length, and gives the position at which the record ends.
pub(crate) fn end(source: &mut impl Source) -> Result<usize, BatchError> {
    Ok(length(source)?.saturating_add(source.position()))
}

/// Passes one of a record's headers, and returns where its key and value lie.
#[inline(always)]
pub(crate) fn header(
    source: &mut impl Source,
    notes: &mut impl Notes,
) -> Result<(Range<usize>, Option<Range<usize>>), BatchError> {
    let Some(key) = field(source, Part::HeaderKey, notes)? else { return Err(NULL_HEADER_KEY) };
    Ok((key, field(source, Part::Value, &mut ())?))
}

/// Passes a length and that many bytes.
#[inline(always)]
fn field(source: &mut impl Source, part: Part, notes: &mut impl Notes) -> Result<Option<Range<usize>>, BatchError> {
    let Some(count) = length_or_null(source)? else { return Ok(None) };
    let start = source.position();
    notes.pass(part, source, count)?;
    Ok(Some(start..source.position()))
}

#[inline(always)]
pub(crate) fn length_or_null(source: &mut impl Source) -> Result<Option<usize>, BatchError> {
    match varint::<32>(source)? {
        -1 => Ok(None),
        ..-1 => Err(BAD_LENGTH),
        count => Ok(Some(count as usize)),
    }
}

#[inline(always)]
pub(crate) fn length(source: &mut impl Source) -> Result<usize, BatchError> {
    usize::try_from(varint::<32>(source)?).map_err(|_| BAD_LENGTH)
}

/// A zigzag varint. Bits beyond `BITS` are refused, because clients disagree on what they mean.
#[inline(always)]
fn varint<const BITS: u32>(source: &mut impl Source) -> Result<i64, BatchError> {
    let mut byte = source.byte()?;
    let mut zigzag = u64::from(byte & 0x7f);
    let mut shift = 7;
    while byte & 0x80 != 0 {
        byte = source.byte()?;
        if shift + 7 > BITS && byte >> (BITS - shift) != 0 {
            return Err(BAD_VARINT);
        }
        zigzag |= u64::from(byte & 0x7f) << shift;
        shift += 7;
    }
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
