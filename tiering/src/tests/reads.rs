use futures::future::join_all;
use sakia_state::Offset;

use super::*;

/// Writes through one broker until all is tiered, and gives another that has read nothing.
async fn cold(world: &Arc<World>, writer: Broker, memory: usize) -> Broker {
    writer.jobs.start();
    tiered(world).await;
    writer.machine.stop();
    world.idle_broker(SECOND, memory).await
}

/// At the memory that the default settings give.
#[tokio::test(start_paused = true)]
async fn a_cold_sequential_read_makes_at_most_150_gets_per_gib() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 64 << 20).await;
    let partition = writer.topic("t", 1, &[]).await[0];
    for _ in 0..16 {
        writer.fill(&[partition], 256, 32 << 10).await;
    }
    let reader = cold(&world, writer, 64 << 20).await;
    let before = world.count("get", keys::SEGMENTS);
    reader.assert_holds(&[partition], 0..4096).await;
    let gets = world.count("get", keys::SEGMENTS) - before;
    assert!(gets * 8 <= 150, "{gets} GETs for 128 MiB");
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_fetched_together_share_their_gets() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 16 << 20).await;
    let partitions = writer.topic("t", 200, &[]).await;
    writer.fill(&partitions, 2, 2000).await;
    let reader = cold(&world, writer, 16 << 20).await;
    let reads = join_all(partitions.iter().map(|&partition| reader.fetch(partition, 0, 1 << 20))).await;
    for (read, partition) in reads.into_iter().zip(partitions) {
        assert_eq!(values(&read.unwrap().records.to_vec()), numbered(partition, 0..2));
    }
    assert_eq!(world.count("get", keys::SEGMENTS), 1);
}

#[tokio::test(start_paused = true)]
async fn a_read_from_any_offset_under_any_cap_is_an_unbroken_run() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[]).await[0];
    for round in 0..3 {
        tiered(&world).await;
        // Sizes that make an estimate from the offsets wrong both ways.
        for (count, bytes) in [(4, 50_000), (30, 10), (3, 70_000)].into_iter().skip(round % 2) {
            broker.fill(&[partition], count, bytes).await;
        }
    }
    let end = broker.log(partition).end();
    for (offset, bytes_max) in (0..end.0).flat_map(|offset| [1, 60_000, 150_000].map(|cap| (offset, cap))) {
        let read = broker.fetch(partition, offset, bytes_max).await.unwrap();
        assert!(
            read.end_offset == Offset(offset + 1)
                || (read.end_offset > Offset(offset) && read.records.len() as u64 <= bytes_max)
        );
        assert_eq!(values(&read.records.to_vec()), numbered(partition, offset..read.end_offset.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_any_byte_of_a_section_is_an_error_that_names_the_segment() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 4 << 20).await;
    let partition = writer.topic("t", 1, &[]).await[0];
    writer.fill(&[partition], 3, 10).await;
    let mut reader = cold(&world, writer, 4 << 20).await;
    let key = world.keys(keys::SEGMENTS).remove(0);
    let sound = world.object(&key);
    let length = reader.log(partition).extents()[0].stored().unwrap().1 as usize;
    let flipped = (0..length).map(|at| Some([&sound[..at], &[sound[at] ^ 1], &sound[at + 1..]].concat().into()));
    for damaged in flipped.chain([Some(sound.slice(..length - 1)), None]) {
        world.set(&key, damaged);
        reader.tiers = Tiers::new(reader.node.clone(), Arc::new(crate::LocalTier::new(1 << 20)), 1 << 20);
        let read = reader.fetch(partition, 0, 1 << 20).await;
        assert!(matches!(&read, Err(ReadError::Damaged { key: named, .. }) if *named == key), "{read:?}");
        world.set(&key, Some(sound.clone()));
        reader.assert_holds(&[partition], 0..3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_by_time_finds_the_first_match_in_every_tier_from_little_of_it() {
    let world = World::new();
    let writer = world.idle_broker(SECOND, 16 << 20).await;
    let partition = writer.topic("t", 1, &[("retention.ms", "-1")]).await[0];
    // Rising on the whole, out of order in the small, and with the newest of all near the start.
    let times: Vec<i64> = (0..300).map(|at| if at == 7 { 9000 } else { at * 10 + at * 7919 % 200 }).collect();
    let value = padded("", 5000);
    let batches = |times: &[i64]| {
        let batch =
            |times: &[i64]| batch_from(None, partition, &times.iter().map(|&time| (time, &*value)).collect::<Vec<_>>());
        times.chunks(3).map(batch).collect()
    };
    writer.append(batches(&times[..270])).await;
    let reader = cold(&world, writer, 16 << 20).await;
    reader.append(batches(&times[270..])).await;

    for start in [0, 8, 100, 280] {
        reader.delete_records(partition, start).await;
        let state = reader.node.state();
        let deadline = Instant::now() + HOUR;
        let log = state.log(partition).unwrap();
        let first = |target| (start..300).map(|at| (at, times[at as usize])).find(|(_, time)| *time >= target);
        let place = |found: Option<crate::Found>| found.map(|found| (found.offset.0, found.timestamp));
        for target in (0..3300).step_by(37).chain([9000, 9001]) {
            assert_eq!(place(reader.tiers.first_at(&state, log, target, deadline).await.unwrap()), first(target));
        }
        let newest = *times[start as usize..].iter().max().unwrap();
        assert_eq!(place(reader.tiers.newest(&state, log, log.end(), deadline).await.unwrap()), first(newest));
        assert_eq!(reader.tiers.first_at(&state, log, 0, Instant::now()).await, Err(ReadError::Unavailable));
        // Every search ends in the first two blocks, so the index and those are all that is read.
        assert!(start > 0 || world.count("get", keys::SEGMENTS) == 3);
    }
}

#[tokio::test(start_paused = true)]
async fn other_bytes_in_an_entry_are_damage_only_while_a_fresh_state_needs_it() {
    for is_collected in [false, true] {
        let world = World::new();
        let broker = world.idle_broker(HOUR, 4 << 20).await;
        let partition = broker.topic("t", 1, &[]).await[0];
        broker.fill(&[partition], 1, 1000).await;
        let stale = broker.node.state();
        let log = stale.log(partition).unwrap();
        if is_collected {
            broker.delete_topic(partition).await;
        }
        world.set(&keys::object(log.extents()[0].stored().unwrap().0), Some("a sleeper's entry".into()));
        let tiers = Tiers::new(broker.node.clone(), Arc::new(crate::LocalTier::new(1 << 20)), 1 << 20);
        let request = crate::ReadRequest { offsets: log.extents()[0].offsets, bytes_max: 1 << 20, must_progress: true };
        assert!(tiers.read_within(&stale, log, request, 0, Instant::now() + HOUR).await.is_err());
        sleep(SECOND / 10).await;
        assert_eq!(tiers.damaged().is_empty(), is_collected);
    }
}
