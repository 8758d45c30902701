//! One decoded object as a tree.

use sakia_archive::inspect::object::{Batch, Decoded, Frame, Object, Payload, Section};

use super::Report;
use super::message::message;
use crate::commands::tree::{Fields, Node, fields};

pub fn report(key: &str, object: Object) -> Report {
    let mut fields = fields! { key: key, size_bytes: Node::Bytes(object.size_bytes) };
    fields.extend(object.kind.into_iter().flat_map(|kind| fields! { kind: format!("{kind:?}") }));
    fields.extend(object.frame.into_iter().flat_map(frame_fields));
    Report { fields, damage: object.damage }
}

fn frame_fields(Frame { envelope, envelope_hash, body, payload }: Frame) -> Fields {
    let id = uuid::Uuid::from_slice(&envelope.cluster_id);
    let mut fields = fields! {
        cluster_id: id.map_or_else(|_| hex::encode(&envelope.cluster_id), |id| id.to_string()),
        reader_version: envelope.reader_version,
        payload_bytes: Node::Bytes(envelope.payload_length),
        envelope_hash: hex::encode(envelope_hash),
        body: decoded(body),
    };
    fields.extend(match payload {
        Payload::Sections(sections) => fields! { sections: sections.into_iter().map(section_fields).collect::<Node>() },
        Payload::Batches(batches) => fields! { batches: Node::table(batches, batch_row) },
        Payload::Records(records) => fields! { records: records.into_iter().map(decoded).collect::<Node>() },
        Payload::Other => Vec::new(),
    });
    fields
}

fn decoded(decoded: Decoded) -> Node {
    decoded.as_ref().map(message).into()
}

fn section_fields(Section { topic, partition, index, batches }: Section) -> Fields {
    let mut fields = fields! { topic: topic, partition: partition };
    fields.extend(index.into_iter().flat_map(|index| fields! { index: decoded(index) }));
    fields.extend(batches.into_iter().flat_map(|batches| fields! { batches: Node::table(batches, batch_row) }));
    fields
}

fn batch_row(Batch { position, header, marker }: &Batch) -> Fields {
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
