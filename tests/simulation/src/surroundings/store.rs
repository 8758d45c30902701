//! One process's way to the store: slow, failing, losing replies, and letting writes land long after they were given up.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream;
use parking_lot::Mutex;
use sakia_state::proto::WalMoved;
use sakia_store::{Created, MemoryStore, Pages, Part, Scope, Space, Store, StoreDate, StoreError};
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, ParentStores, WalStores};
use sakia_wal::proto::{FloorBody, Parent};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::conditions::{Ambush, Spell, Target, Weather, store_at};
use crate::judge::entry_in;
use crate::plan::{Fault, Sabotage};
use crate::process::Process;
use crate::run::Check;
use crate::world::World;

const DISK_BYTES: u64 = 1 << 40;
const SNAPSHOT_DELAY_MS_MAX: u64 = 12_000;
const MISSING_SLOT_CACHED_FOR: Duration = Duration::from_secs(2);
const FLOOR_HELD_BACK_FOR: Duration = Duration::from_secs(20);

/// What becomes of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Served,
    Slow,
    SlightlySlow,
    Straggling,
    Refused,
    Swallowed,
    ReplyLost,
    /// The caller gets an error or nothing, and the request takes effect much later.
    Late,
    /// A create meets another in flight: "already exists", with nothing stored.
    Conflict,
}

/// How long a broker waits for a page of a listing, and how long `sakia fork` may for any read.
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);
const PINNER_READ_TIMEOUT: Duration = Duration::from_secs(240);

/// What a process is to the cluster whose store it uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Own,
    /// It is a fork's, and only reads.
    Reader,
    /// It makes or releases the pin of a fork.
    Pinner,
}

#[derive(Clone)]
pub(crate) struct FaultyStore {
    world: Arc<World>,
    process: Process,
    position: usize,
    store: usize,
    role: Role,
    missing_since: Arc<Mutex<BTreeMap<String, Instant>>>,
}

fn failure() -> StoreError {
    StoreError::Transient("an injected failure".into())
}

impl FaultyStore {
    pub fn new(world: &Arc<World>, process: &Process, position: usize) -> Self {
        FaultyStore {
            world: Arc::clone(world),
            process: process.clone(),
            position,
            store: 0,
            role: Role::Own,
            missing_since: Arc::default(),
        }
    }

    /// The same process's way to another store.
    pub fn beside(&self, store: usize) -> Self {
        FaultyStore { store, ..self.clone() }
    }

    pub fn in_role(self, role: Role) -> Self {
        FaultyStore { role, ..self }
    }

    /// A fork never writes to its parent's objects, and never deletes one.
    fn check_role(&self, key: &str, folders: &[&str]) {
        let may = self.role == Role::Own || (self.role == Role::Pinner && folders.iter().any(|it| key.starts_with(it)));
        let detail = format_args!("{} changes {key} in a parent", self.process.name);
        self.world.run.demand(may, Check::Dangling, detail);
    }

    /// A floor as it would be with no pins, if that is the sabotage.
    fn without_pins(&self, key: &str, object: Bytes) -> Bytes {
        let hides = self.world.plan.sabotage == Some(Sabotage::HidePins) && self.role == Role::Own;
        let stripped = || {
            let opened = frame::open(&object, Kind::Floor).ok()?;
            let body = FloorBody { pins: Vec::new(), ..opened.body().ok()? };
            Some(Bucket::of(Arc::new(self.clone()), opened.cluster_id().ok()?).seal(Vec::new(), Kind::Floor, &body))
        };
        (hides && key.starts_with(keys::FLOORS)).then(stripped).flatten().unwrap_or(object)
    }

    fn weather(&self) -> Option<Weather> {
        let is_ours = |spell: &&Spell| spell.position == self.position && spell.store.is_none_or(|it| it == self.store);
        self.world.weather.lock().iter().rfind(is_ours).map(|spell| spell.weather)
    }

    fn fate(&self, writes: bool) -> Fate {
        use Fate::*;
        let dice = &self.world.run.dice;
        match self.weather() {
            Some(Weather::Flaky(percent)) if dice.percent(percent) => match writes {
                true => dice.pick(&[Slow, Refused, Refused, Swallowed, ReplyLost, ReplyLost, Late, Late, Conflict]),
                false => dice.pick(&[Slow, Slow, Refused, Refused, Refused, Refused, Refused, Swallowed]),
            },
            Some(Weather::Slow) => Slow,
            Some(Weather::SlowWrites) if writes => SlightlySlow,
            Some(Weather::Straggling) if !writes && dice.percent(4) => Straggling,
            Some(Weather::Refusing) => Refused,
            Some(Weather::RefusingWrites) if writes => Refused,
            Some(Weather::Silent) => Swallowed,
            Some(Weather::HoldingWrites) if writes => Late,
            _ => Served,
        }
    }

