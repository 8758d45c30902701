//! One object, decoded as far as it can be. Every checksum in it is tested, and damage does not end the reading.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use prost::Message;
use sakia_records::{Header, Marker, batches, crc32c, verify_checksum};
use sakia_state::ObjectId;
use sakia_state::proto::{Section, extent_record};
use sakia_store::{Part, Store};
use sakia_wal::bucket::Bucket;
use sakia_wal::bucket::frame::{self, Flaw, Kind, Opened};
use sakia_wal::bucket::keys::Key;
use sakia_wal::proto::{SectionIndex, SegmentBody};
use tokio::time::timeout;

use super::Report;
use super::message::Schemas;
use crate::commands::tree::{Fields, Node, fields};

const PATIENCE: Duration = Duration::from_secs(600);

pub async fn read(store: Arc<dyn Store>, key: &str) -> anyhow::Result<Report> {
    let Some(parsed) = Key::parse(key) else {
        bail!(
            "{key:?} is not a key that Sakia writes; give `cluster`, or a whole key under journal/, wal/, segments/, \
             checkpoints/, floors/, audit/ or members/"
        );
    };
    let object = timeout(PATIENCE, store.get(key, Part::Whole)).await.context("the store did not answer")??;
    let object = object.with_context(|| format!("there is no object {key}"))?;
    let mut reader = Reader { schemas: Schemas::load()?, damage: Vec::new() };
    let mut fields = fields! { key: key, size_bytes: Node::Bytes(object.len() as u64) };
    if let Some(kind) = parsed.kind() {
        fields.extend(fields! { kind: format!("{kind:?}") });
        // With no sound `cluster` object there is no id to compare, and the rest can still be read.
        let bucket = Bucket::open(store).await.inspect_err(|error| tracing::warn!(%error)).ok().flatten();
        match frame::open(&object, kind) {
            Ok(opened) => {
                if let Some(Err(flaw)) = bucket.map(|bucket| bucket.unseal(&object, kind)) {
                    reader.note(flaw);
                }
                fields.extend(reader.framed(parsed, &body_name(kind), &opened, &object));
            }
            Err(newer @ Flaw::TooNew(_)) => return Err(newer.at(key).into()),
            Err(flaw) => reader.note(flaw),
        }
    }
    let damage = reader.damage.iter().map(|reason| format!("object {key} is damaged: {reason}")).collect();
    Ok(Report { fields, damage })
}

/// The message that is the body of a kind of object.
fn body_name(kind: Kind) -> String {
    if kind == Kind::CheckpointPart { "sakia.wal.PartBody".into() } else { format!("sakia.wal.{kind:?}Body") }
}

struct Reader {
    schemas: Schemas,
    damage: Vec<String>,
}

impl Reader {
    fn note(&mut self, flaw: Flaw) {
        if let Flaw::Damaged(reason) = flaw {
            self.damage.push(reason);
        }
    }

    fn message(&mut self, name: &str, bytes: &[u8]) -> Node {
        let decoded = self.schemas.decode(name, bytes);
        decoded.map_err(|error| self.damage.push(format!("a {name} does not parse: {error}"))).ok().into()
    }

    fn framed(&mut self, key: Key, body_name: &str, opened: &Opened, object: &Bytes) -> Fields {
        if let Err(flaw) = opened.payload(object) {
            self.note(flaw);
        }
        if let Err(flaw) = key.check_name(opened) {
            self.note(flaw);
        }
        let (envelope, payload) = (&opened.envelope, &object[..object.len() - opened.metadata.len()]);
        let id = uuid::Uuid::from_slice(&envelope.cluster_id);
        let mut fields = fields! {
            cluster_id: id.map_or_else(|_| hex::encode(&envelope.cluster_id), |id| id.to_string()),
            reader_version: envelope.reader_version,
            payload_bytes: Node::Bytes(envelope.payload_length),
            envelope_hash: hex::encode(opened.hash()),
            body: self.message(body_name, &envelope.body),
        };
        fields.extend(match key {
            Key::Object(ObjectId::Segment(_)) => fields! { sections: self.sections(opened, payload) },
            Key::Object(_) => fields! { batches: self.batches(payload, 0) },
            Key::Checkpoint(_) | Key::CheckpointPart(_) => fields! { records: self.records(payload) },
            _ => Vec::new(),
        });
        fields
    }

