//! What a table costs as it grows, and rounds that take several stages.

use std::sync::atomic::Ordering;

use sakia_archive::Progress;
use sakia_store::Store;
use sakia_tiering::testing::{HOUR, Transactor, World, batch_from};
use tokio_util::sync::CancellationToken;

use super::super::commit::{Change, Contents, Stamp};
use super::faulty::Process;
use super::{files, keys, open, request, table, values};
use crate::Added;

const DAY_MS: i64 = 86_400_000;

#[tokio::test(start_paused = true)]
async fn a_thousand_small_rounds_leave_few_files_and_cost_no_more_at_the_end() {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partition = broker.topic("events", 1, &[]).await[0];
    let process = Process::new(&world, 0);
    let mut export = open(&world, &process, &request(&["events"], None)).await.unwrap();
    let mut hundreds = Vec::new();
    for round in 1..=1000 {
        broker.append(vec![batch_from(None, partition, &[(world.now_ms(), &format!("{round:04}"))])]).await;
        export.catch_up(&process, &CancellationToken::new()).await.unwrap();
        if round % 100 == 0 {
            let [requests, bytes] = process.cost.each_ref().map(|it| it.swap(0, Ordering::Relaxed));
            hundreds.push([requests, bytes, keys(&*process.target).await.len() as u64]);
        }
    }
    // In the first hundred, no snapshot has expired yet.
    for (at, name) in ["requests", "bytes", "files"].into_iter().enumerate() {
        assert!(hundreds[9][at] * 10 <= hundreds[1][at] * 11, "{name}: {hundreds:?}");
    }
    assert!(hundreds[9][0] * 10 <= hundreds[0][0] * 11 && hundreds[9][2] < 550, "{hundreds:?}");
    let table = table(&process, "events").await;
    let current = table.metadata.current().unwrap();
    assert!(files(&table, current).await.len() < 16);
    assert_eq!(values(&table, current).await, (1..=1000).map(|it| format!("{it:04}")).collect::<Vec<_>>());
    assert_eq!(*process.warnings.lock(), Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn a_round_rewrites_only_the_manifests_of_the_days_that_it_writes_to() {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partition = broker.topic("events", 1, &[]).await[0];
    let process = Process::new(&world, 0);
    let mut export = open(&world, &process, &request(&["events"], Some(2))).await.unwrap();
    let mut manifests = Vec::new();
    for days in [0..400, 399..400, 200..201] {
        let records: Vec<_> = days.map(|day| (day * DAY_MS, "value")).collect();
        broker.append(vec![batch_from(None, partition, &records)]).await;
        export.catch_up(&process, &CancellationToken::new()).await.unwrap();
        let table = table(&process, "events").await;
        let current = table.metadata.current().unwrap();
        assert_eq!(files(&table, current).await.len(), 400);
        manifests.push(Vec::from_iter(table.manifests(current).await.unwrap().into_iter().map(|it| it.manifest_path)));
    }
    let kept = |round: usize| manifests[round].iter().filter(|it| manifests[0].contains(it)).count();
    assert_eq!(Vec::from_iter(manifests.iter().map(Vec::len)), [4, 4, 4]);
    assert_eq!([kept(1), kept(2)], [3, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_stage_ends_inside_a_batch_that_is_scattered_over_too_many_days() {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partition = broker.topic("events", 1, &[]).await[0];
    let written: Vec<_> = (0..2100).map(|day| format!("{day:04}")).collect();
    let records: Vec<_> = (0..).zip(&written).map(|(day, value)| (day * DAY_MS, value.as_str())).collect();
    broker.append(vec![batch_from(None, partition, &records)]).await;
    let process = Process::new(&world, 0);
    let mut export = open(&world, &process, &request(&["events"], None)).await.unwrap();
    export.catch_up(&process, &CancellationToken::new()).await.unwrap();
    let table = table(&process, "events").await;
    assert_eq!((table.version(), values(&table, table.metadata.current().unwrap()).await), (2, written));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_takes_the_files_of_lost_attempts_and_spares_those_that_may_yet_win() {
    let world = World::new();
    world.idle_broker(HOUR, 64 << 20).await.topic("events", 1, &[]).await;
    let process = Process::new(&world, 0);
    let mut export = open(&world, &process, &request(&["events"], None)).await.unwrap();
    let planted =
        ["0000000001-7-1", "0000000002-7-1", "1-7-1", "notes"].map(|it| format!("topic=events/data/{it}.parquet"));
    for key in &planted {
        process.target.create(key, "rows".into()).await.unwrap();
    }
    export.catch_up(&process, &CancellationToken::new()).await.unwrap();
    let left = keys(&*process.target).await;
    assert_eq!(planted.map(|key| left.contains(&key)), [false, true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_created_again_after_it_was_swept_is_no_commit() {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partitions = broker.topic("events", 1, &[]).await;
    let process = Process::new(&world, 0);
    let request = request(&["events"], Some(2));
    open(&world, &process, &request).await.unwrap();
    let mut sleeper = table(&process, "events").await;
    let change = Change {
        attempt: sleeper.attempt(&process),
        contents: Contents::default(),
        added: Added::default(),
        columns: sleeper.columns.clone(),
        positions: Vec::new(),
        missed: Vec::new(),
    };
    let prepared = sleeper.append(change, Stamp { round: None, cut: None, time_ms: 0 }).await.unwrap();
    for _ in 0..3 {
        broker.fill(&partitions, 1, 0).await;
        open(&world, &process, &request).await.unwrap().catch_up(&process, &CancellationToken::new()).await.unwrap();
    }
    assert!(!keys(&*process.target).await.contains(&sleeper.folder.version(1)));
    assert!(sleeper.commit(prepared).await.is_err());
    assert_eq!(values(&sleeper, sleeper.metadata.current().unwrap()).await.len(), 3);
}

/// Asks for a stop once something has been read.
struct Impatient(CancellationToken);

impl Progress for Impatient {
    fn begin(&self, _: &str, _: u64) {}

    fn advance(&self, _: u64) {
        self.0.cancel();
    }

    fn warn(&self, _: &str) {}
}

#[tokio::test(start_paused = true)]
async fn a_round_that_is_stopped_keeps_its_work_and_shows_none_of_it() {
    let world = World::new();
    let broker = world.idle_broker(HOUR, 64 << 20).await;
    let partitions = broker.topic("events", 3, &[]).await;
    let process = Process::new(&world, 0);
    let request = request(&["events"], Some(2));
    let mut open_writer = Transactor::new(&broker, "late").await;
    open_writer.write(&broker, partitions[0]).await;
    broker.fill(&partitions[1..], 1, 0).await;
    open(&world, &process, &request).await.unwrap().catch_up(&process, &CancellationToken::new()).await.unwrap();
    open_writer.end(&broker, true).await;
    broker.fill(&partitions, 1, 0).await;
    let mut seen = Vec::new();
    while seen.last().is_none_or(|(current, _)| *current == 2) {
        let stop = Impatient(CancellationToken::new());
        open(&world, &process, &request).await.unwrap().catch_up(&stop, &stop.0).await.unwrap();
        let table = table(&process, "events").await;
        let [current, head] = [table.metadata.current(), table.metadata.head()].map(Option::unwrap);
        seen.push((values(&table, current).await.len(), values(&table, head).await.len()));
    }
    seen.dedup();
    assert_eq!(seen, [(2, 3), (2, 4), (2, 5), (2, 6), (6, 6)]);
}
