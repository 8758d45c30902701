//! One object, decoded as far as it can be. Every checksum in it is tested.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use sakia_records::{Header, Marker, Outcome, batches, crc32c, verify_checksum};
use sakia_state::proto::{self, extent_record};
use sakia_state::{Extent, ObjectId};
use sakia_store::{Part, Store};
use sakia_tiering::segment::{page_range, read_page};
use sakia_wal::bucket::frame::{self, Flaw, Kind, Opened};
use sakia_wal::bucket::keys::Key;
use sakia_wal::bucket::{Bucket, WalStores};
use sakia_wal::journal::read_audit_body;
use sakia_wal::proto::{Envelope, SectionBody, SectionIndex, SegmentBody};
use tokio::time::timeout;

use crate::error::ArchiveError;

const GET_TIMEOUT: Duration = Duration::from_secs(600);
const SCHEMAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schemas.bin"));

/// A stored message, read by its schema so that a new fact needs no code here. `None` if it does not parse.
pub type Decoded = Option<DynamicMessage>;

pub struct Object {
    pub size_bytes: u64,
    /// `None` for a probe, which has no frame.
    pub kind: Option<Kind>,
    /// `None` if it has none, or if its metadata is damaged.
    pub frame: Option<Frame>,
    /// A sentence for each thing that is wrong.
    pub damage: Vec<String>,
}

pub struct Frame {
    pub envelope: Envelope,
    pub envelope_hash: [u8; 32],
    pub body: Decoded,
    pub payload: Payload,
}

pub enum Payload {
    /// Of a segment.
    Sections(Vec<Section>),
    /// Of an entry or an upload.
    Batches(Vec<Batch>),
    /// Of a checkpoint.
    Records(Vec<Decoded>),
    Other,
}

#[derive(Default)]
pub struct Section {
    pub topic: Option<String>,
    pub partition: i32,
    /// `None` if it has no index that passes its checksum.
    pub index: Option<Decoded>,
    /// `None` if its bytes are not in the segment.
    pub batches: Option<Vec<Batch>>,
}

pub struct Batch {
    /// In its object.
    pub position: u64,
    pub header: Header,
    pub marker: Option<Outcome>,
}

pub async fn read(store: Arc<dyn Store>, wal: &dyn WalStores, key: &str) -> Result<Object, ArchiveError> {
    let Some(parsed) = Key::parse(key) else {
        return Err(ArchiveError::Refused(format!(
            "{key:?} is not a key that Sakia writes; give `cluster`, or a whole key under journal/, wal/, segments/, \
             checkpoints/, floors/, audit/, moves/ or members/"
        )));
    };
    // With no sound `cluster` object there is no id to compare, and the rest can still be read.
    let bucket = Bucket::open(Arc::clone(&store)).await.inspect_err(|error| tracing::warn!(%error)).ok().flatten();
    let get = async |store: Arc<dyn Store>| {
        let answer = timeout(GET_TIMEOUT, store.get(key, Part::Whole)).await;
        Ok::<_, ArchiveError>(answer.map_err(|_| ArchiveError::Refused("the store did not answer".into()))??)
    };
    // What the main store holds can be read with no WAL store.
    let mut found = get(store).await?;
    if let (None, Some(bucket), Key::Object(object)) = (&found, &bucket, parsed)
        && (bucket.is_attached() || !matches!(object, ObjectId::Segment(_)))
    {
        bucket.find_wal(wal).await?;
        found = bucket.get(key, Part::Whole).await?;
    }
    let object = found.ok_or_else(|| ArchiveError::Refused(format!("there is no object {key}")))?;
    let schemas = DescriptorPool::decode(SCHEMAS).map_err(|error| ArchiveError::Refused(error.to_string()))?;
    let mut reader = Reader { schemas, damage: Vec::new() };
    let mut frame = None;
    if let Some(kind) = parsed.kind() {
        match frame::open(&object, kind) {
            Ok(opened) => {
                if let Some(Err(flaw)) = bucket.map(|bucket| bucket.unseal(&object, kind)) {
                    reader.note(flaw);
                }
                frame = Some(reader.frame(parsed, &body_name(kind), opened, &object));
            }
            Err(newer @ Flaw::TooNew(_)) => return Err(newer.at(key).into()),
            Err(flaw) => reader.note(flaw),
        }
    }
    let damage = reader.damage.iter().map(|reason| format!("object {key} is damaged: {reason}")).collect();
    Ok(Object { size_bytes: object.len() as u64, kind: parsed.kind(), frame, damage })
}

/// The message that is the body of a kind of object.
fn body_name(kind: Kind) -> String {
    if kind == Kind::CheckpointPart { "sakia.wal.PartBody".into() } else { format!("sakia.wal.{kind:?}Body") }
}

struct Reader {
    schemas: DescriptorPool,
    damage: Vec<String>,
}

impl Reader {
    fn note(&mut self, flaw: Flaw) {
        if let Flaw::Damaged(reason) = flaw {
            self.damage.push(reason);
        }
    }

