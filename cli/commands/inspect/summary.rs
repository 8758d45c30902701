//! A cluster's summary as a tree.

use sakia_archive::inspect::summary::{Folder, Holding, Summary};

use super::Report;
use crate::commands::history::History;
use crate::commands::tree::{Fields, Node, fields};

pub fn report(cluster_id: u128, summary: Summary) -> Report {
    let Summary { state, floor, topics, folders, damage } = summary;
    let brokers = state.members().map(|member| {
        let address = member.member.endpoints.first().map(|at| format!("{}:{}", at.host, at.port));
        let is_sequencer = state.is_sequencer(member.member.nonce());
        (member.node_id(), address, member.member.zone.clone(), is_sequencer)
    });
    let topics = topics.into_iter().map(|holding| (state.replication_factors(&holding.topic).max(), holding));
    let fields = fields! {
        cluster_id: uuid::Uuid::from_u128(cluster_id).to_string(),
        format: state.format(),
        last_slot: state.slot().0,
        last_entry_ms: Node::TimeMs(state.wall_ms()),
        floor_slot: floor.0,
        history: History::of(&state).fields(),
        schemas: state.schemas().count(),
        subjects: state.schemas().subjects().len(),
        brokers: Node::table(brokers.collect(), |(node_id, address, zone, is_sequencer)| {
            fields! { node_id: *node_id, address: address.clone(), zone: zone.as_str(), sequencer: *is_sequencer }
        }),
        topics: Node::table(topics.collect(), topic_row),
        folders: Node::table(folders, folder_row),
    };
    Report { fields, damage }
}

fn topic_row((replication_factor, holding): &(Option<i32>, Holding)) -> Fields {
    fields! {
        topic: &*holding.topic.name,
        partitions: holding.topic.partitions,
        replication_factor: *replication_factor,
        offsets: holding.offsets,
        wal_bytes: Node::Bytes(holding.wal.bytes),
        wal_objects: holding.wal.objects.len(),
        remote_bytes: Node::Bytes(holding.remote.bytes),
        remote_objects: holding.remote.objects.len(),
    }
}

fn folder_row(folder: &Folder) -> Fields {
    fields! {
        folder: folder.name,
        objects: folder.objects,
        size_bytes: Node::Bytes(folder.bytes),
        live_bytes: Node::Bytes(folder.live_bytes),
        foreign_objects: folder.foreign,
    }
}
