//! What may be taken of the source's answer for one partition. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sakia_protocol::messages::fetch_response::PartitionData;
use sakia_records::{BatchError, HEADER_BYTES, Header, Marker, Outcome, empty_batch, verify_checksum};
use sakia_state::proto::{Aborted, ImportedPart, OpenImported, ProducerIdentity};
use sakia_state::{IMPORTED_EPOCH_MAX, ImportedTail, Log, Offset, OffsetRange, PartitionId};

use crate::survey::OFFSET_MAX;

/// In one partition (R12).
const OPEN_TRANSACTIONS_MAX: usize = 10_000;
/// Only a source that gives nothing for so long is believed to have nothing.
const LAST_HOLE_MS: i64 = 10_000;
const CONTRADICTION: &str = "its transaction disagrees with the source's list of aborted ones; if compaction has taken a \
    marker before it was copied, import the topic anew";
const TOMBSTONES: &str = "the copy has been behind for longer than delete.retention.ms, so compaction may have taken a \
    tombstone for a key that it has; import the topic anew, or accept that with --skip-expired";

/// How far a partition has been read. It runs ahead of the log by the segments that are on their way.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// Where the next fetch begins.
    pub next: Offset,
    /// Of the last batch, by which Kafka tells whether it has truncated its log; -1 for none.
    pub leader_epoch: i32,
    /// Rounds in a row in which the source's answer was flawed.
    pub flaws: u32,
    /// When it was last served. Kafka fills a reply from the front, so the others go before it.
    pub turn: u64,
    log: (Offset, Offset),
    /// By producer: the transactions that will be aborted, and while draining all.
    open: BTreeMap<i64, OpenImported>,
    /// The producers whose batches since their last marker the source has called committed.
    committing: BTreeSet<i64>,
    /// As in [`ImportedPart`].
    caught_up_ms: i64,
    /// Since when the source has given nothing, although its log goes on.
    empty_since_ms: Option<i64>,
}

/// How an answer is to be read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Terms {
    pub is_draining: bool,
    /// No answer before it in the reply has records, so its first batch must be whole.
    pub is_first: bool,
    pub now_ms: i64,
    /// In a compacted topic, for how long the copy may be behind before it could miss a tombstone.
    pub tombstones_ms: Option<i64>,
}

impl Terms {
    fn limit(self, answer: &PartitionData) -> Offset {
        Offset(if self.is_draining { answer.high_watermark } else { answer.last_stable_offset })
    }
}

/// The sound batches at the front of an answer.
#[derive(Debug, Default)]
pub(crate) struct Taken<'reply> {
    pub batches: Vec<&'reply [u8]>,
    pub offsets: Option<OffsetRange>,
    pub aborts: Vec<Aborted>,
    /// Absent if the log stays as it is. It lacks its extent.
    pub part: Option<ImportedPart>,
    /// What is wrong with the batch after them.
    pub flaw: Option<String>,
    pub has_caught_up: bool,
}

