//! What each tier holds by topic, from the state; and what each folder holds, from a listing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_state::{ObjectId, State, Topic};
use sakia_wal::bucket::Bucket;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::Journal;

use super::Report;
use crate::commands::history::History;
use crate::commands::stored::replay;
use crate::commands::tree::{Fields, Node, fields};

const FOLDERS: [&str; 7] =
    [keys::JOURNAL, keys::WAL, keys::SEGMENTS, keys::CHECKPOINTS, keys::FLOORS, keys::MEMBERS, keys::AUDIT];

pub async fn read(journal: &Journal) -> anyhow::Result<Report> {
    let view = replay(journal).await?;
    let state = Arc::clone(&view.state);
    let floor = journal.read_floor().await?;
    let mut unseen: BTreeSet<ObjectId> = state.objects().live().map(|(object, _)| object).collect();
    let mut folders = Vec::new();
    for name in FOLDERS {
        folders.push(list(journal.bucket(), name, &state, &mut unseen).await?);
    }
    if !unseen.is_empty() {
        // A running cluster may have replaced and collected them during the listing.
        let later = journal.catch_up(view, |_| ()).await?.state;
        unseen.retain(|object| later.live_bytes(*object) > 0);
    }
    let brokers = state.members().map(|member| {
        let address = member.member.endpoints.first().map(|at| format!("{}:{}", at.host, at.port));
        let is_sequencer = state.is_sequencer(member.member.nonce());
        (member.node_id(), address, member.member.zone.clone(), is_sequencer)
    });
    let fields = fields! {
        cluster_id: uuid::Uuid::from_u128(journal.bucket().cluster_id()).to_string(),
        last_slot: state.slot().0,
        last_entry_ms: Node::TimeMs(state.time_ms()),
        floor_slot: floor.checkpoint.0,
        history: History::of(&state).fields(),
        brokers: Node::table(brokers.collect(), |(node_id, address, zone, is_sequencer)| {
            fields! { node_id: *node_id, address: address.clone(), zone: zone.as_str(), sequencer: *is_sequencer }
        }),
        topics: Node::table(holdings(&state), Holding::fields),
        folders: Node::table(folders, Folder::fields),
    };
    let missing = |object| format!("object {} is missing, though a log refers to it", keys::object(object));
    Ok(Report { fields, damage: unseen.into_iter().map(missing).collect() })
}

#[derive(Default)]
struct Tier {
    bytes: u64,
    objects: BTreeSet<ObjectId>,
}

struct Holding {
    topic: Topic,
    offsets: i64,
    wal: Tier,
    remote: Tier,
}

fn holdings(state: &State) -> Vec<Holding> {
    let empty =
        |topic: &Topic| Holding { topic: topic.clone(), offsets: 0, wal: Tier::default(), remote: Tier::default() };
    let mut holdings: BTreeMap<_, _> = state.topics().map(|topic| (topic.id, empty(topic))).collect();
    for (partition, log) in state.logs() {
        let Some(holding) = holdings.get_mut(&partition.topic) else { continue };
        holding.offsets += log.end() - log.start();
        for (object, bytes) in log.extents().iter().filter_map(|extent| extent.stored()) {
            let tier = if let ObjectId::Segment(_) = object { &mut holding.remote } else { &mut holding.wal };
            tier.bytes += bytes;
            tier.objects.insert(object);
        }
    }
    let mut holdings: Vec<_> = holdings.into_values().collect();
    holdings.sort_by(|one, other| one.topic.name.cmp(&other.topic.name));
    holdings
}

impl Holding {
    fn fields(&self) -> Fields {
        fields! {
            topic: &*self.topic.name,
            partitions: self.topic.partitions,
            offsets: self.offsets,
            wal_bytes: Node::Bytes(self.wal.bytes),
            wal_objects: self.wal.objects.len(),
            remote_bytes: Node::Bytes(self.remote.bytes),
            remote_objects: self.remote.objects.len(),
        }
    }
}

#[derive(Default)]
struct Folder {
    name: &'static str,
    objects: u64,
    bytes: u64,
    /// The bytes that a log refers to.
    live_bytes: u64,
    /// Objects under keys that Sakia does not write. They count nowhere else.
    foreign: u64,
}

async fn list(
    bucket: &Bucket,
    name: &'static str,
    state: &State,
    unseen: &mut BTreeSet<ObjectId>,
) -> anyhow::Result<Folder> {
    let (mut folder, mut listing) = (Folder { name, ..Folder::default() }, bucket.walk(name));
    while let Some(listed) = listing.try_next().await? {
        let Some(key) = Key::parse(&listed.key) else {
            folder.foreign += 1;
            continue;
        };
        folder.objects += 1;
        folder.bytes += listed.size;
        if let Key::Object(object) = key {
            folder.live_bytes += state.live_bytes(object);
            unseen.remove(&object);
        }
    }
    Ok(folder)
}

impl Folder {
    fn fields(&self) -> Fields {
        fields! {
            folder: self.name,
            objects: self.objects,
            size_bytes: Node::Bytes(self.bytes),
            live_bytes: Node::Bytes(self.live_bytes),
            foreign_objects: self.foreign,
        }
    }
}