    /// `name` is the message's full name, such as `sakia.wal.EntryBody`.
    fn message(&mut self, name: &str, bytes: &[u8]) -> Decoded {
        let schema = self.schemas.get_message_by_name(name).ok_or_else(|| format!("there is no schema for {name}"));
        let decoded =
            schema.and_then(|schema| DynamicMessage::decode(schema, bytes).map_err(|error| error.to_string()));
        decoded.map_err(|error| self.damage.push(format!("a {name} does not parse: {error}"))).ok()
    }

    fn frame(&mut self, key: Key, body_name: &str, opened: Opened, object: &Bytes) -> Frame {
        if let Err(flaw) = opened.payload(object) {
            self.note(flaw);
        }
        if let Err(flaw) = key.check_name(&opened) {
            self.note(flaw);
        } else if let Key::Audit(_) = key
            && let Err(flaw) = read_audit_body(&opened)
        {
            self.note(flaw);
        }
        let body = self.message(body_name, &opened.envelope.body);
        let bytes = &object[..object.len() - opened.metadata.len()];
        let payload = match key {
            Key::Object(ObjectId::Segment(_)) => self.segment(&opened.body().unwrap_or_default(), bytes),
            Key::Object(_) => Payload::Batches(self.batches(bytes, 0)),
            Key::Checkpoint(_) | Key::CheckpointPart(_) | Key::Snapshot(_) => Payload::Records(self.records(bytes)),
            _ => Payload::Other,
        };
        Frame { envelope_hash: opened.hash(), envelope: opened.envelope, body, payload }
    }

    fn records(&mut self, payload: &[u8]) -> Vec<Decoded> {
        let mut records = Vec::new();
        let mut rest = payload;
        while !rest.is_empty() {
            let position = payload.len() - rest.len();
            let length = prost::decode_length_delimiter(&mut rest).ok();
            let Some((record, after)) = length.and_then(|length| rest.split_at_checked(length)) else {
                self.damage.push(format!("the record at byte {position} is cut short"));
                break;
            };
            records.push(self.message("sakia.state.Record", record));
            rest = after;
        }
        records
    }

    fn segment(&mut self, segment: &SegmentBody, payload: &[u8]) -> Payload {
        let page = |listed: &SectionBody| {
            let extent = Extent::try_from(listed.extent?).ok()?;
            let bytes = slice(payload, page_range(extent.page()?)).unwrap_or_default();
            self.damage.extend(read_page(&extent, bytes).err().map(str::to_owned));
            self.message("sakia.state.PageBody", bytes)
        };
        match &segment.pages[..] {
            [] => Payload::Sections(self.sections(segment, payload)),
            pages => Payload::Records(pages.iter().map(page).collect()),
        }
    }

    fn sections(&mut self, segment: &SegmentBody, payload: &[u8]) -> Vec<Section> {
        let topics: BTreeMap<_, _> = segment.topics.iter().map(|it| (it.id, it.name.as_str())).collect();
        let sections = segment.sections.iter().map(|listed| {
            let contents = match listed.extent.and_then(|extent| extent.source) {
                Some(extent_record::Source::Section(section)) => self.section(&section, payload),
                _ => Section::default(),
            };
            let partition = listed.partition.unwrap_or_default();
            let topic = topics.get(&partition.topic).map(ToString::to_string);
            Section { topic, partition: partition.index, ..contents }
        });
        sections.collect()
    }

    /// Its index and batches.
    fn section(&mut self, section: &proto::Section, payload: &[u8]) -> Section {
        let at = section.position;
        let bytes = slice(payload, at..at.saturating_add(section.length()));
        let Some((data, index)) = bytes.and_then(|bytes| bytes.split_at_checked(section.batches_length as usize))
        else {
            self.damage.push(format!("the section at byte {at} reaches beyond the payload"));
            return Section::default();
        };
        if crc32c(index) != section.index_checksum {
            self.damage.push(format!("the index of the section at byte {at} fails its checksum"));
            return Section { batches: Some(self.batches(data, at)), ..Section::default() };
        }
        let mut start = 0;
        for block in SectionIndex::decode(index).unwrap_or_default().blocks {
            if slice(data, start..block.end_position).map(crc32c) != Some(block.checksum) {
                self.damage.push(format!("the block at byte {} fails its checksum", at.saturating_add(start)));
            }
            start = block.end_position;
        }
        let index = Some(self.message("sakia.wal.SectionIndex", index));
        Section { index, batches: Some(self.batches(data, at)), ..Section::default() }
    }

    fn batches(&mut self, bytes: &[u8], mut position: u64) -> Vec<Batch> {
        let mut found = Vec::new();
        for batch in batches(bytes) {
            if let Err(error) = batch.and_then(|(_, bytes)| verify_checksum(bytes)) {
                self.damage.push(format!("at byte {position}, {error}"));
            }
            if let Ok((header, bytes)) = batch {
                let marker = Marker::read(bytes).ok().flatten().map(|marker| marker.outcome);
                found.push(Batch { position, header, marker });
                position += bytes.len() as u64;
            }
        }
        found
    }
}

fn slice(bytes: &[u8], range: Range<u64>) -> Option<&[u8]> {
    bytes.get(range.start.try_into().ok()?..range.end.try_into().ok()?)
}
