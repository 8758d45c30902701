//! Reading the records of a batch one at a time.

use std::borrow::Cow;

use crate::header::first_batch;
use crate::layout::{self, Layout};
use crate::source::{Body, Plain, Source};
use crate::{BatchError, HEADER_BYTES, Header};

pub(crate) const MORE_THAN_COUNTED: BatchError = BatchError::Invalid("bytes follow the last record that it counts");

/// One of a record's headers. Keys may repeat, and are UTF-8 only by convention.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordHeader<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record as a consumer sees it. It borrows from an uncompressed batch, and owns its bytes otherwise.
#[derive(Debug, Clone)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    bytes: Cow<'a, [u8]>,
    layout: Layout,
}

impl Record<'_> {
    pub fn key(&self) -> Option<&[u8]> {
        self.layout.key.clone().map(|range| &self.bytes[range])
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.layout.value.clone().map(|range| &self.bytes[range])
    }

    /// The headers in the producer's order, duplicates included.
    pub fn headers(&self) -> impl Iterator<Item = RecordHeader<'_>> {
        let bytes = &self.bytes[self.layout.headers_start..];
        let mut source = Plain::new(bytes);
        // They have been parsed once already, so the only error left is their end.
        std::iter::from_fn(move || layout::header(&mut source, &mut ()).ok())
            .map(|(key, value)| RecordHeader { key: &bytes[key], value: value.map(|range| &bytes[range]) })
    }
}

/// The records of the batch at the front of `batch`, holding one in memory at a time. The checksum is not tested.
/// An error is the final item.
pub fn records(batch: &[u8], decompressed_bytes_max: usize) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
    walk(batch, decompressed_bytes_max, |header, body| {
        let bytes = match body {
            Body::Plain(source) => Cow::Borrowed(layout::length(source).and_then(|count| source.take(count))?),
            Body::Stream(source) => Cow::Owned(layout::length(source).and_then(|count| source.take(count))?),
        };
        let layout = Layout::read_fields(&mut Plain::new(&bytes), bytes.len(), &mut ())?;
        let (offset, timestamp) = place(header, layout.timestamp_delta, layout.offset_delta);
        Ok(Record { offset, timestamp, bytes, layout })
    })
}

/// Like [`records`], but yields only each `(offset, timestamp)` and never holds a record.
pub fn timestamps(batch: &[u8], decompressed_bytes_max: usize) -> impl Iterator<Item = Result<(i64, i64), BatchError>> {
    walk(batch, decompressed_bytes_max, |header, body| {
        let layout = match body {
            Body::Plain(source) => Layout::read(source)?,
            Body::Stream(source) => Layout::read(source)?,
        };
        Ok(place(header, layout.timestamp_delta, layout.offset_delta))
    })
}

/// What compaction needs to know of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outline<Key> {
    pub offset: i64,
    pub key: Option<Key>,
    pub has_value: bool,
}

/// Like [`records`], but never holds a record, nor even a key: each is shown to `add_to_key` a piece at a time.
pub fn outlines<Key>(
    batch: &[u8],
    decompressed_bytes_max: usize,
    new_key: impl Fn() -> Key,
    add_to_key: impl Fn(&mut Key, &[u8]),
) -> impl Iterator<Item = Result<Outline<Key>, BatchError>> {
    walk(batch, decompressed_bytes_max, move |header, body| {
        let end = layout::end(body)?;
        let (timestamp_delta, offset_delta) = layout::deltas(body)?;
        let mut key = None;
        if let Some(count) = layout::length_or_null(body)? {
            let key = key.insert(new_key());
            body.pass(count, |piece| add_to_key(key, piece))?;
        }
        let has_value = layout::length_or_null(body)?.is_some();
        body.skip(layout::left_until(body, end)?)?;
        Ok(Outline { offset: place(header, timestamp_delta, offset_delta).0, key, has_value })
    })
}

/// A record's offset and timestamp.
pub(crate) fn place(header: &Header, timestamp_delta: i64, offset_delta: i32) -> (i64, i64) {
    let timestamp = if header.is_log_append_time() {
        header.max_timestamp
    } else {
        header.base_timestamp.wrapping_add(timestamp_delta)
    };
    (header.base_offset.wrapping_add(offset_delta.into()), timestamp)
}

/// Calls `read` once for each record that the header counts, then checks that nothing is left.
pub(crate) fn walk<'a, T>(
    batch: &'a [u8],
    decompressed_bytes_max: usize,
    mut read: impl FnMut(&Header, &mut Body<'a>) -> Result<T, BatchError>,
) -> impl Iterator<Item = Result<T, BatchError>> {
    let mut cursor = Some(Cursor::open(batch, decompressed_bytes_max));
    std::iter::from_fn(move || {
        let item = match cursor.as_mut()? {
            Ok(cursor) => cursor.next(&mut read).transpose(),
            Err(error) => Some(Err(*error)),
        };
        if !matches!(item, Some(Ok(_))) {
            cursor = None;
        }
        item
    })
}

struct Cursor<'a> {
    header: Header,
    body: Body<'a>,
    records_left: u32,
}

impl<'a> Cursor<'a> {
    fn open(batch: &'a [u8], decompressed_bytes_max: usize) -> Result<Self, BatchError> {
        let (header, batch) = first_batch(batch)?;
        let records_left =
            u32::try_from(header.record_count).map_err(|_| BatchError::Invalid("its record count is negative"))?;
        let body = match &batch[HEADER_BYTES..] {
            // Compaction can leave a header alone, which is no stream of any codec.
            [] => Body::Plain(Plain::new(&[])),
            bytes => header.codec().open(bytes, decompressed_bytes_max)?,
        };
        Ok(Cursor { header, body, records_left })
    }

    fn next<T>(
        &mut self,
        read: impl FnOnce(&Header, &mut Body<'a>) -> Result<T, BatchError>,
    ) -> Result<Option<T>, BatchError> {
        if self.records_left > 0 {
            self.records_left -= 1;
            return read(&self.header, &mut self.body).map(Some);
        }
        if self.body.at_end()? { Ok(None) } else { Err(MORE_THAN_COUNTED) }
    }
}
