//! R10 and R2: damage and newer formats are errors that name their object.

use sakia_state::{FORMAT_VERSION, ObjectId};

use super::world::config;
use super::*;
use crate::NodeError;
use crate::bucket::frame::{self, TRAILER_BYTES};
use crate::proto::{ClusterBody, EntryBody};

/// The object with each bit flipped, cut short at either end, and grown at either end.
fn damaged_copies(object: &[u8]) -> Vec<Vec<u8>> {
    let flipped = (0..object.len() * 8).map(|bit| {
        let mut bytes = object.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let cut = (0..object.len()).flat_map(|at| [object[..at].to_vec(), object[at + 1..].to_vec()]);
    flipped.chain(cut).chain([[object, &[0]].concat(), [&[0], object].concat(), object.repeat(2)]).collect()
}

#[tokio::test(start_paused = true)]
async fn any_damage_to_any_kind_of_object_is_detected() {
    let world = World::new().await;
    let builder = JournalBuilder::up_to(&world, 2);
    builder.collect().await;
    world.bucket.publish_member(&Process::default(), &"key".into()).await.unwrap();
    let name = ObjectName::default();
    let upload = keys::object(ObjectId::Upload(name));
    let part = keys::checkpoint_part(name);
    for (key, kind) in [(&upload, Kind::Upload), (&part, Kind::CheckpointPart)] {
        world.store.set(key, world.bucket.seal(b"payload".to_vec(), kind, &name));
    }
    let objects = [
        (keys::CLUSTER.into(), Kind::Cluster),
        (keys::entry(Slot(2)), Kind::Entry),
        (upload, Kind::Upload),
        (keys::checkpoint(Slot(2)), Kind::Checkpoint),
        (part, Kind::CheckpointPart),
        (keys::floor(1), Kind::Floor),
        (keys::member(0), Kind::Member),
    ];
    for (key, kind) in &objects {
        for (_, other) in &objects {
            assert_eq!(world.bucket.read::<()>(key, *other).await.is_ok(), other == kind, "{key} as {other:?}");
        }
        for copy in damaged_copies(&world.store.object(key).unwrap()) {
            world.store.set(key, copy);
            assert_eq!(damaged(world.bucket.read::<()>(key, *kind).await), *key);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_detects_any_damage_to_an_entrys_metadata() {
    let world = World::new().await;
    JournalBuilder::up_to(&world, 3);
    let key = keys::entry(Slot(2));
    let object = world.store.object(&key).unwrap();
    let (payload, metadata) = object.split_at(object.len() - frame::metadata_length(&object).unwrap());
    // What lies before sound metadata is the payload's business.
    for copy in damaged_copies(metadata).iter().map(|bytes| [payload, bytes].concat()) {
        if !copy.ends_with(metadata) {
            world.store.set(&key, copy);
            assert_eq!(damaged(world.journal().catch_up(View::default(), |_| ()).await), key);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sound_entry_in_the_wrong_place_breaks_the_chain() {
    let world = World::new().await;
    let elsewhere = World::new().await;
    JournalBuilder::up_to(&elsewhere, 3);
    let mut builder = JournalBuilder::up_to(&world, 1);
    let mut fork = builder.clone();
    let key = keys::entry(Slot(3));
    fork.write([create_topic(1, &[])]);
    fork.write_to(3);
    let of_a_fork = world.store.object(&key).unwrap();
    builder.write_to(4);
    let body = world.journal().read_entry(Slot(3)).await.unwrap().unwrap().body;
    let altered = |body: EntryBody| world.bucket.seal(Vec::new(), Kind::Entry, &body);
    for (what, object) in [
        ("another cluster's", elsewhere.store.object(&key).unwrap()),
        ("another slot's", world.store.object(&keys::entry(Slot(4))).unwrap()),
        ("a fork's", of_a_fork),
        ("another writer's", altered(EntryBody { writer: 7, ..body.clone() })),
        ("an earlier time", altered(EntryBody { time_ms: -1, ..body.clone() })),
        ("a takeover in name only", altered(EntryBody { epoch: 3, ..body.clone() })),
        ("an unknown fact", altered(EntryBody { facts: vec![Default::default()], ..body.clone() })),
    ] {
        world.store.set(&key, object);
        assert_eq!(damaged(world.journal().catch_up(View::default(), |_| ()).await), key, "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_lost_cluster_object_is_never_replaced() {
    let world = World::new().await;
    JournalBuilder::up_to(&world, 1);
    world.store.set(keys::CLUSTER, "{}");
    assert_eq!(damaged(World::open(&world.store).await), keys::CLUSTER);
    world.store.remove(keys::CLUSTER);
    assert_eq!(damaged(World::open(&world.store).await), keys::CLUSTER);
    assert_eq!(world.store.count(Verb::Put, ""), 0);
}

#[tokio::test(start_paused = true)]
async fn racing_founders_agree_on_one_cluster() {
    let store = Arc::new(FaultyStore::default());
    let (first, second) = tokio::join!(World::open(&store), World::open(&store));
    assert_eq!(store.count(Verb::Put, keys::CLUSTER), 2);
    assert_eq!(first.unwrap().cluster_id(), second.unwrap().cluster_id());
}

#[tokio::test(start_paused = true)]
async fn metadata_longer_than_the_first_guess_is_read_whole() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 1);
    builder.write((0..3000).map(|number| create_topic(number, &[])));
    assert_eq!(world.journal().catch_up(View::default(), |_| ()).await, Ok(builder.view));
    assert_eq!(world.store.count(Verb::Get, &keys::entry(Slot(2))), 2);
}

#[tokio::test(start_paused = true)]
async fn a_format_that_is_too_new_stops_a_start_and_is_never_passed_over() {
    let version = FORMAT_VERSION + 1;
    for (key, kind) in [
        (keys::CLUSTER.into(), Kind::Cluster),
        (keys::entry(Slot(3)), Kind::Entry),
        (keys::checkpoint(Slot(2)), Kind::Checkpoint),
        (keys::floor(1), Kind::Floor),
    ] {
        let world = World::new().await;
        JournalBuilder::up_to(&world, 2);
        world.store.set(&key, frame::seal(Vec::new(), kind, world.bucket.cluster_id(), version, &()));
        assert_eq!(world.try_start(config(1)).await.err(), Some(BucketError::TooNew { key, version }.into()));
        assert_eq!(world.store.count(Verb::Put, ""), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_node_stops_at_an_entry_that_is_too_new() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    let key = keys::entry(node.state().slot().next());
    let version = FORMAT_VERSION + 1;
    world.store.set(&key, frame::seal(Vec::new(), Kind::Entry, world.bucket.cluster_id(), version, &()));
    assert_eq!(soon(node.failed()).await, NodeError::Bucket(BucketError::TooNew { key, version }));
    assert!(node.readiness().is_err());
}

#[test]
fn a_newer_writers_object_is_read_if_it_asks_for_no_newer_reader() {
    let body = ClusterBody { created_ms: 7, parents: Vec::new() };
    let mut object = frame::seal(Vec::new(), Kind::Cluster, 1, FORMAT_VERSION, &body).to_vec();
    let trailer = object.len() - TRAILER_BYTES;
    object[trailer + 7] += 1;
    let checksum = sakia_records::crc32c(&object[..trailer + 8]);
    object[trailer + 8..][..4].copy_from_slice(&checksum.to_be_bytes());
    assert_eq!(frame::open(&object.into(), Kind::Cluster).unwrap().body(), Ok(body));
}
