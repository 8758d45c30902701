//! What an approver signs. Whoever may alter the cluster can set anyone's password, so a login proves no second person.

use prost::Message;
use sakia_kernels::freeze::{SignatureFacts, SignatureVerdict, freeze_signature_decision};

use super::refused;
use crate::Draft;
use crate::proto::governance_command::Request;
use crate::proto::{Proposal, Refusal, Signature, Statement, step};
use crate::signing::{SigningKey, is_signed};

const DOMAIN: &[u8] = b"sakia governance 1\n";

impl Statement {
    pub fn sign(&self, key: &SigningKey) -> Signature {
        let Statement { time_ms, slot, .. } = *self;
        let signature = key.sign(DOMAIN, &self.encode_to_vec());
        Signature { key: key.public().into(), signature, time_ms, slot, signer: String::new() }
    }
}

impl Draft {
    /// The request's signature with its signer's name, if it has one.
    pub(super) fn checked_signature(&self, request: &Request) -> Result<Option<Signature>, Refusal> {
        let Request { step, signature: Some(signature), cluster_id } = request.clone() else { return Ok(None) };
        let undone_slot = match step.as_ref().and_then(|step| step.kind.as_ref()) {
            Some(step::Kind::Freeze(_)) => self.state.governance.cleared_at.0,
            Some(step::Kind::Approve(Proposal { id, .. }) | step::Kind::Withdraw(id)) => self.state.proposal(*id)?.slot,
            // A copy of one of these names a freeze or a proposal that has had its turn.
            Some(step::Kind::Clear(_) | step::Kind::Configure(_) | step::Kind::Propose(_)) | None => 0,
        };
        let statement = Statement { cluster_id, time_ms: signature.time_ms, slot: signature.slot, step };
        let signer = self.state.policy().approvers.iter().find(|(_, key)| **key == signature.key);
        let verdict = freeze_signature_decision(SignatureFacts {
            is_trusted: signer.is_some(),
            holds: is_signed(&signature.key, DOMAIN, &statement.encode_to_vec(), &signature.signature),
            signed_ms: signature.time_ms,
            now_ms: self.state.time_ms,
            seen_slot: signature.slot,
            undone_slot,
            slot: self.state.slot.0,
        });
        Err(refused(match verdict {
            SignatureVerdict::Fresh => {
                return Ok(signer.map(|(name, _)| Signature { signer: name.clone(), ..signature }));
            }
            SignatureVerdict::Stranger => "the key is no registered approver's; see: sakia approval list",
            SignatureVerdict::Forged => "the signature is not of this request to this cluster",
            SignatureVerdict::Stale => "the signature is out of date; run the command again",
        }))
    }
}
