//! Freezes and proposals in the audit trail.

use crate::State;
use crate::audit::{Details, change, details};
use crate::proto::governance_fact::Kind;
use crate::proto::{AuditEvent, Proposal, ProposalStep, Signature};

pub(super) fn of(fact: &Kind, before: &State) -> Vec<AuditEvent> {
    let of_step = |action, step: &ProposalStep| {
        let proposal = before.proposal(step.id).ok().and_then(|record| record.proposal.as_ref());
        proposal.map_or_else(Vec::new, |it| of_proposal(action, it, signed(Details::new(), &step.signature)))
    };
    match fact {
        Kind::Frozen(it) => {
            change("freeze.set", &it.scope().to_string(), signed(details([("reason", &it.reason)]), &it.signature))
        }
        Kind::Cleared(it) => change("freeze.clear", &it.scope().to_string(), signed(Details::new(), &it.signature)),
        Kind::Configured(policy) => change("approval.configure", "cluster", policy.details()),
        Kind::Proposed(record) => record.proposal.as_ref().map_or_else(Vec::new, |proposal| {
            let mut terms = record.permit().map(|permit| permit.terms()).unwrap_or_default();
            let effects = record.permit().map(|permit| permit.effects.join("; ")).filter(|it| !it.is_empty());
            terms.extend(effects.map(|effects| ("effects".into(), effects)));
            terms.extend(details([
                ("reason", &proposal.reason),
                ("until_ms", &before.moment(record.expires_ms).wall_ms),
            ]));
            of_proposal("approval.propose", proposal, signed(terms, &record.proposer))
        }),
        Kind::Approved(step) => of_step("approval.approve", step),
        Kind::Withdrawn(step) => of_step("approval.withdraw", step),
        Kind::Spent(step) => of_step("approval.spend", step),
        Kind::Forgotten(_) => Vec::new(),
    }
}

fn of_proposal(action: &str, proposal: &Proposal, mut details: Details) -> Vec<AuditEvent> {
    details.extend(proposal.permit.iter().map(|permit| (permit.action_name(), permit.target())));
    change(action, &proposal.name(), details)
}

/// The key of each name is in the last `approval.configure`.
fn signed(mut details: Details, signature: &Option<Signature>) -> Details {
    details.extend(signature.iter().map(|signature| ("signer".into(), signature.signer.clone())));
    details
}
