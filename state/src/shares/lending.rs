//! The rules of a queue, on a working copy of it. The sequencer records the changes; a broker only looks ahead.

use std::collections::BTreeMap;

use sakia_kernels::share::{
    BacklogFacts, RecordState, ShareEvent, ShareRecord, ShareRules, effective_share_backlog, share_record_transition,
};

use super::Queue;
use crate::limits::{Caps, Growth};
use crate::proto::acknowledgement::Kind as Acknowledged;
use crate::proto::share_run::Kind;
use crate::proto::{Acknowledgement, Code, Exchange, Loan, Offer, QueueChanged, Refusal, ShareRun};
use crate::settings::ShareSettings;
use crate::{LeaderEpoch, Log, Now, Offset, OffsetRange, PartitionId, State};

pub struct Lending<'state> {
    pub partition: PartitionId,
    pub log: &'state Log,
    pub queue: Queue,
    /// Whether the topic is.
    pub is_scheduled: bool,
    settings: &'state ShareSettings,
    now: Now,
    leader_epoch: LeaderEpoch,
    rules: ShareRules,
    /// Whether the state has room for more records in flight: for new ones, and for those that have come due.
    admits: [bool; 2],
    changes: Vec<ShareRun>,
}

impl State {
    /// A group's queue as it is now, with the locks ended that have run out. `None` if it has not begun the partition.
    pub fn lending<'state>(
        &'state self,
        group: &str,
        settings: &'state ShareSettings,
        partition: PartitionId,
        now: Now,
        caps: &Caps,
    ) -> Option<Lending<'state>> {
        let queue = self.queue(group, partition)?;
        let topic = self.topic_of(partition)?;
        let holder = self.group(group)?.holder(group);
        let mut lending = Lending {
            partition,
            log: self.log(partition)?,
            queue: queue.clone(),
            is_scheduled: topic.settings.scheduled,
            settings,
            now,
            leader_epoch: self.leader_epoch(),
            rules: ShareRules {
                now_ms: now.cluster_ms,
                lock_ms: settings.lock_ms.into(),
                delivery_limit: settings.delivery_limit,
                // A letter about a letter would go round for ever.
                has_dead_letter_topic: settings.dead_letter_topic.as_ref().is_some_and(|name| **name != *topic.name),
            },
            admits: [Growth::Newcomer, Growth::Incumbent]
                .map(|growth| caps.share_records.admits(&self.shares.tally, holder, 1, growth)),
            changes: Vec::new(),
        };
        for run in queue.runs_of(Kind::Acquired) {
            if !lending.happen(run, ShareEvent::Expire) {
                break;
            }
        }
        if !lending.rules.has_dead_letter_topic {
            queue.dying().for_each(|run| _ = lending.happen(run, ShareEvent::Archive));
        }
        Some(lending)
    }
}

