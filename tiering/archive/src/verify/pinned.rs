//! What this cluster's pins keep, and whether a fork's own pins still stand.

use sakia_state::ObjectId;
use sakia_state::tiering::Objects;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::Key;

use super::Report;
use crate::detach::Standing;
use crate::reader::Archive;

/// One snapshot's objects.
pub(super) struct Pinned {
    key: Key,
    pub objects: Objects,
    /// The segments that lie wholly in its pages, and that no listing has shown yet. It cannot name them.
    unlisted: u64,
}

impl Pinned {
    pub(super) async fn read_all(archive: &Archive, report: &mut Report) -> Result<Vec<Pinned>, BucketError> {
        let mut all: Vec<Pinned> = Vec::new();
        let pins = match archive.journal().read_pins().await {
            Err(damage @ BucketError::Damaged { .. }) => {
                report.failed(damage);
                Vec::new()
            }
            read => read?.all,
        };
        for key in pins.iter().map(|pin| Key::Snapshot(pin.snapshot.unwrap_or_default())) {
            if all.iter().any(|pinned| pinned.key == key) {
                continue;
            }
            match archive.journal().read_state(key).await {
                Ok((view, _)) => {
                    let objects = view.state.objects().clone();
                    all.push(Pinned { key, unlisted: objects.wholly_paged(), objects });
                }
                Err(BucketError::Damaged { .. }) if archive.was_collected(key).await? => {}
                Err(error) => report.failed(error),
            }
        }
        Ok(all)
    }

    /// Says whether it keeps an object that has been listed.
    pub(super) fn note_listed(&mut self, object: ObjectId) -> bool {
        self.unlisted = self.unlisted.saturating_sub((self.objects.paged_bytes(object) == u64::MAX).into());
        self.objects.live_bytes(object) > 0
    }

    /// After a listing of everything.
    pub(super) async fn check_all_listed(&self, archive: &Archive, report: &mut Report) -> Result<(), BucketError> {
        if self.unlisted > 0 && !archive.was_collected(self.key).await? {
            let reason =
                format!("{} of the segments that this pinned state has in its pages are missing", self.unlisted);
            report.damaged(&self.key.text(), reason);
        }
        Ok(())
    }
}

/// A backup or a fork can lose records that the cluster itself no longer has.
pub(super) async fn name_harmed(archive: &Archive, report: &mut Report) -> Result<(), BucketError> {
    if report.damage.is_empty() {
        return Ok(());
    }
    for pin in archive.journal().read_pins().await?.all {
        let snapshot = Key::Snapshot(pin.snapshot.unwrap_or_default());
        let (state, own_key) = match archive.journal().read_state(snapshot).await {
            Ok((view, _)) => (view.state, snapshot.text()),
            Err(BucketError::Damaged { key, .. }) => (Default::default(), key),
            Err(error) => return Err(error),
        };
        for (key, damage) in &mut report.damage {
            if *key == own_key || matches!(Key::parse(key), Some(Key::Object(it)) if state.live_bytes(it) > 0) {
                damage.pins.push(pin.name.clone());
            }
        }
    }
    Ok(())
}

pub(super) async fn check_parents(archive: &Archive, report: &mut Report) -> Result<(), BucketError> {
    let bucket = archive.bucket();
    for parent in bucket.needed_parents().collect::<Vec<_>>() {
        let reason = match archive.standing(parent).await {
            Ok(Standing::Pinned | Standing::Unneeded) => continue,
            Ok(Standing::Unpinned) => {
                "the fork's pin in this parent has been released or has expired; run sakia fork detach at once".into()
            }
            Ok(Standing::Gone) => "this parent is gone: its store no longer holds that cluster".into(),
            Err(damage @ BucketError::Damaged { .. }) => format!("in this parent, {damage}"),
            Err(error) => return Err(error),
        };
        report.damaged(&parent.store, reason).parent = Some(parent.store.clone());
    }
    Ok(())
}
