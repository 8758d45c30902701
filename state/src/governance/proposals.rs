//! The policy, and the steps of a proposal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use sakia_kernels::break_glass::{PermitFacts, PermitStatus, break_glass_admission, break_glass_consumption_decision};

use super::{Governance, check_reason, invalid, refused};
use crate::draft::{DONE, Decision};
use crate::limits::Usage;
use crate::loss::Loss;
use crate::proto::governance_fact::Kind;
use crate::proto::{Permit, Policy, Proposal, ProposalRecord, ProposalStep, Refusal, Signature, TopicScope};
use crate::{Draft, State};

const LIFE_MS: i64 = 30 * 60 * 1000;
const APPROVERS_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 128;
const PREFIXES_MAX: usize = 100;
/// For each proposer, so that none locks another out.
const PROPOSED_BYTES_MAX: usize = 1 << 20;
/// About what a proposal takes besides its own text.
const OVERHEAD_BYTES: usize = 1024;

impl Policy {
    pub fn is_in_force(&self) -> bool {
        !self.approvers.is_empty()
    }

    pub fn guards(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Refuses one that too few people could ever change again.
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let Policy { approvers, prefixes, approvals } = self;
        let keys: BTreeSet<&[u8; 32]> = approvers.values().filter_map(|key| key.as_slice().try_into().ok()).collect();
        let rule = if *self == Policy::default() {
            return Ok(());
        } else if *approvals == 0 || approvers.len() <= *approvals as usize {
            "a proposal needs at least one approval, and there must be one approver more than that, to propose".into()
        } else if approvers.len() > APPROVERS_MAX {
            format!("a cluster has at most {APPROVERS_MAX} approvers")
        } else if approvers.keys().any(|name| !(1..=NAME_BYTES_MAX).contains(&name.len())) {
            format!("an approver's name has 1 to {NAME_BYTES_MAX} bytes")
        } else if keys.len() < approvers.len() {
            "each approver needs an Ed25519 key that no other has".into()
        } else if !(1..=PREFIXES_MAX).contains(&prefixes.len()) {
            format!("from 1 to {PREFIXES_MAX} prefixes are guarded")
        } else {
            return prefixes.iter().try_for_each(|name| TopicScope { name: name.clone(), is_prefix: true }.check());
        };
        Err(invalid(rule))
    }
}

impl Proposal {
    /// Its id, as it is shown.
    pub fn name(&self) -> String {
        format!("{:08x}", self.id)
    }

    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.encoded_len()
    }
}

impl ProposalRecord {
    pub fn id(&self) -> u32 {
        self.proposal.as_ref().map_or(0, |proposal| proposal.id)
    }

    pub fn permit(&self) -> Option<&Permit> {
        self.proposal.as_ref()?.permit.as_ref()
    }

    fn is_proposed_by(&self, key: &[u8]) -> bool {
        self.proposer.as_ref().is_some_and(|proposer| proposer.key == key)
    }

    pub fn missing_approvals(&self, policy: &Policy) -> usize {
        let keys: Vec<&Vec<u8>> = policy.approvers.values().collect();
        let proposer = keys.iter().position(|key| self.is_proposed_by(key));
        let has_signed = |index: usize| self.approvals.iter().any(|approval| approval.key == *keys[index]);
        break_glass_admission(policy.approvals as usize, proposer, keys.len(), has_signed)
    }

    pub(super) fn status_of(&self, part: i32, policy: &Policy, now_ms: i64) -> PermitStatus {
        break_glass_consumption_decision(PermitFacts {
            missing_approvals: self.missing_approvals(policy),
            is_withdrawn: self.is_withdrawn,
            spent_slot: self.spent.get(&part).copied(),
            expires_ms: self.expires_ms,
            now_ms,
        })
    }

    /// It is spent once all of its parts are.
    pub fn status(&self, policy: &Policy, now_ms: i64) -> PermitStatus {
        let mut parts = self.permit().into_iter().flat_map(|permit| permit.offsets.keys());
        let part = parts.find(|part| !self.spent.contains_key(part)).or(self.spent.keys().next());
        self.status_of(part.copied().unwrap_or(0), policy, now_ms)
    }

    pub fn is_open(&self, policy: &Policy, now_ms: i64) -> bool {
        matches!(self.status(policy, now_ms), PermitStatus::Pending | PermitStatus::Approved)
    }
}

impl Governance {
    fn proposed_bytes(&self, now_ms: i64) -> BTreeMap<&[u8], usize> {
        let mut by_key = BTreeMap::new();
        for record in self.proposals.values().filter(|record| now_ms < record.expires_ms) {
            if let Some((proposer, proposal)) = record.proposer.as_ref().zip(record.proposal.as_ref()) {
                *by_key.entry(proposer.key.as_slice()).or_default() += proposal.bytes();
            }
        }
        by_key
    }

