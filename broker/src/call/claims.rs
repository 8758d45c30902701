//! What this broker's members are about to borrow from each queue, and to accept. So one record costs one command however
//! many members wait for it, and the room that an entry's acknowledgements make is used in that entry.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sakia_state::PartitionId;
use sakia_state::proto::Acknowledgements;
use sakia_state::proto::acknowledgement::Kind;
use sakia_state::shares::Lending;

use super::polls::Polls;

#[derive(Default)]
pub(crate) struct Claims(Mutex<BTreeMap<(String, PartitionId), Pending>>);

#[derive(Default)]
struct Pending {
    records: i64,
    /// The ends of ranges, by their first offsets.
    accepted: BTreeMap<i64, i64>,
}

/// One command's part of that. When it is dropped, the members that wait look again.
pub(crate) struct Claim<'services> {
    claims: &'services Claims,
    polls: &'services Polls,
    key: (String, PartitionId),
    pub records: i64,
    accepted: Vec<i64>,
}

impl Claims {
    /// Claims up to `wanted` of the records that will be free after the commands on their way.
    pub(crate) fn borrow<'services>(
        &'services self,
        polls: &'services Polls,
        group: &str,
        queue: &mut Lending<'_>,
        wanted: i64,
    ) -> Option<Claim<'services>> {
        let key = (group.to_owned(), queue.partition);
        let mut all = self.0.lock();
        let mut claimed = 0;
        if let Some(pending) = all.get(&key) {
            queue.assume_accepted(&pending.accepted);
            claimed = pending.records;
        }
        let records =
            Some(queue.free(claimed + wanted).min(claimed + wanted) - claimed).filter(|records| *records > 0)?;
        all.entry(key.clone()).or_default().records += records;
        Some(Claim { claims: self, polls, key, records, accepted: Vec::new() })
    }

    /// Whether the queue has a record that is not claimed.
    pub(crate) fn leaves_any(&self, group: &str, queue: &Lending<'_>) -> bool {
        let claimed = self.0.lock().get(&(group.to_owned(), queue.partition)).map_or(0, |pending| pending.records);
        queue.free(claimed + 1) > claimed
    }

    /// For a command that is leaving. Those of the members that wake up follow it.
    pub(crate) fn accept<'services>(
        &'services self,
        polls: &'services Polls,
        group: &str,
        acknowledged: &Acknowledgements,
    ) -> Claim<'services> {
        let key = (group.to_owned(), acknowledged.partition.into());
        let ranges = acknowledged.ranges.iter().filter(|range| matches!(range.kind(), Kind::Accept | Kind::Gap));
        self.0.lock().entry(key.clone()).or_default().accepted.extend(ranges.clone().map(|it| (it.base, it.end)));
        polls.touch([key.1]);
        Claim { claims: self, polls, key, records: 0, accepted: ranges.map(|range| range.base).collect() }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut all = self.claims.0.lock();
        let mut pending = all.remove(&self.key).unwrap_or_default();
        pending.records -= self.records;
        self.accepted.iter().for_each(|base| _ = pending.accepted.remove(base));
        all.extend((pending.records > 0 || !pending.accepted.is_empty()).then(|| (self.key.clone(), pending)));
        drop(all);
        self.polls.touch([self.key.1]);
    }
}
