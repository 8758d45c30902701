use sakia_state::proto::{CutDefinition, CutName, cut_command};
use sakia_wal::journal::PinRefused;
use sakia_wal::proto::Pin;

use super::*;

/// A pin of the present state, with its snapshot stored and no floor made for it yet.
async fn prepared(broker: &Broker, name: &str) -> Pin {
    let journal = broker.node.journal();
    let view = journal.catch_up(journal.newest_checkpoint().await.unwrap(), |_| ()).await.unwrap();
    let slot = view.state.slot();
    let snapshot = Some(journal.write_snapshot(&view, slot, 77).await.unwrap());
    Pin { name: name.into(), slot: slot.0, snapshot, ..Pin::default() }
}

#[tokio::test(start_paused = true)]
async fn a_pin_keeps_its_own_state_and_no_later_garbage_until_it_is_released() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    broker.fill(&[partition], 1, 10).await;
    let journal = broker.node.journal();
    assert_eq!(journal.add_pin(&prepared(&broker, "fork-a").await, None).await, Ok(Ok(())));
    broker.fill(&[partition], 1, 10).await;
    broker.delete_topic(partition).await;
    sleep(4 * HISTORY + 10 * SECOND).await;
    assert!(world.holds("<1/0/0>") && !world.holds("<1/0/1>"));

    assert_eq!(journal.release_pin("fork-a", None).await, Ok(true));
    world.rest(&[]).await;
    assert!(!world.holds("<1/"));
}

#[tokio::test(start_paused = true)]
async fn a_pin_whose_maker_slept_past_a_floor_is_refused_and_leaves_nothing() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    let pin = prepared(&broker, "fork-a").await;
    broker.delete_topic(partition).await;
    world.rest(&[]).await;
    assert_eq!(broker.node.journal().add_pin(&pin, None).await, Ok(Err(PinRefused::TooLate)));
}

#[tokio::test(start_paused = true)]
async fn no_floor_passes_a_cut_that_waits_for_its_pin() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    broker.fill(&[partition], 1, 10).await;
    let cut = CutDefinition { name: "c".into(), pin: true, ..CutDefinition::default() };
    broker.run(cut_command::Kind::Take(cut).into()).await;
    broker.delete_topic(partition).await;
    sleep(4 * HISTORY + 10 * SECOND).await;
    assert!(world.holds("<1/0/0>"));

    broker.run(cut_command::Kind::Delete(CutName { name: "c".into(), epoch: 0 }).into()).await;
    world.rest(&[]).await;
    assert!(!world.holds("<1/"));
}
