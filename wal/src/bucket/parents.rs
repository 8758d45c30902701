//! A fork's way to its parents' objects. Its journal goes on where theirs were forked, so a key alone says whose an
//! object is. Only reads go there: whatever a fork creates or deletes, it does in its own store.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use sakia_store::{Listed, Part, StoreError};

use super::frame::{self, Kind, Payload};
use super::keys::{self, Key};
use super::moves::PUT_TIMEOUT;
use super::sites::Site;
use super::stores::{ParentStores, WalStores};
use super::{Bucket, BucketError, PutOutcome, Scattered};
use crate::proto::{DetachedBody, Parent};

#[derive(Default)]
pub(super) struct Lineage {
    /// Nearest first. Each is opened when it is first needed, so one that is away keeps no broker from starting.
    parents: Vec<(Parent, OnceLock<Arc<Bucket>>)>,
    stores: OnceLock<Arc<dyn ParentStores>>,
    /// How many of them it still reads from.
    needed: AtomicUsize,
}

impl Lineage {
    pub(super) fn new(parents: Vec<Parent>) -> Self {
        let needed = parents.len().into();
        Lineage { needed, parents: parents.into_iter().map(|it| (it, OnceLock::new())).collect(), ..Lineage::default() }
    }

    /// A frame of this kind may carry this id instead of the cluster's own.
    pub(super) fn admits(&self, kind: Kind, cluster_id: &[u8]) -> bool {
        matches!(kind, Kind::Entry | Kind::Upload | Kind::Segment)
            && self.parents.iter().any(|(parent, _)| parent.cluster_id == cluster_id)
    }
}

impl Bucket {
    /// Nearest first, whether or not it has detached from them.
    pub fn parents(&self) -> impl Iterator<Item = &Parent> + Send {
        self.lineage.parents.iter().map(|(parent, _)| parent)
    }

    /// Those that it reads from, as far as this process knows. [`Bucket::check_attached`] asks the stores.
    pub fn needed_parents(&self) -> impl Iterator<Item = &Parent> + Send {
        self.parents().take(self.lineage.needed.load(Ordering::SeqCst))
    }

    pub fn is_attached(&self) -> bool {
        self.needed_parents().next().is_some()
    }

    /// A parent that has detached has copied all that its pins keep, so its own parents are not needed any more.
    pub async fn check_attached(&self) -> Result<bool, StoreError> {
        if self.is_attached() && self.has_detached().await? {
            self.lineage.needed.store(0, Ordering::SeqCst);
        }
        for index in 0..self.needed_parents().count().saturating_sub(1) {
            if let Ok(Some(parent)) = self.parent_to_read(index).await
                && parent.has_detached().await == Ok(true)
            {
                self.lineage.needed.fetch_min(index + 1, Ordering::SeqCst);
                break;
            }
        }
        Ok(self.is_attached())
    }

    async fn has_detached(&self) -> Result<bool, StoreError> {
        Ok(self.get_at(&self.sites().main, keys::DETACHED, Part::Suffix(1)).await?.is_some())
    }

    /// [`Bucket::find_wal`] does this too.
    pub async fn find_parents(&self, stores: &dyn WalStores) -> Result<(), StoreError> {
        stores.parents().into_iter().for_each(|stores| _ = self.lineage.stores.set(stores));
        self.check_attached().await.map(drop)
    }

    /// The parent that holds an object, while the fork is attached.
    pub fn parent_of(&self, key: &str) -> Option<&Parent> {
        self.parent_index(key).map(|index| &self.lineage.parents[index].0)
    }

    fn parent_index(&self, key: &str) -> Option<usize> {
        let Key::Object(object) = self.is_attached().then(|| Key::parse(key))?? else { return None };
        self.needed_parents().take_while(|parent| object.birth() <= parent.slot).count().checked_sub(1)
    }

