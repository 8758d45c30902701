//! What the sequencer may sign of the audit chain.

use crate::worm::Bits256;

/// One step of a walk back from the chain's newest object, along the hashes.
#[derive(Debug, Clone, Copy)]
pub struct AuditFacts {
    /// The number of the newest object; 0 for an empty chain.
    pub newest: u64,
    /// The object that the walk has reached, by number and hash, and its last event.
    pub reached: (u64, Bits256),
    pub reached_events: u64,
    /// That object has a good signature by a trusted key.
    pub is_trusted: bool,
    /// The object up to which the operator vouches for the chain.
    pub accepted: Option<(u64, Bits256)>,
    /// The last event before or in the new object that this process did not itself decide and copy.
    pub last_foreign_event: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuditAdmission {
    /// The signature must say that it does not vouch for the events above the first number, up to the second.
    Sign {
        unvouched_after: u64,
        unvouched_through: u64,
    },
    /// Ask again with the object before.
    LookBack,
    Refuse,
}

/// Whether the chain's next object may be signed, which would cover all before it.
///
/// Whoever can write the bucket can make unsigned objects, so only an operator's word gets a signature past one. That
/// word is spent once a trusted signature follows it.
pub fn audit_checkpoint_admission(facts: AuditFacts) -> AuditAdmission {
    let (number, _) = facts.reached;
    if facts.accepted == Some(facts.reached) || (number == facts.newest && (facts.is_trusted || number == 0)) {
        let unvouched_through = facts.last_foreign_event.max(facts.reached_events);
        return AuditAdmission::Sign { unvouched_after: facts.reached_events, unvouched_through };
    }
    match facts.accepted {
        Some((accepted, _)) if accepted < number && !facts.is_trusted => AuditAdmission::LookBack,
        _ => AuditAdmission::Refuse,
    }
}
