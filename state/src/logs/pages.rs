//! Pages: runs of a log's old extents that lie in the bucket, and for which the state holds one extent each.
//!
//! A page may hold pages, so a log's part of the state grows as the logarithm of its sections. Nothing in a page ever
//! changes: whatever is to change is paged in first.

use std::sync::Arc;

use super::{Extent, Log, Logs, Source};
use crate::draft::{DONE, Decision};
use crate::proto::{ExtentRecord, ObjectName, Page, PageContents, PageIn, tiering_fact};
use crate::{ApplyError, Draft, ObjectId, OffsetRange, PartitionId, State};

/// The first format that has them.
const PAGE_FORMAT: u32 = 2;

impl Page {
    pub fn object(&self) -> ObjectId {
        ObjectId::Segment(self.segment.unwrap_or_default())
    }

    /// Whether an extent in it, at any depth, may lie in an object that was born in one of these slots.
    pub fn may_refer_to(&self, births: &std::ops::RangeInclusive<u64>) -> bool {
        self.first_birth <= *births.end() && *births.start() <= self.last_birth
    }
}

impl Extent {
    /// The page of these adjacent extents, whose own bytes lie where `place` says. `None` if one is not remote.
    pub fn page_of(extents: &[Arc<Extent>], place: &Page) -> Option<Extent> {
        let (first, last) = extents.first().zip(extents.last())?;
        let mut page = Page {
            depth: 1,
            batches_length: 0,
            sections_length: 0,
            known_end: i64::MAX,
            first_committed_ms: first.first_committed_ms(),
            first_birth: u64::MAX,
            last_birth: 0,
            ..*place
        };
        for extent in extents {
            let birth = extent.segment()?.0.birth;
            let inner = extent.page();
            page.depth = page.depth.max(extent.depth().checked_add(1)?);
            page.batches_length = page.batches_length.checked_add(extent.batch_bytes())?;
            page.sections_length = page.sections_length.checked_add(extent.stored_bytes())?;
            page.known_end = page.known_end.min(extent.knowledge().known_end?);
            page.first_birth = page.first_birth.min(inner.map_or(birth, |inner| inner.first_birth));
            page.last_birth = page.last_birth.max(birth).max(inner.map_or(0, |inner| inner.last_birth));
        }
        let is_ordered = extents.windows(2).all(|pair| pair[0].offsets.end <= pair[1].offsets.base);
        is_ordered.then(|| Extent {
            offsets: OffsetRange { base: first.offsets.base, end: last.offsets.end },
            leader_epoch: last.leader_epoch,
            max_timestamp: extents.iter().map(|extent| extent.max_timestamp).fold(i64::MIN, i64::max),
            committed_ms: last.committed_ms,
            source: Source::Page(Box::new(page)),
        })
    }

    /// Whether this is the page of these extents, as far as it tells without its checksum.
    pub fn is_page_of(&self, extents: &[Arc<Extent>]) -> bool {
        self.page().and_then(|page| Extent::page_of(extents, page)).as_ref() == Some(self)
    }

    /// The extents of this page, from the records that were read at its place.
    pub fn contents(&self, records: &[ExtentRecord]) -> Option<Vec<Arc<Extent>>> {
        let extents: Option<Vec<_>> =
            records.iter().map(|record| Extent::try_from(*record).ok().map(Arc::new)).collect();
        extents.filter(|extents| self.is_page_of(extents))
    }

    /// How many pages lie between the state and its sections.
    pub fn depth(&self) -> u32 {
        self.page().map_or(0, |page| page.depth)
    }

    /// The segment of a section or a page, and the length of all that it holds.
    pub(crate) fn segment(&self) -> Option<(ObjectName, u64)> {
        match &self.source {
            Source::Section(section) => Some((section.segment?, section.segment_length)),
            Source::Page(page) => Some((page.segment?, page.segment_length)),
            Source::Wal(_) | Source::Marker(_) => None,
        }
    }
}

impl Log {
    pub fn has_pages(&self) -> bool {
        self.extents.iter().any(|extent| extent.page().is_some())
    }
}

impl Logs {
    /// Puts its extents in the place of a page, or lets them go if the page was dropped.
    fn page_in(
        &mut self,
        partition: PartitionId,
        page: &Extent,
        extents: Vec<Arc<Extent>>,
        now_ms: i64,
    ) -> Result<(), ApplyError> {
        let was_dropped = page.page().and_then(|page| self.dropped.remove(&(page.object(), page.position))).is_some();
        extents.iter().try_for_each(|extent| self.objects.page_in(extent, now_ms))?;
        self.objects.release(page);
        extents.iter().for_each(|extent| self.count(extent, u64::saturating_add));
        if was_dropped {
            extents.iter().for_each(|extent| self.release(extent));
        } else {
            self.log_mut(partition).splice(page.offsets, extents)?;
            self.count(page, u64::saturating_sub);
            self.trim(partition);
        }
        Ok(())
    }
}

impl State {
    /// Whether the partition's old extents may be paged out. Compaction goes through all of a log, again and again.
    pub fn may_page_out(&self, partition: PartitionId) -> bool {
        self.format() >= PAGE_FORMAT && self.topic_of(partition).is_some_and(|topic| !topic.settings.compact)
    }

    /// The pages that their logs have let go. Each keeps its objects alive until it has been paged in.
    pub fn dropped_pages(&self) -> impl Iterator<Item = &Arc<Extent>> {
        self.logs.dropped.values()
    }

    /// A page and its extents, if the page is dropped or in its log, and these are its extents.
    fn page_with(&self, contents: &PageContents) -> Option<(Extent, Vec<Arc<Extent>>)> {
        let page = Extent::try_from(contents.page?).ok()?;
        let in_log = || self.log(contents.partition.into())?.extents_from(page.offsets.base).next();
        let dropped = page.page().and_then(|page| self.logs.dropped.get(&(page.object(), page.position)));
        let extents = dropped.or_else(in_log).filter(|present| ***present == page)?.contents(&contents.extents)?;
        Some((page, extents))
    }

    pub(crate) fn apply_paged_in(&mut self, contents: &PageContents) -> Result<(), ApplyError> {
        let (page, extents) = self.page_with(contents).ok_or_else(|| ApplyError::missing(contents.page))?;
        self.logs.page_in(contents.partition.into(), &page, extents, self.time_ms)
    }
}

impl Draft {
    /// A page that another has paged in already is passed over.
    pub(crate) fn page_in(&mut self, command: &PageIn) -> Decision {
        for contents in &command.pages {
            if self.state.page_with(contents).is_some() {
                self.record_tiering(tiering_fact::Kind::PagedIn(contents.clone()))?;
            }
        }
        DONE
    }
}