impl Lending<'_> {
    /// No record from here on may be lent.
    pub fn read_limit(&self) -> Offset {
        self.log.visibility(self.log.end(), self.settings.read_committed).read_limit
    }

    /// The offsets that the group has not looked at.
    pub fn unseen(&self) -> OffsetRange {
        OffsetRange { base: self.queue.end, end: self.read_limit().max(self.queue.end) }
    }

    /// The records that can be lent again, and then those that were passed over and have come due.
    pub fn waiting(&self) -> impl Iterator<Item = ShareRun> {
        self.queue.runs_of(Kind::Available).chain(self.due())
    }

    /// About how many records a member would get. Counting stops at `enough`.
    pub fn free(&self, enough: i64) -> i64 {
        let add = |sum: i64, run: ShareRun| Some(sum + run.count()).filter(|sum| *sum < enough);
        let available = self.queue.runs_of(Kind::Available).try_fold(0, add).unwrap_or(enough);
        let due = self.due().try_fold(0, add).unwrap_or(enough);
        let [admits_new, admits_due] = self.admits.map(i64::from);
        let unseen = (self.unseen().end - self.unseen().base).min(enough);
        available + (admits_new * unseen + admits_due * due).min(self.room())
    }

    /// Moves the start as acknowledgements that are on their way will. `accepted` has the ends of ranges by their bases.
    pub fn assume_accepted(&mut self, accepted: &BTreeMap<i64, i64>) {
        let first = |queue: &Queue| queue.runs().next();
        while let Some(run) = first(&self.queue)
            && let Some((_, &end)) = accepted.range(..=run.base).next_back().filter(|(_, end)| **end > run.base)
        {
            self.queue.paint(ShareRun { base: run.base, end: end.min(run.end), ..ShareRun::default() });
        }
    }

    /// In how long a lock runs out or a record comes due.
    pub fn changes_in_ms(&self) -> Option<u64> {
        let lock = self.queue.runs_of(Kind::Acquired).next().map(|run| run.time_ms.abs_diff(self.now.cluster_ms));
        let scheduled = self.queue.runs_of(Kind::Scheduled).next().filter(|run| !self.is_due(run.time_ms));
        lock.into_iter().chain(scheduled.map(|run| self.now.due_in_ms(run.time_ms))).min()
    }

    /// How many records are due and not finished. Of a section that has not been looked at, nothing tells how many
    /// are due, and all count: a backlog must not hide behind one record that is not.
    pub fn lag(&self) -> i64 {
        let unseen_from = self.queue.end.max(self.log.start());
        let extents = self.log.extents_from(unseen_from).take_while(|_| self.is_scheduled);
        let pending = extents.filter(|extent| !extent.is_remote() && !self.is_due(extent.delivery_timestamp()));
        let due_end = self.log.end() - pending.map(|it| it.offsets.end - it.offsets.base.max(unseen_from)).sum::<i64>();
        let in_log = OffsetRange { base: self.log.start(), end: Offset::MAX };
        let runs = self.waiting().chain(self.queue.runs_of(Kind::Acquired)).chain(self.queue.dying());
        effective_share_backlog(BacklogFacts {
            unfinished: runs.map(|run| run.within(in_log).count()).sum(),
            end: self.queue.end.0,
            log_start: self.log.start().0,
            due_end: due_end.0,
        })
    }

    /// How many offsets, from 0 on, the group is done with.
    pub fn finished(&self) -> i64 {
        self.queue.end.0 - self.queue.runs().map(|run| run.count()).sum::<i64>()
    }

    /// Takes all of a member's acknowledgements, or none.
    pub fn acknowledge(&mut self, member: u64, ranges: &[Acknowledgement]) -> Result<(), Refusal> {
        let start = self.queue.start(self.log);
        let mut events = Vec::new();
        let mut previous_end = 0;
        for range in ranges {
            let Acknowledgement { base, end, .. } = *range;
            if base < previous_end || end <= base || (end > start.0 && end > self.queue.end.0) {
                let rule = "acknowledged offsets must rise, and must have been delivered";
                return Err(Refusal::new(Code::InvalidRequest, rule));
            }
            previous_end = end;
            let event = match range.kind() {
                Acknowledged::Gap | Acknowledged::Accept => ShareEvent::Accept { member },
                Acknowledged::Release => ShareEvent::Release { member },
                Acknowledged::Reject => ShareEvent::Reject { member },
                Acknowledged::Renew if self.settings.may_renew => ShareEvent::Renew { member },
                Acknowledged::Renew => {
                    return Err(Refusal::new(Code::InvalidRecordState, "share.renew.acknowledge.enable is false"));
                }
            };
            let offsets = OffsetRange::new(base, end);
            let from_start = OffsetRange { base: start.max(offsets.base), end: start.max(offsets.end) };
            let mut held = 0;
            for run in self.queue.runs_in(offsets).filter(|run| self.after(*run, event).is_some()) {
                held += run.within(from_start).count();
                events.push((run.within(offsets), event));
            }
            if held < from_start.end - from_start.base {
                let reason =
                    format!("the member does not hold all of {base} to {}; its lock may have run out", end - 1);
                return Err(Refusal::new(Code::InvalidRecordState, reason));
            }
        }
        events.into_iter().for_each(|(run, event)| _ = self.happen(run, event));
        Ok(())
    }

    /// Says whether it happened to all of `offsets`.
    pub(super) fn happen_in(&mut self, offsets: OffsetRange, event: ShareEvent) -> bool {
        let runs: Vec<ShareRun> = self.queue.runs_in(offsets).map(|run| run.within(offsets)).collect();
        let happened = runs.into_iter().filter(|run| self.happen(*run, event));
        happened.map(|run| run.count()).sum::<i64>() == offsets.end - offsets.base
    }

    pub(super) fn release(&mut self, member: u64, session: u64) {
        for run in self.queue.clone().runs_of(Kind::Acquired).filter(|run| run.session == session) {
            self.happen(run, ShareEvent::Release { member });
        }
    }

    /// Lends the first offered records that are free, and passes over those that cannot be delivered or are not due.
    /// It adds to the `loans` of the member's other partitions, and gives how many records the member may still have.
    pub(super) fn lend(&mut self, offer: &Offer, to: &Exchange, mut left: i64, loans: &mut Vec<Loan>) -> i64 {
        let partition = Some(self.partition.into());
        // While records go apart from others: how often they have been delivered, and how many more may go.
        let mut apart: Option<(u32, i64)> = None;
        'batches: for batch in &offer.batches {
            if left <= 0 && batch.timestamp.is_some() {
                break;
            }
            let offsets = OffsetRange::new(batch.base, batch.end);
            let is_free = |run: &ShareRun| matches!(run.kind(), Kind::Available | Kind::Scheduled);
            let mut runs: Vec<ShareRun> = self.queue.runs_in(offsets).filter(is_free).collect();
            let seen_end = self.queue.end.0;
            if (batch.base..batch.end).contains(&seen_end) {
                runs.push(ShareRun {
                    base: seen_end,
                    end: batch.end,
                    kind: Kind::Available.into(),
                    ..Default::default()
                });
            }
            for run in runs {
                let is_new = run.base == seen_end;
                let is_in_flight = !is_new && run.kind() == Kind::Available;
                let piece = run.within(offsets);
                let Some(timestamp) = batch.timestamp.filter(|timestamp| !self.is_bygone(batch.base, *timestamp))
                else {
                    self.happen(piece, ShareEvent::Skip);
                    continue;
                };
                if !is_in_flight && !self.admits[usize::from(!is_new)] {
                    continue;
                }
                if run.deliveries == 0 && !self.is_due(timestamp) {
                    if run.kind() != Kind::Scheduled {
                        self.put(ShareRun { kind: Kind::Scheduled.into(), time_ms: timestamp, ..piece });
                    }
                    continue;
                }
                if loans.is_empty() {
                    apart = self.piece_apart(run).map(|count| (run.deliveries, count));
                }
                let allowed = match apart {
                    Some((deliveries, count)) if deliveries == run.deliveries => count,
                    None if self.piece_apart(run).is_none() => i64::MAX,
                    _ => break 'batches,
                };
                let room = if is_in_flight { i64::MAX } else { self.room() };
                let piece = piece.first(allowed.min(room).min(if to.is_exact { left } else { i64::MAX }));
                let acquire = ShareEvent::Acquire { member: to.member };
                if piece.count() == 0
                    || !self
                        .happen(ShareRun { session: to.session, leader_epoch: offer.leader_epoch, ..piece }, acquire)
                {
                    continue;
                }
                left -= piece.count();
                apart.iter_mut().for_each(|(_, count)| *count -= piece.count());
                let delivery = piece.deliveries + 1;
                let before =
                    loans.pop_if(|last| (last.partition, last.end, last.delivery) == (partition, piece.base, delivery));
                let base = before.map_or(piece.base, |before| before.base);
                loans.push(Loan { partition, base, end: piece.end, delivery });
            }
        }
        if apart.is_some() && !loans.is_empty() { 0 } else { left }
    }

    /// Whether it differs from the queue in the state.
    pub fn has_changed(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(super) fn into_change(self) -> Option<QueueChanged> {
        self.has_changed().then(|| self.queue.change(self.partition, self.changes))
    }

    fn is_due(&self, timestamp_ms: i64) -> bool {
        !self.is_scheduled || self.now.is_due(timestamp_ms)
    }

    fn is_bygone(&self, offset: i64, timestamp_ms: i64) -> bool {
        self.queue.bygone.is_some_and(|it| offset < it.end && Now::at(it.wall_ms).is_due(timestamp_ms))
    }

    fn due(&self) -> impl Iterator<Item = ShareRun> {
        self.queue.runs_of(Kind::Scheduled).take_while(|run| self.is_due(run.time_ms))
    }

    /// How many more records may be in flight. Kafka counts from the start offset, where a scheduled one may stay for days.
    ///
    /// Clients do not acknowledge what was lent by a broker that is no longer their leader, and Kafka frees that at once.
    /// It stays locked here, and must not stop the partition meanwhile.
    fn room(&self) -> i64 {
        let Queue { end, in_flight, scheduled_runs, .. } = self.queue;
        if self.is_scheduled || scheduled_runs > 0 {
            return (self.settings.locks_max - in_flight).max(0);
        }
        let is_stranded = |run: &ShareRun| run.kind() == Kind::Acquired && run.leader_epoch != self.leader_epoch.0;
        let first = self.queue.runs().find(|run| !is_stranded(run)).map_or(end, |run| Offset(run.base));
        (self.settings.locks_max - (end - first.max(self.log.start())).max(in_flight)).max(0)
    }

    /// How many records of a run go together, if it has come back so often that one of them may be poison.
    fn piece_apart(&self, run: ShareRun) -> Option<i64> {
        let limit = u32::from(self.rules.delivery_limit);
        let halvings = (run.deliveries + 1).checked_sub(limit.div_ceil(2).max(2)).filter(|halvings| *halvings > 0)?;
        Some(if run.deliveries + 1 >= limit { 1 } else { (run.count() >> halvings).max(1) })
    }

    fn after(&self, run: ShareRun, event: ShareEvent) -> Option<ShareRun> {
        let state = match run.kind() {
            Kind::Final => RecordState::Final,
            Kind::Available | Kind::Scheduled => RecordState::Available,
            Kind::Acquired => RecordState::Acquired { member: run.member, deadline_ms: run.time_ms },
            kind @ (Kind::Rejected | Kind::Exhausted) => RecordState::Archiving { rejected: kind == Kind::Rejected },
        };
        let record =
            share_record_transition(ShareRecord { state, deliveries: run.deliveries as u16 }, event, self.rules)?;
        let bare = |kind: Kind| ShareRun {
            base: run.base,
            end: run.end,
            kind: kind.into(),
            deliveries: if kind == Kind::Final { 0 } else { record.deliveries.into() },
            ..ShareRun::default()
        };
        Some(match record.state {
            RecordState::Final => bare(Kind::Final),
            RecordState::Available => bare(Kind::Available),
            RecordState::Acquired { member, deadline_ms } => ShareRun {
                member,
                session: run.session,
                leader_epoch: run.leader_epoch,
                time_ms: deadline_ms,
                ..bare(Kind::Acquired)
            },
            RecordState::Archiving { rejected } => bare(if rejected { Kind::Rejected } else { Kind::Exhausted }),
        })
    }

    /// Says whether the event could happen to the run.
    fn happen(&mut self, run: ShareRun, event: ShareEvent) -> bool {
        let Some(after) = self.after(run, event) else { return false };
        let totals = &mut self.queue.totals;
        let mut deliver = |delivery: u32, count: i64| {
            totals.deliveries = totals.deliveries.saturating_add_signed(count);
            totals.redeliveries = totals.redeliveries.saturating_add_signed(count * i64::from(delivery > 1));
        };
        match event {
            ShareEvent::Acquire { .. } => deliver(after.deliveries, run.count()),
            ShareEvent::Undo { .. } => deliver(run.deliveries, -run.count()),
            ShareEvent::Release { .. } | ShareEvent::Reject { .. } | ShareEvent::Expire
                if after.kind() != Kind::Available =>
            {
                totals.given_up += run.count().unsigned_abs();
            }
            _ => {}
        }
        self.put(after);
        true
    }

    fn put(&mut self, run: ShareRun) {
        self.queue.paint(run);
        self.queue.end = self.queue.end.max(Offset(run.end));
        match self.changes.last_mut().and_then(|last| Some((last.joined(run)?, last))) {
            Some((joined, last)) => *last = joined,
            None => self.changes.push(run),
        }
    }
}
