//! How many records this broker's members are about to borrow from each queue. One record then costs one command,
//! however many members wait for it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sakia_state::PartitionId;

use super::polls::Polls;

#[derive(Default)]
pub(crate) struct Claims(Mutex<BTreeMap<(String, PartitionId), i64>>);

/// When it is dropped, the members that it has kept waiting look again.
pub(crate) struct Claim<'services> {
    claims: &'services Claims,
    polls: &'services Polls,
    key: (String, PartitionId),
    pub records: i64,
}

impl Claims {
    /// Claims up to `wanted` records, of the `free` ones that are not claimed yet.
    pub(crate) fn claim<'services>(
        &'services self,
        polls: &'services Polls,
        (group, partition): (&str, PartitionId),
        free: i64,
        wanted: i64,
    ) -> Option<Claim<'services>> {
        let key = (group.to_owned(), partition);
        let mut all = self.0.lock();
        let claimed = all.get(&key).copied().unwrap_or(0);
        let records = Some(wanted.min(free - claimed)).filter(|records| *records > 0)?;
        all.insert(key.clone(), claimed + records);
        Some(Claim { claims: self, polls, key, records })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut all = self.claims.0.lock();
        let left = all.remove(&self.key).unwrap_or(0) - self.records;
        all.extend((left > 0).then(|| (self.key.clone(), left)));
        drop(all);
        self.polls.touch([self.key.1]);
    }
}
