//! Freezes and approvals. The sequencer decides both, so they hold on every broker whatever its settings.
//!
//! | module | holds |
//! |---|---|
//! | `freezes` | which topics are frozen, and the gate that every fact passes |
//! | `signatures` | what approvers sign |
//! | `proposals` | the policy, and the steps of a proposal |
//! | `permits` | what a proposal may ask for, and how that is shown |
//! | `effects` | what a permit would do, which must not change once it is proposed |
//! | `guard` | which losses need a permit, and spending it |
//! | `audit` | all of it in the audit trail |

mod audit;
mod effects;
mod freezes;
mod guard;
mod permits;
mod proposals;
mod signatures;

use std::sync::Arc;

use imbl::OrdMap;
pub use sakia_kernels::break_glass::PermitStatus;

use crate::draft::{Decide, Decision, Halt};
use crate::limits::Usage;
use crate::proto::governance_command::{self, Request};
use crate::proto::governance_fact::Kind;
use crate::proto::{
    Code, Freeze, GovernanceCommand, GovernanceFact, Policy, ProposalRecord, Refusal, Signature, TopicScope, command,
    fact, record, step,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, Slot, State, TopicId};

const REASON_BYTES_MAX: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Governance {
    frozen_topics: OrdMap<String, Arc<Freeze>>,
    frozen_prefixes: OrdMap<String, Arc<Freeze>>,
    /// The last entry that cleared a freeze.
    cleared_at: Slot,
    policy: Arc<Policy>,
    /// Each stays until it has expired, by when its proposer's signature is stale. So no copy of that makes it again.
    proposals: OrdMap<u32, Arc<ProposalRecord>>,
}

impl Governance {
    fn freezes_mut(&mut self, scope: &TopicScope) -> &mut OrdMap<String, Arc<Freeze>> {
        if scope.is_prefix { &mut self.frozen_prefixes } else { &mut self.frozen_topics }
    }

    fn proposal_mut(&mut self, id: u32) -> Result<&mut ProposalRecord, ApplyError> {
        self.proposals.get_mut(&id).map(Arc::make_mut).ok_or_else(|| ApplyError::missing(("proposal", id)))
    }

    pub(crate) fn usage(&self, now_ms: i64) -> [Usage; 2] {
        [self.freeze_usage(), self.proposal_usage(now_ms)]
    }
}

fn invalid(reason: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidRequest, reason)
}

fn refused(reason: impl Into<String>) -> Refusal {
    Refusal::new(Code::PolicyViolation, reason)
}

fn check_reason(reason: &str) -> Result<(), Refusal> {
    match reason.trim().is_empty() || reason.len() > REASON_BYTES_MAX {
        true => Err(invalid(format!("a reason has 1 to {REASON_BYTES_MAX} bytes, and is not blank"))),
        false => Ok(()),
    }
}

impl From<governance_command::Kind> for command::Kind {
    fn from(kind: governance_command::Kind) -> Self {
        Self::Governance(GovernanceCommand { kind: Some(kind) })
    }
}

impl Draft {
    fn record_governance(&mut self, kind: Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Governance(GovernanceFact { kind: Some(kind) }))
    }

    fn take_step(&mut self, request: &Request) -> Decision {
        let signature = self.checked_signature(request)?;
        let required =
            |signature: Option<Signature>| signature.ok_or_else(|| invalid("this needs an approver's --key"));
        match request.step.as_ref().and_then(|step| step.kind.as_ref()).ok_or_else(Refusal::unsupported)? {
            step::Kind::Freeze(freeze) => self.freeze(freeze, signature),
            step::Kind::Clear(freeze) => self.clear_freeze(freeze, signature),
            step::Kind::Configure(policy) => self.configure_approvals(policy),
            step::Kind::Propose(proposal) => self.propose(proposal, required(signature)?),
            step::Kind::Approve(proposal) => self.approve(proposal, required(signature)?),
            step::Kind::Withdraw(id) => self.withdraw(*id, signature),
        }
    }
}

impl Decide for GovernanceCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            governance_command::Kind::Request(request) => draft.take_step(request),
            governance_command::Kind::Reset(_) => draft.set_policy(&Policy::default()),
        }
    }
}

impl Apply for GovernanceFact {
    const AUDIT: Describe<Self> =
        Some(|fact, before, _| fact.kind.iter().flat_map(|it| audit::of(it, before)).collect());

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let governance = &mut state.governance;
        match self.kind.as_ref().ok_or_else(ApplyError::unknown_kind)? {
            Kind::Frozen(freeze) => {
                governance.freezes_mut(freeze.scope()).insert(freeze.scope().name.clone(), Arc::new(freeze.clone()));
            }
            Kind::Cleared(freeze) => {
                governance.freezes_mut(freeze.scope()).remove(&freeze.scope().name);
                governance.cleared_at = Slot(freeze.slot);
            }
            Kind::Configured(policy) => governance.policy = Arc::new(policy.clone()),
            Kind::Proposed(record) => drop(governance.proposals.insert(record.id(), Arc::new(record.clone()))),
            Kind::Approved(step) => governance.proposal_mut(step.id)?.approvals.extend(step.signature.clone()),
            Kind::Withdrawn(step) => governance.proposal_mut(step.id)?.is_withdrawn = true,
            Kind::Spent(step) => drop(governance.proposal_mut(step.id)?.spent.insert(step.part, state.slot.0)),
            Kind::Forgotten(id) => drop(governance.proposals.remove(id)),
        }
        Ok(())
    }
}

impl Subject for Governance {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let Governance { cleared_at: Slot(slot), policy, .. } = &state.governance;
        let cleared = (*slot > 0).then(|| Kind::Cleared(Freeze { slot: *slot, ..Freeze::default() }));
        let policy = (**policy != Policy::default()).then(|| Kind::Configured(Policy::clone(policy)));
        let freezes = state.freezes().cloned().map(Kind::Frozen);
        let kinds =
            cleared.into_iter().chain(policy).chain(freezes).chain(state.proposals().cloned().map(Kind::Proposed));
        kinds.map(|kind| record::Kind::Governance(GovernanceFact { kind: Some(kind) }))
    }

    /// A freeze goes by name, and a permit by a number that is never used again.
    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for GovernanceFact {
    /// A proposal was signed for one cluster.
    const IN_COPY: InCopy<Self> = InCopy::Changed(|fact, _, _| {
        Some(fact).filter(|it| matches!(it.kind, Some(Kind::Frozen(_) | Kind::Configured(_))))
    });

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        self.apply(state)
    }
}
