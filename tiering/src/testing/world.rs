//! The surroundings of a cluster: a clock, a peer link, and a store that checks every delete.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use sakia_state::proto::Process;
use sakia_state::{ObjectId, State};
use sakia_store::{Created, Listed, MemoryStore, Pages, Part, Scope, Space, Store, StoreDate, StoreError};
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::{Entry, View};
use sakia_wal::proto::CheckpointBody;
use sakia_wal::proto::{PeerReply, PeerRequest};
use sakia_wal::{Host, LinkError, Node, PeerLink};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::wait::{SECOND, soon, until};
use crate::segment::{page_range, read_page};

const LATENCY: Duration = Duration::from_millis(2);

type Peer = (Arc<Node>, Arc<Machine>);

pub struct World {
    pub store: MemoryStore,
    /// For a store that can fill up.
    pub space: Mutex<Option<Space>>,
    began: Instant,
    pub clock_shift_ms: AtomicI64,
    /// How far the brokers' clocks are from the true time.
    pub clock_error_ms: AtomicI64,
    /// The store has a `Date`, which is right.
    pub tells_time: AtomicBool,
    /// The state after every entry.
    views: Mutex<Vec<View>>,
    /// Every request, as a verb and a key.
    requests: Mutex<Vec<(&'static str, String)>>,
    /// Where delete markers lie, and how many pages they fill.
    markers: Mutex<Vec<(String, usize)>>,
    deleted_too_soon: Mutex<Vec<String>>,
    pub(super) brokers: Mutex<BTreeMap<u64, Peer>>,
    nonces: AtomicU64,
}

/// What happens to a process at one of its writes.
#[derive(Debug, Clone, Copy)]
pub struct Trap {
    /// `create` or `delete`, and how the key begins; empty for any.
    pub verb: &'static str,
    pub prefix: &'static str,
    /// How many such writes pass first.
    pub skip: usize,
    /// The write takes effect before the process stops.
    pub lands: bool,
}

/// One process's surroundings. A stopped process is one that has crashed, unless it is woken.
pub struct Machine {
    world: Arc<World>,
    pub(super) nonce: u64,
    stopped: Arc<Mutex<Option<Vec<Waker>>>>,
    pub trap: Mutex<Option<Trap>>,
}

impl World {
    pub fn new() -> Arc<World> {
        Arc::new(World {
            store: MemoryStore::default(),
            space: Mutex::default(),
            began: Instant::now(),
            clock_shift_ms: AtomicI64::new(0),
            clock_error_ms: AtomicI64::new(0),
            tells_time: AtomicBool::new(false),
            views: Mutex::new(vec![View::default()]),
            requests: Mutex::default(),
            markers: Mutex::default(),
            deleted_too_soon: Mutex::default(),
            brokers: Mutex::default(),
            nonces: AtomicU64::new(1),
        })
    }

    pub fn now_ms(&self) -> i64 {
        1_700_000_000_000 + self.began.elapsed().as_millis() as i64 + self.clock_shift_ms.load(Ordering::SeqCst)
    }

    /// The surroundings of a new process.
    pub(super) fn machine(self: &Arc<Self>) -> Arc<Machine> {
        let nonce = self.nonces.fetch_add(1, Ordering::SeqCst);
        Arc::new(Machine { world: self.clone(), nonce, stopped: Arc::default(), trap: Mutex::default() })
    }

    /// For a world that goes on from another's bucket, whose processes had the first nonces.
    pub fn skip_nonce(&self) {
        self.nonces.fetch_add(1, Ordering::SeqCst);
    }

    pub fn stop_all(&self) {
        self.brokers.lock().values().for_each(|(_, machine)| machine.stop());
    }

    /// The state after the last entry that was stored.
    pub fn state(&self) -> Arc<State> {
        self.views.lock().last().unwrap().state.clone()
    }

    pub fn keys(&self, folder: &str) -> Vec<String> {
        let listed: Vec<Listed> = self.store.list(folder).try_collect().now_or_never().unwrap().unwrap();
        listed.into_iter().map(|object| object.key).collect()
    }

    pub fn object(&self, key: &str) -> Bytes {
        self.store.get(key, Part::Whole).now_or_never().unwrap().unwrap().unwrap()
    }

