//! Processes that die, or sleep, at each of their writes.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::*;

/// A broker whose jobs have tiering, retention, a purge and collection ahead of them, and the log that stays.
async fn with_work_ahead(world: &Arc<World>) -> (Broker, PartitionId) {
    let broker = world.idle_broker(SECOND, 64 << 10).await;
    let kept = broker.topic("kept", 1, &[]).await[0];
    let brief = broker.topic("brief", 1, &[("retention.ms", "4000")]).await[0];
    broker.fill(&[kept, brief], 2, 100).await;
    broker.fill(&[kept], 2, 1_100_000).await;
    broker.fill(&[kept, brief], 1, 100).await;
    (broker, kept)
}

/// Runs `scene` with a trap before, and with one after, every write of the jobs.
async fn at_every_write(scene: fn(Arc<World>, Broker) -> LocalBoxFuture<'static, Broker>) {
    for (skip, lands) in (0..).flat_map(|skip| [(skip, false), (skip, true)]) {
        let world = World::new();
        let (broker, kept) = with_work_ahead(&world).await;
        *broker.machine.trap.lock() = Some(Trap { verb: "", prefix: "", skip, lands });
        broker.jobs.start();
        sleep(45 * SECOND).await;
        if !broker.machine.is_stopped() {
            return assert!(skip > 25, "only {skip} writes");
        }
        let survivor = scene(world.clone(), broker).await;
        world.rest(&[]).await;
        assert!(world.keys(keys::WAL).is_empty() && !world.holds("<2/0/"), "write {skip}");
        survivor.assert_holds(&[kept], 0..5).await;
        world.stop_all();
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_loses_nothing_and_leaks_nothing() {
    at_every_write(|world, _| async move { world.broker().await }.boxed_local()).await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_sleeps_through_collection_at_any_write_does_no_harm_when_it_wakes() {
    at_every_write(|world, sleeper| {
        async move {
            let other = world.broker().await;
            sleep(110 * SECOND).await;
            sleeper.machine.wake();
            until(|| world.state().member(sleeper.node.nonce()).is_some()).await;
            sleep(10 * SECOND).await;
            other.machine.stop();
            sleeper
        }
        .boxed_local()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_sequencer_that_sleeps_through_collection_is_still_fenced() {
    let world = World::new();
    let sleeper = world.broker().await;
    let other = world.broker().await;
    let partition = sleeper.topic("t", 1, &[]).await[0];
    *sleeper.machine.trap.lock() = Some(Trap { verb: "create", prefix: keys::JOURNAL, skip: 0, lands: false });
    let stale =
        sleeper.node.append(&BatchOrder::default(), vec![batch_from(None, partition, &[(1, "stale")])], Box::new(()));
    until(|| other.node.is_sequencer() && world.state().members().count() == 1).await;
    other.fill(&[partition], 3, 10).await;
    world.rest(&[]).await;

    sleeper.machine.wake();
    assert!(soon(stale).await.is_err());
    world.rest(&[]).await;
    sleeper.assert_holds(&[partition], 0..3).await;
}
