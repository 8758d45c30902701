//! The life of data in the state: segments replacing extents, retention, the fence, and holds on the history window.

mod replace;

use sakia_kernels::checkpoint::{HistoryHold, history_window_start};

use crate::audit::{Details, change, details};
use crate::draft::{DONE, Decide, Decision, Halt};
pub use crate::logs::{Objects, PAGED_IN_NAMED_MS, Untiered};
use crate::loss::Loss;
use crate::proto::{
    Code, Expire, Fence, Hold, HoldHistory, Refusal, TieringCommand, TieringFact, TieringRecord, fact, record,
    tiering_command, tiering_fact, tiering_record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, ObjectId, PartitionId, State, TopicId};

/// A release that has only format 1 goes by its host's clock, which must not expire records that are still wanted.
const CLOCK_AHEAD_MS_MAX: i64 = 5 * 60 * 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tiering {
    hold: Option<Hold>,
}

impl State {
    /// The hold on the history window, if one lasts beyond `now_ms`.
    pub fn history_hold(&self, now_ms: i64) -> Option<Hold> {
        self.tiering.hold.filter(|hold| now_ms < hold.until_ms)
    }

    /// Garbage collection keeps every state from this time on.
    pub fn history_start_ms(&self, now_ms: i64) -> i64 {
        let hold = self.tiering.hold.map(|Hold { start_ms, until_ms }| HistoryHold { start_ms, until_ms });
        history_window_start(now_ms, self.history_ms(), hold)
    }
}

impl From<tiering_command::Kind> for crate::proto::command::Kind {
    fn from(kind: tiering_command::Kind) -> Self {
        Self::Tiering(TieringCommand { kind: Some(kind) })
    }
}

impl Draft {
    pub(crate) fn record_tiering(&mut self, kind: tiering_fact::Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Tiering(TieringFact { kind: Some(kind) }))
    }

    fn expire(&mut self, expire: &Expire) -> Decision {
        let proven_ms = self.now.wall_ms.saturating_sub(self.now.unproven_ms);
        if expire.now_ms > proven_ms.saturating_add(CLOCK_AHEAD_MS_MAX) {
            return Err(Refusal::new(Code::InvalidRequest, "this broker's clock is ahead of the sequencer's").into());
        }
        for expiry in &expire.expiries {
            let Some(trim) = expiry.trim.filter(|trim| trim.log_start >= 0) else { continue };
            let settings = self.state.topic_of(trim.partition.into()).map(|topic| topic.settings);
            let unchanged = settings.is_some_and(|now| {
                now.delete && (now.retention_ms, now.retention_bytes) == (expiry.retention_ms, expiry.retention_bytes)
            });
            let is_kept = self.state.keeps_all(PartitionId::from(trim.partition).topic, self.state.time_ms);
            // Retention only does what the settings say, so it needs no permit.
            if unchanged
                && !is_kept
                && let Err(Halt::Broken(error)) = trim.decide_if(self, |_, _| Ok(()))
            {
                return Err(error.into());
            }
        }
        DONE
    }

    fn fence(&mut self, fence: &Fence) -> Decision {
        // A broker that has applied everything until this entry names its next object after this entry's slot.
        if fence.born_before > self.state.slot.0 {
            return Err(Refusal::new(Code::InvalidRequest, "the fence cannot pass the journal's end").into());
        }
        if fence.born_before > self.state.objects().fence() {
            self.record_tiering(tiering_fact::Kind::Fenced(*fence))?;
        }
        DONE
    }

    fn hold_history(&mut self, request: &HoldHistory) -> Decision {
        let now_ms = self.state.time_ms;
        let present = self.state.history_hold(now_ms);
        let wanted = match request.for_ms {
            ..0 => return Err(Refusal::new(Code::InvalidConfig, "a hold cannot last for less than no time").into()),
            0 => None,
            for_ms => Some(Hold {
                start_ms: self.state.history_start_ms(now_ms),
                until_ms: now_ms.saturating_add(for_ms).max(present.map_or(0, |hold| hold.until_ms)),
            }),
        };
        if wanted != present {
            if wanted.is_none() {
                self.spend_permit(Loss::Hold)?;
            }
            self.record_tiering(tiering_fact::Kind::Held(wanted.unwrap_or_default()))?;
        }
        DONE
    }
}

impl Decide for TieringCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |command| {
        use tiering_command::Kind;
        match command.kind {
            Some(Kind::Hold(_)) => true,
            Some(Kind::Replace(_) | Kind::Expire(_) | Kind::Fence(_) | Kind::PageIn(_)) | None => false,
        }
    };

    fn decide(&self, draft: &mut Draft) -> Decision {
        use tiering_command::Kind;
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            Kind::Replace(replace) => draft.replace(replace),
            Kind::Expire(expire) => draft.expire(expire),
            Kind::Fence(fence) => draft.fence(fence),
            Kind::Hold(hold) => draft.hold_history(hold),
            Kind::PageIn(page_in) => draft.page_in(page_in),
        }
    }
}

impl Apply for TieringFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| {
        use tiering_fact::Kind;
        match fact.kind {
            Some(Kind::Held(Hold { until_ms: 0, .. })) => change("history.release", "cluster", Details::new()),
            Some(Kind::Held(Hold { until_ms, .. })) => {
                change("history.hold", "cluster", details([("until_ms", &before.moment(until_ms).wall_ms)]))
            }
            Some(
                Kind::Replaced(_) | Kind::AbortsWritten(_) | Kind::Abandoned(_) | Kind::Fenced(_) | Kind::PagedIn(_),
            )
            | None => Vec::new(),
        }
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        use tiering_fact::Kind;
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Replaced(replaced) => state.apply_replaced(replaced)?,
            Kind::AbortsWritten(written) => state.apply_aborts_written(written)?,
            Kind::PagedIn(contents) => state.apply_paged_in(contents)?,
            Kind::Abandoned(name) => state.logs.objects.commit(ObjectId::Segment(*name), 0)?,
            Kind::Fenced(fence) => state.logs.objects.raise_fence(fence.born_before),
            Kind::Held(hold) => state.tiering.hold = Some(*hold).filter(|hold| hold.until_ms != 0),
        }
        Ok(())
    }
}

impl Subject for Tiering {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        use tiering_record::Kind;
        let fence = Some(Fence { born_before: state.objects().fence() }).filter(|fence| fence.born_before > 0);
        (fence.map(Kind::Fence).into_iter())
            .chain(state.tiering.hold.map(Kind::Hold))
            .chain(state.objects().released_records().into_iter().map(Kind::Released))
            .chain(state.objects().paged_records().map(Kind::Paged))
            .chain(state.dropped_pages().map(|page| Kind::DroppedPage(page.as_ref().into())))
            .map(|kind| record::Kind::Tiering(TieringRecord { kind: Some(kind) }))
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for TieringRecord {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        use tiering_record::Kind;
        match self.kind.ok_or_else(ApplyError::unknown_kind)? {
            Kind::Fence(fence) => state.logs.objects.raise_fence(fence.born_before),
            Kind::Hold(hold) => state.tiering.hold = Some(hold),
            Kind::Released(released) => state.logs.objects.restore_released(released),
            Kind::Paged(paged) => state.logs.objects.restore_paged(paged),
            Kind::DroppedPage(page) => state.logs.restore_dropped(page.try_into()?),
        }
        Ok(())
    }
}