    pub fn set(&self, key: &str, bytes: Option<Bytes>) {
        self.store.delete(&[key.into()]).now_or_never().unwrap().unwrap();
        bytes.into_iter().for_each(|bytes| drop(self.store.create(key, bytes).now_or_never()));
    }

    /// From now on, a listing that covers `key` first gets empty pages, a second apart. Each counts as a `wade`.
    pub fn add_delete_markers(&self, key: String, pages: usize) {
        self.markers.lock().push((key, pages));
    }

    /// The store as a process sees it.
    pub fn remote_store(self: &Arc<Self>) -> Arc<dyn Store> {
        self.machine()
    }

    pub fn holds(&self, text: &str) -> bool {
        self.keys("").iter().any(|key| String::from_utf8_lossy(&self.object(key)).contains(text))
    }

    pub fn count(&self, verb: &str, prefix: &str) -> usize {
        self.requests.lock().iter().filter(|(other, key)| *other == verb && key.starts_with(prefix)).count()
    }

    /// Waits until nothing has been written for longer than the fence trails, and then checks that nothing was deleted
    /// too soon and that the bucket holds exactly what the state needs.
    pub async fn rest(&self, foreign: &[&str]) {
        let writes = || self.count("create", "") + self.count("delete", "");
        soon(async {
            while let before = writes()
                && sleep(110 * SECOND).map(|()| writes() != before).await
            {}
        })
        .await;
        assert_eq!(*self.deleted_too_soon.lock(), Vec::<String>::new());
        let state = self.state();
        let mut needed: BTreeSet<String> = state.objects().live().map(|(object, _)| keys::object(object)).collect();
        let mut extents: Vec<_> = state.logs().flat_map(|(_, log)| log.extents().iter().cloned()).collect();
        while let Some(extent) = extents.pop() {
            needed.extend(extent.stored().map(|(object, _)| keys::object(object)));
            if let Some(page) = extent.page() {
                let Range { start, end } = page_range(page);
                let index = self.object(&keys::object(page.object()));
                extents.extend(read_page(&extent, &index[start as usize..end as usize]).unwrap());
            }
        }
        let checkpoint = frame::open(&self.object(&keys::checkpoint(state.slot())), Kind::Checkpoint).unwrap();
        let parts = checkpoint.body::<CheckpointBody>().unwrap().parts;
        needed.extend(parts.iter().filter_map(|part| part.name).map(keys::checkpoint_part));
        needed.extend(state.takeovers().chain([state.slot()]).map(keys::entry));
        needed.extend(state.members().map(|member| keys::member(member.member.nonce())));
        needed.extend([keys::CLUSTER.into(), keys::checkpoint(state.slot())]);
        needed.extend((1..=self.keys(keys::FLOORS).len() as u64).map(keys::floor));
        needed.extend((1..=state.audit().tip().objects).map(keys::audit));
        needed.extend(foreign.iter().map(|key| key.to_string()));
        assert_eq!(self.keys("").into_iter().collect::<BTreeSet<_>>(), needed);
    }

    fn follow(&self, key: &str, object: &Bytes) {
        let mut views = self.views.lock();
        if let Some(last) = views.last().filter(|last| keys::entry(last.next_slot()) == key) {
            let next = last.extend(&Entry::read(&frame::open(object, Kind::Entry).unwrap()).unwrap()).unwrap();
            views.push(next);
        }
    }

    fn check_delete(&self, key: &str) {
        let views = self.views.lock();
        let now_ms = self.now_ms();
        let last = &views.last().unwrap().state;
        let held_from = last.history_hold(now_ms).map_or(i64::MAX, |hold| hold.start_ms);
        let start_ms = held_from.min(now_ms - last.history_ms());
        let window = &views[views.iter().rposition(|view| view.state.time_ms() <= start_ms).unwrap_or(0)..];
        let needed = match Key::parse(key) {
            Some(Key::Object(object)) => {
                let in_journal = |slot| slot >= window[0].state.slot() || last.takeovers().any(|kept| kept == slot);
                window.iter().any(|view| view.state.live_bytes(object) > 0)
                    || matches!(object, ObjectId::Entry(slot) if in_journal(slot))
            }
            Some(Key::Checkpoint(slot)) => slot >= window[0].state.slot(),
            Some(Key::Member(nonce)) => last.member(nonce).is_some(),
            Some(Key::CheckpointPart(_) | Key::Snapshot(_) | Key::Probe(_)) => false,
            Some(
                Key::Cluster
                | Key::Restore
                | Key::Manifest
                | Key::Secret
                | Key::Detached
                | Key::Audit(_)
                | Key::Floor(_)
                | Key::Move(_)
                | Key::Released(_),
            )
            | None => true,
        };
        self.deleted_too_soon.lock().extend(needed.then(|| key.to_string()));
    }
}

/// Waits until the WAL holds no record.
pub async fn tiered(world: &World) {
    until(|| world.state().untiered().extents == 0).await;
    sleep(SECOND / 10).await;
}

impl Machine {
    pub fn stop(&self) {
        self.stopped.lock().get_or_insert_default();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.lock().is_some()
    }

