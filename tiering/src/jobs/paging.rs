//! Paging a log's old extents out to index objects, and in again when something is to happen to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use sakia_state::proto::{PageContents, PageIn, tiering_command};
use sakia_state::{Extent, Log, ObjectId, Offset, OffsetRange, PartitionId, State};
use tokio::time::timeout;

use super::plan::PlannedSection;
use super::{ExtentKey, Jobs};
use crate::segment::SegmentWriter;

/// This keeps a command, and the entry that commits it, small.
const PAGES_PER_COMMAND: usize = 256;
const PAGES_READ_AT_ONCE: usize = 32;
const PAGE_IN_TIMEOUT: Duration = Duration::from_secs(60);
/// A page also takes the shallower extents between its own, up to this many times its usual number.
const PAGE_GROWTH_MAX: usize = 4;

/// A page, and its partition unless it is dropped.
pub(super) type Wanted = (Option<PartitionId>, Arc<Extent>);

impl Jobs {
    /// Says whether it has paged anything out.
    pub(super) async fn page_out(&self, suspects: &BTreeSet<ExtentKey>) -> bool {
        let _turn = self.rewriting.lock().await;
        let node = &self.tiers.node;
        let state = node.state();
        let now_ms = node.now().cluster_ms;
        let purging = self.purging.lock().clone();
        let plan = |partition: PartitionId, log: &Log| {
            // The report on a grace period counts what has expired by the extents in the state.
            if !state.may_page_out(partition) || state.is_in_grace(partition.topic, now_ms) {
                return Vec::new();
            }
            pages(partition, log, self.settled_end(&state, partition, log, suspects), &purging, self.caps.page_extents)
        };
        let mut pages = self.plan(&state, plan).await;
        // Pages of one depth are paged out, and later let go, at about the same time.
        pages.sort_by_key(|page| page.level);
        let mut moved = false;
        for some in pages.chunk_by(|one, next| one.level == next.level).flat_map(|it| it.chunks(PAGES_PER_COMMAND)) {
            let mut index = SegmentWriter::new(&state, 0, 0).in_series(some[0].level as u16);
            some.iter().for_each(|page| index.page(page.partition, &page.extents));
            match index.commit(node).await {
                Ok(accepted) => moved |= accepted.contains(&true),
                Err(error) => {
                    metrics::counter!("sakia_tiering_failures_total").increment(1);
                    tracing::warn!(%error, "old extents could not be paged out, and stay in the state");
                    break;
                }
            }
        }
        moved
    }

    /// Below this offset no section is waiting to be merged, or to learn how a transaction ends.
    fn settled_end(&self, state: &State, partition: PartitionId, log: &Log, suspects: &BTreeSet<ExtentKey>) -> Offset {
        let small_bytes = self.small_bytes(state, partition);
        let remote = log.extents().iter().filter(|extent| extent.is_remote());
        let last_large = remote.filter(|extent| extent.page().is_some() || extent.stored_bytes() >= small_bytes).last();
        let merges = self.merges(state, partition, log, suspects);
        let first_merged = merges.iter().filter_map(|merge| merge.extents.first()).map(|it| it.offsets.base).min();
        // An abort is forgotten when its marker is tiered, by what each section knows. A page knows only what all do.
        let unwritten = log.aborted_in(OffsetRange { base: log.tiered_end(), end: log.end() });
        let waiting = unwritten.iter().map(|aborted| Offset(aborted.first_offset)).chain(first_merged);
        waiting.fold(last_large.map_or(log.start(), |it| it.offsets.end).min(log.last_stable_offset()), Offset::min)
    }

    /// Pages in what retention has reached, what compaction needs, and on the sequencer what no log has any more. Says
    /// whether there was any.
    pub(super) async fn page_in_due(&self) -> bool {
        let node = &self.tiers.node;
        let state = node.state();
        let plan = |partition, log: &Log| {
            let (at, page) = log.extents().iter().enumerate().find(|(_, extent)| extent.page().is_some())?;
            // A compacted log's pages come one by one, each once the sections of the last have been merged.
            let is_next = || {
                let merges = self.merges(&state, partition, log, &BTreeSet::new());
                merges.iter().flat_map(|merge| &merge.extents).all(|extent| extent.offsets.base > page.offsets.base)
            };
            (at == 0 || (!state.may_page_out(partition) && is_next())).then(|| (Some(partition), Arc::clone(page)))
        };
        let mut wanted = self.plan(&state, plan).await;
        if state.is_sequencer(node.nonce()) {
            wanted.extend(state.dropped_pages().take(16 * PAGES_PER_COMMAND).map(|page| (None, Arc::clone(page))));
        }
        drop(state);
        self.page_in(wanted).await
    }

    /// Says whether any of the pages could be read and was offered.
    pub(super) async fn page_in(&self, wanted: Vec<Wanted>) -> bool {
        let read = |(partition, page): Wanted| async move {
            let extents = self.tiers.pages.contents(&page).await.ok()?;
            let extents = extents.iter().map(|extent| extent.as_ref().into()).collect();
            Some(PageContents { partition: partition.map(Into::into), page: Some(page.as_ref().into()), extents })
        };
        let mut moved = false;
        for some in wanted.chunks(PAGES_PER_COMMAND) {
            let offer = async {
                let reads = stream::iter(some.to_vec()).map(read).buffered(PAGES_READ_AT_ONCE);
                let pages: Vec<PageContents> = reads.collect::<Vec<_>>().await.into_iter().flatten().collect();
                let command = tiering_command::Kind::PageIn(Some(PageIn { pages }).filter(|it| !it.pages.is_empty())?);
                self.tiers.node.submit_unhurried(command.into()).await.ok()?.into_result().ok()
            };
            moved |= timeout(PAGE_IN_TIMEOUT, offer).await.is_ok_and(|done| done.is_some());
        }
        moved
    }
}

/// The pages that are due below `end`, each of `count` extents of one depth. A planned page's level is its depth.
///
/// The log's first `count` extents stay, since retention takes them next.
fn pages(
    partition: PartitionId,
    log: &Log,
    end: Offset,
    purging: &BTreeSet<ObjectId>,
    count: usize,
) -> Vec<PlannedSection> {
    let settled: Vec<&Arc<Extent>> = log.extents().iter().skip(count).take_while(|it| it.offsets.end <= end).collect();
    let mut pages = Vec::new();
    let mut rest = &settled[..];
    while let Some(depth) = rest.first().filter(|_| rest.len() >= count).map(|first| first.depth()) {
        let may_join = |extent: &Extent| {
            extent.is_remote()
                && extent.depth() <= depth
                && extent.section().is_none_or(|it| !purging.contains(&it.object()))
        };
        let joining = rest.iter().take(PAGE_GROWTH_MAX * count).take_while(|extent| may_join(extent)).enumerate();
        let last = joining.filter(|(_, extent)| extent.depth() == depth).nth(count - 1).map(|(at, _)| at);
        pages.extend(last.map(|last| PlannedSection {
            partition,
            extents: rest[..=last].iter().copied().cloned().collect(),
            bytes: 0,
            level: depth + 1,
        }));
        rest = &rest[last.unwrap_or(0) + 1..];
    }
    pages
}
