//! Making a fork independent: its parents' objects that it still needs are copied under their own keys.
//!
//! No state changes, so the fork serves meanwhile, and any number of processes may do any part of it, or repeat it.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::ObjectId;
use sakia_state::proto::Actor;
use sakia_store::Listed;
use sakia_tiering::Kept;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::Journal;
use sakia_wal::proto::{Parent, Pin};

use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::Archive;

/// Each is whole in memory.
pub const COPIES_AT_ONCE: usize = 4;

/// What is left to copy.
pub struct Shared {
    pub objects: Vec<Listed>,
    /// Something is needed that neither the fork nor a parent has.
    lost: Option<String>,
}

impl Shared {
    pub fn bytes(&self) -> u64 {
        self.objects.iter().map(|listed| listed.size).sum()
    }
}

/// How a fork stands with one of its parents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Pinned,
    Unpinned,
    /// The store no longer holds that cluster.
    Gone,
    /// The fork, or a nearer parent, has detached.
    Unneeded,
}

fn object_of(listed: &Listed) -> Option<ObjectId> {
    if let Key::Object(object) = Key::parse(&listed.key)? { Some(object) } else { None }
}

impl Archive {
    /// A parent's object that the floor and its pins do not refer to is in no later state either.
    pub async fn shared(&self) -> Result<Shared, ArchiveError> {
        let bucket = self.bucket();
        let mut stored = BTreeSet::new();
        for folder in [keys::JOURNAL, keys::WAL, keys::SEGMENTS] {
            let mut listing = bucket.walk(folder);
            while let Some(listed) = listing.try_next().await? {
                stored.extend(object_of(&listed));
            }
        }
        // After the listing, so that what was collected during it is not missed.
        let kept = Kept::read(self.journal(), self.journal().read_floor().await?, None).await?;
        let is_lacking =
            |object: &ObjectId| !stored.contains(object) && bucket.parent_of(&keys::object(*object)).is_some();
        let mut lost = None;
        for objects in kept.objects() {
            let paged = stored.iter().filter(|object| objects.paged_bytes(**object) == u64::MAX).count() as u64;
            let unnamed = (paged < objects.wholly_paged()).then(|| "a segment that a page refers to".into());
            lost = objects.named().find(is_lacking).map(keys::object).or(unnamed).or(lost);
        }
        let is_needed = |it: ObjectId| is_lacking(&it) && kept.objects().any(|objects| objects.live_bytes(it) > 0);
        let mut objects = Vec::new();
        let mut listing = bucket.walk_parents();
        while lost.is_some()
            && let Some(listed) = listing.try_next().await?
        {
            objects.extend(object_of(&listed).is_some_and(is_needed).then_some(listed));
        }
        Ok(Shared { objects, lost })
    }

    /// A whole detach by this process alone. Gives how many bytes it copied, and a note of pins that may be left.
    pub async fn detach(&self, actor: &Actor, progress: &dyn Progress) -> Result<(u64, Option<String>), ArchiveError> {
        let mut copied = 0;
        loop {
            let shared = self.shared().await?;
            if shared.objects.is_empty() {
                return self.finish_detach(Some(shared), actor).await.map(|left| (copied, left));
            }
            progress.begin("copying", shared.bytes());
            copied += shared.bytes();
            let copy = |listed: Listed| async move {
                self.bucket().adopt(&listed).await.map(|()| progress.advance(listed.size))
            };
            stream::iter(shared.objects).map(Ok).try_for_each_concurrent(COPIES_AT_ONCE, copy).await?;
        }
    }

    /// Ends a detach once `shared` has nothing left to copy, and releases the pins.
    pub async fn finish_detach(&self, shared: Option<Shared>, actor: &Actor) -> Result<Option<String>, ArchiveError> {
        let bucket = self.bucket();
        if bucket.check_attached().await? {
            let shared = match shared {
                Some(shared) => shared,
                None => self.shared().await?,
            };
            if let Some(lost) = shared.lost {
                for parent in bucket.needed_parents().collect::<Vec<_>>() {
                    if self.standing(parent).await? == Standing::Gone {
                        let store = &parent.store;
                        return Err(ArchiveError::Refused(format!(
                            "the parent {store} is gone; put it back at that address"
                        )));
                    }
                }
                let reason = "neither the fork nor a parent has it; sakia verify says what is lost with it";
                return Err(BucketError::damaged(&lost, reason).into());
            }
            bucket.mark_detached().await?;
        }
        self.release_in_parents(&Pin::name_for_fork(self.cluster_id()), actor).await
    }

    /// Releases the pins of this fork, or of one that was made of it.
    ///
    /// A parent that is gone may only have been moved or unmounted, with its pin, so it gives a note of those.
    pub async fn release_in_parents(&self, name: &str, actor: &Actor) -> Result<Option<String>, ArchiveError> {
        let bucket = self.bucket();
        let mut notes = Vec::new();
        for parent in bucket.parents() {
            let remedy = format!("run: sakia pin release {name} --store {}", parent.store);
            let release = async {
                let standing = self.find_pin(parent, name).await?;
                if standing == Standing::Pinned
                    && let Some(writable) = bucket.open_parent(parent, true).await?
                {
                    sakia_store::probe(writable.store().as_ref(), self.host().random()).await?;
                    Journal::new(writable).release_pin(name, Some(actor)).await?;
                }
                Ok::<_, BucketError>(standing)
            };
            let standing = release.await.map_err(|error| {
                ArchiveError::Refused(format!(
                    "nothing needs a pin in a parent any more, but it could not be released ({error}); {remedy}"
                ))
            })?;
            if standing == Standing::Gone {
                notes.push(format!("the parent {} is gone; if it comes back with its pin, {remedy}", parent.store));
            }
        }
        Ok((!notes.is_empty()).then(|| notes.join("; ")))
    }

    pub async fn standing(&self, parent: &Parent) -> Result<Standing, BucketError> {
        let found = self.find_pin(parent, &Pin::name_for_fork(self.cluster_id())).await;
        // A detach ends before it releases its pins, so this order takes none for a loss.
        self.bucket().check_attached().await?;
        if self.bucket().needed_parents().any(|needed| needed == parent) { found } else { Ok(Standing::Unneeded) }
    }

    async fn find_pin(&self, parent: &Parent, name: &str) -> Result<Standing, BucketError> {
        let Some(bucket) = self.bucket().open_parent(parent, false).await? else { return Ok(Standing::Gone) };
        let pins = Journal::new(bucket).read_pins().await?;
        Ok(pins.named(name).map_or(Standing::Unpinned, |_| Standing::Pinned))
    }
}
