use std::collections::BTreeMap;

use sakia_records::Marker;
use sakia_state::Offset;
use sakia_state::proto::{EndTransaction, InitTransactions};

use super::*;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const NO_TAIL: (&str, &str) = ("segment.ms", "1");

type Row = (i64, String, Option<String>);

fn keyed(world: &World, producer: Option<Producer>, partition: PartitionId, rows: &[(&str, Option<&str>)]) -> NewBatch {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(Codec::Lz4), BatchBuilder::with_producer);
    for (key, value) in rows {
        builder.push(NewRecord {
            timestamp: world.now_ms(),
            key: Some(key.as_bytes()),
            value: value.map(str::as_bytes),
            headers: &[],
        });
    }
    NewBatch {
        partition,
        batch: validate(builder.finish().unwrap(), &Rules::default()).unwrap(),
        joins_transaction: true,
    }
}

/// Every record that is no marker, and the number of markers. No two empty batches may follow each other.
async fn contents(broker: &Broker, partition: PartitionId) -> (Vec<Row>, usize) {
    let bytes = broker.consume(partition, 1 << 20).await.unwrap();
    let all: Vec<_> = batches(&bytes).map(Result::unwrap).collect();
    assert!(all.windows(2).all(|pair| pair[0].0.record_count + pair[1].0.record_count > 0));
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let data = all.iter().filter(|(header, _)| !header.is_control()).flat_map(|(_, batch)| records(batch, usize::MAX));
    let rows = data.map(Result::unwrap).map(|it| (it.offset, text(it.key().unwrap()), it.value().map(text))).collect();
    (rows, all.iter().filter(|(_, batch)| Marker::read(batch).unwrap().is_some()).count())
}

async fn clean(world: &World, partition: PartitionId) {
    until(|| world.state().compacted(partition).clean_end == world.state().log(partition).unwrap().end().0).await;
}

fn row(offset: i64, key: &str, value: Option<&str>) -> Row {
    (offset, key.into(), value.map(Into::into))
}

#[tokio::test(start_paused = true)]
async fn newest_values_keep_their_offsets_and_a_tombstone_goes_after_its_retention_with_no_more_writes() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[COMPACT, NO_TAIL, ("delete.retention.ms", "60000")]).await[0];
    broker
        .append(vec![keyed(&world, None, partition, &[("a", Some("old")), ("b", Some("secret")), ("c", Some("1"))])])
        .await;
    broker
        .append(vec![
            keyed(&world, None, partition, &[("a", Some("new"))]),
            keyed(&world, None, partition, &[("b", None)]),
        ])
        .await;
    clean(&world, partition).await;
    let values = vec![row(2, "c", Some("1")), row(3, "a", Some("new"))];
    sleep(55 * SECOND).await;
    assert_eq!(contents(&broker, partition).await.0, [values.clone(), vec![row(4, "b", None)]].concat());
    sleep(10 * SECOND).await;
    assert_eq!(contents(&broker, partition).await.0, values);

    let state = broker.node.state();
    let log = broker.log(partition);
    assert!(broker.tiers.newest(&state, &log, log.end(), Instant::now() + SECOND).await.unwrap().is_some());

    // The emptied last batch goes once another follows it.
    broker.append(vec![keyed(&world, None, partition, &[("c", None)])]).await;
    sleep(80 * SECOND).await;
    assert_eq!(contents(&broker, partition).await.0, values[1..]);
    assert_eq!((broker.log(partition).start(), broker.log(partition).end()), (Offset(0), Offset(6)));
    world.rest(&[]).await;
    assert!(!world.holds("secret"));
}

#[tokio::test(start_paused = true)]
async fn more_keys_than_fit_in_memory_take_more_passes_and_no_deleted_key_comes_back() {
    let world = World::new();
    // Room for 682 keys.
    let broker = world.broker_with(SECOND, 64 << 10).await;
    let partition = broker.topic("t", 1, &[COMPACT, NO_TAIL, ("delete.retention.ms", "0")]).await[0];
    let mut expected = BTreeMap::new();
    let mut offset = 0;
    for round in 0..6_usize {
        let keys: Vec<String> = (0..1000).map(|index| format!("key-{}", (index * 7 + round * 811) % 2000)).collect();
        let value = format!("round-{round}");
        let rows: Vec<_> = keys
            .iter()
            .enumerate()
            .map(|(at, key)| (key.as_str(), (at % 5 != round % 5).then_some(value.as_str())))
            .collect();
        for (key, value) in &rows {
            expected.insert(key.to_string(), value.map(|value| row(offset, key, Some(value))));
            offset += 1;
        }
        broker.append(vec![keyed(&world, None, partition, &rows)]).await;
    }
    clean(&world, partition).await;
    world.rest(&[]).await;
    let mut expected: Vec<Row> = expected.into_values().flatten().collect();
    expected.sort();
    assert_eq!(contents(&broker, partition).await.0, expected);
}

