//! What compaction leaves alone: the newest `segment.bytes`, up to `segment.ms` old.

use super::*;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const MIB: i64 = 1 << 20;

async fn offsets(broker: &Broker, partition: PartitionId) -> Vec<i64> {
    values(&broker.consume(partition, 1 << 20).await.unwrap()).into_iter().map(|(offset, _)| offset).collect()
}

#[tokio::test(start_paused = true)]
async fn every_update_stays_for_segment_ms_whatever_its_timestamp_and_replaces_nothing_meanwhile() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[COMPACT, ("segment.ms", "100000")]).await[0];
    let update = |timestamps: &[i64]| {
        broker.append(timestamps.iter().map(|&timestamp| batch_from(None, partition, &[(timestamp, "v")])).collect())
    };
    update(&[5, -1, world.now_ms()]).await;
    sleep(60 * SECOND).await;
    update(&[5, i64::MAX]).await;
    sleep(35 * SECOND).await;
    assert_eq!(offsets(&broker, partition).await, [0, 1, 2, 3, 4]);
    sleep(15 * SECOND).await;
    assert_eq!(offsets(&broker, partition).await, [2, 3, 4]);
    sleep(60 * SECOND).await;
    assert_eq!(offsets(&broker, partition).await, [4]);
}

#[tokio::test(start_paused = true)]
async fn steady_writes_leave_the_tail_on_time_though_its_sections_are_merged() {
    for limit in ["segment.ms", "max.compaction.lag.ms"] {
        let world = World::new();
        let broker = world.broker().await;
        let partition = broker.topic("t", 1, &[COMPACT, (limit, "80000"), ("min.cleanable.dirty.ratio", "0")]).await[0];
        // The lag is a deadline, so records go up to a quarter before it. Otherwise they go up to an eighth after.
        let expected = if limit == "segment.ms" { 78..96 } else { 58..81 };
        for second in 0..400 {
            let next = Instant::now() + SECOND;
            broker.fill(&[partition], 1, 10).await;
            let kept = offsets(&broker, partition).await.len();
            assert!(second < 100 || expected.contains(&kept), "{limit}: {kept} records after {second} s");
            assert!(broker.log(partition).extents().len() < 32);
            tokio::time::sleep_until(next).await;
        }
        world.stop_all();
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_segment_bytes_of_one_section_stay_and_then_nothing_is_read_or_written() {
    let world = World::new();
    let broker = world.broker_with(SECOND, 16 << 20).await;
    let partition = broker.topic("t", 1, &[COMPACT, ("segment.bytes", "1048576")]).await[0];
    // By their offsets alone, the last MiB would seem to hold far fewer records.
    let batches = [(30, 100_000), (2000, 1000)].into_iter().flat_map(|(count, bytes)| {
        let batch = batch_from(None, partition, &[(world.now_ms(), &padded("v", bytes))]);
        (0..count).map(move |_| NewBatch { partition, batch: batch.batch.clone(), joins_transaction: true })
    });
    broker.append(batches.collect()).await;
    world.rest(&[]).await;
    let bytes = broker.consume(partition, 1 << 20).await.unwrap().len() as i64;
    assert!((MIB..MIB + 70_000).contains(&bytes), "{bytes}");
    let kept = offsets(&broker, partition).await;
    assert_eq!(kept, (2030 - kept.len() as i64..2030).collect::<Vec<_>>());

    let requests = || (world.count("get", keys::SEGMENTS), world.count("create", ""));
    let before = requests();
    sleep(100 * SECOND).await;
    assert_eq!(requests(), before);
}

#[tokio::test(start_paused = true)]
async fn the_tail_does_not_count_as_dirty() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[COMPACT, ("segment.ms", "60000")]).await[0];
    broker.fill(&[partition], 1, 100_000).await;
    until(|| world.state().compacted(partition).clean_end == 1).await;
    broker.fill(&[partition], 2, 10).await;
    sleep(50 * SECOND).await;
    // These writes keep the log from being quiet, and are four times what is clean.
    for _ in 0..40 {
        broker.fill(&[partition], 1, 10_000).await;
        sleep(SECOND).await;
    }
    assert_eq!(world.state().compacted(partition).clean_end, 1);
    until(|| world.state().compacted(partition).clean_end == 43).await;
}
