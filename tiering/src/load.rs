//! Getting an object's bytes from the local tier, or else from the store. Concurrent misses share one GET.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Shared, join_all};
use parking_lot::Mutex;
use sakia_state::{ObjectId, State};
use sakia_store::{Part, joined};
use sakia_wal::Node;
use sakia_wal::bucket::{Bucket, keys};
use tokio::sync::{Semaphore, oneshot};

use crate::local::{LocalTier, ReadKind};
use crate::ranges::{Gaps, Piece, plan_gets};
use crate::trouble::{ReadError, Troubles};

/// A small GET counts as this many bytes, which bounds their number too.
const LOAD_BYTES_MIN: u64 = 128 << 10;
const LOADS_QUEUED_MAX: usize = 4096;
/// A fetch asks for its partitions one after another, and those that share an object can share a GET.
const GATHER_DELAY: Duration = Duration::from_millis(1);
/// Loads of one object seldom overlap, so the one that covers a range is among the last few that start before it.
const LOADS_SEARCHED: usize = 4;
const WHOLE: Range<u64> = 0..u64::MAX;

/// `None` means that the object is absent.
type Loaded = Result<Option<Piece>, ReadError>;
type Load = Shared<oneshot::Receiver<Loaded>>;
type Waiter = (Range<u64>, oneshot::Sender<Loaded>);

pub(crate) struct Loader {
    node: Arc<Node>,
    local: Arc<LocalTier>,
    troubles: Arc<Troubles>,
    /// One for each [`ReadKind`], so cold readers cannot starve the tail.
    pools: [Arc<Pool>; 2],
}

struct Pool {
    queue: Mutex<Queue>,
    bytes: Semaphore,
    bytes_max: u64,
}

#[derive(Default)]
struct Queue {
    /// By object, start and end.
    under_way: BTreeMap<(ObjectId, u64, u64), Load>,
    /// Those whose GETs have not been planned yet.
    gathering: BTreeMap<ObjectId, Vec<Waiter>>,
}

impl Queue {
    fn covering(&self, object: ObjectId, range: &Range<u64>) -> Option<Load> {
        let earlier = self.under_way.range((object, 0, 0)..=(object, range.start, u64::MAX)).rev();
        earlier.take(LOADS_SEARCHED).find(|((_, _, end), _)| *end >= range.end).map(|(_, load)| load.clone())
    }
}

impl Loader {
    /// At most `bytes_max` are on their way from the store.
    pub(crate) fn new(node: Arc<Node>, local: Arc<LocalTier>, troubles: Arc<Troubles>, bytes_max: usize) -> Self {
        let half = (bytes_max / 2).clamp(1, u32::MAX as usize);
        let pool = || Arc::new(Pool { queue: Mutex::default(), bytes: Semaphore::new(half), bytes_max: half as u64 });
        Loader { node, local, troubles, pools: [pool(), pool()] }
    }

    /// A whole WAL object from the store, which must cover `range`.
    pub(crate) async fn load_whole(
        &self,
        state: &State,
        object: ObjectId,
        range: &Range<u64>,
    ) -> Result<Piece, ReadError> {
        let load = self.join_or_begin(object, range, WHOLE, state.live_bytes(object), ReadKind::Tail)?;
        self.wait_for(object, range, load).await
    }

    /// A piece that covers `range`. If that takes a GET, it reads on until `ahead_to`.
    pub(crate) async fn load_cold(
        &self,
        object: ObjectId,
        range: &Range<u64>,
        ahead_to: u64,
    ) -> Result<Piece, ReadError> {
        if let Some(pieces) = self.local.read(object, range).await {
            return Ok(Piece { start: range.start, bytes: joined(&pieces) });
        }
        let load = self.join_or_begin(object, range, range.start..ahead_to.max(range.end), 0, ReadKind::Cold)?;
        self.wait_for(object, range, load).await
    }

    /// Begins what [`Loader::load_cold`] would do, and says whether that took a new GET.
    pub(crate) fn prefetch(&self, object: ObjectId, range: &Range<u64>, ahead_to: u64) -> bool {
        let coming = self.pools[ReadKind::Cold as usize].queue.lock().covering(object, range).is_some();
        let missing = !coming && !self.local.holds(object, range);
        missing && self.join_or_begin(object, range, range.start..ahead_to.max(range.end), 0, ReadKind::Cold).is_ok()
    }

    async fn wait_for(&self, object: ObjectId, range: &Range<u64>, load: Load) -> Result<Piece, ReadError> {
        match load.await.map_err(|_| ReadError::Unavailable)?? {
            Some(piece) if piece.slice(range).is_some() => Ok(piece),
            Some(_) => Err(self.damage(object, "it is cut short")),
            None => Err(self.missing(object).await),
        }
    }

