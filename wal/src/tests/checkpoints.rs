use sakia_state::proto::DeleteTopic;

use super::world::config;
use super::*;

const PARTS: &str = "checkpoints/parts";

/// Topics whose records take about 4 KiB each.
fn bulky_topics(count: u64) -> impl Iterator<Item = command::Kind> {
    (0..count).map(|number| create_topic(number, &[("message.format.version", &"x".repeat(4000))]))
}

#[tokio::test(start_paused = true)]
async fn a_large_checkpoint_is_cut_into_parts_and_the_next_writes_only_those_that_changed() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 1);
    builder.write(bulky_topics(6000));
    let parts = builder.checkpoint(&Parts::default()).await;
    let first = builder.view.clone();
    let written = world.store.keys(PARTS);
    assert!(written.len() >= 5, "{written:?}");

    builder.write([command::Kind::DeleteTopic(DeleteTopic { topic: 3000 }).by(Default::default())]);
    builder.checkpoint(&parts).await;
    // The first part holds the slot, another the deletion's audit event, and a third the topic.
    assert_eq!(world.store.keys(PARTS).len(), written.len() + 3);
    let journal = world.journal();
    assert!(
        journal.newest_checkpoint().await == Ok(builder.view) && journal.read_checkpoint(Slot(2)).await == Ok(first)
    );

    world.store.set(&written[0], world.store.object(&written[1]).unwrap());
    assert_eq!(damaged(journal.read_checkpoint(Slot(2)).await), written[0]);
    world.store.remove(&written[0]);
    assert_eq!(damaged(journal.read_checkpoint(Slot(2)).await), written[0]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_is_passed_over_down_to_the_floor_and_no_further() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 1);
    for slot in [2, 4, 6] {
        builder.write_to(slot);
        builder.checkpoint(&Parts::default()).await;
    }
    let newest = async || world.journal().newest_checkpoint().await.map(|view| view.state.slot().0);
    let [second, fourth, sixth] = [2, 4, 6].map(|slot| keys::checkpoint(Slot(slot)));
    assert_eq!(newest().await, Ok(6));
    world.store.set(&sixth, world.store.object(&second).unwrap());
    assert_eq!(newest().await, Ok(4));
    world.store.set(&fourth, "junk");
    assert_eq!(newest().await, Ok(2));
    builder.floor(1, 4);
    assert_eq!(damaged(newest().await), fourth);
    [&fourth, &sixth].into_iter().for_each(|key| world.store.remove(key));
    assert_eq!(damaged(newest().await), fourth);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_is_collected_while_it_is_read_gives_way_to_the_next() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 3);
    let journal = world.journal();
    let old = keys::checkpoint(Slot(3));
    builder.collect().await;
    world.store.inject(Verb::Get, &old, 1, Fault::Slow(SECOND));
    let collect = async {
        sleep(SECOND / 2).await;
        builder.write_to(6);
        builder.checkpoint(&Parts::default()).await;
        builder.floor(2, 6);
        world.store.remove(&old);
    };
    assert_eq!(tokio::join!(journal.newest_checkpoint(), collect).0, Ok(builder.view));
}

#[tokio::test(start_paused = true)]
async fn the_sequencer_checkpoints_by_itself_and_a_start_then_reads_no_older_entry() {
    let world = World::new().await;
    let first = world.start(config(1)).await;
    for number in 0..70 {
        first.run(create_topic(number, &[])).await;
    }
    sleep(600 * SECOND).await;
    assert_eq!(world.store.keys(keys::CHECKPOINTS), [keys::checkpoint(first.state().slot())]);

    world.store.reset();
    let second = world.start(config(2)).await;
    assert_eq!(second.state().topics().count(), 70);
    assert_eq!(world.store.count(Verb::Get, &keys::entry(Slot(50))), 0);
    assert_eq!(second.checkpoint().await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_lands_after_it_was_given_up_is_accepted() {
    let world = World::new().await;
    JournalBuilder::up_to(&world, 1).write(bulky_topics(2000));
    let node = world.start(config(1)).await;
    let slot = node.state().slot();
    let key = keys::checkpoint(slot);
    world.store.inject(Verb::Put, &key, 1, Fault::LandLate(70 * SECOND));
    world.store.inject(Verb::Put, &key, usize::MAX, Fault::Fail);
    assert!(node.checkpoint().await.is_err());
    assert!(!world.store.keys(PARTS).is_empty());

    sleep(20 * SECOND).await;
    world.store.reset();
    assert_eq!(node.checkpoint().await, Ok(Some(slot)));
    world.store.reset();
    assert_eq!((node.checkpoint().await, world.store.count(Verb::Put, "")), (Ok(Some(slot)), 0));
}
