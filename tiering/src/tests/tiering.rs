use sakia_state::proto::extent_record;
use sakia_state::{Offset, OffsetRange};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::proto::SegmentBody;

use super::*;
use crate::segment::{Index, section_range};

const ALL: OffsetRange = OffsetRange::new(0, i64::MAX);

#[tokio::test(start_paused = true)]
async fn a_consumer_gets_the_same_bytes_from_either_tier() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let mut partitions = broker.topic("plain", 2, &[]).await;
    partitions.extend(broker.topic("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).await);
    let mut transactor = Transactor::new(&broker, "a").await;
    for round in 0..4 {
        broker.fill(&partitions, 20, if round == 2 { 30_000 } else { 100 }).await;
        transactor.write(&broker, partitions[0]).await;
        transactor.end(&broker, round % 2 == 0).await;
    }
    assert_eq!(world.keys(keys::WAL).len(), 1);
    let mut before = Vec::new();
    for &partition in &partitions {
        assert_eq!(broker.log(partition).tiered_end(), Offset(0));
        before.push(broker.consume(partition, 1 << 20).await.unwrap());
    }

    broker.jobs.start();
    world.rest(&[]).await;
    assert_eq!(world.keys(keys::WAL), Vec::<String>::new());
    let cold = world.idle_broker(SECOND, 4 << 20).await;
    for (&partition, before) in partitions.iter().zip(before) {
        assert_eq!(cold.log(partition).tiered_end(), cold.log(partition).end());
        for bytes_max in [1, 70_000, 1 << 20] {
            assert!(cold.consume(partition, bytes_max).await.unwrap() == before);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn quiet_partitions_share_segments_and_their_extents_grow_as_a_logarithm() {
    let world = World::new();
    let broker = world.broker().await;
    let partitions = broker.topic("quiet", 20, &[]).await;
    let mut most_extents = 0;
    for _ in 0..150 {
        broker.fill(&partitions, 1, 20).await;
        sleep(SECOND).await;
        most_extents = most_extents.max(broker.log(partitions[0]).extents().len());
    }
    world.rest(&[]).await;
    assert!(most_extents <= 20, "{most_extents}");
    assert!(world.keys(keys::SEGMENTS).len() <= 20);
    assert!(world.count("create", keys::SEGMENTS) <= 180);
    broker.assert_holds(&partitions, 0..150).await;
}

#[tokio::test(start_paused = true)]
async fn a_busy_partition_gets_segments_of_its_own_within_the_memory_limit() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let partitions = broker.topic("t", 3, &[]).await;
    for _ in 0..24 {
        broker.fill(&partitions[..1], 5, 100_000).await;
        broker.fill(&partitions[1..], 1, 10).await;
    }
    broker.jobs.start();
    tiered(&world).await;
    let busy = broker.log(partitions[0]);
    assert_eq!(busy.extents().len(), 4);
    for section in busy.extents().iter().map(|extent| extent.section().unwrap()) {
        assert!(section.length() == section.segment_length && section.length() <= 3 << 20);
    }
    assert_eq!(world.keys(keys::SEGMENTS).len(), 8, "each slice also has one for the quiet partitions");
    broker.assert_holds(&partitions[..1], 0..120).await;
}

#[tokio::test(start_paused = true)]
async fn adjacent_extents_that_have_left_memory_are_read_back_in_one_get() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 64 << 20).await;
    let partitions = writer.topic("t", 1, &[]).await;
    for _ in 0..16 {
        writer.fill(&partitions, 6, 500_000).await;
    }
    writer.node.leave().await;
    let heir = world.broker_with(SECOND, 64 << 20).await;
    tiered(&world).await;
    // An upload that straddles two windows takes two.
    assert!((16..=18).contains(&world.count("get", keys::WAL)), "{}", world.count("get", keys::WAL));
    heir.assert_holds(&partitions, 0..96).await;
}

#[tokio::test(start_paused = true)]
async fn aborted_transactions_leave_the_state_and_are_still_reported() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    let mut long = Transactor::new(&broker, "long").await;
    let mut short = Transactor::new(&broker, "short").await;
    long.write(&broker, partition).await;
    let mut expected = Vec::new();
    for round in 0..30 {
        let first = broker.log(partition).end().0;
        short.write(&broker, partition).await;
        short.end(&broker, round % 3 == 0).await;
        expected.extend((round % 3 != 0).then_some((short.identity.producer_id, first)));
    }
    // An open transaction does not hold tiering up, so its first section cannot know how it will end.
    tiered(&world).await;
    long.end(&broker, false).await;
    expected.push((long.identity.producer_id, 0));
    tiered(&world).await;
    let in_state = |broker: &Broker| broker.log(partition).aborted_in(ALL).len();
    assert_eq!(in_state(&broker), 1);

    for merged in [false, true] {
        let named = |read: Read| read.aborted.iter().map(|it| (it.producer_id, it.first_offset)).collect::<Vec<_>>();
        assert_eq!(named(broker.fetch(partition, 0, 1 << 20).await.unwrap()), expected, "{merged}");
        for &(producer_id, offset) in &expected {
            assert!(named(broker.fetch(partition, offset, 1).await.unwrap()).contains(&(producer_id, offset)));
        }
        for _ in 0..8 {
            broker.fill(&[partition], 1, 10).await;
            tiered(&world).await;
        }
        assert_eq!(in_state(&broker), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_segment_can_be_read_with_no_journal() {
    let world = World::new();
    let broker = world.broker().await;
    let partitions = broker.topic("orders", 2, &[("retention.ms", "-1")]).await;
    broker.fill(&partitions, 100, 2000).await;
    tiered(&world).await;
    let [key] = &world.keys(keys::SEGMENTS)[..] else { panic!() };
    let (body, payload) = broker.node.bucket().read::<SegmentBody>(key, Kind::Segment).await.unwrap().unwrap();
    let uuid = broker.node.state().topic_named("orders").unwrap().uuid;
    assert_eq!((body.topics[0].name.as_str(), &body.topics[0].uuid[..]), ("orders", &uuid.to_be_bytes()[..]));
    let mut covered = 0;
    for (stored, partition) in body.sections.iter().zip(partitions) {
        let extent = stored.extent.unwrap();
        let Some(extent_record::Source::Section(section)) = extent.source else { panic!() };
        assert_eq!((PartitionId::from(stored.partition), section_range(&section).start), (partition, covered));
        covered = section_range(&section).end;
        let bytes = payload.slice(section.position as usize..covered as usize);
        let offsets = OffsetRange::counted(Offset(extent.base_offset), extent.count);
        let (index, batches) = Index::read_whole(offsets, &section, &bytes).unwrap();
        assert_eq!(index.blocks().len(), 7);
        assert_eq!(
            values(&batches.into_iter().flat_map(|(_, batch)| batch).collect::<Vec<_>>()),
            numbered(partition, 0..100)
        );
    }
    assert_eq!(covered, payload.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn too_many_extents_start_tiering_early_and_hold_producers_until_it_has_caught_up() {
    let world = World::new();
    let mut broker = world.idle_broker(HOUR, 64 << 10).await;
    Arc::get_mut(&mut broker.jobs).unwrap().caps.untiered_extents_per_broker = 64;
    let has_room = || broker.jobs.caps.has_room_for_records(&broker.node.state());
    let partitions = broker.topic("t", 51, &[]).await;
    for _ in 0..6 {
        assert!(has_room());
        broker.fill(&partitions, 1, 10).await;
    }
    assert!(!has_room());
    broker.jobs.start();
    tiered(&world).await;
    assert!(has_room());

    broker.fill(&partitions, 1, 10).await;
    sleep(60 * SECOND).await;
    assert_eq!(world.state().untiered().extents, 51);
    broker.fill(&partitions, 1, 10).await;
    tiered(&world).await;
    broker.assert_holds(&partitions, 0..8).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_extent_is_never_copied_and_holds_up_nothing_else() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 4 << 20).await;
    let partitions = writer.topic("t", 2, &[]).await;
    for _ in 0..3 {
        writer.fill(&partitions, 1, 600_000).await;
    }
    writer.machine.stop();
    let key = world.keys(keys::WAL).remove(1);
    let sound = world.object(&key);
    world.set(&key, Some([&sound[..1000], b"x", &sound[1001..]].concat().into()));

    let broker = world.broker().await;
    world.rest(&[]).await;
    assert_eq!((world.keys(keys::WAL), world.state().untiered().extents), (vec![key.clone()], 1));
    assert_eq!(broker.log(partitions[0]).tiered_end(), Offset(1));
    assert!(
        matches!(broker.consume(partitions[0], 1 << 20).await, Err(ReadError::Damaged { key: named, .. }) if named == key)
    );

    world.set(&key, Some(sound));
    tiered(&world).await;
    broker.assert_holds(&partitions, 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn an_extent_that_cannot_be_read_does_not_make_rounds_more_frequent() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 4 << 20).await;
    let partitions = writer.topic("t", 1, &[]).await;
    writer.fill(&partitions, 1, 1_100_000).await;
    writer.machine.stop();
    world.set(&world.keys(keys::WAL)[0], None);
    let broker = world.broker_with(10 * SECOND, 4 << 20).await;
    let began = Instant::now();
    while began.elapsed() < 25 * SECOND {
        broker.fill(&partitions, 1, 10).await;
    }
    assert_eq!((world.count("create", keys::SEGMENTS), world.count("get", keys::WAL)), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_does_not_tier_is_reported_and_once_producers_wait_another_broker_steps_in() {
    let world = World::new();
    let stuck = world.idle_broker(HOUR, 64 << 20).await;
    let mut helper = world.idle_broker(HOUR, 64 << 10).await;
    Arc::get_mut(&mut helper.jobs).unwrap().caps.untiered_extents_per_broker = 16;
    helper.jobs.start();
    let partitions = stuck.topic("t", 16, &[]).await;
    let state = world.state();
    let partition = *partitions
        .iter()
        .find(|it| state.steering(None).leader(**it).unwrap().member.nonce() == stuck.node.nonce())
        .unwrap();
    let caps = helper.jobs.caps;
    let is_reported = || world.state().usage(caps, 0).iter().any(|it| it.name == "untiered-extents" && it.is_near());
    for (extents, reported) in [(31, false), (63, true)] {
        while world.state().untiered().extents < extents {
            stuck.fill(&[partition], 1, 10).await;
        }
        sleep(20 * SECOND).await;
        assert_eq!((world.state().untiered().extents, is_reported()), (extents, reported));
    }
    assert!(caps.has_room_for_records(&world.state()));
    stuck.fill(&[partition], 1, 10).await;
    sleep(2 * SECOND).await;
    assert_eq!(world.state().untiered().extents, 0);
    stuck.assert_holds(&[partition], 0..64).await;
}

#[tokio::test(start_paused = true)]
async fn tiering_goes_on_while_a_purge_rewrites_many_packs() {
    let world = World::new();
    let broker = world.broker_with(SECOND / 100, 64 << 10).await;
    let shared = broker.topic("shared", 400, &[]).await;
    let busy = broker.topic("busy", 1, &[]).await;
    broker.fill(&shared, 2, 3000).await;
    tiered(&world).await;
    futures::future::join_all(shared.iter().map(|partition| broker.delete_records(*partition, 1))).await;

    let unpurged = || {
        let state = world.state();
        let is_cut = |log: &sakia_state::Log| log.has_cut(log.extents()[0].section().unwrap());
        shared.iter().filter(|partition| is_cut(state.log(**partition).unwrap())).count()
    };
    soon(broker.node.when(|_| (unpurged() < shared.len()).then_some(()))).await;
    broker.fill(&busy, 1, 10).await;
    soon(broker.node.when(|state| (state.untiered().extents == 0).then_some(()))).await;
    assert!(unpurged() > 0, "tiering waited for the whole purge");
    until(|| unpurged() == 0).await;
    broker.assert_holds(&shared, 1..2).await;
}