    /// `None` if its store no longer holds that cluster.
    pub fn open_parent<'a>(
        &'a self,
        parent: &'a Parent,
        to_write: bool,
    ) -> BoxFuture<'a, Result<Option<Arc<Bucket>>, StoreError>> {
        let open = async move {
            let stores = self.lineage.stores.get();
            let stores = stores.ok_or_else(|| StoreError::Refused("this command does not read parents".into()))?;
            let (store, wal) = stores.open(parent, to_write).await?;
            let bucket = Bucket::open(store).await?.filter(|it| parent.cluster_id == it.cluster_id.to_be_bytes()[..]);
            let Some(bucket) = bucket else { return Ok(None) };
            match bucket.find_wal(wal.as_ref()).await {
                Ok(_) | Err(BucketError::WalMissing { .. }) => Ok(Some(Arc::new(bucket))),
                Err(error) => Err(error),
            }
        };
        let explain = |error| match error {
            BucketError::Store(StoreError::Transient(_)) => StoreError::Transient(format!("{}: {error}", parent.store)),
            _ => StoreError::Refused(format!("the parent {}: {error}", parent.store)),
        };
        open.map(move |opened| opened.map_err(explain)).boxed()
    }

    async fn parent_to_read(&self, index: usize) -> Result<Option<Arc<Bucket>>, StoreError> {
        let (parent, opened) = &self.lineage.parents[index];
        if opened.get().is_none() {
            self.open_parent(parent, false).await?.into_iter().for_each(|bucket| _ = opened.set(bucket));
        }
        Ok(opened.get().cloned())
    }

    /// Reads a key where it lies. If a parent fails, this fork or a nearer parent may have detached meanwhile.
    pub(super) async fn read_through<T, F: Future<Output = Result<Option<T>, StoreError>>>(
        &self,
        key: &str,
        read: impl Fn(Arc<Site>) -> F,
    ) -> Result<Option<T>, StoreError> {
        while let Some(index) = self.parent_index(key) {
            let failure = match self.parent_to_read(index).await {
                Ok(Some(parent)) => match read(parent.site_of(key)).await {
                    Ok(Some(found)) => return Ok(Some(found)),
                    unread => unread.err(),
                },
                unopened => unopened.err(),
            };
            self.check_attached().await?;
            if self.parent_index(key) == Some(index) {
                // A detach that is under way may have copied it.
                let copy = read(self.site_of(key)).await?;
                return failure.filter(|_| copy.is_none()).map_or(Ok(copy), Err);
            }
        }
        read(self.site_of(key)).await
    }

    /// Lists what the parents still hold of the objects that they wrote before the fork, needed or not.
    pub fn walk_parents(&self) -> BoxStream<'_, Result<Listed, StoreError>> {
        let walk = move |index| async move {
            let parent = self.parent_to_read(index).await?;
            let folders =
                parent.iter().flat_map(|it| [keys::JOURNAL, keys::WAL, keys::SEGMENTS].map(|name| it.walk(name)));
            let listing = stream::iter(folders.collect::<Vec<_>>()).flatten();
            Ok::<_, StoreError>(
                listing.try_filter(move |it| std::future::ready(self.parent_index(&it.key) == Some(index))),
            )
        };
        stream::iter(0..self.needed_parents().count()).then(walk).try_flatten().boxed()
    }

    /// Tests a parent's object, and stores it here under the same key as this cluster's own. Only the id in its frame
    /// changes, so every state that refers to it, in the history and in pins too, stays as it is.
    pub async fn adopt(&self, Listed { key, size }: &Listed) -> Result<(), BucketError> {
        let kind = Key::parse(key).and_then(Key::kind).unwrap_or(Kind::Segment);
        let object =
            self.get(key, Part::Range(0..*size)).await?.ok_or_else(|| BucketError::damaged(key, "it is missing"))?;
        let opened = self.unseal(&object, kind).map_err(|flaw| flaw.at(key))?;
        let mut bytes = Scattered::default();
        bytes.share(opened.payload(&object).map_err(|flaw| flaw.at(key))?);
        let envelope = opened.envelope;
        let payload = Payload { bytes, checksum: envelope.payload_checksum };
        let copy = frame::seal_encoded(payload, kind, self.cluster_id, envelope.reader_version, envelope.body.into());
        match self.put_within(key, &copy, 4 * PUT_TIMEOUT).await? {
            PutOutcome::Ours => Ok(()),
            PutOutcome::Foreign => Err(BucketError::damaged(key, "it exists already, with other bytes")),
        }
    }

    /// Records that this store has all that the cluster needs.
    pub async fn mark_detached(&self) -> Result<(), BucketError> {
        self.put_own(keys::DETACHED, self.seal(Vec::new(), Kind::Detached, &DetachedBody {})).await?;
        Ok(self.check_attached().await.map(drop)?)
    }
}
