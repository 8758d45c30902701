//! A topic's `compression.type`, which its batches get as they are tiered.

use sakia_records::Header;

use super::*;

const ZSTD: (&str, &str) = ("compression.type", "zstd");
const UNCOMPRESSED: (&str, &str) = ("compression.type", "uncompressed");
/// A job of this memory writes segments of 192 KiB.
const SMALL: usize = 256 << 10;

async fn headers(broker: &Broker, partition: PartitionId) -> Vec<Header> {
    batches(&broker.consume(partition, 1 << 20).await.unwrap()).map(|batch| batch.unwrap().0).collect()
}

async fn codecs(broker: &Broker, partition: PartitionId) -> Vec<Codec> {
    headers(broker, partition).await.iter().map(Header::codec).collect()
}

/// As `Broker::fill`, in zstd.
async fn fill_compressed(broker: &Broker, partition: PartitionId, count: i64, bytes: usize) {
    let end = broker.log(partition).end().0;
    let batches = numbered(partition, end..end + count).into_iter().map(|(_, value)| {
        let mut builder = BatchBuilder::new(Codec::Zstd);
        let value = padded(value, bytes);
        let timestamp = broker.node.host().now_ms();
        builder.push(NewRecord { timestamp, key: None, value: Some(value.as_bytes()), headers: &[] });
        let batch = validate(builder.finish().unwrap(), &Rules::default()).unwrap();
        NewBatch { partition, batch, joins_transaction: true }
    });
    broker.append(batches.collect()).await;
}

fn largest_segment(world: &World) -> usize {
    world.keys(keys::SEGMENTS).iter().map(|key| world.object(key).len()).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_the_codec_changes_and_markers_stay_as_they_are() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let partition = broker.topic("t", 1, &[ZSTD, ("message.timestamp.type", "LogAppendTime")]).await[0];
    let mut transactor = Transactor::new(&broker, "x").await;
    for commit in [true, false] {
        broker.fill(&[partition], 2, 10_000).await;
        transactor.write(&broker, partition).await;
        transactor.end(&broker, commit).await;
    }
    let before = broker.fetch(partition, 0, 1 << 20).await.unwrap();
    broker.jobs.start();
    tiered(&world).await;
    let after = broker.fetch(partition, 0, 1 << 20).await.unwrap();
    assert_eq!((after.aborted.len(), &after.aborted), (1, &before.aborted));
    let (before, after) = (before.records.to_vec(), after.records.to_vec());
    assert_eq!(values(&after), values(&before));
    assert!(after.len() * 20 < before.len());
    for ((old, _), (new, _)) in batches(&before).flatten().zip(batches(&after).flatten()) {
        let attributes = old.attributes | Codec::Zstd as i16;
        assert_eq!(
            new,
            if old.is_control() { old } else { Header { attributes, length: new.length, crc: new.crc, ..old } }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_batch_gets_no_new_checksum() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 64 << 10).await;
    let partition = broker.topic("t", 1, &[ZSTD]).await[0];
    broker.fill(&[partition], 1, 1_100_000).await;
    let key = &world.keys(keys::WAL)[0];
    let mut object = world.object(key).to_vec();
    object[500_000] ^= 1;
    world.set(key, Some(object.into()));
    broker.jobs.start();
    sleep(10 * SECOND).await;
    assert_eq!(world.state().untiered().extents, 1);
    assert!(matches!(broker.fetch(partition, 0, 1).await, Err(ReadError::Damaged { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_outgrows_its_segment_writes_more_and_a_batch_never_passes_its_limit() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, SMALL).await;
    let partitions = broker.topic("t", 3, &[UNCOMPRESSED, ("max.message.bytes", "60000")]).await;
    for bytes in [50_000, 50_000, 70_000, 50_000, 50_000] {
        for &partition in &partitions {
            fill_compressed(&broker, partition, 2, bytes).await;
        }
    }
    broker.jobs.start();
    tiered(&world).await;
    broker.assert_holds(&partitions, 0..10).await;
    for partition in partitions {
        let expected = [&[Codec::None; 4][..], &[Codec::Zstd; 2], &[Codec::None; 4]].concat();
        assert_eq!(codecs(&broker, partition).await, expected);
    }
    assert!(largest_segment(&world) < SMALL);
}

#[tokio::test(start_paused = true)]
async fn one_extent_grows_only_as_far_as_a_jobs_memory() {
    let world = World::new();
    let broker = world.broker_with(SECOND, SMALL).await;
    let partition = broker.topic("t", 1, &[UNCOMPRESSED]).await[0];
    fill_compressed(&broker, partition, 20, 50_000).await;
    tiered(&world).await;
    broker.assert_holds(&[partition], 0..20).await;
    assert_eq!(codecs(&broker, partition).await, [&[Codec::None; 3][..], &[Codec::Zstd; 17]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_round_that_has_taken_too_long_copies_the_rest_as_it_is() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, SMALL).await;
    let partition = broker.topic("t", 1, &[UNCOMPRESSED]).await[0];
    for _ in 0..10 {
        fill_compressed(&broker, partition, 1, 50_000).await;
    }
    *broker.machine.trap.lock() = Some(Trap { verb: "create", prefix: keys::SEGMENTS, skip: 0, lands: true });
    broker.jobs.start();
    sleep(70 * SECOND).await;
    broker.machine.wake();
    tiered(&world).await;
    fill_compressed(&broker, partition, 1, 50_000).await;
    tiered(&world).await;
    broker.assert_holds(&[partition], 0..11).await;
    assert_eq!(codecs(&broker, partition).await[8..], [Codec::Zstd, Codec::Zstd, Codec::None]);
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_counts_records_as_they_are_stored() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[ZSTD, ("retention.bytes", "50000")]).await[0];
    for _ in 0..100 {
        broker.fill(&[partition], 1, 40_000).await;
        sleep(SECOND / 10).await;
    }
    sleep(10 * SECOND).await;
    broker.assert_holds(&[partition], 0..100).await;
}
