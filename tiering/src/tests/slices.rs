use super::*;

const MINUTE: Duration = Duration::from_secs(60);
/// Above what rides in an entry.
const UPLOAD_BYTES: usize = 1_100_000;

fn writers(world: &World) -> BTreeSet<u64> {
    world.state().objects().live().filter_map(|(object, _)| object.name()).map(|name| name.nonce).collect()
}

#[tokio::test(start_paused = true)]
async fn a_full_slice_is_stored_from_memory_at_once_and_committed_when_tail_readers_have_had_it() {
    let world = World::new();
    let broker = world.broker_with(MINUTE, 8 << 20).await;
    let partitions = broker.topic("t", 4, &[]).await;
    for _ in 0..8 {
        broker.fill(&partitions, 1, UPLOAD_BYTES / 4).await;
    }
    sleep(2 * SECOND).await;
    assert_eq!((world.keys(keys::SEGMENTS).len(), world.state().untiered().extents), (1, 32));
    sleep(4 * SECOND).await;
    assert_eq!(world.state().untiered().extents, 8);
    sleep(MINUTE).await;
    assert_eq!((world.state().untiered().extents, world.count("get", keys::WAL)), (0, 0));
    broker.assert_holds(&partitions, 0..8).await;
}

#[tokio::test(start_paused = true)]
async fn brokers_that_write_different_partitions_each_tier_their_own_objects() {
    let world = World::new();
    let brokers = [world.broker_with(MINUTE, 8 << 20).await, world.broker_with(MINUTE, 8 << 20).await];
    let partitions = brokers[0].topic("t", 8, &[]).await;
    for _ in 0..20 {
        for (broker, own) in brokers.iter().zip(partitions.chunks(4)) {
            broker.fill(own, 1, UPLOAD_BYTES / 4).await;
        }
    }
    sleep(2 * MINUTE).await;
    assert_eq!((world.state().untiered().extents, world.count("get", keys::WAL), writers(&world).len()), (0, 0, 2));
    assert_eq!((world.count("create", keys::SEGMENTS), brokers[0].log(partitions[0]).extents().len()), (8, 4));
    brokers[1].assert_holds(&partitions, 0..20).await;
}

#[tokio::test(start_paused = true)]
async fn leaders_whose_flushes_sometimes_ride_in_entries_still_tier_only_their_own() {
    let world = World::new();
    let brokers = [world.broker_with(MINUTE, 8 << 20).await, world.broker_with(MINUTE, 8 << 20).await];
    let partitions = brokers[0].topic("t", 16, &[]).await;
    let state = world.state();
    for round in 0..24 {
        for broker in &brokers {
            let leads =
                |it: &PartitionId| state.steering(None).leader(*it).unwrap().member.nonce() == broker.node.nonce();
            let own: Vec<PartitionId> = partitions.iter().copied().filter(leads).collect();
            broker.fill(&own, 1, if round % 5 == 0 { 100 } else { UPLOAD_BYTES / own.len() }).await;
        }
    }
    sleep(2 * MINUTE).await;
    assert_eq!((world.state().untiered().extents, world.count("get", keys::WAL), writers(&world).len()), (0, 0, 2));
    brokers[1].assert_holds(&partitions, 0..24).await;
}

#[tokio::test(start_paused = true)]
async fn where_brokers_write_the_same_partitions_each_object_is_read_by_one_of_them_once() {
    for count in [2, 3, 6] {
        let world = World::new();
        let mut brokers = Vec::new();
        for _ in 0..count {
            brokers.push(world.broker_with(MINUTE, 8 << 20).await);
        }
        let partitions = brokers[0].topic("t", 4, &[]).await;
        for broker in brokers.iter().cycle().take(60) {
            broker.fill(&partitions, 1, UPLOAD_BYTES / 4).await;
            sleep(SECOND / 4).await;
        }
        sleep(2 * MINUTE).await;
        assert_eq!(world.state().untiered().extents, 0);
        let (gets, segments) = (world.count("get", keys::WAL), world.count("create", keys::SEGMENTS));
        assert!(gets <= 50 && (10..=11).contains(&segments), "{count} brokers: {gets} GETs, {segments} segments");
        assert!(writers(&world).len() > count / 2, "they share the work");
        assert_eq!(brokers[0].log(partitions[0]).extents().len(), segments);
        brokers[0].assert_holds(&partitions, 0..60).await;
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_will_be_deleted_at_different_times_get_different_segments() {
    let world = World::new();
    let broker = world.broker_with(SECOND, 16 << 20).await;
    let mut busy = broker.topic("brief", 2, &[("retention.ms", "60000")]).await;
    busy.extend(broker.topic("lasting", 2, &[]).await);
    let quiet = broker.topic("quiet", 2, &[]).await;
    for _ in 0..16 {
        tokio::join!(broker.fill(&busy, 1, 500_000), broker.fill(&quiet, 1, 10));
        tiered(&world).await;
    }
    let sections = |partition| broker.log(partition).extents().iter().cloned().collect::<Vec<_>>();
    let before = sections(busy[3]);
    sleep(2 * SECOND).await;
    assert_eq!((before.len(), sections(quiet[0]).len()), (16, 2), "only the quiet partitions are merged");
    broker.delete_topic(quiet[0]).await;
    sleep(2 * MINUTE).await;
    assert_eq!((sections(busy[0]).len(), sections(busy[3])), (0, before), "nothing had to be copied out");
    assert_eq!(world.keys(keys::SEGMENTS).len(), 16);
}
