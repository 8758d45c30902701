//! A seeded run: exports race, die and sleep, while transactions end and the cluster tiers and collects its objects.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all};
use sakia_archive::ArchiveError;
use sakia_records::Producer;
use sakia_state::PartitionId;
use sakia_store::StoreError;
use sakia_tiering::testing::{Broker, SECOND, Transactor, World, batch_from};
use sakia_wal::bucket::BucketError;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::super::table::Round;
use super::faulty::Process;
use super::{open, request, table, values};

const TOPICS: [&str; 2] = ["left", "right"];
const DAY_MS: i64 = 86_400_000;

/// Records that became visible together, by topic, and the entries among which that was.
struct Commit {
    values: Vec<(usize, String)>,
    entries: Range<u64>,
}

struct Run {
    world: Arc<World>,
    process: Process,
    commits: RefCell<Vec<Commit>>,
    is_over: Cell<bool>,
}

impl Run {
    fn slot(&self) -> u64 {
        self.world.state().slot().0
    }

    async fn commit(&self, values: Vec<(usize, String)>, commit: impl Future<Output = ()>) {
        self.commits.borrow_mut().push(Commit { values, entries: self.slot() + 1..u64::MAX });
        commit.await;
        self.commits.borrow_mut().last_mut().unwrap().entries.end = self.slot();
    }

    async fn write(&self, broker: &Broker, partitions: &[(usize, PartitionId)]) {
        let mut writers = Vec::new();
        for name in ["a", "b", "c"] {
            writers.push((Transactor::new(broker, name).await, Vec::new()));
        }
        let mut sequences = BTreeMap::new();
        for step in 0..120 {
            let (topic, partition) = partitions[self.process.below(partitions.len() as u64) as usize];
            let value = step.to_string();
            let record = [(self.world.now_ms() - DAY_MS * self.process.below(3) as i64, value.as_str())];
            let (writer, open) = &mut writers[self.process.below(3) as usize];
            match self.process.below(10) {
                0..2 => {
                    let append = broker.append(vec![batch_from(None, partition, &record)]);
                    self.commit(vec![(topic, value.clone())], append).await;
                }
                2..4 if !open.is_empty() => self.commit(std::mem::take(open), writer.end(broker, true)).await,
                4 if !std::mem::take(open).is_empty() => writer.end(broker, false).await,
                _ => {
                    let (id, epoch) = (writer.identity.producer_id, writer.identity.epoch as i16);
                    let base_sequence = *sequences.entry((id, partition)).and_modify(|it| *it += 1).or_insert(0);
                    let producer = Producer { id, epoch, base_sequence, transactional: true };
                    broker.append(vec![batch_from(Some(producer), partition, &record)]).await;
                    open.push((topic, value.clone()));
                }
            }
            sleep(Duration::from_millis(self.process.below(3000))).await;
        }
        self.is_over.set(true);
    }

    /// Each life ends with a kill, or with a stop in the middle of a round.
    async fn export(&self) {
        let process = Process { fault_percent: self.process.below(4), ..self.process.clone() };
        while !self.is_over.get() {
            let stop = CancellationToken::new();
            let life = async {
                let Ok(mut export) = open(&self.world, &process, &request(&TOPICS, Some(2))).await else { return };
                while !stop.is_cancelled() {
                    if let Err(error) = export.catch_up(&process, &stop).await {
                        let passes =
                            matches!(error, ArchiveError::Bucket(BucketError::Store(StoreError::Transient(_))));
                        assert!(passes, "{error}");
                    }
                    sleep(Duration::from_millis(process.below(4000))).await;
                }
            };
            let stopping = async {
                sleep(Duration::from_millis(process.below(40_000))).await;
                stop.cancel();
            };
            let _ = timeout(Duration::from_millis(process.below(80_000)), join(life, stopping)).await;
        }
    }

    /// Every snapshot can be read, and has just what was committed at its entry. Gives the entries of the current ones.
    async fn check(&self, seen: &mut BTreeMap<(usize, u64), bool>) -> Vec<Option<u64>> {
        let mut current = Vec::new();
        for (topic, name) in TOPICS.into_iter().enumerate() {
            let table = table(&self.process, name).await;
            current.push(table.round().map(|round| round.entry));
            for snapshot in &table.metadata.snapshots {
                let mut found = values(&table, snapshot).await;
                let Some(entry) = Round::of(snapshot).map(|round| round.entry) else {
                    continue;
                };
                for (number, Commit { values, entries }) in self.commits.borrow().iter().enumerate() {
                    for (_, value) in values.iter().filter(|it| it.0 == topic) {
                        let is_in = found.binary_search(value).map(|at| found.remove(at)).is_ok();
                        assert!(if is_in { entries.start <= entry } else { entry < entries.end }, "{value} at {entry}");
                        assert_eq!(*seen.entry((number, entry)).or_insert(is_in), is_in, "{value} is split at {entry}");
                    }
                }
                assert!(found.is_empty(), "{found:?} are repeated, or were not committed");
            }
        }
        current
    }
}

async fn run(seed: u64) {
    let world = World::new();
    let broker = world.broker_with(SECOND, 64 << 20).await;
    let mut partitions = Vec::new();
    for (topic, name) in TOPICS.into_iter().enumerate() {
        partitions.extend(broker.topic(name, 2, &[]).await.into_iter().map(|partition| (topic, partition)));
    }
    let run = Run { process: Process::new(&world, seed), world, commits: <_>::default(), is_over: false.into() };
    let mut seen = BTreeMap::new();
    let watch = async {
        while !run.is_over.get() {
            run.check(&mut seen).await;
            sleep(5 * SECOND).await;
        }
    };
    join(join(run.write(&broker, &partitions), watch), join_all([run.export(), run.export(), run.export()])).await;

    // What was sent late lands.
    sleep(60 * SECOND).await;
    let mut export = open(&run.world, &run.process, &request(&TOPICS, None)).await.unwrap();
    export.catch_up(&run.process, &CancellationToken::new()).await.unwrap();
    let current = run.check(&mut seen).await;
    assert_eq!(current[0], current[1]);
    assert!(current[0].unwrap() >= run.commits.borrow().last().unwrap().entries.start);
    assert!(export.topics().all(|topic| topic.missed.is_empty()));
}

/// `SAKIA_LAKE_SEEDS` runs more.
#[test]
fn every_snapshot_has_just_what_was_committed_at_its_entry() {
    for seed in 0..std::env::var("SAKIA_LAKE_SEEDS").map_or(4, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(run(seed));
    }
}
