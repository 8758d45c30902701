//! What the journal has done with each record of the share group, offset by offset.

use std::collections::BTreeMap;

use sakia_state::PartitionId;
use sakia_state::proto::share_run::Kind;
use sakia_state::proto::{QueueChanged, ShareRun};

use crate::run::{Check, Run};

#[derive(Default)]
pub(crate) struct Loans {
    /// Every state that each offset has had, oldest first.
    histories: BTreeMap<(PartitionId, i64), Vec<ShareRun>>,
}

impl Loans {
    /// A lock that is taken or renewed in this entry must last until `deadline_ms`.
    pub fn record(&mut self, run: &Run, change: &QueueChanged, deadline_ms: i64) {
        for (after, offset) in change.runs.iter().flat_map(|it| (it.base..it.end).map(move |offset| (*it, offset))) {
            let history = self.histories.entry((change.partition.into(), offset)).or_default();
            let before =
                history.last().copied().unwrap_or(ShareRun { kind: Kind::Available.into(), ..ShareRun::default() });
            let added = i64::from(after.deliveries) - i64::from(before.deliveries);
            let (is_sound, check) = match (before.kind(), after.kind()) {
                (Kind::Final, _) => (false, Check::Redelivered),
                (Kind::Rejected | Kind::Exhausted, kind) => (kind == Kind::Final, Check::Redelivered),
                (Kind::Acquired, Kind::Acquired) => (before.member == after.member && added == 0, Check::TwoHolders),
                (_, Kind::Acquired) => (added == 1, Check::Miscounted),
                // A delivery may be undone.
                (_, kind) => (kind == Kind::Final || (-1..=0).contains(&added), Check::Miscounted),
            };
            let detail = format_args!("the journal turns offset {offset} from {before:?} into {after:?}");
            run.demand(is_sound, check, detail);
            run.demand(after.kind() != Kind::Acquired || after.time_ms == deadline_ms, Check::TwoHolders, detail);
            if after.kind() == Kind::Available && added < 0 {
                run.count("deliveries undone");
            }
            history.push(after);
        }
    }

    /// A delivery by its number, as it was last renewed.
    pub fn find(&self, partition: PartitionId, offset: i64, delivery: u32) -> Option<ShareRun> {
        let history = self.histories.get(&(partition, offset))?;
        history.iter().rfind(|it| it.kind() == Kind::Acquired && it.deliveries == delivery).copied()
    }
}
