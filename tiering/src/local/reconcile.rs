//! Keeps the local tier to what the state refers to and the topics' `local.retention.*` settings allow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sakia_kernels::local::local_retention_prefix;
use sakia_kernels::retention::Aged;
use sakia_state::{ObjectId, State};
use sakia_wal::Node;
use sakia_wal::bucket::keys::Key;
use tokio::time::sleep;

use super::LocalTier;

const LOGS_PER_YIELD: usize = 256;

pub(crate) async fn run(node: Arc<Node>, local: Arc<LocalTier>, interval: Duration) {
    // An object is held from before its commit, so one that the state lacks gets a second chance.
    let mut unknown = BTreeSet::new();
    loop {
        sleep(interval).await;
        let held: Vec<_> = local.objects().collect();
        if held.is_empty() {
            continue;
        }
        let state = node.state();
        let (verdicts, paged_from) = verdicts(&state, node.now().cluster_ms).await;
        let verdict = |key: &str| {
            let Some(Key::Object(object)) = Key::parse(key) else { return None };
            let is_paged = state.objects().paged_bytes(object) > 0;
            let in_pages = object.name().filter(|_| is_paged).map(|name| name.birth >= paged_from);
            verdicts.get(&object).copied().max(in_pages)
        };
        let unknown_before = std::mem::take(&mut unknown);
        for (key, object) in held {
            match (verdict(&key), object) {
                (Some(true), _) => {}
                (None, _) if !unknown_before.contains(&key) => drop(unknown.insert(key)),
                (_, Some(object)) => local.forget(object),
                (_, None) => local.disk.get().into_iter().for_each(|disk| disk.forget(&key)),
            }
        }
    }
}

/// Every object that the state refers to, and whether some log wants it kept locally. Of the objects that pages refer
/// to, it gives the earliest birth that some log may want.
async fn verdicts(state: &State, now_ms: i64) -> (BTreeMap<ObjectId, bool>, u64) {
    let mut paged_from = u64::MAX;
    let mut verdicts = BTreeMap::new();
    for (seen, (partition, log)) in state.logs().enumerate() {
        let Some(settings) = state.topic_of(partition).map(|topic| topic.settings) else { continue };
        let extents = log.extents();
        let piece_at = |at: usize| Aged { newest_ms: extents[at].committed_ms, bytes: extents[at].stored_bytes() };
        let cutoff_ms = settings.local_retention_ms.map_or(i64::MIN, |limit| now_ms.saturating_sub(limit));
        let bytes_max = settings.local_retention_bytes.map_or(u64::MAX, i64::cast_unsigned);
        let expired = local_retention_prefix(extents.len(), piece_at, cutoff_ms, bytes_max);
        for (at, extent) in extents.iter().enumerate() {
            if let Some((object, _)) = extent.stored() {
                // As in Kafka, nothing leaves for its age or size before the remote tier has it.
                *verdicts.entry(object).or_default() |= at >= expired || !extent.is_remote();
            }
            paged_from = paged_from.min(extent.page().filter(|_| at >= expired).map_or(u64::MAX, |it| it.first_birth));
        }
        if seen % LOGS_PER_YIELD == 0 {
            tokio::task::yield_now().await;
        }
    }
    (verdicts, paged_from)
}
