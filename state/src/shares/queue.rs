//! One share group's place in one partition: the runs of offsets that it has looked at and not finished.

use imbl::{OrdMap, OrdSet};
use sakia_kernels::delivery::{DeliveryRange, coalesce_delivery_range};
use sakia_kernels::share::{FrontierFacts, share_prune_frontier};

use crate::proto::share_run::Kind;
use crate::proto::{Bygone, QueueChanged, ShareRun, ShareTotals};
use crate::{Log, Offset, OffsetRange, PartitionId};

/// Cheap to clone. What is final takes no room, so its size follows the records in flight.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Queue {
    /// The group has looked at no offset from here on.
    pub(super) end: Offset,
    pub totals: ShareTotals,
    pub(super) bygone: Option<Bygone>,
    /// By their ends. None is final, and no two that abut could be joined.
    runs: OrdMap<i64, ShareRun>,
    /// Each run's kind, time and end.
    by_kind: OrdSet<(Kind, i64, i64)>,
    /// How many records are in runs that are not scheduled.
    pub(super) in_flight: i64,
    pub(super) scheduled_runs: i64,
}

impl ShareRun {
    /// Offsets that are final.
    pub(super) fn of(offsets: OffsetRange) -> ShareRun {
        ShareRun { base: offsets.base.0, end: offsets.end.0, ..ShareRun::default() }
    }

    pub fn offsets(&self) -> OffsetRange {
        OffsetRange::new(self.base, self.end)
    }

    pub fn count(&self) -> i64 {
        self.end.saturating_sub(self.base).max(0)
    }

    /// Its first `count` offsets at most.
    pub fn first(self, count: i64) -> ShareRun {
        ShareRun { end: self.end.min(self.base.saturating_add(count)), ..self }
    }

    pub(super) fn within(self, offsets: OffsetRange) -> ShareRun {
        ShareRun { base: self.base.max(offsets.base.0), end: self.end.min(offsets.end.0), ..self }
    }

    /// The one run that says the same as this and the next.
    pub(super) fn joined(self, next: ShareRun) -> Option<ShareRun> {
        if self.kind() == Kind::Scheduled && next.kind() == Kind::Scheduled {
            let [first, next] =
                [self, next].map(|it| DeliveryRange { offsets: it.offsets().into(), timestamp_ms: it.time_ms });
            let joined = coalesce_delivery_range(first, next)?;
            return Some(ShareRun { end: joined.offsets.end, time_ms: joined.timestamp_ms, ..self });
        }
        (next == ShareRun { base: self.end, end: next.end, ..self }).then_some(ShareRun { end: next.end, ..self })
    }
}

impl Queue {
    /// Every record below it is finished, or has been deleted.
    pub fn start(&self, log: &Log) -> Offset {
        let first_unfinished = self.runs.get_min().map(|(_, run)| run.base);
        Offset(share_prune_frontier(FrontierFacts { first_unfinished, end: self.end.0, log_start: log.start().0 }))
    }

    /// Says, for a fact or a checkpoint, that these runs take the place of what their offsets were.
    pub(super) fn change(&self, partition: PartitionId, runs: Vec<ShareRun>) -> QueueChanged {
        QueueChanged {
            partition: Some(partition.into()),
            end: self.end.0,
            runs,
            totals: Some(self.totals),
            bygone: self.bygone,
        }
    }

    /// All of them, rising.
    pub fn runs(&self) -> impl Iterator<Item = ShareRun> + Send {
        self.runs.values().copied()
    }

    /// Those of one kind, by time and then rising.
    pub fn runs_of(&self, kind: Kind) -> impl Iterator<Item = ShareRun> {
        let keys = self.by_kind.range((kind, i64::MIN, i64::MIN)..=(kind, i64::MAX, i64::MAX));
        keys.filter_map(|(.., end)| self.runs.get(end).copied())
    }

    /// The records that have been given up, and wait for their dead letters.
    pub fn dying(&self) -> impl Iterator<Item = ShareRun> {
        self.runs_of(Kind::Rejected).chain(self.runs_of(Kind::Exhausted))
    }

    /// The whole runs that reach into `offsets`.
    pub(super) fn runs_in(&self, offsets: OffsetRange) -> impl Iterator<Item = ShareRun> {
        let from_base = self.runs.range(offsets.base.0.saturating_add(1)..).map(|(_, run)| *run);
        from_base.take_while(move |run| run.base < offsets.end.0)
    }

    /// What it counts for against the limit. An acknowledgement may split a run into single records, and is never refused.
    pub(super) fn weight(&self) -> usize {
        (1 + self.in_flight + self.scheduled_runs) as usize
    }

    /// When the sequencer has something to do here, if no member comes first.
    pub(super) fn chore_at_ms(&self) -> Option<i64> {
        self.dying().next().map(|_| i64::MIN).or_else(|| Some(self.runs_of(Kind::Acquired).next()?.time_ms))
    }

    /// Puts a run in the place of whatever its offsets were.
    pub(super) fn paint(&mut self, run: ShareRun) {
        if run.count() == 0 {
            return;
        }
        for old in self.runs_in(run.offsets()).collect::<Vec<_>>() {
            self.remove(old);
            self.insert(ShareRun { end: run.base, ..old });
            self.insert(ShareRun { base: run.end, ..old });
        }
        let before = self.runs.get(&run.base).copied();
        let after = self.runs_in(OffsetRange::counted(Offset(run.end), 1)).next();
        let mut whole = run;
        if let Some((before, joined)) = before.and_then(|before| Some((before, before.joined(whole)?))) {
            self.remove(before);
            whole = joined;
        }
        if let Some((after, joined)) = after.and_then(|after| Some((after, whole.joined(after)?))) {
            self.remove(after);
            whole = joined;
        }
        self.insert(whole);
    }

    fn insert(&mut self, run: ShareRun) {
        if run.count() > 0 && run.kind() != Kind::Final {
            self.runs.insert(run.end, run);
            self.by_kind.insert((run.kind(), run.time_ms, run.end));
            self.count(run, 1);
        }
    }

    fn remove(&mut self, run: ShareRun) {
        self.runs.remove(&run.end);
        self.by_kind.remove(&(run.kind(), run.time_ms, run.end));
        self.count(run, -1);
    }

    fn count(&mut self, run: ShareRun, sign: i64) {
        match run.kind() {
            Kind::Scheduled => self.scheduled_runs += sign,
            _ => self.in_flight += sign * run.count(),
        }
    }
}
