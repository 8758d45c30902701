//! Confluent's frame, by which a key or a value names its schema.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use sakia_kernels::schema::{FrameFacts, SchemaFrame, schema_frame_id};
use sakia_records::Record;
use sakia_state::proto::StoredSchema;
use sakia_state::schemas::Schemas;
use uuid::Uuid;

const ID_FRAME_BYTES: usize = 5;
const GUID_MAGIC: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Key,
    Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaName {
    Id(i32),
    Guid(Uuid),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Null or empty.
    Empty,
    Missing,
    /// With the payload.
    Of(SchemaName, Cow<'a, [u8]>),
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Side::Key => "key",
            Side::Value => "value",
        }
    }

    /// The header that holds the frame, for a producer that keeps it out of the key or the value.
    pub fn header(self) -> &'static [u8] {
        match self {
            Side::Key => b"__key_schema_id",
            Side::Value => b"__value_schema_id",
        }
    }
}

impl SchemaName {
    /// The schemas of a registry that have it.
    pub fn among(self, schemas: &Schemas) -> Vec<&Arc<StoredSchema>> {
        match self {
            SchemaName::Id(id) => schemas.by_id(id).into_iter().collect(),
            SchemaName::Guid(guid) => schemas.named(guid.as_bytes()).collect(),
        }
    }
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SchemaName::Id(id) => write!(f, "schema {id}"),
            SchemaName::Guid(guid) => write!(f, "schema {guid}"),
        }
    }
}

impl<'a> Frame<'a> {
    /// The frame with an id at the front of `bytes`.
    pub fn before(bytes: &'a [u8]) -> Frame<'a> {
        let [magic, id @ ..] = bytes.first_chunk::<ID_FRAME_BYTES>().copied().unwrap_or_default();
        match schema_frame_id(FrameFacts { length: bytes.len(), magic, id: u32::from_be_bytes(id) }) {
            SchemaFrame::Empty => Frame::Empty,
            SchemaFrame::Missing => Frame::Missing,
            SchemaFrame::Id(id) => Frame::Of(SchemaName::Id(id), bytes[ID_FRAME_BYTES..].into()),
        }
    }

    /// As in Confluent's deserializers, a header outranks what the key or the value begins with.
    pub fn of(record: &'a Record<'_>, side: Side) -> Frame<'a> {
        let Some(bytes) = (if side == Side::Key { record.key() } else { record.value() }) else { return Frame::Empty };
        let Some(header) = record.headers().filter(|it| it.key == side.header()).last().and_then(|it| it.value) else {
            return Frame::before(bytes);
        };
        let (name, indexes) = match (Frame::before(header), header.split_first_chunk::<17>()) {
            (Frame::Of(name, indexes), _) => (name, indexes),
            (_, Some(([GUID_MAGIC, guid @ ..], indexes))) => {
                (SchemaName::Guid(Uuid::from_bytes(*guid)), indexes.into())
            }
            _ if bytes.is_empty() => return Frame::Empty,
            _ => return Frame::Missing,
        };
        Frame::Of(name, if indexes.is_empty() { bytes.into() } else { [&indexes, bytes].concat().into() })
    }
}

/// A key or a value of the schema with this id.
pub fn framed(id: i32, payload: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], payload].concat()
}
