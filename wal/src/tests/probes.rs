//! The objects with which a broker tests the store.

use super::world::config;
use super::*;
use crate::bucket::keys::Key;

/// Garbage collection deletes only keys that it can parse, so any other would stay for ever.
#[track_caller]
fn assert_left_behind_as_probes(world: &World) {
    let left = world.store.keys(keys::PROBES);
    assert!(!left.is_empty(), "no probe was left behind");
    assert!(left.iter().all(|key| matches!(Key::parse(key), Some(Key::Probe(_)))), "{left:?}");
}

#[tokio::test(start_paused = true)]
async fn a_write_probe_that_lands_after_its_delete_has_a_key_that_garbage_collection_knows() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    world.store.inject(Verb::Put, keys::PROBES, 1, Fault::LandLate(10 * SECOND));
    world.store.inject(Verb::Put, keys::WAL, usize::MAX, Fault::Fail);
    assert!(node.bucket().put_within("wal/key", &["bytes".into()], SECOND / 2).await.is_err());

    sleep(5 * SECOND).await;
    assert_eq!(node.readiness(), Ok(()), "the probe has shown that PUTs work again");
    assert!(world.store.keys(keys::PROBES).is_empty());
    sleep(10 * SECOND).await;
    assert_left_behind_as_probes(&world);
}

#[tokio::test(start_paused = true)]
async fn a_start_up_probe_that_lands_after_its_delete_has_a_key_that_garbage_collection_knows() {
    let world = World::new().await;
    world.store.inject(Verb::Put, keys::PROBES, 1, Fault::LandLate(10 * SECOND));
    sakia_store::probe(&*world.store, 7).await.unwrap();
    sleep(10 * SECOND).await;
    assert_left_behind_as_probes(&world);
}
