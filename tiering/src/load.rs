//! Getting an extent's bytes from the first place that has them. Concurrent misses share one GET.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::Shared;
use parking_lot::Mutex;
use sakia_state::{Extent, ObjectId, State, WalSource};
use sakia_wal::bucket::keys;
use sakia_wal::store::Part;
use tokio::sync::{Semaphore, oneshot};

use crate::Tiers;
use crate::local::Share;

/// An object this young has tail readers for its other partitions too, so it is fetched whole.
const RECENT_MS: i64 = 10_000;
/// A small GET counts as this many bytes, which bounds their number too.
const LOAD_BYTES_MIN: u64 = 128 << 10;
const LOADS_QUEUED_MAX: usize = 4096;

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

type Load = Shared<oneshot::Receiver<Result<Option<Bytes>, ReadError>>>;

pub(crate) struct Loads {
    /// By object and, unless it is fetched whole, position.
    under_way: Mutex<BTreeMap<(ObjectId, Option<u64>), Load>>,
    bytes: Semaphore,
    bytes_max: u64,
}

impl Loads {
    pub(crate) fn new(bytes_max: usize) -> Self {
        let bytes_max = bytes_max.clamp(1, u32::MAX as usize);
        Loads { under_way: Mutex::default(), bytes: Semaphore::new(bytes_max), bytes_max: bytes_max as u64 }
    }
}

impl Tiers {
    /// The unchecked bytes of a WAL extent.
    pub(crate) async fn load(&self, state: &State, extent: &Extent, source: &WalSource) -> Result<Bytes, ReadError> {
        let (object, range) = (source.object, source.position..source.position + source.length);
        if let Some(bytes) = self.local.get(object, &range) {
            return Ok(bytes);
        }
        let recent = self.node.host().now_ms().saturating_sub(extent.committed_ms) < RECENT_MS;
        let loaded = match recent {
            true => self.share_get(object, Part::Whole, state.live_bytes(object), Share::Tail),
            false => self.share_get(object, Part::Range(range.clone()), source.length, Share::Cold),
        };
        let Some(bytes) = loaded?.await.map_err(|_| ReadError::Unavailable)?? else {
            // Only a fresh state can tell a lost object from one that was rightly collected.
            return match self.node.barrier().await {
                Ok(fresh) if fresh.live_bytes(object) > 0 => Err(ReadError::damaged(object, "it is missing")),
                _ => Err(ReadError::Unavailable),
            };
        };
        let start = if recent { range.start as usize } else { 0 };
        if bytes.len() < start + source.length as usize {
            self.local.forget(object);
            return Err(ReadError::damaged(object, "it is cut short"));
        }
        Ok(bytes.slice(start..start + source.length as usize))
    }

    /// The GET is a task of its own, so a fetch that stops waiting for it still finds the bytes on its next try.
    fn share_get(&self, object: ObjectId, part: Part, size: u64, share: Share) -> Result<Load, ReadError> {
        let position = if let Part::Range(range) = &part { Some(range.start) } else { None };
        let mut under_way = self.loads.under_way.lock();
        if let Some(load) = under_way.get(&(object, position)) {
            return Ok(load.clone());
        }
        if under_way.len() >= LOADS_QUEUED_MAX {
            return Err(ReadError::Unavailable);
        }
        let (reply, answer) = oneshot::channel();
        let load = answer.shared();
        under_way.insert((object, position), load.clone());
        let (bucket, local, loads) = (Arc::clone(self.node.bucket()), Arc::clone(&self.local), Arc::clone(&self.loads));
        self.node.spawn_until_stopped(async move {
            let _room = loads.bytes.acquire_many(size.max(LOAD_BYTES_MIN).min(loads.bytes_max) as u32).await;
            let result = bucket.get(&keys::object(object), part).await;
            if let Ok(Some(bytes)) = &result {
                local.insert(object, position.unwrap_or(0), bytes.clone(), share);
            }
            loads.under_way.lock().remove(&(object, position));
            let _ = reply.send(result.map_err(|_| ReadError::Unavailable));
        });
        Ok(load)
    }
}
