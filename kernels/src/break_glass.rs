//! Approvals: when a proposal is a permit, which permit is taken, and that it is spent once.

use crate::iterate::iterate;

/// How many more approvals a proposal needs. Each approver counts once, and the proposer not at all.
///
/// `has_signed` says whether the approver at an index has signed. The caller ensures that no two have one key.
pub fn break_glass_admission(
    needed: usize,
    proposer: Option<usize>,
    approvers: usize,
    has_signed: impl Fn(usize) -> bool,
) -> usize {
    let step = |(index, missing): (usize, usize)| {
        if index == approvers {
            return None;
        }
        let counts = proposer != Some(index) && has_signed(index);
        Some((index + 1, missing.saturating_sub(counts as usize)))
    };
    iterate((0, needed), |(index, _)| index <= approvers, |(index, _)| approvers - index, step).1
}

#[derive(Debug, Clone, Copy)]
pub struct PermitFacts {
    pub missing_approvals: usize,
    pub is_withdrawn: bool,
    /// The entry that spent it.
    pub spent_slot: Option<u64>,
    pub expires_ms: i64,
    pub now_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PermitStatus {
    /// It may be spent.
    Approved,
    Pending,
    Spent,
    Withdrawn,
    Expired,
}

/// Whether a permit may be spent now. One that is spent, withdrawn or expired never may again.
pub fn break_glass_consumption_decision(facts: PermitFacts) -> PermitStatus {
    if facts.spent_slot.is_some() {
        PermitStatus::Spent
    } else if facts.is_withdrawn {
        PermitStatus::Withdrawn
    } else if facts.now_ms >= facts.expires_ms {
        PermitStatus::Expired
    } else if facts.missing_approvals > 0 {
        PermitStatus::Pending
    } else {
        PermitStatus::Approved
    }
}

/// Which permit an action spends: of those that may be spent on it, the one that expires first.
///
/// `expires_ms` gives the expiry of the proposal at an index, if it is such a permit.
pub fn select_break_glass_candidate(proposals: usize, expires_ms: impl Fn(usize) -> Option<i64>) -> Option<usize> {
    let step = |(index, best): (usize, Option<(usize, i64)>)| {
        if index == proposals {
            return None;
        }
        match expires_ms(index) {
            Some(ms) if best.is_none_or(|(_, best_ms)| ms < best_ms) => Some((index + 1, Some((index, ms)))),
            _ => Some((index + 1, best)),
        }
    };
    let (_, best) = iterate((0, None), |(index, _)| index <= proposals, |(index, _)| proposals - index, step);
    best.map(|(index, _)| index)
}
