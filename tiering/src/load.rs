//! Getting an extent's bytes from the first place that has them. Concurrent misses share one GET.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Shared, join_all};
use parking_lot::Mutex;
use sakia_kernels::storage::{ByteRange, diskless_span_extension};
use sakia_state::{Extent, ObjectId, State, WalSource};
use sakia_store::Part;
use sakia_wal::bucket::{Bucket, keys};
use tokio::sync::{Semaphore, oneshot};

use crate::local::Share;
use crate::{LocalTier, Tiers};

/// An object this young has tail readers for its other partitions too, so it is fetched whole.
const RECENT_MS: i64 = 10_000;
/// A small GET counts as this many bytes, which bounds their number too.
const LOAD_BYTES_MIN: u64 = 128 << 10;
const LOADS_QUEUED_MAX: usize = 4096;
/// Reading this many unwanted bytes costs about as much as one more GET.
pub(crate) const GAP_BYTES_MAX: u64 = 256 << 10;
/// A fetch asks for its partitions one after another, and those that share an object can share a GET.
const GATHER: Duration = Duration::from_millis(1);
/// Loads of one object seldom overlap, so the one that covers a range is among the last few that start before it.
const LOADS_SEARCHED: usize = 4;
const WHOLE: Range<u64> = 0..u64::MAX;

/// Why records could not be read. Either way the client should try again (R10).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the store is slow or away")]
    Unavailable,
    #[error("object {key} is damaged: {reason}")]
    Damaged { key: String, reason: String },
}

impl ReadError {
    /// Reports damage to the operator as well.
    pub(crate) fn damaged(object: ObjectId, reason: impl ToString) -> Self {
        let (key, reason) = (keys::object(object), reason.to_string());
        metrics::counter!("sakia_damaged_reads_total").increment(1);
        tracing::error!(key, reason, "an object is damaged; put it back from a backup or from an older version of it");
        ReadError::Damaged { key, reason }
    }
}

/// Unchecked bytes of an object, from `start` on.
#[derive(Debug, Clone, Default)]
pub(crate) struct Piece {
    pub start: u64,
    pub bytes: Bytes,
}

impl Piece {
    pub(crate) fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, end) = (range.start.checked_sub(self.start)? as usize, range.end.checked_sub(self.start)? as usize);
        (start <= end && end <= self.bytes.len()).then(|| self.bytes.slice(start..end))
    }

    /// As much of the range as there is.
    pub(crate) fn slice_present(&self, range: &Range<u64>) -> Bytes {
        let end = range.end.min(self.start + self.bytes.len() as u64);
        self.slice(&(range.start..end)).unwrap_or_default()
    }
}

/// `None` means that the object is absent.
type Loaded = Result<Option<Piece>, ReadError>;
type Load = Shared<oneshot::Receiver<Loaded>>;
type Waiter = (Range<u64>, oneshot::Sender<Loaded>);

/// Each share of the local tier has a pool of its own, so cold readers cannot starve the tail.
pub(crate) struct Loads {
    pools: [Pool; 2],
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

impl Loads {
    pub(crate) fn new(bytes_max: usize) -> Self {
        let half = (bytes_max / 2).clamp(1, u32::MAX as usize);
        let pool = || Pool { queue: Mutex::default(), bytes: Semaphore::new(half), bytes_max: half as u64 };
        Loads { pools: [pool(), pool()] }
    }
}

impl Tiers {
    /// The unchecked bytes of a WAL extent.
    pub(crate) async fn load(&self, state: &State, extent: &Extent, source: &WalSource) -> Result<Bytes, ReadError> {
        let (object, range) = (source.object, source.position..source.position + source.length);
        let piece = match self.local.read(object, &range).await {
            Some(bytes) => return Ok(bytes),
            None if self.node.host().now_ms().saturating_sub(extent.committed_ms) < RECENT_MS => {
                match self.load_from_zone(state, object, &range).await {
                    Some(bytes) => return Ok(bytes),
                    None => self.load_whole(state, object, &range).await?,
                }
            }
            None => self.load_cold(object, &range, range.end).await?,
        };
        piece.slice(&range).ok_or(ReadError::Unavailable)
    }

    /// A whole WAL object from the store, which must cover `range`.
    pub(crate) async fn load_whole(
        &self,
        state: &State,
        object: ObjectId,
        range: &Range<u64>,
    ) -> Result<Piece, ReadError> {
        let load = self.share_get(object, range, WHOLE, state.live_bytes(object), Share::Tail)?;
        self.arrival(object, range, load).await
    }

    /// A piece that covers `range`. If that takes a GET, it reads on until `ahead_to`.
    pub(crate) async fn load_cold(
        &self,
        object: ObjectId,
        range: &Range<u64>,
        ahead_to: u64,
    ) -> Result<Piece, ReadError> {
        if let Some(bytes) = self.local.read(object, range).await {
            return Ok(Piece { start: range.start, bytes });
        }
        let load = self.share_get(object, range, range.start..ahead_to.max(range.end), 0, Share::Cold)?;
        self.arrival(object, range, load).await
    }

