//! R3, and hedging.

use futures::future::join_all;

use super::*;

const KEY: &str = "wal/key";
const OURS: Bytes = Bytes::from_static(b"ours");

#[tokio::test(start_paused = true)]
async fn after_any_three_faults_the_same_bytes_are_offered_until_they_are_stored() {
    let faults = [Fault::Fail, Fault::Hang, Fault::LoseReply, Fault::Conflict, Fault::LandLate(2 * LATENCY)];
    for (choice, failed_gets) in (0..125).flat_map(|choice| [(choice, 0), (choice, 7)]) {
        let world = World::new().await;
        let chosen = [choice % 5, choice / 5 % 5, choice / 25].map(|index| faults[index]);
        chosen.iter().for_each(|fault| world.store.inject(Verb::Put, KEY, 1, *fault));
        world.store.inject(Verb::Get, KEY, failed_gets, Fault::Fail);

        assert_eq!(soon(world.bucket.put(KEY, OURS)).await, PutOutcome::Ours, "{chosen:?}");
        assert_eq!(world.store.object(KEY), Some(OURS), "{chosen:?}");
        assert!(world.store.requests(Verb::Put, KEY).iter().all(|offered| *offered == OURS));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_resolved_by_one_read() {
    let world = World::new().await;
    world.store.inject(Verb::Put, KEY, 1, Fault::LoseReply);
    assert_eq!(world.bucket.put(KEY, OURS).await, PutOutcome::Ours);
    assert_eq!((world.store.count(Verb::Put, KEY), world.store.count(Verb::Get, KEY)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn only_exactly_our_bytes_are_ours() {
    let world = World::new().await;
    for theirs in ["", "our", "urs", "hours", "ourselves", "OURS"] {
        world.store.set(KEY, theirs);
        assert_eq!(world.bucket.put(KEY, OURS).await, PutOutcome::Foreign, "{theirs}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_slot_proves_nothing_and_whoever_lands_first_has_it() {
    for (rival_after, expected) in [(20 * SECOND, PutOutcome::Foreign), (40 * SECOND, PutOutcome::Ours)] {
        let world = World::new().await;
        world.store.inject(Verb::Put, KEY, 1, Fault::LandLate(30 * SECOND));
        world.store.inject(Verb::Put, KEY, usize::MAX, Fault::Conflict);
        let rival = async {
            sleep(rival_after).await;
            world.store.set(KEY, world.store.object(KEY).unwrap_or("theirs".into()));
        };
        assert_eq!(tokio::join!(soon(world.bucket.put(KEY, OURS)), rival).0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_that_times_out_has_no_outcome() {
    let world = World::new().await;
    world.store.inject(Verb::Put, KEY, usize::MAX, Fault::Fail);
    assert!(world.bucket.put_within(KEY, &[OURS], 10 * SECOND).await.is_err());
    assert!(world.store.count(Verb::Put, KEY) < 40, "it backs off");
}

/// A bucket that has learnt the store's pace, and has saved up hedges.
async fn warm() -> World {
    let world = World::new().await;
    for number in 0..100 {
        world.bucket.put(&format!("warm/{number}"), OURS).await;
    }
    assert_eq!(world.store.count(Verb::Put, "warm"), 100, "a PUT at the usual pace is not hedged");
    world
}

#[tokio::test(start_paused = true)]
async fn a_slow_put_is_overtaken_by_a_hedge_with_the_same_bytes() {
    let world = warm().await;
    world.store.inject(Verb::Put, KEY, 1, Fault::Hang);
    assert_eq!(world.bucket.put_within(KEY, &[OURS], 10 * LATENCY).await, Ok(PutOutcome::Ours));
    assert_eq!(world.store.requests(Verb::Put, KEY), [OURS, OURS]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_conflicts_leaves_the_first_attempt_to_finish() {
    let world = warm().await;
    world.store.inject(Verb::Put, KEY, 1, Fault::Slow(SECOND));
    world.store.inject(Verb::Put, KEY, usize::MAX, Fault::Conflict);
    assert_eq!(soon(world.bucket.put(KEY, OURS)).await, PutOutcome::Ours);
    assert_eq!(world.store.count(Verb::Put, KEY), 2);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_slow_for_everyone_gets_few_hedges() {
    let world = warm().await;
    world.store.inject(Verb::Put, KEY, usize::MAX, Fault::Slow(SECOND));
    let keys: Vec<_> = (0..100).map(|number| format!("{KEY}-{number}")).collect();
    join_all(keys.iter().map(|key| world.bucket.put(key, OURS))).await;
    assert!((101..=110).contains(&world.store.count(Verb::Put, KEY)));
}
