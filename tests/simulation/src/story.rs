//! One run: load under faults; then everything heals, and every broker must work and agree.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join, join_all, join4};
use sakia_broker::Broker;
use sakia_state::FORMAT_VERSION;
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::Journal;
use tokio::time::{sleep, timeout};

use crate::clients::{
    Client, Topics, admin, backlog, bystander, consumer, hog, load, offsets, operator, producer, schemas, worker,
};
use crate::judge::Place;
use crate::logs::Logs;
use crate::plan::Plan;
use crate::run::{Check, Report, Run};
use crate::surroundings::FaultyStore;
use crate::world::World;
use crate::{audit, copy, faults, governance, import, moves, rewind};

/// How long each step may take once nothing is wrong any more.
const STEP_TIMEOUT: Duration = Duration::from_secs(90);
const REST_TIMEOUT: Duration = Duration::from_secs(400);
/// Several rounds of every background job.
const QUIET: Duration = Duration::from_secs(16);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Runs a plan on this thread. With `prints_trace`, every event goes to standard output.
pub fn simulate(plan: Plan, prints_trace: bool) -> std::io::Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let (worlds, report) = runtime.block_on(async {
        let run = Arc::new(Run::new(plan.seed, prints_trace).within(plan.caps()));
        let _logs = tracing::subscriber::set_default(Logs(Arc::clone(&run)));
        run.trace("plan", format_args!("{plan:?}"));
        let world = World::new(&run, plan, None);
        let target =
            world.plan.is_imported.then(|| World::new(&run, world.plan.of_importer(), Some(Arc::clone(&world))));
        let copy = OptionFuture::from(world.plan.copies_store.then(|| copy::take_and_serve(&world)));
        tokio::select! {
            biased;
            _ = join(tell(&world, target.as_ref()), copy) => {}
            () = found_sought(&world), if !world.plan.sought.is_empty() => {}
        }
        ([Some(world), target], run.report())
    });
    drop(runtime);
    worlds.iter().flatten().for_each(|world| world.dissolve());
    Ok(report)
}

async fn found_sought(world: &World) {
    while !world.run.report().violations.iter().any(|violation| world.plan.sought.contains(&violation.check)) {
        sleep(WATCH_INTERVAL).await;
    }
}

/// `target` is the cluster that imports this one.
async fn tell(world: &Arc<World>, target: Option<&Arc<World>>) -> Option<()> {
    for position in 0..world.plan.brokers {
        world.outside.start(Arc::clone(world).supervise(position));
    }
    target.into_iter().chain([world]).for_each(|world| world.outside.start(watch_replicas(Arc::clone(world))));
    // Some clusters are founded under faults.
    if world.run.dice.percent(80) || world.plan.crowded {
        in_time(world, "the first start", all_ready(world)).await?;
    }
    let littered = if world.plan.crowded { hog::litter(world).await } else { Vec::new() };
    let hog = world.plan.crowded.then(|| hog::keep_littering(Arc::clone(world), littered.clone()));
    world.outside.start(faults::torment(Arc::clone(world)));
    let moving = world.plan.moves_wal.then(|| moves::keep_moving(Arc::clone(world)));
    let importing = target.map(|target| join(import::follow(world, target), governance::among_faults(target)));
    let importing = OptionFuture::from(importing);
    let operators = join(rewind::among_faults(world), governance::among_faults(world));
    let beside = join4(OptionFuture::from(hog), OptionFuture::from(moving), importing, operators);
    let mut load = Box::pin(async { join(load(world), beside).await.0 });
    let early = timeout(world.plan.faults_last, &mut load).await;
    world.heal();
    let Topics { mut places, mut counted, pipeline, queue } = match early {
        Ok(topics) => topics,
        Err(_) => in_time(world, "the clients' last requests", load).await?,
    };
    let imported = places.clone();
    places.extend(littered);

    if world.run.dice.percent(70) {
        in_time(world, "the upgrade", upgrade(world)).await?;
    }
    in_time(world, "becoming ready", all_ready(world)).await?;
    for position in 0..world.plan.brokers {
        let mut client = Client::new(world, "last").pinned_to(position);
        let write = async {
            while !producer::write_one(&mut client, places[0]).await {
                client.back_off().await;
            }
        };
        in_time(world, &format!("a write to position {position}"), write).await?;
    }
    let mut client = Client::new(world, "last").with_long_timeout();
    if let Some(pipeline) = pipeline {
        in_time(world, "the workers' last input", worker::finish(&mut client, &pipeline)).await?;
        places.push(pipeline.output);
    }
    if let Some(queue) = &queue {
        in_time(world, "the share group's last record", queue.drain(world)).await?;
    }
    in_time(world, "the end of the pins", rewind::finish(world)).await?;
    if let Some(weather) = world.plan.bad_day {
        in_time(world, "the end of the store's bad day", bystander::sit_out(world, weather, places[0])).await?;
    }
    read_everywhere(world, &places, &counted).await?;
    if let Some(target) = target {
        let cut_over = in_time(world, "the cutover", import::cut_over(world, target, &imported)).await?;
        world.run.demand(cut_over.is_some(), Check::Lost, format_args!("a partition was not imported"));
        if target.plan.rests {
            come_to_rest(target).await;
        }
        if let Err(error) = replay(target).await {
            world.run.fail(Check::Broke, format_args!("a cold replay of an import failed: {error}"));
        }
    }
    in_time(world, "reaching one state", agree(world)).await?;
    if world.plan.brokers > 1 || world.clocks.lock().store_tells_time {
        in_time(world, "learning the time", know_the_time(world)).await?;
        if let Some(queue) = &queue {
            in_time(world, "records that come due", queue.check_punctuality(world)).await?;
        }
        if !world.plan.crowded && world.run.dice.percent(50) {
            in_time(world, "a backlog on a slow store", backlog::work_off(world, places[0])).await?;
            in_time(world, "becoming ready again", all_ready(world)).await?;
        }
    }
    if world.plan.rests {
        if world.run.dice.percent(30) {
            counted.clear();
            for place in places.drain(..).filter(|place| place.index == 0) {
                in_time(world, "deleting a topic", admin::delete(&mut client, place.topic.id)).await?;
            }
        }
        come_to_rest(world).await;
    }
    if let Err(error) = replay(world).await {
        world.run.fail(Check::Broke, format_args!("a cold replay failed: {error}"));
    }

    world.instances().iter().for_each(|instance| instance.process.kill());
    in_time(world, "a cold start", all_ready(world)).await?;
    read_everywhere(world, &places, &counted).await
}

