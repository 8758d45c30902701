//! The offsets of the cluster's time from wall time (R14).

use std::cmp::Ordering;

use imbl::Vector;

use crate::audit::{change, details};
use crate::draft::Halt;
use crate::format::Format;
use crate::proto::{Actor, ClockSet, fact, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, CLOCK_TOLERANCE_MS, Draft, Now, State, TopicId, TopicSettings};

/// The audit event that stands in for the fact at format 1. Its time is wall time, and its one detail the offset.
pub const CLOCK_SET_ACTION: &str = "clock.set";
/// A smaller change is the rounding of two clocks, and is not recorded.
const RECORDED_CHANGE_MS_MIN: u64 = 5;
/// About one for each takeover. An earlier time is taken to have had the oldest offset that is left.
const OFFSETS_KEPT: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Clock(Vector<ClockSet>);

impl State {
    /// Whether the cluster's format has the fact for an offset.
    pub fn records_offset(&self) -> bool {
        fact::Kind::ClockSet(ClockSet::default()).needs().format <= self.format()
    }

    /// Every offset that is remembered, oldest first. Format 1 has none.
    pub fn clock_sets(&self) -> impl DoubleEndedIterator<Item = ClockSet> {
        self.clock.0.iter().copied()
    }

    /// The one that held at a time of the cluster.
    fn clock_set_at(&self, cluster_ms: i64) -> ClockSet {
        let sets = &self.clock.0;
        let later = sets.binary_search_by(|set| set.time_ms.cmp(&cluster_ms).then(Ordering::Less));
        let index = later.unwrap_or_else(|index| index).checked_sub(1).or((sets.len() == OFFSETS_KEPT).then_some(0));
        index.map(|index| sets[index]).unwrap_or_default()
    }

    /// The one that would record `now`.
    fn clock_set_of(&self, now: Now) -> ClockSet {
        let last = self.clock_set_at(i64::MAX);
        let step_ms = now.offset_ms().saturating_sub(last.offset_ms);
        ClockSet {
            time_ms: now.cluster_ms,
            offset_ms: now.offset_ms(),
            unproven_ms: now.unproven_ms,
            set_back_ms: last.set_back_ms.saturating_sub(step_ms).max(0),
            made_up_ms: last.made_up_ms.saturating_add(step_ms.min(last.set_back_ms).max(0)),
        }
    }

    /// `now`, for judging what may have been stamped within the last `within_ms` of the cluster's time.
    ///
    /// A clock that was behind stamped things as old. So the time that was made up since ages nothing, even if proven.
    /// Format 1 does not remember that, so there `LogAppendTime` counts only for records that have been stored so long.
    pub fn doubting(&self, now: Now, within_ms: i64, settings: &TopicSettings) -> Now {
        let is_unknown = settings.log_append_time && !self.records_offset();
        let made_up_ms = if is_unknown { i64::MAX } else { self.made_up_ms(now, within_ms) };
        Now { unproven_ms: now.unproven_ms.saturating_add(made_up_ms), ..now }
    }

    fn made_up_ms(&self, now: Now, within_ms: i64) -> i64 {
        let before = self.clock_set_at(now.cluster_ms.saturating_sub(within_ms));
        self.clock_set_of(now).made_up_ms.saturating_sub(before.made_up_ms).max(0)
    }

    /// A time of the cluster, with the offset that was recorded for it.
    pub fn moment(&self, cluster_ms: i64) -> Now {
        let set = self.clock_set_at(cluster_ms);
        let wall_ms = cluster_ms.saturating_add(set.offset_ms);
        Now { cluster_ms, wall_ms, unproven_ms: set.unproven_ms, disputed_ms: None }
    }

    /// Wall time, less what has gone unproven within the last `within_ms` of the cluster's time.
    ///
    /// A deadline that was set `within_ms` ahead has come once this reaches it.
    pub fn proven_wall_ms(&self, now: Now, within_ms: i64) -> i64 {
        let before_ms = self.moment(now.cluster_ms.saturating_sub(within_ms)).unproven_ms;
        let doubted_ms = now.unproven_ms.saturating_sub(before_ms).max(0);
        now.wall_ms.saturating_sub(doubted_ms).saturating_sub(self.made_up_ms(now, within_ms))
    }

    /// Where the history window starts, by wall time. A journal that ran ahead has not put that into the future.
    pub fn history_start_wall_ms(&self, now: Now) -> i64 {
        let start_ms = self.history_start_ms(now.cluster_ms);
        self.moment(start_ms).wall_ms.min(now.to_wall_ms(start_ms))
    }

    /// When the last entry was written, by wall time.
    pub fn wall_ms(&self) -> i64 {
        self.moment(self.time_ms).wall_ms
    }

    /// Now, as well as a reader with no broker can tell from its own clock. A cluster with no member has stopped, and
    /// so has its time.
    pub fn now_by(&self, wall_ms: i64) -> Now {
        let last = self.moment(self.time_ms);
        let since_ms = self.members().next().map_or(0, |_| wall_ms.saturating_sub(last.wall_ms).max(0));
        Now { cluster_ms: last.cluster_ms.saturating_add(since_ms), wall_ms, ..last }
    }
}

impl Draft {
    /// Records the entry's offset from wall time, if it has changed. It comes before any command.
    ///
    /// Format 1 has no fact for it. There a large one goes into the audit trail, which a restore to a time consults.
    /// `audited_ms` is the one that this epoch put there last, and the result is the same for the next entry.
    pub fn record_clock(&mut self, audited_ms: i64) -> Result<i64, ApplyError> {
        let Now { cluster_ms, unproven_ms, .. } = self.now;
        let offset_ms = self.now.offset_ms();
        let recorded = self.state.moment(cluster_ms);
        let change_ms = offset_ms.abs_diff(recorded.offset_ms()).max(unproven_ms.abs_diff(recorded.unproven_ms));
        if self.state.records_offset() {
            if change_ms >= RECORDED_CHANGE_MS_MIN {
                self.record(fact::Kind::ClockSet(self.state.clock_set_of(self.now)))?;
                self.incidental_facts = usize::from(change_ms <= CLOCK_TOLERANCE_MS.unsigned_abs());
            }
        } else if offset_ms.abs_diff(audited_ms) > CLOCK_TOLERANCE_MS.unsigned_abs() {
            self.audit_clock(offset_ms)?;
            return Ok(offset_ms);
        }
        Ok(audited_ms)
    }

    fn audit_clock(&mut self, offset_ms: i64) -> Result<(), Halt> {
        let host = self.state.sequencer().map(|it| it.host.clone()).unwrap_or_default();
        let actor = Actor { principal: "Process:serve".into(), host, ..Actor::default() };
        self.record_audit(&actor, change(CLOCK_SET_ACTION, "cluster", details([("offset_ms", &offset_ms)])))
    }
}

impl Apply for ClockSet {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        if state.clock.0.len() == OFFSETS_KEPT {
            state.clock.0.pop_front();
        }
        state.clock.0.push_back(*self);
        Ok(())
    }
}

impl Subject for Clock {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.clock.0.iter().copied().map(record::Kind::ClockSet)
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for ClockSet {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