#[tokio::test(start_paused = true)]
async fn aborted_records_replace_nothing_an_open_transaction_stops_the_pass_and_markers_outlive_their_records() {
    let world = World::new();
    let broker = world.broker().await;
    let partition = broker.topic("t", 1, &[COMPACT, NO_TAIL, ("delete.retention.ms", "30000")]).await[0];
    let init = InitTransactions { transactional_id: "x".into(), timeout_ms: 900_000, producer: None, holder: 0 };
    let outcome::Kind::Identity(identity) = broker.run(command::Kind::InitTransactions(init)).await else { panic!() };
    let write = async |base_sequence, value| {
        let producer = Producer { id: identity.producer_id, epoch: 0, base_sequence, transactional: true };
        broker.append(vec![keyed(&world, Some(producer), partition, &[("k", Some(value))])]).await;
    };
    let end = async |commit| {
        let end = EndTransaction { transactional_id: "x".into(), producer: Some(identity), commit, bumps_epoch: false };
        broker.run(command::Kind::EndTransaction(end)).await;
    };
    write(0, "committed").await;
    end(true).await;
    write(1, "aborted").await;
    end(false).await;
    write(2, "open").await;
    sleep(15 * SECOND).await;
    let both = vec![row(0, "k", Some("committed")), row(4, "k", Some("open"))];
    assert_eq!(contents(&broker, partition).await, (both.clone(), 2));
    sleep(30 * SECOND).await;
    assert_eq!(contents(&broker, partition).await, (both.clone(), 1));
    // A committed reader still gets a batch that ends at the last stable offset.
    assert_eq!(
        batches(&broker.fetch(partition, 2, 1).await.unwrap().records.to_vec()).next().unwrap().unwrap().0.end_offset(),
        4
    );
    // With its marker gone, a listed abort would hide the producer's later records.
    assert_eq!(broker.fetch(partition, 0, 1 << 20).await.unwrap().aborted, []);

    end(true).await;
    sleep(60 * SECOND).await;
    assert_eq!(contents(&broker, partition).await, (both[1..].to_vec(), 1));
}

#[tokio::test(start_paused = true)]
async fn the_minimum_lag_protects_young_records_and_a_deleting_topic_is_never_compacted() {
    let world = World::new();
    let broker = world.broker().await;
    let lagged = broker.topic("lagged", 1, &[COMPACT, NO_TAIL, ("min.compaction.lag.ms", "60000")]).await[0];
    let plain = broker.topic("plain", 1, &[]).await[0];
    let twice = |partition| keyed(&world, None, partition, &[("k", Some("1")), ("k", Some("2"))]);
    broker.append(vec![twice(lagged), twice(plain)]).await;
    sleep(55 * SECOND).await;
    assert_eq!(contents(&broker, lagged).await.0.len(), 2);
    sleep(10 * SECOND).await;
    assert_eq!(contents(&broker, lagged).await.0, [row(1, "k", Some("2"))]);
    assert_eq!(contents(&broker, plain).await.0.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_maximum_lag_compacts_a_busy_log_that_is_never_dirty_enough() {
    let world = World::new();
    let broker = world.broker().await;
    let never = ("min.cleanable.dirty.ratio", "1");
    let urged = broker.topic("urged", 1, &[COMPACT, never, ("max.compaction.lag.ms", "10000")]).await[0];
    let idle = broker.topic("left", 1, &[COMPACT, NO_TAIL, never]).await[0];
    for _ in 0..60 {
        broker.append([urged, idle].map(|it| keyed(&world, None, it, &[("k", Some("v"))])).into()).await;
        sleep(SECOND).await;
    }
    assert!(contents(&broker, urged).await.0.len() < 15);
    assert!(contents(&broker, idle).await.0.len() > 50);
}

#[tokio::test(start_paused = true)]
async fn small_logs_share_the_segment_that_compaction_writes() {
    let world = World::new();
    let broker = world.broker().await;
    let partitions = broker.topic("t", 100, &[COMPACT, NO_TAIL]).await;
    broker
        .append(partitions.iter().map(|&it| keyed(&world, None, it, &[("k", Some("1")), ("k", Some("2"))])).collect())
        .await;
    clean(&world, partitions[99]).await;
    assert_eq!(world.count("create", keys::SEGMENTS), 2);
    for partition in partitions {
        assert_eq!(contents(&broker, partition).await.0, [row(1, "k", Some("2"))]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_spans_unchanged_sections_is_not_listed_once_its_marker_has_gone() {
    let world = World::new();
    let broker = world.broker_with(SECOND, 64 << 10).await;
    let partition = broker.topic("t", 1, &[COMPACT, NO_TAIL, ("delete.retention.ms", "1000")]).await[0];
    let init = InitTransactions { transactional_id: "x".into(), timeout_ms: 900_000, producer: None, holder: 0 };
    let outcome::Kind::Identity(identity) = broker.run(command::Kind::InitTransactions(init)).await else { panic!() };
    let producer = Producer { id: identity.producer_id, epoch: 0, base_sequence: 0, transactional: true };
    broker.append(vec![keyed(&world, Some(producer), partition, &[("k", Some("aborted"))])]).await;
    for round in 0..4 {
        let keys: Vec<String> =
            (0..4000).map(|index| format!("{}", (round * 4000 + index) * 2_654_435_761_u64)).collect();
        let rows: Vec<_> = keys.iter().map(|key| (key.as_str(), Some("v"))).collect();
        broker.append(vec![keyed(&world, None, partition, &rows)]).await;
        tiered(&world).await;
    }
    let end =
        EndTransaction { transactional_id: "x".into(), producer: Some(identity), commit: false, bumps_epoch: false };
    broker.run(command::Kind::EndTransaction(end)).await;
    clean(&world, partition).await;
    sleep(10 * SECOND).await;
    let (rows, markers) = contents(&broker, partition).await;
    assert_eq!((rows.len(), markers), (16_000, 0));
    assert_eq!(broker.fetch(partition, 0, 1 << 20).await.unwrap().aborted, []);
}
