//! Giving the batches of a flush their offsets.

use std::collections::BTreeMap;

use sakia_kernels::offset_allocator::reserve_offsets;
use sakia_kernels::producer::{ProducerDecision, ProducerFacts, producer_decision};

use super::room::Room;
use crate::draft::{Decide, Decision};
use crate::proto::{
    Append, AppendOutcome, Appended, BatchDescription, BatchOutcome, Code, NewExtent, Refusal, Sequence,
    SequencedBatch, fact, outcome,
};
use crate::subject::{Apply, Describe};
use crate::{
    ApplyError, Draft, Extent, LeaderEpoch, Log, ObjectId, Offset, OffsetRange, PartitionId, Source, State, WalSource,
    Window,
};

/// An extent is read whole, so it stops growing here.
const EXTENT_BYTES_MAX: u64 = 1 << 20;

/// One flush being decided. Its batches must see those before them, which are not in the state yet.
struct Appending<'state> {
    state: &'state State,
    wall_ms: i64,
    payload_position: u64,
    ends: BTreeMap<PartitionId, Offset>,
    windows: BTreeMap<(i64, PartitionId), Window>,
    /// The newest timestamp in each partition of a monotonic schedule.
    schedules: BTreeMap<PartitionId, i64>,
    room: Room<'state>,
    runs: Vec<NewExtent>,
}

impl Appending<'_> {
    fn batch(&mut self, batch: &BatchDescription) -> Result<BatchOutcome, Code> {
        let partition = PartitionId::new(batch.topic, batch.partition);
        let topic = self.state.topic_of(partition).ok_or(Code::UnknownTopicOrPartition)?;
        self.state.check_writable(topic.id).map_err(|refusal| refusal.code())?;
        if self.state.freeze_of(topic.id).is_some()
            && !batch.sequence.is_some_and(|it| self.state.has_batch(partition, &it, batch.record_count))
        {
            return Err(Code::PolicyViolation);
        }
        let append_time = topic.settings.log_append_time;
        let end = self.ends.get(&partition).copied().or_else(|| self.state.log(partition).map(|log| log.end));
        let count = i64::from(batch.record_count);
        let offsets = end.and_then(|end| reserve_offsets(end.0, count)).ok_or(Code::InvalidRecord)?;
        let offsets = OffsetRange::from(offsets);
        let scheduled = if topic.settings.monotonic { self.check_schedule(partition, batch) } else { Ok(()) };
        if let Some(sequence) = &batch.sequence
            && let Some(base_offset) =
                self.sequence(partition, sequence, batch.record_count, offsets.base, scheduled)?
        {
            let append_time_ms = self.append_time_at(partition, base_offset, append_time);
            return Ok(BatchOutcome { base_offset: base_offset.0, count, append_time_ms, ..Default::default() });
        }
        scheduled?;
        self.schedules.entry(partition).and_modify(|newest_ms| *newest_ms = batch.max_timestamp.max(*newest_ms));
        self.ends.insert(partition, offsets.end);
        self.extend_extents(batch, offsets, append_time);
        let append_time_ms = append_time.then_some(self.wall_ms);
        Ok(BatchOutcome { base_offset: offsets.base.0, count, append_time_ms, ..Default::default() })
    }

    /// Refuses a batch that an earlier one would hold back. A time that has passed holds nothing back.
    fn check_schedule(&mut self, partition: PartitionId, batch: &BatchDescription) -> Result<(), Code> {
        let stored_ms = || self.state.log(partition).map_or(i64::MIN, Log::delivery_timestamp);
        let newest_ms = *self.schedules.entry(partition).or_insert_with(stored_ms);
        if newest_ms > batch.max_timestamp.max(self.wall_ms) { Err(Code::InvalidTimestamp) } else { Ok(()) }
    }

    /// Checks a batch against its producer's window. Gives the first offset of its original if it is a duplicate.
    ///
    /// `scheduled` refuses only the producer's next batch, so that a retry still gets its offset.
    fn sequence(
        &mut self,
        partition: PartitionId,
        sequence: &Sequence,
        count: i32,
        base: Offset,
        scheduled: Result<(), Code>,
    ) -> Result<Option<Offset>, Code> {
        let key = (sequence.producer_id, partition);
        let window = self.windows.get(&key).or_else(|| self.state.producers.window(key.0, partition)).copied();
        let decision = self.state.place_in(window, sequence, count)?;
        if !matches!(decision, ProducerDecision::Duplicate { .. }) {
            self.state.transactions.admit(partition, sequence)?;
        }
        match decision {
            ProducerDecision::Append => {
                scheduled?;
                if !self.windows.contains_key(&key) {
                    self.room.take(partition, sequence, window.is_none())?;
                }
                self.windows.insert(key, Window::after(window, sequence, count, base, self.state.time_ms));
                Ok(None)
            }
            ProducerDecision::Duplicate { base_offset, .. } => Ok(Some(Offset(base_offset))),
            ProducerDecision::OutOfOrder => Err(Code::OutOfOrderSequenceNumber),
            ProducerDecision::Fenced => Err(Code::InvalidProducerEpoch),
        }
    }

    /// The time that a duplicate's original was stamped with, as far as its extent tells.
    fn append_time_at(&self, partition: PartitionId, offset: Offset, append_time: bool) -> Option<i64> {
        let extent = self.state.log(partition)?.extents_from(offset).next();
        append_time.then(|| extent.map_or(self.wall_ms, |extent| extent.max_timestamp))
    }

    fn extend_extents(&mut self, batch: &BatchDescription, offsets: OffsetRange, append_time: bool) {
        let position = self.payload_position.saturating_add(batch.position);
        let continued = self.runs.pop_if(|run| {
            (run.topic, run.partition) == (batch.topic, batch.partition)
                && run.position.saturating_add(run.length) == position
                && run.length + u64::from(batch.length) <= EXTENT_BYTES_MAX
        });
        let mut run = continued.unwrap_or(NewExtent {
            topic: batch.topic,
            partition: batch.partition,
            base_offset: offsets.base.0,
            position,
            max_timestamp: i64::MIN,
            append_time,
            ..Default::default()
        });
        if batch.sequence.is_some() {
            let BatchDescription { sequence, record_count, .. } = *batch;
            run.sequenced.push(SequencedBatch { sequence, offset_delta: run.count, record_count });
        }
        run.count = offsets.end - Offset(run.base_offset);
        run.length += u64::from(batch.length);
        run.checksum = WalSource::fold_checksum(run.checksum, batch.header_checksum);
        run.max_timestamp = if append_time { self.wall_ms } else { run.max_timestamp.max(batch.max_timestamp) };
        self.runs.push(run);
    }
}

