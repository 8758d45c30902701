//! What each tier holds by topic, from the state; and what each folder holds, from a listing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_state::{ObjectId, Slot, State, Topic};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::Journal;

const FOLDERS: [&str; 7] =
    [keys::JOURNAL, keys::WAL, keys::SEGMENTS, keys::CHECKPOINTS, keys::FLOORS, keys::MEMBERS, keys::AUDIT];

pub struct Summary {
    /// At the journal's end.
    pub state: Arc<State>,
    pub floor: Slot,
    /// By name.
    pub topics: Vec<Holding>,
    pub folders: Vec<Folder>,
    /// A sentence for each thing that is wrong.
    pub damage: Vec<String>,
}

pub async fn read(journal: &Journal) -> Result<Summary, BucketError> {
    let view = journal.catch_up_cold(journal.newest_checkpoint().await?).await?;
    let state = Arc::clone(&view.state);
    let floor = journal.read_floor().await?.checkpoint;
    let mut unseen: BTreeSet<ObjectId> = state.objects().live().map(|(object, _)| object).collect();
    let mut folders = Vec::new();
    for name in FOLDERS {
        folders.push(list(journal.bucket(), name, &state, &mut unseen).await?);
    }
    let mut inherited = journal.bucket().walk_parents();
    while let Some(listed) = inherited.try_next().await? {
        if let Some(Key::Object(object)) = Key::parse(&listed.key) {
            unseen.remove(&object);
        }
    }
    if !unseen.is_empty() {
        // A running cluster may have replaced and collected them during the listing.
        let later = journal.catch_up(view, |_| ()).await?.state;
        unseen.retain(|object| later.live_bytes(*object) > 0);
    }
    let missing = |object| {
        let key = keys::object(object);
        let place = journal.bucket().parent_of(&key).map(|parent| format!(" from the parent {}", parent.store));
        format!("object {key} is missing{}, though a log refers to it", place.unwrap_or_default())
    };
    Ok(Summary { topics: holdings(&state), state, floor, folders, damage: unseen.into_iter().map(missing).collect() })
}

#[derive(Default)]
pub struct Tier {
    pub bytes: u64,
    /// An index object counts in the place of the segments that it lists.
    pub objects: BTreeSet<ObjectId>,
}

/// What the tiers hold of one topic.
pub struct Holding {
    pub topic: Topic,
    pub offsets: i64,
    pub wal: Tier,
    pub remote: Tier,
}

fn holdings(state: &State) -> Vec<Holding> {
    let empty =
        |topic: &Topic| Holding { topic: topic.clone(), offsets: 0, wal: Tier::default(), remote: Tier::default() };
    let mut holdings: BTreeMap<_, _> = state.topics().map(|topic| (topic.id, empty(topic))).collect();
    for (partition, log) in state.logs() {
        let Some(holding) = holdings.get_mut(&partition.topic) else { continue };
        holding.offsets += log.end() - log.start();
        for (object, bytes) in log.extents().iter().filter_map(|it| Some((it.stored()?.0, it.stored_bytes()))) {
            let tier = if let ObjectId::Segment(_) = object { &mut holding.remote } else { &mut holding.wal };
            tier.bytes += bytes;
            tier.objects.insert(object);
        }
    }
    let mut holdings: Vec<_> = holdings.into_values().collect();
    holdings.sort_by(|one, other| one.topic.name.cmp(&other.topic.name));
    holdings
}

#[derive(Default)]
pub struct Folder {
    pub name: &'static str,
    pub objects: u64,
    pub bytes: u64,
    /// The bytes that a log refers to.
    pub live_bytes: u64,
    /// Objects under keys that Sakia does not write. They count nowhere else.
    pub foreign: u64,
}

async fn list(
    bucket: &Bucket,
    name: &'static str,
    state: &State,
    unseen: &mut BTreeSet<ObjectId>,
) -> Result<Folder, BucketError> {
    let mut folder = Folder { name, ..Folder::default() };
    let mut listing = bucket.walk(name);
    while let Some(listed) = listing.try_next().await? {
        let Some(key) = Key::parse(&listed.key) else {
            folder.foreign += 1;
            continue;
        };
        folder.objects += 1;
        folder.bytes += listed.size;
        if let Key::Object(object) = key {
            folder.live_bytes += state.live_bytes(object).min(listed.size);
            unseen.remove(&object);
        }
    }
    Ok(folder)
}