    fn records(&mut self, payload: &[u8]) -> Node {
        let (mut records, mut rest) = (Vec::new(), payload);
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
        Node::List(records)
    }

    fn sections(&mut self, opened: &Opened, payload: &[u8]) -> Node {
        let segment: SegmentBody = opened.body().unwrap_or_default();
        let topics: std::collections::BTreeMap<_, _> =
            segment.topics.iter().map(|it| (it.id, it.name.as_str())).collect();
        let sections = segment.sections.iter().map(|listed| {
            let partition = listed.partition.unwrap_or_default();
            let mut fields = fields! { topic: topics.get(&partition.topic).copied(), partition: partition.index };
            if let Some(extent_record::Source::Section(section)) = listed.extent.and_then(|extent| extent.source) {
                fields.extend(self.section(&section, payload));
            }
            fields
        });
        sections.collect()
    }

    fn section(&mut self, section: &Section, payload: &[u8]) -> Fields {
        let at = section.position;
        let bytes = slice(payload, at..at.saturating_add(section.length()));
        let Some((data, index)) = bytes.and_then(|bytes| bytes.split_at_checked(section.batches_length as usize))
        else {
            self.damage.push(format!("the section at byte {at} reaches beyond the payload"));
            return Vec::new();
        };
        if crc32c(index) != section.index_checksum {
            self.damage.push(format!("the index of the section at byte {at} fails its checksum"));
            return fields! { batches: self.batches(data, at) };
        }
        let mut start = 0;
        for block in SectionIndex::decode(index).unwrap_or_default().blocks {
            if slice(data, start..block.end_position).map(crc32c) != Some(block.checksum) {
                self.damage.push(format!("the block at byte {} fails its checksum", at.saturating_add(start)));
            }
            start = block.end_position;
        }
        fields! { index: self.message("sakia.wal.SectionIndex", index), batches: self.batches(data, at) }
    }

    fn batches(&mut self, bytes: &[u8], mut position: u64) -> Node {
        let mut found = Vec::new();
        for batch in batches(bytes) {
            if let Err(error) = batch.and_then(|(_, bytes)| verify_checksum(bytes)) {
                self.damage.push(format!("at byte {position}, {error}"));
            }
            if let Ok((header, bytes)) = batch {
                found.push((position, header, Marker::read(bytes).ok().flatten().map(|marker| marker.outcome)));
                position += bytes.len() as u64;
            }
        }
        Node::table(found, batch_row)
    }
}

fn batch_row((position, header, marker): &(u64, Header, Option<sakia_records::Outcome>)) -> Fields {
    let plain = if header.is_transactional() { "transactional" } else { "plain" };
    fields! {
        position: *position,
        length: header.length,
        base_offset: header.base_offset,
        end_offset: header.end_offset(),
        records: header.record_count,
        kind: marker.map_or(plain.into(), |outcome| format!("{outcome:?}").to_lowercase()),
        codec: format!("{:?}", header.codec()).to_lowercase(),
        max_timestamp_ms: Node::TimeMs(header.max_timestamp),
        leader_epoch: header.leader_epoch,
        producer_id: header.producer_id,
        producer_epoch: header.producer_epoch,
        sequence: header.base_sequence,
        delete_horizon_ms: header.delete_horizon().map(Node::TimeMs),
    }
}

fn slice(bytes: &[u8], range: Range<u64>) -> Option<&[u8]> {
    bytes.get(range.start.try_into().ok()?..range.end.try_into().ok()?)
}