impl State {
    fn place_in(&self, window: Option<Window>, sequence: &Sequence, count: i32) -> Result<ProducerDecision, Code> {
        Ok(producer_decision(ProducerFacts {
            window: window.filter(|window| !window.holds_only_skipped()).map(|window| window.batches),
            history_complete: self.producers.history_complete(sequence.producer_id)
                && !window.is_some_and(|it| it.skips_to(sequence)),
            epoch: i16::try_from(sequence.epoch).map_err(|_| Code::InvalidRecord)?,
            base_sequence: sequence.base_sequence,
            last_offset_delta: count.saturating_sub(1),
        }))
    }

    /// Whether a producer's batch is a retry of one that is stored.
    pub fn has_batch(&self, partition: PartitionId, sequence: &Sequence, count: i32) -> bool {
        let window = self.producers.window(sequence.producer_id, partition).copied();
        matches!(self.place_in(window, sequence, count), Ok(ProducerDecision::Duplicate { .. }))
    }

    /// Garbage collection may have taken the flush's upload (R9).
    pub(crate) fn is_fenced(&self, append: &Append) -> bool {
        append.upload.is_some_and(|name| !self.objects().accepts(ObjectId::Upload(name)))
    }
}

impl NewExtent {
    /// The extent that it becomes when an entry commits it.
    pub fn extent(&self, object: ObjectId, leader_epoch: LeaderEpoch, committed_ms: i64) -> Extent {
        let NewExtent { base_offset, count, position, length, checksum, max_timestamp, append_time, .. } = *self;
        Extent {
            offsets: OffsetRange::counted(Offset(base_offset), count),
            leader_epoch,
            max_timestamp,
            committed_ms,
            source: Source::Wal(WalSource { object, position, length, checksum, append_time }),
        }
    }
}

impl Decide for Append {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if let Some(letters) = &self.dead_letters {
            return draft.append_dead_letters(self, letters);
        }
        if draft.state.is_fenced(self) {
            return Err(Refusal::new(Code::StorageError, "the upload was born before the fence").into());
        }
        draft.make_room_for_flush(&self.batches)?;
        let mut appending = Appending {
            state: &draft.state,
            wall_ms: draft.now.wall_ms,
            payload_position: if self.upload.is_some() { 0 } else { draft.inline_position },
            ends: BTreeMap::new(),
            windows: BTreeMap::new(),
            schedules: BTreeMap::new(),
            room: Room::new(&draft.state, draft.caps()),
            runs: Vec::new(),
        };
        let refused = |code: Code| BatchOutcome { code: code.into(), ..Default::default() };
        let batches = self.batches.iter().map(|batch| appending.batch(batch).unwrap_or_else(refused)).collect();
        let Appending { runs, payload_position: position, .. } = appending;
        if !runs.is_empty() {
            draft.record(fact::Kind::Appended(Appended { upload: self.upload, runs }))?;
        }
        Ok(outcome::Kind::Appended(AppendOutcome { batches, upload: self.upload, entry: draft.state.slot.0, position }))
    }
}

impl Apply for Appended {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let object = self.upload.map_or(ObjectId::Entry(state.slot), ObjectId::Upload);
        for run in &self.runs {
            let partition = PartitionId::new(run.topic, run.partition);
            state.topic_of(partition).ok_or_else(|| ApplyError::missing(partition))?;
            state.logs.extend(partition, run.extent(object, state.leader_epoch(), state.time_ms))?;
            for batch in &run.sequenced {
                let sequence = batch.sequence.as_ref().ok_or_else(ApplyError::unknown_kind)?;
                let base = Offset(run.base_offset.saturating_add(batch.offset_delta));
                state.producers.remember(partition, sequence, batch.record_count, base, state.time_ms);
                if sequence.transactional {
                    state.apply_transactional_batch(sequence.producer_id, partition, base)?;
                }
            }
        }
        Ok(())
    }
}
