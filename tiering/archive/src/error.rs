//! Why the work on a bucket could not be done.

use sakia_store::StoreError;
use sakia_wal::bucket::BucketError;

/// The reason that is given for an object that is absent.
pub(crate) const MISSING: &str = "it is missing";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveError {
    #[error("it holds no cluster; name the store with --store, as the brokers do")]
    NoCluster,
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(
        "garbage collection took {key} before it could be read, which is no damage; keep the history from moving \
         with `sakia history hold --for 12h`, and start again"
    )]
    Overtaken { key: String },
    #[error("that moment is outside the history")]
    OutsideHistory(Available),
    /// The request cannot be met. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
}

impl From<StoreError> for ArchiveError {
    fn from(error: StoreError) -> Self {
        ArchiveError::Bucket(error.into())
    }
}

/// The first and the last entry of the history, each as its slot and its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Available {
    pub first: (u64, i64),
    pub last: (u64, i64),
}
