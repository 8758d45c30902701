//! Looks once for objects that the state refers to and the store lacks, as a copy of a live store may (R15).
//!
//! It runs beside the first requests and delays none. It lists each folder once, as one sweep does.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use sakia_state::ObjectId;
use sakia_store::{Part, Scope};
use sakia_wal::Finding;
use sakia_wal::bucket::keys::{self, Key};
use tokio::time::sleep;

use crate::read::Tiers;
use crate::trouble::DAMAGED_MAX;

const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// The first broker on any copy becomes its sequencer, so the followers need not look.
pub(crate) async fn run(tiers: Arc<Tiers>) {
    let node = &tiers.node;
    node.when(|state| state.is_sequencer(node.nonce()).then_some(())).await;
    while tiers.take_census().await.is_none() {
        sleep(RETRY_PAUSE).await;
    }
}

impl Tiers {
    /// `None` if the store failed.
    async fn take_census(&self) -> Option<()> {
        let bucket = self.node.bucket();
        let state = self.node.state();
        let partly_paged =
            state.objects().partly_paged().filter_map(|it| Some((ObjectId::Segment(it.segment?), it.bytes)));
        let mut lacking: BTreeMap<ObjectId, u64> = partly_paged.chain(state.objects().live()).collect();
        // The state cannot name these, so they are counted.
        let mut unlisted = state.objects().wholly_paged();
        let mut listings = vec![bucket.walk_parents()];
        for folder in [keys::JOURNAL, keys::WAL, keys::SEGMENTS] {
            let inside = lacking.keys().map(|object| keys::object(*object)).filter(|key| key.starts_with(folder));
            let Some(mut after) = inside.min() else { continue };
            after.pop();
            if folder == keys::SEGMENTS && unlisted > 0 {
                after.clear();
            }
            // What a detach has copied so far would be counted twice.
            let own = bucket.walk_in(Scope::folder(folder).after(after));
            listings.push(own.try_filter(|it| ready(bucket.parent_of(&it.key).is_none())).boxed());
        }
        for mut listing in listings {
            while let Some(listed) = listing.try_next().await.ok()? {
                if let Some(Key::Object(object)) = Key::parse(&listed.key) {
                    unlisted = unlisted.saturating_sub((state.objects().paged_bytes(object) == u64::MAX).into());
                    if lacking.get(&object).is_some_and(|live_bytes| listed.size > *live_bytes) {
                        lacking.remove(&object);
                    }
                }
                tokio::task::consume_budget().await;
            }
        }
        // Until the floor has passed a state, nothing that it refers to is collected.
        if unlisted > 0 && self.node.journal().read_floor().await.ok()?.checkpoint <= state.slot() {
            let evidence =
                format!("{unlisted} of the segments that pages refer to are missing; sakia verify names them");
            self.node.findings().raise(Finding::StoreTorn, evidence);
        }
        if lacking.is_empty() {
            return Some(());
        }
        let mut read = Vec::new();
        let state = self.node.barrier().await.ok()?;
        lacking.retain(|object, _| state.live_bytes(*object) > 0);
        for (&object, &live_bytes) in lacking.iter().take(DAMAGED_MAX) {
            match bucket.get(&keys::object(object), Part::Range(live_bytes..live_bytes + 1)).await.ok()? {
                None => read.push((object, "it is missing")),
                Some(bytes) if bytes.is_empty() => read.push((object, "it is cut short")),
                Some(_) => {}
            }
        }
        // Only a state from after the reads can tell a lost object from one that was rightly collected.
        let state = self.node.barrier().await.ok()?;
        read.retain(|(object, _)| state.live_bytes(*object) > 0);
        if !read.is_empty() {
            let count = lacking.keys().filter(|object| state.live_bytes(**object) > 0).count();
            let evidence = format!("{count} of the objects that hold records are missing or cut short");
            self.node.findings().raise(Finding::StoreTorn, evidence);
        }
        read.into_iter().for_each(|(object, reason)| _ = self.troubles.report(bucket, object, reason));
        Some(())
    }
}
