//! R5, R6 and R10 for readers: floors, collected entries and holes.

use super::world::config;
use super::*;
use crate::journal::Floor;

#[tokio::test(start_paused = true)]
async fn the_newest_floor_is_found_by_galloping_and_checked_again_with_one_get() {
    let world = World::new().await;
    let builder = JournalBuilder::up_to(&world, 1);
    let warm = world.journal();
    assert_eq!(warm.read_floor().await, Ok(Floor::default()));
    for number in 1..=5000_u64 {
        builder.floor(number, number * 10);
        if number < 70 || number % 499 == 0 {
            let newest = Ok(Floor { number, checkpoint: Slot(number * 10), pins: 0 });
            assert_eq!(warm.read_floor().await, newest);
            world.store.reset();
            assert_eq!(warm.read_floor().await, newest);
            assert_eq!(world.store.count(Verb::Get, ""), 1);
            assert_eq!(world.journal().read_floor().await, newest);
            let gets = world.store.count(Verb::Get, "") as u32 - 1;
            assert!(gets <= 4 * (number.ilog2() + 1), "{gets} GETs for {number} floors");
            assert_eq!(world.store.count(Verb::List, ""), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_floor_that_falls_or_is_misnumbered_is_damage() {
    let world = World::new().await;
    let builder = JournalBuilder::up_to(&world, 1);
    builder.floor(1, 20);
    builder.floor(2, 19);
    assert_eq!(damaged(world.journal().read_floor().await), keys::floor(2));
    world.store.set(&keys::floor(2), world.store.object(&keys::floor(1)).unwrap());
    assert_eq!(damaged(world.journal().read_floor().await), keys::floor(2));
}

#[tokio::test(start_paused = true)]
async fn a_replay_shows_every_entry_in_order_and_never_lists() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 600);
    builder.take_over(2000);
    builder.write_to(1100);
    world.store.inject(Verb::Get, &keys::entry(Slot(50)), 1, Fault::Slow(SECOND));
    world.store.inject(Verb::Get, &keys::entry(Slot(70)), 2, Fault::Fail);
    let mut seen = Vec::new();
    assert_eq!(
        world.journal().catch_up(View::default(), |view| seen.push(view.state.slot().0)).await,
        Ok(builder.view)
    );
    assert_eq!(seen, (1..=1100).collect::<Vec<_>>());
    assert_eq!(world.store.count(Verb::List, ""), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slot_or_a_floor_that_cannot_be_read_is_not_the_end() {
    for unreadable in [keys::entry(Slot(4)), keys::floor(1)] {
        let world = World::new().await;
        JournalBuilder::up_to(&world, 3);
        world.store.inject(Verb::Get, &unreadable, usize::MAX, Fault::Fail);
        assert!(matches!(world.journal().catch_up(View::default(), |_| ()).await, Err(BucketError::Store(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn below_the_floor_a_reader_starts_from_a_checkpoint_whatever_the_slot_holds() {
    let fillings: [fn(&mut JournalBuilder); 3] = [
        |_| {},
        |sleeper| sleeper.take_over(666),
        |sleeper| sleeper.store.set(&keys::entry(sleeper.view.next_slot()), "junk"),
    ];
    for fill in fillings {
        let world = World::new().await;
        let mut builder = JournalBuilder::up_to(&world, 3);
        let mut sleeper = builder.clone();
        let journal = world.journal();
        let behind = builder.view.clone();
        journal.read_floor().await.unwrap();
        builder.write_to(10);
        builder.collect().await;
        builder.write_to(12);
        fill(&mut sleeper);

        let mut seen = Vec::new();
        assert_eq!(journal.catch_up(behind, |view| seen.push(view.state.slot().0)).await, Ok(builder.view));
        assert_eq!(seen, [10, 11, 12]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_floor_is_read_after_the_missing_slot() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 3);
    let journal = world.journal();
    let behind = builder.view.clone();
    builder.write_to(10);
    world.store.inject(Verb::Get, &keys::entry(Slot(4)), 1, Fault::Slow(SECOND));
    let collect = async {
        sleep(SECOND / 2).await;
        builder.collect().await;
    };
    assert_eq!(tokio::join!(journal.catch_up(behind, |_| ()), collect).0, Ok(builder.view));
}

#[tokio::test(start_paused = true)]
async fn a_node_refuses_to_take_over_in_a_hole() {
    for (hole, last) in [(1..2, 2), (3..4, 4), (3..9, 9), (999..1000, 1000), (5..2100, 2100)] {
        let world = World::new().await;
        JournalBuilder::up_to(&world, last);
        hole.clone().for_each(|slot| world.store.remove(&keys::entry(Slot(slot))));
        let Err(crate::NodeError::Bucket(error)) = world.try_start(config(1)).await else { panic!("{hole:?}") };
        assert_eq!(damaged::<()>(Err(error)), keys::entry(Slot(hole.start)));
        assert_eq!(world.store.count(Verb::Put, ""), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_grows_during_a_cold_start_has_no_hole() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 3);
    let journal = world.journal();
    let view = builder.view.clone();
    // The floor is read between the 404 and the listing.
    world.store.inject(Verb::Get, keys::FLOORS, 1, Fault::Slow(SECOND));
    let grow = async {
        sleep(SECOND / 2).await;
        builder.write_to(6);
    };
    assert_eq!(tokio::join!(journal.catch_up_cold(view), grow).0, Ok(builder.view));
}
