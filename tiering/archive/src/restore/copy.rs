//! Writing the parts of a restore as new segments, in the order of their partitions and offsets.

use std::sync::Arc;

use sakia_records::{Marker, Outcome, empty_batch};
use sakia_state::proto::{ExtentRecord, ObjectName};
use sakia_state::{Extent, Log, ObjectId, Offset, OffsetRange, PartitionId};
use sakia_tiering::aborts::Aborts;
use sakia_tiering::segment::{SectionWriter, SegmentWriter};
use sakia_wal::bucket::{BucketError, keys};

use super::feed::Feed;
use super::filters::Selector;
use super::upload::{Uploaded, Uploader};
use super::{Dropped, Plan, Restored, unsound};
use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::{Archive, Part, Span};
use crate::verify::lost;

/// Large enough that brokers do not merge it again, and small enough that several fit in memory.
const SEGMENT_BYTES: u64 = 20 << 20;
const SECTIONS_PER_SEGMENT_MAX: usize = 2048;

pub(super) struct Copier<'job> {
    pub plan: &'job Plan,
    pub target: &'job Arc<Archive>,
    pub progress: &'job dyn Progress,
    pub name: ObjectName,
    pub sections: &'job mut Vec<(PartitionId, ExtentRecord)>,
    pub restored: &'job mut Restored,
}

