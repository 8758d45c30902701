//! DeleteRecords: the journal first, then the local tier.
//!
//! The bucket needs no step. The purge job and garbage collection follow the log start that the journal holds.

use sakia_kernels::broker::{TrimProgress, TrimStep, delete_records_trim_application};
use sakia_state::proto::{Outcome, Trim, command, outcome};
use sakia_state::{Log, ObjectId, Offset, PartitionId, State};
use sakia_wal::OutcomeUnknown;

use crate::read::Tiers;

impl Tiers {
    /// Moves a partition's log start up to `requested` (-1 for the log end). The outcome holds the new start.
    ///
    /// `send` executes a command in the name of its author, and returns once this broker's state holds the outcome.
    pub async fn delete_records<F: Future<Output = Result<Outcome, OutcomeUnknown>>>(
        &self,
        partition: PartitionId,
        requested: i64,
        send: impl Fn(command::Kind) -> F,
    ) -> Result<Outcome, OutcomeUnknown> {
        let trim = |log_start| send(command::Kind::Trim(Trim { partition: Some(partition.into()), log_start }));
        let state = self.node.barrier().await?;
        let Some(before) = state.log(partition) else { return trim(requested).await };
        let target = if requested == -1 { before.end() } else { Offset(requested) };
        let mut trimmed = None;
        loop {
            match self.next_trim_step(partition, before, target) {
                TrimStep::TrimWal { to } => match trim(to).await? {
                    outcome @ Outcome { kind: Some(outcome::Kind::Trimmed(_)) } => trimmed = Some(outcome),
                    refused => return Ok(refused),
                },
                TrimStep::TrimLocal { to } => self.trim_local(before, Offset(to)),
                TrimStep::Done => break,
            }
        }
        match trimmed {
            Some(outcome) => Ok(outcome),
            // There was nothing to delete, but only the state can say whether the request was valid.
            None => trim(target.0).await,
        }
    }

    /// What a trim to `target` has still to do, going by what the journal and the local tier hold now.
    ///
    /// `before` is the log from before the trim, as only that says which objects held the deleted records.
    pub(crate) fn next_trim_step(&self, partition: PartitionId, before: &Log, target: Offset) -> TrimStep {
        let state = self.node.state();
        delete_records_trim_application(TrimProgress {
            target: target.0,
            // If the topic has been deleted meanwhile, the sequencer will say so.
            wal_start: state.log(partition).unwrap_or(before).start().0,
            local_start: self.unneeded_copies(&state, before).next().map_or(i64::MAX, |(base, _)| base.0),
        })
    }

    /// Drops the local copies that hold records of `before` below `offset`, and that no log needs.
    pub(crate) fn trim_local(&self, before: &Log, offset: Offset) {
        let state = self.node.state();
        for (_, object) in self.unneeded_copies(&state, before).take_while(|(base, _)| *base < offset) {
            self.local.forget(object);
        }
    }

    /// The objects of `before` that the local tier holds, although neither the WAL nor the remote tier has a live
    /// record in them. Each comes with the first offset of its extent, in rising order.
    fn unneeded_copies(&self, state: &State, before: &Log) -> impl Iterator<Item = (Offset, ObjectId)> {
        let stored = before.extents().iter().filter_map(|extent| Some((extent.offsets.base, extent.stored()?.0)));
        stored.filter(|(_, object)| state.live_bytes(*object) == 0 && self.local.holds_any(*object))
    }
}
