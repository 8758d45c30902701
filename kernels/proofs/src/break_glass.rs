use sakia_harness::{Function, Table, any, assume, cover, proofs, with_invariant};
use sakia_kernels::break_glass::*;

proofs!(
    break_glass_admission_counts_each_approver_but_the_proposer_once,
    break_glass_consumption_decision_spends_exactly_an_approved_permit_that_is_still_open,
    break_glass_consumption_decision_never_opens_a_permit_again,
    select_break_glass_candidate_takes_the_permit_that_expires_first_if_there_is_any,
);

fn break_glass_admission_counts_each_approver_but_the_proposer_once() {
    let (needed, proposer): (usize, Option<usize>) = any();
    // How many approvers before an index have signed, and are not the proposer.
    let before = Function::any(|_| any::<usize>());
    assume(before.at(0) == 0);
    let others = Table::any(|index| {
        let counts = any::<bool>() & proposer.is_none_or(|proposer| proposer != index);
        assume(before.at(index).checked_add(counts.into()) == Some(before.at(index + 1)));
        counts
    });
    // A row is assumed only once it is read, and the kernel need not read the proposer's.
    assert!(proposer.is_none_or(|at| at >= others.len || !others.at(at)));
    let signs_own: bool = any();
    let has_signed = |index| others.at(index) | (signs_own & (proposer == Some(index)));
    let rightly =
        |(index, missing): (usize, usize)| (index <= others.len) & (missing == needed.saturating_sub(before.at(index)));
    let missing = with_invariant(rightly, || break_glass_admission(needed, proposer, others.len, has_signed));
    assert!(rightly((others.len, missing)));
    cover((needed > 1) & (missing == 0));
}

fn any_permit() -> PermitFacts {
    let ((missing_approvals, is_withdrawn, spent_slot), (expires_ms, now_ms)) = any();
    PermitFacts { missing_approvals, is_withdrawn, spent_slot, expires_ms, now_ms }
}

fn break_glass_consumption_decision_spends_exactly_an_approved_permit_that_is_still_open() {
    let it = any_permit();
    let is_unused = it.spent_slot.is_none() & !it.is_withdrawn;
    let is_open = is_unused & (..it.expires_ms).contains(&it.now_ms);
    match break_glass_consumption_decision(it) {
        PermitStatus::Approved => assert!(is_open & (it.missing_approvals == 0)),
        PermitStatus::Pending => assert!(is_open & (it.missing_approvals != 0)),
        PermitStatus::Spent => assert!(it.spent_slot.is_some()),
        PermitStatus::Withdrawn => assert!(it.spent_slot.is_none() & it.is_withdrawn),
        PermitStatus::Expired => assert!(is_unused & !is_open),
    }
}

/// Whatever approvals come later. The cluster's time never falls, and no fact takes a spending or a withdrawal back.
fn break_glass_consumption_decision_never_opens_a_permit_again() {
    let (first, later) = (any_permit(), any_permit());
    assume((later.expires_ms == first.expires_ms) & (later.now_ms >= first.now_ms));
    assume((later.is_withdrawn | !first.is_withdrawn) & (later.spent_slot.is_some() | first.spent_slot.is_none()));
    let is_open = |it| matches!(break_glass_consumption_decision(it), PermitStatus::Approved | PermitStatus::Pending);
    assert!(is_open(first) | !is_open(later));
    assert!(!is_open(PermitFacts { spent_slot: Some(any()), ..later }));
}

fn select_break_glass_candidate_takes_the_permit_that_expires_first_if_there_is_any() {
    let expiries = Table::any(|_| any::<Option<i64>>());
    let other: usize = any();
    let rightly = |(index, best): (usize, Option<(usize, i64)>)| {
        index <= expiries.len
            && best.is_none_or(|(at, ms)| at < index && expiries.at(at) == Some(ms))
            && (other >= index
                || expiries.at(other).is_none_or(|other_ms| best.is_some_and(|(at, ms)| (ms, at) <= (other_ms, other))))
    };
    let taken = with_invariant(rightly, || select_break_glass_candidate(expiries.len, |at| expiries.at(at)));
    assert!(taken.is_none_or(|at| at < expiries.len && expiries.at(at).is_some()));
    assert!(rightly((expiries.len, taken.and_then(|at| Some((at, expiries.at(at)?))))));
    cover(taken.is_some_and(|at| at > 0));
}
