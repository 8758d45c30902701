use sakia_kernels::delivery::DELIVERY_MARGIN_MS;
use sakia_state::{Now, Offset};

use super::*;
use crate::{HeldBy, Watermark, WatermarkSearch};

const SCHEDULED: (&str, &str) = ("delivery.mode", "scheduled");
const HOUR_MS: i64 = 3_600_000;

async fn watermark(broker: &Broker, partition: PartitionId) -> Result<i64, ReadError> {
    let found = broker.tiers.delivery_watermark(&broker.node.state(), partition, Instant::now() + 10 * SECOND).await;
    found.map(|offset| offset.0)
}

async fn sleep_until_ms(broker: &Broker, wall_ms: i64) {
    sleep(Duration::from_millis((wall_ms - broker.node.now().wall_ms).try_into().unwrap())).await;
}

/// One flush, with a batch of two records for each timestamp. Its other record is as old as can be.
async fn schedule(broker: &Broker, partition: PartitionId, timestamps: &[i64], bytes: usize) {
    let batch = |timestamp: &i64| batch_from(None, partition, &[(*timestamp, &padded("later", bytes)), (1, "old")]);
    broker.append(timestamps.iter().map(batch).collect()).await;
}

/// Mostly rising, a minute apart, with some that are due long before those ahead of them.
fn timestamps(world: &World, count: i64) -> Vec<i64> {
    (0..count).map(|at| world.now_ms() + HOUR_MS + 60_000 * if at % 7 == 3 { at - 20 } else { at }).collect()
}

/// Checks the watermark, and the newest record below it, just before each batch is due and when it is.
async fn follow(world: &World, broker: &Broker, partition: PartitionId, timestamps: &[i64]) {
    let first = broker.log(partition).start().0 as usize / 2;
    let mut moments = timestamps.to_vec();
    moments.sort();
    moments.dedup();
    for due_ms in moments.into_iter().flat_map(|timestamp| [timestamp - 200, timestamp]) {
        sleep_until_ms(broker, due_ms + DELIVERY_MARGIN_MS).await;
        let due = timestamps[first..].iter().take_while(|timestamp| **timestamp <= due_ms);
        let expected = 2 * (first + due.clone().count()) as i64;
        assert_eq!(watermark(broker, partition).await, Ok(expected));
        let gets = world.count("get", keys::SEGMENTS);
        assert_eq!(watermark(broker, partition).await, Ok(expected));
        assert_eq!(world.count("get", keys::SEGMENTS), gets);

        let state = broker.node.state();
        assert!(state.due_end(partition, broker.node.now()) <= Offset(expected));
        let log = broker.log(partition);
        let newest = broker.tiers.newest(&state, &log, Offset(expected), Instant::now() + SECOND).await.unwrap();
        assert_eq!(newest.map(|found| found.timestamp), due.max().copied());
    }
}

