//! DeleteRecords: the journal first, then the local tier.

use sakia_kernels::broker::{TrimProgress, TrimStep, delete_records_trim_application};
use sakia_state::proto::{Actor, Outcome, Trim, command, outcome};
use sakia_state::{Log, PartitionId};
use sakia_wal::Unsettled;

use crate::Tiers;

impl Tiers {
    /// Moves a partition's log start up to `requested` (-1 for the log end). The outcome holds the new start.
    pub async fn trim(&self, partition: PartitionId, requested: i64, actor: Actor) -> Result<Outcome, Unsettled> {
        let trim = |log_start| Trim { partition: Some(partition.into()), log_start };
        let before = self.node.barrier().await?;
        let (rehearsed, _) = self.node.rehearse(&before, &command::Kind::Trim(trim(requested)))?;
        let (Some(outcome::Kind::Trimmed(target)), Some(log)) = (&rehearsed.kind, before.log(partition)) else {
            return Ok(rehearsed);
        };
        let mut progress = TrimProgress { target: target.log_start, wal_start: log.start(), local_start: log.start() };
        loop {
            match delete_records_trim_application(progress) {
                TrimStep::TrimWal { to } => {
                    match self.node.submit(command::Kind::Trim(trim(to)).by(actor.clone())).await? {
                        Outcome { kind: Some(outcome::Kind::Trimmed(trimmed)) } => {
                            progress.wal_start = trimmed.log_start
                        }
                        refused => return Ok(refused),
                    }
                }
                TrimStep::TrimLocal { to } => {
                    self.forget_below(log, to);
                    progress.local_start = to;
                }
                TrimStep::Done => return Ok(Outcome { kind: Some(outcome::Kind::Trimmed(trim(progress.wal_start))) }),
            }
        }
    }

    /// Drops the local copies of objects that held `log`'s records below `offset` and now hold nobody's.
    pub(crate) fn forget_below(&self, log: &Log, offset: i64) {
        let state = self.node.state();
        let trimmed = log.extents().iter().take_while(|extent| extent.offsets.end <= offset);
        for (object, _) in trimmed.filter_map(|extent| extent.stored()) {
            if state.live_bytes(object) == 0 {
                self.local.forget(object);
            }
        }
    }
}
