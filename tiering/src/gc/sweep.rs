//! Listing the cluster's own folders, for what no floor names: orphans, late PUTs, the leftovers of a collector that
//! died, and the keys of processes that are gone.
//!
//! In a versioned bucket, millions of delete markers lie before the live keys. So a sweep starts where the one before
//! left nothing behind, and only now and then lists the whole folder, a part in each round.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use sakia_state::State;
use sakia_store::{Listed, Pages, Scope};
use sakia_wal::Node;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use tokio::time::Instant;

use super::delete;
use super::fence::Fencer;
use super::kept::Kept;

const FOLDERS: [&str; 6] = [keys::WAL, keys::SEGMENTS, keys::JOURNAL, keys::CHECKPOINTS, keys::MEMBERS, keys::PROBES];
const INTERVALS_PER_SWEEP: u32 = 5;
/// A folder is left alone this long for each key that stays, so listing costs the same however large the bucket is.
const PAUSE_PER_KEY: Duration = Duration::from_millis(10);
/// What a page holds, be they keys or delete markers.
const KEYS_PER_PAGE: u32 = 1000;
/// A sweep that has gone on this long goes on in the next round, so that the floor can rise meanwhile.
const SWEEP_TIME_PER_ROUND: Duration = Duration::from_secs(10);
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
    /// What is left to list since the last sweep, and until when that is enough.
    unsettled: Option<(Scope, Instant)>,
    under_way: Option<Sweep>,
    /// The next sweep is to list the whole folder, as soon as it can begin.
    is_urgent: bool,
    has_failed: bool,
    /// When each key that belongs to no member was first seen so, by nonce.
    strays: BTreeMap<u64, Instant>,
}

struct Sweep {
    /// The lock only makes the collector `Sync`.
    listing: Mutex<Pages>,
    /// What the next sweep must list, by the floor from before this one began.
    unsettled: Scope,
    pages: u32,
    deleted: u32,
    stayed: u32,
    stayed_unsettled: u32,
    strays: Vec<(u64, Key)>,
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
        self.folders.iter_mut().for_each(|folder| folder.is_urgent = true);
    }

    pub(super) async fn step(
        &mut self,
        node: &Node,
        kept: Option<&Kept>,
        fencer: &mut Fencer,
    ) -> Result<(), BucketError> {
        let mut result = Ok(());
        for (name, folder) in FOLDERS.into_iter().zip(&mut self.folders) {
            let swept = folder.step(name, self.pause_min, node, kept, fencer).await;
            result = result.and(swept);
        }
        result
    }
}

impl Folder {
    async fn step(
        &mut self,
        name: &str,
        pause_min: Duration,
        node: &Node,
        kept: Option<&Kept>,
        fencer: &mut Fencer,
    ) -> Result<(), BucketError> {
        let is_due = self.is_urgent || self.due.is_none_or(|due| due <= Instant::now());
        let Some(mut sweep) = self.under_way.take().or_else(|| is_due.then(|| self.begin(name, node, kept))) else {
            return Ok(());
        };
        let mut pause = Duration::ZERO;
        let result = match sweep.go_on(node, kept, fencer).await {
            Ok(false) => {
                self.under_way = Some(sweep);
                Ok(())
            }
            Ok(true) => {
                let strays = std::mem::take(&mut sweep.strays);
                pause = self.finish(sweep);
                self.clear_strays(node, strays).await
            }
            Err(error) => Err(error),
        };
        self.has_failed = result.is_err();
        self.due = Instant::now().checked_add(pause_min.max(pause));
        result
    }

    fn begin(&mut self, name: &str, node: &Node, kept: Option<&Kept>) -> Sweep {
        let is_urgent = std::mem::take(&mut self.is_urgent);
        self.unsettled.take_if(|(_, until)| is_urgent || *until <= Instant::now());
        let scope = self.unsettled.as_ref().map_or_else(|| Scope::folder(name), |(scope, _)| scope.clone());
        Sweep {
            listing: Mutex::new(node.bucket().pages(scope)),
            unsettled: kept.map_or_else(|| Scope::folder(name), |kept| kept.unsettled(name)),
            pages: 0,
            deleted: 0,
            stayed: 0,
            stayed_unsettled: 0,
            strays: Vec::new(),
        }
    }

    /// Gives how long the folder is to be left alone.
    fn finish(&mut self, sweep: Sweep) -> Duration {
        let passed = sweep.pages.saturating_sub(1).saturating_mul(KEYS_PER_PAGE).saturating_sub(sweep.deleted);
        let pause = PAUSE_PER_KEY.saturating_mul(sweep.stayed.max(passed));
        match &mut self.unsettled {
            Some((scope, _)) => *scope = sweep.unsettled,
            None if sweep.unsettled.after.is_empty() => {}
            None => {
                self.unsettled = Some((sweep.unsettled, Instant::now() + pause));
                return PAUSE_PER_KEY.saturating_mul(sweep.stayed_unsettled);
            }
        }
        pause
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

impl Sweep {
    /// Says whether it has come to the end.
    async fn go_on(&mut self, node: &Node, kept: Option<&Kept>, fencer: &mut Fencer) -> Result<bool, BucketError> {
        let began = Instant::now();
        while began.elapsed() < SWEEP_TIME_PER_ROUND {
            let Some(page) = self.listing.get_mut().try_next().await? else { return Ok(true) };
            self.pages = self.pages.saturating_add(1);
            let mut garbage = Vec::new();
            for listed in page {
                match Key::parse(&listed.key).filter(|key| kept.is_some_and(|kept| kept.lets_go(*key))) {
                    Some(key) => garbage.push(key),
                    None => self.leave(&listed, node, kept, fencer),
                }
                tokio::task::consume_budget().await;
            }
            self.deleted = self.deleted.saturating_add(garbage.len() as u32);
            delete(node, garbage.into_iter()).await?;
        }
        Ok(false)
    }

    fn leave(&mut self, listed: &Listed, node: &Node, kept: Option<&Kept>, fencer: &mut Fencer) {
        self.stayed = self.stayed.saturating_add(1);
        self.stayed_unsettled = self.stayed_unsettled.saturating_add(self.unsettled.contains(&listed.key).into());
        match Key::parse(&listed.key) {
            Some(Key::Object(object)) => fencer.notice(&node.state(), object),
            Some(key @ (Key::Member(nonce) | Key::Probe(nonce))) => self.strays.push((nonce, key)),
            // A part of a failed checkpoint of the journal's last entry waits for a later floor.
            Some(Key::CheckpointPart(part) | Key::Snapshot(part)) => {
                let at_rest = kept.filter(|kept| kept.floor.checkpoint == node.state().slot());
                if at_rest.is_some_and(|kept| part.birth == kept.floor.checkpoint.next().0 && !kept.lists_part(part)) {
                    fencer.want_entry();
                }
            }
            _ => {}
        }
    }
}
