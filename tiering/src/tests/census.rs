use sakia_wal::Finding;

use super::*;

/// A broker that starts on a store with segments, an upload and an entry with records, after `tear` has had each.
async fn started_after(tear: impl Fn(&World, &str)) -> (Vec<String>, Broker) {
    let world = World::new();
    let writer = world.broker().await;
    let partitions = writer.topic("t", 1, &[]).await;
    writer.fill(&partitions, 2, 1000).await;
    tiered(&world).await;
    writer.machine.stop();
    let writer = world.idle_broker(3600 * SECOND, 4 << 20).await;
    writer.fill(&partitions, 1, 1000).await;
    writer.fill(&partitions, 3, 500_000).await;
    writer.node.checkpoint().await.unwrap();
    writer.machine.stop();
    let live: Vec<String> = world.state().objects().live().map(|(object, _)| keys::object(object)).collect();
    assert_eq!(live.len(), 3, "{live:?}");
    live.iter().for_each(|key| tear(&world, key));
    let broker = world.broker_with(3600 * SECOND, 4 << 20).await;
    sleep(SECOND).await;
    (live, broker)
}

pub(super) fn is_flagged(broker: &Broker) -> bool {
    broker.node.findings().standing().iter().any(|(finding, _)| *finding == Finding::StoreTorn)
}

#[tokio::test(start_paused = true)]
async fn objects_that_a_copy_lacks_or_has_cut_short_are_named_though_nobody_reads_them() {
    for (length, reason) in [(None, "it is missing"), (Some(100), "it is cut short")] {
        let (torn, broker) =
            started_after(|world, key| world.set(key, length.map(|it| world.object(key).slice(..it)))).await;
        let named: Vec<_> = broker.tiers.damaged().into_iter().map(|it| (it.key, it.reason)).collect();
        assert_eq!(named, torn.into_iter().map(|key| (key, reason.to_owned())).collect::<Vec<_>>());
        assert!(is_flagged(&broker));
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_store_is_not_flagged() {
    let (_, broker) = started_after(|_, _| ()).await;
    assert!(broker.tiers.damaged().is_empty() && !is_flagged(&broker));
}
