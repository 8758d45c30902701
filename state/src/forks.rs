//! How far a fork has come with detaching, and which changes of its own forks' pins the audit trail has.

use crate::audit::{Details, change, details};
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::loss::Loss;
use crate::proto::fork_fact::{Kind, Phase};
use crate::proto::{ForkFact, PinChanged, Refusal, command, fact, record};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Forks {
    phase: Phase,
    audited_floor: u64,
}

impl From<Kind> for command::Kind {
    fn from(kind: Kind) -> Self {
        Self::Fork(ForkFact { kind: Some(kind) })
    }
}

impl State {
    pub fn fork_phase(&self) -> Phase {
        self.forks.phase
    }

    /// The audit trail has the changes of forks' pins up to the floor with this number.
    pub fn audited_floor(&self) -> u64 {
        self.forks.audited_floor
    }
}

impl Decide for ForkFact {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let is_new = match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            Kind::Phase(phase) => *phase > draft.state.fork_phase().into(),
            Kind::PinChanged(changed) => changed.floor > draft.state.audited_floor(),
        };
        if is_new {
            // The floor stands, whether or not its writer had a permit.
            if let Some(Kind::PinChanged(PinChanged { name, is_released: true, .. })) = &self.kind
                && let Err(Halt::Broken(error)) = draft.spend_permit(Loss::Pin(name))
            {
                return Err(error.into());
            }
            draft.record(fact::Kind::Fork(self.clone()))?;
        }
        DONE
    }
}

impl Apply for ForkFact {
    const AUDIT: Describe<Self> = Some(|fact, before, _| match &fact.kind {
        Some(Kind::Phase(_)) if before.fork_phase() == Phase::Attached => {
            change("fork.detach", "cluster", Details::new())
        }
        Some(Kind::PinChanged(PinChanged { name, holder, is_released, .. })) => {
            change(if *is_released { "pin.release" } else { "pin.create" }, name, details([("holder", holder)]))
        }
        Some(Kind::Phase(_)) | None => Vec::new(),
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Phase(phase) => {
                state.forks.phase = Phase::try_from(*phase).map_err(|_| ApplyError::unknown_kind())?
            }
            Kind::PinChanged(changed) => state.forks.audited_floor = changed.floor,
        }
        Ok(())
    }
}

impl Subject for Forks {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let Forks { phase, audited_floor: floor } = state.forks;
        let phase = (phase != Phase::Attached).then(|| Kind::Phase(phase.into()));
        let audited = (floor > 0).then(|| Kind::PinChanged(PinChanged { floor, ..PinChanged::default() }));
        phase.into_iter().chain(audited).map(|kind| record::Kind::Fork(ForkFact { kind: Some(kind) }))
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for ForkFact {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
