//! What the search for a stamp costs, and what it makes of damage.

use sakia_state::{Offset, Slot};

use super::*;

const CHECKPOINTS: usize = 32;
const ENTRIES_BETWEEN: usize = 8;

/// A stopped cluster with a long history, and the entry that appended each offset of its topic.
async fn long_history() -> (Arc<World>, Vec<Slot>) {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 4 << 20).await;
    let partitions = broker.topic("events", 1, &[]).await;
    let mut slots = Vec::new();
    for _ in 0..CHECKPOINTS {
        for _ in 0..ENTRIES_BETWEEN {
            broker.fill(&partitions, 1, 100).await;
            slots.push(broker.node.barrier().await.unwrap().slot());
        }
        broker.node.checkpoint().await.unwrap();
    }
    world.stop_all();
    (world, slots)
}

#[tokio::test(start_paused = true)]
async fn every_stamp_is_found_by_a_binary_search_and_a_short_replay() {
    let (world, slots) = long_history().await;
    let archive = open(&world, world.remote_store()).await;
    let reads = || [keys::CHECKPOINTS, keys::JOURNAL].map(|folder| world.count("get", folder));
    for (offset, slot) in (0..).zip(slots).step_by(3) {
        let before = reads();
        assert_eq!(archive.stamp("events", 0, Offset(offset)).await.unwrap().entry, Some(slot));
        let [checkpoints, entries] = [0, 1].map(|index| reads()[index] - before[index]);
        assert!((1..CHECKPOINTS).contains(&checkpoints), "{checkpoints} reads of checkpoints");
        assert!(entries < CHECKPOINTS * ENTRIES_BETWEEN / 3, "{entries} reads of entries");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_is_passed_over_and_a_missing_entry_is_named() {
    let (world, slots) = long_history().await;
    let stamp = async |offset| open(&world, world.remote_store()).await.stamp("events", 0, Offset(offset)).await;
    world.set(&keys::checkpoint(slots[5 * ENTRIES_BETWEEN - 1]), Some(Bytes::from_static(b"damaged")));
    let offset = 5 * ENTRIES_BETWEEN + 2;
    assert_eq!(stamp(offset as i64).await.unwrap().entry, Some(slots[offset]));

    let lost = keys::entry(slots[offset - 1]);
    world.set(&lost, None);
    assert!(stamp(offset as i64).await.unwrap_err().to_string().contains(&lost));
}
