//! Published keys, read from the bucket at a cost that no stranger can raise.
//!
//! Unknown nonces get a few GETs a second. Past that, one listing a second tells the published nonces from the
//! invented ones, so a flood of those neither runs up the bill nor keeps a new member out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_wal::LinkError;
use sakia_wal::bucket::{Bucket, keys};
use tokio::time::Instant;

use super::{Promise, Tasks, failed};

pub(super) const KEYS_MAX: usize = 4096;
pub(super) const GUESSES_PER_PERIOD: u32 = 10;
pub(super) const PERIOD: Duration = Duration::from_secs(1);
const KEY_LIFE: Duration = Duration::from_secs(600);
/// An absent key may be published at any moment.
pub(super) const FAILURE_LIFE: Duration = Duration::from_millis(250);

pub(super) struct Keyring {
    bucket: Arc<Bucket>,
    tasks: Tasks,
    keys: Mutex<BTreeMap<u64, Read<Bytes>>>,
    listing: Mutex<Option<Read<Arc<BTreeSet<String>>>>>,
    /// When the period began, and how many guesses it has seen.
    guesses: Mutex<(Instant, u32)>,
}

struct Read<T> {
    began: Instant,
    result: Promise<T>,
}

impl<T: Clone> Read<T> {
    fn is_fresh(&self, life: Duration, failure_life: Duration) -> bool {
        self.result.peek().is_none_or(|result| self.began.elapsed() < if result.is_ok() { life } else { failure_life })
    }
}

impl Keyring {
    pub(super) fn new(bucket: Arc<Bucket>, tasks: Tasks) -> Keyring {
        let guesses = Mutex::new((Instant::now(), 0));
        Keyring { bucket, tasks, keys: Mutex::default(), listing: Mutex::default(), guesses }
    }

    /// The key of a process that the journal names.
    pub(super) fn key(&self, nonce: u64) -> Promise<Bytes> {
        let mut known = self.keys.lock();
        if let Some(read) = known.get(&nonce).filter(|read| read.is_fresh(KEY_LIFE, FAILURE_LIFE)) {
            return read.result.clone();
        }
        known.retain(|_, read| read.is_fresh(KEY_LIFE, FAILURE_LIFE));
        if known.len() >= KEYS_MAX
            && let Some((&oldest, _)) = known.iter().min_by_key(|(_, read)| read.began)
        {
            known.remove(&oldest);
        }
        let bucket = Arc::clone(&self.bucket);
        let result = self.tasks.spawn_shared(async move {
            bucket.member_key(nonce).await.map_err(failed("cannot read a peer key"))?.ok_or_else(|| unpublished(nonce))
        });
        known.insert(nonce, Read { began: Instant::now(), result: result.clone() });
        result
    }

    /// The key for a nonce that anyone may have made up.
    pub(super) async fn claimed_key(&self, nonce: u64) -> Result<Bytes, LinkError> {
        let is_known = self.keys.lock().get(&nonce).is_some_and(|read| read.is_fresh(KEY_LIFE, FAILURE_LIFE));
        if is_known || self.may_guess() || self.listing().await?.contains(&keys::member(nonce)) {
            return self.key(nonce).await;
        }
        Err(unpublished(nonce))
    }

    fn may_guess(&self) -> bool {
        let mut guesses = self.guesses.lock();
        if guesses.0.elapsed() >= PERIOD {
            *guesses = (Instant::now(), 0);
        }
        guesses.1 = guesses.1.saturating_add(1);
        guesses.1 <= GUESSES_PER_PERIOD
    }

    fn listing(&self) -> Promise<Arc<BTreeSet<String>>> {
        let mut listing = self.listing.lock();
        if let Some(read) = listing.as_ref().filter(|read| read.is_fresh(PERIOD, PERIOD)) {
            return read.result.clone();
        }
        let bucket = Arc::clone(&self.bucket);
        let result = self.tasks.spawn_shared(async move {
            let listed = bucket.list(keys::MEMBERS).await.map_err(failed("cannot list the peer keys"))?;
            Ok(Arc::new(listed.into_iter().map(|object| object.key).collect()))
        });
        *listing = Some(Read { began: Instant::now(), result: result.clone() });
        result
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.keys.lock().len()
    }
}

fn unpublished(nonce: u64) -> LinkError {
    LinkError(format!("the bucket holds no {}", keys::member(nonce)))
}
