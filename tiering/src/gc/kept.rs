//! What one floor keeps. This is the only place that says whether an entry, upload, segment or checkpoint may go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_kernels::checkpoint::{CheckpointObject, checkpoint_id_retained};
use sakia_kernels::pin::unpinned_object_reclaimable;
use sakia_kernels::storage::StoredObject;
use sakia_state::proto::ObjectName;
use sakia_state::tiering::Objects;
use sakia_state::{ObjectId, Slot};
use sakia_store::Scope;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::{Floor, Journal, Pins, View};

/// What matters of the snapshots of a floor's pins.
#[derive(Clone, Default)]
pub(super) struct Pinned {
    /// Of each snapshot, and of its parts.
    names: BTreeMap<ObjectName, Arc<BTreeSet<ObjectName>>>,
    /// In the same order.
    objects: Vec<Objects>,
}

impl Pinned {
    /// A snapshot never changes, so only those that `known` lacks are read. While one is damaged, nothing can be deleted.
    pub(super) async fn read(journal: &Journal, pins: &Pins, known: Option<&Kept>) -> Result<Pinned, BucketError> {
        let mut pinned = Pinned::default();
        for name in pins.all.iter().filter_map(|pin| pin.snapshot).collect::<BTreeSet<_>>() {
            let found =
                known.and_then(|kept| kept.pinned.names.iter().zip(&kept.pinned.objects).find(|(it, _)| *it.0 == name));
            let (parts, objects) = match found {
                Some(((_, parts), objects)) => (Arc::clone(parts), objects.clone()),
                None => {
                    let (view, parts) = journal.read_state(Key::Snapshot(name)).await?;
                    (Arc::new(parts.into_iter().collect()), view.state.objects().clone())
                }
            };
            pinned.names.insert(name, parts);
            pinned.objects.push(objects);
        }
        Ok(pinned)
    }
}

/// What matters of a floor's checkpoint and pins, as they were read back from the store.
pub struct Kept {
    pub floor: Floor,
    pub(super) time_ms: i64,
    objects: Objects,
    takeovers: BTreeSet<Slot>,
    parts: BTreeSet<ObjectName>,
    pinned: Pinned,
}

impl Kept {
    /// `known` is what an earlier floor keeps.
    pub async fn read(journal: &Journal, floor: Floor, known: Option<&Kept>) -> Result<Kept, BucketError> {
        Kept::read_with(journal, floor, Pinned::read(journal, &journal.pins_of(floor).await?, known).await?).await
    }

    pub(super) async fn read_with(journal: &Journal, floor: Floor, pinned: Pinned) -> Result<Kept, BucketError> {
        let (View { state, .. }, parts) = match floor.checkpoint {
            Slot(0) => Default::default(),
            slot => journal.read_state(Key::Checkpoint(slot)).await?,
        };
        let objects = state.objects().clone();
        let takeovers = state.takeovers().collect();
        Ok(Kept { floor, time_ms: state.time_ms(), objects, takeovers, parts: parts.into_iter().collect(), pinned })
    }

    /// What the floor's state refers to, and what each pinned one does.
    pub fn objects(&self) -> impl Iterator<Item = &Objects> + Send {
        [&self.objects].into_iter().chain(&self.pinned.objects)
    }

    /// Whether `before` had a snapshot that this floor has not.
    pub(super) fn has_released_since(&self, before: &Kept) -> bool {
        before.pinned.names.keys().any(|name| !self.pinned.names.contains_key(name))
    }

    pub fn lets_go(&self, key: Key) -> bool {
        let floor = self.floor.checkpoint.0;
        match key {
            Key::Object(object) => {
                let stored = match object {
                    ObjectId::Entry(slot) => StoredObject::Entry {
                        slot: slot.0,
                        takeover: self.takeovers.contains(&slot),
                        live_bytes: self.objects.live_bytes(object),
                    },
                    _ => StoredObject::Named(self.objects.life(object)),
                };
                let pinned = &self.pinned.objects;
                unpinned_object_reclaimable(stored, floor, pinned.len(), |index| pinned[index].live_bytes(object))
            }
            Key::Checkpoint(slot) => !checkpoint_id_retained(CheckpointObject::Checkpoint { slot: slot.0 }, floor),
            Key::CheckpointPart(name) | Key::Snapshot(name) => {
                let part = CheckpointObject::Part { birth: name.birth, listed_by_floor: self.lists_part(name) };
                !checkpoint_id_retained(part, floor)
            }
            Key::Cluster
            | Key::Restore
            | Key::Manifest
            | Key::Secret
            | Key::Detached
            | Key::Audit(_)
            | Key::Floor(_)
            | Key::Member(_)
            | Key::Move(_)
            | Key::Released(_)
            | Key::Probe(_) => false,
        }
    }

    /// The part of a folder in which garbage can still appear once this floor's is gone. Before it there are only
    /// objects in use, which [`Kept::passed_since`] names in their time, and PUTs that land very late.
    pub(super) fn unsettled(&self, folder: &str) -> Scope {
        match folder {
            keys::WAL | keys::SEGMENTS => keys::born_from(folder, self.objects.fence()),
            keys::JOURNAL => keys::entries_from(self.floor.checkpoint),
            keys::CHECKPOINTS => Scope::folder(folder).after(keys::checkpoints_from(self.floor.checkpoint).after),
            _ => Scope::folder(folder),
        }
    }

    pub(super) async fn release_wal_stores(&self, bucket: &Bucket) -> Result<(), BucketError> {
        let live = || self.objects().flat_map(Objects::named);
        bucket.release_wal_stores(self.floor.checkpoint, live, |slot| self.takeovers.contains(&slot)).await
    }

    /// Or has a pin with a snapshot of that name.
    pub(super) fn lists_part(&self, name: ObjectName) -> bool {
        self.parts.contains(&name) || self.pinned.names.iter().any(|(it, parts)| *it == name || parts.contains(&name))
    }

    /// The keys that `before` kept and this floor may not: nearly all the garbage between them, with no listing.
    pub(super) fn passed_since(&self, before: &Kept) -> impl Iterator<Item = Key> + Send {
        let earlier = before.floor.checkpoint;
        let entries = (earlier.0..self.floor.checkpoint.0).map(|slot| ObjectId::Entry(Slot(slot)));
        let was_live =
            before.objects.live().map(|(object, _)| object).filter(move |it| *it != ObjectId::Entry(earlier));
        let short_lived = self
            .objects
            .released()
            .filter(|object| before.objects.accepts(*object) && before.objects.live_bytes(*object) == 0);
        let was_paged = self.objects.paged_in_since(before.time_ms).filter(|it| before.objects.paged_bytes(*it) > 0);
        (entries.chain(was_live).chain(short_lived).chain(was_paged).map(Key::Object))
            .chain(before.parts.iter().copied().map(Key::CheckpointPart))
            .chain([Key::Checkpoint(earlier)])
    }
}