#[tokio::test(start_paused = true)]
async fn the_watermark_is_the_first_batch_that_is_not_due_in_the_wal() {
    let world = World::new();
    let broker = world.idle_broker(24 * HOUR, 4 << 20).await;
    let partition = broker.topic("t", 1, &[SCHEDULED]).await[0];
    let timestamps = timestamps(&world, 24);
    for some in timestamps.chunks(5) {
        schedule(&broker, partition, some, 10).await;
    }
    follow(&world, &broker, partition, &timestamps).await;
    assert_eq!(broker.log(partition).tiered_end(), Offset(0));
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_finds_it_in_blocks_sections_and_pages_from_a_trimmed_start() {
    let world = World::new();
    let writer = world.paging_broker().await;
    let partition = writer.topic("t", 1, &[SCHEDULED, ("retention.ms", "-1")]).await[0];
    let timestamps = timestamps(&world, 60);
    for some in timestamps.chunks(4) {
        schedule(&writer, partition, some, 20_000).await;
        tiered(&world).await;
    }
    world.rest(&[]).await;
    writer.node.leave().await;
    writer.machine.stop();
    let broker = world.idle_broker(24 * HOUR, 4 << 20).await;
    assert!(broker.log(partition).has_pages());
    broker.delete_records(partition, 6).await;
    follow(&world, &broker, partition, &timestamps).await;
}

#[tokio::test(start_paused = true)]
async fn one_block_of_a_long_section_is_read_and_then_nothing_until_its_batch_is_due() {
    let world = World::new();
    let writer = world.broker().await;
    let partition = writer.topic("t", 1, &[SCHEDULED, ("retention.ms", "-1")]).await[0];
    let timestamp_ms = world.now_ms() + HOUR_MS;
    let timestamps: Vec<_> = (0..40).map(|at| if at == 30 { timestamp_ms } else { 5 }).collect();
    schedule(&writer, partition, &timestamps, 20_000).await;
    tiered(&world).await;
    writer.machine.stop();
    let broker = world.idle_broker(24 * HOUR, 4 << 20).await;
    let known = || broker.tiers.known_watermark(&broker.node.state(), partition);
    assert_eq!(known(), Watermark { offset: Offset(0), held_by: Some(HeldBy::Unread) });

    let gets = world.count("get", keys::SEGMENTS);
    assert_eq!(watermark(&broker, partition).await, Ok(60));
    assert_eq!(world.count("get", keys::SEGMENTS), gets + 2, "the index and a block");
    assert_eq!(known(), Watermark { offset: Offset(60), held_by: Some(HeldBy::Pending { timestamp_ms }) });
    sleep_until_ms(&broker, timestamp_ms + DELIVERY_MARGIN_MS).await;
    assert_eq!(known(), Watermark { offset: Offset(80), held_by: None });
}

#[tokio::test(start_paused = true)]
async fn a_marker_holds_nothing_back_in_any_tier() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let partition = broker.topic("t", 1, &[SCHEDULED]).await[0];
    let mut transactor = Transactor::new(&broker, "id").await;
    transactor.write(&broker, partition).await;
    sleep(SECOND).await;
    transactor.end(&broker, true).await;
    assert_eq!(watermark(&broker, partition).await, Ok(2));

    broker.jobs.start();
    tiered(&world).await;
    let log = broker.log(partition);
    let before_marker = Now::at(log.extents().last().unwrap().max_timestamp - 1);
    let served = broker.consume(partition, 1 << 20).await.unwrap();
    let mut search = WatermarkSearch::at(Offset(0));
    assert!(batches(&served).flatten().all(|(header, _)| search.take(&header, before_marker)));
    assert_eq!(search.advance(&log, before_marker), Watermark { offset: Offset(2), held_by: None });
}

#[tokio::test(start_paused = true)]
async fn a_lost_segment_is_an_error_and_delivers_nothing() {
    let world = World::new();
    let writer = world.broker().await;
    let partition = writer.topic("t", 1, &[SCHEDULED, ("retention.ms", "-1")]).await[0];
    schedule(&writer, partition, &[5, world.now_ms() + HOUR_MS], 10).await;
    tiered(&world).await;
    writer.machine.stop();
    world.keys(keys::SEGMENTS).iter().for_each(|key| world.set(key, None));
    let broker = world.idle_broker(HOUR, 4 << 20).await;
    assert!(matches!(watermark(&broker, partition).await, Err(ReadError::Damaged { .. })));
    assert_eq!(broker.tiers.known_watermark(&broker.node.state(), partition).offset, Offset(0));
}

#[tokio::test(start_paused = true)]
async fn retention_by_time_leaves_a_pending_batch_whole_and_all_behind_it() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[SCHEDULED, ("retention.ms", "1000")]).await[0];
    let due_ms = world.now_ms() + 600_000;
    let batches = [&[(5, "expired")][..], &[(6, "early"), (due_ms, "pending")], &[(7, "behind")]];
    broker.append(batches.iter().map(|records| batch_from(None, partition, records)).collect()).await;
    sleep_until_ms(&broker, due_ms).await;
    assert_eq!(broker.log(partition).start(), Offset(1));
    until(|| broker.log(partition).start() == Offset(4)).await;
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_neither_takes_nor_counts_what_is_pending() {
    let world = World::new();
    let broker = world.paging_broker().await;
    let partition = broker.topic("t", 1, &[SCHEDULED, ("retention.bytes", "25000")]).await[0];
    let now_ms = world.now_ms();
    for timestamp in [now_ms; 5].into_iter().chain([now_ms + 600_000; 10]) {
        broker.append(vec![batch_from(None, partition, &[(timestamp, &padded("", 10_000))])]).await;
        tiered(&world).await;
    }
    sleep_until_ms(&broker, now_ms + 600_000).await;
    assert_eq!(broker.log(partition).start(), Offset(2));
    until(|| broker.log(partition).start() == Offset(12)).await;
}
