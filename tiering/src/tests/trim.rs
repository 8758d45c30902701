//! What a trim does to the journal and to the local tier, by what each of them holds.

use sakia_kernels::broker::TrimStep;
use sakia_state::Offset;
use sakia_state::proto::{Code, Trim};

use super::*;

impl Broker {
    /// Writes one record to each partition, in one object.
    async fn write_object(&self, partitions: &[PartitionId]) -> ObjectId {
        self.fill(partitions, 1, 10).await;
        self.log(partitions[0]).extents().last().unwrap().stored().unwrap().0
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_step_follows_what_the_journal_and_the_local_tier_hold() {
    let broker = World::new().idle_broker(HOUR, 4 << 20).await;
    let partition = broker.topic("t", 1, &[]).await[0];
    let first = broker.write_object(&[partition]).await;
    let second = broker.write_object(&[partition]).await;
    broker.write_object(&[partition]).await;
    let before = broker.log(partition);
    let next_step = || broker.tiers.next_trim_step(partition, &before, Offset(1));
    assert_eq!(next_step(), TrimStep::TrimWal { to: 1 });

    // Another client's trim goes further, so this one needs no entry and has more to drop.
    broker.send(command::Kind::Trim(Trim { partition: Some(partition.into()), log_start: 2 })).await.unwrap();
    assert_eq!(next_step(), TrimStep::TrimLocal { to: 2 });
    broker.tiers.local.forget(first);
    assert_eq!(next_step(), TrimStep::TrimLocal { to: 2 });
    broker.tiers.local.forget(second);
    assert_eq!(next_step(), TrimStep::Done);
}

#[tokio::test(start_paused = true)]
async fn a_trim_drops_a_local_copy_once_no_log_has_a_record_in_it() {
    let broker = World::new().idle_broker(HOUR, 4 << 20).await;
    let partitions = broker.topic("t", 2, &[]).await;
    let objects = [
        broker.write_object(&partitions[..1]).await,
        broker.write_object(&partitions).await,
        broker.write_object(&partitions[..1]).await,
    ];
    let held = || objects.map(|object| broker.tiers.local.holds_any(object));
    assert_eq!(held(), [true, true, true]);
    assert_eq!(broker.delete_records(partitions[0], 2).await, 2);
    assert_eq!(held(), [false, true, true]);
    assert_eq!(broker.delete_records(partitions[1], -1).await, 1);
    assert_eq!(held(), [false, false, true]);
    assert_eq!(broker.delete_records(partitions[0], 1).await, 2);
    broker.assert_holds(&partitions[..1], 2..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_trim_drops_a_segment_of_which_only_a_part_was_read() {
    let world = World::new();
    let writer = world.broker().await;
    let partition = writer.topic("t", 1, &[]).await[0];
    writer.fill(&[partition], 8, 100_000).await;
    tiered(&world).await;
    let reader = world.idle_broker(HOUR, 4 << 20).await;
    reader.fetch(partition, 4, 1).await.unwrap();
    let (segment, length) = reader.log(partition).extents()[0].stored().unwrap();
    assert!(reader.tiers.local.holds_any(segment) && !reader.tiers.local.holds(segment, &(0..length)));

    reader.delete_records(partition, -1).await;
    assert!(!reader.tiers.local.holds_any(segment));
}

#[tokio::test(start_paused = true)]
async fn a_trim_that_is_refused_drops_nothing() {
    let broker = World::new().idle_broker(HOUR, 4 << 20).await;
    let plain = broker.topic("plain", 1, &[]).await[0];
    let compacted = broker.topic("compacted", 1, &[("cleanup.policy", "compact")]).await[0];
    for (partition, offsets, code) in
        [(plain, [2, -2], Code::OffsetOutOfRange), (compacted, [1, 0], Code::PolicyViolation)]
    {
        let object = broker.write_object(&[partition]).await;
        for offset in offsets {
            let outcome = broker.tiers.delete_records(partition, offset, |command| broker.send(command)).await;
            assert_eq!(outcome.unwrap().into_result().unwrap_err().code, code as i32, "{offset}");
        }
        assert!(broker.tiers.local.holds_any(object));
    }
}

#[tokio::test(start_paused = true)]
async fn retention_drops_the_local_copy_of_what_has_expired() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[("retention.ms", "3600000")]).await[0];
    broker.append(vec![batch_from(None, partition, &[(world.now_ms() - 3_590_000, "old")])]).await;
    tiered(&world).await;
    broker.consume(partition, 1 << 20).await.unwrap();
    let (segment, _) = broker.log(partition).extents()[0].stored().unwrap();
    assert!(broker.tiers.local.holds_any(segment));

    until(|| broker.log(partition).start() == Offset(1)).await;
    assert!(!broker.tiers.local.holds_any(segment));
}
