//! A directory as a store, as durable as a bucket. Several processes may share one.

mod modes;
pub(crate) mod nfs;
mod root;
pub(crate) mod space;
mod walk;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream;
use futures::{StreamExt, TryStreamExt};

use self::root::Root;
use self::walk::Walk;
use super::{Created, Pages, Part, Scope, Space, Store, StoreError};

/// Runs the blocking work of [`Root`] off the async threads.
pub(super) struct DirectoryStore {
    root: Arc<Root>,
}

impl DirectoryStore {
    pub(super) async fn open(path: &Path) -> Result<Self, StoreError> {
        let path = path.to_owned();
        Ok(DirectoryStore { root: Arc::new(blocking(move || Root::open(&path)).await?) })
    }

    pub(super) async fn open_to_read(path: &Path) -> Result<Self, StoreError> {
        let path = path.to_owned();
        Ok(DirectoryStore { root: Arc::new(blocking(move || Root::open_to_read(&path)).await?) })
    }

    pub(super) async fn refuse_stale_mount(&self) -> Result<(), StoreError> {
        let root = self.root.clone();
        blocking(move || nfs::check(root.path())).await
    }
}

#[async_trait]
impl Store for DirectoryStore {
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        self.create_from(key, &[bytes]).await
    }

    async fn create_from(&self, key: &str, pieces: &[Bytes]) -> Result<Created, StoreError> {
        let root = self.root.clone();
        let key = key.to_owned();
        let pieces = pieces.to_vec();
        blocking(move || root.create(&key, &pieces)).await
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let root = self.root.clone();
        let key = key.to_owned();
        blocking(move || root.get(&key, &part)).await
    }

    /// Here a root that has gone does read as "no such key", so that the broker stops.
    async fn check(&self, key: &str, bytes: u64) -> Result<Option<Bytes>, StoreError> {
        let root = self.root.clone();
        let key = key.to_owned();
        blocking(move || if root.is_present()? { root.get(&key, &Part::Suffix(bytes)) } else { Ok(None) }).await
    }

    fn pages(&self, scope: Scope) -> Pages {
        stream::try_unfold(Walk::new(self.root.clone(), scope.enclosing_folder()), |mut walk| {
            blocking(move || {
                let page = walk.next_page()?;
                Ok((!page.is_empty()).then_some((page, walk)))
            })
        })
        .map_ok(move |page| page.into_iter().filter(|listed| scope.contains(&listed.key)).collect())
        .boxed()
    }

    async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        let root = self.root.clone();
        let keys = keys.to_owned();
        blocking(move || root.delete(&keys)).await
    }

    async fn space(&self) -> Result<Option<Space>, StoreError> {
        let root = self.root.clone();
        blocking(move || root.space()).await
    }

    #[cfg(target_os = "linux")]
    async fn uncache(&self, key: &str) {
        let Ok(path) = self.root.path_of(key) else { return };
        let advise = |file| rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        let _ = blocking(move || Ok(std::fs::File::open(path).map(advise))).await;
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| StoreError::Transient(format!("a request to the store's directory was cut short: {error}")))?
}
