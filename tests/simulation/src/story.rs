//! One run: load under faults; then everything heals, and every broker must work and agree.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::Journal;
use tokio::time::{sleep, timeout};

use crate::clients::{Client, admin, consumer, producer, transactional};
use crate::judge::{Place, Policy};
use crate::plan::Plan;
use crate::run::{Check, Report, Run};
use crate::surroundings::{FaultyStore, Logs};
use crate::world::World;
use crate::{collector, faults};

/// How long each step may take once nothing is wrong any more.
const PATIENCE: Duration = Duration::from_secs(90);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Runs a plan on this thread. With `prints_trace`, every event goes to standard output.
pub fn simulate(plan: Plan, prints_trace: bool) -> std::io::Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let (world, report) = runtime.block_on(async {
        let run = Arc::new(Run::new(plan.seed, prints_trace));
        let _logs = tracing::subscriber::set_default(Logs(Arc::clone(&run)));
        run.trace("plan", format_args!("{plan:?}"));
        let world = World::new(&run, plan);
        tokio::select! {
            biased;
            _ = tell(&world) => {}
            () = found_sought(&world), if !world.plan.sought.is_empty() => {}
        }
        (world, run.report())
    });
    drop(runtime);
    world.dissolve();
    Ok(report)
}

async fn found_sought(world: &World) {
    while !world.run.report().violations.iter().any(|violation| world.plan.sought.contains(&violation.check)) {
        sleep(WATCH_INTERVAL).await;
    }
}

async fn tell(world: &Arc<World>) -> Option<()> {
    for seat in 0..world.plan.brokers {
        world.outside.start(Arc::clone(world).supervise(seat));
    }
    world.outside.start(watch_replicas(Arc::clone(world)));
    world.outside.start(collector::collect(Arc::clone(world)));
    // Some clusters are founded under faults.
    if world.run.dice.percent(80) {
        in_time(world, "the first start", all_ready(world)).await?;
    }
    world.outside.start(faults::torment(Arc::clone(world)));
    let mut load = Box::pin(load(world));
    let early = timeout(world.plan.faults_last, &mut load).await;
    world.heal();
    let places = match early {
        Ok(places) => places,
        Err(_) => in_time(world, "the clients' last requests", load).await?,
    };

    in_time(world, "becoming ready", all_ready(world)).await?;
    for seat in 0..world.plan.brokers {
        let mut client = Client::new(world, "last").pinned_to(seat);
        let write = async {
            while !producer::write_one(&mut client, places[0]).await {
                client.back_off().await;
            }
        };
        in_time(world, &format!("a write to seat {seat}"), write).await?;
    }
    read_everywhere(world, &places).await?;
    in_time(world, "reaching one state", agree(world)).await?;
    if let Err(error) = replay(world).await {
        world.run.fail(Check::Broke, format_args!("a cold replay failed: {error}"));
    }

    world.instances().iter().for_each(|instance| instance.process.kill());
    in_time(world, "a cold start", all_ready(world)).await?;
    read_everywhere(world, &places).await
}

async fn in_time<T>(world: &World, what: &str, step: impl Future<Output = T>) -> Option<T> {
    world.run.trace("story", format_args!("waiting for {what}"));
    let result = timeout(PATIENCE, step).await.ok();
    world.run.demand(result.is_some(), Check::Stuck, format_args!("{what} took over {PATIENCE:?}"));
    result
}

/// Runs every client to its end, and gives the partitions that they used.
async fn load(world: &Arc<World>) -> Vec<Place> {
    let (plan, mut founder) = (&world.plan, Client::new(world, "founder"));
    let mut places = admin::create(&mut founder, "kept", Policy::Keep, 2).await;
    for &(name, policy) in &plan.further_topics {
        places.extend(admin::create(&mut founder, name, policy, 1).await);
    }
    let mut clients: Vec<BoxFuture<'static, ()>> = Vec::new();
    let mut add = |count: u64, name: &str, role: &dyn Fn(Client, Vec<Place>) -> BoxFuture<'static, ()>| {
        clients.extend((0..count).map(|number| role(Client::new(world, format!("{name}{number}")), places.clone())));
    };
    add(plan.idempotent_producers, "idempotent", &|client, places| producer::idempotent(client, places).boxed());
    add(plan.plain_producers, "plain", &|client, places| producer::plain(client, places).boxed());
    add(plan.transactional_producers, "txn", &|client, places| transactional::transact(client, places).boxed());
    add(plan.consumers, "consumer", &|client, places| consumer::consume(client, places).boxed());
    add(plan.probers, "prober", &|client, places| consumer::probe(client, places).boxed());
    add(plan.churns_topics.into(), "churner", &|client, _| admin::churn(client).boxed());
    add(plan.trims.into(), "trimmer", &|client, places| admin::trim(client, places[1]).boxed());
    join_all(clients).await;
    places
}

async fn watch_replicas(world: Arc<World>) {
    let mut checked = vec![(0, 0); world.plan.brokers];
    loop {
        sleep(WATCH_INTERVAL).await;
        for instance in world.instances() {
            let Some(state) = instance.broker().map(|broker| broker.node().state()) else { continue };
            let seen = (instance.nonce, state.slot().0);
            if std::mem::replace(&mut checked[instance.seat], seen) != seen {
                world.witness.lock().check_replica(&instance.process.name, &state);
            }
        }
    }
}

async fn all_ready(world: &World) {
    let is_ready = |seat| Some(world.instance(seat)?.serving()?.node().readiness().is_ok());
    while !(0..world.plan.brokers).all(|seat| is_ready(seat) == Some(true)) {
        sleep(WATCH_INTERVAL).await;
    }
}

async fn read_everywhere(world: &Arc<World>, places: &[Place]) -> Option<()> {
    let reads = (0..world.plan.brokers).map(|seat| async move {
        let mut client = Client::new(world, format!("reader{seat}")).pinned_to(seat);
        for place in places {
            consumer::read_all(&mut client, *place).await;
        }
    });
    in_time(world, "reading everything on every broker", join_all(reads)).await.map(drop)
}

/// Waits until every broker holds the journal's last state.
async fn agree(world: &World) {
    loop {
        let truth = world.witness.lock().state();
        let agrees = |seat| Some(world.instance(seat)?.serving()?.node().state() == truth);
        if (0..world.plan.brokers).all(|seat| agrees(seat) == Some(true)) {
            return world.witness.lock().check_references();
        }
        sleep(WATCH_INTERVAL / 4).await;
    }
}

/// Reads the cluster from the bucket alone.
async fn replay(world: &Arc<World>) -> Result<(), BucketError> {
    let last = world.witness.lock().state().slot();
    let bucket = Bucket::open(Arc::new(FaultyStore::new(world, &world.outside, usize::MAX))).await?;
    let journal = Journal::new(Arc::new(bucket.ok_or_else(|| BucketError::damaged("cluster", "it is missing"))?));
    let state = journal.catch_up_cold(journal.newest_checkpoint().await?).await?.state;
    world.run.demand(state.slot() >= last, Check::Lost, format_args!("a cold replay ends at {}", state.slot()));
    world.witness.lock().check_replica("a cold replay", &state);
    Ok(())
}
