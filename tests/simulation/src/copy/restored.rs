//! R17: a restored copy keeps every record through a takeover and a wrong clock, until its grace period is ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use sakia_archive::restore::{Plan, Request};
use sakia_archive::{Archive, ArchiveError, Progress};
use sakia_state::proto::{
    Actor, Compacted, RegisterSchema, SchemaCommand, SchemaVersion, StoredSchema, WalMoved, command,
    governance_command, schema_command, share_run,
};
use sakia_state::{GRACE_MS, Offset, PartitionId, State};
use sakia_store::{MemoryStore, Store, StoreError};
use sakia_wal::Node;
use sakia_wal::bucket::{WalStores, keys};
use tokio::time::{sleep, timeout};

use super::StoreCopy;
use crate::conditions::STORES;
use crate::judge::{SHARE_GROUP, check_inherited, is_frozen};
use crate::process::Unwatched;
use crate::run::Check;
use crate::world::World;

/// Longer than any topic's retention, and than the jobs take to act on it.
const SERVICE: Duration = Duration::from_secs(16);
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(40);
const RESTORE_ATTEMPTS: u32 = 8;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The copy of the store has the objects of them all.
struct CopiedWal {
    store: Arc<MemoryStore>,
    is_lost: bool,
}

#[async_trait::async_trait]
impl WalStores for CopiedWal {
    async fn open(&self, _: &WalMoved, is_present: bool) -> Result<Arc<dyn Store>, StoreError> {
        Ok(if is_present && self.is_lost { Arc::<MemoryStore>::default() } else { self.store.clone() })
    }
}

pub(super) async fn serve_through_grace(world: &Arc<World>) {
    let World { run, plan, witness, .. } = &**world;
    if witness.lock().list(keys::JOURNAL).is_empty() {
        return;
    }
    let copy = StoreCopy::new(world, true, plan.tier_interval);
    let mut attempts = 0..RESTORE_ATTEMPTS;
    let restored = loop {
        match copy.restore().await {
            Ok(Some(restored)) => break restored,
            Ok(None) if attempts.next().is_some() => sleep(plan.tier_interval).await,
            Ok(None) => return,
            Err(error) => return run.fail(Check::Broke, format_args!("a restore failed: {error}")),
        }
    };
    let instances = [copy.start(0), copy.start(1)];
    let clock_error_ms = run.dice.pick(&[0, 0, 2 * GRACE_MS, -2 * GRACE_MS]);
    run.dice.pick(&instances).process.set_clock_error(clock_error_ms);
    if let Some(brokers) = copy.started(&instances).await {
        run.wait(0..SERVICE.as_millis() as u64 / 2).await;
        let sequencer = usize::from(brokers[1].node().state().is_sequencer(instances[1].nonce));
        instances[sequencer].process.kill();
        let node = brokers[1 - sequencer].node();
        let is_kept = timeout(SERVICE, until(node, |state| kept(state) != restored)).await.is_err();
        run.demand(is_kept, Check::Lost, format_args!("a restored copy has expired or compacted records"));
        let has_taken_over = node.state().is_sequencer(node.nonce());
        run.demand(has_taken_over || !is_kept, Check::Stuck, format_args!("nobody took over on a copy"));
        if plan.registrars > 0 {
            let _ = timeout(SERVICE, register_schema(world, node)).await;
        }
        if clock_error_ms != 0 {
            run.count("grace periods with a wrong clock");
        } else if !all_expired(&node.state()) || node.state().freezes().next().is_some() {
            let expiry = async {
                if !node.state().policy().approvers.is_empty() {
                    let reset = command::Kind::from(governance_command::Kind::Reset(true));
                    let _ = node.submit(reset.by(Actor::default())).await;
                }
                let _ = node.submit(command::Kind::end_grace().by(Actor::default())).await;
                until(node, all_expired).await;
                // Frozen topics get the time in which the others have expired.
                if node.state().freezes().next().is_some() {
                    sleep(SERVICE / 2).await;
                }
            };
            let has_expired = timeout(EXPIRY_TIMEOUT, expiry).await.is_ok();
            run.demand(has_expired, Check::Leaked, format_args!("a copy keeps records after its grace period"));
            run.count("grace periods ended");
            let state = node.state();
            let frozen = |all: Kept| all.into_iter().filter(|(partition, _)| is_in_freeze(&state, *partition));
            run.demand(frozen(kept(&state)).eq(frozen(restored)), Check::Frozen, format_args!("a frozen copy expires"));
        }
    }
    instances.iter().for_each(|instance| instance.process.kill());
}

/// The source must not give the copy's new id, neither before the copy's moment nor after it.
async fn register_schema(world: &World, node: &Node) -> Option<()> {
    const NAME: &str = "copy";
    let schema = StoredSchema { text: NAME.into(), digest: NAME.into(), ..StoredSchema::default() };
    let kind = schema_command::Kind::Register(RegisterSchema { schema: Some(schema), ..RegisterSchema::default() });
    let basis = node.state().schemas().basis(NAME, &[]);
    let register = SchemaCommand { subject: NAME.into(), basis, holder: 0, kind: Some(kind) };
    node.execute(command::Kind::Schema(register).by(Actor::default())).await.ok()?;
    let id = node.state().schemas().version(NAME, 1)?.id;
    world.schemas.lock().found(id.into(), NAME);
    world.run.count("schemas registered in a copy");
    Some(())
}

