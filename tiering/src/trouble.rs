//! What an operator should hear of: objects that failed a read, and garbage collection that does not finish.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::OffsetRange;
use sakia_state::{Log, ObjectId, State};
use sakia_wal::bucket::keys;
use tokio::time::Instant;

use crate::{ReadError, ReadRequest, Tiers};

/// Damage beyond this is logged, and is listed when a read meets it again after there is room.
const DAMAGED_MAX: usize = 16;
const TOPICS_NAMED_MAX: usize = 16;
const RECHECK_BYTES: u64 = 1 << 20;
const RECHECK_PATIENCE: Duration = Duration::from_secs(30);
const LOGS_PER_YIELD: usize = 128;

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
    damaged: Mutex<BTreeMap<ObjectId, Damage>>,
    pub collection: Mutex<Option<Collection>>,
}

impl Tiers {
    pub fn damaged(&self) -> Vec<Damage> {
        self.troubles.damaged.lock().values().cloned().collect()
    }

    pub fn collection(&self) -> Option<Collection> {
        self.troubles.collection.lock().clone()
    }

    pub(crate) fn note_damage(&self, object: ObjectId, reason: impl ToString) -> ReadError {
        let (mut damaged, reason) = (self.troubles.damaged.lock(), reason.to_string());
        if damaged.len() < DAMAGED_MAX {
            let damage = || Damage { key: keys::object(object), reason: reason.clone(), topics: Vec::new() };
            damaged.entry(object).or_insert_with(damage);
        }
        drop(damaged);
        ReadError::damaged(object, reason)
    }

    /// Forgets each damaged object that no log refers to any more, or whose records can all be read again.
    pub async fn recheck_damage(&self) {
        let objects: Vec<_> = self.troubles.damaged.lock().keys().copied().collect();
        for object in objects {
            let (state, mut topics, mut is_sound) = (self.node.state(), BTreeSet::new(), true);
            for (seen, (partition, log)) in state.logs().enumerate() {
                let held = log.extents().iter().filter(|extent| extent.stored().is_some_and(|it| it.0 == object));
                for offsets in held.map(|extent| extent.offsets).collect::<Vec<_>>() {
                    topics.extend(state.topic_of(partition).map(|topic| topic.name.to_string()));
                    is_sound = is_sound && self.reads_whole(&state, log, offsets).await;
                }
                if seen % LOGS_PER_YIELD == 0 {
                    tokio::task::yield_now().await;
                }
            }
            let mut damaged = self.troubles.damaged.lock();
            if is_sound {
                damaged.remove(&object);
            } else if let Some(damage) = damaged.get_mut(&object).filter(|_| topics.len() <= TOPICS_NAMED_MAX) {
                damage.topics = topics.into_iter().collect();
            }
        }
    }

    async fn reads_whole(&self, state: &State, log: &Log, mut offsets: OffsetRange) -> bool {
        offsets.base = offsets.base.max(log.start());
        while offsets.base < offsets.end {
            let request = ReadRequest { offsets, bytes_max: RECHECK_BYTES, must_progress: true };
            match self.read_within(state, log, request, RECHECK_BYTES, Instant::now() + RECHECK_PATIENCE).await {
                Err(_) => return false,
                // Compaction has left nothing more here.
                Ok(read) if read.end_offset <= offsets.base => break,
                Ok(read) => offsets.base = read.end_offset,
            }
        }
        true
    }
}