    pub fn wake(&self) {
        let wakers = self.stopped.lock().take();
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    async fn request(&self, verb: &'static str, key: &str) {
        sleep(LATENCY).await;
        self.world.requests.lock().push((verb, key.into()));
    }

    /// Springs the trap if it is set for this moment of this write.
    async fn pass(&self, verb: &str, key: &str, landed: bool) {
        let matches =
            |trap: &mut Trap| verb.starts_with(trap.verb) && key.starts_with(trap.prefix) && trap.lands == landed;
        let due = |trap: &mut Trap| matches(trap) && trap.skip.checked_sub(1).map(|skip| trap.skip = skip).is_none();
        if self.trap.lock().take_if(due).is_some() {
            self.stop();
            tokio::task::yield_now().await;
        }
    }
}

impl Host for Machine {
    fn now_ms(&self) -> i64 {
        self.world.now_ms() + self.world.clock_error_ms.load(Ordering::SeqCst)
    }

    fn random(&self) -> u64 {
        self.nonce
    }

    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let stopped = self.stopped.clone();
        Handle::current().spawn(poll_fn(move |context| {
            if let Some(wakers) = &mut *stopped.lock() {
                wakers.push(context.waker().clone());
                return Poll::Pending;
            }
            task.poll_unpin(context)
        }));
    }
}

#[async_trait]
impl Store for Machine {
    fn date(&self) -> Option<StoreDate> {
        let now = Instant::now();
        let date = StoreDate { unix_ms: self.world.now_ms(), sent: now, received: now };
        self.world.tells_time.load(Ordering::SeqCst).then_some(date)
    }

    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.request("create", key).await;
        self.pass("create", key, false).await;
        let created = self.world.store.create(key, bytes.clone()).await?;
        if created == Created::Stored {
            self.world.follow(key, &bytes);
        }
        self.pass("create", key, true).await;
        Ok(created)
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        self.request("get", key).await;
        self.world.store.get(key, part).await
    }

    fn pages(&self, scope: Scope) -> Pages {
        let mut markers = self.world.markers.lock().clone();
        markers.retain(|(key, _)| scope.contains(key));
        let world = self.world.clone();
        let wade = move |key| {
            world.requests.lock().push(("wade", key));
            sleep(SECOND).map(|()| Ok(Vec::new()))
        };
        let empty = futures::stream::iter(markers.into_iter().flat_map(|(key, pages)| vec![key; pages]));
        Box::pin(futures::StreamExt::chain(futures::StreamExt::then(empty, wade), self.world.store.pages(scope)))
    }

    async fn space(&self) -> Result<Option<Space>, StoreError> {
        Ok(*self.world.space.lock())
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        for key in keys {
            self.request("delete", key).await;
            self.pass("delete", key, false).await;
            self.world.check_delete(key);
            self.world.store.delete(std::slice::from_ref(key)).await?;
            self.pass("delete", key, true).await;
        }
        Ok(())
    }
}

#[async_trait]
impl PeerLink for Machine {
    async fn call(&self, to: &Process, request: PeerRequest) -> Result<PeerReply, LinkError> {
        sleep(LATENCY).await;
        let peer = self.world.brokers.lock().get(&to.nonce).cloned().filter(|(_, machine)| !machine.is_stopped());
        let (node, machine) = peer.ok_or(LinkError("refused".into()))?;
        let reply = node.answer_peer(self.nonce, request).await;
        if machine.is_stopped() { Err(LinkError("reset".into())) } else { Ok(reply) }
    }
}
