//! Access to the bucket. Everything above this crate sees only the [`Store`] trait.

mod away;
mod backoff;
#[cfg(feature = "stores")]
mod directory;
#[cfg(feature = "stores")]
mod fitness;
#[cfg(feature = "stores")]
mod location;
mod lock;
mod memory;
#[cfg(feature = "stores")]
mod metered;
#[cfg(feature = "stores")]
mod open;
mod probe;
#[cfg(feature = "stores")]
mod s3;
mod scope;
mod tariff;
#[cfg(test)]
mod tests;

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;

pub use away::AwayStore;
pub use backoff::Backoff;
#[cfg(feature = "stores")]
pub use fitness::{Finding, Fitness, Verdict, exists, harmful_lifecycle, prepare};
#[cfg(feature = "stores")]
pub use location::{Location, OpenOptions};
pub use lock::Lock;
pub use memory::MemoryStore;
#[cfg(feature = "stores")]
pub use open::{open, open_with_old_versions};
pub use probe::probe;
#[cfg(feature = "stores")]
pub use s3::{ObjectLock, OldVersions};
pub use scope::Scope;
pub use tariff::Tariff;

/// The object that names a store's cluster. Old versions from before it was written belong to another cluster.
pub const CLUSTER_KEY: &str = "cluster";

/// What one request reads of a range, in a store that cannot stream.
const UNSTREAMED_BYTES_MAX: u64 = 1 << 20;

/// Bytes of an object in their order, as they arrive. Nothing is to be read after an error.
pub type Body = BoxStream<'static, Result<Bytes, StoreError>>;

/// A listing, as the store's replies divide it. A page may be empty though more follow.
pub type Pages = BoxStream<'static, Result<Vec<Listed>, StoreError>>;

/// A flat set of immutable objects. Keys are `/`-separated and relative to the store's root.
///
/// Each call is one attempt: callers own time-outs, retries and hedging, so the simulation covers them. Only the
/// pages of a listing, and the keys of a bulk delete that failed, are retried below.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Stores `bytes` unless the key is taken. After an error the object may or may not exist, now or later.
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError>;

    /// As [`Store::create`], for bytes that lie in pieces.
    async fn create_from(&self, key: &str, pieces: &[Bytes]) -> Result<Created, StoreError> {
        self.create(key, joined(pieces)).await
    }

    /// Reads part of an object; `None` means that the store said the key is absent.
    ///
    /// A range is cut to the object's end, so a truncated object gives fewer bytes, possibly none.
    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError>;

    /// Reads an object's last bytes only to see that it is still there. It is counted apart from reads for content.
    async fn check(&self, key: &str, bytes: u64) -> Result<Option<Bytes>, StoreError> {
        self.get(key, Part::Suffix(bytes)).await
    }

    /// Reads from the start of a range, without holding much of it at once; `None` is as for [`Store::get`].
    ///
    /// The body may end early, and the caller then asks for the rest. It is empty only if the object has none of the
    /// range.
    async fn stream(&self, key: &str, range: Range<u64>) -> Result<Option<Body>, StoreError> {
        let end = range.end.min(range.start.saturating_add(UNSTREAMED_BYTES_MAX));
        Ok(self.get(key, Part::Range(range.start..end)).await?.map(|bytes| stream::iter([Ok(bytes)]).boxed()))
    }

    /// Lists the objects in a scope, in no promised order.
    fn pages(&self, scope: Scope) -> Pages;

    /// Lists a whole folder object by object.
    fn list(&self, folder: &str) -> BoxStream<'static, Result<Listed, StoreError>> {
        self.pages(Scope::folder(folder)).map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
    }

    /// Removes objects. An absent key is no error. After an error, any of them may be gone.
    async fn delete(&self, keys: &[String]) -> Result<(), StoreError>;

    /// The store's own clock, as its latest reply showed it. A directory has none.
    fn date(&self) -> Option<StoreDate> {
        None
    }

    /// What it charges, if it is known to bill requests.
    fn tariff(&self) -> Option<Tariff> {
        None
    }

    /// The room in a store that can fill up, as a directory can. Asking also has it set a little aside for that day.
    async fn space(&self) -> Result<Option<Space>, StoreError> {
        Ok(None)
    }

    /// Advises that an object will not be read soon, so that a directory need not keep it in the page cache.
    async fn uncache(&self, _key: &str) {}
}

/// Of all the pieces.
pub fn length(pieces: &[Bytes]) -> u64 {
    pieces.iter().map(|piece| piece.len() as u64).sum()
}

/// The pieces as one, which takes a copy only if they are several.
pub fn joined(pieces: &[Bytes]) -> Bytes {
    if let [whole] = pieces { whole.clone() } else { pieces.concat().into() }
}

/// The disk that a store is on, which it may share with other programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// The `Date` header of a reply, which may have been an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreDate {
    /// Cut down to a whole second.
    pub unix_ms: i64,
    /// When the request was sent.
    pub sent: Instant,
    /// When the head of the reply came.
    pub received: Instant,
}

/// The store's answer to a conditional create.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Created {
    Stored,
    /// The key may hold anyone's bytes, our own earlier attempt, or (after a 409) nothing yet.
    AlreadyExists,
}

/// Which bytes of an object to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Whole,
    Range(Range<u64>),
    /// The last bytes, or the whole of a shorter object.
    Suffix(u64),
}

impl Part {
    /// The bytes that this part covers in an object of `size` bytes.
    fn within(&self, size: u64) -> Range<u64> {
        match self {
            Part::Whole => 0..size,
            Part::Range(range) => range.start.min(size)..range.end.max(range.start).min(size),
            Part::Suffix(length) => size.saturating_sub(*length)..size,
        }
    }
}

/// One object of a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub key: String,
    pub size: u64,
}

/// A failed request, sorted by what the caller should do next. The text names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Trying again may work: a time-out, a reset, a 503.
    #[error("{0}")]
    Transient(String),
    /// Only an operator can help: wrong credentials, a missing bucket, a read-only directory.
    #[error("{0}")]
    Refused(String),
}