    /// The time of one direction.
    fn leg(&self, fate: Fate) -> Duration {
        let longest_ms = match fate {
            Fate::Slow => 1200,
            Fate::SlightlySlow => 300,
            _ => self.world.plan.store_latency_ms,
        };
        self.world.run.dice.millis(1..longest_ms + 1)
    }

    async fn read<T>(&self, is_listing: bool, effect: impl FnOnce() -> T) -> Result<T, StoreError> {
        let fate = self.fate(false);
        sleep(self.leg(fate)).await;
        match fate {
            Fate::Refused => return Err(failure()),
            Fate::Swallowed => {
                match self.role {
                    Role::Pinner => self.world.run.lose_read(PINNER_READ_TIMEOUT),
                    _ if is_listing => self.world.run.lose_read(LISTING_TIMEOUT),
                    _ => {}
                }
                return pending().await;
            }
            Fate::Straggling => self.world.run.wait(1000..4500).await,
            _ => {}
        }
        let result = effect();
        sleep(self.leg(fate)).await;
        Ok(result)
    }

    /// Once sent, a write does not depend on its caller. `None` is a conflict.
    async fn write<T: Send + 'static>(
        &self,
        is_target: impl Fn(Target) -> bool,
        effect: impl FnOnce(&World) -> T + Send + 'static,
    ) -> Result<Option<T>, StoreError> {
        let world = Arc::clone(&self.world);
        let run = &self.world.run;
        let ambush = world.ambush.lock().take_if(|ambush| is_target(ambush.target));
        if let Some(Ambush { target, sleep: Some(length) }) = ambush {
            run.count(if target == Target::Takeover { "candidates put to sleep" } else { "writers put to sleep" });
            world.pause(&self.process, length);
            tokio::task::yield_now().await;
        }
        let fate = self.fate(true);
        let (reply, answer) = oneshot::channel();
        if !matches!(fate, Fate::Refused | Fate::Swallowed | Fate::Conflict) {
            let late_ms = if run.dice.percent(50) { 50..3000 } else { 3000..40_000 };
            let delay = if fate == Fate::Late { run.dice.millis(late_ms) } else { self.leg(fate) };
            self.world.outside.start(async move {
                sleep(delay).await;
                let _ = reply.send(effect(&world));
            });
        }
        if let Some(Ambush { sleep: None, .. }) = ambush {
            run.count("writers killed");
            self.process.kill();
            return pending().await;
        }
        let result = match fate {
            Fate::Served | Fate::Slow | Fate::SlightlySlow | Fate::Straggling => {
                answer.await.map(Some).map_err(|_| failure())
            }
            Fate::Conflict => Ok(None),
            Fate::Refused => Err(failure()),
            Fate::Swallowed => pending().await,
            Fate::ReplyLost | Fate::Late => {
                run.count(if fate == Fate::Late { "late writes" } else { "lost replies" });
                if run.dice.percent(30) { pending().await } else { Err(failure()) }
            }
        };
        sleep(self.leg(fate)).await;
        result
    }

    /// Whether the sabotage makes this process take an object for absent.
    fn is_hidden(&self, key: &str, exists: bool) -> bool {
        let mut missing_since = self.missing_since.lock();
        match self.world.plan.sabotage {
            Some(Sabotage::HideFloors) => key.starts_with(keys::FLOORS) && self.process.has_slept(),
            Some(Sabotage::CacheMissingSlots) if key.starts_with(keys::JOURNAL) => {
                if !exists {
                    missing_since.insert(key.into(), Instant::now());
                }
                missing_since.get(key).is_some_and(|since| since.elapsed() < MISSING_SLOT_CACHED_FOR)
            }
            _ => false,
        }
    }
}

#[async_trait]
impl WalStores for FaultyStore {
    async fn open(&self, moved: &WalMoved, _: bool) -> Result<Arc<dyn Store>, StoreError> {
        Ok(Arc::new(self.beside(store_at(&moved.store))))
    }

