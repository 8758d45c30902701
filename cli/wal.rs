//! The stores of the WAL and of a fork's parents, from the addresses that the cluster has recorded; and moving the WAL to another.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use sakia_state::FORMAT_VERSION;
use sakia_state::proto::{Member, Process, WalMoved};
use sakia_store::{Location, MemoryStore, OpenOptions, Store, StoreError};
use sakia_wal::Host;
use sakia_wal::bucket::{ParentStores, WalStores};
use sakia_wal::journal::{Journal, View};
use sakia_wal::proto::Parent;

use crate::host::{self, ThisHost};

/// What `init` and a move say.
pub const RISK: &str = "acknowledged records are in the WAL store alone until they are tiered, which takes about a \
    minute. While that store is away, the cluster stops. If it is lost, as one zone or one disk can be, `sakia restore` \
    gives the cluster as it was a few minutes before, and the records and changes since then are gone";

/// How this process opens the WAL's stores.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// The main store's.
    pub options: OpenOptions,
    /// In place of the recorded profile of the present store.
    pub profile: Option<String>,
    /// A move that this process makes. `profile` is for the store that it leaves.
    pub moving_to: Option<WalMoved>,
    /// In place of its recorded address. Only a reader may have one, since a writer would fork the journal.
    pub instead: Option<Location>,
    /// The present store is not even asked.
    pub is_lost: bool,
    /// The main store of a process that is to write. It must be the one that the WAL was moved for (R15).
    pub home: Option<Location>,
}

impl Access {
    pub fn place_of(&self, moved: &WalMoved, is_present: bool) -> Result<(Location, OpenOptions), StoreError> {
        let recorded =
            moved.store.parse().map_err(|reason| StoreError::Refused(format!("{:?}: {reason}", moved.store)))?;
        let given = self.profile.clone().filter(|_| is_present && self.moving_to.as_ref() != Some(moved));
        let profile =
            given.or(Some(moved.profile.clone()).filter(|it| !it.is_empty())).or(self.options.profile.clone());
        let location = self.instead.clone().filter(|_| is_present).unwrap_or(recorded);
        Ok((location, OpenOptions { profile, is_wal: true, ..self.options.clone() }))
    }
}

#[async_trait::async_trait]
impl WalStores for Access {
    async fn open(&self, moved: &WalMoved, is_present: bool) -> Result<Arc<dyn Store>, StoreError> {
        if let Some(home) = self.home.as_ref().filter(|home| is_present && address(home) != moved.home) {
            return Err(StoreError::Refused(format!(
                "the WAL in {} belongs to the store {}, of which {home} is a copy, and writing to it would break the \
                 original. For a cluster of its own, use `sakia restore`. If the original is no longer in use, run: \
                 sakia wal move --store {home} --store-has-moved",
                moved.store, moved.home
            )));
        }
        let (location, options) = self.place_of(moved, is_present)?;
        if (is_present && self.is_lost) || sakia_store::exists(&location, &options).await == Ok(false) {
            return Ok(Arc::new(MemoryStore::default()));
        }
        sakia_store::open(&location, &options).await
    }

    fn instead_of(&self, moved: &WalMoved) -> Option<String> {
        self.instead.as_ref().map(address).filter(|given| *given != moved.store && !self.is_lost)
    }

    fn home(&self) -> String {
        self.home.as_ref().map(address).unwrap_or_default()
    }

    fn parents(&self) -> Option<Arc<dyn ParentStores>> {
        Some(Arc::new(Parents { sse_kms_key: self.options.sse_kms_key.clone() }))
    }
}

struct Parents {
    /// That of this process's own store. It is no use in another account.
    sse_kms_key: Option<String>,
}

#[async_trait::async_trait]
impl ParentStores for Parents {
    async fn open(&self, parent: &Parent, to_write: bool) -> Result<(Arc<dyn Store>, Box<dyn WalStores>), StoreError> {
        let location: Location = parent.store.parse().map_err(StoreError::Refused)?;
        let profile = Some(parent.profile.clone()).filter(|name| !name.is_empty());
        let shares_key = to_write && profile.is_none() && matches!(location, Location::S3 { .. });
        let sse_kms_key = self.sse_kms_key.clone().filter(|_| shares_key);
        let options = OpenOptions { sse_kms_key, profile, read_only: !to_write, ..OpenOptions::default() };
        let wal = Access {
            options: OpenOptions { read_only: true, sse_kms_key: None, ..options.clone() },
            ..Access::default()
        };
        let store = match sakia_store::exists(&location, &options).await {
            Ok(false) => Arc::new(MemoryStore::default()),
            _ => sakia_store::open(&location, &options).await?,
        };
        Ok((store, Box::new(wal)))
    }
}

/// A store as the cluster records it, so that it means the same from any working directory.
pub fn address(location: &Location) -> String {
    match location {
        Location::Directory(path) => resolved(path).display().to_string(),
        other => other.to_string(),
    }
}

/// With no link and no `..`, though it need not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    real
}

/// Whether one store lies in the other. With a profile of its own, a bucket of the same name may be another provider's.
pub fn overlap(one: &Location, other: &Location, has_own_profile: bool) -> bool {
    let [one, other] = [one, other].map(|location| PathBuf::from(address(location)));
    !has_own_profile && (one.starts_with(&other) || other.starts_with(&one))
}

/// The record of a move to `to`, or with `None` back to the main store.
pub fn destination(home: &Location, to: Option<&Location>, profile: Option<&str>) -> anyhow::Result<WalMoved> {
    ensure!(profile.is_none() || matches!(to, Some(Location::S3 { .. })), "a profile needs an s3:// store for the WAL");
    ensure!(
        ![Some(home), to].contains(&Some(&Location::Memory)),
        "memory:// keeps nothing; give both stores a directory or s3://bucket/prefix"
    );
    ensure!(
        !to.is_some_and(|to| overlap(home, to, profile.is_some())),
        "the WAL store and the store overlap; give the WAL a bucket, prefix or directory of its own"
    );
    Ok(WalMoved {
        store: to.map(address).unwrap_or_default(),
        profile: profile.unwrap_or_default().into(),
        home: address(home),
    })
}

/// Checks the new store, and offers the move as the entry after `view`. The journal then says whether it stands.
pub async fn offer_move(journal: &Journal, view: &View, to: &WalMoved, options: &OpenOptions) -> anyhow::Result<()> {
    let nonce = rand::random();
    let mut store = None;
    if !to.store.is_empty() {
        let (location, options) = Access { options: options.clone(), ..Access::default() }.place_of(to, true)?;
        let opened = store.insert(sakia_store::open(&location, &options).await?);
        sakia_store::probe(opened.as_ref(), nonce).await.with_context(|| format!("cannot keep a WAL in {location}"))?;
        if let Some(harm) = sakia_store::harmful_lifecycle(&location, &options).await {
            bail!("in {location}, the bucket's lifecycle {harm}");
        }
    }
    let process = Process { nonce, peer_address: String::new(), host: host::name() };
    let mover = Member { process: Some(process), reader_version: FORMAT_VERSION, ..Member::default() };
    Ok(journal.offer_move(view, to.clone(), store.as_ref(), &mover, ThisHost.now_ms()).await?)
}