    pub(super) fn proposal_usage(&self, now_ms: i64) -> Usage {
        let most = self.proposed_bytes(now_ms).into_values().max();
        Usage::new("proposal-bytes-of-an-approver", most.unwrap_or(0), PROPOSED_BYTES_MAX)
    }
}

impl State {
    pub fn policy(&self) -> &Policy {
        &self.governance.policy
    }

    pub fn proposals(&self) -> impl Iterator<Item = &ProposalRecord> + Send {
        self.governance.proposals.values().map(Arc::as_ref)
    }

    pub(super) fn proposal(&self, id: u32) -> Result<&ProposalRecord, Refusal> {
        let record = self.governance.proposals.get(&id).map(Arc::as_ref);
        record.ok_or_else(|| invalid(format!("there is no proposal {id:08x}; see: sakia approval list")))
    }

    fn check_open(&self, record: &ProposalRecord) -> Result<(), Refusal> {
        let ended = match record.status(self.policy(), self.time_ms) {
            PermitStatus::Pending | PermitStatus::Approved => return Ok(()),
            PermitStatus::Spent => "been spent",
            PermitStatus::Withdrawn => "been withdrawn",
            PermitStatus::Expired => "expired",
        };
        Err(invalid(format!("proposal {:08x} has {ended}", record.id())))
    }
}

impl Draft {
    pub(super) fn configure_approvals(&mut self, policy: &Policy) -> Decision {
        policy.check()?;
        if policy != self.state.policy() {
            self.spend_permit(Loss::Policy(policy))?;
        }
        self.set_policy(policy)
    }

    /// What was approved under one policy does not count under another.
    pub(super) fn set_policy(&mut self, policy: &Policy) -> Decision {
        let state = &self.state;
        if policy != state.policy() {
            let open = state.proposals().filter(|record| record.is_open(state.policy(), state.time_ms));
            for id in open.map(ProposalRecord::id).collect::<Vec<_>>() {
                self.withdraw(id, None)?;
            }
            self.record_governance(Kind::Configured(policy.clone()))?;
        }
        DONE
    }

    pub(super) fn propose(&mut self, proposal: &Proposal, proposer: Signature) -> Decision {
        let state = &self.state;
        match state.proposal(proposal.id) {
            Ok(same) if same.proposal.as_ref() == Some(proposal) && same.is_proposed_by(&proposer.key) => return DONE,
            Ok(_) => return Err(invalid("another proposal has drawn that id; run the command again").into()),
            Err(_) => check_reason(&proposal.reason)?,
        }
        let permit = proposal.permit.as_ref().ok_or_else(Refusal::unsupported)?;
        if state.complete_permit(permit)? != *permit {
            return Err(invalid("what the proposal names has just changed; run the command again").into());
        }
        let held = state.governance.proposed_bytes(state.time_ms).remove(proposer.key.as_slice());
        if held.unwrap_or(0) + proposal.bytes() > PROPOSED_BYTES_MAX {
            let limit =
                format!("an approver's proposals of the last 30 minutes take at most {PROPOSED_BYTES_MAX} bytes");
            return Err(refused(limit).into());
        }
        let expires_ms = state.time_ms.saturating_add(LIFE_MS);
        let expired = state.proposals().filter(|record| record.expires_ms <= state.time_ms).map(ProposalRecord::id);
        expired.collect::<Vec<_>>().into_iter().try_for_each(|id| self.record_governance(Kind::Forgotten(id)))?;
        let (proposal, proposer) = (Some(proposal.clone()), Some(proposer));
        self.record_governance(Kind::Proposed(ProposalRecord {
            proposal,
            proposer,
            expires_ms,
            slot: self.state.slot.0,
            ..Default::default()
        }))?;
        DONE
    }

    /// `seen` is the proposal as it was shown to the approver.
    pub(super) fn approve(&mut self, seen: &Proposal, signature: Signature) -> Decision {
        let record = self.state.proposal(seen.id)?;
        if record.proposal.as_ref() != Some(seen) {
            return Err(refused("the proposal that was signed is not the one that has that id").into());
        }
        if record.is_proposed_by(&signature.key) {
            return Err(refused("whoever proposes cannot approve; another approver must").into());
        }
        if record.approvals.iter().all(|approval| approval.key != signature.key) {
            self.state.check_open(record)?;
            self.record_governance(Kind::Approved(ProposalStep { id: seen.id, signature: Some(signature), part: 0 }))?;
        }
        DONE
    }

    pub(super) fn withdraw(&mut self, id: u32, signature: Option<Signature>) -> Decision {
        let record = self.state.proposal(id)?;
        if !record.is_withdrawn {
            self.state.check_open(record)?;
            self.record_governance(Kind::Withdrawn(ProposalStep { id, signature, part: 0 }))?;
        }
        DONE
    }
}