fn versions(state: &State) -> Vec<(&SchemaVersion, Option<&Arc<StoredSchema>>)> {
    let schemas = state.schemas();
    schemas.subjects().flat_map(|subject| schemas.versions(subject)).map(|it| (it, schemas.by_id(it.id))).collect()
}

/// Each start offset, and the delivery count of each offset that is not finished, and whether it is given up.
type ShareProgress = Vec<(PartitionId, Option<Offset>, Vec<(i64, u32, bool)>)>;

/// By the logs of `copy`, which lack what retention has taken since its moment.
fn share_progress(state: &State, copy: &State) -> ShareProgress {
    let queues = state.queues(SHARE_GROUP).map(|(partition, queue)| {
        let offsets = queue.runs().flat_map(|run| {
            let is_given_up = queue.dying().any(|dying| dying == run);
            (run.base..run.end).map(move |offset| (offset, run.deliveries, is_given_up))
        });
        (partition, copy.log(partition).map(|log| queue.start(log)), offsets.collect())
    });
    queues.collect()
}

/// Where each partition starts, and how far it has been compacted. One that is whole is left out, since a dead letter
/// may begin a new one.
type Kept = BTreeMap<PartitionId, (Offset, Compacted)>;

fn kept(state: &State) -> Kept {
    let all = state.logs().map(|(partition, log)| (partition, (log.start(), state.compacted(partition))));
    all.filter(|(_, kept)| *kept != Default::default()).collect()
}

fn is_in_freeze(state: &State, partition: PartitionId) -> bool {
    state.topic_of(partition).is_some_and(|topic| is_frozen(state, &topic.name))
}

fn all_expired(state: &State) -> bool {
    let expires = |partition: PartitionId| {
        let retention_ms = state.topic(partition.topic).and_then(|topic| topic.settings.retention_ms);
        retention_ms.is_some_and(|retention_ms| retention_ms < SERVICE.as_millis() as i64)
            && !is_in_freeze(state, partition)
    };
    state.logs().all(|(partition, log)| !expires(partition) || log.start() == log.end())
}

async fn until(node: &Node, holds: impl Fn(&State) -> bool) {
    while !holds(&node.state()) {
        sleep(WATCH_INTERVAL).await;
    }
}

impl StoreCopy {
    /// If there is a WAL store, it is usually lost. `None` if nothing can be restored at this moment.
    async fn restore(&self) -> Result<Option<Kept>, ArchiveError> {
        let World { run, witness, .. } = &*self.world;
        if !witness.lock().are_moves_recorded() {
            return Ok(None);
        }
        let without_wal = witness.lock().wal_store() > 0 && run.dice.percent(85);
        let source = StoreCopy::new(&self.world, true, self.tier_interval);
        source.take().await;
        let host = Arc::new(self.world.outside.clone());
        let owner = (1..STORES).find_map(|store| witness.lock().get_in(store, keys::OWNER));
        OptionFuture::from(owner.map(|owner| source.store.create(keys::OWNER, owner))).await.transpose()?;
        let stores = CopiedWal { store: source.store.clone(), is_lost: without_wal };
        let source = Arc::new(Archive::open(source.store.clone(), host.clone()).await?);
        let is_found = source.bucket().find_wal(&stores).await.is_ok();
        run.demand(is_found != without_wal, Check::Broke, format_args!("a WAL is found: {is_found}"));
        let progress: Arc<dyn Progress> = Arc::new(Unwatched);
        let plan = match Plan::new(
            source,
            self.store.clone(),
            Request { without_wal, ..Request::default() },
            &Unwatched,
        )
        .await
        {
            // Tiering has not caught up with any checkpoint yet.
            Err(ArchiveError::Refused(_)) if without_wal => return Ok(None),
            plan => plan?,
        };
        plan.run(self.store.clone(), None, &progress).await?;
        let copy = Archive::open(self.store.clone(), host).await?.head().await?.state;
        let moment = witness.lock().state_at(plan.entry().unwrap_or_default().0);
        run.demand(versions(&copy) == versions(&moment), Check::Lost, format_args!("a copy has other schemas"));
        check_inherited(run, &moment, &copy);
        let is_lent =
            |state: &State| state.queues(SHARE_GROUP).any(|(_, it)| it.runs_of(share_run::Kind::Acquired).count() > 0);
        let [here, there] = [&copy, &moment].map(|state| share_progress(state, &copy));
        run.demand(here == there && !is_lent(&copy), Check::Lost, format_args!("a copy has {here:?} of {there:?}"));
        if is_lent(&moment) {
            run.count("restores with records lent");
        }
        if without_wal {
            let truth = moment.without_open_work(|_| true);
            let ends = |state: &State| state.logs().map(|(partition, log)| (partition, log.end())).collect::<Vec<_>>();
            run.demand(
                truth.is_ok_and(|truth| ends(&truth) == ends(&copy)),
                Check::Lost,
                format_args!("a copy is of no moment"),
            );
            run.count("restores without the WAL");
        }
        Ok(Some(kept(&copy)))
    }
}
