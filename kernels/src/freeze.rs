//! Freezes: which one applies to a topic, what it stops, and whose signature counts.

use crate::OffsetRange;
use crate::iterate::iterate;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FreezeScope {
    Literal,
    /// So many of the name's first bytes.
    Prefix(usize),
}

/// Which freeze applies to a topic: that of its name, or else that of its longest prefix.
///
/// `has_prefix` says whether so many of the name's first bytes are a frozen prefix. The empty prefix covers all topics.
pub fn freeze_scope_decision(
    has_literal: bool,
    name_len: usize,
    has_prefix: impl Fn(usize) -> bool,
) -> Option<FreezeScope> {
    if has_literal {
        return Some(FreezeScope::Literal);
    }
    let step = |len: usize| if has_prefix(len) { None } else { len.checked_sub(1) };
    let len = iterate(name_len, |len| len <= name_len, |len| len, step);
    if has_prefix(len) { Some(FreezeScope::Prefix(len)) } else { None }
}

/// What a fact does to one log.
#[derive(Debug, Clone, Copy)]
pub struct LogChange {
    pub before: OffsetRange,
    /// `None` if the topic is deleted.
    pub after: Option<OffsetRange>,
    /// How many of the offsets that it adds are transactions' markers.
    pub markers: u32,
}

/// Whether a freeze stops a change: one that loses the topic or an offset, or adds an offset that is no marker.
pub fn freeze_refuses(change: LogChange) -> bool {
    let Some(after) = change.after else { return true };
    after.base > change.before.base
        || after.end < change.before.end
        || after.end.abs_diff(change.before.end) > change.markers as u64
}

/// How far the time in a signature may be from the cluster's.
pub const SIGNATURE_AGE_MS_MAX: u64 = 5 * 60 * 1000;

#[derive(Debug, Clone, Copy)]
pub struct SignatureFacts {
    /// The key is a registered approver's.
    pub is_trusted: bool,
    /// The signature is that key's, of this very step in this cluster.
    pub holds: bool,
    pub signed_ms: i64,
    pub now_ms: i64,
    /// The last entry that the signer had heard of.
    pub seen_slot: u64,
    /// The last entry that may have undone this step, which a copy of an older signature must not do again.
    pub undone_slot: u64,
    /// The entry that is being decided.
    pub slot: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignatureVerdict {
    Fresh,
    Stranger,
    Forged,
    Stale,
}

/// Whether a step of a freeze or a proposal has a fresh signature by a trusted key.
pub fn freeze_signature_decision(facts: SignatureFacts) -> SignatureVerdict {
    if !facts.is_trusted {
        SignatureVerdict::Stranger
    } else if !facts.holds {
        SignatureVerdict::Forged
    } else if facts.signed_ms.abs_diff(facts.now_ms) > SIGNATURE_AGE_MS_MAX
        || facts.seen_slot < facts.undone_slot
        || facts.seen_slot >= facts.slot
    {
        SignatureVerdict::Stale
    } else {
        SignatureVerdict::Fresh
    }
}