    /// Begins what [`Tiers::load_cold`] would do, and says whether that took a new GET.
    pub(crate) fn prefetch(&self, object: ObjectId, range: &Range<u64>, ahead_to: u64) -> bool {
        let coming = self.loads.pools[Share::Cold as usize].queue.lock().covering(object, range).is_some();
        let missing = !coming && !self.local.holds(object, range);
        missing && self.share_get(object, range, range.start..ahead_to.max(range.end), 0, Share::Cold).is_ok()
    }

    async fn arrival(&self, object: ObjectId, range: &Range<u64>, load: Load) -> Result<Piece, ReadError> {
        match load.await.map_err(|_| ReadError::Unavailable)?? {
            Some(piece) if piece.slice(range).is_some() => Ok(piece),
            Some(_) => Err(self.damage(object, "it is cut short")),
            None => Err(self.missing(object).await),
        }
    }

    /// Only a fresh state can tell a lost object from one that was rightly collected.
    pub(crate) async fn missing(&self, object: ObjectId) -> ReadError {
        match self.node.barrier().await {
            Ok(fresh) if fresh.live_bytes(object) > 0 => self.note_damage(object, "it is missing"),
            _ => ReadError::Unavailable,
        }
    }

    pub(crate) fn damage(&self, object: ObjectId, reason: impl ToString) -> ReadError {
        // The copy may be at fault, or the object may be repaired: the next read asks the store again.
        self.local.forget(object);
        self.note_damage(object, reason)
    }

    /// Joins a load that covers `needed`, or begins one of `wanted`. `whole_bytes` is about the object's size.
    ///
    /// The GET is a task of its own, so a fetch that stops waiting for it still finds the bytes on its next try.
    fn share_get(
        &self,
        object: ObjectId,
        needed: &Range<u64>,
        wanted: Range<u64>,
        whole_bytes: u64,
        share: Share,
    ) -> Result<Load, ReadError> {
        let mut queue = self.loads.pools[share as usize].queue.lock();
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
            let (bucket, local, loads) =
                (Arc::clone(self.node.bucket()), Arc::clone(&self.local), Arc::clone(&self.loads));
            self.node.spawn_until_stopped(Getter { bucket, local, loads, object, whole_bytes, share }.run());
        }
        Ok(load)
    }
}

/// Serves the loads of one object that were asked for together.
struct Getter {
    bucket: Arc<Bucket>,
    local: Arc<LocalTier>,
    loads: Arc<Loads>,
    object: ObjectId,
    whole_bytes: u64,
    share: Share,
}

impl Getter {
    async fn run(self) {
        if self.share == Share::Cold {
            tokio::time::sleep(GATHER).await;
        }
        let pool = &self.loads.pools[self.share as usize];
        let waiters = pool.queue.lock().gathering.remove(&self.object).unwrap_or_default();
        let spans = plan_gets(waiters, pool.bytes_max / 4);
        join_all(spans.into_iter().map(|(span, waiters)| self.get(pool, span, waiters))).await;
    }

    async fn get(&self, pool: &Pool, span: Range<u64>, waiters: Vec<Waiter>) {
        let start = span.start;
        let (size, part) =
            if span == WHOLE { (self.whole_bytes, Part::Whole) } else { (span.end - start, Part::Range(span)) };
        let _room = pool.bytes.acquire_many(size.max(LOAD_BYTES_MIN).min(pool.bytes_max) as u32).await;
        let result = self.bucket.get(&keys::object(self.object), part).await;
        if let Ok(Some(bytes)) = &result {
            self.local.insert(self.object, start, bytes.clone(), self.share);
        }
        let loaded = result.map(|found| found.map(|bytes| Piece { start, bytes })).map_err(|_| ReadError::Unavailable);
        for (range, reply) in waiters {
            pool.queue.lock().under_way.remove(&(self.object, range.start, range.end));
            let _ = reply.send(loaded.clone());
        }
    }
}

/// Ranges of one object, each with whatever waits for it.
pub(crate) type Wanted<T> = Vec<(Range<u64>, T)>;

/// Groups ranges of one object into as few GETs as skip little and stay within `bytes_max`.
pub(crate) fn plan_gets<T>(mut wanted: Wanted<T>, bytes_max: u64) -> Vec<(Range<u64>, Wanted<T>)> {
    let bytes = |range: &Range<u64>| ByteRange { start: range.start, end: range.end };
    wanted.sort_by_key(|(range, _)| range.start);
    let mut spans: Vec<(Range<u64>, Wanted<T>)> = Vec::new();
    for (range, waiter) in wanted {
        if let Some((span, members)) = spans.last_mut()
            && let Some(grown) = diskless_span_extension(bytes(span), bytes(&range), GAP_BYTES_MAX, bytes_max)
        {
            span.end = grown.end;
            members.push((range, waiter));
        } else {
            spans.push((range.clone(), vec![(range, waiter)]));
        }
    }
    spans
}
