//! What `sakia fork`, `restore`, `pin release` and `verify` do. Each attempt is a process, which the faults reach too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use sakia_archive::restore::{ForkRequest, Plan, Request};
use sakia_archive::verify::{self, Verdict};
use sakia_archive::{Archive, ArchiveError, Moment, Progress};
use sakia_state::proto::Actor;
use sakia_store::{MemoryStore, Part, Store};
use sakia_wal::bucket::BucketError;
use sakia_wal::journal::{Journal, View};
use tokio::time::timeout;

use crate::process::{Process, Unwatched};
use crate::run::Check;
use crate::surroundings::{FaultyStore, Role};
use crate::world::World;

#[derive(Debug, Clone, Default)]
pub(super) struct Order {
    pub is_fork: bool,
    pub entry: Option<u64>,
    pub cut: Option<String>,
    pub topics: BTreeSet<String>,
}

/// A new cluster's store.
pub(super) struct Made {
    /// The source's entry that it is of.
    pub entry: u64,
    pub pin: Option<String>,
    pub objects: BTreeMap<String, Bytes>,
    pub first: View,
}

/// Repeats a command until it is neither killed nor let down by the store.
async fn repeat<T>(
    world: &Arc<World>,
    name: &str,
    command: impl AsyncFn(Arc<Archive>) -> Result<T, ArchiveError>,
) -> Result<T, ArchiveError> {
    loop {
        let process = Process::new(&world.run, name);
        let position = world.run.dice.within(0..world.plan.brokers as u64) as usize;
        let store = FaultyStore::new(world, &process, position).in_role(Role::Pinner);
        let attempt = async {
            let archive = Archive::open(Arc::new(store.clone()), Arc::new(process.clone())).await?;
            archive.bucket().find_wal(&store).await?;
            command(Arc::new(archive)).await
        };
        // A command makes some dozens of requests, one after another.
        let is_interrupted = !world.healed.is_cancelled() && world.run.dice.percent(40);
        let life = world.run.dice.millis(0..60 * world.plan.store_latency_ms);
        let answer = timeout(if is_interrupted { life } else { Duration::MAX }, process.govern(attempt)).await;
        process.kill();
        match answer.ok().flatten() {
            None | Some(Err(ArchiveError::Bucket(BucketError::Store(_) | BucketError::WalMoved { .. }))) => {
                world.run.count("commands repeated");
                world.run.wait(100..1000).await;
            }
            Some(result) => return result,
        }
    }
}

pub(super) async fn make(source: &Arc<World>, order: &Order) -> Result<Made, ArchiveError> {
    let target: Arc<dyn Store> = Arc::<MemoryStore>::default();
    let fork = ForkRequest { store: source.address(), ..ForkRequest::default() };
    let command = async |archive| {
        let Order { is_fork, entry, cut, topics } = order.clone();
        let moment = entry.map(|entry| (Moment::Entry(entry), entry.to_string()));
        let request = Request { moment, cut, topics, is_fork, ..Request::default() };
        let plan = Plan::new(archive, Arc::clone(&target), request, &Unwatched).await?;
        let progress: Arc<dyn Progress> = Arc::new(Unwatched);
        let pin = match is_fork {
            true => plan.fork(&fork, Arc::clone(&target), &progress).await?.1,
            false => plan.run(Arc::clone(&target), None, &progress).await.map(|_| None)?,
        };
        Ok((plan.entry().unwrap_or_default().0, pin))
    };
    let (entry, pin) = repeat(source, "forker", command).await?;
    let mut objects = BTreeMap::new();
    for listed in target.list("").try_collect::<Vec<_>>().await? {
        objects.extend(target.get(&listed.key, Part::Whole).await?.map(|object| (listed.key, object)));
    }
    let first = Archive::open(target, Arc::new(source.outside.clone())).await?.head().await?;
    Ok(Made { entry, pin, objects, first })
}

pub(super) async fn release(world: &Arc<World>, pin: &str) {
    let command = async |archive: Arc<Archive>| {
        Ok(Journal::new(Arc::clone(archive.bucket())).release_pin(pin, Some(&Actor::default())).await?)
    };
    if let Err(error) = repeat(world, "releaser", command).await {
        world.run.fail(Check::Broke, format_args!("{pin} cannot be released: {error}"));
    }
}

/// For a cluster whose faults have ended.
pub(super) async fn verify(world: &Arc<World>) {
    let command = async |archive: Arc<Archive>| {
        let progress: Arc<dyn Progress> = Arc::new(Unwatched);
        let report = verify::verify(&archive, &verify::Request::default(), &progress).await;
        Ok((report.verdict() == Verdict::Sound, format!("{:?} {:?}", report.damage, report.unread)))
    };
    let (is_sound, found) = repeat(world, "verifier", command).await.unwrap_or_else(|error| (false, error.to_string()));
    world.run.demand(is_sound, Check::Dangling, format_args!("verify finds in {}: {found}", world.address()));
}
