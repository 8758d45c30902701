//! Listing the cluster's own folders, for what no floor names: orphans, late PUTs, the leftovers of a collector that
//! died, and the keys of processes that are gone.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use sakia_state::State;
use sakia_wal::Node;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use tokio::time::Instant;

use super::fence::Fencer;
use super::kept::Kept;
use super::{KEYS_PER_DELETE, delete};

const FOLDERS: [&str; 6] = [keys::WAL, keys::SEGMENTS, keys::JOURNAL, keys::CHECKPOINTS, keys::MEMBERS, keys::PROBES];
const INTERVALS_PER_SWEEP: u32 = 5;
/// A folder is left alone this long for each key that stays, so listing costs the same however large the bucket is.
const PAUSE_PER_KEY: Duration = Duration::from_millis(10);
/// A process publishes its key before it joins.
const MEMBER_GRACE: Duration = Duration::from_secs(30);
/// A probe whose key is deleted under it refuses a sound store.
const PROBE_GRACE: Duration = Duration::from_secs(300);

pub(super) struct Sweeper {
    pause_min: Duration,
    folders: [Folder; FOLDERS.len()],
}

#[derive(Default)]
struct Folder {
    /// `None` for at once.
    due: Option<Instant>,
    has_failed: bool,
    /// When each key that belongs to no member was first seen so, by nonce.
    strays: BTreeMap<u64, Instant>,
}

impl Sweeper {
    pub(super) fn new(interval: Duration) -> Self {
        Sweeper { pause_min: interval.saturating_mul(INTERVALS_PER_SWEEP), folders: Default::default() }
    }

    /// Some folder's last sweep did not end.
    pub(super) fn has_failed(&self) -> bool {
        self.folders.iter().any(|folder| folder.has_failed)
    }

    /// There may be garbage that only a listing finds.
    pub(super) fn sweep_soon(&mut self) {
        self.folders.iter_mut().for_each(|folder| folder.due = None);
    }

    pub(super) async fn step(
        &mut self,
        node: &Node,
        kept: Option<&Kept>,
        fencer: &mut Fencer,
    ) -> Result<(), BucketError> {
        let mut result = Ok(());
        for (name, folder) in FOLDERS.into_iter().zip(&mut self.folders) {
            if folder.due.is_none_or(|due| due <= Instant::now()) {
                let swept = folder.sweep(name, node, kept, fencer).await;
                folder.has_failed = swept.is_err();
                let stayed = *swept.as_ref().unwrap_or(&0);
                folder.due = Instant::now().checked_add(self.pause_min.max(PAUSE_PER_KEY.saturating_mul(stayed)));
                result = result.and(swept.map(drop));
            }
        }
        result
    }
}

impl Folder {
    /// Gives how many keys stay.
    async fn sweep(
        &mut self,
        name: &str,
        node: &Node,
        kept: Option<&Kept>,
        fencer: &mut Fencer,
    ) -> Result<u32, BucketError> {
        let mut listing = node.bucket().walk(name);
        let mut garbage = Vec::new();
        let mut strays = Vec::new();
        let mut stayed = 0_u32;
        while let Some(listed) = listing.try_next().await? {
            match Key::parse(&listed.key) {
                Some(key) if kept.is_some_and(|kept| kept.lets_go(key)) => garbage.push(key),
                key => {
                    stayed = stayed.saturating_add(1);
                    match key {
                        Some(Key::Object(object)) => fencer.notice(&node.state(), object),
                        Some(key @ (Key::Member(nonce) | Key::Probe(nonce))) => strays.push((nonce, key)),
                        // A part of a failed checkpoint of the journal's last entry waits for a later floor.
                        Some(Key::CheckpointPart(part)) => {
                            let at_rest = kept.filter(|kept| kept.floor == node.state().slot());
                            if at_rest.is_some_and(|kept| part.birth == kept.floor.next().0 && !kept.lists_part(part)) {
                                fencer.want_entry();
                            }
                        }
                        _ => {}
                    }
                }
            }
            if garbage.len() >= KEYS_PER_DELETE {
                delete(node, garbage.drain(..)).await?;
            }
            tokio::task::consume_budget().await;
        }
        delete(node, garbage.into_iter()).await?;
        self.clear_strays(node, strays).await?;
        Ok(stayed)
    }

    async fn clear_strays(&mut self, node: &Node, mut keys: Vec<(u64, Key)>) -> Result<(), BucketError> {
        let is_stray = |state: &State, key| match key {
            Key::Member(nonce) => state.member(nonce).is_none() && !state.is_sequencer(nonce),
            _ => true,
        };
        let state = node.state();
        keys.retain(|(_, key)| is_stray(&state, *key));
        let since = |nonce: &u64| self.strays.get(nonce).copied().unwrap_or_else(Instant::now);
        self.strays = keys.iter().map(|(nonce, _)| (*nonce, since(nonce))).collect();
        keys.retain(|(nonce, key)| {
            let grace = if matches!(key, Key::Member(_)) { MEMBER_GRACE } else { PROBE_GRACE };
            self.strays.get(nonce).is_some_and(|since| since.elapsed() >= grace)
        });
        if keys.is_empty() {
            return Ok(());
        }
        let Ok(fresh) = node.barrier().await else { return Ok(()) };
        delete(node, keys.into_iter().map(|(_, key)| key).filter(|key| is_stray(&fresh, *key))).await
    }
}