    fn parents(&self) -> Option<Arc<dyn ParentStores>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl ParentStores for FaultyStore {
    async fn open(&self, parent: &Parent, to_write: bool) -> Result<(Arc<dyn Store>, Box<dyn WalStores>), StoreError> {
        let ancestors = self.world.ancestors.iter().filter(|_| !self.world.orphaned.is_cancelled());
        let Some(world) = ancestors.chain([&self.world]).find(|it| it.address() == parent.store) else {
            return Ok((Arc::<MemoryStore>::default(), Box::new(self.clone())));
        };
        let role = if to_write { Role::Pinner } else { Role::Reader };
        let store = FaultyStore::new(world, &self.process, self.position).in_role(role);
        Ok((Arc::new(store.clone()), Box::new(store)))
    }
}

#[async_trait]
impl Store for FaultyStore {
    fn date(&self) -> Option<StoreDate> {
        let unix_ms = (self.world.run.now_ms() + self.world.clock_error_ms("")) / 1000 * 1000;
        let now = Instant::now();
        self.world.clocks.lock().store_tells_time.then_some(StoreDate { unix_ms, sent: now, received: now })
    }

    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.check_role(key, &[keys::FLOORS, keys::CHECKPOINTS, keys::PROBES]);
        // A floor races a pin only while its snapshot is on its way. The key decides, so that a hedge is no faster.
        if let Some(Key::Snapshot(name)) = Key::parse(key).filter(|_| !self.world.healed.is_cancelled())
            && name.nonce.is_multiple_of(4)
        {
            sleep(Duration::from_millis(name.nonce % SNAPSHOT_DELAY_MS_MAX)).await;
        }
        let holds_records = [keys::WAL, keys::SEGMENTS].iter().any(|folder| key.starts_with(folder));
        if holds_records && self.weather() == Some(Weather::Full) {
            sleep(self.leg(Fate::Refused)).await;
            return Err(failure());
        }
        let is_target = |target| match target {
            Target::Takeover => entry_in(&bytes).is_some_and(|entry| entry.is_takeover()),
            Target::Create(folder) => key.starts_with(folder),
            Target::Delete => false,
        };
        let name = Arc::clone(&self.process.name);
        let owned_key = key.to_owned();
        let object = bytes.clone();
        let store = self.store;
        let effect = move |world: &World| world.witness.lock().create_in(store, &name, &owned_key, object);
        if self.world.plan.sabotage == Some(Sabotage::DeleteBeforeFloor) && key.starts_with(keys::FLOORS) {
            self.world.later(FLOOR_HELD_BACK_FOR, |world| _ = effect(world));
            return Ok(Created::Stored);
        }
        let created = self.write(is_target, effect).await;
        let created = created.map(|created| created.unwrap_or(Created::AlreadyExists));
        match (self.world.plan.sabotage.filter(|_| key.starts_with(keys::JOURNAL)), created) {
            (Some(Sabotage::TrustUnknownPut), Err(_)) => Ok(Created::Stored),
            (Some(Sabotage::TrustExistingSlot), Ok(_)) => Ok(Created::Stored),
            (_, created) => created,
        }
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let object = self.read(false, || {
            let object = self.world.witness.lock().get_in(self.store, key);
            let object = if self.is_hidden(key, object.is_some()) { None } else { object };
            self.world.run.trace(&self.process.name, format_args!("GET {key}: {}", object.is_some()));
            object
        });
        Ok(object.await?.map(|object| cut(&self.without_pins(key, object), &part)))
    }

    /// In bad weather the keys lie behind empty pages, as they do behind a versioned bucket's delete markers.
    fn pages(&self, scope: Scope) -> Pages {
        let next = async |listing: Option<(FaultyStore, Scope)>| {
            let Some((store, scope)) = listing else { return Ok(None) };
            if store.weather().is_some() && store.world.run.dice.percent(40) {
                store.world.run.count("empty pages");
                return Ok(Some((store.read(true, Vec::new).await?, Some((store, scope)))));
            }
            let mut listed =
                store.read(true, || store.world.witness.lock().list_in(store.store, scope.enclosing_folder())).await?;
            listed.retain(|listed| scope.contains(&listed.key));
            listed.sort_by_cached_key(|_| store.world.run.dice.roll());
            Ok(Some((listed, None)))
        };
        stream::try_unfold(Some((self.clone(), scope)), next).boxed()
    }

    async fn space(&self) -> Result<Option<Space>, StoreError> {
        let free_bytes = if self.weather() == Some(Weather::Full) { 0 } else { DISK_BYTES };
        Ok(self.world.plan.faults.contains(&Fault::StoreAway).then_some(Space { free_bytes, total_bytes: DISK_BYTES }))
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        keys.iter().for_each(|key| self.check_role(key, &[keys::PROBES]));
        let name = Arc::clone(&self.process.name);
        let mut keys = keys.to_vec();
        if self.world.plan.sabotage == Some(Sabotage::DeleteTakeovers) {
            keys.extend(self.world.witness.lock().takeovers_below_floor());
        }
        // A bulk delete can fail for some of its keys.
        let dice = &self.world.run.dice;
        let is_partial = matches!(self.weather(), Some(Weather::Flaky(percent)) if dice.percent(percent));
        if is_partial {
            self.world.run.count("partial deletes");
            keys.retain(|_| dice.percent(50));
        }
        let store = self.store;
        let effect = move |world: &World| world.witness.lock().delete(store, &name, &keys);
        self.write(|target| target == Target::Delete, effect).await?.filter(|()| !is_partial).ok_or_else(failure)
    }
}

fn cut(object: &Bytes, part: &Part) -> Bytes {
    let inside = |position: u64| object.len().min(position as usize);
    match part {
        Part::Whole => object.clone(),
        Part::Range(range) => object.slice(inside(range.start)..inside(range.end.max(range.start))),
        Part::Suffix(length) => object.slice(object.len() - inside(*length)..),
    }
}
