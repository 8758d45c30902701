//! A cluster as its bucket alone shows it, to a reader that may not write and that garbage collection does not wait
//! for. Verify, restore and export are built on it.
//!
//! | module | holds |
//! |---|---|
//! | `cuts` | the state at a cut, or just before a topic's deletion |
//! | `history` | the state at the journal's end, or at an earlier moment |
//! | `wall_time` | which time of the cluster a wall time is |
//! | `piece` | an extent cut into ranges of bytes, each of which can be tested alone |
//! | `pages` | the extents that lie in index objects |
//! | `scan` | reading many extents in order, in bounded memory |
//! | `stamp` | the entry that made a record visible |

mod cuts;
mod history;
mod pages;
mod piece;
mod scan;
mod stamp;
mod wall_time;

use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use sakia_kernels::restore::{ArchiveFacts, Reconciled, restore_archive_reconcile};
use sakia_store::Store;
use sakia_tiering::Kept;
use sakia_wal::Host;
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::Journal;
use tokio::sync::Mutex;

pub use self::cuts::AtCut;
pub use self::history::Moment;
pub(crate) use self::pages::{ANY_BIRTH, Unpaged};
pub(crate) use self::piece::{CUT_SHORT, PIECE_BYTES, Piece};
pub use self::piece::{Part, Span};
pub use self::stamp::{RecordName, Stamp, Transaction};
use crate::error::{ArchiveError, MISSING};

/// How many objects of a folder are asked for the cluster's id before giving up on it.
const OBJECTS_TRIED_MAX: usize = 64;

pub struct Archive {
    journal: Journal,
    host: Arc<dyn Host>,
    /// What the newest floor seen keeps.
    kept: Mutex<Option<Kept>>,
    /// Deleted objects can still be read, so floors do not end the history.
    has_old_versions: bool,
}

impl Archive {
    /// Opens the cluster in a store, and never writes to it.
    pub async fn open(store: Arc<dyn Store>, host: Arc<dyn Host>) -> Result<Archive, ArchiveError> {
        let (archive, damage) = Archive::open_damaged(store, host).await?;
        damage.map_or(Ok(archive), |damage| Err(damage.into()))
    }

    /// As [`Archive::open`], but if `cluster` is damaged or missing it says so, and learns the id from other objects.
    pub async fn open_damaged(
        store: Arc<dyn Store>,
        host: Arc<dyn Host>,
    ) -> Result<(Archive, Option<BucketError>), ArchiveError> {
        let unnamed = Bucket::of(Arc::clone(&store), 0);
        let damage = match Bucket::open(Arc::clone(&store)).await {
            Ok(Some(bucket)) => return Ok((Archive::of(bucket, host), None)),
            Ok(None) => None,
            Err(damage @ BucketError::Damaged { .. }) => Some(damage),
            Err(error) => return Err(error.into()),
        };
        if damage.is_none() && unnamed.has_unfinished_restore().await? {
            return Err(BucketError::Unfinished.into());
        }
        for folder in [keys::CHECKPOINTS, keys::JOURNAL, keys::SEGMENTS] {
            let mut listing = unnamed.walk(folder);
            for _ in 0..OBJECTS_TRIED_MAX {
                let Some(listed) = listing.try_next().await? else { break };
                let kind = Key::parse(&listed.key).and_then(Key::kind).unwrap_or(Kind::Cluster);
                match Bucket::open_by(Arc::clone(&store), &listed.key, kind).await {
                    Ok(Some(bucket)) => {
                        let damage = damage.unwrap_or_else(|| BucketError::damaged(keys::CLUSTER, MISSING));
                        return Ok((Archive::of(bucket, host), Some(damage)));
                    }
                    Ok(None) | Err(BucketError::Damaged { .. }) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Err(damage.map_or(ArchiveError::NoCluster, Into::into))
    }

    pub(crate) fn of(bucket: Bucket, host: Arc<dyn Host>) -> Archive {
        Archive::sharing(Arc::new(bucket.with_long_timeouts().with_jitter(&*host)), host)
    }

    /// For a process that has the bucket open already, as a broker does.
    pub fn sharing(bucket: Arc<Bucket>, host: Arc<dyn Host>) -> Archive {
        Archive { journal: Journal::new(bucket), host, kept: Mutex::default(), has_old_versions: false }
    }

    /// Says that the store also gives deleted objects.
    pub fn with_old_versions(self) -> Archive {
        Archive { has_old_versions: true, ..self }
    }

    pub fn cluster_id(&self) -> u128 {
        self.bucket().cluster_id()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn bucket(&self) -> &Arc<Bucket> {
        self.journal.bucket()
    }

    pub fn host(&self) -> &Arc<dyn Host> {
        &self.host
    }

    /// Runs work on another thread, until it ends or the result is dropped.
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + Send + use<T, F> {
        let (task, result) = work.remote_handle();
        self.host.spawn(Box::pin(task));
        result
    }

    /// Whether an object that some state needs, and that has just been found absent, was rightly collected.
    pub(crate) async fn was_collected(&self, key: Key) -> Result<bool, BucketError> {
        let facts = ArchiveFacts { needed_bytes: Some(0), stored_bytes: None, reclaimable: self.may_go(key).await? };
        Ok(restore_archive_reconcile(facts) == Reconciled::Collected)
    }

    async fn may_go(&self, key: Key) -> Result<bool, BucketError> {
        let mut kept = self.kept.lock().await;
        let mut unreadable = None;
        // What one floor lets go, every later one does.
        while !kept.as_ref().is_some_and(|kept| kept.lets_go(key)) {
            let floor = match self.journal.read_floor().await {
                Err(BucketError::Damaged { .. }) => return Ok(false),
                read => read?,
            };
            if floor.number == 0 || kept.as_ref().is_some_and(|kept| kept.floor == floor) {
                return Ok(false);
            }
            match Kept::read(&self.journal, floor, kept.as_ref()).await {
                Ok(newer) => return Ok(kept.insert(newer).lets_go(key)),
                // With the floor's own checkpoint damaged, nothing can show that the object was rightly taken.
                Err(BucketError::Damaged { .. }) if unreadable.replace(floor) == Some(floor) => return Ok(false),
                Err(BucketError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}
