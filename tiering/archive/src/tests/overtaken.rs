use async_trait::async_trait;
use sakia_store::{Created, Pages, Scope, StoreError};
use tokio::time::Instant;

use super::*;
use crate::reader::Moment;

/// A running cluster's store, to a reader whose first GET under `prefix`, and all beside it, stall for a minute.
struct Stalling {
    world: Arc<World>,
    prefix: &'static str,
    until: Mutex<Option<Instant>>,
}

#[async_trait]
impl Store for Stalling {
    async fn create(&self, key: &str, _: Bytes) -> Result<Created, StoreError> {
        panic!("a reader created {key}")
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        if key.starts_with(self.prefix) {
            let until = *self.until.lock().get_or_insert_with(|| Instant::now() + 60 * SECOND);
            tokio::time::sleep_until(until).await;
        }
        self.world.store.get(key, part).await
    }

    fn pages(&self, scope: Scope) -> Pages {
        self.world.store.pages(scope)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        panic!("a reader deleted {keys:?}")
    }
}

/// A cluster whose records are in uploads that are about to be tiered and collected.
async fn about_to_move(settings: &[(&str, &str)], prefix: &'static str) -> (Arc<World>, Broker, Arc<dyn Store>) {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 16 << 20).await;
    let partitions = broker.topic("busy", 2, settings).await;
    let mut transactor = Transactor::new(&broker, "late").await;
    for _ in 0..3 {
        broker.fill(&partitions, 4, 200_000).await;
        transactor.write(&broker, partitions[0]).await;
    }
    broker.jobs.start();
    (world.clone(), broker, Arc::new(Stalling { world, prefix, until: Mutex::default() }))
}

#[tokio::test(start_paused = true)]
async fn a_verification_that_is_overtaken_goes_on_and_reads_the_records_where_they_now_lie() {
    for prefix in ["wal/", "journal/"] {
        let (world, _broker, store) = about_to_move(&[], prefix).await;
        let report = verified(&world, store, &Default::default()).await;
        assert_eq!((report.verdict(), world.keys(keys::WAL)), (Verdict::Sound, vec![]), "{report:?}");
        assert!(report.bytes > 24 * 200_000 && report.tip.unwrap().0.slot == world.state().slot().0, "{report:?}");
        world.stop_all();
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_overtaken_still_copies_its_own_moment() {
    overtaken_restore(&[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_goes_on_in_records_that_have_been_recompressed_meanwhile() {
    overtaken_restore(&[("compression.type", "zstd")]).await;
}

async fn overtaken_restore(settings: &[(&str, &str)]) {
    let (world, broker, store) = about_to_move(settings, "wal/").await;
    let before = contents(&world, store_of(&objects_of(&world.store))).await;
    let target = store_of(&Objects::new());
    let warnings = Warnings::default();
    let request =
        restore::Request { moment: Some((Moment::Entry(world.state().slot().0), "".into())), ..Default::default() };
    let plan = Plan::new(open(&world, store).await, target.clone(), request, &warnings).await.unwrap();
    assert!(warnings.0.lock()[0].contains("sakia history hold"));
    broker.fill(&before.keys().copied().collect::<Vec<_>>(), 1, 100).await;
    Transactor::new(&broker, "late").await;
    plan.run(target.clone(), None, &(Arc::new(warnings) as _)).await.unwrap();
    assert_eq!((world.keys(keys::WAL), contents(&world, target).await), (vec![], before));
}

#[tokio::test(start_paused = true)]
async fn a_restore_whose_records_are_gone_for_good_says_that_it_was_overtaken() {
    for settings in [&[("cleanup.policy", "compact"), ("segment.ms", "1")][..], &[("retention.ms", "5000")]] {
        let (world, _broker, store) = about_to_move(settings, "wal/").await;
        let target = store_of(&Objects::new());
        let error = restored(&world, store, &target, Default::default()).await.unwrap_err();
        assert!(
            matches!(error, ArchiveError::Overtaken { .. }) && !objects_of(target.as_ref()).contains_key(keys::CLUSTER),
            "{error}"
        );
        world.stop_all();
    }
}
