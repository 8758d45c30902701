//! Deleted records must not live on in a segment that others keep alive, so its live sections are moved out.
//!
//! A section that was merely copied elsewhere is dead weight, and becomes deleted data when its records are deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use sakia_state::proto::extent_record;
use sakia_state::{Log, ObjectId, Offset, PartitionId, State};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys;
use sakia_wal::proto::{SectionBody, SegmentBody};
use tokio::time::sleep;

use super::plan::PlannedSection;
use super::{Jobs, LARGE_JOBS_AT_ONCE};

/// Often enough to be a promise, and seldom enough that a steady stream of deletes does not rewrite at every round.
const INTERVALS_PER_PURGE: u32 = 30;
const FOOTERS_READ_AT_ONCE: usize = 8;
/// The sections of so many are in the state at once, though they may have been paged out.
const SEGMENTS_AT_ONCE: usize = 256;

/// A section's partition and first offset.
type Place = (PartitionId, Offset);

/// A segment with dead sections, or with one that its log's start has cut.
#[derive(Clone, Copy)]
struct Suspect {
    segment: ObjectId,
    length: u64,
    is_cut: bool,
}

/// A task of its own, since deleting one topic can leave every pack of the broker to be rewritten.
pub(super) async fn run(jobs: Arc<Jobs>) {
    let period_ms = (jobs.interval.as_millis() * u128::from(INTERVALS_PER_PURGE)).max(1);
    let mut purged_in = None;
    loop {
        sleep(jobs.interval).await;
        // By wall time, so that restarts and changes of owner do not put a purge off.
        let period = u128::from(jobs.tiers.node.now().wall_ms.unsigned_abs()) / period_ms;
        if (purged_in != Some(period) || jobs.must_make_room()) && jobs.purge().await {
            purged_in = Some(period);
        }
    }
}

impl Jobs {
    /// A purge copies what is live, and frees nothing until the history window has passed. So on a disk that is filling
    /// up it is hurried only once the operator has given the history up.
    fn must_make_room(&self) -> bool {
        let node = &self.tiers.node;
        node.room().is_short() && u128::from(node.state().history_ms().unsigned_abs()) <= 2 * self.interval.as_millis()
    }

    /// Says whether it has finished.
    async fn purge(&self) -> bool {
        let state = self.tiers.node.state();
        if state.member(self.tiers.node.nonce()).is_none() {
            return false;
        }
        let is_holed = |segment, length| state.live_bytes(segment) < length;
        let suspect = |_, log: &Log| {
            let sections = log.extents().iter().filter_map(|extent| extent.section());
            let suspects = sections.filter(|it| is_holed(it.object(), it.segment_length) || log.has_cut(it));
            suspects.map(|it| (it.object(), it.segment_length, log.has_cut(it))).collect::<Vec<_>>()
        };
        let paged = state
            .objects()
            .partly_paged()
            .map(|it| (ObjectId::Segment(it.segment.unwrap_or_default()), it.segment_length));
        let mut suspects: BTreeMap<ObjectId, Suspect> = BTreeMap::new();
        let paged = paged
            .filter(|(segment, length)| is_holed(*segment, *length))
            .map(|(segment, length)| (segment, length, false));
        for (segment, length, is_cut) in self.plan(&state, suspect).await.into_iter().chain(paged) {
            suspects.entry(segment).or_insert(Suspect { segment, length, is_cut }).is_cut |= is_cut;
        }
        drop(state);
        let suspects: Vec<Suspect> = suspects.into_values().collect();
        let mut finished = true;
        for some in suspects.chunks(SEGMENTS_AT_ONCE) {
            let state = self.tiers.node.state();
            let judged: Vec<_> = some.iter().map(|suspect| self.judge(&state, *suspect)).collect();
            let verdicts: Vec<_> = stream::iter(judged).buffered(FOOTERS_READ_AT_ONCE).collect().await;
            drop(state);
            finished &= self.move_out(verdicts.into_iter().flatten().collect()).await;
        }
        finished
    }