async fn in_time<T>(world: &World, what: &str, step: impl Future<Output = T>) -> Option<T> {
    world.run.trace("story", format_args!("waiting for {what}"));
    let result = timeout(world.run.after_lost_reads(STEP_TIMEOUT), step).await.ok();
    world.run.demand(result.is_some(), Check::Stuck, format_args!("{what} took over {STEP_TIMEOUT:?}"));
    result
}

/// Replaces the brokers that are held to format 1, and raises the format.
async fn upgrade(world: &Arc<World>) {
    world.instances().iter().filter(|it| it.format_max < FORMAT_VERSION).for_each(|it| it.process.kill());
    let mut client = Client::new(world, "operator").with_long_timeout();
    while !operator::try_upgrade(&mut client).await {
        client.back_off().await;
    }
}

async fn watch_replicas(world: Arc<World>) {
    let mut checked = vec![(0, 0); world.plan.brokers];
    loop {
        sleep(WATCH_INTERVAL).await;
        for instance in world.instances() {
            let Some(state) = instance.broker().map(|broker| broker.node().state()) else { continue };
            let seen = (instance.nonce, state.slot().0);
            if std::mem::replace(&mut checked[instance.position], seen) != seen {
                world.witness.lock().check_replica(&instance.process.name, &state);
            }
        }
    }
}

async fn know_the_time(world: &World) {
    let is_right = |broker: Arc<Broker>| (broker.node().now().wall_ms - world.run.now_ms()).abs() < 100;
    while !world.instances().iter().filter_map(|instance| instance.broker()).all(is_right) {
        sleep(WATCH_INTERVAL).await;
    }
}

async fn all_ready(world: &World) {
    let is_ready = |position| Some(world.instance(position)?.serving()?.node().readiness().is_ok());
    while !(0..world.plan.brokers).all(|position| is_ready(position) == Some(true)) {
        sleep(WATCH_INTERVAL).await;
    }
}

async fn read_everywhere(world: &Arc<World>, places: &[Place], counted: &[Place]) -> Option<()> {
    let reads = (0..world.plan.brokers).map(|position| async move {
        let mut client = Client::new(world, format!("reader{position}")).pinned_to(position);
        for place in places {
            consumer::read_all(&mut client, *place).await;
        }
        for place in counted {
            while offsets::check(&mut client, *place).await.is_none() {}
        }
        while world.plan.registrars > 0 && schemas::check_listed(&mut client, Check::Lost).await.is_none() {
            client.back_off().await;
        }
    });
    in_time(world, "reading everything on every broker", join_all(reads)).await.map(drop)
}

/// Waits until every broker holds the journal's last state.
async fn agree(world: &World) {
    loop {
        let truth = world.witness.lock().state();
        let agrees = |position| Some(world.instance(position)?.serving()?.node().state() == truth);
        if (0..world.plan.brokers).all(|position| agrees(position) == Some(true)) {
            return;
        }
        sleep(WATCH_INTERVAL / 4).await;
    }
}

/// Waits until the bucket holds only what is needed, and nothing is written any more.
async fn come_to_rest(world: &World) {
    world.run.trace("story", format_args!("waiting for rest"));
    for _ in 0..REST_TIMEOUT.as_secs() / QUIET.as_secs() {
        let writes = world.witness.lock().writes;
        sleep(QUIET).await;
        let witness = world.witness.lock();
        if witness.writes == writes && witness.leftovers().is_empty() {
            return world.run.count("rests");
        }
    }
    let witness = world.witness.lock();
    world.run.fail(Check::Leaked, format_args!("still writing, or still holding {:?}", witness.leftovers()));
}

/// Reads the cluster from the bucket alone.
async fn replay(world: &Arc<World>) -> Result<(), BucketError> {
    let last = world.witness.lock().state().slot();
    let store = FaultyStore::new(world, &world.outside, usize::MAX);
    let bucket = Bucket::open(Arc::new(store.clone())).await?;
    let journal = Journal::new(Arc::new(bucket.ok_or_else(|| BucketError::damaged("cluster", "it is missing"))?));
    journal.bucket().find_wal(&store).await?;
    let state = journal.catch_up_cold(journal.newest_checkpoint().await?).await?.state;
    world.run.demand(state.slot() >= last, Check::Lost, format_args!("a cold replay ends at {}", state.slot()));
    world.witness.lock().check_replica("a cold replay", &state);
    audit::check(world, &journal, &state).await
}
