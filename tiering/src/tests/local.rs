use super::*;

#[tokio::test(start_paused = true)]
async fn a_zone_reads_a_fresh_upload_from_its_writer_and_not_from_the_store() {
    let world = World::new();
    let mut brokers = Vec::new();
    for _ in 0..3 {
        brokers.push(world.idle_broker(SECOND, 16 << 20).await);
    }
    let partitions = brokers[0].topic("t", 4, &[]).await;
    brokers[1].fill(&partitions, 8, 64 << 10).await;
    assert_eq!(world.keys(keys::WAL).len(), 1);
    for broker in &brokers {
        broker.assert_holds(&partitions, 0..8).await;
    }
    assert_eq!(world.count("get", keys::WAL), 0);
}

#[tokio::test(start_paused = true)]
async fn with_the_writer_gone_a_zone_fetches_its_upload_once() {
    let world = World::new();
    let mut brokers = Vec::new();
    for _ in 0..4 {
        brokers.push(world.idle_broker(SECOND, 16 << 20).await);
    }
    let partitions = brokers[0].topic("t", 4, &[]).await;
    brokers[3].fill(&partitions, 8, 64 << 10).await;
    brokers[3].node.leave().await;
    for broker in &brokers[..3] {
        broker.assert_holds(&partitions, 0..8).await;
    }
    assert_eq!(world.count("get", keys::WAL), 1);
}

#[tokio::test(start_paused = true)]
async fn local_retention_drops_local_copies_and_leaves_the_records() {
    for (settings, is_dropped) in
        [(&[][..], false), (&[("local.retention.ms", "20000")], true), (&[("local.retention.bytes", "100")], true)]
    {
        let world = World::new();
        let broker = world.broker().await;
        let partitions = broker.topic("t", 1, settings).await;
        broker.fill(&partitions, 4, 1000).await;
        tiered(&world).await;
        broker.assert_holds(&partitions, 0..4).await;
        sleep(25 * SECOND).await;
        let before = world.count("get", keys::SEGMENTS);
        broker.assert_holds(&partitions, 0..4).await;
        assert_eq!(world.count("get", keys::SEGMENTS) > before, is_dropped, "{settings:?}");
    }
}