impl Cursor {
    pub(crate) fn new(log: &Log, tail: ImportedTail) -> Cursor {
        Cursor {
            next: log.end(),
            leader_epoch: log.extents().last().map_or(-1, |extent| extent.leader_epoch.0),
            log: (log.start(), log.end()),
            caught_up_ms: tail.caught_up_ms,
            open: tail.open.iter().map(|it| (it.producer.unwrap_or_default().producer_id, *it)).collect(),
            ..Cursor::default()
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.log.1 == Offset(0)
    }

    /// Goes on from the source's log start. The log follows with the next part.
    pub(crate) fn skip_to(&mut self, start: Offset) {
        *self = Cursor { next: start, leader_epoch: -1, log: (start, self.log.1), ..Cursor::default() };
    }

    /// Before Kafka 4, compaction can take a log's last batches whole. Then an empty one must bring the copy to the end.
    pub(crate) fn fill_last_hole(&mut self, answer: &PartitionData, terms: Terms) -> Option<PartitionData> {
        let is_empty = answer.records.as_ref().is_none_or(|records| records.is_empty());
        let limit = terms.limit(answer);
        if !is_empty || limit <= self.next || terms.tombstones_ms.is_none() {
            self.empty_since_ms = None;
        } else if terms.is_first && terms.now_ms - *self.empty_since_ms.get_or_insert(terms.now_ms) >= LAST_HOLE_MS {
            self.empty_since_ms = None;
            return Some(answer.clone().with_records(Some(empty_batch(limit.0 - 1, 0, -1).into())));
        }
        None
    }

    pub(crate) fn take<'reply>(
        &mut self,
        partition: PartitionId,
        answer: &'reply PartitionData,
        terms: Terms,
    ) -> Taken<'reply> {
        let Terms { is_draining, is_first, now_ms, tombstones_ms } = terms;
        let limit = terms.limit(answer);
        let mut listed: Vec<_> = answer.aborted_transactions.iter().flatten().collect();
        listed.sort_by_key(|it| Reverse(it.first_offset));
        let mut aborting = BTreeSet::new();
        let may_lack_tombstones =
            tombstones_ms.is_some_and(|kept_ms| self.caught_up_ms > 0 && now_ms - self.caught_up_ms > kept_ms);
        let base = self.next;
        let mut taken = Taken::default();
        let mut rest = answer.records.as_deref().unwrap_or_default();
        while !rest.is_empty() {
            let header = match Header::parse(rest) {
                Ok(header) if header.length <= rest.len() => Ok(header),
                Err(BatchError::OldFormat { .. }) => Err("it has a format from before Kafka 0.11".into()),
                Err(error) if rest.len() >= HEADER_BYTES => Err(error.to_string()),
                // Kafka cuts its answer off at the size that was asked for.
                _ if !taken.batches.is_empty() || !is_first => break,
                _ => Err("it is shorter than its length says".into()),
            };
            let checked = header.and_then(|header| {
                let batch = &rest[..header.length];
                self.check(&header, batch, limit)?;
                if may_lack_tombstones && header.end_offset() - self.next.0 > header.record_count.into() {
                    return Err(TOMBSTONES.into());
                }
                while let Some(begun) = listed.pop_if(|it| it.first_offset < header.end_offset()) {
                    aborting.insert(begun.producer_id.0);
                }
                let aborted = self.follow_transaction(&header, batch, &mut aborting, is_draining)?;
                Ok((header, aborted))
            });
            let (header, aborted) = match checked {
                Ok(checked) => checked,
                Err(flaw) => {
                    taken.flaw = Some(format!("the source's batch at offset {} is refused: {flaw}", self.next));
                    break;
                }
            };
            self.next = Offset(header.end_offset());
            self.log.1 = self.next;
            self.leader_epoch = header.leader_epoch;
            let first = taken.offsets.map_or(base.min(Offset(header.base_offset)), |offsets| offsets.base);
            taken.offsets = Some(OffsetRange { base: first, end: self.next });
            taken.aborts.extend(aborted);
            taken.batches.extend(rest.split_off(..header.length));
        }
        taken.has_caught_up = self.next >= limit && taken.flaw.is_none();
        if taken.has_caught_up || (self.caught_up_ms == 0 && taken.offsets.is_some()) {
            self.caught_up_ms = tombstones_ms.map_or(0, |_| now_ms);
        }
        let start = Offset(answer.log_start_offset).clamp(self.log.0, self.next);
        // A skip waits for its first batch, which may begin before the start, unless the source's log is empty.
        let is_skipping = self.log.1 < self.next;
        if taken.offsets.is_some()
            || if is_skipping { self.next.0 >= answer.high_watermark } else { start > self.log.0 }
        {
            self.log = (start, self.next);
            taken.part = Some(ImportedPart {
                partition: Some(partition.into()),
                base_offset: base.0,
                extent: None,
                log_start: start.0,
                aborts: taken
                    .aborts
                    .iter()
                    .filter(|it| it.first_offset < taken.offsets.map_or(0, |it| it.base.0))
                    .copied()
                    .collect(),
                open: self.open.values().copied().collect(),
                caught_up_ms: self.caught_up_ms,
            });
        }
        taken
    }

    /// A batch's offset and leader epoch lie outside its checksum, so they are held to what else the source says.
    fn check(&self, header: &Header, batch: &[u8], limit: Offset) -> Result<(), String> {
        verify_checksum(batch).map_err(|error| error.to_string())?;
        let end = Offset(header.end_offset());
        let counts = 0..=i64::from(header.last_offset_delta) + 1;
        let flaws = [
            (
                header.last_offset_delta < 0 || !counts.contains(&header.record_count.into()),
                "it counts more records than offsets",
            ),
            (Offset(header.base_offset) < self.log.1 || end <= self.next, "its offsets overlap those before it"),
            (end > limit.min(OFFSET_MAX), "its offsets lie beyond the source's own end"),
            (header.leader_epoch > IMPORTED_EPOCH_MAX, "its leader epoch is too high"),
            (header.is_control() && !header.is_transactional(), "it is a control batch of no transaction"),
            (self.open.len() + self.committing.len() > OPEN_TRANSACTIONS_MAX, "over 10000 transactions are open"),
        ];
        flaws.into_iter().find(|(is_found, _)| *is_found).map_or(Ok(()), |(_, flaw)| Err(flaw.into()))
    }

    /// Gives the transaction that the batch aborts. `aborting` has the producers that a consumer would skip here.
    fn follow_transaction(
        &mut self,
        header: &Header,
        batch: &[u8],
        aborting: &mut BTreeSet<i64>,
        is_draining: bool,
    ) -> Result<Option<Aborted>, String> {
        // Compaction leaves empty batches, and may have taken their markers.
        if !header.is_transactional() || header.record_count == 0 {
            return Ok(None);
        }
        let Header { producer_id, base_offset, .. } = *header;
        let marker = Marker::read(batch).map_err(|error| error.to_string())?;
        let aborts = marker.map_or(aborting.contains(&producer_id), |marker| marker.outcome == Outcome::Abort);
        let disagrees =
            if aborts { self.committing.contains(&producer_id) } else { self.open.contains_key(&producer_id) };
        if disagrees && !is_draining {
            return Err(CONTRADICTION.into());
        }
        if marker.is_none() {
            if aborts || (is_draining && !self.committing.contains(&producer_id)) {
                let open =
                    self.open.entry(producer_id).or_insert(OpenImported { producer: None, first_offset: base_offset });
                open.producer = Some(ProducerIdentity { producer_id, epoch: header.producer_epoch.into() });
            } else {
                self.committing.insert(producer_id);
            }
            return Ok(None);
        }
        self.committing.remove(&producer_id);
        let ended = self.open.remove(&producer_id).filter(|_| aborts);
        if aborts {
            aborting.remove(&producer_id);
        }
        Ok(ended.map(|OpenImported { first_offset, .. }| {
            let stable_offset = self.open.values().map(|open| open.first_offset).fold(base_offset + 1, i64::min);
            Aborted { producer_id, first_offset, marker_offset: base_offset, stable_offset }
        }))
    }
}