    /// If the segment must go, where its sections lie in their logs, as far as pages hold any. It must go if it is mostly
    /// dead, or if some of what it holds has been deleted.
    async fn judge(&self, state: &State, suspect: Suspect) -> Option<(ObjectId, Option<Vec<Place>>)> {
        let Suspect { segment, length, is_cut } = suspect;
        // Moving a cut section out leaves its records behind, so its neighbours move with it.
        let is_certain = is_cut || state.live_bytes(segment) <= length / 2;
        // The state has a row for a segment that lies in pages only in part, and must not grow with the data.
        let is_paged = state.objects().paged_bytes(segment) > 0;
        if is_certain && !is_paged {
            return Some((segment, None));
        }
        let body = self.tiers.node.bucket().read_body::<SegmentBody>(&keys::object(segment), Kind::Segment).await;
        // Moving the sections is always safe, so it is also the answer to a doubt.
        let Ok(Some(SegmentBody { sections, .. })) = body else { return Some((segment, None)) };
        let must_go = (is_paged && !sections.is_empty()) || sections.iter().any(|it| holds_deleted(state, segment, it));
        let place = |it: &SectionBody| Some((it.partition.into(), Offset(it.extent?.base_offset)));
        must_go.then(|| (segment, Some(sections.iter().filter_map(place).collect())))
    }

    /// Says whether all of this broker's sections in the segments have been moved.
    async fn move_out(&self, segments: BTreeMap<ObjectId, Option<Vec<Place>>>) -> bool {
        if segments.is_empty() {
            return true;
        }
        let node = &self.tiers.node;
        let turn = self.rewriting.lock().await;
        *self.purging.lock() = segments.keys().copied().collect();
        let mut finished = self.page_in_at(segments.values().flatten().flatten().copied().collect()).await;
        let state = node.state();
        finished &= segments.iter().all(|(it, places)| places.is_some() || state.objects().paged_bytes(*it) == 0);
        let moving = |partition, log: &Log| {
            let moving =
                log.extents().iter().filter(|it| it.section().is_some_and(|it| segments.contains_key(&it.object())));
            moving.map(|extent| PlannedSection::of(partition, extent)).collect::<Vec<_>>()
        };
        let mut jobs =
            self.pack(&state, self.plan(&state, moving).await, self.limits.pack_bytes()).into_iter().peekable();
        drop((state, turn));
        // A few at a time, so that merges wait for no more than those.
        while jobs.peek().is_some() {
            let _turn = self.rewriting.lock().await;
            let state = node.state();
            let some = jobs.by_ref().take(LARGE_JOBS_AT_ONCE).map(|job| job.still_in(&state)).collect();
            finished &= !self.write(&state, some).await.failed;
        }
        self.purging.lock().clear();
        finished
    }

    /// Says whether it has come to where none of these places lies in a page of this broker's.
    async fn page_in_at(&self, places: BTreeSet<Place>) -> bool {
        loop {
            let pages = |partition, log: &Log| {
                let places = places.range((partition, log.start())..=(partition, Offset::MAX));
                let holders = places.filter_map(|(_, offset)| log.extents_from(*offset).next());
                let mut pages: Vec<_> =
                    holders.filter(|it| it.page().is_some()).map(|it| (Some(partition), Arc::clone(it))).collect();
                pages.dedup();
                pages
            };
            let wanted = self.plan(&self.tiers.node.state(), pages).await;
            let is_done = wanted.is_empty();
            if is_done || !self.page_in(wanted).await {
                return is_done;
            }
        }
    }
}

fn holds_deleted(state: &State, segment: ObjectId, stored: &SectionBody) -> bool {
    let Some((extent, Some(extent_record::Source::Section(section)))) = stored.extent.map(|it| (it, it.source)) else {
        return false;
    };
    let partition = stored.partition.into();
    let Some((topic, log)) = state.topic_of(partition).zip(state.log(partition)) else { return true };
    let live = log.extents_from(Offset(extent.base_offset)).next().and_then(|extent| extent.section());
    // Compaction may have dropped records from whatever took a section's place.
    log.has_cut(&section) || (topic.settings.compact && live.is_none_or(|live| live.object() != segment))
}
