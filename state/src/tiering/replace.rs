//! A section or a page takes the place of a run of extents, if they are still the ones that its job read (R8).

use std::sync::Arc;

use sakia_kernels::aborts::{ExtentKnowledge, abort_may_be_forgotten};
use sakia_kernels::storage::{
    ExtentId, ReplaceDecision, ReplaceFacts, UnchangedFacts, diskless_trim_decision, extents_unchanged,
};

use crate::draft::{Decision, Halt};
use crate::proto::{
    Aborted, AbortsWritten, Code, ExtentName, ObjectName, Refusal, Replace, Replaced, Replacement, TieringOutcome,
    outcome, tiering_fact,
};
use crate::{ApplyError, Draft, Extent, Log, ObjectId, Offset, OffsetRange, PartitionId, State};

impl Extent {
    pub fn name(&self) -> ExtentName {
        ExtentName { end_offset: self.offsets.end.0, segment: self.segment().map(|(name, _)| name) }
    }

    /// Its offsets, and how much of the log its writer knew.
    pub fn knowledge(&self) -> ExtentKnowledge {
        let known_end = self.section().map(|section| section.known_end).or(self.page().map(|page| page.known_end));
        ExtentKnowledge { offsets: self.offsets.into(), known_end }
    }
}

impl From<ExtentName> for ExtentId {
    fn from(ExtentName { end_offset, segment }: ExtentName) -> ExtentId {
        ExtentId { end_offset, segment: segment.map(|ObjectName { birth, nonce, counter }| (birth, nonce, counter)) }
    }
}

impl Log {
    /// The extents that have an offset in `offsets`.
    pub fn extents_in(&self, offsets: OffsetRange) -> impl Iterator<Item = &Arc<Extent>> {
        self.extents_from(offsets.base).take_while(move |extent| extent.offsets.base < offsets.end)
    }

    /// Every extent that the transaction reaches into is a section whose writer knew that it had aborted.
    fn has_written(&self, aborted: Aborted) -> bool {
        let extents = self.extents();
        let first = self.extent_index(Offset(aborted.first_offset)).unwrap_or(extents.len());
        abort_may_be_forgotten(aborted.into(), extents.len() - first, |index| extents[first + index].knowledge())
    }

    /// Whether the extents in `offsets` are still those that a job read there.
    fn is_as_read(&self, offsets: OffsetRange, read: &[ExtentName]) -> bool {
        let present: Vec<&Arc<Extent>> = self.extents_in(offsets).collect();
        let facts = UnchangedFacts {
            read_len: read.len(),
            read_base: offsets.base.0,
            present_len: present.len(),
            present_base: present.first().map_or(offsets.end, |extent| extent.offsets.base).0,
            log_start: self.start.0,
        };
        let read_at = |from_end: usize| read[read.len() - 1 - from_end].into();
        extents_unchanged(facts, read_at, |from_end| present[present.len() - 1 - from_end].name().into())
    }
}

impl Draft {
    pub(crate) fn replace(&mut self, replace: &Replace) -> Decision {
        let segment = replace.segment.map(ObjectId::Segment);
        if segment.is_some_and(|segment| !self.state.objects().accepts(segment)) {
            return Err(Refusal::new(Code::InvalidRequest, "the segment was born before the fence").into());
        }
        let mut accepted = Vec::with_capacity(replace.replacements.len());
        for replacement in &replace.replacements {
            let replaced = self.state.admit(replacement, segment);
            accepted.push(replaced.is_some());
            if let Some(replaced) = replaced {
                let offsets = OffsetRange::new(replaced.base_offset, replaced.end_offset);
                self.record_tiering(tiering_fact::Kind::Replaced(replaced))?;
                self.forget_written_aborts(replacement.partition.into(), offsets)?;
            }
        }
        if let Some(name) = replace.segment.filter(|name| self.state.live_bytes(ObjectId::Segment(*name)) == 0) {
            self.record_tiering(tiering_fact::Kind::Abandoned(name))?;
        }
        Ok(outcome::Kind::Tiering(TieringOutcome { accepted }))
    }

    fn forget_written_aborts(&mut self, partition: PartitionId, offsets: OffsetRange) -> Result<(), Halt> {
        let Some(log) = self.state.log(partition) else { return Ok(()) };
        let written = log.aborted_in(offsets).into_iter().filter(|aborted| log.has_written(*aborted));
        let marker_offsets: Vec<i64> = written.map(|aborted| aborted.marker_offset).collect();
        if marker_offsets.is_empty() {
            return Ok(());
        }
        let written = AbortsWritten { partition: Some(partition.into()), marker_offsets };
        self.record_tiering(tiering_fact::Kind::AbortsWritten(written))
    }
}

impl State {
    fn admit(&self, replacement: &Replacement, segment: Option<ObjectId>) -> Option<Replaced> {
        let partition = replacement.partition.into();
        let (topic, log) = self.topic_of(partition).zip(self.log(partition))?;
        let replaced = OffsetRange::new(replacement.base_offset, replacement.read.last()?.end_offset);
        let is_kept = replacement.compacted && self.keeps_all(topic.id, self.time_ms);
        if is_kept || !log.is_as_read(replaced, &replacement.read) {
            return None;
        }
        let output = replacement.output.map(Extent::try_from).transpose().ok()?;
        let lies_in_segment =
            |output: &Extent| output.segment().is_some_and(|it| Some(ObjectId::Segment(it.0)) == segment);
        let lists_them = |page: &Extent| {
            self.may_page_out(partition) && page.is_page_of(&log.extents_in(replaced).cloned().collect::<Vec<_>>())
        };
        if output.as_ref().is_some_and(|it| !lies_in_segment(it) || (it.page().is_some() && !lists_them(it))) {
            return None;
        }
        let output = match diskless_trim_decision(ReplaceFacts {
            replaced: replaced.into(),
            log_start: log.start.0,
            section: output.map(|output| output.offsets.into()),
            may_lose_records: replacement.compacted && topic.settings.compact,
        }) {
            ReplaceDecision::Replace if topic.settings.compact || !replacement.compacted => replacement.output,
            ReplaceDecision::Remove => None,
            ReplaceDecision::Replace | ReplaceDecision::Refuse => return None,
        };
        Some(Replaced {
            partition: replacement.partition,
            base_offset: replaced.base.0,
            end_offset: replaced.end.0,
            output,
        })
    }

    pub(super) fn apply_replaced(&mut self, replaced: &Replaced) -> Result<(), ApplyError> {
        let partition = replaced.partition.into();
        self.topic_of(partition).ok_or_else(|| ApplyError::missing(partition))?;
        let offsets = OffsetRange::new(replaced.base_offset, replaced.end_offset);
        self.logs.replace(partition, offsets, replaced.output.map(Extent::try_from).transpose()?)
    }

    pub(super) fn apply_aborts_written(&mut self, written: &AbortsWritten) -> Result<(), ApplyError> {
        let partition = written.partition.into();
        self.topic_of(partition).ok_or_else(|| ApplyError::missing(partition))?;
        let log = self.logs.log_mut(partition);
        let kept =
            log.aborts.iter().filter(|aborted| written.marker_offsets.binary_search(&aborted.marker_offset).is_err());
        log.aborts = kept.cloned().collect();
        Ok(())
    }
}