impl Copier<'_> {
    pub(super) async fn copy(mut self, spans: Vec<Span>) -> Result<Uploaded, ArchiveError> {
        let plan = self.plan;
        let total = spans.iter().map(Span::bytes).sum();
        self.progress.begin("copying", total);
        let mut feed = Feed::new(&plan.source, &plan.state, plan.view.clone(), spans);
        let mut uploader = Uploader::new(self.target, plan.request.signing_key.is_some());
        let mut next = feed.next().await?;
        while next.is_some() {
            let buffer = uploader.buffer().await?;
            let bytes = SEGMENT_BYTES.min(total) as usize;
            let mut segment = SegmentWriter::in_buffer(buffer, &plan.state, bytes, SECTIONS_PER_SEGMENT_MAX);
            for _ in 0..SECTIONS_PER_SEGMENT_MAX {
                let Some(first) = next.take_if(|part| fits(segment.bytes(), part)) else { break };
                next = self.write_section(&mut segment, first, &mut feed).await?;
            }
            self.upload(segment, &mut uploader)?;
        }
        uploader.finish().await
    }

    /// Writes parts of one partition while they fit, and gives the next.
    async fn write_section(
        &mut self,
        segment: &mut SegmentWriter<'_>,
        mut part: Part,
        feed: &mut Feed<'_>,
    ) -> Result<Option<Part>, ArchiveError> {
        let plan = self.plan;
        let partition = part.span.partition;
        let base = part
            .batches()
            .next()
            .map_or(Offset::MAX, |(header, _)| Offset(header.base_offset))
            .min(part.span.offsets.base);
        let first =
            Extent { offsets: OffsetRange { base, end: part.span.offsets.end }, ..Extent::clone(&part.span.extent) };
        let found = plan.state.topic_of(partition).zip(plan.state.log(partition));
        let Some(((topic, log), mut section)) = found.zip(segment.section(partition, &[Arc::new(first)])) else {
            return Err(ArchiveError::Refused(format!(
                "the state has records of {partition:?}, but no such partition"
            )));
        };
        let selector = plan.request.filters.selector(&topic.name, partition.index);
        let mut level = 0;
        loop {
            let extent = Arc::clone(&part.span.extent);
            let end = part.span.offsets.end;
            level = level.max(extent.section().map_or(0, |section| section.level));
            section.reach(end, extent.committed_ms);
            self.progress.advance(part.span.bytes());
            let excluded = self.write_part(&mut section, part, log, &selector)?;
            if excluded > 0 {
                *self.restored.excluded.entry(topic.name.to_string()).or_default() += excluded;
            }
            let mut next = feed.next().await?;
            if next.as_ref().is_none_or(|next| next.span.partition != partition)
                && section.end_offset() != Some(log.end())
            {
                // Only a batch moves a consumer to the log's end.
                section.reach(log.end(), extent.committed_ms);
                section
                    .push(&empty_batch((log.end() - 1).0, 0, extent.leader_epoch.0))
                    .map_err(|error| blame(&extent, error))?;
            }
            match next.take_if(|next| next.span.partition == partition && fits(section.segment_bytes(), next)) {
                Some(same) => part = same,
                None => {
                    section.finish(level, false);
                    return Ok(next);
                }
            }
        }
    }

    /// Gives how many records the filters left out.
    fn write_part(
        &mut self,
        section: &mut SectionWriter<'_, '_>,
        part: Part,
        log: &Log,
        selector: &Selector<'_>,
    ) -> Result<u64, BucketError> {
        let plan = self.plan;
        let partition = part.span.partition;
        let part = if plan.request.salvage { part } else { part.whole()? };
        let key = part.span.object().map(keys::object);
        // The state from which a segment was written has its records in the objects that it replaced.
        let before = part.span.extent.section().and_then(|section| Some(section.segment?.birth.saturating_sub(1)));
        let before = before.filter(|slot| plan.history_start.is_some_and(|start| start.0 <= *slot));
        let hint =
            before.map(|slot| format!("; --at-entry {slot} has these records in other objects")).unwrap_or_default();
        for loss in &part.lost {
            let range = lost(&plan.state, partition, loss.offsets);
            self.restored.dropped.push(Dropped { range, key: key.clone(), reason: format!("{}{hint}", loss.reason) });
        }
        // A newer state's section may list aborts that came after the moment. Ours have other markers.
        let mut aborted = part.aborted(log);
        let log_end = plan.view.state.log(partition).map_or(Offset(0), Log::end);
        aborted.retain(|it| Offset(it.marker_offset) < log_end || plan.request.salvage);
        let listed_aborts = plan.request.salvage.then(|| Aborts::new(&aborted));
        if !plan.request.salvage {
            section.keep_aborts(&aborted);
        }
        let mut excluded = 0;
        for (header, batch) in part.batches() {
            // A salvage may lose a marker, and readers must then not be told to wait for it.
            if let Some(listed_aborts) = &listed_aborts
                && (plan
                    .uncommitted
                    .get(&partition)
                    .into_iter()
                    .chain([listed_aborts])
                    .any(|it| it.of(&header).is_some())
                    || Marker::read(&batch).ok().flatten().is_some_and(|marker| marker.outcome == Outcome::Abort))
            {
                continue;
            }
            let (left, count) = selector
                .apply(&header, batch, &mut self.restored.unmatched)
                .map_err(|error| blame(&part.span.extent, error))?;
            left.map(|batch| section.push(&batch)).transpose().map_err(|error| blame(&part.span.extent, error))?;
            excluded += u64::from(count);
        }
        Ok(excluded)
    }

    fn upload(&mut self, segment: SegmentWriter<'_>, uploader: &mut Uploader) -> Result<(), ArchiveError> {
        self.name.counter += 1;
        let (object, replacements) =
            segment.seal(self.target.bucket(), self.name).map_err(|refusal| ArchiveError::Refused(refusal.message))?;
        let mut spans = Vec::new();
        for (partition, extent) in replacements.iter().filter_map(|it| Some((it.partition.into(), it.output?))) {
            self.sections.push((partition, extent));
            spans.push(Span::whole(partition, &Arc::new(extent.try_into().map_err(unsound)?)));
        }
        uploader.start(ObjectId::Segment(self.name), sakia_store::joined(&object), spans);
        Ok(())
    }
}

fn fits(segment_bytes: u64, part: &Part) -> bool {
    segment_bytes == 0 || segment_bytes + part.bytes() <= SEGMENT_BYTES
}

fn blame(extent: &Extent, reason: impl ToString) -> BucketError {
    BucketError::damaged(
        &extent.stored().map_or_else(|| keys::JOURNAL.into(), |(object, _)| keys::object(object)),
        reason,
    )
}
