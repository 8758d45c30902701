//! The extents inside pages. They may not fit in memory, so they are gathered for a window of segments at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::StreamExt;
use sakia_state::limits::Caps;
use sakia_state::{ObjectId, State};
use sakia_wal::bucket::keys::{self, Key};

use super::object::Subject;
use super::{Report, lost};
use crate::error::ArchiveError;
use crate::reader::{Archive, Span, Unpaged};

const EXTENTS_PER_WINDOW_MIN: u64 = 1 << 18;
/// Each window reads the outer pages of every log again, which must not be most of its work.
const EXTENTS_PER_WINDOW_AND_LOG: u64 = 64;

pub(super) struct Paged {
    /// Those that the state itself holds.
    pub pages: Vec<Span>,
    /// Of the listed segments that pages refer to.
    pub sizes: BTreeMap<ObjectId, u64>,
}

pub(super) fn birth_of(key: Key) -> u64 {
    if let Key::Object(ObjectId::Segment(name)) = key { name.birth } else { 0 }
}

impl Paged {
    /// Ranges of births, which together are all.
    pub(super) fn windows(&self) -> Vec<RangeInclusive<u64>> {
        let sections =
            self.pages.iter().map(|page| (Caps::FULL.page_extents as u64).saturating_pow(page.extent.depth()));
        let logs = self.pages.chunk_by(|one, next| one.partition == next.partition).count() as u64;
        let count =
            sections.fold(0, u64::saturating_add) / EXTENTS_PER_WINDOW_MIN.max(logs * EXTENTS_PER_WINDOW_AND_LOG);
        let step = self.sizes.len() / (count as usize).saturating_add(1) + 1;
        let births = self.sizes.keys().step_by(step).skip(1).map(|object| birth_of(Key::Object(*object)));
        let starts: Vec<u64> = births.chain([0]).collect::<BTreeSet<_>>().into_iter().collect();
        let ends = starts.iter().skip(1).map(|next| next - 1).chain([u64::MAX]);
        starts.iter().zip(ends).map(|(start, end)| *start..=end).collect()
    }

    /// Adds to the subjects of one window what pages hold in it, objects that are `tested` aside.
    pub(super) async fn add_to(
        &self,
        subjects: &mut Vec<Subject>,
        births: RangeInclusive<u64>,
        archive: &Arc<Archive>,
        state: &State,
        tested: &BTreeSet<ObjectId>,
        report: &mut Report,
    ) -> Result<(), ArchiveError> {
        let mut found: BTreeMap<ObjectId, Vec<Span>> = BTreeMap::new();
        let mut spans = archive.unpage(self.pages.clone(), births.clone());
        while let Some(unpaged) = spans.next().await {
            match unpaged {
                Unpaged::Span(span) => {
                    let is_due = |it: &ObjectId| births.contains(&birth_of(Key::Object(*it))) && !tested.contains(it);
                    span.object()
                        .filter(is_due)
                        .into_iter()
                        .for_each(|it| found.entry(it).or_default().push(span.clone()));
                }
                Unpaged::Unread(part) => {
                    let part = part?;
                    let key = part.span.object().map(keys::object).unwrap_or_default();
                    for loss in part.lost {
                        report.damaged(&key, loss.reason).lose(vec![lost(state, part.span.partition, loss.offsets)]);
                    }
                }
            }
        }
        for object in found.keys().filter(|object| state.live_bytes(**object) == 0) {
            report.damaged(&keys::object(*object), "a page refers to it, but the state would let it be collected");
        }
        for subject in subjects.iter_mut() {
            if let Key::Object(object) = subject.key {
                subject.spans.extend(found.remove(&object).unwrap_or_default());
            }
        }
        let subject =
            |(object, spans)| Subject { key: Key::Object(object), size: self.sizes.get(&object).copied(), spans };
        subjects.extend(found.into_iter().map(subject));
        Ok(())
    }
}
