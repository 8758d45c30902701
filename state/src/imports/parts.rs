//! Adding the source's records to a log, as sections that are ready.

use std::sync::Arc;

use super::ImportedTail;
use crate::draft::{Decision, Halt};
use crate::proto::import_fact::Kind;
use crate::proto::{
    Aborted, Code, ImportSections, ImportedPart, Refusal, TieringOutcome, TransactionEnded, Trim, outcome, tiering_fact,
};
use crate::subject::Apply;
use crate::{ApplyError, Draft, Extent, Log, ObjectId, Offset, PartitionId, State, TopicId};

impl ImportedPart {
    /// One that adds nothing to the log, and leaves no transaction open.
    pub(super) fn after(partition: PartitionId, log: &Log) -> Self {
        let partition = Some(partition.into());
        ImportedPart { partition, base_offset: log.end.0, log_start: log.start.0, ..ImportedPart::default() }
    }

    /// Whether it continues its log exactly, so that there is neither a gap nor a duplicate.
    fn fits(&self, state: &State, segment: Option<ObjectId>) -> bool {
        let partition = PartitionId::from(self.partition);
        let takes_parts = state.is_following(partition.topic) || state.is_undeleting(partition.topic);
        let Some(log) = state.log(partition).filter(|_| takes_parts && state.freeze_of(partition.topic).is_none())
        else {
            return false;
        };
        let Ok(extent) = self.extent.map(Extent::try_from).transpose() else { return false };
        let base = Offset(self.base_offset);
        let may_skip = log.end == Offset(0) || state.import_plan().skip_expired();
        let skips = may_skip && log.end < base && self.base_offset <= self.log_start;
        let is_placed = |extent: &Extent| {
            let begins = (log.end..=base).contains(&extent.offsets.base);
            begins && base < extent.offsets.end && extent.section().is_some_and(|it| Some(it.object()) == segment)
        };
        (base == log.end || skips)
            && extent.as_ref().is_none_or(is_placed)
            && (log.start..=extent.map_or(base, |extent| extent.offsets.end)).contains(&Offset(self.log_start))
    }

    pub(super) fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let partition = self.partition.into();
        state.topic_of(partition).ok_or_else(|| ApplyError::missing(partition))?;
        let extent = self.extent.map(Extent::try_from).transpose()?;
        let log = state.logs.log_mut(partition);
        log.end = log.end.max(extent.as_ref().map_or(Offset(self.base_offset), |extent| extent.offsets.base));
        log.aborts.extend(self.aborts.iter().copied().map(Arc::new));
        log.unstable = self.open.iter().map(|open| Offset(open.first_offset)).collect();
        log.unstable.sort();
        extent.into_iter().try_for_each(|extent| state.logs.extend(partition, extent))?;
        let tail = ImportedTail { open: self.open.clone(), caught_up_ms: self.caught_up_ms };
        match tail == ImportedTail::default() {
            true => state.imports.tails.remove(&partition),
            false => state.imports.tails.insert(partition, Arc::new(tail)),
        };
        Trim { partition: self.partition, log_start: self.log_start }.apply(state)
    }
}

impl Draft {
    pub(super) fn import_sections(&mut self, sections: &ImportSections) -> Decision {
        let segment = sections.segment.map(ObjectId::Segment);
        if segment.is_some_and(|segment| !self.state.objects().accepts(segment)) {
            return Err(Refusal::new(Code::InvalidRequest, "the segment was born before the fence").into());
        }
        let mut accepted = Vec::with_capacity(sections.parts.len());
        for part in &sections.parts {
            let fits = part.fits(&self.state, segment);
            accepted.push(fits);
            if fits {
                self.follow_epoch(part.extent.map_or(0, |extent| extent.leader_epoch))?;
                self.record_import(Kind::Part(part.clone()))?;
            }
        }
        if let Some(name) = sections.segment.filter(|name| self.state.live_bytes(ObjectId::Segment(*name)) == 0) {
            self.record_tiering(tiering_fact::Kind::Abandoned(name))?;
        }
        Ok(outcome::Kind::Tiering(TieringOutcome { accepted }))
    }

    /// Writes a marker for each of the source's transactions that is open in the topic.
    pub(crate) fn abort_imported(&mut self, topic: TopicId) -> Result<(), Halt> {
        for (&partition, tail) in self.state.imports.tails.clone().range(PartitionId::all_of(topic)) {
            let log = self.state.log(partition).ok_or_else(|| ApplyError::missing(partition))?;
            let after = ImportedPart::after(partition, log);
            let mut open = tail.open.clone();
            open.sort_by_key(|it| it.first_offset);
            for (index, ended) in open.iter().enumerate() {
                let marker_offset = after.base_offset + index as i64;
                let marker = TransactionEnded { producer: ended.producer, commit: false, markers: Vec::new() };
                let now = self.state.moment(self.state.time_ms);
                let aborted = Aborted {
                    producer_id: ended.producer.unwrap_or_default().producer_id,
                    first_offset: ended.first_offset,
                    marker_offset,
                    stable_offset: open.get(index + 1).map_or(marker_offset + 1, |next| next.first_offset),
                };
                // All of them end in this entry, so no reader sees one without the others.
                self.record_import(Kind::Part(ImportedPart {
                    base_offset: marker_offset,
                    extent: Some((&marker.extent(Offset(marker_offset), self.state.leader_epoch(), now)).into()),
                    aborts: vec![aborted],
                    ..after.clone()
                }))?;
            }
        }
        Ok(())
    }
}
