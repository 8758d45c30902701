//! What an operator should hear of: objects that failed a read, and garbage collection that does not finish.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sakia_state::ObjectId;
use sakia_wal::bucket::{Bucket, keys};
use tokio::time::{Instant, timeout_at};

/// Damage beyond this is logged, and is listed when a read meets it again after there is room.
pub(crate) const DAMAGED_MAX: usize = 16;

/// Why records could not be read. Either way the client should try again (R10).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the store is slow or away")]
    Unavailable,
    #[error("object {key} is damaged: {reason}")]
    Damaged { key: String, reason: String },
}

/// A read that is not done by the deadline finds the store slow.
pub(crate) async fn within<T>(
    deadline: Instant,
    read: impl Future<Output = Result<T, ReadError>>,
) -> Result<T, ReadError> {
    timeout_at(deadline, read).await.unwrap_or(Err(ReadError::Unavailable))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub key: String,
    pub reason: String,
    /// The topics with records in it; empty until it has been checked again, or if they are many.
    pub topics: Vec<String>,
}

/// This epoch's garbage collection, on the sequencer.
#[derive(Debug, Clone)]
pub struct Collection {
    /// When a round last left no work undone, or else when the epoch began.
    pub finished_at: Instant,
    /// What has gone wrong since.
    pub error: Option<String>,
}

#[derive(Default)]
pub(crate) struct Troubles {
    pub damaged: Mutex<BTreeMap<ObjectId, Damage>>,
    pub collection: Mutex<Option<Collection>>,
}

impl Troubles {
    /// Tells the operator of a damaged object, and gives the error for the reader that met it.
    pub(crate) fn report(&self, bucket: &Bucket, object: ObjectId, reason: impl ToString) -> ReadError {
        let key = keys::object(object);
        let reason = reason.to_string();
        metrics::counter!("sakia_damaged_reads_total").increment(1);
        let parent = bucket.parent_of(&key).map(|parent| parent.store.as_str());
        tracing::error!(
            key,
            parent,
            reason,
            "an object is damaged; put it back from a backup or from an older version of it"
        );
        let mut damaged = self.damaged.lock();
        if damaged.len() < DAMAGED_MAX {
            let damage = || Damage { key: key.clone(), reason: reason.clone(), topics: Vec::new() };
            damaged.entry(object).or_insert_with(damage);
        }
        ReadError::Damaged { key, reason }
    }
}
