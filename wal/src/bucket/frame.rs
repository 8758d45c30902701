//! The frame around every object: payload, envelope, trailer. The payload comes first, so positions count from 0.

use bytes::{BufMut, Bytes};
use prost::Message;
use sakia_records::crc32c;
use sakia_state::FORMAT_VERSION;
use sakia_store::joined;

use super::Scattered;
use crate::proto::Envelope;

const MAGIC: [u8; 4] = *b"SAKI";
/// Envelope length (4), kind (2), format version (2), checksum (4), magic (4); big-endian.
pub const TRAILER_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cluster = 1,
    Entry = 2,
    Upload = 3,
    Checkpoint = 4,
    CheckpointPart = 5,
    Floor = 6,
    Member = 7,
    Segment = 8,
    Audit = 9,
    Restore = 10,
    Manifest = 11,
    Secret = 12,
    Move = 13,
    Detached = 14,
}

/// Why bytes are not an object that this release can use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Flaw {
    Damaged(String),
    TooNew(u32),
}

impl From<&str> for Flaw {
    fn from(reason: &str) -> Self {
        Flaw::Damaged(reason.into())
    }
}

/// An object's envelope, checked against its trailer.
#[derive(Debug, Clone)]
pub struct Opened {
    pub envelope: Envelope,
    /// The envelope and the trailer, as stored.
    pub metadata: Bytes,
}

/// An object's payload, and its CRC-32C. A writer that has the checksums of the parts need not read them again.
#[derive(Default)]
pub struct Payload {
    pub bytes: Scattered,
    pub checksum: u32,
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Payload { checksum: crc32c(&bytes), bytes: bytes.into() }
    }
}

/// Turns a payload into an object by adding the envelope and the trailer.
pub fn seal(
    payload: impl Into<Payload>,
    kind: Kind,
    cluster_id: u128,
    reader_version: u32,
    body: &impl Message,
) -> Bytes {
    joined(&seal_encoded(payload.into(), kind, cluster_id, reader_version, body.encode_to_vec()))
}

/// As [`seal`], for a body that is bytes already. The object is given in the pieces that it lies in.
pub fn seal_encoded(payload: Payload, kind: Kind, cluster_id: u128, reader_version: u32, body: Vec<u8>) -> Vec<Bytes> {
    let Payload { bytes: mut object, checksum } = payload;
    let length = object.length();
    let envelope = Envelope {
        cluster_id: Bytes::copy_from_slice(&cluster_id.to_be_bytes()),
        reader_version,
        payload_length: length as u64,
        payload_checksum: checksum,
        body: body.into(),
    };
    let envelope = envelope.encode_to_vec();
    let payload = &mut object.copied;
    let start = payload.len();
    payload.reserve_exact(envelope.len() + TRAILER_BYTES);
    payload.put_slice(&envelope);
    payload.put_u32(envelope.len() as u32);
    payload.put_u16(kind as u16);
    // Not this release's own, so that an object has the same bytes whichever release writes it.
    payload.put_u16(reader_version as u16);
    payload.put_u32(crc32c(&payload[start..]));
    payload.put_slice(&MAGIC);
    let pieces = object.into_pieces();
    debug_assert_eq!(
        checksum,
        crc32c(&joined(&pieces)[..length]),
        "the checksum that was joined from the payload's parts"
    );
    pieces
}

/// How many bytes the envelope and trailer take, from an object's last bytes.
pub fn metadata_length(tail: &[u8]) -> Result<usize, Flaw> {
    let trailer = tail.last_chunk::<TRAILER_BYTES>().filter(|trailer| trailer.ends_with(&MAGIC));
    let &[a, b, c, d, ..] = trailer.ok_or("it does not end as a Sakia object does")?;
    Ok(u32::from_be_bytes([a, b, c, d]) as usize + TRAILER_BYTES)
}

/// Reads the metadata at the end of `tail`, which may be a whole object.
pub fn open(tail: &Bytes, kind: Kind) -> Result<Opened, Flaw> {
    let start = tail.len().checked_sub(metadata_length(tail)?).ok_or("its metadata is cut short")?;
    let metadata = tail.slice(start..);
    let (checked, rest) = metadata.split_at(metadata.len() - 8);
    if rest[..4] != crc32c(checked).to_be_bytes() {
        return Err("its metadata fails its checksum".into());
    }
    let field = |from_end: usize| {
        u16::from_be_bytes([checked[checked.len() - from_end], checked[checked.len() - from_end + 1]])
    };
    let envelope = Envelope::decode(metadata.slice(..metadata.len() - TRAILER_BYTES));
    // A newer writer's object is ours to read unless its envelope says otherwise, or is no longer one.
    let needed = envelope.as_ref().map_or(field(2).into(), |envelope| envelope.reader_version);
    if needed > FORMAT_VERSION {
        return Err(Flaw::TooNew(needed));
    }
    if field(4) != kind as u16 {
        return Err(Flaw::Damaged(format!("it is of kind {}, where {kind:?} belongs", field(4))));
    }
    Ok(Opened { envelope: envelope.map_err(|_| "its envelope does not parse")?, metadata })
}

impl Opened {
    pub fn cluster_id(&self) -> Result<u128, Flaw> {
        self.envelope
            .cluster_id
            .as_ref()
            .try_into()
            .map(u128::from_be_bytes)
            .map_err(|_| "it holds no cluster id".into())
    }

    /// The size of the whole object, as it was written.
    pub fn size(&self) -> u64 {
        self.envelope.payload_length.saturating_add(self.metadata.len() as u64)
    }

    pub fn body<M: Message + Default>(&self) -> Result<M, Flaw> {
        M::decode(self.envelope.body.clone())
            .map_err(|error| Flaw::Damaged(format!("its body does not parse: {error}")))
    }

    /// The checked payload of the whole object that this metadata ends.
    pub fn payload(&self, object: &Bytes) -> Result<Bytes, Flaw> {
        let payload = object.slice(..object.len().saturating_sub(self.metadata.len()));
        if payload.len() as u64 != self.envelope.payload_length || crc32c(&payload) != self.envelope.payload_checksum {
            return Err("its payload fails its checksum".into());
        }
        Ok(payload)
    }

    /// SHA-256 of the stored envelope, which holds the payload's checksum.
    pub fn hash(&self) -> [u8; 32] {
        sha256(&self.metadata[..self.metadata.len() - TRAILER_BYTES])
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    hash
}
