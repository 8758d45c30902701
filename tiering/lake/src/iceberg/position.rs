//! Which records of a partition a snapshot has.

use std::collections::BTreeMap;

use sakia_state::{Offset, OffsetRange};

use crate::cut::Bounds;
use crate::exported::Missed;

/// All committed records below `end`, but for some producers' transactions.
///
/// A stable offset alone would not do: it can split a committed transaction that lies behind an open one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub end: i64,
    /// By producer, the offset from which its transactions are left out. Each is below `end`.
    pub deferred: BTreeMap<i64, i64>,
}

impl Position {
    /// What was committed at a cut, as far as `end`.
    pub(super) fn at(bounds: &Bounds, partition: i32, Offset(end): Offset) -> Position {
        let mut position = Position { end, deferred: BTreeMap::new() };
        bounds.open_in(partition).for_each(|(producer_id, first)| position.defer(producer_id, first.0));
        position
    }

    pub(super) fn defer(&mut self, producer_id: i64, first: i64) {
        if first < self.end_of(Some(producer_id)) {
            self.deferred.insert(producer_id, first);
        }
    }

    /// Where it ends for a producer's transactions, or with `None` for all other records.
    pub(super) fn end_of(&self, producer_id: Option<i64>) -> i64 {
        producer_id.and_then(|id| self.deferred.get(&id).copied()).unwrap_or(self.end)
    }

    /// It may lack any record from here on.
    pub(super) fn oldest(&self) -> Offset {
        Offset(self.deferred.values().copied().min().unwrap_or(self.end))
    }

    pub(super) fn is_within(&self, other: &Position) -> bool {
        self.end <= other.end && other.deferred.iter().all(|(id, first)| self.end_of(Some(*id)) <= *first)
    }

    /// The offsets that hold what `goal` adds: some below this end, and those from it on. Either may be empty.
    pub(super) fn ranges_to(&self, goal: &Position) -> [OffsetRange; 2] {
        let ended = self.deferred.iter().map(|(id, first)| (*first, goal.end_of(Some(*id)).min(self.end)));
        let ended = ended.filter(|(first, end)| first < end).reduce(|one, it| (one.0.min(it.0), one.1.max(it.1)));
        [ended.unwrap_or_default(), (self.end, goal.end)].map(|(base, end)| OffsetRange::new(base, end))
    }

    /// Where it stands when the way to `goal` has been read up to `reached`.
    pub(super) fn toward(&self, goal: &Position, reached: i64) -> Position {
        let end_of = |producer_id| self.end_of(producer_id).max(goal.end_of(producer_id).min(reached));
        let mut position = Position { end: end_of(None), deferred: BTreeMap::new() };
        self.deferred.keys().chain(goal.deferred.keys()).for_each(|id| position.defer(*id, end_of(Some(*id))));
        position
    }

    /// What the way to `next` has passed below a log's start.
    pub(super) fn missed(
        &self,
        next: &Position,
        partition: i32,
        start: Offset,
    ) -> impl Iterator<Item = Missed> + use<> {
        let ranges = self.ranges_to(next).into_iter();
        ranges.filter_map(move |range| Missed::between(partition, range.base.0, range.end.min(start).0))
    }
}
