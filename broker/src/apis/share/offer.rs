//! What one member reads and offers to the sequencer, which lends it the first of that which is still free.

use std::time::Duration;

use sakia_records::{Rules, timestamps};
use sakia_state::proto::{Offer, OfferedBatch};
use sakia_state::settings::ShareSettings;
use sakia_state::shares::Lending;
use sakia_state::{Now, Offset, OffsetRange, PartitionId, State};
use sakia_tiering::{Cover, Covered, ReadRequest, readable_bytes};
use tokio::time::Instant;

use crate::call::{Call, Claim, Loan, READ_TIMEOUT};

/// Records that have been read wait no longer than this for others.
const MORE_TIMEOUT: Duration = Duration::from_millis(200);
/// So many offsets that may not be due are looked at in one go.
const PASSED_OVER_MAX: i64 = 16_384;

/// A member's part of one queue.
pub(super) struct Part<'plan> {
    queue: &'plan Lending<'plan>,
    wanted: Vec<OffsetRange>,
    _claim: Option<Claim<'plan>>,
}

pub(super) struct Planner<'plan> {
    pub call: &'plan Call,
    pub state: &'plan State,
    pub group: &'plan str,
    pub settings: &'plan ShareSettings,
    pub now: Now,
}

impl<'plan> Planner<'plan> {
    /// Divides `records_max` among the queues. A command that `leaves_anyway` also asks of those that look full, since
    /// the acknowledgements before it in its entry may make room.
    pub(super) fn plan(
        &self,
        queues: &'plan mut [Lending<'_>],
        records_max: i64,
        leaves_anyway: bool,
    ) -> Vec<Part<'plan>> {
        let services = &*self.call.services;
        let mut left = records_max;
        let mut parts = Vec::new();
        let mut full = Vec::new();
        for queue in queues {
            if left <= 0 {
                break;
            }
            match services.claims.borrow(&services.polls, self.group, queue, left.min(self.settings.locks_max)) {
                Some(claim) => {
                    let wanted = self.wanted(queue, left);
                    left -= claim.records;
                    parts.push(Part { queue, wanted, _claim: Some(claim) });
                }
                None => full.push(&*queue),
            }
        }
        let hoped = full.into_iter().filter(|_| leaves_anyway && left > 0);
        let mut hoped = hoped.map(|queue| Part { queue, wanted: self.wanted(queue, left), _claim: None });
        parts.extend(hoped.find(|part| !part.wanted.is_empty()));
        parts
    }

    /// Enough for this member even if every other member of the partition comes first in the same entry.
    fn wanted(&self, queue: &Lending<'_>, records: i64) -> Vec<OffsetRange> {
        let members = self.state.group(self.group).into_iter().flat_map(|group| group.roster.members());
        let sharers = members.filter_map(|member| member.consumer.as_ref()?.held_since(queue.partition)).count();
        let records = records.min(self.settings.locks_max);
        let mut left = records + (records * (sharers as i64 - 1)).clamp(0, self.settings.locks_max);
        let mut wanted = Vec::new();
        for run in queue.waiting() {
            let run = if left > 0 { run.first(left) } else { return wanted };
            left -= run.count();
            wanted.push(run.offsets());
        }
        let unseen = queue.unseen();
        let next = queue.log.extents_from(unseen.base).next();
        if queue.is_scheduled && next.is_some_and(|extent| !self.now.is_due(extent.max_timestamp)) {
            left = left.max(PASSED_OVER_MAX);
        }
        let count = left.min(unseen.end - unseen.base);
        wanted.extend((count > 0).then(|| OffsetRange::counted(unseen.base, count)));
        wanted
    }

    /// Reads the parts in their order, until the reply would be full.
    pub(super) async fn read(&self, parts: &[Part<'_>], bytes_max: u64) -> (Vec<(PartitionId, Cover)>, Loan) {
        let services = &self.call.services;
        let ranges = parts.iter().flat_map(|part| part.wanted.iter().map(|range| (part.queue.log, *range)));
        // Whole batches are read, so those of a few records can be far larger than the estimate.
        let estimate: u64 = ranges.map(|(log, range)| 2 * readable_bytes(log, range, bytes_max)).sum();
        let (granted, memory) = services.memory.borrow_for_reply(bytes_max.min(estimate + (32 << 10)) as usize).await;
        let mut deadline = Instant::now() + READ_TIMEOUT;
        let mut taken = 0;
        let mut covers = Vec::new();
        for Part { queue, wanted, .. } in parts {
            let limits = ReadRequest {
                offsets: OffsetRange::new(0, queue.read_limit().0),
                bytes_max: (granted as u64).saturating_sub(taken),
                must_progress: taken == 0,
            };
            let cover = services.tiers.cover(self.state, queue.log, wanted.clone(), limits, deadline).await;
            taken += cover.bytes;
            covers.push((queue.partition, cover));
            if taken >= granted as u64 {
                break;
            } else if taken > 0 {
                deadline = deadline.min(Instant::now() + MORE_TIMEOUT);
            }
        }
        (covers, memory)
    }

    pub(super) fn offer(&self, (partition, cover): &(PartitionId, Cover)) -> Offer {
        let mut batches = Vec::new();
        for Covered { offsets, batch, is_aborted } in &cover.pieces {
            let hidden = *is_aborted && self.settings.read_committed;
            let mut base = offsets.base.0;
            let mut reach = |end: i64, timestamp: Option<i64>| {
                if base < end {
                    let before = batches
                        .pop_if(|last: &mut OfferedBatch| last.base >= offsets.base.0 && last.timestamp == timestamp);
                    batches.push(OfferedBatch { base: before.map_or(base, |before| before.base), end, timestamp });
                    base = end;
                }
            };
            match batch.as_ref().filter(|(header, _)| !hidden && !header.is_control()) {
                // A part of a compacted batch may hold no record, and librdkafka never acknowledges such a loan.
                Some((header, bytes)) if header.record_count <= header.last_offset_delta => {
                    for record in timestamps(bytes, Rules::default().decompressed_bytes_max) {
                        // What does not decode is for the member to judge.
                        let present = record.map_or(*offsets, |(offset, _)| OffsetRange::counted(Offset(offset), 1));
                        reach(present.base.0, None);
                        reach(present.end.0, Some(header.max_timestamp));
                    }
                }
                Some((header, _)) => reach(offsets.end.0, Some(header.max_timestamp)),
                None => {}
            }
            reach(offsets.end.0, None);
        }
        let steering = self.call.steering(self.state, self.call.zone());
        let leads = steering.leader(*partition).is_some_and(|it| it.member.nonce() == self.call.services.node.nonce());
        let leader_epoch = if leads { self.state.leader_epoch().0 } else { -1 };
        Offer { partition: Some((*partition).into()), batches, leader_epoch }
    }
}