    /// Only a fresh state can tell a lost object from one that was rightly collected.
    pub(crate) async fn missing(&self, object: ObjectId) -> ReadError {
        match self.node.barrier().await {
            Ok(fresh) if fresh.live_bytes(object) > 0 => {
                self.troubles.report(self.node.bucket(), object, "it is missing")
            }
            _ => ReadError::Unavailable,
        }
    }

    /// Reports an object whose bytes failed a check.
    pub(crate) fn damage(&self, object: ObjectId, reason: impl ToString) -> ReadError {
        // The copy may be at fault, or the object may be repaired: the next read asks the store again.
        self.local.forget(object);
        let ObjectId::Entry(_) = object else { return self.troubles.report(self.node.bucket(), object, reason) };
        // A collected slot can be filled again by a process that slept (R5), so here too only a fresh state can tell.
        let node = Arc::clone(&self.node);
        let troubles = Arc::clone(&self.troubles);
        let reason = reason.to_string();
        let error = ReadError::Damaged { key: keys::object(object), reason: reason.clone() };
        self.node.spawn_until_stopped(async move {
            if node.barrier().await.is_ok_and(|fresh| fresh.live_bytes(object) > 0) {
                troubles.report(node.bucket(), object, reason);
            }
        });
        error
    }

    /// Joins a load that covers `needed`, or begins one of `wanted`. `whole_bytes` is about the object's size.
    ///
    /// The GET is a task of its own, so a fetch that stops waiting for it still finds the bytes on its next try.
    fn join_or_begin(
        &self,
        object: ObjectId,
        needed: &Range<u64>,
        wanted: Range<u64>,
        whole_bytes: u64,
        kind: ReadKind,
    ) -> Result<Load, ReadError> {
        let pool = &self.pools[kind as usize];
        let mut queue = pool.queue.lock();
        if let Some(load) = queue.covering(object, needed) {
            return Ok(load);
        }
        if let Some(load) = queue.under_way.get(&(object, wanted.start, wanted.end)) {
            return Ok(load.clone());
        }
        if queue.under_way.len() >= LOADS_QUEUED_MAX {
            return Err(ReadError::Unavailable);
        }
        let (reply, answer) = oneshot::channel();
        let load = answer.shared();
        queue.under_way.insert((object, wanted.start, wanted.end), load.clone());
        let waiters = queue.gathering.entry(object).or_default();
        waiters.push((wanted, reply));
        if waiters.len() == 1 {
            let bucket = Arc::clone(self.node.bucket());
            let local = Arc::clone(&self.local);
            let getter = Getter { bucket, local, pool: Arc::clone(pool), object, whole_bytes, kind };
            self.node.spawn_until_stopped(getter.run());
        }
        Ok(load)
    }
}

/// Serves the loads of one object that were asked for together.
struct Getter {
    bucket: Arc<Bucket>,
    local: Arc<LocalTier>,
    pool: Arc<Pool>,
    object: ObjectId,
    whole_bytes: u64,
    kind: ReadKind,
}

impl Getter {
    async fn run(self) {
        if self.kind == ReadKind::Cold {
            tokio::time::sleep(GATHER_DELAY).await;
        }
        let waiters = self.pool.queue.lock().gathering.remove(&self.object).unwrap_or_default();
        let gaps = if let ObjectId::Segment(_) = self.object { Gaps::Narrow } else { Gaps::Wide };
        let spans = plan_gets(waiters, self.pool.bytes_max / 4, gaps);
        join_all(spans.into_iter().map(|(span, waiters)| self.get(span, waiters))).await;
    }

    async fn get(&self, span: Range<u64>, waiters: Vec<Waiter>) {
        let start = span.start;
        let (size, part) =
            if span == WHOLE { (self.whole_bytes, Part::Whole) } else { (span.end - start, Part::Range(span)) };
        let _room = self.pool.bytes.acquire_many(size.max(LOAD_BYTES_MIN).min(self.pool.bytes_max) as u32).await;
        let result = self.bucket.get(&keys::object(self.object), part).await;
        if let Ok(Some(bytes)) = &result {
            self.local.insert(self.object, start, std::slice::from_ref(bytes), self.kind);
        }
        let loaded = result.map(|found| found.map(|bytes| Piece { start, bytes })).map_err(|_| ReadError::Unavailable);
        for (range, reply) in waiters {
            self.pool.queue.lock().under_way.remove(&(self.object, range.start, range.end));
            let _ = reply.send(loaded.clone());
        }
    }
}
