use sakia_state::proto::{ConfigureTopic, SettingChange, record, tiering_record};
use sakia_state::{Extent, Offset};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::proto::SegmentBody;

use super::*;

fn depth(broker: &Broker, partition: PartitionId) -> u32 {
    broker.log(partition).extents().iter().map(|extent| extent.depth()).max().unwrap_or(0)
}

fn first_page(broker: &Broker, partition: PartitionId) -> Arc<Extent> {
    broker.log(partition).extents().iter().find(|extent| extent.page().is_some()).unwrap().clone()
}

/// Two logs of a hundred sections, which share their segments.
async fn paged(settings: &[(&str, &str)]) -> (Arc<World>, Broker, Vec<PartitionId>) {
    let world = World::new();
    let broker = world.paging_broker().await;
    let mut partitions = broker.topic("one", 1, settings).await;
    partitions.extend(broker.topic("two", 1, settings).await);
    broker.fill_sections(&partitions, 100).await;
    world.rest(&[]).await;
    assert_eq!(depth(&broker, partitions[0]), 4);
    (world, broker, partitions)
}

#[tokio::test(start_paused = true)]
async fn the_state_grows_as_the_logarithm_of_the_sections_and_every_record_is_still_served() {
    let (world, broker, partitions) = paged(&[]).await;
    let state = world.state();
    assert!(state.remote_extents() <= 2 * 10, "{}", state.remote_extents());
    let rows = |record: sakia_state::proto::Record| match record.kind {
        Some(record::Kind::Tiering(it)) => match it.kind {
            Some(tiering_record::Kind::Paged(paged)) => paged.runs.len() + paged.parts.len(),
            _ => 0,
        },
        _ => 0,
    };
    assert!((1..=4).contains(&state.records().map(rows).sum::<usize>()));
    assert!(world.keys(keys::SEGMENTS).len() > 100 && state.objects().live().count() <= 10);

    broker.node.leave().await;
    let cold = world.idle_broker(HOUR, 4 << 20).await;
    cold.assert_holds(&partitions, 0..100).await;
    for offset in 0..100 {
        let read = cold.fetch(partitions[1], offset, 1).await.unwrap();
        assert_eq!(values(&read.records.to_vec()), numbered(partitions[1], offset..offset + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn records_in_pages_are_found_by_time_also_where_the_log_starts_inside_one() {
    let world = World::new();
    let writer = world.paging_broker().await;
    let partition = writer.topic("t", 1, &[("retention.ms", "-1")]).await[0];
    let time = |offset: i64| 1000 + (offset * 37) % 100;
    for offset in 0..100 {
        writer.append(vec![batch_from(None, partition, &[(time(offset), "x")])]).await;
        tiered(&world).await;
    }
    world.rest(&[]).await;
    writer.node.leave().await;
    writer.machine.stop();
    let broker = world.idle_broker(HOUR, 4 << 20).await;
    for start in [0, 5, 28, 55, 56] {
        broker.delete_records(partition, start).await;
        let (state, log) = (broker.node.state(), broker.log(partition));
        assert_eq!(log.extents()[0].page().is_some(), start > 0);
        let deadline = Instant::now() + 100 * SECOND;
        for target in (1000..=1100).step_by(5) {
            let found = broker.tiers.first_at(&state, &log, target, deadline).await.unwrap();
            assert_eq!(found.map(|it| it.offset.0), (start..100).find(|offset| time(*offset) >= target));
        }
        let newest = broker.tiers.newest(&state, &log, log.end(), deadline).await.unwrap();
        assert_eq!(newest.map(|it| it.offset.0), (start..100).max_by_key(|offset| time(*offset)));
    }
}

#[tokio::test(start_paused = true)]
async fn retention_goes_through_pages_and_leaves_nothing_behind() {
    let (world, broker, partitions) = paged(&[("retention.ms", "600000")]).await;
    soon_within(|| broker.log(partitions[0]).start() >= Offset(40), 1000).await;
    let start = broker.log(partitions[0]).start();
    assert!(start <= Offset(42), "{start}");
    broker.assert_holds(&partitions[..1], start.0..100).await;
    soon_within(|| world.state().remote_extents() == 0, 1000).await;
    world.rest(&[]).await;
    assert_eq!(world.keys(keys::SEGMENTS), Vec::<String>::new());
}

async fn soon_within(condition: impl Fn() -> bool, seconds: u32) {
    let deadline = Instant::now() + seconds * SECOND;
    while !condition() {
        assert!(Instant::now() < deadline, "it did not happen");
        sleep(SECOND / 100).await;
    }
}

#[tokio::test(start_paused = true)]
async fn segments_that_were_in_pages_are_collected_with_no_listing() {
    let (world, broker, partitions) = paged(&[]).await;
    // A whole listing now takes longer than this test.
    world.add_delete_markers(format!("{}/0", keys::SEGMENTS), 2000);
    sleep(600 * SECOND).await;
    for partition in partitions {
        broker.delete_topic(partition).await;
    }
    sleep(60 * SECOND).await;
    assert_eq!(world.keys(keys::SEGMENTS), Vec::<String>::new());
    assert_eq!(world.state().dropped_pages().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn deleted_records_leave_the_segments_that_they_share_with_paged_ones() {
    let (world, broker, partitions) = paged(&[]).await;
    let text = |partition, offset| numbered(partition, offset..offset + 1).remove(0).1;
    let is_stored = |partition, offset| world.holds(&padded(text(partition, offset), 100));
    assert!(is_stored(partitions[0], 50));
    broker.delete_records(partitions[0], 60).await;
    soon_within(|| (0..60).step_by(7).all(|offset| !is_stored(partitions[0], offset)), 45).await;
    world.rest(&[]).await;
    broker.assert_holds(&partitions[..1], 60..100).await;
    broker.assert_holds(&partitions[1..], 0..100).await;
    assert!(broker.log(partitions[1]).extents().len() <= 12, "the moved sections are paged out again");
}

#[tokio::test(start_paused = true)]
async fn a_log_that_becomes_compacted_gets_its_extents_back() {
    let (world, broker, partitions) = paged(&[]).await;
    let changes = vec![SettingChange { name: "cleanup.policy".into(), value: "compact".into(), ..Default::default() }];
    let configure = ConfigureTopic { topic: partitions[0].topic.0, changes, ..ConfigureTopic::default() };
    broker.run(command::Kind::ConfigureTopic(configure)).await;
    let mut end = 100;
    while depth(&broker, partitions[0]) > 0 {
        assert!(end < 200, "it is still paged");
        broker.fill_sections(&partitions, 1).await;
        end += 1;
    }
    world.rest(&[]).await;
    assert!(broker.log(partitions[0]).extents().len() < 20, "its sections are merged instead");
    broker.assert_holds(&partitions, 0..end).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_page_or_a_segment_in_one_is_an_error_until_it_is_put_back() {
    let (world, broker, partitions) = paged(&[]).await;
    let page = first_page(&broker, partitions[0]);
    let index = keys::object(page.page().unwrap().object());
    let section = broker.tiers.pages.sections_from(&broker.log(partitions[0]), page.offsets.base).await;
    let segment = keys::object(section.unwrap().unwrap()[0].section().unwrap().object());
    for key in [index, segment] {
        let cold = world.idle_broker(HOUR, 4 << 20).await;
        let sound = world.object(&key);
        world.set(&key, Some([&sound[..20], &[!sound[20]], &sound[21..]].concat().into()));
        let read = cold.fetch(partitions[0], page.offsets.base.0, 1 << 20).await;
        assert!(matches!(read, Err(ReadError::Damaged { key: named, .. }) if named == key));
        cold.tiers.recheck_damage().await;
        assert_eq!(cold.tiers.damaged()[0].topics[0], "one");
        world.set(&key, Some(sound));
        cold.tiers.recheck_damage().await;
        assert_eq!(cold.tiers.damaged(), []);
        cold.assert_holds(&partitions, 0..100).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_notices_that_a_segment_in_a_page_is_missing() {
    for is_lost in [false, true] {
        let (world, broker, _) = paged(&[]).await;
        broker.node.leave().await;
        broker.machine.stop();
        if is_lost {
            let is_paged = |key: &String| matches!(Key::parse(key), Some(Key::Object(it)) if world.state().live_bytes(it) == u64::MAX);
            world.set(&world.keys(keys::SEGMENTS).into_iter().find(is_paged).unwrap(), None);
        }
        let heir = world.broker_with(HOUR, 4 << 20).await;
        sleep(10 * SECOND).await;
        assert_eq!(super::census::is_flagged(&heir), is_lost);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_aborts_after_its_records_were_tiered_leaves_the_state_with_no_merge() {
    let world = World::new();
    let broker = world.paging_broker().await;
    let partitions = broker.topic("t", 2, &[]).await;
    let mut transactor = Transactor::new(&broker, "slow").await;
    for _ in 0..4 {
        transactor.write(&broker, partitions[0]).await;
        broker.fill_sections(&partitions, 5).await;
        transactor.end(&broker, false).await;
    }
    world.rest(&[]).await;
    let all = sakia_state::OffsetRange::new(0, i64::MAX);
    assert!(depth(&broker, partitions[0]) > 0 && broker.log(partitions[0]).aborted_in(all).is_empty());
    for first_offset in [0, 7, 14, 21] {
        let read = broker.fetch(partitions[0], first_offset, 1).await.unwrap();
        assert_eq!(read.aborted.iter().map(|it| it.first_offset).collect::<Vec<_>>(), [first_offset]);
    }
    let state = world.state();
    for part in state.objects().partly_paged() {
        let segment = ObjectId::Segment(part.segment.unwrap());
        let body = broker.node.bucket().read_body::<SegmentBody>(&keys::object(segment), Kind::Segment).await;
        let is_index = body.unwrap().unwrap().sections.is_empty();
        assert!(is_index || state.live_bytes(segment) == part.segment_length, "a holed segment is purged");
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_of_a_large_state_costs_what_has_changed() {
    let world = World::new();
    let broker = world.paging_broker().await;
    let partitions = broker.topic("t", 2100, &[]).await;
    broker.fill_sections(&partitions, 1).await;
    world.rest(&[]).await;
    let parts = || world.keys("checkpoints/parts");
    let whole: usize = parts().iter().map(|key| world.object(key).len()).sum();
    assert!(whole > 100_000, "{whole}");

    let before = parts();
    let scattered: Vec<PartitionId> = partitions.iter().step_by(100).copied().collect();
    broker.fill_sections(&scattered, 1).await;
    world.rest(&[]).await;
    let added: usize = parts().iter().filter(|key| !before.contains(key)).map(|key| world.object(key).len()).sum();
    assert!((1..whole / 50).contains(&added), "{added} of {whole}");
    let journal = broker.node.journal();
    assert!(journal.newest_checkpoint().await.unwrap().state == world.state());

    broker.delete_topic(partitions[0]).await;
    world.rest(&[]).await;
    assert_eq!(parts(), Vec::<String>::new());
}
